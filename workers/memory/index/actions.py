"""The commands that were run and the files that were changed, as the search index keeps them.

They have tables of their own, so that they move no word's rarity and part no message from its neighbours. A call is
entered when the model makes it, and its outcome is filled in when the result is read, which may be days later.
An action's id begins with its time. So FTS5 gives the latest first, and a span of days is a range of ids.
"""

import posixpath
import sqlite3
from typing import Literal, NamedTuple

from ....protocol.errors import PerdureError
from ....protocol.session import records as r
from ....protocol.session.tools import TOOLS, Kind, arguments_of
from ....protocol.text import clip
from ..search.words import tag, terms

Role = Literal["command", "file"]

MAX_CHARACTERS = 2000  # of a command, half from each end: what follows a long heredoc is a command too
PLACE_BITS = 24  # of an id, for the actions of one second
LAST_SECOND = 2 ** (62 - PLACE_BITS)
NO_RESULT = "no result yet"

SCHEMA = """
CREATE TABLE actions (
    id INTEGER PRIMARY KEY, session INT, turn INT, seq INT, place INT, time REAL, passage INT, role TEXT, text, terms,
    outcome TEXT, exit_code INT, job INT, undone INT DEFAULT 0
);
CREATE INDEX by_call ON actions (session, turn, seq, place);
CREATE INDEX by_job ON actions (session, job) WHERE job IS NOT NULL;
CREATE VIRTUAL TABLE action_postings USING fts5 (terms, content='', tokenize=ascii, detail=none, columnsize=0);
CREATE TRIGGER action_removal AFTER DELETE ON actions BEGIN
    INSERT INTO action_postings (action_postings, rowid, terms) VALUES ('delete', old.id, old.terms);
END;
"""

_ROLES: dict[Kind, Role] = {"execute": "command", "edit": "file"}
_NOT_OK = {"denied": "denied, so not done", "error": "failed", "cancelled": "cancelled", "unknown": "outcome unknown"}


def first_id_at(time: float) -> int:
    return int(min(max(0.0, time), LAST_SECOND)) << PLACE_BITS


def outcome_of(role: Role, result: r.Result) -> str:
    facts = result.facts
    code = facts.get("exit_code")
    if result.status != "ok":
        return _NOT_OK[result.status] + ("" if code is None else f", exit {code}")
    if not facts:  # an import calls every result ok unless its source says otherwise
        return "outcome not recorded"
    if code is not None:
        return f"failed, exit {code}" if code else "exit 0"
    if "job" in facts:
        return "started as a job, whose end was not seen" if facts.get("running") else "a job that gave no exit code"
    return "changed" if role == "file" else "started"


class ActionWriter(NamedTuple):
    """Takes in the records of one session."""

    db: sqlite3.Connection
    session: int
    workspace: str  # its tag
    folder: str  # its path, or "" if that is not known

    def take(self, record: r.AnyRecord, passage: int) -> None:
        """`passage` is the id of the last one before it."""
        match record:
            case r.Reply():
                self._add_calls(record, passage)
            case r.Result():
                self._settle(record)
            case r.Snapshot() if record.files:
                self._add_changes(record, passage)
            case r.Undone() if record.files:
                mark = "UPDATE actions SET undone = ? WHERE session = ? AND turn = ? AND role = 'file'"
                self.db.execute(mark, (not record.redo, self.session, record.undoes))
            case r.Rewind():
                self.db.execute("DELETE FROM actions WHERE session = ? AND turn > ?", (self.session, record.to_turn))
            case _:
                pass

    def _add_calls(self, reply: r.Reply, passage: int) -> None:
        for place, call in enumerate(reply.calls):
            if call.name not in TOOLS or not (role := _ROLES.get(TOOLS[call.name].kind)):
                continue
            try:
                subject, *_ = arguments_of(call).values()
            except PerdureError:  # so it was never run
                continue
            self._insert(reply, place, passage, role, subject, NO_RESULT)

    def _settle(self, result: r.Result) -> None:
        job = result.facts.get("job")
        own = "SELECT id, role FROM actions WHERE session = ? AND turn = ? AND seq = ? AND place = ?"
        found = self.db.execute(own, (self.session, result.turn, result.reply, result.index)).fetchone()
        if job and not found:  # a look at a job tells of the call that started it
            starter = "SELECT id, role FROM actions WHERE session = ? AND job = ? ORDER BY id DESC"
            found = self.db.execute(starter, (self.session, job)).fetchone()
        if found:
            row = outcome_of(found[1], result), result.facts.get("exit_code"), job, found[0]
            self.db.execute("UPDATE actions SET outcome = ?, exit_code = ?, job = ? WHERE id = ?", row)

    def _add_changes(self, snapshot: r.Snapshot, passage: int) -> None:
        """A file that a call of this turn has written is in the snapshot too, and is entered once."""
        written = "SELECT text FROM actions WHERE session = ? AND turn = ? AND outcome = 'changed'"
        known = {text for (text,) in self.db.execute(written, (self.session, snapshot.turn))}
        others = f", with {snapshot.unnamed:,} more files that the log does not name" if snapshot.unnamed else ""
        for place, file in enumerate(snapshot.files):
            if file.path not in known or file.change == "deleted":
                self._insert(snapshot, place, passage, "file", file.path, file.change + others)

    def _insert(self, record: r.AnyRecord, place: int, passage: int, role: Role, text: str, outcome: str) -> None:
        tags = [self.workspace, tag("k", role), tag("i", str(self.session))]
        if role == "file":
            whole = posixpath.normpath(text if text.startswith("~/") else posixpath.join(self.folder, text))
            text = whole.removeprefix(f"{self.folder}/") if self.folder else whole
            tags.append(tag("p", whole))
        half = MAX_CHARACTERS // 2
        found_by = " ".join([*tags, terms(text if len(text) <= MAX_CHARACTERS else f"{text[:half]} {text[-half:]}")])
        first = first_id_at(record.time)
        free = "SELECT coalesce(max(id) + 1, ?) FROM actions WHERE id BETWEEN ? AND ?"
        (id,) = self.db.execute(free, (first, first, first + (1 << PLACE_BITS) - 1)).fetchone()
        where = id, self.session, record.turn, record.seq, place, record.time, passage
        what = role, clip(text, MAX_CHARACTERS), found_by, outcome
        self.db.execute("INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, 0)", where + what)
        self.db.execute("INSERT INTO action_postings (rowid, terms) VALUES (?, ?)", (id, found_by))
