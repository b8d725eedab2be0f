"""What a command has printed, as a terminal would leave it: without colours, and with each redrawn line only once.

It is cleaned before it is cut, or a progress bar would crowd out the one line that matters. A line that a carriage
return ends, and that does not look like progress, is kept with a visible `\\r`.
"""

from __future__ import annotations

import codecs
import hashlib
import os
import re
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any, Literal

KEPT_BYTES = 2 * 1024 * 1024  # of each end
MAX_ROWS = 100  # that a program can still go back to
MAX_SCREEN_CHARACTERS = 256 * 1024  # of those rows
MAX_PROGRESS_CHARACTERS = 1000
# What a watcher can be given.
WATCHED_LINES = 1000
WATCHED_CHARACTERS = 64 * 1024
WATCHED_LINE_CHARACTERS = 2000
MAX_SAVED = 32  # files of whole outputs

_CONTROL = re.compile(
    r"(\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]P_^][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|[\x1b\r\b\a])"
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]P_^][^\x07\x1b\n]{0,4096}\x1b?|[ -/]{0,4})\Z")
# Nothing, a share, a size, a bar or a spinner.
_PROGRESS = re.compile(r"^\s*$|\d ?%|\d/\d|\d ?[kKMG]i?B|[=#.]{3}|[\u2500-\u259f\u2800-\u28ff…]|(?:^|\s)[|/\\-]\s*$")
_MOVE = re.compile(r"\x1b\[(\d{0,6})([ABEFGJK])")


class Output:
    """One thread adds to it, and any may read."""

    def __init__(self) -> None:
        self.size = 0  # in bytes, as it was printed
        self._changed = threading.Condition()
        self._version = 0
        self._ending: dict[str, Any] | None = None
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._unfinished = ""  # the start of an escape sequence
        self._rows = [""]
        self._row = 0  # of the cursor
        self._cursor: Literal["at the end", "returned", "placed"] = "at the end"  # by a carriage return; by an escape
        self._wording = ""  # of the row that a carriage return last ended, without its numbers
        self._redrawn_from = sys.maxsize  # the first row that has changed since watchers were given it
        self._head = bytearray()  # these three are of the rows that have scrolled away
        self._tail = bytearray()
        self._dropped = 0
        self._lines: deque[str] = deque(maxlen=WATCHED_LINES)
        self._line_count = 0

    def add(self, data: bytes) -> None:
        with self._changed:
            self.size += len(data)
            text = self._unfinished + self._decode(data, not data).replace("\0", "\ufffd")
            unfinished = _UNFINISHED.search(text, max(0, len(text) - 4200))
            self._unfinished = unfinished[0] if unfinished else ""
            text = text[: len(text) - len(self._unfinished)].replace("\r\n", "\n")
            has_controls = any(control in text for control in "\x1b\r\b\a")
            for place, piece in enumerate(_CONTROL.split(text) if has_controls else [text]):
                if place % 2:
                    self._obey(piece)
                elif piece:
                    self._write(piece)
            self._keep_within_bounds()
            self._announce()

    def close(self, **ending: Any) -> None:
        """Watchers are given `ending`. Only the first counts."""
        with self._changed:
            if self._ending is None:
                self._count(self._rows[self._redrawn_from : -1] + [self._rows[-1]] * bool(self._rows[-1]))
                self._ending = ending
                self._announce()

    def watch(self, line: int, version: int) -> dict[str, Any]:
        """The lines from the one with this number on, once the output is of another version or is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._version != version or self._ending is not None)
            lines: list[str] = []
            room = WATCHED_CHARACTERS
            for text in reversed(self._lines):
                room -= len(text) + 1
                if room < 0 or len(lines) >= self._line_count - line:
                    break
                lines.append(text)
            return {
                "first": self._line_count - len(lines),
                "lines": lines[::-1],
                "pending": _shortened(self._rows[-1]) if self._ending is None else "",
                "version": self._version,
                "ending": self._ending,
            }

    def text(self, room: int) -> str:
        """Its two ends, if it has more characters than `room`, and where the rest can be read."""
        if len(text := self.kept()) <= room:
            return text
        head = text[: room // 2]
        tail = text[-(room // 2) :]
        head = head[: head.rfind("\n", len(head) // 2) + 1 or len(head)]
        tail = tail[tail.find("\n", 0, len(tail) // 2) + 1 :]
        gap = f"{len(text[len(head) : -len(tail) or None].encode()) + self._dropped} bytes left out"
        if path := save(text):
            first = head.count("\n") + 1
            gap += f". They begin at line {first} of {path}, which has the output for read_file or grep"
        return head + ("" if head.endswith("\n") else "\n") + f"[... {gap} ...]\n{tail}"

    def kept(self) -> str:
        with self._changed:
            gap = b"\n[... %d bytes left out ...]\n" % self._dropped if self._dropped else b""
            return (self._head + gap + self._tail).decode("utf-8", "replace") + "\n".join(self._rows)

    def _announce(self) -> None:
        self._version += 1
        self._changed.notify_all()

    def _write(self, text: str) -> None:
        if self._cursor == "returned" and not text.startswith("\n") and not self._is_redrawn():
            self._cursor = "at the end"
            text = f"\\r\n{text}"
        pieces = text.split("\n")
        revisited = min(len(pieces), len(self._rows) - self._row)
        for step, piece in enumerate(pieces[:revisited]):
            if step:
                self._row += 1
                self._cursor = "placed"
            if piece:
                self._set_row(self._rows[self._row] + piece if self._cursor == "at the end" else piece)
                self._cursor = "at the end"
        if added := pieces[revisited:]:
            self._count([self._rows[-1], *added[:-1]])
            self._rows += added
            self._row = len(self._rows) - 1
            self._cursor = "at the end"

    def _is_redrawn(self) -> bool:
        """Whether a carriage return is to wipe out the row. It may also be data, as in a line of a CRLF file."""
        row = self._rows[self._row]
        if len(row) > MAX_PROGRESS_CHARACTERS:
            return False
        is_repeated = (wording := re.sub(r"[\d.,]+", "0", row)) == self._wording and re.search(r"[^\W\d]{3}", row)
        self._wording = wording
        return bool(is_repeated or self._row < len(self._rows) - 1 or _PROGRESS.search(row))

    def _set_row(self, text: str) -> None:
        self._rows[self._row] = text
        if self._row < len(self._rows) - 1:
            self._redrawn_from = min(self._redrawn_from, self._row)

    def _obey(self, control: str) -> None:
        move = _MOVE.fullmatch(control)
        kind = move[2] if move else control
        count = int(move[1] or 0) if move else 0
        if kind in ("A", "F"):
            self._row = max(0, self._row - (count or 1))
        elif kind in ("B", "E"):
            self._row = min(len(self._rows) - 1, self._row + (count or 1))
        elif kind == "\b":
            self._set_row(self._rows[self._row][:-1])
        elif kind == "J" and not count:
            del self._rows[self._row + 1 :]
        if kind in ("A", "B", "E", "F") or (kind == "G" and count <= 1):
            self._cursor = "placed"
        elif kind == "\r" and self._cursor == "at the end":
            self._cursor = "returned"
        elif (kind == "K" and count) or (kind in ("K", "J") and not count and self._cursor != "at the end"):
            self._set_row("")

    def _keep_within_bounds(self) -> None:
        if sum(map(len, self._rows[-2 * MAX_ROWS :])) > MAX_SCREEN_CHARACTERS:
            self._scroll(len(self._rows) - 1)
            if len(self._rows[0]) > MAX_SCREEN_CHARACTERS:
                self._keep(self._rows[0])
                self._rows = [""]
        elif len(self._rows) > 2 * MAX_ROWS:
            self._scroll(len(self._rows) - MAX_ROWS)

    def _count(self, lines: list[str]) -> None:
        self._line_count += len(lines)
        self._lines.extend(map(_shortened, lines[-WATCHED_LINES:]))

    def _scroll(self, rows: int) -> None:
        if rows:
            self._keep("\n".join(self._rows[:rows]) + "\n")
            del self._rows[:rows]
            self._row = max(0, self._row - rows)
            self._redrawn_from = self._redrawn_from - rows if self._redrawn_from >= rows else sys.maxsize

    def _keep(self, text: str) -> None:
        data = text.encode()
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        self._dropped += max(0, len(self._tail) - KEPT_BYTES)
        del self._tail[:-KEPT_BYTES]


def save(text: str) -> str:
    """The path of a file with this text, or "". Its name depends on the text alone, so equal results stay equal."""
    data = text.encode()
    folder = f"{os.environ.get('TMPDIR') or '/tmp'}/perdure-output-{os.getuid()}"
    path = f"{folder}/{hashlib.sha256(data).hexdigest()[:12]}.txt"
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        found = os.lstat(folder)
        if found.st_uid != os.getuid() or found.st_mode & 0o077:  # anybody can make that name in /tmp
            return ""
        with open(path, "wb") as file:
            file.write(data)
    except OSError:
        return ""
    with suppress(OSError):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime_ns)[:-MAX_SAVED]:
            os.unlink(entry)
    return path


def _shortened(line: str) -> str:
    return line if len(line) <= WATCHED_LINE_CHARACTERS else f"{line[:WATCHED_LINE_CHARACTERS]}…"
