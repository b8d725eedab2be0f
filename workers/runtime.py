"""What every worker does around its own job: lock its role, bind, report ready, ping, and die of any bug.
It watches the supervisor as the supervisor watches it, and sees that a dead or frozen one is replaced.

A worker is a module `perdure.workers.<role>.service` with an async context manager `serve(worker)`, which recovers
what it must, yields its handlers, and winds down when the supervisor asks.
"""

import asyncio
import faulthandler
import importlib
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from ..protocol import locks, system
from ..protocol.errors import PerdureError
from ..protocol.paths import WORKERS, Home
from ..protocol.settings import Settings
from ..protocol.store import last_start, supervisor_note
from ..protocol.wire import control
from ..protocol.wire.peer import Peer
from ..protocol.wire.sockets import Router
from .remarks import Remarks
from .server import Server

STANDBY = "perdure.supervisor.standby"
PINGS_PER_HANG = 4
CALLERS = 3 / 8  # of a worker's descriptors
MIN_FROZEN_S = 2.0  # whatever `supervisor.hang_s` is: the supervisor writes its log and reads /proc between pings
STANDBY_APART_S = 0.4
MAX_CONTROL_BYTES = 16 * 1024 * 1024

T = TypeVar("T")
log = logging.getLogger(__name__)


class Worker:
    """What a worker's own code is given. `settings` is replaced when config.toml changes: read it at each use."""

    def __init__(self, home: Home, settings: Settings) -> None:
        self.home = home
        self.settings = settings
        self.on_settings: list[Callable[[], None]] = []
        self.drain_s = 0.0  # how long the wind-down may take; set before `serve` is left
        self._tasks: set[asyncio.Task[Any]] = set()

    def peer(self, role: str) -> Peer:
        return Peer.at(self.home, role)

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a task that nobody needs to await. If it raises, the worker dies and is replaced."""
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            _die(error)


def preload() -> None:
    """Import every worker, once, in the zygote."""
    # aiohttp's import spends 0.1 s reading the system's certificates into a context that no worker uses.
    certificates = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    del os.environ["SSL_CERT_FILE"]
    if certificates is not None:
        os.environ["SSL_CERT_FILE"] = certificates
    for role in WORKERS:
        with suppress(Exception):  # that worker will fail by itself, and its own log will say why
            _service(role)


def _service(role: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{role}.service")


def main(role: str, home: Home, supervisor: socket.socket) -> NoReturn:
    loop = asyncio.new_event_loop()
    logging.basicConfig(handlers=[Remarks(loop)], format="%(message)s", level=logging.WARNING)
    logging.getLogger("perdure").setLevel(logging.INFO)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # how the supervisor asks a hung worker where it is
    os.environ[system.OWNER] = f"{os.getpid()}:{home.root}"
    system.raise_file_limit()
    locks.take(home.lock(role), wait=True)
    try:
        loop.run_until_complete(_run(role, home, supervisor))
    except Exception as error:
        _die(error)
    _exit(0)


async def _run(role: str, home: Home, supervisor: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    parent = os.getppid()  # the supervisor has adopted this process
    loop.set_exception_handler(_on_stray_error)
    reader, writer = await asyncio.open_unix_connection(sock=supervisor, limit=MAX_CONTROL_BYTES)
    first = control.decode(await reader.readline())
    if not isinstance(first, control.Apply):
        raise PerdureError("bad_frame", "The supervisor sent no settings.", "Run `perdure down`, then start again.")
    worker = Worker(home, first.settings)
    async with _service(role).serve(worker) as handlers:
        router: Router = Router(home.socket(role), loop, lambda caller, frame: server.received(caller, frame))
        server = Server(handlers, router.send, worker.spawn, lambda: router.connections > CALLERS * system.file_limit())
        loop.add_signal_handler(signal.SIGTERM, reader.feed_data, control.encode(control.Stop(control.DRAIN_S)))
        writer.write(control.encode(control.Ping()))  # this one says "ready", so it waits behind nothing unread
        worker.spawn(_ping(worker, writer, parent))
        if not await _listen_to_supervisor(worker, reader):
            _stand_by(role, home)


async def _ping(worker: Worker, supervisor: asyncio.StreamWriter, pid: int) -> None:
    """The waits are added up, and no clock is read, so that a pause of the whole host is held against nobody."""
    ignored_s = 0.0
    while not supervisor.is_closing():
        hang_s = worker.settings.supervisor.hang_s
        if not system.unread_bytes(supervisor.get_extra_info("socket").fileno()):
            ignored_s = 0.0
            if not supervisor.transport.get_write_buffer_size():
                supervisor.write(control.encode(control.Ping()))
        elif ignored_s >= max(hang_s, MIN_FROZEN_S) and last_start.to_replace(worker.home):
            supervisor_note.explain(worker.home, pid, "hung")
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        await asyncio.sleep(hang_s / PINGS_PER_HANG)
        ignored_s += hang_s / PINGS_PER_HANG


async def _listen_to_supervisor(worker: Worker, supervisor: asyncio.StreamReader) -> bool:
    """True when it asks the worker to stop, and False if it has gone."""
    with suppress(ConnectionError):
        while line := await supervisor.readline():
            match control.decode(line):
                case control.Apply(settings):
                    worker.settings = settings
                    for callback in worker.on_settings:
                        callback()
                case control.Stop(drain_s):
                    worker.drain_s = drain_s
                    return True
                case _:
                    pass  # from a version that knows more
    return False


def _stand_by(role: str, home: Home) -> NoReturn:
    """To its clients this is a death like any other: `exec` closes every socket, and gives up the role's lock."""
    with suppress(OSError, PerdureError):
        if last_start.to_replace(home) and (presence := locks.take(home.lock("standby"), shared=True)) is not None:
            os.set_inheritable(presence, True)
            del os.environ[system.OWNER]
            delay_s = WORKERS.index(role) * STANDBY_APART_S
            os.execv(sys.executable, [sys.executable, "-Pm", STANDBY, str(home.root), str(delay_s)])
    os._exit(1)


def _on_stray_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A callback that raised is a bug like any other. Libraries also report mere mishaps this way."""
    if "handle" in context and "exception" in context:
        _die(context["exception"])
    log.warning("%s", context["message"], exc_info=context.get("exception"))


def _die(error: BaseException) -> NoReturn:
    if isinstance(error, PerdureError):
        log.critical("%s", error.problem)
    else:
        log.critical("Crashed: %r", error, exc_info=error)
    _exit(1)


def _exit(code: int) -> NoReturn:
    logging.shutdown()
    os._exit(code)
