"""Finding the processes of one home, and signalling those and no others.

A pid is only ever a hint. A pidfd is opened for it first, and the process is identified after that, by the home that
its environment names. If the pid changed hands in between, the pidfd is of the dead process and reaches nobody.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from ....protocol import locks, system
from ....protocol.errors import PerdureError
from ....protocol.paths import Home

_HOME = "PERDURE_HOME"
_EPOCH = "PERDURE_MACHINE"


class Target(NamedTuple):
    role: str
    pid: int
    epoch: str = ""  # of a guest's machine


def check_system() -> None:
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError) as error:
        message = "This system has no pidfd, without which a signal could reach an unrelated process."
        raise PerdureError("unsupported", message, "Run `perdure chaos` on Linux 5.3 or later.") from error


def find(home: Home, role: str) -> list[Target]:
    """`role` is a worker's name, "supervisor", "standby", "zygote", "proxy", "mcp" or "guest"."""
    if role == "guest":
        guests = (pid for pid in _marked(home, system.GUEST) if _is_guest(pid))
        return [Target(role, pid, _environment(pid).get(_EPOCH, "")) for pid in guests]
    if role in ("zygote", "standby", "proxy", "mcp"):
        mark = system.GUEST if role in ("proxy", "mcp") else _HOME
        return [Target(role, pid) for pid in _marked(home, mark) if _read(pid, "comm") == f"perdure-{role}\n"]
    return [Target(role, pid)] if (pid := locks.holder(home.lock(role))) else []


def everything(home: Home) -> list[Target]:
    """Each with its command line for a role."""
    pids = {*_marked(home, _HOME), *_marked(home, system.GUEST)}
    return [Target(_read(pid, "cmdline").replace("\0", " ")[:200], pid) for pid in sorted(pids)]


class ProcessHandle:
    """A hold on one process of the home. Making one raises ProcessLookupError if the pid is not, or no longer, that."""

    def __init__(self, home: Home, pid: int) -> None:
        self._fd = os.pidfd_open(pid)
        environment = _environment(pid)
        if str(home.root) not in (environment.get(_HOME), environment.get(system.GUEST)):
            self.close()
            raise ProcessLookupError(pid)

    def send(self, number: signal.Signals) -> bool:
        try:
            signal.pidfd_send_signal(self._fd, number)
        except ProcessLookupError:
            return False
        return True

    def close(self) -> None:
        os.close(self._fd)


def send(home: Home, pid: int, number: signal.Signals) -> bool:
    """Whether the pid was that of a process of the home, and the signal went to it."""
    with suppress(ProcessLookupError), closing(ProcessHandle(home, pid)) as handle:
        return handle.send(number)
    return False


def _marked(home: Home, variable: str) -> Iterator[int]:
    return (pid for pid in system.marked_as(variable, str(home.root)) if pid != os.getpid())


def _is_guest(pid: int) -> bool:
    """Its commands and the bubblewrap around it carry the same mark."""
    program, _, arguments = _read(pid, "cmdline").partition("\0")
    return "guest.main" in arguments and not program.endswith("bwrap")


def _environment(pid: int) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in _read(pid, "environ").split("\0"))


def _read(pid: int, name: str) -> str:
    """A trial runs only on Linux, where this does for three calls of psutil and their errors."""
    with suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    return ""
