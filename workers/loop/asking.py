"""A turn's step towards its next reply: a summary if the context is too full, and otherwise the request itself."""

import asyncio

from msgspec.structs import replace

from ...protocol import records as r
from ...protocol.errors import PerdureError
from ...protocol.settings import Settings
from ...protocol.state import Turn
from . import compaction
from .attempt import Attempt, get_ready
from .model import Completion, Model, ModelError
from .remedies import Decision, Situation, decide
from .request import has_images, unique_id
from .session import Session
from .summarising import MAX_SUMMARY_RETRIES, UNUSABLE, summarise, summary_attempt, trim
from .world import World

# A server that counts at least this many tokens, and under half of what was sent, has cut the prompt.
TRUNCATED_TOKENS = 1024


class Asker:
    """Holds the models as they were when the turn began, so that a change of settings waits for the next."""

    def __init__(self, world: World, settings: Settings, session: Session, turn: Turn) -> None:
        self._world, self._limits, self._session, self._turn = world, settings.limits, session, turn
        choice = session.state.model
        tables = {"": settings.model, **settings.models}
        choices = [choice, *tables.get(choice, settings.model).fallback]
        self._models = [(world.models.get(name), bool(tables[name].context_tokens)) for name in choices]

    async def ask(self) -> None:
        """Makes one request. A PerdureError ends the turn."""
        session, state, turn = self._session, self._session.state, self._turn
        model, window_is_set = self._models[min(turn.fallbacks, len(self._models) - 1)]
        served = await get_ready(self._world, self._limits, session, model)
        window = min(served, turn.window_limit or served)
        tokens = compaction.size(state, turn)
        if plan := compaction.in_turn(session.id, state, turn, window):
            await self._summarise(model, plan, served, needed=tokens >= window)
        elif (refusal := self._refused_at(tokens)) or (window_is_set and tokens > served):
            raise PerdureError.of(compaction.overflow(state, turn, window, refusal))
        else:
            await self._request_reply(model, served, tokens)

    async def _request_reply(self, model: Model, window: int, tokens: int) -> None:
        attempt = Attempt(self._world, self._limits, self._session, model, "reply", window, tokens)
        try:
            completion = await attempt.send(await self._body(model))
        except ModelError as error:
            attempt.missed(error, decide(error, self._situation(model, tokens)))
            return
        misses = self._turn.round.misses
        if misses and misses[-1].remedy == "refresh" and not (completion.text.strip() or completion.calls):
            refused = misses[-1].problem  # a new key that gets no answer is no better than the old
            attempt.missed(ModelError("auth", refused, "finished"), Decision("give_up", refused))
            return
        self._log_reply(attempt.request, completion)

    async def _summarise(self, model: Model, plan: compaction.Plan, window: int, *, needed: bool) -> None:
        attempt = summary_attempt(self._world, self._limits, self._session, model, plan, window, in_turn=True)
        try:
            await summarise(self._session, attempt, model, plan)
        except ModelError as error:
            unusable = error.problem.type == UNUSABLE
            now = self._situation(model, attempt.request.estimate)._replace(sends_images=False)
            if unusable or not needed:
                now = now._replace(max_retries=min(now.max_retries, MAX_SUMMARY_RETRIES))
            decision = decide(error, now)
            given_up = decision.remedy in ("give_up", "fall_back")
            # What is too short to summarise is not what fills the window.
            optional = not needed or (unusable and plan.tokens < compaction.MIN_TOKENS)
            trimming = decision.remedy == "give_up" and not optional and unusable and self._turn.follows == UNUSABLE
            attempt.missed(error, Decision("none", error.problem) if trimming or (given_up and optional) else decision)
            if trimming:
                trim(self._session, plan)

    async def _body(self, model: Model) -> bytes:
        session, state = self._session, self._session.state
        if session.prefix.is_slow_to_extend(state, model):
            session.prefix = await asyncio.to_thread(session.prefix.extended, state, model, session.log.blob)
        else:
            session.prefix = session.prefix.extended(state, model, session.log.blob)
        caps = filter(None, (self._turn.output_limit, self._turn.round.max_output))
        return session.prefix.body(state, model, min(caps, default=0))

    def _log_reply(self, request: r.Request, completion: Completion) -> None:
        session, usage = self._session, completion.usage
        seq, calls = session.state.seq + 1, dict[str, r.Call]()
        for index, call in enumerate(completion.calls):
            id = unique_id(call.id, lambda id: id in session.state.call_ids or id in calls, seq, index)
            calls[id] = replace(call, id=id)
        session.end_stream(keep=False)
        session.append(
            r.Reply(
                request=request.seq,
                model=request.model,
                text=completion.text,
                thought=completion.thought,
                calls=list(calls.values()),
                stop=completion.stop,
                usage=usage,
                opaque=completion.opaque,
            )
        )
        if usage and TRUNCATED_TOKENS <= usage.input < request.estimate / 2 and self._turn.rounds == 1:
            text = (
                f"The server counted {usage.input} input tokens of about {request.estimate} sent, so it may have cut "
                "the prompt. Set model.context_tokens to the window that it really serves."
            )
            session.append(r.Notice(text=text))

    def _refused_at(self, tokens: int) -> str:
        """The server's words, if it has just refused a request that was no larger."""
        state, misses = self._session.state, self._turn.round.misses
        if misses and misses[-1].remedy == "compact" and state.request and state.request.seq == misses[-1].request:
            return misses[-1].problem.message if tokens >= state.request.estimate else ""
        return ""

    def _situation(self, model: Model, tokens: int) -> Situation:
        state, turn = self._session.state, self._turn
        return Situation(
            misses=turn.round.misses,
            max_retries=self._limits.max_retries,
            can_fall_back=turn.fallbacks + 1 < len(self._models),
            has_answered=turn.rounds > 0,
            sends_images=model.name not in state.blind and any(map(has_images, state.history.exchanges)),
            can_compact=bool(compaction.movable_exchanges(state, turn)),
            input_tokens=tokens,
            output_limit=turn.output_limit,
            jitter=int(self._world.token()[:4], 16) / 0xFFFF,
        )
