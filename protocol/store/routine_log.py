"""Reading a routine's log, in `routines/.runs/NAME/`. Every segment opens with a checkpoint."""

from collections.abc import Iterator

import msgspec

from ..errors import PerdureError
from ..paths import Home
from ..routines.records import FORMAT, AnyRecord
from ..routines.routine import check_routine_name, is_routine_name
from ..routines.state import VERSION, RoutineState, fold, pause_for_restore
from ..session.records import Checkpoint
from .codec import Scan, read_head, scan_with
from .disk import Disk, LocalDisk
from .reader import Segments
from .restore_note import last_restore

_decode = msgspec.json.Decoder(AnyRecord).decode


def logged_names(home: Home, disk: Disk | None = None) -> list[str]:
    """Those of removed routines too."""
    return list(filter(is_routine_name, (disk or LocalDisk()).names(home.routine_logs)))


def checkpoint_of(state: RoutineState) -> Checkpoint:
    return Checkpoint(format=FORMAT, state=msgspec.to_builtins(state, str_keys=True), version=VERSION)


class RoutineLog(Segments):
    """One that has no segment yet reads as empty."""

    def __init__(self, home: Home, name: str, disk: Disk | None = None) -> None:
        super().__init__(home.routine_logs / check_routine_name(name), disk)
        self.name = name

    def scan(self, segment: int) -> Scan[AnyRecord]:
        try:
            data = self.disk.read(self.path(segment))
        except FileNotFoundError:
            data = b""  # it has just been pruned
        except OSError as error:
            raise PerdureError("storage", f"Could not read {self.path(segment)}: {error.strerror}.") from error
        if (format := read_head(data.partition(b"\n")[0]).format) > FORMAT:
            message = f"The log of routine {self.name!r} is in format {format}; this Perdure knows up to {FORMAT}."
            raise PerdureError("newer_format", message, "Upgrade Perdure. The log was not changed.")
        return scan_with(_decode, data)

    def newest_first(self) -> Iterator[Scan[AnyRecord]]:
        return map(self.scan, reversed(self.segments))

    def read(self) -> tuple[RoutineState, list[Scan[AnyRecord]]]:
        """The state, and the segments from the newest usable checkpoint on."""
        scans: list[Scan[AnyRecord]] = []
        state = None
        for found in self.newest_first():
            scans.insert(0, found)
            if state := _stored(found):
                break
        return fold((entry for found in scans for entry in found.entries), state or RoutineState()), scans

    def state(self) -> RoutineState:
        """For readers: paused after a restore, though no loop may have logged that yet."""
        state, _ = self.read()
        if restore := last_restore(self):
            state.paused = pause_for_restore(state, *restore) or state.paused
        return state


def _stored(segment: Scan[AnyRecord]) -> RoutineState | None:
    first = segment.entries[0] if segment.entries else None
    if not isinstance(first, Checkpoint) or first.version != VERSION:
        return None
    try:
        return msgspec.convert(first.state, RoutineState, str_keys=True)
    except msgspec.ValidationError:
        return None
