"""One configured server through its lives: started when it is needed, stopped when idle, retried with a back-off."""

import asyncio
import importlib
import logging
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....protocol import settings
from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Outcome
from ....protocol.messages.vm import ToolList
from ....protocol.session.records import Tool
from ...runtime import Worker
from . import names

if TYPE_CHECKING:
    from .catalog import Catalog, Entry
    from .connection import Connection

FIRST_PAUSE_S = 1.0
MAX_PAUSE_S = 300.0
CHECK_S = 3.0  # for a running server to list its tools again
GLANCE_S = 1.0  # how long a turn waits for a server that failed the last time

log = logging.getLogger(__name__)


class Server:
    def __init__(self, worker: Worker, name: str, wanted: settings.Server, folder: Path) -> None:
        self.name = name
        self.settings = wanted
        self.used = time.monotonic()
        self.calls = 0
        self._worker = worker
        self._folder = folder
        self._connection: Connection | None = None
        self._catalog: Catalog | None = None  # outlives the connection, so that the prompt's prefix does too
        self._attempt: asyncio.Task[None] | None = None
        self._failure = ""
        self._pause_s = self._retry_at = 0.0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._dismissed = False

    @property
    def running(self) -> bool:
        return self._connection is not None and self._connection.alive

    @property
    def busy(self) -> bool:
        return self.calls > 0 or self._attempt is not None

    async def tools(self, offered: list[Tool]) -> ToolList:
        """Waits for a first start, but never again for a server that has shown that it may hang.

        Until it has listed its tools to this worker, those of `offered` that are its own stand in for them.
        """
        self._touch()
        if self._failure:
            if self._attempt is None and time.monotonic() >= self._retry_at:
                await asyncio.wait([self._refresh()], timeout=GLANCE_S)
        elif self._catalog is None or (self.running and self._stale and not self.calls):
            await asyncio.wait([self._refresh()])
        notices = [str(self._unavailable().problem)] if self._failure else []
        if self._catalog is None:
            start = names.prefix(self.name) + names.SEPARATOR
            return ToolList([tool for tool in offered if tool.name.startswith(start)], notices)
        return ToolList([entry.tool for entry in self._catalog.entries.values()], notices + self._catalog.notices)

    async def find(self, alias: str) -> "tuple[Connection, Entry]":
        """A call does not wait out a back-off: the model has asked for this very server."""
        self._touch()
        if self._attempt is not None or not self.running or (self._stale and not self.calls):
            await asyncio.wait([self._refresh()])
        if self._connection is None or self._catalog is None or not self.running:
            raise self._unavailable()
        if alias not in self._catalog.entries:
            raise no_such_tool(alias)
        return self._connection, self._catalog.entries[alias]

    async def call(self, alias: str, arguments: dict[str, Any]) -> Outcome:
        """An HTTP server that has forgotten its session says so before it runs anything, so asking again is safe."""
        connection, entry = await self.find(alias)
        try:
            return await self._call(connection, entry, arguments)
        except PerdureError:
            return await self._call(*await self.find(alias), arguments)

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

    async def _call(self, connection: "Connection", entry: "Entry", arguments: dict[str, Any]) -> Outcome:
        self.calls += 1
        try:
            return await connection.call(entry, arguments)
        finally:
            self.calls -= 1
            self._touch()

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

    def _refresh(self) -> "asyncio.Task[None]":
        """One attempt serves all who wait, and goes on if they leave."""
        if self._attempt is None:
            self._attempt = self._worker.spawn(self._try())
        return self._attempt

    async def _try(self) -> None:
        try:
            self._catalog = await self._list_again() or await self._start()
            self._failure = ""
            self._pause_s = 0.0
        except PerdureError as error:
            self.stop()
            self._failure = error.problem.message
            self._pause_s = min(max(2 * self._pause_s, FIRST_PAUSE_S), MAX_PAUSE_S)
            self._retry_at = time.monotonic() + self._pause_s
            log.warning("%s", self._unavailable())
        finally:
            self._attempt = None
            self._touch()

    async def _list_again(self) -> "Catalog | None":
        if self._connection is None or not self.running:
            return None
        try:
            return await self._connection.list_tools(min(CHECK_S, self.settings.start_s))
        except PerdureError as error:
            log.warning("The MCP server %r is started again: %s.", self.name, error)
            return None

    async def _start(self) -> "Catalog":
        if bool(self.settings.command) == bool(self.settings.url):
            raise PerdureError("mcp_unavailable", "it needs either a command or a url")
        if self._connection is not None:
            self._connection.stop()
            await self._connection.ended()  # or its successor could find a lock or a port taken
        module = await asyncio.to_thread(importlib.import_module, f"{__package__}.connection")
        if self._dismissed:
            raise PerdureError("mcp_unavailable", "its settings have changed")
        connection: Connection = module.Connection(self.name, self.settings, self._folder)
        self._connection = connection
        self._worker.spawn(connection.run())
        catalog = await connection.list_tools(self.settings.start_s)
        # Some add tools just after the handshake. Those belong in the first prompt, not the second.
        return await connection.list_tools(self.settings.start_s) if connection.stale else catalog

    def _unavailable(self) -> PerdureError:
        message = f"The MCP server {self.name!r} is not available: {self._failure or 'it has stopped'}."
        return PerdureError("mcp_unavailable", message, "Check its settings and `perdure logs vm`. It is tried again.")


def no_such_tool(name: str) -> PerdureError:
    return PerdureError("unknown_tool", f"There is no tool {name[:100]!r}.", "Use one of the tools that are offered.")
