"""One configured server through its lives: started when it is needed, stopped when idle, retried with a back-off."""

import asyncio
import logging
import time
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ....protocol import settings
from ....protocol.errors import PerdureError
from ....protocol.logins import store as logins
from ....protocol.messages.calls import Outcome
from ....protocol.messages.vm import ServerState, ToolList
from ....protocol.session.records import Login
from ....protocol.settings.redact import conceal
from ....protocol.views.wording import login_problem
from ...runtime import Worker
from . import names
from .catalog import Catalog, Entry
from .connection import NEEDS_LOGIN, Connection
from .store import LastListing

FIRST_PAUSE_S = 1.0
MAX_PAUSE_S = 300.0
CHECK_S = 3.0  # for a running server to list its tools again
GLANCE_S = 1.0  # how long a turn waits for a server that failed the last time

log = logging.getLogger(__name__)


class Server:
    def __init__(self, worker: Worker, name: str, wanted: settings.Server, folder: Path, *, shared: bool) -> None:
        self.name = name
        self.settings = wanted
        self.used = time.monotonic()
        self.calls = 0
        self._worker = worker
        self._folder = folder / wanted.cwd
        self._is_shared = shared
        self._connection: Connection | None = None
        self._catalog: Catalog | None = None  # outlives the connection, so that the prompt's prefix does too
        self._last_listing = LastListing(worker.home, name, wanted.url)
        self._attempt: asyncio.Task[None] | None = None
        self._failure = ""
        self._login: Login | None = None  # if the failure is for want of one
        self._pause_s = self._retry_at = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._dismissed = False

    @property
    def running(self) -> bool:
        return self._connection is not None and self._connection.alive

    @property
    def busy(self) -> bool:
        return self.calls > 0 or self._attempt is not None

    @property
    def state(self) -> ServerState:
        tools = len(self._catalog.entries) if self._catalog else None
        if self._failure:
            return ServerState("needs login" if self._login else "failing", tools, self._failure)
        return ServerState("running" if self.running else "stopped", tools)

    async def tools(self) -> ToolList:
        """Waits for a first start, but never again for a server that has shown that it may hang."""
        self._touch()
        if self._login and self._login.stamp != await self._stamp():
            await asyncio.wait([self._refresh()])
        elif self._failure:
            if self._attempt is None and time.monotonic() >= self._retry_at:
                await asyncio.wait([self._refresh()], timeout=GLANCE_S)
        elif self._catalog is None or (self.running and self._stale and not self.calls):
            await asyncio.wait([self._refresh()])
        elif self._has_expired and not self.calls:
            await asyncio.wait([self._refresh()], timeout=CHECK_S)
        listing = self._catalog.listing() if self._catalog else await self._stand_in()
        return listing.joined(ToolList([], [str(self._unavailable().problem)])) if self._failure else listing

    async def examine(self, *, restart: bool) -> ToolList:
        """For a person, who wants to know how it is now."""
        self._touch()
        if restart and self.calls:
            message = f"The MCP server {self.name!r} is in the middle of a call."
            raise PerdureError("server_busy", message, "Try again when that has ended.")
        if self._attempt:
            await asyncio.wait([self._attempt])
        if restart:
            self.stop()
        if not self.calls:
            await asyncio.wait([self._refresh()])
        if self._failure or self._catalog is None:
            raise self._unavailable()
        return self._catalog.listing()

    async def prepare(self, alias: str) -> Login | None:
        """The login that a call would lack. It is tried now, since after the dispatch a turn could no longer wait."""
        stamp = await self._stamp()
        if stamp and self._connection and self.running and (refusal := await self._connection.try_login()):
            return self._needed(stamp, refusal)
        try:
            await self._find(alias)
        except PerdureError:
            if self._login is None:
                raise
        return self._login

    async def call(self, alias: str, arguments: dict[str, Any]) -> Outcome:
        """An HTTP server that has forgotten its session says so before it runs anything, so asking again is safe."""
        connection, entry = await self._find(alias)
        try:
            return await self._call(connection, entry, arguments)
        except PerdureError as error:
            if error.problem.type == NEEDS_LOGIN:
                connection.stale = True
                raise PerdureError.of(login_problem(self._needed(await self._stamp(), error))) from None
            return await self._call(*await self._find(alias), arguments)

    def stop(self) -> None:
        """Its next use starts it again."""
        if self._connection is not None:
            self._connection.stop()

    def stop_when_idle(self) -> None:
        """Stop for good, once the calls in flight have ended."""
        self._dismissed = True
        self._touch()

    async def close(self) -> None:
        self.stop_when_idle()
        self.stop()
        if self._connection is not None:
            await self._connection.ended()

    @property
    def _stale(self) -> bool:
        return self._connection is not None and self._connection.stale

    @property
    def _has_expired(self) -> bool:
        """Its list may have changed with no word. A program that was stopped is not started to find out."""
        if self._connection and self.running:
            return time.monotonic() >= self._connection.fresh_until
        return bool(self.settings.url)

    async def _find(self, alias: str) -> tuple[Connection, Entry]:
        """A call does not wait out a back-off: the model has asked for this very server."""
        self._touch()
        if self._attempt is not None or not self.running or (self._stale and not self.calls):
            await asyncio.wait([self._refresh()])
        if self._connection is None or self._catalog is None or not self.running:
            raise self._unavailable()
        if alias not in self._catalog.entries:
            raise no_such_tool(alias)
        return self._connection, self._catalog.entries[alias]

    async def _call(self, connection: Connection, entry: Entry, arguments: dict[str, Any]) -> Outcome:
        self.calls += 1
        try:
            return await connection.call(entry, arguments)
        finally:
            self.calls -= 1
            self._touch()

    async def _stand_in(self) -> ToolList:
        """For one that has listed no tools to this host."""
        if self._login and self._login.stamp:
            if last := await asyncio.to_thread(self._last_listing.load):
                return last
            return ToolList([], unlisted=[names.prefix(self.name)], logins=[self._login])
        return ToolList([], unlisted=[names.prefix(self.name)])

    async def _stamp(self) -> str:
        if not self.settings.takes_login:
            return ""
        return await asyncio.to_thread(logins.stamp, self._worker.home, self.settings.url)

    def _touch(self) -> None:
        self.used = time.monotonic()
        if self._idle_timer is not None:
            self._idle_timer.cancel()
        if self._dismissed and not self.calls:
            self.stop()
        elif not self._dismissed:
            self._idle_timer = asyncio.get_running_loop().call_later(self._worker.settings.machine.idle_s, self._idle)

    def _idle(self) -> None:
        if not self.busy:
            self.stop()

    def _refresh(self) -> asyncio.Task[None]:
        """One attempt serves all who wait, and goes on if they leave."""
        if self._attempt is None:
            self._attempt = self._worker.spawn(self._try())
        return self._attempt

    async def _try(self) -> None:
        stamp = await self._stamp()  # first, so that a login during the attempt is not taken for the one that failed
        try:
            before = self._catalog
            self._catalog = await self._list_again() or await self._start()
            self._failure = ""
            self._login = None
            self._pause_s = 0.0
            if stamp and (before is None or before.listing() != self._catalog.listing()):
                await asyncio.to_thread(self._last_listing.save, replace(self._catalog.listing(), notices=[]))
        except PerdureError as error:
            self.stop()
            self._failure = error.problem.message
            self._login = self._needed(stamp, error) if error.problem.type == NEEDS_LOGIN else None
            self._pause_s = min(max(2 * self._pause_s, FIRST_PAUSE_S), MAX_PAUSE_S)
            self._retry_at = time.monotonic() + self._pause_s
            log.warning("%s", self._unavailable())
        finally:
            self._attempt = None
            self._touch()

    async def _list_again(self) -> Catalog | None:
        if self._connection is None or not self.running:
            return None
        within_s = min(CHECK_S, self.settings.start_s) if self._stale else self.settings.start_s
        try:
            return await self._connection.list_tools(within_s, self._catalog)
        except PerdureError as error:
            if error.problem.type == NEEDS_LOGIN:
                raise
            log.warning("The MCP server %r is started again: %s.", self.name, error)
            return None

    async def _start(self) -> Catalog:
        if self.settings.filled.problem:
            raise PerdureError("mcp_unavailable", self.settings.filled.problem.message.removesuffix("."))
        if bool(self.settings.command) == bool(self.settings.url):
            raise PerdureError("mcp_unavailable", "it needs either a command or a url")
        if self._connection is not None:
            self._connection.stop()
            await self._connection.ended()  # or its successor could find a lock or a port taken
        if self._dismissed:
            raise PerdureError("mcp_unavailable", "its settings have changed")
        connection = self._connection = Connection(self.name, self.settings, self._folder, self._worker.home)
        self._worker.spawn(connection.run())
        catalog = await connection.list_tools(self.settings.start_s, self._catalog)
        # Some add tools just after the handshake. Those belong in the first prompt, not the second.
        return await connection.list_tools(self.settings.start_s, catalog) if connection.stale else catalog

    def _needed(self, stamp: str, error: PerdureError) -> Login:
        return Login(self.name, error.problem.message, stamp, "" if self._is_shared else conceal(self.settings.url))

    def _unavailable(self) -> PerdureError:
        if self._login:
            return PerdureError.of(login_problem(self._login))
        message = f"The MCP server {self.name!r} is not available: {self._failure or 'it has stopped'}."
        return PerdureError("mcp_unavailable", message, "Check its settings and `perdure logs vm`. It is tried again.")


def no_such_tool(name: str) -> PerdureError:
    return PerdureError("unknown_tool", f"There is no tool {name[:100]!r}.", "Use one of the tools that are offered.")
