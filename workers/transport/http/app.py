"""The routes, served on a socket until the task is cancelled."""

import asyncio
import logging
import socket
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from ...runtime import Worker
from . import api, guards, hooks, metrics
from .connections import ConnectionLimiter
from .listener import BACKLOG
from .openai import routes as chat
from .openai.chats import CHATS, Chats
from .server import SERVER, HttpServer

IDLE_S = 30.0  # a connection that sends no complete request for this long is closed

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

# What is not HTTP gets its 400. A traceback for it would flood the log, and could quote a line with the token.
logging.getLogger("aiohttp.server").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


async def serve(worker: Worker, listener: socket.socket, token: str) -> None:
    server = HttpServer(worker, token)
    # A handler is cancelled when its client leaves. The turn that it follows goes on in the loop.
    runner = web.AppRunner(
        _application(server),
        access_log=None,
        handler_cancellation=True,
        keepalive_timeout=IDLE_S,
        auto_decompress=False,
    )
    await runner.setup()
    assert runner.server
    limiter = ConnectionLimiter(server, runner.server)
    accepting = await asyncio.get_running_loop().create_server(limiter, sock=listener.dup(), backlog=BACKLOG)
    try:
        await asyncio.Event().wait()
    finally:
        accepting.close()
        limiter.drop_all()
        await runner.cleanup()
        server.loop.link.close()
        server.vm.link.close()
        server.memory.link.close()


def _application(server: HttpServer) -> web.Application:
    app = web.Application(middlewares=[guards.guard])
    app[SERVER] = server
    app[CHATS] = Chats(server)
    app.on_response_prepare.append(guards.harden)
    app.add_routes([*chat.routes, *api.routes(), *hooks.routes, *metrics.routes, *_console()])
    return app


def _console() -> list[web.RouteDef]:
    """Read once, so that no path from a request meets the disk and an upgrade never serves a mix of versions."""
    folder = Path(__file__).with_name("static")
    files = {
        str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.suffix[1:] in _TYPES
    }

    async def static(request: web.Request) -> web.Response:
        if (name := request.match_info.get("name", "index.html")) not in files:
            raise web.HTTPNotFound
        return web.Response(body=files[name], content_type=_TYPES[name.rpartition(".")[2]], charset="utf-8")

    return [web.get("/", static), web.get("/static/{name:.+}", static)]
