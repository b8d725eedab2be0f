"""A workspace as both ends of a copy read and write it: the user's on the host, and the VM's own.

A *stamp* is a string that changes whenever its entry does. A *piece* is an entry on the wire, or a stretch of a file.
Every path is walked from the root a name at a time, following no link, so nothing outside is ever read or written.
"""

from __future__ import annotations

import base64
import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .tool import packed

Piece = dict[str, Any]  # path, kind, stamp; a link has target; a file has mode, mtime, offset, data and more

ABSENT, FOLDER = "", "folder"  # stamps
UNSENT = "!"  # before the stamp of an entry that the other end never got, and so may not replace
DRAFT = ".perdure-draft-"
UNSHARED = frozenset({".venv", "node_modules", "__pycache__"})  # large, and of use only where they were made
MAX_ENTRIES = 100_000
MAX_FILE_BYTES = 256 * 2**20
BATCH_BYTES = 2**20
BATCH_PIECES = 500
TICK_S = 0.02  # two writes this close may leave the same times on a file

_FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_CANNOT_LIST = (FileNotFoundError, NotADirectoryError, PermissionError)  # the guest is root, and meets only two


class Clash(Exception):
    """The entry is no longer the one that the sender knew. `aside` names where the sender's version was put."""

    def __init__(self, aside: str = "") -> None:
        self.aside = aside


class Tree:
    def __init__(self, root: str, writer: str, hidden: Collection[str] = ()) -> None:
        """`writer` tells this tree's drafts from those of another session in the same workspace."""
        self.root = root
        self._draft = DRAFT + writer
        self._hidden = hidden

    def scan(self) -> dict[str, str]:
        """Every entry's stamp. An error is raised, not skipped: what is missing here is deleted at the other end."""
        found = {}
        folders = [""]
        while folders:
            folder = folders.pop()
            with suppress(*(_CANNOT_LIST if folder else ())):
                for entry in list(os.scandir(os.path.join(self.root, folder))):
                    if not is_unshared(entry.name) and (path := folder + entry.name) not in self._hidden:
                        with suppress(FileNotFoundError):
                            found[path] = _stamp(entry.stat(follow_symlinks=False))
                            if found[path] == FOLDER:
                                folders.append(path + "/")
            if len(found) > MAX_ENTRIES:
                raise OSError(errno.E2BIG, f"it has more than {MAX_ENTRIES:,} files")
        return found

    def batches(self, paths: Iterable[str]) -> Iterator[list[Piece]]:
        batch = []
        size = 0
        for path in paths:
            for piece in self._pieces(path):
                batch.append(piece)
                size += len(piece.get("data", ""))
                if size >= BATCH_BYTES or len(batch) >= BATCH_PIECES:
                    yield batch
                    batch = []
                    size = 0
        if batch:
            yield batch

    def land(self, piece: Piece, expected: str, *, keep_both: bool) -> str | None:
        """Make the entry what `piece` says, if its stamp is still `expected`. Its new stamp, once it is whole."""
        if piece["kind"] == "gone":
            return self._remove(piece["path"], expected)
        with self._parent(piece["path"], create=True) as (folder, name):
            if piece["kind"] == "folder":
                return _make_folder(folder, name, expected)
            try:
                self._write_draft(folder, piece, durable=keep_both and expected != ABSENT)
                return None if piece.get("more") else self._commit(folder, name, expected, keep_both)
            except (OSError, Clash):
                _unlink(folder, self._draft)
                raise

    def drop_draft(self, path: str) -> None:
        with suppress(OSError), self._parent(path) as (folder, _):
            _unlink(folder, self._draft)

    @contextmanager
    def _parent(self, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
        *names, last = path.split("/")
        folder = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in names:
                if create and _stamp_at(folder, name) == ABSENT:
                    os.mkdir(name, dir_fd=folder)
                outer, folder = folder, os.open(name, _FOLDER_FLAGS, dir_fd=folder)
                os.close(outer)
            yield folder, last
        finally:
            os.close(folder)

    def _pieces(self, path: str) -> Iterator[Piece]:
        """What cannot be sent has the kind "skipped", and says why."""
        head = {"path": path, "stamp": ABSENT}
        try:
            with self._parent(path) as (folder, name):
                about = os.stat(name, dir_fd=folder, follow_symlinks=False)
                head["stamp"] = _stamp(about)
                for rest in _contents(folder, name, about):
                    yield {**head, **rest}
        except OSError as error:
            gone = {"path": path, "stamp": ABSENT, "kind": "gone"}
            yield gone if error.errno in _NOT_THERE else {**head, **_skipped(head["stamp"], str(error.strerror))}

    def _remove(self, path: str, expected: str) -> str:
        try:
            with self._parent(path) as (folder, name):
                if (found := _stamp_at(folder, name)) not in (expected, ABSENT):
                    raise Clash
                (os.rmdir if found == FOLDER else os.unlink)(name, dir_fd=folder)
        except OSError as error:
            if error.errno == errno.ENOTEMPTY:  # it holds something that the sender never had
                return FOLDER
            if error.errno not in _NOT_THERE:
                raise
        return ABSENT

    def _write_draft(self, folder: int, piece: Piece, *, durable: bool) -> None:
        if not (offset := piece.get("offset", 0)):
            _unlink(folder, self._draft)
        if piece["kind"] == "link":
            return os.symlink(piece["target"], self._draft, dir_fd=folder)
        with open(self._draft, "r+b" if offset else "xb", opener=_opener(folder)) as file:
            if file.seek(0, os.SEEK_END) != offset:
                raise OSError(errno.EIO, "a part of it went missing")
            file.write(base64.b64decode(piece["data"]))
            file.flush()
            if not piece["more"]:
                os.chmod(file.fileno(), piece["mode"] & 0o777)
                os.utime(file.fileno(), ns=(piece["mtime"], piece["mtime"]))
                if durable:
                    os.fsync(file.fileno())
        return None

    def _commit(self, folder: int, name: str, expected: str, keep_both: bool) -> str:
        found = _stamp_at(folder, name)
        if found == expected == FOLDER:
            os.rmdir(name, dir_fd=folder)
        elif found not in (expected, ABSENT):
            digest = _digest(folder, self._draft)
            alike = size_of(found) == size_of(_stamp_at(folder, self._draft)) and digest == _digest(folder, name)
            if alike:  # as after a copy that was cut off
                _unlink(folder, self._draft)
                return found
            aside = f"{os.fsdecode(os.fsencode(name)[:200])}.vm-{digest[:8]}" if keep_both else ""
            while aside and _stamp_at(folder, aside) != ABSENT and _digest(folder, aside) != digest:
                aside += "~"  # the user has edited the one that was set aside before
            if aside:
                os.rename(self._draft, aside, src_dir_fd=folder, dst_dir_fd=folder)
            raise Clash(aside)
        os.rename(self._draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        return _stamp_at(folder, name)


def is_unshared(name: str) -> bool:
    return name in UNSHARED or name.startswith(DRAFT)


def changed(now: dict[str, str], before: dict[str, str]) -> list[str]:
    """In the order to apply them: what is gone from the inside out, then the rest from the outside in."""
    gone = sorted((path for path, stamp in before.items() if stamp != ABSENT and path not in now), reverse=True)
    return gone + sorted(path for path, stamp in now.items() if before.get(path, ABSENT).lstrip(UNSENT) != stamp)


def size_of(stamp: str) -> int:
    return 0 if stamp in (ABSENT, FOLDER) else int(stamp.partition(":")[0])


def _stamp(about: os.stat_result) -> str:
    if stat.S_ISDIR(about.st_mode):
        return FOLDER
    return f"{about.st_size}:{about.st_mtime_ns:x}:{about.st_ctime_ns:x}:{about.st_ino:x}"


def _stamp_at(folder: int, name: str) -> str:
    try:
        return _stamp(os.stat(name, dir_fd=folder, follow_symlinks=False))
    except FileNotFoundError:
        return ABSENT


def _contents(folder: int, name: str, about: os.stat_result) -> Iterator[Piece]:
    if stat.S_ISDIR(about.st_mode):
        yield {"kind": "folder"}
    elif stat.S_ISLNK(about.st_mode):
        yield {"kind": "link", "target": os.readlink(name, dir_fd=folder)}
    elif not stat.S_ISREG(about.st_mode):
        yield _skipped(_stamp(about), "it is a pipe, socket or device")
    elif about.st_size > MAX_FILE_BYTES:
        yield _skipped(_stamp(about), f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
    else:
        if 0 <= time.time() - about.st_ctime < TICK_S:  # then any write that this read misses changes the stamp
            time.sleep(TICK_S)
        head = {"kind": "file", "mode": about.st_mode & 0o777, "mtime": max(0, about.st_mtime_ns)}
        with open(name, "rb", opener=_opener(folder)) as file:
            offset = 0
            more = True
            while more:
                data = file.read(min(BATCH_BYTES, about.st_size - offset))
                more = bool(data) and offset + len(data) < about.st_size
                yield {**head, "offset": offset, "data": packed(data), "more": more}
                offset += len(data)


def _skipped(stamp: str, why: str) -> Piece:
    return {"kind": "skipped", "stamp": UNSENT + stamp, "why": why}


def _make_folder(folder: int, name: str, expected: str) -> str:
    if (found := _stamp_at(folder, name)) != FOLDER:
        if found not in (expected, ABSENT):
            raise Clash
        _unlink(folder, name)
        os.mkdir(name, dir_fd=folder)
    return FOLDER


def _digest(folder: int, name: str) -> str:
    mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    digest = hashlib.sha256()
    digest.update(b"%o\0" % stat.S_IFMT(mode))
    if stat.S_ISLNK(mode):
        digest.update(os.fsencode(os.readlink(name, dir_fd=folder)))
    elif stat.S_ISREG(mode):
        with open(name, "rb", opener=_opener(folder)) as file:
            while data := file.read(BATCH_BYTES):
                digest.update(data)
    return digest.hexdigest()


def _opener(folder: int) -> Callable[[str, int], int]:
    return lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)


def _unlink(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
