"""The search index: the logs' messages in SQLite, each session with the cursor that it was read up to.

A passage's id says where it stands: session, then sitting (a stretch of talk with no long pause), then place. So a
message's neighbours are id ± 1, a session is a range, and ranking needs no join. No id is used twice.
Commands and changed files are beside them, in the tables of actions.py.
"""

import logging
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ....protocol.errors import PerdureError
from ....protocol.paths import Home, is_name
from ....protocol.session import records as r
from ....protocol.session.fold import title_of
from ..search import words
from ..search.words import speaker_tag, tag
from . import actions, tail

VERSION = 100 * r.FORMAT + 3  # raise it with any change to the schema or to words.py
SITTING_BITS = 6
SESSION_BITS = 32
PAUSE_S = 3 * 3600
PASSAGE_CHARACTERS = 2000
PAGE = 200
CACHE_KIB = 256  # the system caches the file too, and gives that memory back when it is needed
ASKED = " §q "  # among a passage's terms, what comes before those of its questions

_SCHEMA = f"""
BEGIN;
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, workspace TEXT, folder TEXT, label TEXT,
    cursor BLOB, last_id INT, last_time REAL
);
CREATE TABLE passages (id INTEGER PRIMARY KEY, seq INT, turn INT, time REAL, role TEXT, speaker TEXT, terms, text);
CREATE INDEX by_time ON passages (time);
CREATE VIRTUAL TABLE postings USING fts5 (terms, content='', tokenize=ascii, detail=none, columnsize=0);
CREATE VIRTUAL TABLE vocabulary USING fts5vocab (postings, row);
CREATE TABLE vectors (number INTEGER PRIMARY KEY AUTOINCREMENT, id INT UNIQUE, vector BLOB);
CREATE TABLE unembedded (id INTEGER PRIMARY KEY);
CREATE TRIGGER removal AFTER DELETE ON passages BEGIN
    INSERT INTO postings (postings, rowid, terms) VALUES ('delete', old.id, old.terms);
    DELETE FROM vectors WHERE id = old.id;
    DELETE FROM unembedded WHERE id = old.id;
END;
{actions.SCHEMA}
PRAGMA user_version = {VERSION};
COMMIT;
"""

log = logging.getLogger(__name__)
_decode_cursor = msgspec.msgpack.Decoder(tail.Cursor).decode


def ids_of(number: int) -> tuple[int, int]:
    """The first and last id that a session's passages can have."""
    return number << SESSION_BITS, ((number + 1) << SESSION_BITS) - 1


def path(home: Home) -> Path:
    return home.memory / "index.db"


def discard(home: Home) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path(home)}{suffix}").unlink(missing_ok=True)


class Index:
    """For one thread. Changes last from the next `db.commit()`; a crash loses at most what the logs can give again."""

    def __init__(self, home: Home) -> None:
        self.home = home
        home.memory.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path(home), os.O_RDWR | os.O_CREAT, 0o600))
        self._inode = path(home).stat().st_ino
        self.db = sqlite3.connect(path(home))
        try:
            self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON")
            self.db.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
            version = self.value("PRAGMA user_version")
            self.is_new = version == 0
            if self.is_new:
                self.db.executescript(_SCHEMA)
            elif version != VERSION:
                raise sqlite3.DatabaseError(f"it is of version {version}, not {VERSION}")
        except sqlite3.Error:
            self.db.close()
            raise

    def value(self, sql: str, *parameters: object) -> int:
        return int(self.db.execute(sql, parameters).fetchone()[0])

    def check_present(self) -> None:
        """An open database goes on working when its file is deleted, and all that it gains would be lost."""
        if not path(self.home).exists() or path(self.home).stat().st_ino != self._inode:
            raise sqlite3.DatabaseError("its file is gone")

    def stale(self) -> Iterator[str | None]:
        """The sessions that differ from their logs, with a None for each that does not, so the caller can pause."""
        last = 0
        page = "SELECT number, name, cursor FROM sessions WHERE number > ? ORDER BY number LIMIT ?"
        while rows := self.db.execute(page, (last, PAGE)).fetchall():
            last = rows[-1][0]
            for _, name, cursor in rows:
                yield None if tail.is_current(self.home, name, _decode_cursor(cursor)) else name
        if not self.home.sessions.is_dir():
            return
        with os.scandir(self.home.sessions) as entries:
            for name in filter(is_name, (entry.name for entry in entries)):
                yield None if self.value("SELECT count(*) FROM sessions WHERE name = ?", name) else name

    def advance(self, session: str) -> bool:
        """Take in the next piece of a session's log, or drop the session if it is gone. True if more is left."""
        row = self.db.execute("SELECT number, cursor FROM sessions WHERE name = ?", (session,)).fetchone()
        try:
            piece = tail.read(self.home, session, _decode_cursor(row[1]) if row else None)
        except (PerdureError, OSError) as error:
            if not isinstance(error, PerdureError | FileNotFoundError):
                log.warning("The log cannot be read, so search leaves it out: %s", error, extra={"session": session})
            if row:
                self._drop(row[0])
            return False
        if row and piece.from_start:
            self._drop(row[0])
        self._take(self._add(session, piece.records) if piece.from_start else row[0], piece)
        return not piece.cursor.stamp

    def _drop(self, number: int) -> None:
        self.db.execute("DELETE FROM passages WHERE id BETWEEN ? AND ?", ids_of(number))
        self.db.execute("DELETE FROM actions WHERE session = ?", (number,))
        self.db.execute("DELETE FROM sessions WHERE number = ?", (number,))

    def _add(self, session: str, records: list[r.AnyRecord]) -> int:
        start = records[0].workspace if records and isinstance(records[0], r.Start) else ""
        workspace = os.path.realpath(start) if os.path.isabs(start) and "\0" not in start else ""
        row = session, tag("w", workspace), workspace, session.casefold()
        self.db.execute("INSERT INTO sessions (name, workspace, folder, label) VALUES (?, ?, ?, ?)", row)
        return self.value("SELECT last_insert_rowid()")

    def _take(self, number: int, piece: tail.Piece) -> None:
        place = "SELECT workspace, folder, coalesce(last_id, ?), last_time FROM sessions WHERE number = ?"
        workspace, folder, id, time = self.db.execute(place, (ids_of(number)[0] - 1, number)).fetchone()
        for record in piece.records:
            if label := _label(record):
                self.db.execute("UPDATE sessions SET label = label || ? WHERE number = ?", (label.casefold(), number))
            if isinstance(record, r.Rewind):
                undone = "DELETE FROM passages WHERE id BETWEEN ? AND ? AND turn > ?"
                self.db.execute(undone, (*ids_of(number), record.to_turn))
            elif message := tail.said(record):
                if time is not None and abs(message.time - time) > PAUSE_S:
                    id |= (1 << SITTING_BITS) - 1
                time = message.time
                for passage in _passages(message.text):
                    self._insert(id := id + 1, workspace, message, passage)
            elif isinstance(record, r.Change):
                folder = record.workspace or folder
            actions.ActionWriter(self.db, number, workspace, folder).take(record, id)
        moved = "UPDATE sessions SET cursor = ?, folder = ?, last_id = ?, last_time = ? WHERE number = ?"
        self.db.execute(moved, (msgspec.msgpack.encode(piece.cursor), folder, id, time, number))

    def _insert(self, id: int, workspace: str, message: tail.Said, passage: str) -> None:
        told, asked = words.split_questions(passage)
        tags = [workspace]
        if message.speaker:
            tags += speaker_tag(message.speaker), *(tag("n", word) for word in words.words(message.speaker[:100]))
        terms = f"{' '.join(tags)}\n{words.terms(told)}{ASKED}{words.terms(asked)}"
        self.db.execute("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (id, *message[:5], terms, passage))
        # Not by a trigger, which would make FTS5 write a segment for every row.
        self.db.execute("INSERT INTO postings (rowid, terms) VALUES (?, ?)", (id, terms))
        self.db.execute("INSERT INTO unembedded VALUES (?)", (id,))


def _label(record: r.AnyRecord) -> str:
    """What it adds to the words by which its session is known."""
    if isinstance(record, r.Start):
        return f" {record.title} {record.chat}".rstrip()
    return f" {title_of(record.content)}" if isinstance(record, r.User) and record.turn == 1 else ""


def _passages(text: str) -> Iterator[str]:
    """A long message in parts, cut between paragraphs or words where it has any."""
    start = 0
    while len(text) - start > PASSAGE_CHARACTERS:
        end = start + PASSAGE_CHARACTERS
        cuts = (text.rfind(gap, end - PASSAGE_CHARACTERS // 2, end) + 1 for gap in ("\n", " ", "。", ","))
        end = next(filter(None, cuts), end)
        yield text[start:end]
        start = end
    yield text[start:]
