"""A source's messages as the records of sessions."""

from collections.abc import Iterable
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from ....protocol.errors import Problem
from ....protocol.session import records as r
from .compacted import early_history
from .messages import Line, is_compacted, lines_of
from .sources import Row, bad_source

# A turn starts with a user message, so one stands in where the assistant spoke first. Only the model is shown it.
OPENING = "[The assistant speaks first.]"


class Conversation:
    def __init__(self) -> None:
        self.title = ""
        self.system: list[str] = []
        self.past: list[r.AnyRecord] = []
        self.blobs: dict[str, bytes] = {}
        self._time = 0.0
        self._in_turn = False
        self._reply = 0
        self._waiting: dict[int, r.Call] = {}  # the calls of that reply without a result, by their place in it

    @property
    def digest(self) -> str:
        """Of what was said, however the source spelled it."""
        return sha256(msgspec.json.encode([self.system, self.past])).hexdigest()[:32]

    def add(self, line: Line) -> None:
        self.title = self.title or line.title
        self._time = line.time or self._time  # nearer the truth, for a line without one, than the time of the import
        if line.role == "system":
            if line.text not in self.system:
                self.system.append(line.text)
        elif line.role == "user" and line.steer and self._in_turn:
            self._append(r.Steer(content=line.text, speaker=line.name, images=self._images(line)))
        elif line.role == "user":
            user = r.User(content=line.text, speaker=line.name, images=self._images(line), sent_as=line.sent_as)
            self._append(user)
            self._in_turn = True
            self._waiting = {}
        else:
            if not self._in_turn:
                self.add(Line(line.session, "user", line.time, sent_as=OPENING))
            self._add_answer(line)

    def leave_context(self) -> None:
        """All so far stays in the transcript, and the model is sent only what follows. That has its own summary."""
        covers = [record.seq for record in self.past if isinstance(record, r.User | r.Steer | r.Reply)]
        if self._in_turn:
            self._append(r.End(outcome="done", stop_reason="end_turn"))
        self._append(r.Summary(text="", covers=covers))
        self._in_turn = False
        self._waiting = {}

    def _add_answer(self, line: Line) -> None:
        if line.role == "tool":
            self._add_result(line)
        elif line.role == "error":
            message, _, hint = line.text.partition("\n")
            end = r.End(outcome="failed", problem=Problem(line.error_type or "imported", message, hint))
            if line.refusal and not line.error_type:
                end = r.End(outcome="done", stop_reason="refusal")
            self._append(replace(end, refusal=line.refusal))
            self._in_turn = False
            self._waiting = {}
        else:
            self._add_round(line)

    def _add_round(self, line: Line) -> None:
        self._append(r.Request(model=""))  # not kept: it shows the loop where the steers so far were read
        if line.partial:
            self._append(r.Partial(text=line.text, thought=line.thought))
        else:
            reply = r.Reply(text=line.text, thought=line.thought, calls=line.calls, sent_as=line.sent_as)
            self._add_reply(replace(reply, speaker=line.name))

    def _add_reply(self, reply: r.Reply) -> None:
        self._append(reply)
        self._reply = len(self.past)
        self._waiting = dict(enumerate(reply.calls))

    def _add_result(self, line: Line) -> None:
        if (index := self._answered_by(line)) is None:  # the source lost the call, which is no reason to lose this
            self._add_reply(r.Reply(calls=[r.Call(line.call_id, line.name or "tool", "{}")]))
            index = 0
        del self._waiting[index]
        result = r.Result(reply=self._reply, index=index, status=line.status, text=line.text, images=self._images(line))
        # Calls that ran side by side finish in any order, and a log has their results in the order of the calls.
        later = (n for n in range(self._reply, len(self.past)) if getattr(self.past[n], "index", -1) > index)
        self.past.insert(next(later, len(self.past)), replace(result, time=self._time))

    def _answered_by(self, line: Line) -> int | None:
        waiting = self._waiting.items()
        unnamed = [(index, call) for index, call in waiting if not (call.id and line.call_id)]
        by_id = [index for index, call in waiting if call.id and call.id == line.call_id]
        by_tool = [index for index, call in unnamed if call.name == line.name]
        return next(iter(by_id + by_tool + [index for index, _ in unnamed]), None)

    def _append(self, record: r.AnyRecord) -> None:
        self.past.append(replace(record, seq=len(self.past) + 1, time=self._time))

    def _images(self, line: Line) -> list[r.Image]:
        images = [r.Image(sha256(picture.data).hexdigest(), picture.mime) for picture in line.pictures]
        self.blobs |= {image.blob: picture.data for image, picture in zip(images, line.pictures, strict=True)}
        return images


def conversations(rows: Iterable[Row], *, keep_compacted: bool = False) -> dict[str, Conversation]:
    """By the source's own session ids. The rows of different sessions may be interleaved."""
    found: dict[str, tuple[list[Line], list[Line]]] = {}
    for where, fields in rows:
        is_early = keep_compacted and is_compacted(fields)
        try:
            lines = lines_of(fields | {"active": 1} if is_early else fields)
        except ValueError as error:
            raise bad_source(where, str(error)) from None
        except RecursionError:
            raise bad_source(where, "it is nested too deeply") from None
        for line in lines:
            compacted, active = found.setdefault(line.session, ([], []))
            (compacted if is_early else active).append(line)
    return {session: _conversation(*lines) for session, lines in found.items()}


def _conversation(compacted: list[Line], active: list[Line]) -> Conversation:
    conversation = Conversation()
    if compacted and (early := early_history(compacted, active)):
        for line in early:
            conversation.add(line)
        conversation.leave_context()
    for line in active:
        conversation.add(line)
    return conversation
