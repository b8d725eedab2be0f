"""What a turn does next: a pure function of its state. Recovery is this function, called on a longer log."""

from dataclasses import dataclass

from msgspec.structs import replace

from ....protocol.errors import Problem
from ....protocol.session import records as r
from ....protocol.session.state import MAX_STRIKES, Turn
from ....protocol.settings import Limits

SUSPECT_STRIKES = 2  # with this many unpardoned resumes, a turn resumes only while no other suspect does
NO_REASON = "The provider gave no reason."


@dataclass(frozen=True, slots=True)
class Ask:
    """Ask the model, not before this time."""

    at: float = 0.0


@dataclass(frozen=True, slots=True)
class Invoke:
    """Take the first open call further: ask permission, dispatch it, or wait for its result."""

    call: r.Call


@dataclass(frozen=True, slots=True)
class Await:
    question: r.Question


@dataclass(frozen=True, slots=True)
class Abort:
    """Close the first open call, because the turn is ending."""

    call: r.Call


@dataclass(frozen=True, slots=True)
class Finish:
    ending: r.End


Step = Ask | Invoke | Await | Abort | Finish


def next_step(turn: Turn, limits: Limits, doom: Problem | None = None) -> Step:
    """`doom` is a reason to fail that the log does not hold, such as that it could not be written."""
    if ending := early_ending(turn, limits, doom):
        return Abort(turn.call) if turn.call else Finish(replace(ending, refusal=_refusal(turn)))
    if turn.call:
        return Await(turn.open_question) if turn.open_question else Invoke(turn.call)
    if not turn.unread and not turn.round.asked:
        if turn.reply and not turn.reply.calls:
            return Finish(r.End(outcome="done", stop_reason=turn.reply.stop))
        if turn.rounds >= limits.max_rounds:
            return Finish(r.End(outcome="done", stop_reason="max_turn_requests"))
    return Ask(turn.round.misses[-1].retry_at if turn.round.misses else 0.0)


def early_ending(turn: Turn, limits: Limits, doom: Problem | None) -> r.End | None:
    if turn.damaged:
        return _failed(_DAMAGED)
    if turn.cancelled:
        return r.End(outcome="cancelled", stop_reason="cancelled")
    if turn.reply and turn.reply.stop == "refusal":
        return r.End(outcome="done", stop_reason="refusal")
    if doom:
        return _failed(doom)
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
