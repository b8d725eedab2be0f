"""What must change in an unpacked home before a stack may start: the work that it had open, and the paths into it.

No record is added here. The loop cancels those turns and pauses the routines, the transport drops what the channels had
yet to send, and the paths are changed in a copy that nothing has read yet.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.paths import Home, is_name
from ....protocol.session import records as r
from ....protocol.session.checkpoint import stored_state
from ....protocol.store import codec, facts, routine_file
from ....protocol.store.channel_log import ChannelLog, logged_channels
from ....protocol.store.disk import LocalDisk, write_whole
from ....protocol.store.reader import Log, session_ids
from ....protocol.store.restore_note import leave_note, leave_note_in
from ....protocol.store.routine_log import RoutineLog, logged_names
from .archive import PROFILES, WORKSPACES


class Relocation:
    def __init__(self, taken: float) -> None:
        self.sessions = 0
        self.cancelled: list[str] = []
        self.paused: list[str] = []
        self.channels: list[str] = []
        self._taken = taken
        self._disk = LocalDisk()

    def prepare(self, home: Home, was: Path, will_be: Path, prefix: str = "") -> None:
        """`home` is the unpacked copy of the home at `was`, and is about to be moved to `will_be`."""
        old = was / WORKSPACES
        new = will_be / WORKSPACES
        for log in _logs(home):
            self.sessions += 1
            if old != new:
                for segment in log.segments:
                    self._move_session(log.path(segment), old, new)
            if (state := log.state()).has_work:
                leave_note(self._disk, home, log.session, state.seq, self._taken)
                self.cancelled.append(prefix + log.session)
            else:
                self._disk.remove(home.open_turns / log.session)
        self._pause_routines(home, prefix)
        self._empty_channels(home, prefix)
        self._move_facts(home, Path(os.path.realpath(old)), Path(os.path.realpath(new)))
        for name in filter(is_name, self._disk.names(home.root / PROFILES)):
            place = Path(PROFILES, name)
            self.prepare(Home(home.root / place), was / place, will_be / place, f"{prefix}{name}/")

    def _pause_routines(self, home: Home, prefix: str) -> None:
        """A removed one gets its note too, for the runs that it still had."""
        self._disk.remove(home.routines_due)
        files = routine_file.names(home)
        for name in sorted({*files, *logged_names(home)}):
            log = RoutineLog(home, name)
            state = log.state()
            if name in files or state.has_runs:
                leave_note_in(self._disk, log.folder, state.seq, self._taken)
        self.paused += [prefix + name for name in sorted(files)]

    def _empty_channels(self, home: Home, prefix: str) -> None:
        for name in sorted(logged_channels(home)):
            log = ChannelLog(home, name)
            leave_note_in(self._disk, log.folder, log.read()[0].seq, self._taken)
            self.channels.append(prefix + name)

    def _move_session(self, segment: Path, old: Path, new: Path) -> None:
        """Otherwise a session whose workspace is in the home would go on working in the old home.

        A record would say it too, but would make every such session the newest, and only once a stack had run.
        """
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
    state = stored_state(first)
    start = first if isinstance(first, r.Start) else state and state.start
    if not start or (moved := replace(start, workspace=_moved(start.workspace, old, new))) == start:
        return None
    if isinstance(first, r.Checkpoint):
        return replace(first, state=first.state | {"start": msgspec.to_builtins(moved, str_keys=True)})
    return moved


def _moved(workspace: str, old: Path, new: Path) -> str:
    return str(new / Path(workspace).relative_to(old)) if Path(workspace).is_relative_to(old) else workspace
