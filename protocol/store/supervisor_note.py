"""How one supervisor tells the next that it did not stop on purpose, and what is known of the cause.

A supervisor writes `run/supervisor.note` when it starts and removes it when it stops. Whoever is about to kill it
adds a line with the reason.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from .. import system
from ..paths import Home

Cause = Literal["killed", "hung", "crashed", "host_down", "gave_way"]

_GIVEN: tuple[Cause, ...] = ("hung", "crashed", "gave_way")


class Ending(NamedTuple):
    pid: int | None
    cause: Cause


def begin(home: Home) -> Ending | None:
    """For the holder of the supervisor's lock. Returns how the last one ended, unless that was a stop."""
    last = _read(home)
    with suppress(OSError):
        _path(home).write_text(f"{os.getpid()} {system.boot_id()}\n")
    return last


def explain(home: Home, pid: int, cause: Cause) -> None:
    with suppress(OSError), open(os.open(_path(home), os.O_WRONLY | os.O_APPEND), "w") as note:
        note.write(f"{pid} {cause}\n")


def end(home: Home) -> None:
    with suppress(OSError):
        _path(home).unlink()


def _read(home: Home) -> Ending | None:
    try:
        first, *reasons = _path(home).read_text(errors="replace").split("\n")
    except OSError:
        return None
    pid, _, boot = first.partition(" ")
    given = next((cause for cause in _GIVEN if f"{pid} {cause}" in reasons), None)
    cause = given or ("killed" if boot == system.boot_id() else "host_down")
    return Ending(int(pid) if pid.isdecimal() else None, cause)


def _path(home: Home) -> Path:
    return home.run / "supervisor.note"
