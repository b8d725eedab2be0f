"""The steps of a call: prepare it, run it, or stop it.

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
PROMPT_OUTCOME_S = 1.0  # a call that has finished gives its outcome sooner


class CallRunner:
    """For one turn. `settings` are those of when it began, resumed or was last woken."""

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

    async def run(self, call: OpenCall) -> None:
        await self._session.synced()
        try:
            if uses(call.call, Delegate):
                await self._delegation.follow(self._session, self._turn, call, self._settings)
            else:
                self._session.append(await self._run(call))
        except PerdureError as error:
            if error.problem.type == "storage":
                raise
            self._session.append(calls.failed(call, error.problem))

    async def stop(self, call: OpenCall, *, wait: bool) -> None:
        await self._session.synced()
        try:
            async with asyncio.timeout(INTERRUPT_S):
                record = await self._stop(call, wait=wait)
        except (TimeoutError, PerdureError):
            record = calls.result_of(call, "unknown", UNKNOWN)
        self._session.append(record)

    async def is_still_running(self) -> bool:
        """Whether the turn is only waiting for a machine or a server. An outcome stays there, to be asked for again."""
        try:
            async with asyncio.timeout(PROMPT_OUTCOME_S):
                for call in self._turn.open_calls:
                    if call.dispatch and call.dispatch.epoch:
                        await self._execute(call)
        except TimeoutError:
            return True
        except PerdureError:
            pass  # `run` meets it again
        return False

    async def _execute(self, call: OpenCall) -> Outcome:
        assert call.dispatch
        request = Execute(self._session.owner, self._invocation(call), call.dispatch.epoch)
        return await self._world.vm.call(request, Outcome)

    async def _run(self, call: OpenCall) -> r.Result:
        if calls.needs_preparing(call):
            return await self._result(call, await self._execute(call))
        invocation = self._invocation(call)
        if TOOLS[invocation.name].runner == "memory":
            return await self._result(call, await self._world.memory.call(Consult(invocation), Outcome))
        done = run_locally(typed(invocation.name, invocation.arguments), self._session.state)
        return replace(calls.result_of(call, "ok", done.text), plan=done.plan)

    async def _stop(self, call: OpenCall, *, wait: bool) -> r.Result:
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
        """What is too large for the record goes into blobs. If the disk has no room for those, the rest is kept."""
        session = self._session
        secrets = self._world.secrets
        whole = mask(outcome.text, secrets)  # before a cut could leave half of a secret
        text = fit(whole, calls.result_room(session.state, self._turn))
        overflow = outcome.overflow or (b"" if text is whole else whole.encode())
        images: list[r.Image] = []
        blob = ""
        try:
            images = await session.store_pictures(outcome.pictures)
            blob = await session.store(mask_bytes(overflow, secrets)) if overflow else ""
        except PerdureError as error:
            session.append(r.Notice(text=f"Not all of the output of {call.call.name} is kept. {error.problem.message}"))
            text += "\n[An image was left out: it could not be stored.]" * (len(outcome.pictures) - len(images))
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
