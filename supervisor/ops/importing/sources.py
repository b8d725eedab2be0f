"""The two kinds of source, each read as rows of fields. Nothing here knows what a message means."""

import json
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ....protocol.errors import PerdureError
from ....protocol.text import decode_saved

LOCK_WAIT_S = 1.0
COPY_ATTEMPTS = 5

_SQLITE = b"SQLite format 3\0"
_WAL_AT = 18
_WAL = b"\x02"
_HERMES_PARTS = "\0json:"  # how Hermes marks content that is a list of parts
_FORM = 'Each line must be one JSON object, such as {"session": "a", "role": "user", "content": "Hello"}.'


class Row(NamedTuple):
    where: str  # for an error: "chat.jsonl, line 3"
    fields: dict[str, Any]


def bad_source(where: str, why: str, hint: str = "") -> PerdureError:
    return PerdureError("invalid_request", f"{where}: {why}.", f"Nothing was imported. {hint}".strip())


def rows_of(path: Path) -> Iterator[Row]:
    """The kind is told by the content, not the name. `-` is stdin."""
    if str(path) == "-":
        return _json_rows("stdin", sys.stdin.buffer.read())
    if path.is_dir() and (path / "state.db").is_file():
        path /= "state.db"
    try:
        with open(path, "rb") as file:
            head = file.read(_WAL_AT + 1)
            if not head.startswith(_SQLITE):
                return _json_rows(str(path), head + file.read())
        return iter(_hermes_rows(path.resolve(), wal=head[_WAL_AT:] == _WAL))
    except OSError as error:
        hint = "Name a Hermes state.db or a JSON Lines file."
        raise bad_source(str(path), f"it cannot be read: {error.strerror}", hint) from error
    except sqlite3.Error as error:
        raise bad_source(str(path), f"the database cannot be read: {error}") from error


def _json_rows(name: str, data: bytes) -> Iterator[Row]:
    lines = [line.strip(" \t\0\x1a\xa0\ufeff") for line in decode_saved(data).split("\n")]
    lines = ["" if line.startswith(("#", "//", "```")) else line for line in lines]  # no JSON starts so
    for where, value in _values(name, lines):
        for place, item in enumerate(value if isinstance(value, list) else [value], 1):
            yield from _unfold(f"{where}, item {place}" if isinstance(value, list) else where, item)


def _values(name: str, lines: list[str]) -> Iterator[tuple[str, Any]]:
    """Each JSON value with its first line. Usually that is its only line, but an editor may have spread it out."""
    text = "\n".join(lines)
    decoder = json.JSONDecoder(strict=False)
    at = 0
    number = 1
    while at < len(text):
        end = at + 1
        if text[at] not in " \t\n,":
            try:
                value, end = decoder.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                why = error.msg if isinstance(error, json.JSONDecodeError) else "too deep or too long"
                raise bad_source(f"{name}, line {number}", f"this is not valid JSON ({why})", _FORM) from None
            yield f"{name}, line {number}", value
        at, number = end, number + text.count("\n", at, end)


def _unfold(where: str, value: Any) -> Iterator[Row]:
    """A message, or a whole session with its `messages`, as `hermes sessions export` writes it."""
    fields = _fields(where, value)
    if "role" in fields or not isinstance(fields.get("messages"), list):
        yield Row(where, fields)
        return
    if "revision" in fields:
        raise bad_source(where, "this is a transcript, which leaves things out", "Export with --format jsonl.")
    session = {"session": fields.get("session") or fields.get("id"), "title": fields.get("title")}
    for place, message in enumerate(fields["messages"], 1):
        yield Row(f"{where}, message {place}", _fields(f"{where}, message {place}", message) | session)


def _fields(where: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise bad_source(where, "this is not a JSON object", _FORM)
    return {name.strip().lower(): field for name, field in value.items()}


def _hermes_rows(path: Path, *, wal: bool) -> list[Row]:
    """Read in place where that leaves no trace, and otherwise from a copy.

    Even a read-only connection creates the side files of a WAL database that lacks them, and cannot pass a lock.
    """
    if not wal or Path(f"{path}-shm").exists():
        with suppress(sqlite3.OperationalError):
            return _query(str(path), f"{path.as_uri()}?mode=ro")
    for _ in range(COPY_ATTEMPTS):
        with TemporaryDirectory(prefix="perdure-import-") as folder, suppress(FileNotFoundError):
            before = _versions(path)
            for suffix in before:
                shutil.copyfile(f"{path}{suffix}", f"{folder}/copy{suffix}")
            if _versions(path) == before:
                return _query(str(path), Path(folder, "copy").as_uri())
    raise bad_source(str(path), "the database is locked and keeps changing", "Stop its writer for a moment.")


def _versions(path: Path) -> dict[str, tuple[int, int]]:
    files = {suffix: file for suffix in ("", "-wal", "-journal") if (file := Path(f"{path}{suffix}")).exists()}
    return {suffix: (file.stat().st_mtime_ns, file.stat().st_size) for suffix, file in files.items()}


def _query(name: str, uri: str) -> list[Row]:
    with closing(sqlite3.connect(uri, uri=True, timeout=LOCK_WAIT_S)) as db:
        db.text_factory = lambda data: data.decode(errors="replace")
        db.execute("begin")  # one snapshot for both tables
        columns = _columns(db, "messages")
        if missing := [column for column in ("session_id", "role", "content") if column not in columns]:
            why = f"its table `messages` has no {' or '.join(missing)}" if columns else "it has no table `messages`"
            raise bad_source(name, f"this is not a Hermes state.db: {why}")
        titled = {"id", "title"} <= set(_columns(db, "sessions"))
        titles = dict(db.execute("select id, title from sessions")) if titled else {}
        order = "id" if "id" in columns else "rowid"  # as Hermes does, since its clock can step back
        found = db.execute(f"select {order}, * from messages order by {order}")
        rows = [Row(f"{name}, message {id}", dict(zip(columns, values, strict=True))) for id, *values in found]
    for _, fields in rows:
        fields["title"] = titles.get(fields["session_id"])
        if isinstance(content := fields["content"], str) and content.startswith(_HERMES_PARTS):
            with suppress(ValueError, RecursionError):
                fields["content"] = json.loads(content.removeprefix(_HERMES_PARTS))
    return rows


def _columns(db: sqlite3.Connection, table: str) -> list[str]:
    return [name.lower() for (name,) in db.execute("select name from pragma_table_info(?)", (table,))]
