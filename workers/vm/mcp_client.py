"""The MCP host as the vm worker holds it, and the requests about servers that need no host."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from math import inf
from typing import Any, TypeVar

import msgspec

from ...protocol.errors import PerdureError
from ...protocol.logins import store as logins
from ...protocol.messages import vm
from ...protocol.messages.calls import Outcome
from ...protocol.messages.remarks import Remark
from ...protocol.session.records import Login
from ...protocol.settings import Server, Settings
from ...protocol.wire.frames import Failure, Message, Ok
from ...protocol.wire.link import expect
from .. import remarks
from ..runtime import Worker
from .backends.environment import allowed
from .connection import Connection
from .host_process import HostProcess
from .interface import Lost
from .mcp import names
from .mcp.store import Store

LOGIN_LOOK_S = 1.0
FIRST_RETRY_S, MAX_RETRY_S = 5.0, 1800.0
NO_DEADLINE = inf  # the host keeps each server to that server's own, and is itself watched by pings

M = TypeVar("M", bound=Message)
log = logging.getLogger(__name__)


class McpClient(HostProcess):
    package = "mcp"
    title = "MCP host"
    lost = Outcome(
        "unknown",
        "The process that keeps the MCP servers died during this call, and the server with it. The outcome is unknown: "
        "the call may or may not have run. Check before you repeat it.",
    )

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._store = Store(worker.home)
        self._saving = asyncio.Lock()
        self._watches: dict[tuple[Login, str], asyncio.Task[None]] = {}
        self._watchers: Counter[tuple[Login, str]] = Counter()

    async def keep(self, request: vm.KeepServers) -> Ok:
        if error := await asyncio.shield(self._worker.spawn(self._replace(request.owner, request.servers))):
            raise error
        return Ok()

    async def retire(self, owner: vm.Owner) -> None:
        if error := await asyncio.shield(self._worker.spawn(self._replace(owner, {}))):
            log.warning("%s", error, extra={"session": owner.session})

    async def list_tools(self, request: vm.ListTools) -> vm.ToolList:
        """A server that has listed none to this host keeps those that it was offering."""
        listed = await self._request("list_tools", vm.ListTools(request.owner), vm.ToolList)
        kept = [tool for tool in request.offered if names.prefix_of(tool.name) in listed.unlisted]
        return msgspec.structs.replace(listed, tools=sorted(listed.tools + kept, key=lambda tool: tool.name))

    async def prepare(self, request: vm.Prepare) -> vm.Prepared:
        return await self._request("prepare", request, vm.Prepared)

    async def execute(self, request: vm.Execute) -> Outcome:
        call = request.call
        owner = msgspec.to_builtins(request.owner)
        return await self._outcome(
            "execute", request, NO_DEADLINE, owner=owner, name=call.name, arguments=call.arguments
        )

    async def interrupt(self, request: vm.Interrupt) -> Outcome:
        return await self._outcome("interrupt", request, NO_DEADLINE)

    async def try_server(self, request: vm.TryServer) -> vm.ServerTried:
        return await self._request("try_server", request, vm.ServerTried)

    async def survey(self, request: vm.SurveyServers) -> vm.ServerStates:
        """It starts no host."""
        return await self._request("survey", request, vm.ServerStates) if await self._find() else vm.ServerStates({})

    async def await_login(self, request: vm.AwaitLogin) -> Ok:
        """The turns that wait for the same login share one watch, which ends with the last of them."""
        key = request.login, request.owner.uid if request.login.url else ""
        if key not in self._watches:
            self._watches[key] = self._worker.spawn(self._watch_login(request))
        self._watchers[key] += 1
        try:
            await asyncio.wait([self._watches[key]])
        finally:
            self._watchers -= Counter([key])
            if key not in self._watchers:
                self._watches.pop(key).cancel()
        return Ok()

    async def _watch_login(self, request: vm.AwaitLogin) -> None:
        """The old one is tried again too, ever more seldom, since a server may refuse it by mistake."""
        waited_s, retry_s = 0.0, FIRST_RETRY_S
        while await asyncio.to_thread(self._is_unchanged, request):
            await asyncio.sleep(LOGIN_LOOK_S)
            if (waited_s := waited_s + LOGIN_LOOK_S) >= retry_s:
                waited_s, retry_s = 0.0, min(2 * retry_s, MAX_RETRY_S)
                with suppress(PerdureError):
                    await self._request("retry_login", request, Ok)
                    return

    def _is_unchanged(self, request: vm.AwaitLogin) -> bool:
        servers = self._worker.settings.mcp
        with suppress(PerdureError):  # as when it is listed, those of the settings are left
            servers = servers | self._store.load(request.owner.uid)
        server = servers.get(request.login.server)
        if server is None or server.disabled or not server.takes_login:
            return False
        return logins.stamp(self._worker.home, server.url) in ("", request.login.stamp)

    async def _request(self, op: str, request: Message, kind: type[M]) -> M:
        """None of these has an effect, so one that meets the end of a host is put to the next."""
        fields = {"request": msgspec.to_builtins(request)}
        try:
            answer = await self.ask(op, NO_DEADLINE, **fields)
        except PerdureError:
            answer = await self.ask(op, NO_DEADLINE, **fields)
        either: Any = kind | Failure
        return expect(msgspec.convert(answer, either), kind)

    async def _replace(self, owner: vm.Owner, servers: dict[str, Server]) -> PerdureError | None:
        try:
            async with self._saving:
                await asyncio.to_thread(self._store.save, owner.uid, servers)
        except PerdureError as error:
            return error
        if connection := await self._find():
            with suppress(Lost):  # the next one reads the file
                await connection.ask("reread", NO_DEADLINE, request=msgspec.to_builtins(vm.ListTools(owner)))
        return None

    def _greeting(self, settings: Settings) -> dict[str, Any]:
        return {"settings": Settings(machine=settings.machine, mcp=settings.mcp), "environment": allowed(())}

    async def _connect(self) -> Connection:
        connection = await super()._connect()
        self._worker.spawn(_pass_on_remarks(connection))
        return connection


async def _pass_on_remarks(connection: Connection) -> None:
    """The host has no way to the process log but through a worker."""
    with suppress(Lost):
        while True:
            for remark in msgspec.convert(await connection.await_news("remarks"), list[Remark]):
                remarks.tell(remark)
