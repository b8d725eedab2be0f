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
from .catalog import Catalog, Checked, Entry
from .connection import NEEDS_LOGIN, Connection
from .store import LastListing

FIRST_PAUSE_S = 1.0
MAX_PAUSE_S = 300.0
CHECK_S = 3.0  # how long a turn waits for a new list, and a suspect server has for one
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
        self._attempt_began = 0.0
        self._checked: Checked = {}
        self._is_proven = False  # the connection has listed its tools, and no doubt about it is being settled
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
        if self.settings.filled.problem:
            return ServerState("failing", problem=self.settings.filled.problem.message)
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
        elif self._catalog is None or self._is_suspect:
            await asyncio.wait([self._refresh()])
        elif self._attempt or self._may_have_changed:  # the last list will do if the next is slow
            attempt = self._refresh()
            await asyncio.wait([attempt], timeout=max(0.0, self._attempt_began + CHECK_S - time.monotonic()))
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
        await asyncio.wait([self._refresh()])
        if self._failure or self._catalog is None:
            raise self._unavailable()
        return self._catalog.listing()

    async def prepare(self, alias: str) -> Login | None:
        """The login that a call would lack. It is tried now, since after the dispatch a turn could no longer wait."""
        if login := await self._try_login():
            return login
        try:
            await self._find(alias)
        except PerdureError:
            if self._login is None:
                raise
        return self._login

    async def lacks_login(self) -> bool:
        """As `prepare` would find, for any of its tools."""
        await asyncio.wait([self._refresh()])
        return bool(self._login or await self._try_login())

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
    def _is_up(self) -> bool:
        return self.running and self._is_proven and not self._failure

    @property
    def _is_suspect(self) -> bool:
        """One that is in a call cannot be expected to answer anything else."""
        return self._connection is not None and self.running and self._connection.is_suspect and not self.calls

    @property
    def _may_have_changed(self) -> bool:
        """A program that was stopped is not started to find out."""
        if self._connection and self.running:
            return self._connection.stale or time.monotonic() >= self._connection.fresh_until
        return bool(self.settings.url)

    async def _find(self, alias: str) -> tuple[Connection, Entry]:
        """A call does not wait out a back-off: the model has asked for this very server."""
        self._touch()
        is_known = self._catalog is not None and alias in self._catalog.entries
        if not (self._is_up and is_known) or self._is_suspect:
            await asyncio.wait([self._refresh()])
        if self._connection is None or self._catalog is None or not self._is_up:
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
        if self._login and (last := await asyncio.to_thread(self._last_listing.load)):
            return last
        expired = [self._login] if self._login and self._login.stamp else []
        return ToolList([], unlisted=[names.prefix(self.name)], logins=expired)

    async def _try_login(self) -> Login | None:
        stamp = await self._stamp()
        if stamp and self._connection and self.running and (refusal := await self._connection.try_login()):
            return self._needed(stamp, refusal)
        return None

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
            self._is_proven &= self.running and not self._is_suspect
            self._attempt_began = time.monotonic()
            self._attempt = self._worker.spawn(self._try())
        return self._attempt

    async def _try(self) -> None:
        stamp = await self._stamp()  # first, so that a login during the attempt is not taken for the one that failed
        try:
            before = self._catalog
            self._catalog = await self._list_again() or await self._start()
            self._is_proven = True
            self._failure = ""
            self._login = None
            self._pause_s = 0.0
            if stamp and (before is None or before.listing() != self._catalog.listing()):
                await asyncio.to_thread(self._last_listing.save, replace(self._catalog.listing(), notices=[]))
        except PerdureError as error:
            if not self.calls:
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
        within_s = self.settings.start_s if self._is_proven else min(CHECK_S, self.settings.start_s)
        try:
            return await self._connection.list_tools(within_s, self._checked)
        except PerdureError as error:
            if error.problem.type == NEEDS_LOGIN:
                raise
            if self.calls and self.running:  # it may do one thing at a time
                self._connection.stale = True
                return self._catalog
            log.warning("The MCP server %r is started again: %s.", self.name, error)
            return None

    async def _start(self) -> Catalog:
        if self.settings.filled.problem:
            raise PerdureError("mcp_unavailable", self.settings.filled.problem.message.removesuffix("."))
        if bool(self.settings.command) == bool(self.settings.url):
            raise PerdureError("mcp_unavailable", "it needs either a command or a url")
        self._is_proven = False
        if self._connection is not None:
            self._connection.stop()
            await self._connection.ended()  # or its successor could find a lock or a port taken
        if self._dismissed:
            raise PerdureError("mcp_unavailable", "its settings have changed")
        connection = self._connection = Connection(self.name, self.settings, self._folder, self._worker.home)
        self._worker.spawn(connection.run())
        catalog = await connection.list_tools(self.settings.start_s, self._checked)
        # Some add tools just after the handshake. Those belong in the first prompt, not the second.
        return await connection.list_tools(self.settings.start_s, self._checked) if connection.stale else catalog

    def _needed(self, stamp: str, error: PerdureError) -> Login:
        return Login(self.name, error.problem.message, stamp, "" if self._is_shared else conceal(self.settings.url))

    def _unavailable(self) -> PerdureError:
        if self._login:
            return PerdureError.of(login_problem(self._login))
        message = f"The MCP server {self.name!r} is not available: {self._failure or 'it has stopped'}."
        if self.settings.filled.problem:
            return PerdureError(
                "mcp_unavailable", message, "Run `perdure down`, and start again from a shell that has it."
            )
        return PerdureError("mcp_unavailable", message, "Check its settings and `perdure logs vm`. It is tried again.")


def no_such_tool(name: str) -> PerdureError:
    return PerdureError("unknown_tool", f"There is no tool {name[:100]!r}.", "Use one of the tools that are offered.")
