"""When the workspace is snapshotted: before a turn's first change, and after its last.

All that changes between the two passes for the turn's doing. A person is most likely to edit while the turn waits, so
a wait closes the span too, unless something of the turn's own may be at work meanwhile.
"""

from collections.abc import Iterable

from ....protocol.errors import PerdureError
from ....protocol.session import records as r
from ....protocol.session.state import MAX_STRIKES, OpenCall, State, Turn
from ....protocol.session.tools import Delegate, is_read, uses
from .calls import needs_preparing


def is_due_before(state: State, turn: Turn, under_way: list[OpenCall]) -> bool:
    """A child takes none, since its parent's span is open for as long as it works."""
    if turn.snapshot or turn.parked or (state.start and state.start.parent):
        return False
    return any(
        uses(one.call, Delegate) or (needs_preparing(one) and not is_read(one.call, state.tools)) for one in under_way
    )


def is_due_at_end(turn: Turn) -> bool:
    return bool(turn.snapshot and turn.snapshot.id and turn.strikes <= MAX_STRIKES)


def is_due_at_wait(turn: Turn) -> bool:
    has_helper = any(call.dispatch and uses(call.call, Delegate) for call in turn.open_calls)
    return is_due_at_end(turn) and not turn.has_job and not has_helper


class Changed:
    """The snapshots of a whole log, by turn."""

    def __init__(self, entries: Iterable[r.Entry]) -> None:
        self.spans: dict[int, list[r.Span]] = {}  # those in which something changed
        self.gaps: dict[int, str] = {}  # why some of a turn's changes have no snapshots
        self.undone: set[int] = set()
        self._open: dict[int, str] = {}
        for entry in entries:
            if isinstance(entry, r.Snapshot):
                self._take(entry)
            elif isinstance(entry, r.End) and self._open.pop(entry.turn, ""):
                self.gaps[entry.turn] = "It ended before its last snapshot."
            elif isinstance(entry, r.Undone) and not entry.problem:
                self.undone.add(entry.undoes)

    def is_open(self, turn: int) -> bool:
        return turn in self._open

    def close(self, turn: int, id: str) -> None:
        if (before := self._open.pop(turn, id)) != id:
            self.spans.setdefault(turn, []).append(r.Span(before, id))

    def to_undo(self, turn: int | None) -> int:
        """That turn, or else the last with changes. One whose changes are unknown is not passed over."""
        if turn is None:
            turn = max((self.spans.keys() | self.gaps.keys()) - self.undone, default=0)
        if turn in self.spans:
            return turn
        if turn in self.gaps:
            message = f"Turn {turn} cannot be undone. {self.gaps[turn]}"
            raise PerdureError("no_snapshot", message, "An earlier turn can be named by its number.")
        whose = f"Turn {turn} has" if turn else "The session has"
        raise PerdureError("nothing_to_undo", f"{whose} no changes to the workspace that can be undone.")

    def _take(self, snapshot: r.Snapshot) -> None:
        if not snapshot.id:
            self._open.pop(snapshot.turn, None)
            self.gaps[snapshot.turn] = snapshot.problem
        elif snapshot.closes:
            self.close(snapshot.turn, snapshot.id)
        else:
            self._open[snapshot.turn] = snapshot.id
