"""The user's cache, which all homes share. A name in it is either missing or whole, so readers take no lock."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ....protocol import locks
from ....protocol.errors import PerdureError
from ....protocol.vm_images import cache_folder


def folder() -> Path:
    return cache_folder()


@contextmanager
def writing(say: Callable[[str], None]) -> Iterator[None]:
    """Be the cache's only writer, and report what the disk refuses meanwhile."""
    try:
        folder().mkdir(parents=True, exist_ok=True)
        lock = locks.take(folder() / "lock")
        if lock is None:
            say(f"Waiting for another Perdure that is filling {folder()}.")
            lock = locks.take(folder() / "lock", wait=True)
        assert lock is not None
        try:
            yield
        finally:
            os.close(lock)
    except OSError as error:
        raise PerdureError(
            "storage",
            f"Could not write to the cache {folder()}: {error.strerror or error}.",
            "Free some space, or set XDG_CACHE_HOME to a folder that you can write.",
        ) from error


def sync(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
