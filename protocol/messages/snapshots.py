"""What turns have changed in a workspace. Clients ask the loop, which has the log, and the loop asks the vm worker."""

from typing import Literal

from msgspec import Struct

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


class ChangedFile(Struct, frozen=True):
    path: str  # from the workspace
    change: Literal["added", "changed", "deleted"]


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


class Taken(Message, frozen=True):
    id: str  # the same for the same files
    file_time_ns: int = 0  # just before it, by the clock that dates files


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
