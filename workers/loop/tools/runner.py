"""A turn's first open call, one record further: a question, a dispatch, or its result.

The `dispatch` record is synced before the call starts and names the epoch that it was sent to. Asking again in that
epoch is safe, so a resumed turn simply asks again.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Invocation, Outcome
from ....protocol.messages.memory import Consult
from ....protocol.messages.vm import Execute, Interrupt, Owner, Prepare, Prepared
from ....protocol.session import records as r
from ....protocol.session.state import State, Turn
from ....protocol.session.tools import BOOKKEEPING, TOOLS, arguments_of
from ....protocol.session.usage import Totals
from ....protocol.settings import APPROVALS, BACKENDS, Approval, Backend, Settings
from ....protocol.settings.redact import mask, mask_bytes
from ....protocol.wire.frames import Message
from ..decide.compaction import MIN_TOKENS, RESULTS, fit
from ..model.context import UNKNOWN
from ..sessions.session import Session
from ..world import World
from . import plans

INTERRUPT_S = 20.0  # for a stopped call's outcome; after that it is unknown
NOT_RUN = "The call was not run: the turn ended first."
DENIED = {
    "deny": "The user denied this call. It was not run.",
    "deny_always": "The user denied this tool for the whole session. The call was not run.",
    "expired": "Nobody answered the request for permission in time. The call was not run.",
}

T = TypeVar("T")


class Children(Protocol):
    """The `delegate` tool."""

    async def run(self, calling: "Calling", call: Invocation) -> None: ...
    async def stop(self, calling: "Calling", call: Invocation) -> None: ...


def stricter(order: Sequence[T], one: T, other: T | None) -> T:
    return one if other is None else max(one, other, key=order.index)


def owner_of(session: Session) -> Owner:
    start = session.start
    if start.parent:
        return Owner(start.parent.session, start.parent.uid, start.workspace, start.chat)
    return Owner(session.id, start.uid, start.workspace, start.chat)


def call_id(state: State, reply: int, index: int) -> str:
    assert state.start
    return f"{state.start.uid}-{reply}-{index}"


class Calling:
    def __init__(self, world: World, settings: Settings, session: Session, turn: Turn, children: Children) -> None:
        self.settings, self.session, self.turn = settings, session, turn
        self._world, self._children = world, children
        self._noticed: set[str] = set()

    @property
    def approval(self) -> Approval:
        return stricter(APPROVALS, self.session.state.approval or self.settings.tools.approval, self.turn.user.approval)

    @property
    def backend(self) -> Backend:
        return self.turn.backend or stricter(BACKENDS, self.settings.machine.backend, self.turn.user.backend)

    async def invoke(self, call: r.Call) -> None:
        try:
            invocation = self._invocation(call)
            if self.turn.dispatch or await self._dispatch(call, invocation):
                await self.session.synced()
                await self._run(invocation)
        except PerdureError as error:
            if error.problem.type == "storage" and self.turn.dispatch:
                raise
            known = self.turn.dispatch is None or self.turn.dispatch.epoch == ""
            self.log_result("error" if known else "unknown", str(error.problem) if known else f"{error} {UNKNOWN}")

    async def abort(self, call: r.Call, *, trusted: bool) -> None:
        """Without `trusted`, the log may lack a dispatch, or the call's outcome may be what kills the loop."""
        dispatch = self.turn.dispatch
        if dispatch is None:
            self.log_result(*(("cancelled", NOT_RUN) if not self.turn.damaged else ("unknown", UNKNOWN)))
            return
        await self.session.synced()
        invocation = self._invocation(call)
        try:
            async with asyncio.timeout(INTERRUPT_S):
                if call.name == "delegate":
                    await self._children.stop(self, invocation)
                elif not dispatch.epoch:
                    await self._run(invocation)  # brief and keyed, so the way to know its outcome is to finish it
                elif trusted:
                    await self._ask_vm(Interrupt(owner_of(self.session), invocation, dispatch.epoch))
                else:
                    self._world.vm.hint(Interrupt(owner_of(self.session), invocation, dispatch.epoch))
                    self.log_result("unknown", UNKNOWN)
        except (TimeoutError, PerdureError):
            self.log_result("unknown", UNKNOWN)

    async def await_answer(self, question: r.Question) -> None:
        await self.session.synced()
        try:
            async with asyncio.timeout(question.expires - self._world.now()):
                await self.session.until(lambda: self.turn.answer)
        except TimeoutError:
            answer(self.session, question.seq, "expired")

    def log_question(self, about: r.Call, reason: str, relayed: int = 0) -> None:
        expires = round(self._world.now() + self.settings.tools.question_s, 3)
        self.session.append(r.Question(**self._place(), about=about, reason=reason, expires=expires, relayed=relayed))

    def log_result(self, status: r.Status, text: str, spent: Totals | None = None, **more: Any) -> None:
        self.session.append(r.Result(**self._place(), status=status, text=text, spent=spent, **more))

    async def _dispatch(self, call: r.Call, invocation: Invocation) -> bool:
        """Log the dispatch, or else the question or the refusal that stands in its way."""
        verdict = self.turn.answer.verdict if self.turn.answer else self.session.state.standing.get(call.name)
        if verdict in DENIED:
            self.log_result("denied", DENIED[verdict])
            return False
        verb, prepared = TOOLS.get(call.name), Prepared("", None)
        if verb is None or verb.runner in ("machine", "screen"):
            await self.session.synced()
            prepared = await self._world.vm.call(Prepare(owner_of(self.session), invocation, self.backend), Prepared)
        if prepared.notice and prepared.notice not in self._noticed and not self.turn.backend:
            self._noticed.add(prepared.notice)
            self.session.append(r.Notice(text=prepared.notice))
        if verdict is None and (reason := self._reason_to_ask(call, prepared)):
            self.log_question(call, reason)
            return False
        self.session.append(
            r.Dispatch(**self._place(), epoch=prepared.epoch, backend=prepared.backend, screen=prepared.screen)
        )
        return True

    def _reason_to_ask(self, call: r.Call, prepared: Prepared) -> str:
        if self.approval == "ask" and call.name not in BOOKKEEPING:
            return prepared.ask or "The approval mode is `ask`."
        return prepared.ask if self.approval == "auto" else ""

    async def _run(self, call: Invocation) -> None:
        assert self.turn.dispatch
        if call.name == "delegate":
            await self._children.run(self, call)
        elif call.name in BOOKKEEPING:
            plan = plans.revise(self.session.state.history.plan, call.name, call.arguments)
            self.log_result("ok", plans.describe(plan), plan=plan)
        elif call.name in TOOLS and TOOLS[call.name].runner == "memory":
            await self._log_outcome(await self._world.memory.call(Consult(call), Outcome))
        else:
            await self._ask_vm(Execute(owner_of(self.session), call, self.turn.dispatch.epoch))

    async def _ask_vm(self, request: Message) -> None:
        await self._log_outcome(await self._world.vm.call(request, Outcome))

    async def _log_outcome(self, outcome: Outcome) -> None:
        images = await self.session.store_pictures(outcome.pictures)
        whole = mask(outcome.text, self._world.secrets)  # before a cut could leave half of a secret
        text = fit(whole, self._room())
        overflow = outcome.overflow or (b"" if text is whole else whole.encode())
        blob = await self.session.store(mask_bytes(overflow, self._world.secrets)) if overflow else ""
        self.log_result(outcome.status, text, images=images, blob=blob, diff=outcome.diff, facts=outcome.facts)

    def _room(self) -> int:
        """The tokens that one result may take, so that a round's results fit a small window together."""
        assert self.turn.reply
        request = self.session.state.request
        window = self.turn.window_limit or (request.window if request else 0)
        return max(int(RESULTS * window) // len(self.turn.reply.calls), MIN_TOKENS)

    def _invocation(self, call: r.Call) -> Invocation:
        state = self.session.state
        if not self.turn.dispatch and all(tool.name != call.name for tool in state.tools):
            offered = ", ".join(tool.name for tool in state.tools)
            raise PerdureError("unknown_tool", f"There is no tool {call.name[:80]!r}.", f"The tools are: {offered}.")
        id, workspace = call_id(state, **self._place()), self.session.start.workspace
        return Invocation(id, self.session.id, self.turn.user.turn, workspace, call.name, arguments_of(call))

    def _place(self) -> dict[str, Any]:
        assert self.turn.reply
        return {"reply": self.turn.reply.seq, "index": self.turn.answered}


def answer(session: Session, question: int, verdict: r.Verdict) -> None:
    """The first answer wins, and a later one changes nothing."""
    turn = session.state.open_turn
    if turn and (asked := turn.open_question) and asked.seq == question:
        session.append(r.Answer(reply=asked.reply, index=asked.index, question=question, verdict=verdict))
