"""What the client gives its user: the events of a turn, and its result."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..errors import PerdureError, Problem
from ..messages.events import Cursor, Ended, Logged, Meter, Printed, Said, Shown
from ..session import records as r
from ..session.usage import Totals
from ..views.wording import describe
from ..wire.frames import Message


class TurnResult(Struct, frozen=True, kw_only=True):
    """The fields of `perdure run --json`."""

    session: str
    turn: int
    text: str  # the turn's last reply
    stop_reason: r.StopReason | None  # "end_turn" if the model finished; None if the turn failed
    usage: Totals  # of the whole session
    turn_usage: Totals
    calls: str  # "Calls it made: ...", if the turn used a machine
    call_counts: dict[str, int]
    revision: str
    refusal: str  # why the provider refused the turn, if it did
    error: Problem | None
    output: Any = None  # with a schema, the answer as a value that fits it, if the model finished


class Submitted(Struct, frozen=True, kw_only=True):
    """The fields of `perdure run --detach --json`."""

    session: str
    key: str  # `run` with this key joins the turn, or gets its result
    turn: int | None  # None while the prompt is queued
    queued: int | None  # then its number in the inbox


class TurnFailed(PerdureError):
    """The turn began, and ended in failure. It is counted, and what it used is in `result`."""

    def __init__(self, problem: Problem, result: TurnResult) -> None:
        super().__init__(problem.type, problem.message, problem.hint)
        self.result = result


class Event(Struct, frozen=True):
    """`kind` is "text" or "thought" for more of the model's words, "restart" or "thought_restart" where a retry did
    not repeat those of its reply so far, "output" for more lines of a running command, and otherwise the kind of a
    record that is on disk, such as "user", "question", "dispatch", "result", "park" or "end".
    """

    kind: str
    turn: int
    text: str  # the model's words, or a command's lines; for any other kind, a sentence for a person, or ""
    cursor: Cursor  # give it to `follow` to go on after this event
    record: r.AnyRecord | None = None
    call: r.Call | None = None  # that the record is about
    meter: Meter | None = None  # usage and the context's fill, with a record that changed them
    result: TurnResult | None = None  # with "end"
    pending: str = ""  # with "output": the line that is unfinished, in place of the last one


def events_of(answer: Message) -> Iterator[Event]:
    if isinstance(answer, Said):
        if answer.anew and answer.lane == "text":
            yield Event("restart", answer.turn, describe(answer), replace(answer.cursor, text=Shown()))
        elif answer.anew:
            yield Event("thought_restart", answer.turn, "", replace(answer.cursor, thought=Shown()))
        if answer.text:
            yield Event(answer.lane, answer.turn, answer.text, answer.cursor)
    elif isinstance(answer, Printed):
        yield Event("output", answer.turn, answer.text, answer.cursor, call=answer.call, pending=answer.pending)
    elif isinstance(answer, Logged):
        record = answer.record
        kind = str(record.__struct_config__.tag)
        yield Event(kind, record.turn, describe(answer), answer.cursor, record, answer.call, answer.meter)
    elif isinstance(answer, Ended):
        result = _result_of(answer)
        yield Event("end", result.turn, describe(answer), answer.cursor, answer.end, None, answer.meter, result)


def _result_of(ended: Ended) -> TurnResult:
    return TurnResult(
        session=ended.session,
        turn=ended.end.turn,
        text=ended.text,
        stop_reason=ended.end.stop_reason,
        usage=ended.usage,
        turn_usage=ended.turn_usage,
        calls=ended.census,
        call_counts=ended.calls,
        revision=ended.revision,
        refusal=ended.end.refusal,
        error=ended.end.problem,
        output=json.loads(ended.output or "null"),
    )
