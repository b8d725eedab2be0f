"""The interface of a back end. The pool decides when a machine boots and stops; a driver knows how."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ....protocol import settings, system
from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Invocation, Outcome
from ....protocol.messages.vm import Owner
from ....protocol.paths import Home, socket_address
from ....protocol.session.tools import TOOLS
from ..connection import Connection
from . import environment

EPOCH = "PERDURE_MACHINE"  # the environment variable that ties a process to one machine
GUEST_CODE = Path(__file__).parents[1] / "guest"
GUEST_VERSION = 2  # raise it with what a guest can do. One of another version is replaced once it is free
STOP_S = 5.0


class Spec(Struct, frozen=True):
    """One machine in one epoch. It is on disk before the boot, and all that a later vm worker needs to attach."""

    owner: Owner
    backend: settings.Backend
    epoch: str
    settings: settings.Machine  # as they were at the boot
    since: float
    pins: dict[str, int] = {}  # see MachineDriver.pins
    guest_version: int = 0
    terminal: dict[str, str] = {}  # the variables of the one that asked last, and the only field that changes

    @property
    def is_confined(self) -> bool:
        """Whether it has no network but the proxy."""
        return self.backend != "host" and not self.settings.network


class Program(NamedTuple):
    argv: list[str]
    environment: dict[str, str]


class MachineDriver(ABC):
    """Methods raise PerdureError or OSError where the host is at fault, and Lost where the guest is."""

    boot_s = 30.0  # from the return of `boot` to the guest's first answer
    slowness = 1.0  # stretches the time that a guest may be silent

    def __init__(self, home: Home) -> None:
        self.home = home
        self.folder = home.machines / "running"
        self._started: dict[str, subprocess.Popen[bytes]] = {}

    async def check(self) -> None:  # noqa: B027
        """Raise `machine_unavailable`, with the remedy, if this back end cannot work here."""

    @abstractmethod
    async def boot(self, spec: Spec, snapshot: str = "") -> None:
        """Start the machine, from the named snapshot if any. On return `address(spec)` takes connections."""

    @abstractmethod
    def shell(self, spec: Spec) -> Program:
        """What to run, in the user's terminal, for an interactive shell."""

    def ask(self, spec: Spec, call: Invocation) -> str:
        """Why the approval mode `auto` asks about this call; "" if it does not."""
        return ""

    def pins(self, workspace: str) -> dict[str, int]:
        """The inode of each folder of the host that a machine which boots now can write."""
        return {}

    async def refresh(self, spec: Spec, *, new_turn: bool) -> bool:
        """Before each call, bring the machine up to date with the host. False if only a new one would be."""
        return True

    async def guard(self, spec: Spec) -> bool:
        """Before each call, put back what protection a change on the host has taken off. False if that fails."""
        return True

    def limits(self, spec: Spec) -> dict[str, int]:
        """Resource limits, by their names in `resource`, for the guest to put on itself and its commands."""
        return {}

    def environment(self, spec: Spec) -> dict[str, str]:
        """The variables of commands. Each greeting gives them to the guest anew."""
        return environment.allowed(spec.settings.env, spec.terminal)

    def certificate_file(self, spec: Spec) -> str:
        """Where the guest writes the certificates that commands are to trust. No workspace can cover /dev."""
        return "/dev/perdure-certificates.pem"

    async def unpause(self, spec: Spec) -> None:  # noqa: B027
        """Runs before a later vm worker attaches: an earlier one may have been killed with the machine paused."""

    async def greeted(self, spec: Spec, guest: Connection, booted: bool) -> None:  # noqa: B027
        """The guest has answered, after a boot or to a later vm worker, and has been given no call yet."""

    async def before(self, spec: Spec, guest: Connection, call: Invocation) -> None:  # noqa: B027
        """Runs before a call that the guest has not started. The place to copy the workspace in."""

    async def before_look(self, spec: Spec) -> None:  # noqa: B027
        """Runs before the guest looks at the workspace outside a call."""

    async def after(self, spec: Spec, guest: Connection, call: Invocation, outcome: Outcome) -> Outcome:
        """Runs before an outcome is told, again if it is asked for again. The place to copy changes out."""
        return outcome

    async def synchronise(self, spec: Spec, guest: Connection, *, parting: bool) -> list[str]:
        """Between calls, copy the workspace both ways, or if `parting` only out. Says what was not copied."""
        return []

    async def check_restore(self, owner: Owner, name: str, now: settings.Machine) -> None:  # noqa: B027
        """Raise if the snapshot cannot be started, while the running machine is still there to keep."""

    async def snapshots(self, owner: Owner) -> list[str]:
        raise PerdureError("unsupported", "Only a VM has snapshots.", 'Set machine.backend = "qemu".')

    async def snapshot(self, spec: Spec, guest: Connection, name: str) -> None:
        """Called with no call open, and only where `snapshots` works."""
        raise NotImplementedError

    async def stop(self, spec: Spec) -> None:
        """End every process of the machine, in whatever state it is."""
        await self.kill(spec)
        for path in self.folder.glob(f"{spec.epoch}.*"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)

    async def kill(self, spec: Spec) -> None:
        await asyncio.to_thread(kill_marked, spec.epoch)
        if process := self._started.pop(spec.epoch, None):
            # A dying process loses its mark before its files, and the next boot may need its lock on the disk.
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, STOP_S)

    async def forget(self, owner: Owner) -> None:  # noqa: B027
        """The session was deleted: remove what was kept for it in `machines/<back end>/`."""

    def address(self, spec: Spec, name: str = "guest") -> Path:
        return self.folder / (f"{spec.epoch}.sock" if name == "guest" else f"{spec.epoch}.{name}.sock")

    def listen(self, spec: Spec, name: str = "guest") -> socket.socket:
        """A socket for the machine to inherit. It needs no path inside, and can be dialled before the boot is over."""
        listener = socket.socket(socket.AF_UNIX)
        self.address(spec, name).unlink(missing_ok=True)
        listener.bind(socket_address(self.address(spec, name)))
        listener.listen()
        return listener

    def start(self, spec: Spec, program: Program, *fds: int) -> None:
        """Start a process of the machine, marked so that it outlives this worker and `stop` finds it."""
        marks = {system.GUEST: str(self.home.root), EPOCH: spec.epoch}
        with open(self.folder / f"{spec.epoch}.log", "ab") as log:
            self._started[spec.epoch] = subprocess.Popen(
                program.argv,
                env=program.environment | marks,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=fds,
                start_new_session=True,
            )

    def last_output(self, spec: Spec) -> str:
        return last_words(self.folder / f"{spec.epoch}.log")


def may_write(call: Invocation) -> bool:
    return TOOLS[call.name].kind != "read"


def last_words(path: Path) -> str:
    with suppress(OSError), open(path, "rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 1000))
        return log.read(1000).decode("utf-8", "replace").strip()
    return ""


def guest_argv(python: str, parent: Path, *arguments: str) -> list[str]:
    """`parent` holds the guest's package. It goes last on the path, so that its other modules shadow nothing."""
    script = "import sys; sys.path.append(sys.argv[1]); from guest.main import main; main()"
    return [python, "-I", "-S", "-X", "utf8", "-c", script, str(parent), *arguments]


def own_python() -> str:
    return os.path.realpath(sys.executable)


def kill_marked(epoch: str) -> None:
    """Processes are found by their mark and their parents. A pid that a guest named could be anybody's."""
    import psutil

    deadline = time.monotonic() + STOP_S
    while time.monotonic() < deadline:
        victims: set[psutil.Process] = set()
        for pid in system.marked_as(EPOCH, epoch):
            with suppress(psutil.Error):
                if (process := psutil.Process(pid)) not in victims:
                    victims.update([process, *process.children(recursive=True)])
        if not victims:
            return
        # All are frozen first, or the guest could report the death of a command as that command's own result.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for victim in victims:
                with suppress(psutil.Error):
                    victim.send_signal(number)
        time.sleep(0.002)
