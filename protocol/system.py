"""The calls that only Linux has, each with what is done elsewhere."""

import fcntl
import os
import resource
import signal
import struct
import sys
import termios
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from pathlib import Path

LINUX = sys.platform == "linux"

# Environment variables that tie a process, and all that it starts, to a stack.
OWNER = "PERDURE_OWNED_BY"  # "<worker pid>:<home>": it is killed once that worker is gone
GUEST = "PERDURE_GUEST_OF"  # "<home>": it outlives the workers, and ends at `perdure down`

MAX_LISTINGS = 5  # of the processes, in one scan for a mark
MAX_PAUSES = 500  # in one scan, for processes that are changing their program
PAUSE_S = 0.001

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_M_ARENA_MAX = -8
_IN_MOVED_TO = 0x80
_IN_CREATE = 0x100


def adopt_orphans() -> None:
    """Make this process the parent of every descendant whose own parent dies."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    """Elsewhere the zygote ends when its socket closes, and a model's server stays."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def thaw_when_parent_dies() -> None:
    """So that a process which was stopped gets to notice."""
    _prctl(_PR_SET_PDEATHSIG, int(signal.SIGCONT))


def unread_bytes(socket: int) -> int:
    """What was sent on a Unix socket and has not been read. Elsewhere it is 0, so a frozen reader goes unnoticed."""
    return int.from_bytes(fcntl.ioctl(socket, termios.TIOCOUTQ, bytes(4)), sys.byteorder) if LINUX else 0


def set_process_name(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode()[:15])


def tighten_heap() -> None:
    """Give back what has been freed, and have threads share one heap: under one lock, more gain nothing."""
    if LINUX:
        import ctypes

        with suppress(AttributeError):  # a C library other than glibc
            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
            ctypes.CDLL(None).malloc_trim(0)


def raise_file_limit() -> None:
    """A running turn holds three descriptors, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))


def file_limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


def watch_new_names(folders: Iterable[Path]) -> int:
    """A descriptor that becomes readable when one of the folders gets an entry. Only a sandbox needs it."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    if (fd := libc.inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)) < 0:
        raise OSError(ctypes.get_errno(), "No folder can be watched")
    for folder in folders:
        libc.inotify_add_watch(fd, bytes(folder), _IN_CREATE | _IN_MOVED_TO)
    return int(fd)


def boot_id() -> str:
    """The same until the next boot. Elsewhere there is none, and a wait goes by the time of day after a restart."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def share_lock(fd: int, *, wait: bool) -> None:
    """Elsewhere the lock is the process's, so the first of its clients to leave gives it up for all."""
    if LINUX:
        command = fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK
        fcntl.fcntl(fd, command, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 0, 0))
    else:
        fcntl.lockf(fd, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))


def lock_holder(fd: int) -> int | None:
    if LINUX:
        query = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        kind, _, _, _, pid = struct.unpack("hhqqi4x", fcntl.fcntl(fd, fcntl.F_GETLK, query))
    else:
        query = struct.pack("qqihh", 0, 0, 0, fcntl.F_WRLCK, 0)
        _, _, pid, kind, _ = struct.unpack("qqihh", fcntl.fcntl(fd, fcntl.F_GETLK, query))
    return None if kind == fcntl.F_UNLCK else int(pid)


def marked(variable: str) -> Iterator[tuple[int, str]]:
    """The pid of each live process that was started with `variable` set, and its value."""
    if not LINUX:
        import psutil

        for process in psutil.process_iter(["environ"]):
            if variable in (process.info["environ"] or {}):
                yield process.pid, process.info["environ"][variable]
        return
    prefix = f"\0{variable}=".encode()
    pauses = repeat(PAUSE_S, MAX_PAUSES)
    for pid in _pids():
        _, found, rest = (b"\0" + _environment(pid, pauses)).partition(prefix)
        if found:
            yield pid, os.fsdecode(rest.partition(b"\0")[0])


def marked_as(variable: str, value: str) -> Iterator[int]:
    return (pid for pid, mark in marked(variable) if mark == value)


def _pids() -> Iterator[int]:
    """Also those that appear meanwhile, since a process may leave a child behind and end before it is looked at."""
    seen: set[int] = set()
    for _ in range(MAX_LISTINGS):
        if not (new := {int(name) for name in os.listdir("/proc") if name.isdigit()} - seen):
            return
        yield from sorted(new)
        seen |= new


def _environment(pid: int, pauses: Iterator[float]) -> bytes:
    """During an `exec` the file is empty, and one that was opened before it ends early. Then it is read again."""
    with suppress(OSError):
        while True:
            with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
                environment = file.read()
                if environment and os.pread(file.fileno(), 1, 0):  # it is still there, so all of it was read
                    return environment
            if not (_may_have_environment(pid) and (pause_s := next(pauses, 0.0))):
                break
            time.sleep(pause_s)
    return b""


def _may_have_environment(pid: int) -> bool:
    """A zombie, a thread of the kernel and a program that was given none do not."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        fields = dict(enumerate(file.read().rpartition(b")")[2].split(), 3))  # numbered as in proc_pid_stat(5)
    state, memory_size, code_start = fields[3], int(fields[23]), int(fields[26])
    environment_start, environment_end = fields[50], fields[51]
    is_in_exec = state in (b"R", b"D") and memory_size > 0 and not code_start  # `exec` sets it after the environment
    return is_in_exec or environment_start != environment_end


def _prctl(option: int, argument: int | bytes) -> None:
    if LINUX:
        import ctypes

        ctypes.CDLL(None).prctl(option, argument, 0, 0, 0)
