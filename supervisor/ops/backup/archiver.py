"""Reading a live home with no lock and no pause.

Perdure makes a thing durable before anything refers to it. So whatever refers is read first, and what it refers to
after: a log before its blobs, a parent before its child, routines before sessions, and those before facts.
"""

import gzip
import os
import re
import tarfile
import time
from contextlib import ExitStack, suppress
from pathlib import PurePosixPath
from typing import BinaryIO

import msgspec

from ....protocol.errors import PerdureError
from ....protocol.paths import Home, is_name
from ....protocol.store.codec import scan
from .archive import FORMAT, HEAD, PROFILES, ROOT, TAIL, Head, Summary, Tail
from .packer import Packer

LEFT_OUT = ("run", "logs", "lost+found")
DERIVED = ("index.db", "honcho.db")  # in memory/, each with SQLite's files beside it
# The rest of machines/ belongs to live machines, or can be made again.
MACHINE_RECORDS = ("bookmarks", "activity", "hosts")
MAX_LISTINGS = 5
COMPRESSION = 3
_SEGMENT = re.compile(r"(0|[1-9][0-9]*)\.jsonl")


def back_up(home: Home, output: BinaryIO) -> Summary:
    """Raises OSError only if `output` does."""
    if not (home.sessions.is_dir() or home.config.exists() or (home.root / PROFILES).is_dir()):
        raise PerdureError("no_home", f"There is no Perdure home in {home.root}.", "Check PERDURE_HOME and --profile.")
    now = time.time()
    withdrawn: list[str] = []
    with gzip.GzipFile("", "wb", COMPRESSION, output) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        packer = Packer(tar, home.root)
        head = Head(FORMAT, now, os.fsencode(home.root).decode(errors="replace"))
        packer.write(PurePosixPath(HEAD), msgspec.json.encode(head), now)
        _copy_home(packer, ROOT, withdrawn)
        packer.write(PurePosixPath(TAIL), msgspec.json.encode(Tail(packer.members, withdrawn)), now)
    return packer.summary


def _copy_home(packer: Packer, home: PurePosixPath, withdrawn: list[str]) -> None:
    for name in MACHINE_RECORDS:  # they are written from the logs, and must not be ahead of them
        packer.copy(home / "machines" / name)
    _copy_with_logs(packer, home / "channels", ".logs")
    _copy_with_logs(packer, home / "routines", ".runs")
    _copy_sessions(packer, home, withdrawn)
    packer.copy(home / "sessions" / ".spent")
    packer.copy(home / "machines" / "mcp")
    for name in packer.names(home / "memory"):
        if not name.startswith((".", *DERIVED)):
            packer.copy(home / "memory" / name)
    for name in packer.names(home):
        if name not in ("sessions", "machines", "memory", "routines", "channels", PROFILES, *LEFT_OUT):
            packer.copy(home / name)
    for name in filter(is_name, packer.names(home / PROFILES)):
        _copy_home(packer, home / PROFILES / name, withdrawn)


def _copy_with_logs(packer: Packer, folder: PurePosixPath, logs: str) -> None:
    for name in filter(is_name, packer.names(folder / logs)):
        _copy_log(packer, folder / logs / name)
    for name in packer.names(folder):
        if not name.startswith("."):
            packer.copy(folder / name)


def _copy_sessions(packer: Packer, home: PurePosixPath, withdrawn: list[str]) -> None:
    """Listed again, because a log that was read late may name a child that was made after the first listing."""
    seen: set[str] = set()
    for _ in range(MAX_LISTINGS):
        new = [session for session in packer.names(home / "sessions") if is_name(session) and session not in seen]
        seen.update(new)
        for session in new:
            if _copy_session(packer, home / "sessions" / session):
                packer.summary.sessions += 1
            else:
                withdrawn.append(str(home / "sessions" / session))
        if not new:
            return


def _copy_session(packer: Packer, folder: PurePosixPath) -> bool:
    """False if it was deleted meanwhile. A delete renames the folder first, and none ever comes back."""
    path = packer.path(folder)
    pinned = None
    with ExitStack() as held:
        with packer.reading(folder):
            pinned = os.open(path, os.O_RDONLY | os.O_DIRECTORY)  # so that no later folder gets its inode
            held.callback(os.close, pinned)
        if pinned is None:
            return False
        packer.copy(folder.parent / ".open" / folder.name)  # before the log, into which its text may move meanwhile
        _copy_log(packer, folder)
        for name in packer.names(folder):
            if not name.startswith(".") and not _SEGMENT.fullmatch(name):
                packer.copy(folder / name)
        with suppress(OSError):
            return os.path.samestat(os.fstat(pinned), os.stat(path))
    return False


def _copy_log(packer: Packer, folder: PurePosixPath) -> None:
    """Only the last segment can change, and only at its end."""
    numbers = [int(found[1]) for name in packer.names(folder) if (found := _SEGMENT.fullmatch(name))]
    last = folder / f"{max(numbers, default=0)}.jsonl"
    mtime = 0.0
    data = None
    with packer.reading(last):
        mtime, data = packer.path(last).stat().st_mtime, packer.path(last).read_bytes()
    if data is None:
        return
    for name in packer.names(folder):  # again, as a listing can miss a name that is added while it is made
        if (found := _SEGMENT.fullmatch(name)) and int(found[1]) < int(last.stem):
            packer.copy(folder / name)
    last_line = data.rfind(b"\n") + 1
    packer.write(last, data[: scan(data[last_line:], last_line).end], mtime)
