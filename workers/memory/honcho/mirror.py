"""Mirrors finished turns to a Honcho server. Imported only when one is configured.

Honcho takes no idempotency key. So a doubt is recorded before each send and cleared after it, every message carries
its record's `seq`, and whoever finds a doubt, or no cursor at all, first asks the server what it has.

A message that the server refuses is replaced by a stand-in with the same id. That the server takes the stand-in shows
that the message was at fault, and also marks it as dealt with. If it refuses that too, nothing is skipped.
"""

import logging
import re
import sqlite3
import time
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from honcho import Honcho, HonchoError, Session  # type: ignore[import-untyped]
from honcho.api_types import MessageCreateParams  # type: ignore[import-untyped]

from ....protocol import settings
from ....protocol.errors import PerdureError
from ....protocol.messages.memory import Refused
from ....protocol.paths import Home
from ....protocol.session import records as r
from ....protocol.session.fold import active
from ..index import tail
from ..search.words import words
from .refusals import BATCH, MESSAGE_CHARACTERS, STAND_IN, escaped, is_refusal, reason_of

LATEST_REFUSED = 20
TIMEOUT_S = 30.0
SETTLE_S = 10.0  # how long a send that got no answer is given to show up before it is made again
AGENT = "perdure"
USER = "user"

_SCHEMA = """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS cursors (target TEXT, session TEXT, progress BLOB, PRIMARY KEY (target, session));
CREATE TABLE IF NOT EXISTS refused (target, session, seq, turn, reason, PRIMARY KEY (target, session, seq));"""
_NEEDED = r.Start | r.User | r.Steer | r.Reply | r.End | r.Rewind

log = logging.getLogger(__name__)


class Progress(msgspec.Struct):
    cursor: tail.Cursor | None = None  # never inside a turn
    sent: int = 0  # the `seq` up to which the server has everything
    doubt: float | None = 0.0  # when a send was begun or given up whose outcome is not known
    delegated: bool = False


class Unsettled(Exception):
    """The server may still be working on the last send."""


class News(NamedTuple):
    uid: str
    messages: list[tail.Said]
    cursor: tail.Cursor | None  # None if a turn is open


def peer_id(role: str, speaker: str | None) -> str:
    """A hash of the exact name keeps "Zoë", "Zoe" and "zoe" apart, and all of them from the two fixed peers."""
    if not speaker:
        return USER if role == "user" else AGENT
    readable = re.sub("[^a-z0-9-]", "", "-".join(words(speaker[:40])))
    return f"{readable.strip('-') or 'speaker'}-{sha256(speaker.encode()).hexdigest()[:16]}"


class Mirror:
    """For one thread. Its methods block, and raise whatever the SDK or the disk does."""

    def __init__(self, home: Home, server: settings.Honcho, settle_s: float = SETTLE_S) -> None:
        self._home = home
        self._settle_s = settle_s
        self._target = f"{server.base_url.rstrip('/')} {server.workspace}"
        # The SDK's own retries would repeat a send whose answer was lost.
        self._honcho = Honcho(
            server.api_key, base_url=server.base_url, workspace_id=server.workspace, timeout=TIMEOUT_S, max_retries=0
        )
        self._db = self._open()
        self.refused = self._read_refused()  # how many messages and the latest of them, for any thread

    def push(self, session: str) -> None:
        """Bring the server level with one session's log."""
        progress = self._load(session)
        if progress.cursor and tail.is_current(self._home, session, progress.cursor):
            return
        try:
            news = self._news(session, progress)
        except (PerdureError, FileNotFoundError):
            self._db.execute("DELETE FROM cursors WHERE target = ? AND session = ?", (self._target, session))
            self._forget_refused(session)
            return
        if news.messages and not progress.delegated:  # in a child session the "user" is a model
            self._send(session, news, progress)
            progress.sent = news.messages[-1].seq
            progress.doubt = None
        progress.cursor = news.cursor or progress.cursor or tail.Cursor(news.uid)
        self._save(session, progress)

    def _news(self, session: str, progress: Progress) -> News:
        records: list[r.AnyRecord] = []
        cursor = progress.cursor
        ended = False
        while not ended:
            piece = tail.read(self._home, session, cursor)
            if piece.from_start:
                records = []
                progress.cursor = None
                progress.sent = 0
                self._forget_refused(session)
                progress.doubt = progress.doubt or 0.0
            records += (record for record in piece.records if isinstance(record, _NEEDED))
            cursor = piece.cursor
            ended = bool(piece.cursor.stamp)
        assert cursor
        if records and isinstance(records[0], r.Start):
            progress.delegated = records[0].parent is not None
        done = {record.turn for record in records if isinstance(record, r.End) and record.outcome == "done"}
        fresh = (record for record in active(records) if record.turn in done and record.seq > progress.sent)
        is_open = bool(records) and not isinstance(records[-1], r.Start | r.End | r.Rewind)
        return News(cursor.uid, list(filter(None, map(tail.said, fresh))), None if is_open else cursor)

    def _send(self, session: str, news: News, progress: Progress) -> None:
        speakers = {peer_id(message.role, message.speaker): message.speaker for message in news.messages}
        for peer, speaker in speakers.items():
            self._honcho.peer(peer, metadata={"name": speaker.replace("\0", "")} if speaker else None)
        remote = self._honcho.session(f"{session}-{re.sub('[^A-Za-z0-9]', '', news.uid)}", peers=list(speakers))
        parts = [part for message in news.messages for part in _parts(message)]
        if progress.doubt is not None:
            parts = self._absent(session, remote, parts, progress.doubt)
        progress.cursor = progress.cursor or tail.Cursor(news.uid)
        for start in range(0, len(parts), BATCH):
            self._send_batch(session, remote, parts[start : start + BATCH], progress)

    def _send_batch(self, session: str, remote: Session, batch: list[MessageCreateParams], progress: Progress) -> None:
        """One that is refused is halved until the message at fault stands alone."""
        try:
            self._add(session, remote, batch, progress)
        except HonchoError as error:
            if not is_refusal(error):
                raise
            if half := len(batch) // 2:
                self._send_batch(session, remote, batch[:half], progress)
                self._send_batch(session, remote, batch[half:], progress)
            else:
                metadata = batch[0].metadata | {"perdure_refused": error.status}
                stand_in = batch[0].model_copy(update={"content": STAND_IN, "metadata": metadata})
                self._add(session, remote, [stand_in], progress)
                self._note_refused(session, metadata, reason_of(error))

    def _add(self, session: str, remote: Session, batch: list[MessageCreateParams], progress: Progress) -> None:
        progress.doubt = time.time()
        self._save(session, progress)
        try:
            remote.add_messages(batch)
        except Exception:
            progress.doubt = time.time()
            self._save(session, progress)
            raise

    def _absent(
        self, session: str, remote: Session, parts: list[MessageCreateParams], doubt: float
    ) -> list[MessageCreateParams]:
        too_soon = 0 <= time.time() - doubt < self._settle_s
        there = set()
        for message in remote.messages(size=BATCH):
            there.add(str(message.metadata.get("perdure_id")))
            if status := message.metadata.get("perdure_refused"):  # a kill may have come before it was noted
                self._note_refused(session, message.metadata, f"HTTP {status}")
        absent = [part for part in parts if (part.metadata or {})["perdure_id"] not in there]
        if absent and too_soon:
            raise Unsettled("the outcome of the last send is not known yet")
        return absent

    def _note_refused(self, session: str, metadata: dict[str, Any], reason: str) -> None:
        seq = metadata["perdure_id"].partition(".")[0]
        row = self._target, session, seq, metadata["turn"], reason
        if self._db.execute("INSERT OR IGNORE INTO refused VALUES (?, ?, ?, ?, ?)", row).rowcount:
            where = {"session": session, "turn": metadata["turn"]}
            log.warning("Honcho refused a message, so it is left out there: %s", reason, extra=where)
            self.refused = self._read_refused()

    def _forget_refused(self, session: str) -> None:
        if self._db.execute("DELETE FROM refused WHERE target = ? AND session = ?", (self._target, session)).rowcount:
            self.refused = self._read_refused()

    def _read_refused(self) -> tuple[int, list[Refused]]:
        (count,) = self._db.execute("SELECT count(*) FROM refused WHERE target = ?", (self._target,)).fetchone()
        latest = "SELECT session, turn, reason FROM refused WHERE target = ? ORDER BY rowid DESC LIMIT ?"
        return count, [Refused(*row) for row in self._db.execute(latest, (self._target, LATEST_REFUSED))]

    def _load(self, session: str) -> Progress:
        select = "SELECT progress FROM cursors WHERE target = ? AND session = ?"
        row = self._db.execute(select, (self._target, session)).fetchone()
        try:
            return msgspec.msgpack.decode(row[0], type=Progress) if row else Progress()
        except msgspec.DecodeError:
            return Progress()

    def _save(self, session: str, progress: Progress) -> None:
        row = self._target, session, msgspec.msgpack.encode(progress)
        self._db.execute("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?)", row)

    def _open(self) -> sqlite3.Connection:
        """Damaged cursors are thrown away: the server itself can say what it has."""
        path = self._home.memory / "honcho.db"
        db = sqlite3.connect(path, isolation_level=None)
        try:
            db.executescript(_SCHEMA)
            if db.execute("PRAGMA quick_check").fetchone() == ("ok",):
                return db
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:
            pass
        db.close()
        path.unlink()
        return self._open()


def _parts(message: tail.Said) -> list[MessageCreateParams]:
    text = escaped(message.text)
    return [
        MessageCreateParams(
            content=content,
            peer_id=peer_id(message.role, message.speaker),
            created_at=datetime.fromtimestamp(message.time, UTC),
            metadata={"perdure_id": f"{message.seq}.{start // MESSAGE_CHARACTERS}", "turn": message.turn},
        )
        for start in range(0, len(text), MESSAGE_CHARACTERS)
        if (content := text[start : start + MESSAGE_CHARACTERS]).strip()
    ]
