"""A server's process and all that it starts.

They share a process group with a watchdog, a shell that waits on a pipe from the host and kills the group when the
pipe closes. That works when nothing else of the stack is left alive, and it keeps the group's id from being reused. A
process that leaves the group is known by its environment: by MARK here, and by the host's own marks to the vm worker
and to `perdure down`.
"""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import cast

import psutil

from ....protocol import system
from ....protocol.paths import new_key
from ....protocol.settings import Server
from ..backends.base import EPOCH
from ..backends.environment import allowed

MARK = "PERDURE_MCP_SERVER"
GRACE_S = 0.5  # after the end of its input, and again after SIGTERM
MAX_SWEEPS = 5

_WATCHDOG = "trap '' HUP INT TERM; read _; kill -s KILL 0"


class Process(asyncio.SubprocessProtocol):
    """A protocol of its own, because asyncio's `wait` does not return while a grandchild holds a pipe open."""

    def __init__(self) -> None:
        self.stdout = asyncio.StreamReader()
        self.stderr = asyncio.StreamReader()
        self.exited = asyncio.Event()
        self._readers = {1: self.stdout, 2: self.stderr}
        self._writable = asyncio.Event()
        self._writable.set()
        self._mark = new_key()
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._transport: asyncio.SubprocessTransport | None = None

    async def start(self, settings: Server, folder: Path) -> None:
        """Raises OSError or ValueError. `stop` must follow in any case."""
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG], stdin=subprocess.PIPE, env={}, cwd=folder, process_group=0
        )
        marks = {MARK: self._mark} | {name: os.environ[name] for name in (system.GUEST, EPOCH) if name in os.environ}
        await asyncio.get_running_loop().subprocess_exec(
            lambda: self,
            os.path.expanduser(settings.command),
            *settings.args,
            env=allowed(()) | settings.env | marks,
            cwd=folder,
            process_group=self._watchdog.pid,
        )

    async def write(self, data: bytes) -> None:
        await self._writable.wait()
        if not self._stdin.is_closing():
            self._stdin.write(data)

    @property
    def ending(self) -> str:
        """How it ended, or "" while it runs."""
        code = self._transport.get_returncode() if self._transport else None
        if code is None:
            return ""
        return f"it exited with status {code}" if code >= 0 else f"it was killed by signal {-code}"

    async def stop(self) -> None:
        if self._watchdog is None:
            return
        tree: list[psutil.Process] = []
        if self._transport and not self.exited.is_set():
            tree = await asyncio.to_thread(_process_tree, self._transport.get_pid())
            self._stdin.close()
            if not await self.wait(GRACE_S):
                _signal_group(self._watchdog.pid, signal.SIGTERM)
                await self.wait(GRACE_S)
        _signal_group(self._watchdog.pid, signal.SIGKILL)
        await asyncio.to_thread(self._sweep, tree)
        await asyncio.to_thread(self._watchdog.communicate)
        if self._transport:
            await self.wait(GRACE_S)
            self._transport.close()

    async def wait(self, timeout_s: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.exited.wait(), timeout_s)
        return self.exited.is_set()

    def _sweep(self, processes: list[psutil.Process]) -> None:
        for _ in range(MAX_SWEEPS):  # one of them may fork meanwhile
            processes += [each for pid in system.marked_as(MARK, self._mark) for each in _process_tree(pid)]
            if not processes:
                return
            while processes:
                with suppress(psutil.Error):
                    processes.pop().kill()  # psutil checks that the pid has not been reused

    @property
    def _stdin(self) -> asyncio.WriteTransport:
        assert self._transport
        return cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        for fd, reader in self._readers.items():
            if pipe := self._transport.get_pipe_transport(fd):
                reader.set_transport(pipe)  # so that it stops reading when it is full

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._readers[fd].feed_data(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in self._readers:
            self._readers[fd].feed_eof()
        else:
            self._writable.set()

    def process_exited(self) -> None:
        self.exited.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


def _process_tree(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
