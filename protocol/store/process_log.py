"""The output of all of a stack's processes, merged in order: `logs/perdure.jsonl`, and `.1` and up behind it."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import count, islice
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from ..paths import Home

FOLLOW_S = 0.1
_BLOCK_BYTES = 256 * 1024


class Line(Struct, frozen=True):
    time: float
    worker: str
    pid: int
    level: str
    text: str
    session: str | None = None
    turn: int | None = None


_decode = msgspec.json.Decoder(Line).decode


def path(home: Home, age: int = 0) -> Path:
    return home.logs / (f"perdure.jsonl.{age}" if age else "perdure.jsonl")


def read(
    home: Home, wanted: Callable[[Line], bool] = lambda line: True, last: int | None = None, *, follow: bool = False
) -> Iterator[Line]:
    """The wanted lines, or the `last` so many of them, oldest first. With `follow`, then each new one, for ever."""
    with ExitStack() as stack:
        files = [stack.enter_context(file) for file in _open_all(home)]
        ends = [_end_of_last_line(file) for file in files]
        lines = (line for file, end in zip(files, ends, strict=True) for line in _backwards(file, end))
        yield from reversed(list(islice(filter(wanted, lines), last)))
        if follow:
            yield from filter(wanted, _follow(home, files[0] if files else None, ends[0] if files else 0))


def _open_all(home: Home) -> list[BinaryIO]:
    """Newest first, and each once even if they are rotated meanwhile."""
    files: dict[int, BinaryIO] = {}
    for age in count():
        try:
            file = path(home, age).open("rb")
        except (FileNotFoundError, NotADirectoryError):
            if age and not path(home, age + 1).exists():
                break
            continue
        if files.setdefault(_inode(file), file) is not file:
            file.close()
    return list(files.values())


def _follow(home: Home, file: BinaryIO | None, offset: int) -> Iterator[Line]:
    while True:
        # Looked for before the last read, so that nothing is written to `file` after it.
        newer = _newer_than(home, file)
        if file:
            file.seek(offset)
            data = file.read()
            offset += (whole := data.rfind(b"\n") + 1)
            yield from _parse(data[:whole].split(b"\n"))
        if newer:
            if file:
                file.close()
            file = newer
            offset = 0
        else:
            time.sleep(FOLLOW_S)


def _newer_than(home: Home, current: BinaryIO | None) -> BinaryIO | None:
    with suppress(OSError):
        if current and path(home).stat().st_ino == _inode(current):
            return None
    files = _open_all(home)
    inodes = [_inode(file) for file in files]
    place = inodes.index(_inode(current)) if current and _inode(current) in inodes else len(files)
    newer = files.pop(place - 1) if place else None
    for file in files:
        file.close()
    return newer


def _backwards(file: BinaryIO, end: int) -> Iterator[Line]:
    rest = b""
    while end > 0:
        start = file.seek(max(0, end - _BLOCK_BYTES))
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        yield from _parse(lines[::-1])
        end = start
    yield from _parse([rest])


def _end_of_last_line(file: BinaryIO) -> int:
    start = file.seek(max(0, os.fstat(file.fileno()).st_size - _BLOCK_BYTES))
    return start + file.read().rfind(b"\n") + 1


def _parse(lines: list[bytes]) -> Iterator[Line]:
    for line in lines:
        with suppress(ValueError):  # cut short by a full disk or a kill
            yield _decode(line)


def _inode(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_ino
