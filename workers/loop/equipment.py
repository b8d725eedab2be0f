"""What the model is given before a request: its briefing and its tools, as they now are."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from ...protocol.errors import PerdureError
from ...protocol.messages.vm import ListTools, ToolList
from ...protocol.session import records as r
from ...protocol.session.state import Turn
from ...protocol.settings import Settings
from .decide import briefing, calls, permissions, server_tools, waiting
from .sessions.session import Session
from .sessions.surroundings import Place
from .tools.delegation import Delegation
from .world import World


class Equipment:
    """For one turn. `window` gives the size of its model's, in tokens."""

    def __init__(
        self,
        world: World,
        settings: Settings,
        session: Session,
        turn: Turn,
        delegation: Delegation,
        window: Callable[[], Awaitable[int]],
    ) -> None:
        self._world = world
        self._settings = settings
        self._session = session
        self._turn = turn
        self._delegation = delegation
        self._window = window

    async def update(self, *, brief: bool) -> None:
        """It may park the turn instead. A child keeps the tools that its parent had."""
        session = self._session
        state = session.state
        if session.start.parent:
            if brief:
                await self._brief(server_tools.among((await self._delegation.owner_state(session)).history.topics))
            return
        listed = await self._list_tools()
        if brief and listed.logins and self._turn.user.unattended:  # nothing says whether it can do without those
            session.append(waiting.for_login(listed.logins[0], self._world.now()))
            return
        session.extend(r.Notice(text=text) for text in listed.notices if text not in session.server_notices)
        session.server_notices = listed.notices
        window = await self._window() if listed.tools or listed.instructions else 0
        of_servers = server_tools.fitted(listed.tools, self._settings, window) if listed.tools else []
        if brief:
            await self._brief(server_tools.topics(listed, of_servers, state.history.topics, window))
        tools = calls.offered_tools(self._settings, has_skills=calls.has_skills(state), of_servers=of_servers)
        if tools != state.tools:
            session.append(r.Change(tools=tools))

    async def _list_tools(self) -> ToolList:
        session = self._session
        servers = self._settings.mcp.values()
        if not (session.state.servers or any(server.filled.problem or not server.disabled for server in servers)):
            return ToolList([])
        await session.synced()
        try:
            return await self._world.vm.call(ListTools(session.owner, session.state.tools), ToolList)
        except PerdureError as error:
            return server_tools.as_before(session.state.tools, f"The MCP servers could not be asked. {error.problem}")

    async def _brief(self, of_servers: dict[str, str]) -> None:
        world = self._world
        session = self._session
        state = session.state
        backend = permissions.backend_of(self._turn, self._settings)
        place = Place(
            session.id,
            session.start.workspace,
            backend="host" if (backend, state.backend) == ("auto", "host") else backend,
            path=state.environment.get("PATH", ""),
            is_first=not state.history.topics,
        )
        async with world.slow_work if place.is_first else nullcontext():  # the first runs git
            found = await asyncio.to_thread(world.surroundings, world.home, self._settings, place, world.now())
        found = found._replace(topics=found.topics | of_servers)
        session.extend(briefing.records(state, self._turn, found, lean=self._settings.model.lean))
