"""How the MCP servers of the settings are doing, and a test of one."""

import asyncio
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.messages.vm import ServerStates, ServerTried, SurveyServers, TryServer
from .....protocol.session.records import Tool
from .....protocol.views.servers import ServerInfo, describe_servers, require_server
from ..server import SERVER
from .endpoints import Endpoints
from .sessions import Body

endpoints = Endpoints()


class ServerList(Struct):
    servers: list[ServerInfo]


class ServerTest(Body):
    restart: Annotated[bool, Meta(description="Stop it first. During a call, that is the error `server_busy`.")] = False


class ServerTools(Struct):
    tools: list[Tool]
    instructions: str
    notices: list[str]


@endpoints.on("GET", "/mcp")
async def list_servers(request: web.Request) -> ServerList:
    """List the MCP servers of the settings. None is started."""
    server = request.app[SERVER]
    running = await server.ask_vm(SurveyServers(), ServerStates)
    return ServerList(await asyncio.to_thread(describe_servers, server.home, server.settings, running.servers))


@endpoints.on("POST", "/mcp/{name}/test")
async def test_server(request: web.Request, name: str, body: ServerTest) -> ServerTools:
    """Have an MCP server list its tools. If that fails, the error says why."""
    server = request.app[SERVER]
    require_server(server.settings, name)
    tried = await server.vm.call(TryServer(name, body.restart), ServerTried)
    return ServerTools(tried.tools, tried.instructions, tried.notices)
