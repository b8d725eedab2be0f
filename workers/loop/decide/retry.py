"""What to do about a request that failed. The decision is pure, and is logged, so its count survives a restart."""

from typing import NamedTuple

from ....protocol.errors import Problem
from ....protocol.session.records import Miss, Rejected, Remedy
from ..model.interface import ModelError

FIRST_DELAY_S, MAX_DELAY_S = 0.5, 30.0
LONG_WAIT_S = 60.0  # rather than wait longer, try another model if there is one
MAX_WAIT_S = 2 * 3600.0
FEW_RETRIES = 2
MAX_SHRINKS = 4
MAX_NUDGES = 2
FIRST_OUTPUT_LIMIT = 4096


class Situation(NamedTuple):
    misses: list[Miss]  # of this round so far
    max_retries: int
    can_fall_back: bool
    has_answered: bool  # this turn has had a reply, so its server's address is right
    sends_images: bool
    can_compact: bool
    input_tokens: int
    output_limit: int
    jitter: float  # from 0 to 1


class Decision(NamedTuple):
    remedy: Remedy
    problem: Problem
    wait_s: float = 0.0
    limit: int = 0
    nudge: str = ""
    quirk: str = ""
    rejected: Rejected | None = None


def decide(error: ModelError, now: Situation) -> Decision:
    def tried(remedy: Remedy) -> int:
        return sum(miss.remedy == remedy and not _is_amended(miss) for miss in now.misses)

    problem = error.problem
    if amended := _amend(error, now):
        return amended
    match error.cause:
        case "auth":
            return Decision("give_up" if tried("refresh") else "refresh", problem)
        case "image" if now.sends_images:
            return Decision("drop_images", problem, rejected=error.rejected)
        case "image":
            return Decision("give_up", problem)
        case "overflow" if not (error.limit or now.can_compact or tried("retry")):
            return Decision("retry", problem, FIRST_DELAY_S)  # others who share the server's cache can cause it
        case "overflow" if tried("compact") < MAX_SHRINKS:
            return Decision("compact", problem, limit=max(1, min(error.limit or now.input_tokens, now.input_tokens)))
        case "output_cap" if tried("shorten") < MAX_SHRINKS:
            lower = now.output_limit // 2 if now.output_limit else FIRST_OUTPUT_LIMIT
            named = 0 < error.limit < (now.output_limit or error.limit + 1)
            return Decision("shorten", problem, limit=max(1, error.limit if named else lower))
        case "transient" | "unreachable" if tried("retry") < _retries(error, now):
            backoff_s = min(FIRST_DELAY_S * 2 ** min(tried("retry"), 16), MAX_DELAY_S) * (0.75 + now.jitter / 2)
            if error.retry_after_s <= (LONG_WAIT_S if now.can_fall_back else MAX_WAIT_S):
                return Decision("retry", problem, max(error.retry_after_s, backoff_s))
    if now.can_fall_back:
        return Decision("fall_back", problem)
    return Decision("give_up", problem, rejected="prompt" if error.rejected == "prompt" else None)


def _is_amended(miss: Miss) -> bool:
    """Whether the next request differs in what went wrong. That is no retry of the same, and has its own bound."""
    return miss.remedy == "retry" and bool(miss.nudge or miss.quirk or miss.rejected)


def _amend(error: ModelError, now: Situation) -> Decision | None:
    if error.quirk and all(not miss.quirk or miss.quirk.name != error.quirk for miss in now.misses):
        return Decision("retry", error.problem, quirk=error.quirk)
    if error.nudge and sum(bool(miss.nudge) for miss in now.misses) < MAX_NUDGES:
        return Decision("retry", error.problem, nudge=error.nudge)
    if error.rejected == "reasoning" and not any(miss.rejected == "reasoning" for miss in now.misses):
        return Decision("retry", error.problem, rejected="reasoning")
    return None


def _retries(error: ModelError, now: Situation) -> int:
    """A server that has never answered is most likely a wrong address, which the user should hear of quickly."""
    never_answered = not now.has_answered and all(miss.problem == error.problem for miss in now.misses)
    hurry = now.can_fall_back or (error.cause == "unreachable" and never_answered)
    return min(now.max_retries, FEW_RETRIES) if hurry else now.max_retries
