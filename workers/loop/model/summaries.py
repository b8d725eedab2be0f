"""Having a summary written, and committing it only if it is valid and its history still stands."""

import asyncio

from ....protocol.errors import PerdureError, Problem
from ....protocol.session import records as r
from ....protocol.session.usage import estimate_tokens
from ....protocol.settings import Limits
from ..decide import compaction, models
from ..decide.compaction import Plan
from ..decide.retry import Situation, decide
from ..sessions.session import Session
from ..world import World
from .attempt import Attempt, get_ready
from .context import LARGE_TOKENS
from .interface import Model, ModelError, UserMessage

MAX_SUMMARY_RETRIES = 2  # where the session can do without the summary
UNUSABLE = "compaction_failed"
_TRIM_WARNING = " If the next turn gets no summary either, the oldest messages are cut down to an excerpt."


def summary_attempt(
    world: World, limits: Limits, session: Session, model: Model, plan: Plan, window: int, *, in_turn: bool
) -> Attempt:
    tokens = min(plan.tokens, plan.room) + estimate_tokens(compaction.SYSTEM)
    return Attempt(world, limits, session, model, "summary", window, tokens, in_turn=in_turn)


async def summarise(session: Session, attempt: Attempt, model: Model, plan: Plan, key: str = "") -> None:
    """Raises ModelError, for the caller to log with its remedy."""
    in_turn = bool(attempt.request.turn)
    turn = session.state.open_turn if in_turn else None
    output = min(plan.max_output_tokens, (turn and turn.output_limit) or plan.max_output_tokens)
    if turn and any(miss.problem.type == UNUSABLE for miss in turn.round.misses):
        output = turn.output_limit  # the model may need more room, to think in
    prompt = await asyncio.to_thread(plan.prompt) if plan.tokens > LARGE_TOKENS else plan.prompt()
    completion = await attempt.send(model.body(compaction.SYSTEM, [], [model.encode(UserMessage(prompt))], output))
    if not in_turn:  # a turn's retries must have the same bytes, so its context is not changed under it
        await session.until(lambda: not session.state.open_turn)
    if plan.is_stale(session.state.history):
        raise ModelError("permanent", compaction.STALE, "finished")
    if fault := compaction.fault(plan, completion, must_shrink=in_turn):
        hint = "The history is whole. Try again or choose another model." + _TRIM_WARNING * in_turn
        raise ModelError("transient", Problem(UNUSABLE, fault, hint), "finished")
    if plan.is_clipped:
        text = "A message was too large to summarise whole, so its middle was left out. The transcript keeps it."
        session.append(r.Notice(text=text), in_turn=in_turn)
    summary = r.Summary(
        request=attempt.request.seq,
        text=completion.text.strip(),
        covers=plan.covers,
        revision=plan.revision,
        usage=completion.usage,
        key=key,
    )
    session.append(summary, in_turn=in_turn)
    session.roll()


def trim(session: Session, plan: Plan) -> None:
    """The last resort, without which a model that cannot summarise would end the session."""
    text = "With no usable summary, the oldest messages were cut to an excerpt. The transcript keeps them."
    session.append(r.Notice(text=text))
    session.append(r.Summary(text=plan.excerpt(), covers=plan.covers, revision=plan.revision))
    session.roll()


async def compact_by_hand(world: World, session: Session, key: str) -> None:
    """Outside any turn. Turns and rewinds may go on meanwhile."""
    limits = world.settings().limits
    model = world.models.get(models.table(world.settings(), session.state.model))
    last, misses = session.state.history.last, list[r.Miss]()
    window = served = (await get_ready(world, limits, session, model)).cheap
    while key not in session.state.keys:
        plan = compaction.by_hand(session.id, session.state, last, window)
        attempt = summary_attempt(world, limits, session, model, plan, served, in_turn=False)
        try:
            await summarise(session, attempt, model, plan, key if plan.complete else "")
            misses.clear()
        except ModelError as error:
            retries = min(limits.max_retries, MAX_SUMMARY_RETRIES)
            decision = decide(
                error, Situation(misses, retries, False, False, False, True, attempt.request.estimate, 0, 0.5)
            )
            misses.append(attempt.missed(error, decision))
            await session.synced()
            if decision.remedy == "give_up":
                raise PerdureError.of(decision.problem) from error
            window = window // 2 if decision.limit else window
            await asyncio.sleep(decision.wait_s)
    await session.synced()
