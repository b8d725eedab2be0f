"""Opens, moves and closes the port as the settings say. Nothing here imports aiohttp: most stacks have no port."""

import asyncio
import importlib
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ....protocol.errors import PerdureError
from ....protocol.messages.web import Address, Locate
from ...runtime import Worker
from ...server import Caller, Handlers
from .token import find_token

HOST = "127.0.0.1"
BACKLOG = 1024

log = logging.getLogger(__name__)


@asynccontextmanager
async def serve_http(worker: Worker) -> AsyncIterator[Handlers]:
    listener = Listener(worker)
    listener.apply()
    worker.on_settings.append(listener.reload)
    try:
        yield {Locate: listener.locate}
    finally:
        listener.close()


class Listener:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._port = 0
        self._token = ""
        self._socket: socket.socket | None = None
        self._serving: asyncio.Task[None] | None = None

    def apply(self) -> None:
        """Limits are read at each use. A new port or token ends every connection that was made under the old one."""
        settings = self._worker.settings.http
        token = find_token(self._worker.home, settings) if settings.port else ""
        try:
            self._open(settings.port, token)
        except PerdureError:
            self._open(self._port, token)  # a token that was replaced must stop working, wherever the port is
            raise

    def reload(self) -> None:
        try:
            self.apply()
        except PerdureError as error:
            state = f"stays on port {self._port}" if self._port else "stays off"
            log.error("%s HTTP %s. %s", error.problem.message, state, error.problem.hint)

    def close(self) -> None:
        self._open(0, "")

    async def locate(self, request: Locate, caller: Caller) -> Address:
        self.apply()  # if the port was taken, this either gets it now or says why not
        if not self._port:
            hint = f"Add `port = 8737` under `[http]` in {self._worker.home.config}. No restart is needed."
            raise PerdureError("http_off", "HTTP is off, because no port is set.", hint)
        return Address(f"http://{HOST}:{self._port}", self._token)

    def _open(self, port: int, token: str) -> None:
        if (port, token) == (self._port, self._token):
            return
        if port != self._port:
            old = self._socket
            self._socket = _listen(port) if port else None
            if old:
                old.close()
        if self._serving:
            self._serving.cancel()
        self._port = port
        self._token = token
        self._serving = self._worker.spawn(self._serve(self._socket, token)) if self._socket else None

    async def _serve(self, listener: socket.socket, token: str) -> None:
        """Clients queue in the backlog while aiohttp loads, so the worker need not wait for it to be ready."""
        app = await asyncio.to_thread(importlib.import_module, f"{__package__}.app")
        await app.serve(self._worker, listener, token)


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port), backlog=BACKLOG)
    except OSError as error:
        message = f"Could not listen on {HOST}:{port}: {os.strerror(error.errno or 0)}."
        raise PerdureError("port_unavailable", message, "Free that port, or set http.port to another.") from error
    log.info("HTTP is on http://%s:%d", HOST, port)
    return listener
