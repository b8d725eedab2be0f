"""What a restore tells the loop, which alone writes logs: this session's open turn and inbox are from a backup.

After a crash the log is the whole past, so a turn can go on. After a restore it is not: the turn went on after the
backup, and any call that it would make next may have run already. The note is an empty file in the session's folder,
`restored-<last record>-<time of the backup>`. It names its place in the log, so it never has to be removed.
"""

import re

from ..paths import Home
from .disk import Disk
from .reader import Log

_NOTE = re.compile(r"restored-([0-9]+)-([0-9]+)")


def leave_note(disk: Disk, home: Home, session: str, seq: int, taken: float) -> None:
    """Also marks the session, so that the next loop comes to it."""
    disk.make_folder(home.open_turns)
    for path in (home.session(session) / f"restored-{seq}-{int(taken)}", home.open_turns / session):
        disk.open(path).close()
        disk.sync_folder(path.parent)
    disk.sync_folder(home.sessions)


def last_restore(log: Log) -> tuple[int, float] | None:
    """The `seq` that the backup ended at, and when it was taken."""
    notes = filter(None, map(_NOTE.fullmatch, log.names))
    return max(((int(note[1]), float(note[2])) for note in notes), default=None)
