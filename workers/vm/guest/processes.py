"""The guest's children. It adopts their orphans too, so that a daemon stays a part of its machine."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .tool import Flag

GRACE_S = 0.5  # between SIGTERM and SIGKILL
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36

_changed = threading.Condition()
_children: dict[int, Child] = {}


class Child:
    """A process in a session of its own: it has no terminal, and `kill 0` in it does not reach the guest."""

    def __init__(self, argv: list[Any], **options: Any) -> None:
        self.exited = Flag()
        options.setdefault("stdin", subprocess.DEVNULL)
        with _changed:
            self.process = subprocess.Popen(argv, start_new_session=True, **options)
            _children[self.process.pid] = self
            _changed.notify()

    def end(self) -> None:
        """End it and all that it started."""
        pid = self.process.pid
        victims = family(pid)
        _signal([-pid, *victims], signal.SIGTERM)
        readable([self.exited], GRACE_S)
        _signal([-pid, *victims, *family(pid)], signal.SIGKILL)
        readable([self.exited], GRACE_S)


def readable(files: list[Any], timeout_s: float) -> list[int]:
    poll = select.poll()
    for file in files:
        poll.register(file, select.POLLIN)
    return [fd for fd, _ in poll.poll(max(0.0, timeout_s) * 1000)]


def adopt_and_reap() -> None:
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            prctl = ctypes.CDLL(None).prctl
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            prctl(_PR_SET_NAME, b"perdure-guest", 0, 0, 0)  # agents end their own servers by the name "python"
    threading.Thread(target=_reap, daemon=True).start()


def family(leader: int) -> set[int]:
    """The members of `leader`'s session and all their descendants. Empty where there is no /proc."""
    table = list(_table())
    found = {pid for pid, _, session in table if leader in (pid, session)}
    while more := {pid for pid, parent, _ in table if parent in found} - found:
        found |= more
    return found


def end_all() -> None:
    _signal([*(-pid for pid in list(_children)), *(family(os.getpid()) - {os.getpid(), 1})], signal.SIGKILL)


def stat(folder: str) -> list[bytes]:
    """State, parent, group, session and so on of a process or thread in /proc; nothing if it has gone."""
    try:
        with open(f"{folder}/stat", "rb", buffering=0) as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _table() -> Iterator[tuple[int, int, int]]:
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else []):
        if fields := stat(f"/proc/{pid}"):
            yield int(pid), int(fields[1]), int(fields[3])


def _signal(targets: list[int], number: int) -> None:
    for target in targets:
        with suppress(OSError):
            os.kill(target, number)


def _reap() -> None:
    while True:
        try:
            pid, status = os.wait()
        except ChildProcessError:
            with _changed:
                _changed.wait_for(lambda: _children)
            continue
        with _changed:
            if pid in _children:
                _children[pid].process.returncode = os.waitstatus_to_exitcode(status)
                _children.pop(pid).exited.set()
