"""Which servers a session has, and the vm worker's requests about them."""

import asyncio
import logging
from collections import OrderedDict
from pathlib import Path

from ....protocol import settings
from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Outcome
from ....protocol.messages.vm import Execute, Interrupt, KeepServers, ListTools, Owner, Prepare, Prepared, ToolList
from ....protocol.wire.frames import Ok
from ...runtime import Worker
from . import names
from .calls import Calls
from .limits import fitted
from .server import Server, no_such_tool
from .store import Store

MAX_RUNNING = 64  # of all sessions; a busy one is never stopped to keep to this
MAX_SESSIONS = 4096  # held in memory; the others are read again when they are needed

Group = dict[str, Server]  # by the prefix of their tools' aliases

log = logging.getLogger(__name__)


class Servers:
    """Those of config.toml run once, for all sessions. A session's own are its alone, and win where names clash."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._store = Store(worker.home.machines / "mcp")
        self._calls = Calls(worker)
        self._shared: Group = {}
        self._own: OrderedDict[str, Group] = OrderedDict()  # by uid, the longest unused first
        self._changing = asyncio.Lock()  # keeps `_own` and the store in step
        worker.on_settings.append(self._follow_settings)
        self._follow_settings()

    async def keep(self, request: KeepServers) -> Ok:
        if error := await asyncio.shield(self._worker.spawn(self._replace(request.owner, request.servers))):
            raise error
        return Ok()

    async def list_tools(self, request: ListTools) -> ToolList:
        try:
            group = await self._of(request.owner)
            notices = []
        except PerdureError as error:
            group, notices = self._shared, [str(error.problem)]
        lists = await asyncio.gather(*(group[prefix].tools(request.offered) for prefix in sorted(group)))
        self._make_room(group)
        lists = fitted(lists, self._worker.settings)
        tools = sorted((tool for each in lists for tool in each.tools), key=lambda tool: tool.name)
        return ToolList(tools, notices + [notice for each in lists for notice in each.notices])

    async def prepare(self, request: Prepare) -> Prepared:
        server = await self._serving(request.owner, request.call.name)
        await server.find(request.call.name)
        self._make_room({"": server})
        return Prepared(self._calls.epoch, None, ask=f"the MCP server {server.name!r} runs outside the machine")

    async def execute(self, request: Execute) -> Outcome:
        async def call() -> Outcome:
            server = await self._serving(request.owner, request.call.name)
            return await server.call(request.call.name, request.call.arguments)

        return await self._calls.execute(request, call)

    async def interrupt(self, request: Interrupt) -> Outcome:
        return await self._calls.interrupt(request)

    def release(self, call_id: str) -> None:
        self._calls.release(call_id)

    async def retire(self, owner: Owner) -> None:
        leaving = list(self._own.get(owner.uid, {}).values())
        if error := await asyncio.shield(self._worker.spawn(self._replace(owner, {}))):
            log.warning("%s", error, extra={"session": owner.session})
        await asyncio.gather(*(server.close() for server in leaving))

    async def close(self) -> None:
        """Calls in flight get the time that the wind-down allows, since no later worker can learn their outcome."""
        await self._calls.drain(self._worker.drain_s)
        groups = [self._shared, *self._own.values()]
        await asyncio.gather(*(server.close() for group in groups for server in group.values()))

    def _follow_settings(self) -> None:
        # Not in a workspace: there a sandboxed command could plant what `python -m` or `npx` would then run.
        self._shared = self._regroup(self._shared, self._worker.settings.mcp, self._worker.home.root)

    async def _replace(self, owner: Owner, wanted: dict[str, settings.Server]) -> PerdureError | None:
        async with self._changing:
            try:
                await asyncio.to_thread(self._store.save, owner.uid, wanted)
            except PerdureError as error:
                return error
            self._hold(owner, wanted)
            return None

    async def _of(self, owner: Owner) -> Group:
        if owner.uid not in self._own:
            async with self._changing:
                self._hold(owner, await asyncio.to_thread(self._store.load, owner.uid))
        self._own.move_to_end(owner.uid)
        return self._shared | self._own[owner.uid]

    async def _serving(self, owner: Owner, alias: str) -> Server:
        prefix = alias.partition(names.SEPARATOR)[0]
        try:
            server = (await self._of(owner)).get(prefix)
        except PerdureError:
            if (server := self._shared.get(prefix)) is None:
                raise
        if server is None:
            raise no_such_tool(alias)
        return server

    def _hold(self, owner: Owner, wanted: dict[str, settings.Server]) -> None:
        self._own[owner.uid] = self._regroup(self._own.pop(owner.uid, {}), wanted, Path(owner.workspace))
        if len(self._own) > MAX_SESSIONS:
            for server in self._own.popitem(last=False)[1].values():
                server.stop_when_idle()

    def _regroup(self, old: Group, wanted: dict[str, settings.Server], folder: Path) -> Group:
        """A server whose settings are unchanged goes on running."""
        group: Group = {}
        for name, each in wanted.items():
            kept = old.get(prefix := names.prefix(name))
            group[prefix] = kept if kept and kept.settings == each else Server(self._worker, name, each, folder)
        for prefix, server in old.items():
            if group.get(prefix) is not server:
                server.stop_when_idle()
        return group

    def _make_room(self, needed: Group) -> None:
        running = [server for group in self._own.values() for server in group.values() if server.running]
        idle = [server for server in running if not server.busy and server not in needed.values()]
        for server in sorted(idle, key=lambda server: server.used)[: max(0, len(running) - MAX_RUNNING)]:
            server.stop()
