"""One request to a model, of whatever purpose: check the budget, log it, sync, send it, and log a failure."""

import asyncio
from typing import Literal

from msgspec.structs import replace

from ....protocol.errors import Problem
from ....protocol.messages.events import Lane
from ....protocol.session import records as r
from ....protocol.session.state import State
from ....protocol.session.usage import Usage
from ....protocol.settings import Limits
from ....protocol.settings.redact import worth_masking
from ..decide import budget
from ..decide.retry import Decision
from ..sessions.session import Session
from ..world import World
from .interface import Completion, Model, ModelError, Window

_CANCELLED = Problem("cancelled", "The request was cancelled.")


async def get_ready(world: World, limits: Limits, session: Session, model: Model) -> Window:
    """Find out what a request needs to know beforehand, and return the model's window."""
    in_dollars = limits.day_usd or budget.allowance(session.state, limits).usd is not None
    if not await model.priced() and in_dollars:
        raise budget.unknown_price(model.name)
    if limits.day_tokens or limits.day_usd:
        await world.day.load()
    return await model.window()


class Attempt:
    """Making one logs the request. The caller logs what it makes of the completion, or calls `missed`."""

    def __init__(
        self,
        world: World,
        limits: Limits,
        session: Session,
        model: Model,
        purpose: Literal["reply", "summary"],
        window: int,
        tokens: int,
        *,
        in_turn: bool = True,
    ) -> None:
        self._world, self._session, self._model, self._in_turn = world, session, model, in_turn
        self._usage: Usage | None = None
        usd = model.price(Usage(input=tokens)) or 0.0
        request = r.Request(model=model.name, purpose=purpose, window=window, estimate=tokens, estimate_usd=usd)
        if quirks := _quirks_to_adopt(session.state, model):
            request = replace(request, quirks=quirks)
        day = r.Allowance(limits.day_tokens or None, limits.day_usd or None)
        budgets = {
            "session": (budget.allowance(session.state, limits), session.state.usage),
            "day": (day, world.day.spent()),
        }
        for scope, (limit, used) in budgets.items():
            if limit != r.Allowance():
                budget.check(scope, limit, used, request)
                room = budget.output_room(limit, used, request, (model.price(Usage(output=1000)) or 0.0) / 1000)
                if room < (request.max_output or budget.PLENTY_TOKENS):
                    request = replace(request, max_output=room)
        self.request = session.append(request, in_turn=in_turn)
        world.day.note(session.state)  # at once, so that the next session's check counts this request

    async def send(self, body: bytes) -> Completion:
        """Raises ModelError."""
        await self._session.synced()
        if self.request.purpose == "reply":
            self._session.begin_stream(self.request.seq)
        try:
            completion = await self._model.send(body, self, _quirks_of(self._session.state, self._model))
        except asyncio.CancelledError:
            if self._usage and not self._session.problem:
                self.missed(ModelError("permanent", _CANCELLED, "cut"), Decision("none", _CANCELLED))
            raise
        finally:
            self._world.secrets.update(worth_masking(self._model.secrets))
        self._usage = completion.usage
        return completion

    def said(self, lane: Lane, text: str) -> None:
        if text and self.request.purpose == "reply":
            self._session.say(lane, text)

    def counted(self, usage: Usage) -> None:
        self._usage = usage

    def missed(self, error: ModelError, decision: Decision) -> r.Miss:
        if self.request.purpose == "reply":
            self._session.end_stream(keep=True)
        if decision.remedy == "refresh":
            self._model.forget_key()
        miss = r.Miss(
            request=self.request.seq,
            problem=decision.problem,
            remedy=decision.remedy,
            reached=error.reached,
            usage=self._usage,
            retry_at=round(self._world.now() + decision.wait_s + 0.001, 3) if decision.wait_s else 0.0,
            limit=decision.limit,
            nudge=decision.nudge,
            quirk=r.Quirk(self._model.identity, decision.quirk) if decision.quirk else None,
            rejected=decision.rejected,
        )
        return self._session.append(miss, in_turn=self._in_turn)


def _quirks_of(state: State, model: Model) -> list[str]:
    return [quirk.name for quirk in state.quirks if quirk.model == model.identity]


def _quirks_to_adopt(state: State, model: Model) -> list[r.Quirk]:
    """What other sessions have learned spares this one a refusal. Not within a round, whose retries must not differ."""
    if state.open_turn and state.open_turn.round.asked:
        return []
    return [r.Quirk(model.identity, name) for name in model.quirks if name not in _quirks_of(state, model)]
