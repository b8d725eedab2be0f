"""What to do about a request that failed. The remedy is logged with the miss, so its count survives a restart.

First the same model is tried again, a few times and quickly, then each fallback. If that lap fails for a reason that
may pass, the turn waits and goes round again, one try for each model, until its patience is used up.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ....protocol.errors import Problem
from ....protocol.session.records import Miss, Quirk, Rejected, Remedy, Request
from ....protocol.session.state import Outage, State, Turn
from ....protocol.settings import Limits
from ....protocol.text import span
from ..model.interface import ModelError
from . import compaction
from .requests import ForSummary

FIRST_DELAY_S = 0.5
MAX_DELAY_S = 30.0
LONG_WAIT_S = 60.0  # rather than wait longer, try another model if there is one
MAX_WAIT_S = 2 * 3600.0
FIRST_LAP_S = 2.0
MAX_LAP_S = 60.0
MAX_KEY_LAP_S = 600.0  # for a key file or command that gives no key
FEW_RETRIES = 2  # where there is another model, the address may be wrong, or the session can do without a summary
MAX_SHRINKS = 4
MAX_NUDGES = 2
FIRST_OUTPUT_LIMIT = 4096


class Situation(NamedTuple):
    misses: Sequence[Miss]  # of this round so far
    max_retries: int
    input_tokens: int
    output_limit: int = 0
    can_compact: bool = True
    has_answered: bool = False  # this turn has had a reply, so its server's address is right
    sends_images: bool = False
    jitter: float = 0.5  # from 0 to 1
    may_wait: bool = False  # false where a person is watching and nothing would be lost, so a mistake is told at once
    patience_s: float = 0.0
    outage: Outage = Outage(0.0)
    model: int = 0  # its place among the turn's models
    models: int = 1

    @property
    def can_fall_back(self) -> bool:
        return self.model + 1 < self.models


class Decision(NamedTuple):
    remedy: Remedy
    problem: Problem
    wait_s: float = 0.0
    limit: int = 0
    nudge: str = ""
    quirk: str = ""
    rejected: Rejected | None = None
    trim: bool = False  # do without the summary, and cut the oldest messages to an excerpt
    skip: int = 0


def situation_of(
    state: State, turn: Turn, request: Request, limits: Limits, models: int, jitter: float, *, watched: bool
) -> Situation:
    """`models` counts the turn's model and its fallbacks."""
    shows_images = request.model not in state.blind and bool(state.history.shown())
    return Situation(
        misses=turn.round.misses,
        max_retries=limits.max_retries,
        input_tokens=request.estimate,
        output_limit=turn.output_limit,
        can_compact=bool(compaction.movable_exchanges(state, turn)),
        has_answered=turn.rounds > 0,
        sends_images=request.purpose == "reply" and shows_images,
        jitter=jitter,
        may_wait=may_wait(turn, watched=watched),
        patience_s=limits.patience_s,
        outage=turn.round.outage or Outage(0.0, hopeful=turn.fallbacks > 0),
        model=turn.fallbacks,
        models=models,
    )


def may_wait(turn: Turn, *, watched: bool) -> bool:
    """All but the first request of a turn whose client is watching, and has been all along."""
    has_waited = turn.round.outage is not None and turn.round.outage.laps > 0
    return not watched or turn.user.unattended or turn.rounds > 0 or turn.resumed or has_waited


def decide_retry(error: ModelError, now: Situation) -> Decision:
    if amended := _amend(error, now):
        return amended
    decision = _try_again(error, now) or _fall_back(error, now)
    if decision and decision.remedy != "give_up":
        return decision
    return _wait(error, now) or Decision("give_up", error.problem, rejected=_refused(error))


def decide_summary_retry(error: ModelError, now: Situation, asked: ForSummary, turn: Turn) -> Decision:
    """A turn goes on without a summary that it does not need. The second turn in a row that gets none is trimmed."""
    unusable = error.problem.type == compaction.UNUSABLE
    if unusable or not asked.needed:
        now = now._replace(max_retries=min(now.max_retries, FEW_RETRIES), may_wait=False)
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


def miss_of(error: ModelError, decision: Decision, request: Request, now: float, identity: str = "") -> Miss:
    """`identity` is the model's, which a quirk belongs to."""
    return Miss(
        request=request.seq,
        problem=decision.problem,
        remedy=decision.remedy,
        reached=error.reached,
        retry_at=round(now + decision.wait_s + 0.001, 3) if decision.wait_s else 0.0,
        limit=decision.limit,
        nudge=decision.nudge,
        quirk=Quirk(identity, decision.quirk) if decision.quirk else None,
        rejected=decision.rejected,
        passing=_is_passing(error),
        asked_s=error.retry_after_s if _is_passing(error) else 0.0,
        skip=decision.skip,
    )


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
        case "transient" | "unreachable" if not now.outage.laps and _tried("retry", now) < _retries(error, now):
            if error.retry_after_s > _longest_retry_s(now):
                return None
            backoff_s = min(FIRST_DELAY_S * 2 ** min(_tried("retry", now), 16), MAX_DELAY_S)
            return Decision("retry", problem, max(error.retry_after_s, backoff_s * (0.75 + now.jitter / 2)))
        case _:
            return None


def _longest_retry_s(now: Situation) -> float:
    most_s = LONG_WAIT_S if now.can_fall_back else MAX_WAIT_S
    if now.may_wait and now.patience_s:
        return min(most_s, now.patience_s - now.outage.lasted_s)
    return most_s


def _fall_back(error: ModelError, now: Situation) -> Decision | None:
    for skip, model in enumerate(range(now.model + 1, now.models)):
        if not _resting_s(model, error, now):
            return Decision("fall_back", error.problem, skip=skip)
    return None


def _wait(error: ModelError, now: Situation) -> Decision | None:
    """The lap is over. None gives the turn up, with the server's own words."""
    if not now.may_wait:
        return _told_at_once(error)
    backoff_s = FIRST_LAP_S * 2 ** min(now.outage.laps, 16) * (1 - now.jitter / 4)
    rests_s = [_resting_s(model, error, now) for model in range(now.models)]
    hopeful = _is_passing(error) or now.outage.hopeful or any(rests_s)
    if error.missing_key and not (hopeful and now.patience_s):
        wait_s = min(backoff_s, MAX_KEY_LAP_S) if error.missing_key == "unreadable" else 0.0
        return Decision("wait_for_key", error.problem, wait_s)
    if not (hopeful and now.patience_s):
        return None
    left_s = now.patience_s - now.outage.lasted_s
    if left_s <= 0 or min(rests_s) > left_s:
        return Decision("give_up", _out_of_patience(error.problem, now, min(rests_s)), rejected=_refused(error))
    wait_s = max(min(rests_s), min(backoff_s, MAX_LAP_S * (1 - now.jitter / 4), left_s))
    return Decision("wait", error.problem, wait_s, skip=next(n for n, rest_s in enumerate(rests_s) if rest_s <= wait_s))


def _is_passing(error: ModelError) -> bool:
    """Whether the same request may work later. A quota's does only if its reset is known."""
    if error.cause == "quota":
        return error.retry_after_s > 0
    return error.cause in ("transient", "unreachable", "starting") and error.problem.type != compaction.UNUSABLE


def _resting_s(model: int, error: ModelError, now: Situation) -> float:
    """What is left of the time that this model's server named."""
    if model == now.model:
        return error.retry_after_s if _is_passing(error) else 0.0
    return max(0.0, round(now.outage.resting.get(model, 0.0) - now.outage.lasted_s, 3))


def _told_at_once(error: ModelError) -> Decision | None:
    if not (_is_passing(error) and error.retry_after_s > LONG_WAIT_S):
        return None
    hint = f"The server asks for {span(error.retry_after_s)}. A detached turn would wait, within limits.patience_s."
    return Decision("give_up", replace(error.problem, hint=f"{hint} {error.problem.hint}"))


def _out_of_patience(problem: Problem, now: Situation, rest_s: float) -> Problem:
    why = f"The server asks for {span(rest_s)}" if rest_s else f"The turn waited {span(now.outage.lasted_s)}"
    return replace(problem, hint=f"{why}, and limits.patience_s allows {span(now.patience_s)}. {problem.hint}")


def _refused(error: ModelError) -> Rejected | None:
    return "prompt" if error.rejected == "prompt" else None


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
