"""A turn's step towards its next reply: a summary if the context is too full, and otherwise the request itself."""

import asyncio

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.session import records as r
from ....protocol.session.history import MAX_SHOWN_IMAGES
from ....protocol.session.state import Turn
from ....protocol.settings import Settings
from ..decide import compaction, models, replies
from ..decide.retry import Decision, Situation, decide
from ..sessions.session import Session
from ..world import World
from . import images
from .attempt import Attempt, get_ready
from .context import unique_id
from .interface import Completion, Model, ModelError, Window
from .summaries import MAX_SUMMARY_RETRIES, UNUSABLE, summarise, summary_attempt, trim

_MOVED = "The settings name another server than when this turn began, so it goes on with that one."


class Asker:
    """Holds the settings as they were when this loop took up the turn, so that a change waits for the next."""

    def __init__(self, world: World, settings: Settings, session: Session, turn: Turn) -> None:
        self._world, self._settings, self._limits = world, settings, settings.limits
        self._session, self._turn = session, turn
        self._choices = models.of_turn(session.state, settings)
        self._noticed: set[str] = set()

    async def ask(self) -> None:
        """Makes one request. A PerdureError ends the turn."""
        session, state, turn = self._session, self._session.state, self._turn
        model = self._model()
        window = await get_ready(self._world, self._limits, session, model)
        most = min(window.tokens, turn.window_limit or window.tokens)
        tokens = compaction.size(state, turn)
        if plan := self._plan(min(most, window.cheap), most):
            await self._summarise(model, plan, window.cheap, needed=tokens >= most)
        elif (refusal := self._refused_at(tokens)) or (window.known and tokens > window.tokens):
            model.forget_window()  # the user may now give the server a larger one
            raise PerdureError.of(compaction.overflow(state, turn, most, refusal))
        else:
            await self._request_reply(model, window, tokens)

    def _model(self) -> Model:
        choice = self._choices[min(self._turn.fallbacks, len(self._choices) - 1)]
        if models.has_moved(self._settings, choice):
            self._notice(_MOVED)
        return self._world.models.get(models.configure(self._settings, choice))

    def _plan(self, cheap: int, most: int) -> compaction.Plan | None:
        """Where no summary can keep the context under the dearer tier, one must still keep it in the window."""
        for window in sorted({cheap, most}):
            if plan := compaction.in_turn(self._session.id, self._session.state, self._turn, window):
                return plan
        return None

    async def _request_reply(self, model: Model, window: Window, tokens: int) -> None:
        size = window.cheap if tokens <= window.cheap else window.tokens
        attempt = Attempt(self._world, self._limits, self._session, model, "reply", size, tokens)
        try:
            completion = await attempt.send(await self._body(model))
        except ModelError as error:
            attempt.missed(error, decide(error, self._situation(model, tokens)))
            return
        state, misses = self._session.state, self._turn.round.misses
        cut = replies.cut_prompt(state, model.name, completion.usage.input if completion.usage else 0)
        silent = not (completion.text.strip() or completion.calls or completion.stop == "refusal")
        if silent and misses and misses[-1].remedy == "refresh":
            refused = misses[-1].problem  # a new key that gets no answer is no better than the old
            attempt.missed(ModelError("auth", refused, "finished"), Decision("give_up", refused))
        elif flaw := replies.flaw_of(completion, state.tools, self._turn.user.content):
            flawed = ModelError("permanent", flaw.problem, "finished", nudge=flaw.nudge)
            attempt.missed(flawed, decide(flawed, self._situation(model, tokens)))
        else:
            self._log_reply(attempt.request, completion)
        if cut:
            model.forget_window()
            self._notice(cut, topic="cut")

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
        await self._fit_images(model)
        if session.prefix.is_slow_to_extend(state, model):
            async with self._world.slow_work:
                session.prefix = await asyncio.to_thread(session.prefix.extended, state, model, session.fitted)
        else:
            session.prefix = session.prefix.extended(state, model, session.fitted)
        caps = filter(None, (self._turn.output_limit, self._turn.round.max_output))
        return session.prefix.body(state, model, min(caps, default=0))

    async def _fit_images(self, model: Model) -> None:
        """Each is fitted once, and kept for as long as it is shown."""
        session, state = self._session, self._session.state
        shown = [] if model.name in state.blind else state.history.shown()
        turns = {image.blob: one.message.turn for one in shown for image in one.images[:MAX_SHOWN_IMAGES]}
        session.fitted = {blob: fitted for blob, fitted in session.fitted.items() if blob in turns}
        for blob, turn in turns.items():
            if blob not in session.fitted:
                session.fitted[blob] = await self._fit(blob)
            if session.fitted[blob].picture is None and turn == self._turn.user.turn:
                self._notice(session.fitted[blob].note)

    async def _fit(self, blob: str) -> images.Fitted:
        async with self._world.scalers:
            try:
                data = await asyncio.to_thread(self._session.log.blob, blob)
            except PerdureError:
                return images.left_out("it is missing from the session's folder")
            return await self._world.fit_image(data)

    def _log_reply(self, request: r.Request, completion: Completion) -> None:
        session = self._session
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
                usage=completion.usage,
                opaque=completion.opaque,
                refusal=completion.refusal,
            )
        )

    def _notice(self, text: str, topic: str = "") -> None:
        """Once a turn for each topic, which by default is the text."""
        if (topic or text) not in self._noticed:
            self._noticed.add(topic or text)
            self._session.append(r.Notice(text=text))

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
            can_fall_back=turn.fallbacks + 1 < len(self._choices),
            has_answered=turn.rounds > 0,
            sends_images=model.name not in state.blind and bool(state.history.shown()),
            can_compact=bool(compaction.movable_exchanges(state, turn)),
            input_tokens=tokens,
            output_limit=turn.output_limit,
            jitter=int(self._world.token()[:4], 16) / 0xFFFF,
        )
