"""A turn's records as spans, named as OpenTelemetry's GenAI conventions have it. No disk, clock or library is used.

Every id derives from a place in the log, so a turn is one trace however many loops drove it, and the same trace each
time. No text that a person, a model or a tool wrote may be copied into a span.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from ....protocol.session import records as r
from ....protocol.session.tools import TOOLS
from ....protocol.session.usage import Usage
from ....protocol.views.calls import CallPairing, PairedCall

AGENT = "perdure"
MAX_SPANS = 10_000  # of one turn, beside its own
MAX_EVENTS = 1000

Attributes = dict[str, str | int | float | bool | list[str]]


class Event(NamedTuple):
    name: str
    time: float
    attributes: Attributes


@dataclass(slots=True)
class Span:
    name: str
    trace: int
    id: int
    parent: int | None
    start: float
    end: float
    attributes: Attributes  # with `error.type` unless it succeeded
    events: list[Event] = field(default_factory=list)


class Source(NamedTuple):
    """What a turn's own records do not say."""

    session: str
    start: r.Start
    providers: Mapping[str, str]  # by the name of the model
    parent_turn: int = 0  # that delegated this one


def spans_of(source: Source, records: Iterable[r.AnyRecord]) -> list[Span]:
    """The turn's own span comes first. There are none unless the records go as far as its end."""
    trace: _Trace | None = None
    for record in records:
        trace = trace or _Trace(source, record)
        trace.take(record)
        if isinstance(record, r.End):
            return trace.spans
    return []


class _Trace:
    def __init__(self, source: Source, first: r.AnyRecord) -> None:
        start = source.start
        own = f"{start.uid}-turn-{first.turn}"
        root = own
        parent = None
        if start.parent and source.parent_turn:
            root = f"{start.parent.uid}-turn-{source.parent_turn}"
            parent = _id(start.key)  # a child's key is the id of the call that made it
        attributes: Attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": AGENT,
            "gen_ai.conversation.id": source.session,
            "perdure.turn": first.turn,
        }
        if isinstance(first, r.User) and first.origin:
            attributes["perdure.routine"] = first.origin.routine
        self._turn = Span(f"invoke_agent {AGENT}", _id(root, 16), _id(own), parent, first.time, first.time, attributes)
        self.spans = [self._turn]
        self._source = source
        self._request: r.Request | None = None  # that nothing has settled
        self._calls = CallPairing()
        self._left_out = 0

    def take(self, record: r.AnyRecord) -> None:
        self._settle_request(record)
        if isinstance(record, r.Reply | r.End):
            for unanswered in self._calls.waiting.values():
                self._add_call(unanswered, record.time)
        if (call := self._calls.take(record)) and call.result:
            self._add_call(call, record.time)
        if (event := _event(record)) and self._has_room(len(self._turn.events) < MAX_EVENTS):
            self._turn.events.append(event)
        if isinstance(record, r.End):
            self._turn.end = max(self._turn.start, record.time)
            self._turn.attributes |= _ending(record)

    def _settle_request(self, record: r.AnyRecord) -> None:
        request = self._request
        if request and (outcome := _outcome(request, record)) is not None:
            self._request = None
            attributes: Attributes = {"gen_ai.request.model": request.model, "perdure.purpose": request.purpose}
            if provider := self._source.providers.get(request.model):
                attributes["gen_ai.provider.name"] = provider
            self._add("chat", request.model, str(request.seq), request.time, record.time, attributes | outcome)
        if isinstance(record, r.Request):
            self._request = record

    def _add_call(self, call: PairedCall, end: float) -> None:
        place = f"{call.reply.seq}-{call.index}"
        status = call.result.status if call.result else "unknown"
        # A model can write anything in place of a tool's name or a call's id.
        is_real = call.call.name in TOOLS or call.dispatch or status == "denied"
        name = call.call.name if is_real else "unknown"
        attributes: Attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": place}
        if call.is_check:
            attributes["perdure.check"] = True
        if call.result and isinstance(code := call.result.facts.get("exit_code"), int):
            attributes["process.exit.code"] = code
        if status != "ok":
            attributes["error.type"] = status
        self._add("execute_tool", name, place, call.dispatch.time if call.dispatch else end, end, attributes)

    def _add(self, operation: str, subject: str, place: str, start: float, end: float, attributes: Attributes) -> None:
        if self._has_room(len(self.spans) <= MAX_SPANS):
            id = _id(f"{self._source.start.uid}-{place}")
            attributes |= {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._source.session}
            end = max(start, end)  # the clock may have been set back
            self.spans.append(
                Span(f"{operation} {subject}", self._turn.trace, id, self._turn.id, start, end, attributes)
            )

    def _has_room(self, fits: bool) -> bool:
        """Counts what does not fit, so that a trace with gaps says so."""
        if not fits:
            self._left_out += 1
            self._turn.attributes["perdure.left_out"] = self._left_out
        return fits


def _outcome(request: r.Request, record: r.AnyRecord) -> Attributes | None:
    """None if the request is still open after this record. Nothing logs a kill, so the next loop's record ends it."""
    match record:
        case r.Reply() if record.request == request.seq:
            reason = "tool_call" if record.calls and record.stop == "end_turn" else record.stop
            return {"gen_ai.response.finish_reasons": [reason], **_usage(record.usage)}
        case r.Summary() if record.request == request.seq:
            return _usage(record.usage)
        case r.Miss() if record.request == request.seq:
            return {"error.type": record.problem.type, "perdure.remedy": record.remedy, **_usage(record.usage)}
        case r.End(outcome="cancelled"):
            return {"error.type": "cancelled"}
        case r.Resume() | r.Request() | r.End():
            return {"error.type": "interrupted"}
        case _:
            return None


def _usage(usage: Usage | None) -> Attributes:
    if usage is None:
        return {}
    counts = {
        "gen_ai.usage.input_tokens": usage.input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_written,
    }
    # The log has 0 for a count that the provider left out.
    attributes: Attributes = {name: count for name, count in counts.items() if 0 < count < 2**63}
    if usage.usd is not None:
        attributes["perdure.cost_usd"] = usage.usd
    return attributes


def _ending(end: r.End) -> Attributes:
    attributes: Attributes = {"perdure.outcome": end.outcome}
    if end.stop_reason:
        attributes["gen_ai.response.finish_reasons"] = [end.stop_reason]
    if end.outcome != "done":
        attributes["error.type"] = end.problem.type if end.problem else end.outcome
    return attributes


def _event(record: r.AnyRecord) -> Event | None:
    attributes: Attributes
    match record:
        case r.Park():
            attributes = {"perdure.awaits": record.awaits}
        case r.Question():
            attributes = {"gen_ai.tool.call.id": f"{record.reply}-{record.index}"}
        case r.Answer():
            attributes = {"gen_ai.tool.call.id": f"{record.reply}-{record.index}", "perdure.verdict": record.verdict}
        case r.Resume() | r.Wake() | r.Steer() | r.Cancel():
            attributes = {}
        case _:
            return None
    return Event(f"perdure.{type(record).__name__.lower()}", record.time, attributes)


def _id(place: str, size: int = 8) -> int:
    return int.from_bytes(blake2b(place.encode(), digest_size=size).digest())
