"""One request to the model: look at the world, have it decided, log it, sync, send it, and log what came of it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self, TypeVar

from msgspec.structs import replace

from ....protocol.errors import PerdureError, Problem
from ....protocol.messages.events import LANES, Lane
from ....protocol.session import records as r
from ....protocol.session.history import MAX_SHOWN_IMAGES
from ....protocol.session.state import Turn
from ....protocol.session.usage import Usage
from ....protocol.settings import Limits, Settings
from ....protocol.settings.redact import StreamMask, mask, worth_masking
from ..decide import budget, compaction, models, replies, requests, retry, waiting
from ..decide.requests import ForReply, ForSummary, Observed
from ..sessions.session import Session
from ..world import World
from . import images
from .context import LARGE_TOKENS, as_it_was
from .interface import Completion, Fitted, Model, ModelError, UserMessage

T = TypeVar("T")
Family = Callable[[], Awaitable[budget.Budgets | None]]  # the budget that a child shares, as it stands on return
_CANCELLED = Problem("cancelled", "The request was cancelled.")


class ModelCaller:
    """For one turn. `settings` are those of when it began, resumed or was last woken."""

    def __init__(self, world: World, settings: Settings, session: Session, turn: Turn, family: Family) -> None:
        self._family = family
        self.waits_for_budget = False
        self._world = world
        self._settings = settings
        self._session = session
        self._turn = turn

    async def ask(self) -> None:
        """Makes one request. A PerdureError ends the turn."""
        session = self._session
        choice = models.in_use(session.state, self._settings)
        if models.has_lost_its_key(self._settings, choice) and not self._turn.woken_early:
            session.append(waiting.for_key(models.LOST_KEY, self._world.now()))
            return
        try:
            model = self._world.models.get(models.configure(self._settings, choice))
        except PerdureError as error:
            if error.problem.type != "no_model" or not retry.may_wait(self._turn, watched=self._is_watched):
                raise
            session.append(waiting.for_key(error.problem.message, self._world.now()))
            return
        if models.has_moved(self._settings, choice):
            self._notice(models.MOVED_NOTICE)
        try:
            asked = await _funded(self._world, self._settings.limits, model, self._decide, self._family)
        except PerdureError:
            model.forget_window()  # the user may now give the server a larger one
            raise
        if self._turn.cancelled:  # in this very instant, so the driver has yet to interrupt
            return
        with Attempt(self._world, session, model, asked, in_turn=True) as attempt:
            if isinstance(asked, ForReply):
                await self._get_reply(attempt, model)
            else:
                await self._get_summary(attempt, asked)

    async def window(self) -> int:
        """In tokens. Where the model cannot be had, `ask` says why, and the last that was known will do."""
        state = self._session.state
        try:
            model = self._world.models.get(models.configure(self._settings, models.in_use(state, self._settings)))
            return (await model.window()).cheap
        except PerdureError:
            return state.request.window if state.request else 0

    @property
    def _is_watched(self) -> bool:
        return self._session.followers > 0

    def _decide(self, seen: Observed) -> ForReply | ForSummary | None:
        asked = requests.next_request(self._session.id, self._session.state, self._turn, self._settings.limits, seen)
        self.waits_for_budget = asked is None
        if self.waits_for_budget:
            self._notice(budget.HELD_NOTICE)
        return asked

    async def _get_reply(self, attempt: "Attempt", model: Model) -> None:
        session = self._session
        cut = ""
        try:
            completion = await attempt.send(await self._body(model))
            cut = replies.cut_prompt(session.state, model.name, completion.usage.input if completion.usage else 0)
            reply = replies.reply_of(completion, session.state, self._turn, attempt.request)
            if replies.must_fit(reply, self._turn):
                await self._hold_to_schema(reply)
        except ModelError as error:
            attempt.missed(error, retry.decide_retry(error, self._situation(attempt)))
        else:
            session.end_stream(keep=False)
            session.append(reply)
        if cut:
            model.forget_window()
            self._notice(cut, unless=replies.CUT_NOTICE)

    async def _hold_to_schema(self, reply: r.Reply) -> None:
        async with self._world.scripts:
            faults = await self._world.answer_faults(self._turn.user.schema, mask(reply.text, self._world.secrets))
        if faults:
            raise replies.misfit(reply, faults)

    async def _get_summary(self, attempt: "Attempt", asked: ForSummary) -> None:
        try:
            await attempt.summarise(asked)
        except ModelError as error:
            decision = retry.decide_summary_retry(error, self._situation(attempt), asked, self._turn)
            attempt.missed(error, decision)
            if decision.trim:
                self._session.extend(compaction.trim(asked.plan))
                self._session.roll()

    async def _body(self, model: Model) -> bytes:
        session = self._session
        state = self._session.state
        await self._fit_images(model)
        if session.prefix.is_slow_to_extend(state, model):
            async with self._world.slow_work:
                session.prefix = await asyncio.to_thread(session.prefix.extended, state, model, session.fitted)
        else:
            session.prefix = session.prefix.extended(state, model, session.fitted)
        return session.prefix.body(state, model, requests.reply_output(self._turn))

    async def _fit_images(self, model: Model) -> None:
        """Each is fitted once, and kept for as long as it is shown."""
        session = self._session
        state = self._session.state
        shown = [] if model.name in state.blind else state.history.shown()
        turns = {image.blob: one.message.turn for one in shown for image in one.images[:MAX_SHOWN_IMAGES]}
        session.fitted = {blob: fitted for blob, fitted in session.fitted.items() if blob in turns}
        for blob, turn in turns.items():
            if blob not in session.fitted:
                session.fitted[blob] = await self._fit(blob)
            if session.fitted[blob].picture is None and turn == self._turn.user.turn:
                self._notice(session.fitted[blob].note)

    async def _fit(self, blob: str) -> Fitted:
        async with self._world.scripts:
            try:
                data = await asyncio.to_thread(self._session.log.blob, blob)
            except PerdureError:
                return images.left_out("it is missing from the session's folder")
            return await self._world.fit_image(data)

    def _notice(self, text: str, unless: str = "") -> None:
        """Once a turn. `unless` is how an earlier notice of the same kind begins."""
        if not any(given.startswith(unless or text) for given in self._turn.notices):
            self._session.append(r.Notice(text=text))

    def _situation(self, attempt: "Attempt") -> retry.Situation:
        state = self._session.state
        chosen = models.of_turn(state, self._settings)
        jitter = int(self._world.token()[:4], 16) / 0xFFFF
        return retry.situation_of(
            state, self._turn, attempt.request, self._settings.limits, len(chosen), jitter, watched=self._is_watched
        )


async def compact_by_hand(world: World, session: Session, key: str) -> None:
    """Outside any turn. Turns and rewinds may go on meanwhile."""
    limits = world.settings().limits
    model = world.models.get(models.table(world.settings(), session.state.model))
    last = session.state.history.last
    misses: list[r.Miss] = []
    window = 0

    def decide(seen: Observed) -> ForSummary | None:
        nonlocal window
        window = window or seen.window.cheap
        return requests.manual_summary(session.id, session.state, last, window, limits, seen)

    while key not in session.state.keys:
        asked = await _funded(world, limits, model, decide)
        with Attempt(world, session, model, asked, in_turn=False) as attempt:
            try:
                await attempt.summarise(asked, key if asked.plan.complete else "")
                misses.clear()
                continue
            except ModelError as error:
                decision = retry.decide_manual_retry(error, misses, attempt.request, limits)
                misses.append(attempt.missed(error, decision))
        await session.synced()
        if decision.remedy == "give_up":
            raise PerdureError.of(decision.problem)
        if decision.limit:
            window //= 2
        await asyncio.sleep(decision.wait_s)
    await session.synced()


async def _funded(
    world: World, limits: Limits, model: Model, decide: Callable[[Observed], T | None], family: Family | None = None
) -> T:
    """The caller must make its `Attempt` before it next waits, or two sessions could spend the same remainder."""
    if asked := decide(await _observe(world, limits, model, family)):
        return asked
    async with world.day.line:
        while not (asked := decide(await _observe(world, limits, model, family))):
            await world.day.released()
        return asked


async def _observe(world: World, limits: Limits, model: Model, family: Family | None) -> Observed:
    await model.priced()
    window = await model.window()
    if limits.day_tokens or limits.day_usd:
        await world.day.load()
    shared = await family() if family else None
    day = budget.Day(world.day.spent(), world.day.reserved)
    return Observed(model.name, model.identity, window, model.price, model.quirks, day, model.longest_reply, shared)


class Attempt:
    """Making one logs its request, and sets its reply's cost aside until it is left. It is the model's `Listener`."""

    def __init__(
        self, world: World, session: Session, model: Model, asked: ForReply | ForSummary, *, in_turn: bool
    ) -> None:
        self._world = world
        self._session = session
        self._model = model
        self._in_turn = in_turn
        self._usage: Usage | None = None
        self._masks = {lane: StreamMask(world.secrets) for lane in LANES}
        self.request = session.append(asked.request, in_turn=in_turn)
        world.day.note(session.state)  # at once, so that the next session's check counts this request
        world.day.reserve(self, asked.reserve, session.owner.uid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is asyncio.CancelledError:
            self._say_the_rest()
            if self._usage and not self._session.problem:
                self.missed(ModelError("permanent", _CANCELLED, "cut"), retry.Decision("none", _CANCELLED))
        self._world.day.note(self._session.state)
        self._world.day.release(self)

    async def send(self, body: bytes) -> Completion:
        """Raises ModelError, for the caller to pass to `missed`."""
        # Before the sync: a quirk that a manual summary learns during it may be lost, and a retry would then differ.
        quirks = requests.quirks_of(self._session.state, self._model.identity)
        await self._session.synced()
        if self.request.purpose == "reply":
            self._session.begin_stream(self.request.seq)
        try:
            completion = await self._model.send(body, self, quirks)
        finally:
            self._world.secrets.update(worth_masking(self._model.secrets))
        self._usage = completion.usage
        return completion

    async def summarise(self, asked: ForSummary, key: str = "") -> None:
        """Raises ModelError, likewise."""
        session = self._session
        plan = asked.plan
        prompt = await asyncio.to_thread(plan.prompt) if plan.tokens > LARGE_TOKENS else plan.prompt()
        parts = [self._model.encode(UserMessage(prompt))]
        completion = await self.send(self._model.body(compaction.SYSTEM, [], parts, asked.max_output))
        if not self._in_turn:  # a turn's retries must have the same bytes, so its context is not changed under it
            self._world.day.release(self)  # which that turn may be waiting for
            await session.until(lambda: not session.state.open_turn)
        completion = replace(completion, text=as_it_was(completion.text, session.state))
        records = compaction.commit(plan, self.request, completion, session.state.history, key)
        session.extend(records, in_turn=self._in_turn)
        session.roll()

    def said(self, lane: Lane, text: str) -> None:
        if self.request.purpose == "reply" and (text := self._masks[lane].take(text)):
            self._session.say(lane, text)

    def _say_the_rest(self) -> None:
        """For a partial. A whole reply brings its own end."""
        for lane, held in self._masks.items():
            if (text := held.rest()) and self._session.stream and not self._session.problem:
                self._session.say(lane, text)

    def counted(self, usage: Usage) -> None:
        self._usage = usage

    def missed(self, error: ModelError, decision: retry.Decision) -> r.Miss:
        if self.request.purpose == "reply":
            self._say_the_rest()
            self._session.end_stream(keep=True)
        if decision.remedy == "refresh":
            self._model.forget_key()
        miss = retry.miss_of(error, decision, self.request, self._world.now(), self._model.identity)
        return self._session.append(replace(miss, usage=self._usage), in_turn=self._in_turn)
