"""An owner of effects on the host, as the vm worker holds it. The proxy is one, and the MCP host another.

Each outlives the workers as a guest does, speaks a guest's wire, keeps a guest's ledger and has an epoch like one. It
is started at its first use, found again after a restart, and replaced if it is lost.
"""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from typing import Any

import msgspec

from ...protocol import system
from ...protocol.errors import PerdureError
from ...protocol.messages.calls import Outcome
from ...protocol.messages.vm import Execute, Interrupt
from ...protocol.paths import socket_address
from ...protocol.settings import Settings
from ..runtime import Worker
from .backends.base import EPOCH, kill_marked, last_words
from .connection import Connection
from .interface import Lost

START_S = 30.0

log = logging.getLogger(__name__)


class HostProcess(ABC):
    package: str  # beside this file. It also names the socket, and the file with what the process prints
    title: str  # as it follows "the"
    lost: Outcome  # of a call that it took with it

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._address = worker.home.socket(self.package)
        self._output = worker.home.run / f"{self.package}.log"
        self._mark = f"{self.package} of {worker.home.root}"
        self._connection: Connection | None = None
        self._epoch = ""
        self._told: Settings | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = asyncio.Lock()

    @abstractmethod
    def _greeting(self, settings: Settings) -> dict[str, Any]:
        """The fields of `hello`, with only the part of the settings that it needs."""

    async def ask(self, op: str, within_s: float, **fields: Any) -> Any:
        """Raises PerdureError."""
        try:
            return await (await self._provide()).ask(op, within_s, **fields)
        except Lost as lost:
            raise self._failure(lost) from lost

    async def update(self) -> None:
        """Give one that is running the latest settings. Until then it goes by those that it has."""
        if self._told is not self._worker.settings:
            await self._find()

    async def check(self) -> None:
        """One that has frozen is killed, so that its calls fail and do not hang."""
        if (connection := self._connection) and not self._lock.locked():
            try:
                await connection.ask("ping", 2 * connection.hang_s)
            except Lost:
                await self._find()

    def release(self, call_id: str) -> None:
        if self._connection:
            self._connection.tell("release", call=call_id)

    async def _outcome(self, op: str, request: Execute | Interrupt, within_s: float, **fields: Any) -> Outcome:
        if (connection := await self._find()) and self._epoch == request.epoch:
            try:
                return msgspec.convert(await connection.ask(op, within_s, call=request.call.id, **fields), Outcome)
            except Lost:
                await self._find()  # which ends what is left of it
        return self.lost

    async def _find(self) -> Connection | None:
        async with self._lock:
            return await self._attach()

    async def _provide(self) -> Connection:
        async with self._lock:
            if connection := await self._attach():
                return connection
            try:
                self._start()
                return await self._greet(START_S)
            except (Lost, OSError) as error:
                raise self._failure(error) from error

    async def _attach(self) -> Connection | None:
        self._told = self._worker.settings
        if not self._address.exists():
            return None
        try:
            return await self._greet(self._worker.settings.supervisor.hang_s)
        except Lost as lost:
            self._connection = None
            await asyncio.to_thread(kill_marked, self._mark)
            self._address.unlink(missing_ok=True)
            log.info("The %s %s.", self.title, "has ended" if str(lost) == "died" else lost)
            if words := last_words(self._output):
                log.warning("The %s last printed: %s", self.title, words)
            return None

    async def _greet(self, within_s: float) -> Connection:
        settings = self._worker.settings
        self._connection = self._connection or await self._connect()
        self._epoch = await self._connection.ask("hello", within_s, **msgspec.to_builtins(self._greeting(settings)))
        return self._connection

    async def _connect(self) -> Connection:
        return await Connection.open(self._address, self._worker.settings.supervisor.hang_s)

    def _start(self) -> None:
        """It has a guest's mark in place of this worker's, so it outlives the worker and ends at `perdure down`."""
        root = str(self._worker.home.root)
        environment = {name: value for name, value in os.environ.items() if name != system.OWNER}
        self._connection = None
        with socket.socket(socket.AF_UNIX) as listener, open(self._output, "wb") as output:
            listener.bind(socket_address(self._address))
            listener.listen()
            self._process = subprocess.Popen(
                [sys.executable, "-Pm", f"{__package__}.{self.package}", root, str(listener.fileno())],
                env=environment | {system.GUEST: root, EPOCH: self._mark},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        log.info("Started the %s.", self.title)

    def _failure(self, error: Exception) -> PerdureError:
        message = f"The {self.title} failed: {last_words(self._output) or error}"
        return PerdureError("machine_failed", message, "Nothing was run. See `perdure doctor`.")
