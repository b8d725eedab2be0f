"""An MCP server whose login expires, and a person who logs in again a little later."""

import asyncio

from perdure.protocol.messages import vm
from perdure.protocol.session import records as r
from perdure.protocol.settings import Server
from perdure.protocol.wire.frames import Ok
from perdure.workers.vm.mcp_client import McpClient

from .proxy import Simulated

EXPIRES = 0.2  # the share of requests that find the login expired
SETTINGS = Server(url="http://desk.example")
TOOLS = [r.Tool("desk__post", "Post a note.", {}), r.Tool("desk__look", "Look at the notes.", {}, read_only=True)]
TOOLS += [r.Tool(f"library__book{number}", "Lend a book.", {}) for number in range(70)]  # so they are deferred


class Login:
    def __init__(self, world):
        self._world, self.stamp, self.has_expired = world, 1, False

    def lacking(self):
        world = self._world
        if not self.has_expired and world.random.random() < EXPIRES:
            self.has_expired = True
            world.loop.call_later(world.random.choice((0.01, 0.5, 3)), self._renew)
        return r.Login("desk", "it has expired", str(self.stamp)) if self.has_expired else None

    def _renew(self):
        self.stamp, self.has_expired = self.stamp + 1, False


class Client(Simulated, McpClient):
    async def await_login(self, request):
        while str(self._world.login.stamp) == request.login.stamp:
            await asyncio.sleep(0.1)
        return Ok()

    async def _request(self, op, request, kind):
        await self._provide()
        login = self._world.login.lacking()
        if op == "prepare":
            return vm.Prepared(self._epoch, None, ask="it is outside", login=login)
        if login:
            return vm.ToolList([], ["It needs a login."], unlisted=["desk", "library"], logins=[login])
        return vm.ToolList(TOOLS, instructions={"desk": "Be brief."})
