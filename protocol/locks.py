"""Kernel locks, which end with their process. A pid file proves nothing; these do.

They are POSIX record locks: a forked child does not inherit one, and closing any descriptor of the file drops it,
so a process never probes a lock that it holds. A shared one belongs to its descriptor instead, where the system allows.
"""

import fcntl
import os
from pathlib import Path

from .errors import unwritable_home
from .system import lock_holder, share_lock


def take(path: Path, *, shared: bool = False, wait: bool = False) -> int | None:
    """Hold the lock until the returned descriptor is closed; None if another process has it."""
    try:
        fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise unwritable_home(path, error) from error
    try:
        if shared:
            share_lock(fd, wait=wait)
        else:
            fcntl.lockf(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except (BlockingIOError, PermissionError):
        os.close(fd)
        return None
    return fd


def holder(path: Path) -> int | None:
    """The pid of a process that holds the lock, found without taking it. For a shared one it may be -1."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        return lock_holder(fd)
    finally:
        os.close(fd)
