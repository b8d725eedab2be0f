"""Checks a session's folder against what the loop promises of it. It only reads, so it is safe beside the writer.

What a crash leaves is no fault: an open last turn, a torn tail on the last segment. And damage is reported once,
without the faults that merely follow from it.
"""

from collections.abc import Iterator
from functools import cache
from hashlib import sha256

from msgspec import Struct

from ..errors import PerdureError
from ..paths import Home
from ..session import records as r
from ..session.checkpoint import checkpoint_of, stored_state
from ..session.fold import apply
from ..session.state import VERSION, State
from .codec import scan
from .disk import Disk, LocalDisk
from .reader import Log, session_ids

RESTORE = "Restore the file from a backup. Without one, the session goes on with the records that can be read."
UNOPENED = "Restore the file from a backup. Without one, export the session as jsonl and import it under a new id."
FORK = "Keep the file for a bug report. `perdure sessions fork` copies the conversation into a new session."
REFOLD = "Keep the file for a bug report. `perdure sessions fork` rebuilds the session from its records alone."
REPLACE = "Restore the blob from a backup. Without one, only this image or output is lost."


class Fault(Struct, frozen=True):
    session: str
    file: str
    offset: int
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.file}, offset {self.offset}: {self.message}\n  {self.remedy}"


def verify(home: Home, session: str, disk: Disk | None = None) -> list[Fault]:
    """Raises `no_such_session`; whatever else is wrong is a fault."""
    disk = disk or LocalDisk()
    if not (faults := _read(home, session, disk)):
        return []
    # A read that overlaps the writer's repair of a torn tail can see a line that never existed. It will not twice.
    again = set(_read(home, session, disk))
    return [fault for fault in faults if fault in again]


def verify_all(home: Home, disk: Disk | None = None) -> dict[str, list[Fault]]:
    """Each session with its faults, if any."""
    found = {}
    for session in sorted(session_ids(home, disk)):
        try:
            found[session] = verify(home, session, disk)
        except PerdureError:  # deleted meanwhile, unless it is a folder that lost its segments
            if (disk or LocalDisk()).names(folder := home.session(session)):
                remedy = "Restore the folder from a backup, or remove it."
                found[session] = [Fault(session, str(folder), 0, "the folder holds no segment", remedy)]
    return found


def _read(home: Home, session: str, disk: Disk) -> list[Fault]:
    try:
        return list(_Audit(Log(home, session, disk)).faults())
    except OSError as error:
        return [Fault(session, str(home.session(session)), 0, f"it cannot be read: {error.strerror}", RESTORE)]


class _Audit:
    """The files: segments, sequence, checkpoints and blobs."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._state = State()
        self._turns = _Turns()
        self._whole = True  # nothing was lost since the last checkpoint, so the next must equal our fold
        self._in_step = True  # nothing was lost since the last record, so the next must follow it
        self._blobs: set[str] = set()
        self._offsets = cache(self._find_offsets)

    def faults(self) -> Iterator[Fault]:
        for before, segment in zip([-1, *self._log.segments], self._log.segments, strict=False):
            if segment != before + 1:
                yield self._lost(before + 1, 0, "the segment is missing")
            try:
                yield from self._segment(segment)
            except PerdureError as error:
                if error.problem.type == "no_such_session":
                    raise
                remedy = error.problem.hint if error.problem.type == "newer_format" else RESTORE
                yield self._lost(segment, 0, error.problem.message, remedy)

    def _segment(self, segment: int) -> Iterator[Fault]:
        found = self._log.scan(segment)
        if not found.entries:
            yield self._lost(segment, 0, "the segment holds no record")
        for place, entry in enumerate(found.entries):
            if isinstance(entry, r.Damage):
                start_lost = segment == place == 0 and len(self._log.segments) == 1
                yield self._lost(segment, entry.offset, entry.reason, UNOPENED if start_lost else RESTORE)
            else:
                for message, remedy in self._record(entry, segment, first=place == 0):
                    yield self._fault(segment, self._offsets(segment).get(entry.seq, 0), message, remedy)
            apply(self._state, entry)
        if found.torn and found.entries and segment != self._log.segments[-1]:
            yield self._lost(segment, found.end, "the segment is cut inside a record, and is not the last")

    def _record(self, record: r.AnyRecord, segment: int, *, first: bool) -> Iterator[tuple[str, str]]:
        if first and self._in_step and record.seq != self._state.seq + 1:
            self._lose_track()
            yield f"record {record.seq} follows record {self._state.seq} of the segment before", RESTORE
        self._in_step = True
        opener = r.Checkpoint if segment else r.Start
        if first and not isinstance(record, opener):
            self._lose_track()
            yield f"the segment does not open with a {opener.__name__.lower()} record", RESTORE
        elif not first and isinstance(record, r.Start | r.Checkpoint if self._state.start else r.Checkpoint):
            yield f"record {record.seq} belongs at the head of a segment", FORK
        elif isinstance(record, r.Checkpoint):
            yield from self._checkpoint(record)
        yield from ((message, FORK) for message in self._turns.check(record, self._state))
        yield from ((message, REPLACE) for message in self._check_blobs(record))

    def _checkpoint(self, checkpoint: r.Checkpoint) -> Iterator[tuple[str, str]]:
        if (stored := stored_state(checkpoint)) is None:
            yield "the checkpoint's state cannot be read, so opening the session reads the segment before", REFOLD
            return
        if self._whole:
            if checkpoint.version != VERSION:
                return  # the loop passes it over too
            if differing := self._differences(stored, checkpoint):
                yield f"the checkpoint differs from a full fold in: {', '.join(differing)}", REFOLD
        self._state = stored  # as the loop went on
        self._whole = True

    def _differences(self, stored: State, checkpoint: r.Checkpoint) -> list[str]:
        folded = stored_state(checkpoint_of(self._state))
        assert folded
        apply(stored, checkpoint)
        apply(folded, checkpoint)
        return [name for name in State.__struct_fields__ if getattr(stored, name) != getattr(folded, name)]

    def _check_blobs(self, record: r.AnyRecord) -> Iterator[str]:
        names = {image.blob for image in getattr(record, "images", ())} | {getattr(record, "blob", "")}
        for name in sorted(names - self._blobs - {""}):
            self._blobs.add(name)
            try:
                if sha256(self._log.blob(name)).hexdigest() != name:
                    yield f"blobs/{name}, which record {record.seq} names, does not match its hash"
            except PerdureError as error:
                if error.problem.type == "no_such_session":
                    raise
                yield f"blobs/{name}, which record {record.seq} names, is missing or unreadable"

    def _find_offsets(self, segment: int) -> dict[int, int]:
        """Where each record starts. Only a fault needs to know."""
        offsets: dict[int, int] = {}
        offset = 0
        for line in self._log.disk.read(self._log.path(segment)).split(b"\n"):
            for entry in scan(line).entries:
                if not isinstance(entry, r.Damage):
                    offsets.setdefault(entry.seq, offset)
            offset += len(line) + 1
        return offsets

    def _lose_track(self) -> None:
        self._whole = self._in_step = self._turns.sure = False

    def _lost(self, segment: int, offset: int, message: str, remedy: str = RESTORE) -> Fault:
        self._lose_track()
        return self._fault(segment, offset, message, remedy)

    def _fault(self, segment: int, offset: int, message: str, remedy: str) -> Fault:
        return Fault(self._log.session, str(self._log.path(segment)), offset, message, remedy)


class _Turns:
    """The order of records within turns. It keeps its own count, since the fold forgives what it is here to find."""

    def __init__(self) -> None:
        self.sure = True  # false from a loss until the next turn starts
        self._number = 0
        self._open = False
        self._waiting: dict[tuple[int, int], bool] = {}  # each call without a result, and whether it was dispatched
        self._keys: dict[str, int] = {}

    def check(self, record: r.AnyRecord, state: State) -> list[str]:
        broken = [*self._once(record, state), *self._advance(record)]
        sure = self.sure
        self.sure = self.sure or isinstance(record, r.User)
        return broken if sure else []

    def _once(self, record: r.AnyRecord, state: State) -> Iterator[str]:
        if isinstance(record, r.User | r.Steer) and record.key:
            if record.key in state.keys and state.keys[record.key] == self._keys.get(record.key):
                yield f"the message of record {state.keys[record.key]} is logged again, under the same key"
            self._keys[record.key] = record.seq

    def _advance(self, record: r.AnyRecord) -> Iterator[str]:
        if isinstance(record, r.User):
            yield from self._begin(record)
        elif not isinstance(record, r.Steer | r.Reply | r.CallRecord | r.End):
            return
        elif record.turn != self._number or not self._open:
            what = "a second ending" if isinstance(record, r.End) else f"a {type(record).__name__.lower()} record"
            yield f"turn {record.turn} is not open, and has {what}"
        elif isinstance(record, r.Dispatch | r.Result):
            yield from self._call(record)
        elif isinstance(record, r.Reply | r.End):
            yield from (f"call {index} of record {reply} has no result" for reply, index in self._waiting)
            self._waiting = {(record.seq, index): False for index in range(len(getattr(record, "calls", ())))}
            self._open = isinstance(record, r.Reply)

    def _begin(self, user: r.User) -> Iterator[str]:
        if self._open:
            yield f"turn {self._number} has no ending"
        if user.turn != self._number + 1:
            yield f"turn {user.turn} follows turn {self._number}"
        self._number = user.turn
        self._open = True
        self._waiting = {}

    def _call(self, record: r.Dispatch | r.Result) -> Iterator[str]:
        call = record.reply, record.index
        name = f"call {record.index} of record {record.reply}"
        if call not in self._waiting:
            yield f"{name} was never made or already has its result, and has a {type(record).__name__.lower()} record"
        elif isinstance(record, r.Result):
            del self._waiting[call]
        elif self._waiting[call]:
            yield f"{name} was dispatched twice"
        else:
            self._waiting[call] = True
