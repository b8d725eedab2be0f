"""Writing logs and a session's folder. Only the loop does, and every call here blocks until its work is durable."""

import errno
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from ..paths import Home
from .codec import Scan
from .disk import Disk, File, Stamp, write_whole
from .reader import Segments


class Writer:
    """Appends to the last segment. After an OSError it must not be used again, except to `abandon` it."""

    def __init__(self, log: Segments, last: Scan[Any]) -> None:
        """Take over a log whose last segment read as `last`, and make all that was read durable."""
        self._log = log
        self._disk = log.disk
        self._path = log.path(log.segments[-1])
        self._file: File | None = self._disk.open(self._path)
        self._left: Stamp | None = None  # how the segment was when `rest` let go of it
        self._synced = last.end
        try:
            if last.torn:
                write_whole(self._disk, log.folder / f"{log.segments[-1]}.torn-at-{last.end}", last.torn)
                self._file.truncate(last.end)
            self.append(b"\n" if last.unterminated else b"")
            if log.segments[-1]:  # whoever renamed it into place may have died before syncing the name
                self._disk.sync_folder(log.folder)
            self.rest()
        except OSError:
            self.close()
            raise

    def append(self, lines: bytes) -> None:
        file = self._file or self._reopen()
        try:
            file.write(lines)
            file.sync()
            file.size()  # a log that was moved or removed meanwhile has stored nothing
        except OSError:
            with suppress(OSError):  # at once, or a loop that starts after a kill now would trust these bytes
                file.truncate(self._synced)
            raise
        self._synced += len(lines)

    def rest(self) -> None:
        """Hold no descriptor until the next append."""
        if self._file:
            with suppress(OSError):  # then the next append fails
                self._left = self._file.stamp()._replace(size=self._synced)
            self.close()

    def is_current(self) -> bool:
        """Whether the segment is still as this writer left it. People do edit, restore and remove logs by hand."""
        try:
            return self._file.size() == self._synced if self._file else self._disk.stamp(self._path) == self._left
        except OSError:
            return False

    def roll(self, checkpoint: bytes) -> None:
        """Start the next segment with this line."""
        path = self._log.path(segment := self._log.segments[-1] + 1)
        write_whole(self._disk, path, checkpoint)
        file = self._disk.open(path)
        self.close()
        self._file = file
        self._path = path
        self._synced = len(checkpoint)
        self._log.segments.append(segment)

    def abandon(self) -> None:
        """Cut off what a failed append left. After a failed sync, a later one could succeed without storing it."""
        if self._file:
            self._file.truncate(self._synced)
            self._file.sync()
            self.close()

    def close(self) -> None:
        file = self._file
        self._file = None
        if file:
            file.close()

    def _reopen(self) -> File:
        found = self._disk.stamp(self._path)
        if self._left is None or (found.inode, found.size) != (self._left.inode, self._left.size):
            raise OSError(errno.ESTALE, f"{self._path} was changed by another program")
        self._file = self._disk.open(self._path)
        self._left = None
        return self._file


def store_blob(disk: Disk, folder: Path, data: bytes, tag: str = "") -> str:
    """`tag` keeps apart two writers of the same bytes."""
    name = sha256(data).hexdigest()
    disk.make_folder(folder / "blobs")
    write_whole(disk, folder / "blobs" / name, data, tag)
    disk.sync_folder(folder)
    return name


def create_session(disk: Disk, home: Home, session: str, lines: bytes, blobs: Iterable[bytes] = ()) -> None:
    """The session appears whole or not at all. Its name is durable once the folder of sessions is synced."""
    draft = home.staging / session
    disk.remove(draft)
    disk.make_folder(draft)
    for blob in blobs:
        store_blob(disk, draft, blob)
    file = disk.open(draft / "0.jsonl")
    try:
        file.write(lines)
        file.sync()
    finally:
        file.close()
    disk.sync_folder(draft)
    disk.rename(draft, home.session(session))


def delete_session(disk: Disk, home: Home, session: str) -> None:
    staged = home.staging / session
    disk.remove(staged)
    disk.make_folder(home.staging)
    disk.rename(home.session(session), staged)
    disk.sync_folder(home.sessions)
    disk.remove(staged)
