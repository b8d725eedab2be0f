"""What must change in an unpacked home before a stack may start in it.

After a crash the log is the whole past, so a turn can go on. After a restore it is not: the turn went on after the
backup, and any call that it would make next may have run already. So it is cancelled, its open calls unknown.
"""

import os
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.paths import Home, is_name
from ....protocol.session import records as r
from ....protocol.session.fold import fold
from ....protocol.session.state import Turn
from ....protocol.store import codec, facts
from ....protocol.store.disk import LocalDisk, write_whole
from ....protocol.store.reader import Log, restore, session_ids
from ....protocol.store.writer import Writer
from .archive import PROFILES, WORKSPACES

UNKNOWN = (
    "The outcome of this call is unknown: the session was restored from a backup that was taken before its result. "
    "It may have taken effect, and so may later calls that this history lacks. Check before you repeat any."
)


class Settler:
    def __init__(self, taken: float, now: float) -> None:
        self.sessions, self.cancelled = 0, list[str]()
        self._taken, self._now, self._disk = taken, now, LocalDisk()

    def settle(self, home: Home, was: Path, will_be: Path, prefix: str = "") -> None:
        """`home` is the unpacked copy of the home at `was`, and is about to be moved to `will_be`."""
        old, new = was / WORKSPACES, will_be / WORKSPACES
        for log in _logs(home):
            self.sessions += 1
            if old != new:
                for segment in log.segments:
                    self._move_session(log.path(segment), old, new)
            if self._cancel_turn(home, log):
                self.cancelled.append(prefix + log.session)
        self._move_facts(home, Path(os.path.realpath(old)), Path(os.path.realpath(new)))
        for name in filter(is_name, self._disk.names(home.root / PROFILES)):
            place = Path(PROFILES, name)
            self.settle(Home(home.root / place), was / place, will_be / place, f"{prefix}{name}/")

    def _cancel_turn(self, home: Home, log: Log) -> bool:
        """The loop writes the ending, and so keeps the text that had streamed, which is in the turn's marker."""
        state, scans = log.since_checkpoint()
        turn = fold((entry for found in scans for entry in found.entries), state).open_turn
        if turn is None:
            self._disk.remove(home.open_turns / log.session)
            return False
        records = enumerate(self._endings(turn), state.seq + 1)
        dated = (replace(record, seq=seq, time=round(self._now, 3), turn=state.turns) for seq, record in records)
        with closing(Writer(log, scans[-1])) as writer:
            writer.append(b"".join(map(codec.encode, dated)))
        self._disk.make_folder(home.open_turns)
        self._disk.open(home.open_turns / log.session).close()
        self._disk.sync_folder(home.open_turns)
        self._disk.sync_folder(home.sessions)
        return True

    def _endings(self, turn: Turn) -> Iterator[r.AnyRecord]:
        taken = f"{datetime.fromtimestamp(self._taken, UTC):%Y-%m-%d %H:%M:%S} UTC"
        yield r.Notice(text=f"Restored from a backup of {taken}. What this turn did after that is not known.")
        if turn.reply:
            for index in range(turn.answered, len(turn.reply.calls)):
                yield r.Result(reply=turn.reply.seq, index=index, status="unknown", text=UNKNOWN)
        if not turn.cancelled:
            yield r.Cancel()

    def _move_session(self, segment: Path, old: Path, new: Path) -> None:
        """Otherwise a session whose workspace is in the home would go on working in the old home."""
        with segment.open("rb") as file:
            line = file.readline()
            if (moved := _moved_opener(next(iter(codec.scan(line).entries), None), old, new)) is None:
                return
            found = segment.stat()
            write_whole(self._disk, segment, codec.encode(moved) + file.read())
        os.utime(segment, ns=(found.st_atime_ns, found.st_mtime_ns))

    def _move_facts(self, home: Home, old: Path, new: Path) -> None:
        ledger = facts.read(home)
        moved = tuple(replace(fact, workspace=_moved(fact.workspace, old, new)) for fact in ledger.facts)
        if moved != ledger.facts:
            write_whole(self._disk, facts.path(home), ledger._replace(facts=moved).encode())


def _logs(home: Home) -> Iterator[Log]:
    for session in sorted(session_ids(home)):
        try:
            yield Log(home, session)
        except PerdureError:  # a folder with no log is kept as it was found
            continue


def _moved_opener(first: r.Entry | None, old: Path, new: Path) -> r.AnyRecord | None:
    """The first record of a segment with its workspace moved, or None if it can stay as it is."""
    state = restore(first)
    start = first if isinstance(first, r.Start) else state and state.start
    if not start or (moved := replace(start, workspace=_moved(start.workspace, old, new))) == start:
        return None
    if isinstance(first, r.Checkpoint):
        return replace(first, state=first.state | {"start": msgspec.to_builtins(moved, str_keys=True)})
    return moved


def _moved(workspace: str, old: Path, new: Path) -> str:
    return str(new / Path(workspace).relative_to(old)) if Path(workspace).is_relative_to(old) else workspace
