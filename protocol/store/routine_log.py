"""Reading a routine's log, in `routines/.runs/NAME/`."""

import msgspec

from ..paths import Home
from ..routines.records import FORMAT, AnyRecord
from ..routines.routine import check_routine_name, is_routine_name
from ..routines.state import VERSION, RoutineState, apply, pause_for_restore
from .disk import Disk, LocalDisk
from .restore_note import last_restore
from .state_log import Kind, StateLog

KIND = Kind[RoutineState, AnyRecord](FORMAT, VERSION, RoutineState, msgspec.json.Decoder(AnyRecord).decode, apply)


def logged_names(home: Home, disk: Disk | None = None) -> list[str]:
    """Those of removed routines too."""
    return list(filter(is_routine_name, (disk or LocalDisk()).names(home.routine_logs)))


class RoutineLog(StateLog[RoutineState, AnyRecord]):
    def __init__(self, home: Home, name: str, disk: Disk | None = None) -> None:
        super().__init__(KIND, f"routine {name!r}", home.routine_logs / check_routine_name(name), disk)
        self.name = name

    def state(self) -> RoutineState:
        """For readers: paused after a restore, though no loop may have logged that yet."""
        state, _ = self.read()
        if restore := last_restore(self):
            state.paused = pause_for_restore(state, *restore) or state.paused
        return state
