"""The few things that the session log asks of a disk, so that a simulation can stand in for it."""

import errno
import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol


class Stamp(NamedTuple):
    inode: int
    size: int
    modified_ns: int

    @classmethod
    def of(cls, stat: os.stat_result) -> "Stamp":
        return cls(stat.st_ino, stat.st_size, stat.st_mtime_ns)


class File(Protocol):
    """Open for appending. Nothing written survives a power loss until `sync` has returned."""

    def write(self, data: bytes) -> None: ...
    def sync(self) -> None: ...
    def truncate(self, size: int) -> None: ...
    def size(self) -> int:
        """Raises if the path no longer leads to this file."""

    def stamp(self) -> Stamp: ...
    def close(self) -> None: ...


class Disk(Protocol):
    """Every method may raise OSError. A new or renamed name is durable once its folder is synced."""

    def read(self, path: Path, offset: int = 0) -> bytes: ...
    def modified(self, path: Path) -> float: ...
    def stamp(self, path: Path) -> Stamp: ...
    def names(self, folder: Path) -> list[str]:
        """What is in a folder; nothing if it is missing."""

    def open(self, path: Path) -> File:
        """Create the file if it is missing, and refuse if another writer has it open."""

    def make_folder(self, folder: Path) -> None: ...
    def sync_folder(self, folder: Path) -> None: ...
    def rename(self, source: Path, target: Path) -> None: ...
    def remove(self, path: Path) -> None:
        """Remove a file or a tree, if it is there."""


class LocalFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self._fd)
            raise OSError(error.errno, f"another process is writing {path}") from error

    def write(self, data: bytes) -> None:
        while data:
            data = data[os.write(self._fd, data) :]

    def sync(self) -> None:
        getattr(os, "fdatasync", os.fsync)(self._fd)

    def truncate(self, size: int) -> None:
        os.ftruncate(self._fd, size)

    def size(self) -> int:
        if not os.path.samestat(stat := os.fstat(self._fd), os.stat(self._path)):
            raise OSError(errno.ESTALE, f"{self._path} was replaced")
        return stat.st_size

    def stamp(self) -> Stamp:
        return Stamp.of(os.fstat(self._fd))

    def close(self) -> None:
        """A program that another thread is just starting has a copy of the descriptor, which would keep the lock."""
        with suppress(OSError):
            fcntl.flock(self._fd, fcntl.LOCK_UN)
        os.close(self._fd)


class LocalDisk:
    def read(self, path: Path, offset: int = 0) -> bytes:
        with open(path, "rb", buffering=0) as file:
            if offset:
                file.seek(offset)
            return file.read()

    def modified(self, path: Path) -> float:
        return os.stat(path).st_mtime

    def stamp(self, path: Path) -> Stamp:
        return Stamp.of(os.stat(path))

    def names(self, folder: Path) -> list[str]:
        try:
            return os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def open(self, path: Path) -> File:
        return LocalFile(path)

    def make_folder(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def sync_folder(self, folder: Path) -> None:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)

    def rename(self, source: Path, target: Path) -> None:
        os.rename(source, target)

    def remove(self, path: Path) -> None:
        try:
            os.unlink(path)
        except FileNotFoundError:
            pass
        except (IsADirectoryError, PermissionError):
            shutil.rmtree(path)


def has_entries(folder: Path) -> bool:
    """Without listing them, since there may be thousands."""
    with suppress(OSError), os.scandir(folder) as entries:
        return next(entries, None) is not None
    return False


def write_whole(disk: Disk, path: Path, data: bytes, tag: str = "") -> None:
    """After any crash, `path` is as it was or holds all of `data`."""
    draft = path.with_name(f".{path.name}.new{tag}")
    file = disk.open(draft)
    try:
        file.truncate(0)
        file.write(data)
        file.sync()
    except OSError:
        disk.remove(draft)  # on a full disk, this is the space that the log needs
        raise
    finally:
        file.close()
    disk.rename(draft, path)
    disk.sync_folder(path.parent)
