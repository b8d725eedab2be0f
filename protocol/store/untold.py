"""Which records a channel has yet to hear of, known without reading a log.

Each has a mark: an empty file `sessions/.untold/<channel>/<kind>.<name>.<seq>`. A backup leaves them out.
"""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from ..paths import Home, is_name
from .disk import Disk, LocalDisk

_MARK = re.compile(r"(session|routine)\.([\w-]+)\.([1-9][0-9]{0,15})", re.ASCII)


class Mark(NamedTuple):
    """The place of a record in the log of a session or of a routine."""

    kind: Literal["session", "routine"]
    name: str
    seq: int

    def __str__(self) -> str:
        return f"{self.kind}.{self.name}.{self.seq}"


def parse(text: str) -> Mark | None:
    found = _MARK.fullmatch(text)
    return found and Mark("session" if found[1] == "session" else "routine", found[2], int(found[3]))


def path_of(home: Home, channel: str, mark: Mark) -> Path:
    return home.untold / channel / str(mark)


def channels(home: Home, disk: Disk | None = None) -> list[str]:
    return list(filter(is_name, (disk or LocalDisk()).names(home.untold)))


def marks(home: Home, channel: str, disk: Disk | None = None) -> list[Mark]:
    """Each log's in order, and a routine's after those of its runs."""
    found = filter(None, map(parse, (disk or LocalDisk()).names(home.untold / channel)))
    return sorted(found, key=lambda mark: (mark.kind == "routine", mark))


def sessions(home: Home, disk: Disk | None = None) -> set[str]:
    """Those that have something to tell any channel."""
    return {mark.name for one in channels(home, disk) for mark in marks(home, one, disk) if mark.kind == "session"}
