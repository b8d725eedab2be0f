"""The output of all of a stack's processes, merged in order: `logs/perdure.jsonl`, and `.1` and up behind it."""

import math
import os
import re
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from itertools import count, islice
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple, get_args

import msgspec
from msgspec import Meta, Struct

from ..errors import PerdureError
from ..messages.remarks import LEVELS, Event, Fields, Level
from ..paths import Home

FOLLOW_S = 0.1
_BLOCK_BYTES = 256 * 1024
_SECONDS = re.compile(rb'"time": ?([0-9]{1,12})')
_STORED_AS_IT_IS = re.compile(r"[ !#-\[\]-~]+")


class Line(Struct, frozen=True):
    time: Annotated[float, Meta(ge=0, le=1e11)]
    worker: str
    pid: int
    level: str
    text: str
    session: str | None = None
    turn: int | None = None
    routine: str | None = None
    event: str | None = None
    fields: Fields = {}


class Filter(Struct, frozen=True, kw_only=True):
    """Which lines are wanted. What is left empty allows any."""

    workers: Collection[str] = ()
    events: Collection[str] = ()
    session: str = ""
    routine: str = ""
    level: Level = "debug"  # or worse
    text: str = ""  # in any case
    since: float = -math.inf
    until: float = math.inf

    def __call__(self, line: Line) -> bool:
        # The supervisor begins what it says of a worker with the worker's name.
        subject = line.text.partition(" ")[0] if line.worker == "supervisor" else ""
        return (
            (not self.workers or line.worker in self.workers or subject in self.workers)
            and (not self.events or line.event in self.events)
            and self.session in ("", line.session)
            and self.routine in ("", line.routine)
            and self.since <= line.time <= self.until
            and line.level not in LEVELS[: LEVELS.index(self.level)]
            and (not self.text or self.text.lower() in f"{line.text}\n{line.session or ''}".lower())
        )

    def may_be_in(self, block: bytes) -> bool:
        """Decoding takes most of a search's time, so the bytes rule out what they can."""
        levels = LEVELS[LEVELS.index(self.level) :] if self.level not in ("debug", "info") else ()
        choices = self.workers, self.events, levels, [self.session], [self.routine]
        if not all(any(name.encode(errors="replace") in block for name in names) for names in choices if names):
            return False
        if _STORED_AS_IT_IS.fullmatch(self.text) and self.text.lower().encode() not in block.lower():
            return False
        if self.since == -math.inf and self.until == math.inf:
            return True
        return any(self.since - 1 <= int(seconds) <= self.until for seconds in set(_SECONDS.findall(block)))


class Place(NamedTuple):
    """Between two lines. It holds through rotations."""

    inode: int
    offset: int


class Page(NamedTuple):
    lines: list[Line]  # oldest first
    earlier: Place | None  # before which more are wanted
    end: Place  # of the whole log


Wanted = Callable[[Line], bool]

_decode = msgspec.json.Decoder(Line).decode


def path(home: Home, age: int = 0) -> Path:
    return home.logs / (f"perdure.jsonl.{age}" if age else "perdure.jsonl")


def events_named(typed: str) -> list[str]:
    """From such as "turn_ended,retry"."""
    names = [name.strip().lower().replace("-", "_") for name in typed.split(",") if name.strip()]
    for name in names:
        if name not in get_args(Event):
            from ..settings.schema import nearest

            hint = f"Did you mean {nearest(name[:80], get_args(Event))!r}?"
            raise PerdureError("invalid_request", f"There is no event {name[:80]!r}.", hint)
    return names


def read(
    home: Home, wanted: Wanted = lambda line: True, last: int | None = None, *, follow: bool = False
) -> Iterator[Line]:
    """The wanted lines, or the `last` so many of them, oldest first. With `follow`, then each new one, for ever."""
    with ExitStack() as stack:
        files = {stack.enter_context(file): _end_of_last_line(file) for file in _open_all(home)}
        if last is None:
            for file, end in reversed(files.items()):
                yield from _forwards(file, 0, end, wanted)
        else:
            found = (line for file, end in files.items() for _, line in _backwards(file, 0, end, wanted))
            yield from reversed(list(islice(found, last)))
        if follow:
            newest, end = next(iter(files.items()), (None, 0))
            yield from _follow(home, newest, end, wanted)


def page(home: Home, wanted: Wanted, limit: int, *, after: Place | None = None, before: Place | None = None) -> Page:
    """The last wanted lines between two places, for a reader that holds no file open."""
    with ExitStack() as stack:
        files = {stack.enter_context(file): _end_of_last_line(file) for file in _open_all(home)}
        found = list(islice(_between(files, after, before, wanted), limit + 1))
        end = next((Place(_inode(file), end) for file, end in files.items()), Place(0, 0))
    return Page([line for _, line in found[:limit]][::-1], found[limit][0] if len(found) > limit else None, end)


def _between(
    files: dict[BinaryIO, int], after: Place | None, before: Place | None, wanted: Wanted
) -> Iterator[tuple[Place, Line]]:
    """Newest first, each with the place where it ends."""
    for file, end in files.items():
        inode = _inode(file)
        if before and before.inode != inode:
            continue
        is_last = after is not None and after.inode == inode and after.offset <= end
        start = after.offset if after and is_last else 0
        for offset, line in _backwards(file, start, min(before.offset, end) if before else end, wanted):
            yield Place(inode, offset), line
        if is_last:
            return
        before = None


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


def _follow(home: Home, file: BinaryIO | None, offset: int, wanted: Wanted) -> Iterator[Line]:
    while True:
        # Looked for before the last read, so that nothing is written to `file` after it.
        newer = _newer_than(home, file)
        if file and (end := _end_of_last_line(file, offset)) > offset:
            yield from _forwards(file, offset, end, wanted)
            offset = end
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


def _forwards(file: BinaryIO, start: int, end: int, wanted: Wanted) -> Iterator[Line]:
    file.seek(start)
    while block := file.read(min(_BLOCK_BYTES, max(0, end - file.tell()))):
        block += b"" if block.endswith(b"\n") else file.readline()
        yield from (line for _, line in _parse(block, 0, wanted))


def _backwards(file: BinaryIO, start: int, end: int, wanted: Wanted) -> Iterator[tuple[int, Line]]:
    cut = b""  # the end of a line that begins in an earlier block
    while end > start:
        offset = file.seek(max(start, end - _BLOCK_BYTES))
        block = file.read(end - offset) + cut
        whole = 0 if offset == start else block.find(b"\n") + 1
        yield from reversed(_parse(block[whole:], offset + whole, wanted))
        cut = block[:whole]
        end = offset


def _end_of_last_line(file: BinaryIO, after: int = 0) -> int:
    start = file.seek(max(after, os.fstat(file.fileno()).st_size - _BLOCK_BYTES))
    return start + file.read().rfind(b"\n") + 1


def _parse(block: bytes, offset: int, wanted: Wanted) -> list[tuple[int, Line]]:
    """Each wanted line, with the offset of its end."""
    if isinstance(wanted, Filter) and not wanted.may_be_in(block):
        return []
    found = []
    for text in block.split(b"\n"):
        offset += len(text) + 1
        try:
            line = _decode(text)
        except (ValueError, RecursionError):  # cut short by a full disk or a kill
            continue
        if wanted(line):
            found.append((offset, line))
    return found


def _inode(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_ino
