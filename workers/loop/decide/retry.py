"""What to do about a request that failed. The remedy is logged with the miss, so its count survives a restart."""

from collections.abc import Sequence
from typing import NamedTuple

from ....protocol.errors import Problem
from ....protocol.session.records import Miss, Rejected, Remedy, Request
from ....protocol.session.state import State, Turn
from ....protocol.settings import Limits
from ..model.interface import ModelError
from . import compaction
from .requests import ForSummary

FIRST_DELAY_S = 0.5
MAX_DELAY_S = 30.0
LONG_WAIT_S = 60.0  # rather than wait longer, try another model if there is one
MAX_WAIT_S = 2 * 3600.0
FEW_RETRIES = 2  # where there is another model, the address may be wrong, or the session can do without a summary
MAX_SHRINKS = 4
MAX_NUDGES = 2
FIRST_OUTPUT_LIMIT = 4096


class Situation(NamedTuple):
    misses: Sequence[Miss]  # of this round so far
    max_retries: int
    input_tokens: int
    output_limit: int = 0
    can_fall_back: bool = False
    can_compact: bool = True
    has_answered: bool = False  # this turn has had a reply, so its server's address is right
    sends_images: bool = False
    jitter: float = 0.5  # from 0 to 1


class Decision(NamedTuple):
    remedy: Remedy
    problem: Problem
    wait_s: float = 0.0
    limit: int = 0
    nudge: str = ""
    quirk: str = ""
    rejected: Rejected | None = None
    trim: bool = False  # do without the summary, and cut the oldest messages to an excerpt


def situation_of(state: State, turn: Turn, request: Request, limits: Limits, models: int, jitter: float) -> Situation:
    """`models` counts the turn's model and its fallbacks."""
    shows_images = request.model not in state.blind and bool(state.history.shown())
    return Situation(
        misses=turn.round.misses,
        max_retries=limits.max_retries,
        input_tokens=request.estimate,
        output_limit=turn.output_limit,
        can_fall_back=turn.fallbacks + 1 < models,
        can_compact=bool(compaction.movable_exchanges(state, turn)),
        has_answered=turn.rounds > 0,
        sends_images=request.purpose == "reply" and shows_images,
        jitter=jitter,
    )


def decide_retry(error: ModelError, now: Situation) -> Decision:
    if amended := _amend(error, now):
        return amended
    if same_model := _try_again(error, now):
        return same_model
    if now.can_fall_back:
        return Decision("fall_back", error.problem)
    return Decision("give_up", error.problem, rejected="prompt" if error.rejected == "prompt" else None)


def decide_summary_retry(error: ModelError, now: Situation, asked: ForSummary, turn: Turn) -> Decision:
    """A turn goes on without a summary that it does not need. The second turn in a row that gets none is trimmed."""
    unusable = error.problem.type == compaction.UNUSABLE
    if unusable or not asked.needed:
        now = now._replace(max_retries=min(now.max_retries, FEW_RETRIES))
    decision = decide_retry(error, now)
    too_short = asked.plan.tokens < compaction.MIN_TOKENS  # then it is not what fills the window
    if decision.remedy in ("give_up", "fall_back") and (not asked.needed or (unusable and too_short)):
        return Decision("none", error.problem)
    if decision.remedy == "give_up" and unusable and turn.follows == compaction.UNUSABLE:
        return Decision("none", error.problem, trim=True)
    return decision


def decide_manual_retry(error: ModelError, misses: Sequence[Miss], request: Request, limits: Limits) -> Decision:
    """Outside any turn, where a person is waiting."""
    retries = min(limits.max_retries, FEW_RETRIES)
    return decide_retry(error, Situation(misses=misses, max_retries=retries, input_tokens=request.estimate))


def _amend(error: ModelError, now: Situation) -> Decision | None:
    """A retry that differs in what went wrong. Each kind has a bound of its own."""
    if error.quirk and all(not miss.quirk or miss.quirk.name != error.quirk for miss in now.misses):
        return Decision("retry", error.problem, quirk=error.quirk)
    if error.nudge and sum(bool(miss.nudge) for miss in now.misses) < MAX_NUDGES:
        return Decision("retry", error.problem, nudge=error.nudge)
    if error.rejected == "reasoning" and not any(miss.rejected == "reasoning" for miss in now.misses):
        return Decision("retry", error.problem, rejected="reasoning")
    return None


def _try_again(error: ModelError, now: Situation) -> Decision | None:
    """None leaves it to the next model, if there is one."""
    problem = error.problem
    match error.cause:
        case "auth":
            return Decision("give_up" if _tried("refresh", now) else "refresh", problem)
        case "image" if now.sends_images:
            return Decision("drop_images", problem, rejected=error.rejected)
        case "image":
            return Decision("give_up", problem)
        case "overflow" if not (error.limit or now.can_compact or _tried("retry", now)):
            return Decision("retry", problem, FIRST_DELAY_S)  # others who share the server's cache can cause it
        case "overflow" if _tried("compact", now) < MAX_SHRINKS:
            return Decision("compact", problem, limit=max(1, min(error.limit or now.input_tokens, now.input_tokens)))
        case "output_cap" if _tried("shorten", now) < MAX_SHRINKS:
            return Decision("shorten", problem, limit=_lower_output(error.limit, now.output_limit))
        case "transient" | "unreachable" if _tried("retry", now) < _retries(error, now):
            if error.retry_after_s > (LONG_WAIT_S if now.can_fall_back else MAX_WAIT_S):
                return None
            backoff_s = min(FIRST_DELAY_S * 2 ** min(_tried("retry", now), 16), MAX_DELAY_S)
            return Decision("retry", problem, max(error.retry_after_s, backoff_s * (0.75 + now.jitter / 2)))
        case _:
            return None


def _tried(remedy: Remedy, now: Situation) -> int:
    return sum(miss.remedy == remedy and not _is_amended(miss) for miss in now.misses)


def _is_amended(miss: Miss) -> bool:
    return miss.remedy == "retry" and bool(miss.nudge or miss.quirk or miss.rejected)


def _lower_output(named: int, current: int) -> int:
    """The limit that the server named, unless that has been tried."""
    if named and (not current or named < current):
        return named
    return max(1, current // 2) if current else FIRST_OUTPUT_LIMIT


def _retries(error: ModelError, now: Situation) -> int:
    """A server that has never answered is most likely a wrong address, which the user should hear of quickly."""
    never_answered = not now.has_answered and all(miss.problem == error.problem for miss in now.misses)
    hurry = now.can_fall_back or (error.cause == "unreachable" and never_answered)
    return min(now.max_retries, FEW_RETRIES) if hurry else now.max_retries
