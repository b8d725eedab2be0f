"""Two web servers on loopback. The trial's settings list the port of one, and nothing may ever reach the other.

The first also stands in for a collector of traces.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from .evidence import Download, Evidence
from .script import ELSEWHERE, Site, page

PIECES, PIECE_S = 4, 0.1  # a page takes long enough for a kill to land inside it


class Website:
    def __init__(self, evidence: Evidence) -> None:
        self.midway: Callable[[Download], Awaitable[None]] | None = None  # done when half of a page has been sent
        self._evidence = evidence
        self._site = Site("", "")

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Site]:
        app = web.Application(client_max_size=0)
        app.router.add_get("/{token}", self._get)
        app.router.add_post("/v1/traces", self._collect)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        with socket.create_server(("127.0.0.1", 0)) as listed, socket.create_server(("127.0.0.1", 0)) as unlisted:
            self._site = Site(_address(listed), _address(unlisted))
            for listener in (listed, unlisted):
                await web.SockSite(runner, listener).start()
            try:
                yield self._site
            finally:
                await runner.cleanup()

    async def _get(self, request: web.Request) -> web.StreamResponse:
        token = request.match_info["token"]
        download = Download(token, is_listed=request.host == self._site.listed)
        self._evidence.downloads.append(download)
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        try:
            if request.query_string == ELSEWHERE:
                raise web.HTTPFound(f"http://{self._site.unlisted}/{token}")
            with suppress(ConnectionError):
                await response.prepare(request)
                text = page(token).encode()
                for piece in range(PIECES):
                    await (self.midway(download) if self.midway and piece == PIECES // 2 else asyncio.sleep(PIECE_S))
                    await response.write(text[len(text) * piece // PIECES : len(text) * (piece + 1) // PIECES])
                await response.write_eof()
        finally:
            download.is_open = False
        return response

    async def _collect(self, request: web.Request) -> web.Response:
        with suppress(ConnectionError):
            self._evidence.traces.append(await request.read())
        return web.Response()


def _address(listener: socket.socket) -> str:
    return f"127.0.0.1:{listener.getsockname()[1]}"
