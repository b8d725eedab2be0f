"""What turns have changed in a workspace. Clients ask the loop, which has the log, and the loop asks the vm worker."""

from ..session.records import ChangedFile as ChangedFile
from ..session.records import Span, Undone
from ..wire.frames import Message
from .vm import Owner


class DiffSession(Message, frozen=True):
    """To the loop: the changes of one turn, or of all that were not undone. -> Changes"""

    session: str
    turn: int | None = None


class UndoTurn(Message, frozen=True):
    """To the loop: take back this turn's changes, or those of the last that made any. -> UndoReport"""

    session: str
    key: str
    turn: int | None = None
    redo: bool = False  # bring them back instead: those of this turn, or of the last that was undone


class Changes(Message, frozen=True, omit_defaults=False):
    patch: str = ""  # a unified diff
    files: list[ChangedFile] = []
    uncovered: list[str] = []  # what snapshots leave out, each with the reason
    notices: list[str] = []  # why this is not the whole


class UndoReport(Message, frozen=True):
    undone: Undone


class TakeSnapshot(Message, frozen=True):
    """-> Taken, or the error `no_snapshot`"""

    owner: Owner
    since: str = ""  # an earlier snapshot, to name the files that differ from it


class Taken(Message, frozen=True):
    id: str  # the same for the same files
    file_time_ns: int = 0  # just before it, by the clock that dates files
    files: list[ChangedFile] = []  # these two are as in a `snapshot` record
    unnamed: int = 0


class CompareSnapshots(Message, frozen=True):
    """-> Changes"""

    owner: Owner
    spans: list[Span]  # oldest first


class RevertSpans(Message, frozen=True):
    """Put back each file that is still as its span left it. One that is back already counts as restored. -> Reverted"""

    owner: Owner
    spans: list[Span]
    redo: bool = False  # the spans are an undo's, reversed


class Reverted(Message, frozen=True):
    """The fields of an `undone` record."""

    restored: list[str]
    removed: list[str]
    kept: list[str]
    uncovered: list[str]
    snapshot: str
