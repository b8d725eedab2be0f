"""A session's events as one client's frames. It knows only the place, so a new one goes on as the last would."""

from msgspec.structs import replace

from ....protocol.messages.events import Ended, Event, Logged, Meter, Printed, Said
from ....protocol.messages.relay import Dialect, Place
from ....protocol.session import records as r
from ....protocol.session.fold import title_of
from ....protocol.session.tools import subject_of
from ....protocol.session.usage import Totals
from ....protocol.text import fenced, printable
from ....protocol.views.wording import (
    RESTARTED,
    clock_time,
    describe,
    describe_cost,
    describe_offer,
    file_label,
    whole_call,
)
from ....protocol.wire import jsonrpc
from ....protocol.wire.jsonrpc import Json
from . import calls, content, waits
from .versions import version_of

# The id of each is the loop's verdict.
CHOICES: dict[r.Verdict, tuple[str, str]] = {
    "allow": ("allow_once", "Allow"),
    "allow_always": ("allow_always", "Always allow {rules} in this session"),
    "deny": ("reject_once", "Deny"),
    "deny_always": ("reject_always", "Always deny {rules} in this session"),
}
_CHUNKS = {"text": "agent_message_chunk", "thought": "agent_thought_chunk"}


class Updates:
    def __init__(self, dialect: Dialect, place: Place, read_blob: content.ReadBlob) -> None:
        self.place = place
        self.version = version_of(dialect)
        self._dialect = dialect
        self._session = place.session
        self._read_blob = read_blob

    def tell(self, event: Event) -> bytes:
        """The frames for one event. A replay has the conversation only, not how it came about."""
        self.place = replace(self.place, cursor=event.cursor, output=self.place.output if event.cursor.lines else "")
        match event:
            case Said():
                return self._said(event)
            case Printed():
                return self._printed(event)
            case Logged() if self.place.replay_to:
                return self._conversation(event)
            case Logged():
                told = self._wait_ended(event) + self._conversation(event) + self._progress(event)
                return told + self.usage(event.meter)
            case Ended():
                return self._ended(event)
            case _:
                return b""

    def run(self, run: str | None, **fields: str) -> bytes:
        """A turn that has ended waits for nothing."""
        meta = {"goose": {"activeRunId": run}, **({} if run else waits.meta(None))}
        return self._update("session_info_update", **fields, _meta=meta)

    def waiting(self, park: r.Park, words: str) -> bytes:
        told = self.notice(waits.with_hint(words, park, self._session, self._dialect), "info") if words else b""
        needs_person = park.awaits == "key" or park.login
        state = self.version.state(self._session, "requires_action") if needs_person else b""
        return told + self._update("session_info_update", _meta=waits.meta(park)) + state

    def announce(self, reply: r.Reply, call: r.Call) -> bytes:
        show = calls.describe_as_check if isinstance(reply, r.Check) else calls.describe
        return self._update(self.version.new_call, **show(call, self.place.workspace), status="pending")

    def started(self, dispatch: r.Dispatch, call: r.Call) -> bytes:
        return self._update("tool_call_update", **calls.started(call, dispatch))

    def usage(self, meter: Meter | None) -> bytes:
        if meter is None:
            return b""
        if self._dialect.goose:
            return jsonrpc.notification("_goose/unstable/session/update", {"sessionId": self._session, **_goose(meter)})
        return self._update("usage_update", used=meter.fill, size=meter.window, **_cost(meter.usage))

    def notice(self, text: str, severity: str = "warning") -> bytes:
        """For a client without notices it is a thought, which is shown but not taken for the answer."""
        if self._dialect.notices:
            title, _, rest = text.strip().partition("\n")
            return self._update("notice", severity=severity, title=title, **({"description": rest} if rest else {}))
        id = f"notice_{self.place.cursor.seq}"
        return self._update("agent_thought_chunk", messageId=id, content=content.text(f"{content.literal(text)}\n"))

    def ask(self, question: r.Question, call: r.Call | None = None) -> bytes:
        """The id names the question, so its answer needs no memory here; and it differs from the one it replaces."""
        id = f"{self._session}:{question.seq}"
        id = f"{self.place.question}+" if self.place.question.rstrip("+") == id else id
        self.place = replace(self.place, question=id)
        about = question.about
        workspace = self.place.workspace
        shown = calls.describe(about, workspace)
        if question.relayed:  # a child session's ids mean nothing in this one
            shown["toolCallId"] = call.id if call else f"question_{question.seq}"
        reason = f"{question.reason} Answer by {clock_time(question.expires, question.time)}."
        change = question.diff
        proposal = subject_of(about) if change else whole_call(about).removeprefix(f"{about.name} ")
        description = f"{reason}\n\n{fenced(printable(proposal))}".lstrip()
        params = self.version.permission(shown, description, change, workspace)
        options = [
            {"optionId": verdict, "kind": kind, "name": name.format(rules=describe_offer(question, verdict))}
            for verdict, (kind, name) in CHOICES.items()
            if question.stored_by(verdict) or not verdict.endswith("_always")
        ]
        request = jsonrpc.request(
            id, "session/request_permission", {"sessionId": self._session, **params, "options": options}
        )
        return self.version.state(self._session, "requires_action") + request

    def _said(self, said: Said) -> bytes:
        kind = _CHUNKS[said.lane]
        notice = b""
        if said.anew:
            # In the text itself if need be: a client that joins all chunks must not run the two attempts together.
            words = content.text(f"\n\n[{RESTARTED}]\n\n")
            id = f"notice_{said.cursor.seq}"
            notice = (
                self.notice(RESTARTED) if self._dialect.notices else self._update(kind, messageId=id, content=words)
            )
            self.place = replace(self.place, message=said.cursor.seq)
        id = f"{said.lane}_{self.place.message}"
        return notice + (self._update(kind, messageId=id, content=content.text(said.text)) if said.text else b"")

    def _printed(self, printed: Printed) -> bytes:
        self.place = replace(self.place, output=calls.last_lines(self.place.output + printed.text))
        output = printable(self.place.output + printed.pending).removesuffix("\n")
        shown = [{"type": "content", "content": content.text(fenced(output))}]
        return self._update("tool_call_update", toolCallId=printed.call.id, content=shown)

    def _conversation(self, event: Logged) -> bytes:
        match record := event.record:
            case r.User():
                self.place = replace(self.place, turn=record.turn, message=record.seq)
                known = self._awaited(record.turn) and not self.place.replay_to  # a version 1 client shows its own
                return b"" if known else self._user(record)
            case r.Steer():
                return self._user(record)
            case r.Reply():
                self.place = replace(self.place, message=record.seq)
                return b"".join(self.announce(record, call) for call in record.calls)
            case r.Dispatch() if event.call:
                return self.started(record, event.call)
            case r.Result() if event.call:
                return self._result(record, event.call)
            case r.Undone():  # or a replay would show edits that no longer stand
                return self.notice(describe(event), "warning" if record.problem or record.kept else "info")
            case r.Change(workspace=str(folder)):
                self.place = replace(self.place, workspace=folder)
                return self.notice(f"This session has moved to {folder}.", "info")
            case _:
                return b""

    def _progress(self, event: Logged) -> bytes:
        match record := event.record:
            case r.User():
                title = {"title": title_of(record.content)} if record.turn == 1 and self.place.prompt else {}
                return self.version.state(self._session, "running") + self.run(record.run, **title)
            case r.Question():
                return self.ask(record, event.call)
            case r.Answer() | r.Result() if self.place.question:
                self.place = replace(self.place, question="")
                return self.version.state(self._session, "running")
            case r.Park():
                return self.waiting(record, describe(event))
            case r.Summary() | r.Queued() | r.Withdrawn() | r.Check() | r.Wake(early=True):
                return self.notice(describe(event), "info")
            case r.Rewind():
                return self.notice(f"{describe(event)} Load it again to see it so.") + self._rewound(record)
            case r.Dispatch() | r.Answer() | r.Result() | r.Undone() | r.Resume():
                return b""  # those are told with the conversation, and a restart changes nothing for the client
            case _:
                return self.notice(words) if (words := describe(event)) else b""

    def _wait_ended(self, event: Logged) -> bytes:
        ended = waits.may_end_a_wait(event.record, event.call)
        told = self._update("session_info_update", _meta=waits.meta(None)) if ended else b""
        return told + (self.version.state(self._session, "running") if isinstance(event.record, r.Wake) else b"")

    def _user(self, record: r.User | r.Steer) -> bytes:
        blocks = content.blocks(record.content, record.images, self._read_blob)
        blocks += [content.text(f"\n{file_label(file.name)}") for file in record.files]
        return self.version.user(self._session, message_id(record), blocks)

    def _result(self, result: r.Result, call: r.Call) -> bytes:
        blocks = content.blocks(result.text, result.images, self._read_blob)
        shown = [{"type": "content", "content": block} for block in blocks]
        if result.diff:
            shown.append(self.version.diff(result.diff, self.place.workspace))
        facts = {"rawOutput": result.facts} if result.facts else {}
        status = self.version.status(result.status)
        frame = self._update("tool_call_update", toolCallId=call.id, status=status, content=shown, **facts)
        return frame if result.plan is None else frame + self.version.plan(self._session, result.plan)

    def _ended(self, ended: Ended) -> bytes:
        end = ended.end
        place = self.place
        refusal = self.notice(describe(ended)) if end.stop_reason == "refusal" else b""
        if place.replay_to:
            self.place = replace(place, turn=0)
            return self.notice(str(end.problem), "error") if end.problem else refusal
        return refusal + self.usage(ended.meter) + self._close_turn(end)

    def _rewound(self, rewind: r.Rewind) -> bytes:
        """A client that was behind never sees the end of a turn that has been undone since."""
        turn = self.place.prompt.turn if self.place.prompt else self.place.turn
        undone = rewind.to_turn < turn and not (self.place.prompt and self.place.prompt.seq > rewind.seq)
        return self._close_turn(r.End(turn=turn, outcome="cancelled")) if undone else b""

    def _close_turn(self, end: r.End) -> bytes:
        place = self.place
        own = place.prompt if place.prompt and place.prompt.turn == end.turn else None
        self.place = replace(place, turn=0, question="", prompt=None if own else place.prompt)
        if end.problem and not (own and own.cancelled):
            failure = jsonrpc.failed_turn(self._dialect, replace(place, turn=end.turn, prompt=own), end.problem)
            return self.run(None) + (failure or self.notice(str(end.problem), "error"))
        reason = end.stop_reason or "cancelled"
        idle = self.version.state(self._session, "idle", stopReason=reason)
        return self.run(None) + idle + jsonrpc.result(own.id if own else b"", {"stopReason": reason})

    def _awaited(self, turn: int) -> bool:
        return bool((prompt := self.place.prompt) and prompt.id and prompt.turn == turn)

    def _update(self, kind: str, /, **fields: object) -> bytes:
        return jsonrpc.update(self._session, kind, **fields)


def message_id(record: r.User | r.Steer) -> str:
    if isinstance(record, r.User):
        return f"user_{record.seq}"
    return f"steer_{record.key or record.seq}"


def _cost(usage: Totals) -> Json:
    """ACP has no way to say that an amount leaves something out, so `_meta` does."""
    if not usage.cost_usd:
        return {}
    estimate = {"_meta": {"perdure": {"cost": describe_cost(usage)}}} if usage.unreported_rounds else {}
    return {"cost": {"amount": usage.cost_usd, "currency": "USD"}, **estimate}


def _goose(meter: Meter) -> Json:
    """What is unknown is left out, never null."""
    usage = meter.usage
    fields = {
        "sessionUpdate": "usage_update",
        "accumulatedInputTokens": usage.input_tokens,
        "accumulatedOutputTokens": usage.output_tokens,
        "accumulatedTotalTokens": usage.total_tokens,
        "accumulatedCachedInputTokens": usage.cached_tokens or None,
        "used": meter.fill,
        "contextLimit": meter.window or None,
        "model": meter.model or None,
    }
    return {"update": {name: value for name, value in fields.items() if value is not None}}
