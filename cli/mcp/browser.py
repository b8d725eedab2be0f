"""The person's part of a login: a link out, and the answer back, from their browser or pasted."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from secrets import compare_digest
from urllib.parse import parse_qsl

from aiohttp import web
from mcp.client.oauth import PendingAuthorization, Tokens

from ...protocol.errors import PerdureError
from ...protocol.logins import interactive
from ...protocol.paths import Home
from ...protocol.settings import Server
from ...protocol.text import one_line, span
from ..common import say

MAX_ADDRESS_BYTES = 64 * 1024
MAX_COMPLAINTS = 10
GOODBYE_S = 2.0

NOT_THIS_LOGIN = "That address does not answer this login: its `state` is missing or belongs to another."


async def log_in(home: Home, server: Server, *, open_browser: bool, timeout_s: float) -> Tokens:
    with _listen(server.login_port) as listener:
        pending = await interactive.begin(home, server, listener.getsockname()[1])
        answer = _Answer(pending)
        quiet = logging.Logger("login", logging.CRITICAL)  # or whatever is not HTTP would print a traceback
        pages = web.Server(answer.serve, logger=quiet, access_log=None, max_line_size=MAX_ADDRESS_BYTES)
        runner = web.ServerRunner(pages, shutdown_timeout=GOODBYE_S)
        await runner.setup()
        outcome = "The login was stopped."
        try:
            await web.SockSite(runner, listener).start()
            say(f"Open this link to log in at {one_line(pending.discovery.authorization_server.issuer)}:")
            say(f"\n{pending.url}\n")
            say("If the browser ends on a page that does not load, paste that page's address here.", dim=True)
            if open_browser:
                _open(pending.url)
            _read_lines(answer.offer)
            tokens = await interactive.finish(home, server, pending, await answer.wait(timeout_s))
            outcome = "Perdure is logged in. You can close this page."
            return tokens
        except PerdureError as error:
            outcome = str(error.problem)
            raise
        finally:
            answer.outcome.set_result(outcome)
            await runner.cleanup()


class _Answer:
    """The first address with this login's `state`. Any other, such as that of an old tab, does not end the wait."""

    def __init__(self, pending: PendingAuthorization) -> None:
        self._state = pending.state.encode()
        self._address: asyncio.Future[str] = asyncio.Future()
        self._complaints = 0
        self.outcome: asyncio.Future[str] = asyncio.Future()

    async def wait(self, timeout_s: float) -> str:
        try:
            return await asyncio.wait_for(self._address, timeout_s)
        except TimeoutError:
            message = f"Nobody finished the login within {span(timeout_s)}."
            raise PerdureError("timeout", message, "Nothing has changed. Run the command again.") from None

    def offer(self, address: str) -> bool:
        state = dict(parse_qsl(address.partition("?")[2].partition("#")[0])).get("state", "")
        if not compare_digest(state.encode(errors="replace"), self._state):
            self._complaints += 1
            if self._complaints <= MAX_COMPLAINTS:
                say(f"{NOT_THIS_LOGIN} Still waiting.")
            return False
        if not self._address.done():
            self._address.set_result(address)
        return True

    async def serve(self, request: web.BaseRequest) -> web.Response:
        if request.method != "GET" or not request.path.endswith("/callback"):
            return _page("There is nothing here.", status=404)
        if not self.offer(request.raw_path):
            return _page(NOT_THIS_LOGIN, status=400)
        return _page(await asyncio.shield(self.outcome), status=200)


def _page(text: str, *, status: int) -> web.Response:
    """Plain text, since it may quote the server."""
    return web.Response(text=f"{text}\n", status=status, headers={"X-Content-Type-Options": "nosniff"})


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        message = f"Could not listen on port {port} for the browser's answer: {os.strerror(error.errno or 0)}."
        raise PerdureError("login_failed", message, "Stop what uses that port, or change login_port.") from None


def _open(link: str) -> None:
    """Only on a desktop, or `webbrowser` would start a text browser. In a process of its own, since it may block."""
    if sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        nothing = subprocess.DEVNULL
        command = [sys.executable, "-I", "-m", "webbrowser", "-t", link]
        with suppress(OSError):
            subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)


def _read_lines(take: Callable[[str], object]) -> None:
    """In a thread that is never joined, since stdin may be a file, which the event loop cannot watch."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(OSError, RuntimeError), open(0, "rb", buffering=0, closefd=False) as stdin:
            if stdin.isatty() and os.tcgetpgrp(0) != os.getpgrp():
                return  # a background job that reads its terminal is stopped
            while line := stdin.readline(MAX_ADDRESS_BYTES):
                if address := line.decode(errors="replace").strip().strip("'\""):
                    loop.call_soon_threadsafe(take, address)

    if sys.stdin is not None:  # or descriptor 0 is something else by now
        threading.Thread(target=read, daemon=True).start()
