"""One activity file, from its `start` to its `end`. Everything here blocks, and may raise OSError.

A session's bookmark, in `machines/bookmarks/`, says how far its logs had been recorded when its newest file was opened
or closed. The rest is read back from the file itself, so no kill can put the two out of step.
"""

import heapq
import os
import platform
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from ....protocol.errors import PerdureError
from ....protocol.messages.visits import facts_of
from ....protocol.messages.vm import Owner
from ....protocol.paths import Home, check_name
from ....protocol.store import visits
from ....protocol.text import clip, escape_line_breaks
from .tail import MAX_FIELD_CHARACTERS, Line, Tail

SHORT_ID = 12


class Bookmark(Struct):
    owner: Owner
    files: list[str] = []
    since: float = 0.0  # when the last of them starts
    seqs: dict[str, int] = {}  # by session: the owner's, and its children's
    segments: dict[str, int] = {}
    lost: set[str] = set()  # calls that were recorded as unknown when their machine ended, ahead of their results


class _Written(Struct):
    kind: str
    by: str = ""
    seq: int = 0
    call: str = ""


def unfinished(home: Home) -> list[Owner]:
    """Those whose file has no `end` yet."""
    return [mark.owner for path in (home.machines / "bookmarks").glob("*.open") if (mark := _load(path))]


class Recording:
    def __init__(self, home: Home, owner: Owner) -> None:
        self._home = home
        self._folder = home.machines / "activity"
        self._closed_mark = home.machines / "bookmarks" / f"{check_name(owner.uid, 'uid')}.json"
        self._open_mark = self._closed_mark.with_suffix(".open")
        self._mark = _load(self._open_mark) or _load(self._closed_mark) or Bookmark(owner)
        self._mark.owner = owner if owner.chat else self._mark.owner
        self._tails: dict[str, Tail] = {}
        self.is_open = self._open_mark.exists() and self._resume()

    def catch_up(self, session: str, backend: str, running: bool) -> None:
        """A file is started by a running machine, or by a call that needed none."""
        if not self.is_open:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lines = self._read(session)
        if not self.is_open and (running or any("call" in line for line in lines)):
            lines = self._start(lines, backend)
        if self.is_open:
            self._append(lines)

    def end(self, why: str) -> None:
        if not self.is_open:
            return
        owner = self._mark.owner.session
        lines = self._read(owner)
        lost = [line for tail in self._tails.values() for line in tail.in_flight()]
        lost = [line | {"time": time.time()} for line in lost if line["call"] not in self._mark.lost]
        last: Line = {"kind": "end", "time": time.time(), "outcome": self._tails[owner].outcome, "machine": why}
        last |= facts_of(visits.read(self._home, self._mark.owner.uid, self._mark.since), most=None)
        self._append([*lines, *lost, last])
        self._mark.lost |= {line["call"] for line in lost}
        for session in self._tails:
            self._advance(session)
        self._close()

    def erase(self) -> None:
        for path in (*(self._folder / name for name in self._mark.files), self._open_mark, self._closed_mark):
            path.unlink(missing_ok=True)
        self.is_open = False

    def _read(self, hinted: str) -> list[Line]:
        lines: list[Line] = []
        for session in (self._mark.owner.session, hinted):
            if session not in self._tails:
                place = self._mark.seqs.get(session, 0), self._mark.segments.get(session, 0)
                self._tails[session] = Tail(self._home, session, *place)
        # The owner is read first and sorted in by time, so a child's calls come before the `delegate` that they end.
        for session, tail in self._tails.items():
            if session in (self._mark.owner.session, hinted) or tail.outcome == "unfinished":
                with suppress(PerdureError):  # it was deleted, or the loop will report what is wrong with it
                    lines = _merge(lines, tail.read())
        return [line for line in lines if line.get("call") not in self._mark.lost]

    def _start(self, lines: list[Line], backend: str) -> list[Line]:
        """What was said in turns before the first call has nothing to do with this machine."""
        owner = self._mark.owner
        now = time.time()
        prompt = self._tails[owner.session].prompt
        while lines and prompt and "call" not in lines[0] and lines[0]["time"] < prompt.time:
            stale = lines.pop(0)
            self._mark.seqs[stale["by"]] = stale["seq"]
        self._mark.since = min(now, lines[0]["time"]) if lines else now
        name = f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%S.%f}Z-{owner.session[:SHORT_ID]}.jsonl"
        self._mark.files.append(name)
        self._save()
        (self._folder / name).touch(mode=0o600)
        self.is_open = True
        start = {
            "kind": "start",
            "time": self._mark.since,
            "started": datetime.fromtimestamp(self._mark.since, UTC).isoformat(timespec="milliseconds"),
            "session": owner.session,
            "chat": owner.chat,
            "backend": backend,
            "os": platform.system(),
            "workspace": owner.workspace,
            "owner": (prompt and prompt.speaker) or os.environ.get("USER") or f"uid {os.getuid()}",
            "task": clip(prompt.content, MAX_FIELD_CHARACTERS) if prompt else "",
        }
        return [start, *lines]

    def _resume(self) -> bool:
        """Go on in the file that an earlier worker left open. If it has gone, a new one takes in all that it held."""
        try:
            with open(self._descriptor(os.O_RDWR), "r+b") as file:
                data = file.read()
                file.truncate(whole := data.rfind(b"\n") + 1)
        except (FileNotFoundError, IndexError):
            return False
        last = ""
        for text in data[:whole].split(b"\n"):
            with suppress(ValueError, RecursionError):
                line = msgspec.json.decode(text, type=_Written)
                last = line.kind
                if line.seq:
                    self._mark.seqs[line.by] = line.seq
                elif line.call:
                    self._mark.lost.add(line.call)
        if last == "end":
            self._close()
        return last not in ("", "end")

    def _advance(self, session: str) -> None:
        self._mark.seqs[session] = self._tails[session].seq
        self._mark.segments[session] = self._tails[session].segment

    def _append(self, lines: list[Line]) -> None:
        if lines:
            with open(self._descriptor(os.O_WRONLY | os.O_APPEND), "ab") as file:
                file.write(b"".join(_encode(line, self._mark.since) for line in lines))

    def _descriptor(self, flags: int) -> int:
        return os.open(self._folder / self._mark.files[-1], flags | os.O_NONBLOCK)

    def _save(self) -> None:
        self._open_mark.parent.mkdir(mode=0o700, exist_ok=True)
        (draft := self._open_mark.with_suffix(".new")).write_bytes(msgspec.json.encode(self._mark))
        draft.rename(self._open_mark)

    def _close(self) -> None:
        self._save()
        self._open_mark.rename(self._closed_mark)
        self.is_open = False


def _merge(one: list[Line], other: list[Line]) -> list[Line]:
    """By time, but never out of a log's own order, whatever the clock did."""
    return list(heapq.merge(other, one, key=lambda line: line["time"]))


def _encode(line: Line, since: float) -> bytes:
    record = {"kind": line["kind"], "at": round(max(0.0, line["time"] - since), 3)}
    data = msgspec.json.encode(record | {name: value for name, value in line.items() if name not in ("time", "at")})
    return escape_line_breaks(data) + b"\n"


def _load(path: Path) -> Bookmark | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Bookmark)
    except (OSError, ValueError):
        return None
