"""`perdure.servers`."""

import builtins

from ..messages.vm import ServerStates, ServerTried, SurveyServers, TryServer
from ..views.servers import ServerInfo, describe_servers, require_server
from .api import AsyncPerdure
from .arguments import check_types
from .sync import blocking


class AsyncServers:
    def __init__(self, perdure: AsyncPerdure) -> None:
        self._perdure = perdure

    async def list(self) -> builtins.list[ServerInfo]:
        """The MCP servers of the settings, by name. It starts neither a stack nor a server."""
        perdure = self._perdure
        status = await perdure.status()
        running = {}
        if status and any(worker.name == "vm" and worker.state == "running" for worker in status.workers):
            running = (await perdure.request(SurveyServers(), ServerStates, "vm")).servers
        await perdure._wire.run_blocking(perdure.stack.reread_settings)
        return await perdure._wire.run_blocking(lambda: describe_servers(perdure.home, perdure.stack.settings, running))

    async def test(self, name: str, *, restart: bool = False) -> ServerTried:
        """Have one list its tools, as a turn would. If that fails, the error says why."""
        check_types(str, name=name)
        perdure = self._perdure
        await perdure._wire.run_blocking(perdure.stack.reread_settings)
        require_server(perdure.stack.settings, name)
        await perdure.status()  # which has a running stack read config.toml again
        return await perdure.request(TryServer(name, restart), ServerTried, "vm")


class Servers:
    def __init__(self, inner: AsyncServers) -> None:
        self._inner = inner

    list = blocking(AsyncServers.list)
    test = blocking(AsyncServers.test)
