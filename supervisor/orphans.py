"""Ending the processes that a stack's workers started. They are known by a mark in their environment, not by pid."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress

from ..protocol import locks, system
from ..protocol.paths import WORKERS, Home

GRACE_S = 2.0
MAX_SWEEPS = 100  # against a process that forks as fast as it is killed


def reap_orphans(home: Home, living: Collection[int | None]) -> int:
    """Kill what belongs to a worker that is not among the `living`. Guests belong to none."""
    owners = {f"{pid}:{home.root}" for pid in living}
    marks = system.marked(system.OWNER)
    orphans = [pid for pid, mark in marks if mark.partition(":")[2] == str(home.root) and mark not in owners]
    _signal(_with_descendants(orphans), signal.SIGKILL)
    return len(orphans)


def end_stray_workers(home: Home) -> None:
    """Those of a dead supervisor that are too hung to have noticed, and would keep their roles' locks."""
    _signal([pid for role in WORKERS if (pid := locks.holder(home.lock(role)))], signal.SIGKILL)


def end_everything(home: Home) -> None:
    """With no supervised worker left: guests are asked first, so that they can put their machines away."""
    end_stray_workers(home)
    guests = _guests(home)
    family = _with_descendants(guests)
    _signal(guests, signal.SIGTERM)
    _signal(family, signal.SIGCONT)
    deadline = time.monotonic() + GRACE_S
    while any(locks.holder(home.lock(role)) for role in (*WORKERS, "standby")) and time.monotonic() < deadline:
        time.sleep(0.01)  # a standby leaves as soon as it sees that the stack was stopped on purpose
    # psutil's `wait_procs` would wait the whole time for a zombie that its parent has not reaped.
    while guests and set(guests) & set(_guests(home)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for _ in range(MAX_SWEEPS):
        family = [pid for pid in family if _is_alive(pid)] + _with_descendants(_guests(home))
        _signal(family, signal.SIGKILL)
        if not reap_orphans(home, ()) and not family:
            return
        time.sleep(0.01)


def _guests(home: Home) -> list[int]:
    return list(system.marked_as(system.GUEST, str(home.root)))


def _with_descendants(pids: list[int]) -> list[int]:
    """A child may have cleared its environment.

    psutil's `children` reads every process once for each pid, so that many orphans would stall the supervisor.
    """
    if not pids:
        return []
    import psutil

    children: dict[int, list[int]] = {}
    for process in psutil.process_iter(["ppid"]):
        children.setdefault(process.info["ppid"], []).append(process.pid)
    family = list(pids)
    for pid in family:
        family += children.pop(pid, ())
    return list(dict.fromkeys(family))


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _signal(pids: list[int], number: int) -> None:
    for pid in pids:
        if pid != os.getpid():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)
