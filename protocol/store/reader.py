"""Reading a session's folder. Readers take no lock and change nothing, so they work beside the writer or without it."""

import re
from collections.abc import Iterator
from pathlib import Path

from ..errors import PerdureError, no_such_session
from ..paths import Home, is_name
from ..session.checkpoint import current_state, stored_state
from ..session.fold import fold
from ..session.records import FORMAT, AnyRecord, Checkpoint, Damage, Entry
from ..session.state import State
from .codec import Scan, read_head, scan
from .disk import Disk, LocalDisk

_SEGMENT = re.compile(r"(0|[1-9][0-9]*)\.jsonl")
_BLOB = re.compile(r"[0-9a-f]{64}")


def session_ids(home: Home, disk: Disk | None = None) -> list[str]:
    return [name for name in (disk or LocalDisk()).names(home.sessions) if is_name(name)]


class Segments:
    """The folder of a session's or a routine's log, as it was when this was made."""

    def __init__(self, folder: Path, disk: Disk | None = None) -> None:
        self.folder = folder
        self.disk = disk or LocalDisk()
        self.names = self.disk.names(folder)
        self.segments = sorted(int(found[1]) for name in self.names if (found := _SEGMENT.fullmatch(name)))

    def path(self, segment: int) -> Path:
        return self.folder / f"{segment}.jsonl"


class Log(Segments):
    """One session's segments and blobs."""

    def __init__(self, home: Home, session: str, disk: Disk | None = None) -> None:
        super().__init__(home.session(session), disk)
        self.session = session
        if not self.segments:
            raise no_such_session(session)

    def scan(self, segment: int, offset: int = 0) -> Scan[AnyRecord]:
        data = self._read(self.path(segment), offset)
        if offset == 0 and (format := read_head(data.partition(b"\n")[0]).format) > FORMAT:
            message = f"Session {self.session!r} is in log format {format}; this Perdure knows up to {FORMAT}."
            raise PerdureError("newer_format", message, "Upgrade Perdure. The log was not changed.")
        return scan(data, offset, 0 if segment == offset == 0 else None)

    def entries(self) -> Iterator[Entry]:
        """The whole log, with one segment in memory at a time."""
        for segment in self.segments:
            yield from self.scan(segment).entries

    def records_from(self, seq: int) -> list[AnyRecord]:
        """That record and all after it. No earlier segment is read."""
        records: list[AnyRecord] = []
        for segment in reversed(self.segments):
            records[:0] = [entry for entry in self.scan(segment).entries if not isinstance(entry, Damage)]
            if records and records[0].seq <= seq:
                break
        return [record for record in records if record.seq >= seq]

    def since_checkpoint(
        self, seq: int | None = None, *, any_version: bool = False
    ) -> tuple[State, list[Scan[AnyRecord]]]:
        """The newest usable checkpoint (at or before `seq`, if given) and the segments from there on.

        With `seq`, they end with the one that holds the record after it. `any_version` is for a glance at many
        sessions: it spares the earlier segments of an old one, and gives a state that nothing may act on.
        """
        scans: list[Scan[AnyRecord]] = []
        outdated: State | None = None  # in the checkpoint that opens `scans`
        for segment in reversed(self.segments):
            found = self._scan_if_whole(segment, outdated.seq) if outdated else self.scan(segment)
            if found is None:
                break
            scans.insert(0, found)
            first = found.entries[0] if segment and found.entries else None
            if seq is not None and isinstance(first, Checkpoint) and first.seq > seq + 1:
                scans.clear()
            elif state := stored_state(first) if any_version else current_state(first):
                return state, scans
            else:
                outdated = stored_state(first)
        return outdated or State(), scans

    def state(self, *, any_version: bool = False) -> State:
        state, scans = self.since_checkpoint(any_version=any_version)
        return fold((entry for found in scans for entry in found.entries), state)

    def blob(self, name: str) -> bytes:
        if not _BLOB.fullmatch(name):
            raise PerdureError("invalid_request", f"{name[:80]!r} is not the name of a blob.")
        return self._read(self.folder / "blobs" / name)

    def _scan_if_whole(self, segment: int, last_seq: int) -> Scan[AnyRecord] | None:
        try:
            found = self.scan(segment)
        except PerdureError:
            return None
        seqs = [entry.seq for entry in found.entries if not isinstance(entry, Damage)]
        return found if len(seqs) == len(found.entries) and seqs[-1:] == [last_seq] else None

    def _read(self, path: Path, offset: int = 0) -> bytes:
        try:
            return self.disk.read(path, offset)
        except OSError as error:
            if not self.disk.names(self.folder):
                raise no_such_session(self.session) from error
            message = f"Could not read {path}: {error.strerror}."
            raise PerdureError("storage", message, "Run `perdure sessions verify`.") from error
