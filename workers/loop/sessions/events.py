"""What followers are told of each record. It is pure, so a replay from the log says what was said live."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from ....protocol.messages.events import Cursor, Ended, Logged, Meter
from ....protocol.session import records as r
from ....protocol.session.fold import apply
from ....protocol.session.output import json_in
from ....protocol.session.state import State, Turn
from ....protocol.session.tools import census

RecordEvent = Logged | Ended


def meter(state: State) -> Meter:
    request = state.request or r.Request(model="")
    fill = max(0, state.fill)
    last = state.history.exchanges[-1] if state.history.exchanges else None
    # Right after a reply, the provider's own count of that round is better than any estimate.
    if last and isinstance(reply := last.message, r.Reply) and reply.usage and reply.request == request.seq:
        fill = fill if last.results else reply.usage.input + reply.usage.output
    return Meter(state.usage, fill, request.window, request.model)


def event_of(session: str, state: State, record: r.AnyRecord) -> RecordEvent | None:
    """`state` has just taken `record` in."""
    cursor = Cursor(record.seq)
    turn = state.turn if record.turn and record.turn == state.turns else None
    match record:
        case r.Start() | r.Checkpoint():
            return None
        case r.Rewind():
            return Logged(cursor, replace(record, history={}))
        case r.End() if turn:
            return Ended(
                cursor,
                session,
                record,
                text=turn.reply.text if turn.reply else "",
                usage=state.usage,
                turn_usage=turn.usage,
                calls=dict(turn.calls),
                census=census(turn.calls, turn.screen) if turn.backend else "",
                revision=state.revision(session),
                meter=meter(state) if turn.reported else None,
                output=_output(turn, record),
            )
        case r.CallRecord() if turn and turn.caller and turn.caller.seq == record.reply:
            call = turn.caller.calls[record.index] if 0 <= record.index < len(turn.caller.calls) else None
            spent = isinstance(record, r.Result) and record.spent and turn.reported
            return Logged(cursor, record, call, meter(state) if spent else None)
        case r.Check():
            pass  # it is a reply that cost nothing
        case r.Reply() | r.Miss() | r.Summary() if turn and turn.reported:
            return Logged(cursor, record, meter=meter(state))
    return Logged(cursor, record)


def replay(session: str, state: State, entries: Iterable[r.Entry], after: int) -> list[RecordEvent]:
    """Fold `entries` into `state`, and return the events of those after the record `after`."""
    events = []
    for entry in entries:
        apply(state, entry)
        if not isinstance(entry, r.Damage) and entry.seq > after and (event := event_of(session, state, entry)):
            events.append(event)
    return events


def _output(turn: Turn, end: r.End) -> str:
    if turn.user.schema and turn.reply and end.stop_reason == "end_turn":
        with suppress(ValueError):  # damage has taken the reply that was checked
            return json_in(turn.reply.text)
    return ""
