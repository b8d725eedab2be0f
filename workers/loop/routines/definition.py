"""A routine's file and its secret as the loop last read them, and whether either has changed since."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....protocol.errors import PerdureError, Problem
from ....protocol.routines.routine import Routine
from ....protocol.routines.schedule import Schedule
from ....protocol.store import routine_file
from ....protocol.store.disk import Disk, Stamp, write_whole
from ..world import World


class Definition(NamedTuple):
    """With neither a routine nor a problem, there is no file."""

    stamps: dict[Path, Stamp | None] = {}  # empty if it must be read whatever they are
    routine: Routine | None = None
    schedule: Schedule | None = None
    secret: str = ""
    problem: Problem | None = None

    def is_current(self, disk: Disk) -> bool:
        return bool(self.stamps) and all(_stamp(disk, path) == stamp for path, stamp in self.stamps.items())


def read_definition(world: World, name: str, zone: str) -> Definition:
    """It blocks. A webhook that has no secret is given one, and an OSError is about that."""
    disk = world.disk
    path = routine_file.path_of(world.home, name)
    stamps = {path: _stamp(disk, path)}
    try:
        if (routine := routine_file.read(world.home, name, disk)) is None:
            return Definition(stamps)
        schedule = Schedule.of(routine, routine.tz or zone or world.zone())
        if not routine.webhook:
            return Definition(stamps, routine, schedule)
        path = routine_file.secret_path(world.home, name, routine)
        if not routine.secret_file and _is_missing(disk, path):
            write_whole(disk, path, f"whsec_{world.token()}{world.token()}\n".encode())
        stamps[path] = _stamp(disk, path)
        return Definition(stamps, routine, schedule, routine_file.secret(world.home, name, routine, disk))
    except PerdureError as error:
        is_unreadable = isinstance(error.__cause__, OSError)  # and its remedy need not change a stamp
        return Definition({} if is_unreadable else stamps, problem=error.problem)


def _is_missing(disk: Disk, path: Path) -> bool:
    """A link whose target is away is not. Only a listing tells that, and one for each webhook would be slow."""
    return _stamp(disk, path) is None and path.name not in disk.names(path.parent)


def _stamp(disk: Disk, path: Path) -> Stamp | None:
    with suppress(OSError):
        return disk.stamp(path)
    return None
