"""Which servers a session has, and the requests about them."""

import asyncio
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import msgspec

from ....protocol import settings
from ....protocol.errors import PerdureError
from ....protocol.messages import vm
from ....protocol.messages.calls import Outcome
from ....protocol.views.wording import login_problem
from ....protocol.wire.frames import Ok
from ...runtime import Worker
from . import names
from .server import Server, no_such_tool
from .store import Store

MAX_RUNNING = 64  # of all sessions; a busy one is never stopped to keep to this
MAX_SESSIONS = 4096  # held in memory; the others are read again when they are needed
MAX_LISTED_BYTES = 8 * 1024 * 1024  # of a session's tools, which must fit a frame and a record

Group = dict[str, Server]  # by the prefix of their tools' aliases


class Servers:
    """Those of config.toml run once, for all sessions. A session's own are its alone, and win where names clash."""

    def __init__(self, worker: Worker, epoch: str) -> None:
        self._worker = worker
        self._epoch = epoch
        self._store = Store(worker.home)
        self._shared: Group = {}
        self._own: OrderedDict[str, Group] = OrderedDict()  # by uid, the longest unused first
        self._reading = asyncio.Lock()  # so that an earlier reading of a file cannot replace a later one

    @property
    def are_stopped(self) -> bool:
        return not any(server.running or server.busy for server in self._all())

    def follow_settings(self) -> None:
        # Not in a workspace: there a sandboxed command could plant what `python -m` or `npx` would then run.
        self._shared = self._regroup(self._shared, self._worker.settings.mcp, self._worker.home.root, shared=True)

    async def reread(self, request: vm.ListTools) -> Ok:
        """The vm worker has changed the session's file."""
        async with self._reading:
            if request.owner.uid in self._own:
                await self._read(request.owner)
        return Ok()

    async def list_tools(self, request: vm.ListTools) -> vm.ToolList:
        try:
            group = await self._of(request.owner)
            notices = []
        except PerdureError as error:
            group, notices = self._shared, [str(error.problem)]
        servers = [group[prefix] for prefix in sorted(group)]
        lists = await asyncio.gather(*(server.tools() for server in servers))
        self._make_room(servers)
        whole = vm.ToolList([], notices)
        room = MAX_LISTED_BYTES
        for server, part in zip(servers, lists, strict=True):
            if (size := len(msgspec.json.encode(part))) > room:
                part = vm.ToolList([], [f"The MCP server {server.name!r} is left out: the others have too many tools."])
            else:
                room -= size
            whole = whole.joined(part)
        return whole

    async def prepare(self, request: vm.Prepare) -> vm.Prepared:
        server = await self._serving(request.owner, request.call.name)
        login = await server.prepare(request.call.name)
        self._make_room([server])
        why = f"the MCP server {server.name!r} runs outside the machine"
        return vm.Prepared(self._epoch, None, ask=why, login=login)

    async def call(self, owner: vm.Owner, alias: str, arguments: dict[str, Any]) -> Outcome:
        return await (await self._serving(owner, alias)).call(alias, arguments)

    async def try_server(self, request: vm.TryServer) -> vm.ServerTried:
        if (server := self._shared.get(names.prefix(request.name))) is None:
            message = f"The running stack has no MCP server {request.name[:80]!r}, or has it disabled."
            raise PerdureError("no_such_server", message, "See `perdure mcp list`.")
        began = time.monotonic()
        listed = await server.examine(restart=request.restart)
        instructions = "".join(listed.instructions.values())
        return vm.ServerTried(server.name, listed.tools, instructions, listed.notices, time.monotonic() - began)

    async def retry_login(self, request: vm.AwaitLogin) -> Ok:
        server = (await self._of(request.owner)).get(names.prefix(request.login.server))
        if server and await server.lacks_login():
            raise PerdureError.of(login_problem(request.login))
        return Ok()

    async def survey(self, request: vm.SurveyServers) -> vm.ServerStates:
        return vm.ServerStates({server.name: server.state for server in self._shared.values()})

    async def close(self) -> None:
        await asyncio.gather(*(server.close() for server in self._all()))

    def _all(self) -> list[Server]:
        return [server for group in (self._shared, *self._own.values()) for server in group.values()]

    async def _of(self, owner: vm.Owner) -> Group:
        if owner.uid not in self._own:
            async with self._reading:
                await self._read(owner)
        self._own.move_to_end(owner.uid)
        return self._shared | self._own[owner.uid]

    async def _serving(self, owner: vm.Owner, alias: str) -> Server:
        prefix = names.prefix_of(alias)
        try:
            server = (await self._of(owner)).get(prefix)
        except PerdureError:
            if (server := self._shared.get(prefix)) is None:
                raise
        if server is None:
            raise no_such_tool(alias)
        return server

    async def _read(self, owner: vm.Owner) -> None:
        wanted = await asyncio.to_thread(self._store.load, owner.uid)
        self._own[owner.uid] = self._regroup(self._own.pop(owner.uid, {}), wanted, Path(owner.workspace), shared=False)
        if len(self._own) > MAX_SESSIONS:
            for server in self._own.popitem(last=False)[1].values():
                server.stop_when_idle()

    def _regroup(self, old: Group, wanted: dict[str, settings.Server], folder: Path, *, shared: bool) -> Group:
        """A server whose settings are unchanged goes on running. One that lacks a variable stays, to say so."""
        group: Group = {}
        for name, each in wanted.items():
            if not each.disabled or each.filled.problem:
                kept = old.get(prefix := names.prefix(name))
                is_same = kept is not None and kept.settings == each
                group[prefix] = kept if kept and is_same else Server(self._worker, name, each, folder, shared=shared)
        for prefix, server in old.items():
            if group.get(prefix) is not server:
                server.stop_when_idle()
        return group

    def _make_room(self, needed: list[Server]) -> None:
        running = [server for group in self._own.values() for server in group.values() if server.running]
        idle = [server for server in running if not server.busy and server not in needed]
        for server in sorted(idle, key=lambda server: server.used)[: max(0, len(running) - MAX_RUNNING)]:
            server.stop()
