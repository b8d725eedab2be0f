"""What a restore tells the loop, which alone writes logs: this session's open turn is from a backup.

After a crash the log is the whole past, so a turn can go on. After a restore it is not: the turn went on after the
backup, and any call that it would make next may have run already. The note is an empty file in the session's folder,
`restored-<turn>-<time of the backup>`. It names its turn, so it never has to be removed.
"""

import re

from ..paths import Home
from .disk import Disk
from .reader import Log

_NOTE = re.compile(r"restored-([0-9]+)-([0-9]+)")


def leave_note(disk: Disk, home: Home, session: str, turn: int, taken: float) -> None:
    """Also marks the turn as open, so that the next loop comes to it."""
    disk.make_folder(home.open_turns)
    for path in (home.session(session) / f"restored-{turn}-{int(taken)}", home.open_turns / session):
        disk.open(path).close()
        disk.sync_folder(path.parent)
    disk.sync_folder(home.sessions)


def backup_time(log: Log, turn: int) -> float | None:
    """When the backup was taken that this turn was restored from, if it was."""
    notes = filter(None, map(_NOTE.fullmatch, log.disk.names(log.folder)))
    return min((int(note[2]) for note in notes if int(note[1]) == turn), default=None)
