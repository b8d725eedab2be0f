"""Which sessions have work left, known without reading a log: each has a file in `sessions/.open/`.

It is named for the session, or `<session>.parked` once its turn has been parked for a moment. That one says until
when, so a new loop need not open the session before then. Where both exist, the first holds.
"""

from pathlib import Path
from typing import NamedTuple

import msgspec

from ..messages.loop import OpenTurn
from ..paths import Home, is_name
from ..session.records import Awaited, Park
from ..session.tools import Delegate, Wait
from .disk import Disk, LocalDisk

PARKED = ".parked"

_DOING: dict[Awaited, str] = {
    "time": f"tool {Wait.tool_name}",
    "job": f"tool {Wait.tool_name}",
    "child": f"tool {Delegate.tool_name}",
    "permission": "permission",
    "model": "retry",
    "key": "retry",
    "login": "retry",
}


class Parked(msgspec.Struct, frozen=True, gc=False):
    park: Park
    began: float  # its turn
    queued: int  # prompts behind it
    # When it is due by the monotonic clock, which every process of one boot shares, and which nobody sets back.
    boot: str = ""
    due: float = 0.0
    seq: int = 0  # of the log's last record when this was written

    def as_open_turn(self, session: str) -> OpenTurn:
        return OpenTurn(session, self.park.turn, self.began, _DOING[self.park.awaits], self.park, self.queued)


class Marked(NamedTuple):
    running: list[str]
    parked: list[str]
    strays: list[str]  # names that mark nothing, such as a draft that a crash left


_decode = msgspec.json.Decoder(Parked).decode


def marked(home: Home, disk: Disk | None = None) -> Marked:
    names = dict.fromkeys((disk or LocalDisk()).names(home.open_turns))
    found = Marked([], [], [])
    for name in names:
        id = name.removesuffix(PARKED)
        if not is_name(id):
            found.strays.append(name)
        elif id == name:
            found.running.append(id)
        elif id not in names:
            found.parked.append(id)
    return found


def sessions(home: Home) -> list[str]:
    """Those with an open turn or a queued prompt."""
    found = marked(home)
    return sorted([*found.running, *found.parked])


def parked_path(home: Home, session: str) -> Path:
    return home.open_turns / f"{session}{PARKED}"


def read_parked(home: Home, session: str, disk: Disk | None = None) -> Parked | None:
    """None if it is missing or illegible. The session's log has the truth."""
    try:
        return _decode((disk or LocalDisk()).read(parked_path(home, session)))
    except (OSError, ValueError):
        return None
