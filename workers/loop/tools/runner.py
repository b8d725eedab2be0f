"""The steps of a call: prepare it, wait for its permission, run it, or stop it.

The `dispatch` record is synced before the call starts and names the epoch that it was sent to. Asking again in that
epoch is safe, so a resumed turn simply asks again.
"""

import asyncio

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Invocation, Outcome
from ....protocol.messages.memory import Consult
from ....protocol.messages.vm import Execute, Interrupt, ListTools, Prepare, Prepared, ToolList
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import TOOLS, Delegate, arguments_of, typed, uses
from ....protocol.settings import Settings
from ....protocol.settings.redact import mask, mask_bytes
from ..decide import calls, permissions
from ..decide.compaction import fit
from ..model.context import UNKNOWN
from ..sessions.session import Session
from ..world import World
from .delegation import Delegation
from .local import run_locally

INTERRUPT_S = 20.0  # for a stopped call's outcome; after that it is unknown


class CallRunner:
    """For one turn. `settings` are those of when this loop took it up."""

    def __init__(self, world: World, settings: Settings, session: Session, turn: Turn, delegation: Delegation) -> None:
        self._world = world
        self._settings = settings
        self._session = session
        self._turn = turn
        self._delegation = delegation

    async def update_tools(self) -> None:
        """Bring the session's tools in line with the settings and its MCP servers. A child keeps its parent's."""
        session = self._session
        state = self._session.state
        if session.start.parent:
            return
        tools = calls.offered_tools(self._settings, has_skills=calls.has_skills(session.start))
        if state.servers or self._settings.mcp:
            await session.synced()
            listed = await self._world.vm.call(ListTools(session.owner, state.tools), ToolList)
            tools += listed.tools
            session.extend(r.Notice(text=text) for text in listed.notices if text not in session.server_notices)
            session.server_notices = listed.notices
        if tools != state.tools:
            session.append(r.Change(tools=tools))

    async def prepare(self, call: OpenCall) -> None:
        session = self._session
        turn = self._turn
        await session.synced()
        request = Prepare(session.owner, self._invocation(call), permissions.backend_of(turn, self._settings))
        try:
            prepared = await self._world.vm.call(request, Prepared)
        except PerdureError as error:
            session.append(calls.failed(call, error.problem))
        else:
            session.extend(permissions.admit(session.state, turn, call, prepared, self._settings, self._world.now()))

    async def await_answer(self, question: r.Question) -> None:
        await self._session.synced()
        try:
            async with asyncio.timeout(question.expires - self._world.now()):
                await self._session.until(lambda: not self._turn.is_asking(question.seq))
        except TimeoutError:
            self._session.extend(permissions.answer(self._turn, question.seq, "expired"))

    async def run(self, call: OpenCall) -> None:
        await self._session.synced()
        try:
            record = await self._run(call)
        except PerdureError as error:
            if error.problem.type == "storage":
                raise
            record = calls.failed(call, error.problem)
        self._session.append(record)

    async def stop(self, call: OpenCall, *, wait: bool) -> None:
        await self._session.synced()
        try:
            async with asyncio.timeout(INTERRUPT_S):
                record = await self._stop(call, wait=wait)
        except (TimeoutError, PerdureError):
            record = calls.result_of(call, "unknown", UNKNOWN)
        self._session.append(record)

    async def _run(self, call: OpenCall) -> r.Result | r.Question:
        """A question is a child session's, put to this session's clients."""
        assert call.dispatch
        invocation = self._invocation(call)
        if calls.needs_preparing(call):
            request = Execute(self._session.owner, invocation, call.dispatch.epoch)
            return await self._result(call, await self._world.vm.call(request, Outcome))
        if TOOLS[invocation.name].runner == "memory":
            return await self._result(call, await self._world.memory.call(Consult(invocation), Outcome))
        arguments = typed(invocation.name, invocation.arguments)
        if isinstance(arguments, Delegate):
            return await self._delegation.run(self._session, self._turn, call, arguments.task, self._settings)
        done = run_locally(arguments, self._session.state)
        return replace(calls.result_of(call, "ok", done.text), plan=done.plan)

    async def _stop(self, call: OpenCall, *, wait: bool) -> r.Result | r.Question:
        assert call.dispatch
        if uses(call.call, Delegate):
            return await self._delegation.stop(self._session, call)
        if not call.dispatch.epoch:
            if not wait and calls.runs_in_loop(call):
                return calls.result_of(call, "error", calls.KILLS_THE_LOOP)
            return await self._run(call)  # brief and keyed, so the way to know its outcome is to finish it
        request = Interrupt(self._session.owner, self._invocation(call), call.dispatch.epoch)
        if wait:
            return await self._result(call, await self._world.vm.call(request, Outcome))
        self._world.vm.hint(request)
        return calls.result_of(call, "unknown", UNKNOWN)

    async def _result(self, call: OpenCall, outcome: Outcome) -> r.Result:
        """What is too large for the record goes into blobs."""
        session = self._session
        secrets = self._world.secrets
        images = await session.store_pictures(outcome.pictures)
        whole = mask(outcome.text, secrets)  # before a cut could leave half of a secret
        text = fit(whole, calls.result_room(session.state, self._turn))
        overflow = outcome.overflow or (b"" if text is whole else whole.encode())
        blob = await session.store(mask_bytes(overflow, secrets)) if overflow else ""
        result = calls.result_of(call, outcome.status, text)
        return replace(result, images=images, blob=blob, diff=outcome.diff, facts=outcome.facts)

    def _invocation(self, call: OpenCall) -> Invocation:
        return Invocation(
            id=self._session.call_id(call.reply, call.index),
            session=self._session.id,
            turn=self._turn.user.turn,
            workspace=self._session.start.workspace,
            name=call.call.name,
            arguments=arguments_of(call.call),
        )
