"""Reading what a session's log has gained since a cursor, a bounded piece at a time."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ....protocol.paths import Home
from ....protocol.session import records as r
from ....protocol.store.codec import scan
from ....protocol.store.reader import Log

PIECE_BYTES = 256 * 1024  # and on to the end of the line
_MARK_BYTES = 18  # a line's checksum
_UID = re.compile(rb'"uid":"([^"]+)"')


class Cursor(Struct, frozen=True, array_like=True):
    """A place between two lines, with enough to tell whether the log that has the name now is the one that was read."""

    uid: str = ""
    segment: int = 0
    offset: int = 0
    mark: bytes = b""  # the bytes before `offset`: a writer whose sync failed takes lines back
    stamp: str = ""  # of the segment, if it was read to its end


class Piece(NamedTuple):
    records: list[r.AnyRecord]
    cursor: Cursor
    from_start: bool  # whatever was read under this name before no longer counts


class Said(NamedTuple):
    """A message of the conversation. Tool output is none: it is bulky, and anybody may have written it."""

    seq: int
    turn: int
    time: float
    role: str
    speaker: str | None
    text: str


def said(record: r.AnyRecord) -> Said | None:
    if isinstance(record, r.User | r.Steer):
        role = "user"
        text = record.content
    elif isinstance(record, r.Reply):
        role = "assistant"
        text = record.text
    else:
        return None
    return Said(record.seq, record.turn, record.time, role, record.speaker, text) if text.strip() else None


def is_current(home: Home, session: str, cursor: Cursor) -> bool:
    """Whether there is nothing more to read, by two system calls."""
    folder = f"{home.sessions}/{session}"
    try:
        stamp = _stamp(os.stat(f"{folder}/{cursor.segment}.jsonl"))
    except OSError:
        return False
    return stamp == cursor.stamp and not os.access(f"{folder}/{cursor.segment + 1}.jsonl", os.F_OK)


def read(home: Home, session: str, cursor: Cursor | None) -> Piece:
    """The next piece; it is the last if its cursor has a stamp. Raises `no_such_session` or OSError."""
    log = Log(home, session)
    uid = _uid(log.path(log.segments[0]))
    from_start = False
    if cursor is None or cursor.uid != uid or not _holds(log, cursor):
        cursor = Cursor(uid, log.segments[0])
        from_start = True
    with open(log.path(cursor.segment), "rb") as file:
        status = os.fstat(file.fileno())  # before the read, so that a line written meanwhile spoils the stamp
        file.seek(cursor.offset)
        data = file.read(PIECE_BYTES) + file.readline()
    found = scan(data, cursor.offset)
    mark = (cursor.mark + data[: found.end - cursor.offset][-_MARK_BYTES:])[-_MARK_BYTES:]
    later = [segment for segment in log.segments if segment > cursor.segment]
    if data and cursor.offset + len(data) < status.st_size:
        cursor = Cursor(uid, cursor.segment, found.end, mark)
    elif later:
        cursor = Cursor(uid, later[0])
    else:
        cursor = Cursor(uid, cursor.segment, found.end, mark, _stamp(status))
    return Piece([entry for entry in found.entries if not isinstance(entry, r.Damage)], cursor, from_start)


def _uid(first_segment: Path) -> str:
    with open(first_segment, "rb") as file:
        found = _UID.search(file.readline(512))
    return found[1].decode(errors="replace") if found else ""


def _holds(log: Log, cursor: Cursor) -> bool:
    if cursor.segment not in log.segments:
        return False
    with open(log.path(cursor.segment), "rb") as file:
        file.seek(cursor.offset - len(cursor.mark))
        return file.read(len(cursor.mark)) == cursor.mark


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"
