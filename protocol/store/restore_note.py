"""What a restore tells the loop, which alone writes logs: this session's open turn and inbox are from a backup.

After a crash the log is the whole past, so a turn can go on. After a restore it is not: the turn went on after the
backup, and any call that it would make next may have run already. The note is an empty file in the session's folder,
`restored-<last record>-<time of the backup>`. It names its place in the log, so it never has to be removed.

A routine's log gets the same note, and the loop pauses that routine. So does a channel's, and the transport drops what
that had yet to send.
"""

import re
from pathlib import Path

from ..paths import Home
from .disk import Disk
from .reader import Segments

_NOTE = re.compile(r"restored-([0-9]+)-([0-9]+)")


def leave_note(disk: Disk, home: Home, session: str, seq: int, taken: float) -> None:
    """Also marks the session, so that the next loop comes to it."""
    leave_note_in(disk, home.session(session), seq, taken)
    _touch(disk, home.open_turns / session)


def leave_note_in(disk: Disk, folder: Path, seq: int, taken: float) -> None:
    _touch(disk, folder / f"restored-{seq}-{int(taken)}")


def last_restore(log: Segments) -> tuple[int, float] | None:
    """The `seq` that the backup ended at, and when it was taken."""
    notes = filter(None, map(_NOTE.fullmatch, log.names))
    return max(((int(note[1]), float(note[2])) for note in notes), default=None)


def _touch(disk: Disk, path: Path) -> None:
    disk.make_folder(path.parent)
    disk.open(path).close()
    disk.sync_folder(path.parent)
    disk.sync_folder(path.parent.parent)
