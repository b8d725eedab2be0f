"""What a turn does next: a pure function of its state.

The driver keeps no place of its own. It asks for the next steps, takes them, appends what happened, and asks again.
A step that was cut off by a crash left no record, so the same question gives the same step, and every step is safe to
take twice. Recovery is therefore this function, called by another process.

Three steps must look at the world before the rest can be decided. `AskModel` learns the model's window and price, and
goes on in `requests`. `BeginCalls` learns what the machine says of each call, and goes on in `permissions`.
`FollowChildren` reads their logs, and goes on in `children`.

Reads and delegates that follow each other in a reply overlap, and any other call runs alone. A turn has one open
question at most, and until that is answered it logs no result, so a client never has to ask which call is meant.

No step waits for a person, a time or another turn. The turn logs a `park` instead, and has no steps until a record
ends that.
"""

from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from ....protocol.errors import Problem
from ....protocol.session import records as r
from ....protocol.session.state import MAX_STRIKES, OpenCall, State, Turn
from ....protocol.session.tools import Delegate, Wait, is_read, uses
from ....protocol.settings import Limits, Settings
from . import calls, checks, permissions, snapshots, waiting

NO_REASON = "The provider gave no reason."


class AskModel(Struct, frozen=True):
    first: bool = False  # of its turn, so the model is briefed and its tools are brought up to date before it
    relist: bool = False  # only the tools are


class BeginCalls(Struct, frozen=True):
    """Get the machine or the MCP server ready for each, and log its dispatch. It stops at one that needs a question."""

    calls: list[OpenCall]


class RunCall(Struct, frozen=True):
    """Ask for the result of a call that has its dispatch. That starts it, unless it has been started."""

    call: OpenCall


class FollowChildren(Struct, frozen=True):
    calls: list[OpenCall]


class TakeSnapshot(Struct, frozen=True):
    closes: bool


class StopCall(Struct, frozen=True):
    call: OpenCall
    wait: bool  # for its outcome, unless that may be what kills the loop


class Append(Struct, frozen=True):
    """Log these. Nothing else has to happen."""

    records: list[r.AnyRecord]


class EndTurn(Struct, frozen=True):
    end: r.End


Step = AskModel | BeginCalls | RunCall | FollowChildren | TakeSnapshot | StopCall | Append | EndTurn


def next_steps(state: State, turn: Turn, settings: Settings, now: float, failure: Problem | None = None) -> list[Step]:
    """For an open turn: none if it is parked. Where there are several, they are taken side by side.

    `failure` is a reason to fail that the log does not hold, such as that it could not be written.
    """
    steps = _steps(state, turn, settings, now, failure)
    match steps:
        case [EndTurn()] if snapshots.is_due_at_end(turn):
            return [TakeSnapshot(closes=True)]
        case [AskModel() | Append([r.Park()])] if snapshots.is_due_at_pause(turn):
            return [TakeSnapshot(closes=True)]
        case _:
            return steps


def _steps(state: State, turn: Turn, settings: Settings, now: float, failure: Problem | None) -> list[Step]:
    if end := early_ending(turn, settings.limits, failure):
        return _close_calls(turn) or [EndTurn(replace(end, refusal=_refusal(turn)))]
    if turn.parked and not waiting.is_interrupted(turn):
        return []
    if turn.open_calls:
        return _advance_calls(state, turn, settings, now)
    if turn.round.delay:
        return [Append([waiting.for_model(turn, turn.round.delay, now)])]
    if not turn.round.asked:
        finished = turn.reply and not turn.reply.calls and not turn.unread
        if finished and (record := checks.after_answer(state, turn)):
            return [EndTurn(record) if isinstance(record, r.End) else Append([record])]
        if turn.rounds >= settings.limits.max_rounds and not turn.unread:
            return [EndTurn(r.End(outcome="done", stop_reason="max_turn_requests"))]
    first = state.request is None or state.request.seq < turn.user.seq
    return [AskModel(first, relist=not turn.round.asked and calls.has_called_a_server(turn))]


def _advance_calls(state: State, turn: Turn, settings: Settings, now: float) -> list[Step]:
    under_way = [call for call in turn.open_calls if call.dispatch]
    if settings.tools.snapshots and snapshots.is_due_before(state, turn, under_way):
        return [TakeSnapshot(closes=False)]
    if (question := turn.open_question) and question.relayed:
        return [FollowChildren([call for call in turn.open_calls if call.open_question])]
    if question:
        return [Append([waiting.for_answer(question, now)])]
    if not all(uses(call.call, Delegate) for call in under_way):
        return [_go_on(turn, call, now) for call in under_way]
    if not (due := _next_calls(state, turn, under_way, settings.limits.parallel)):
        return [FollowChildren(under_way)]
    if result := _refused(state, due[0]):
        return [Append([result])]
    return [BeginCalls(list(takewhile(lambda call: _refused(state, call) is None, due)))]


def _next_calls(state: State, turn: Turn, under_way: list[OpenCall], parallel: int) -> list[OpenCall]:
    """Those that may begin now, beside the delegates that are under way."""
    left = [call for call in turn.open_calls if not call.dispatch]
    overlapping = takewhile(lambda call: uses(call.call, Delegate) or is_read(call.call, state.tools), left)
    return list(overlapping)[: max(0, parallel - len(under_way))] or ([] if under_way else left[:1])


def _refused(state: State, call: OpenCall) -> r.Result | None:
    return calls.unusable(state, call) or permissions.denied(call)


def _go_on(turn: Turn, call: OpenCall, now: float) -> Step:
    if uses(call.call, Wait) and (record := waiting.for_time(turn, call, now)):
        return Append([record])
    return RunCall(call)


def _close_calls(turn: Turn) -> list[Step]:
    """Every call gets a result before its turn ends: first those that may be running."""
    if running := [call for call in turn.open_calls if call.dispatch]:
        return [_stop(turn, call) for call in running]
    if turn.open_calls:
        return [Append([calls.never_dispatched(turn, call) for call in turn.open_calls])]
    return []


def _stop(turn: Turn, call: OpenCall) -> Step:
    if uses(call.call, Wait):
        return Append([calls.result_of(call, "cancelled", "The wait was cut short: the turn ended first.")])
    return StopCall(call, wait=turn.strikes <= MAX_STRIKES)


def early_ending(turn: Turn, limits: Limits, failure: Problem | None) -> r.End | None:
    """How the turn ends, if it is to end before the model has finished."""
    if turn.damaged:
        return _failed(_DAMAGED)
    if turn.cancelled:
        return r.End(outcome="cancelled", stop_reason="cancelled")
    if turn.reply and turn.reply.stop == "refusal":
        return r.End(outcome="done", stop_reason="refusal")
    if failure:
        return _failed(failure)
    if turn.strikes > MAX_STRIKES:
        return _failed(_CRASH_LOOP)
    if turn.round.misses and turn.round.misses[-1].remedy == "give_up":
        problem = turn.round.misses[-1].problem
        return _failed(replace(problem, hint=f"{problem.hint} {_WITHDRAWN}") if _refusal(turn) else problem)
    if limits.max_repeats and turn.repeats >= limits.max_repeats and turn.reply and turn.reply.calls:
        message = f"The model made the same calls, and got the same results, {turn.repeats} times in a row."
        return _failed(Problem("repeated_calls", message, "Tell it what else to try, or raise limits.max_repeats."))
    return None


def _refusal(turn: Turn) -> str:
    """Why the provider refused the turn, in a reply or in an error, if it did."""
    if turn.reply and turn.reply.stop == "refusal":
        return turn.reply.refusal or NO_REASON
    return next((miss.problem.message for miss in turn.round.misses if miss.rejected == "prompt"), "")


def _failed(problem: Problem) -> r.End:
    return r.End(outcome="failed", problem=problem)


_WITHDRAWN = "This turn has left the model's context, and stays in the log."


_DAMAGED = Problem(
    "storage",
    "Part of this turn's log is damaged, so what it has already done is not known.",
    "`perdure sessions verify` names the place. The next message goes on from what can be read.",
)


_CRASH_LOOP = Problem(
    "crash_loop",
    f"The loop worker died each of the {MAX_STRIKES} times that this turn was resumed.",
    "See `perdure logs loop`. The session is whole; if its next turn does the same, use `perdure sessions rewind`.",
)
