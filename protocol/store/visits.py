"""The proxy's record of hosts, one file for each session that owns a machine. Only the proxy writes it.

A visit is entered before its connection is answered, so the result of a call can always name it. The file is not
synced: the log keeps what results have named, and this adds only what jobs and servers did between calls.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from ..messages.visits import Outcome, Visit
from ..paths import Home, check_name

MAX_VISITS = 1000
OTHERS = "other hosts"  # stands for all beyond those

_writing = threading.Lock()


def read(home: Home, uid: str, since: float = 0.0) -> list[Visit]:
    try:
        visits = msgspec.json.decode(_path(home, uid).read_bytes(), type=list[Visit])
    except (OSError, ValueError):
        return []
    return [visit for visit in visits if visit.last >= since]


def enter(home: Home, uid: str, host: str, outcome: Outcome, why: str = "") -> Visit:
    """A full disk stops no download."""
    with _writing:
        visits = {(visit.host, visit.outcome): visit for visit in read(home, uid)}
        if len(visits) >= MAX_VISITS and (host, outcome) not in visits:
            host = OTHERS
        visit = visits[host, outcome] = Visit(host, outcome, why, time.time())
        path = _path(home, uid)
        with suppress(OSError):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            (draft := path.with_suffix(".draft")).write_bytes(msgspec.json.encode(list(visits.values())))
            draft.rename(path)
    return visit


def forget(home: Home, uid: str) -> None:
    with suppress(OSError):
        _path(home, uid).unlink()


def _path(home: Home, uid: str) -> Path:
    return home.machines / "hosts" / f"{check_name(uid, 'uid')}.json"
