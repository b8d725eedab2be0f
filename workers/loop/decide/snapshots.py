"""When the workspace is snapshotted: before a round's first change, and after its last.

All that changes between the two passes for the turn's doing, and an undo takes it back. People edit while the model
thinks and while the turn waits, so a span stays open through those only if a job or a helper is at work meanwhile.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.session import records as r
from ....protocol.session.state import MAX_STRIKES, OpenCall, State, Turn
from ....protocol.session.tools import Delegate, Wait, arguments_of, is_read, uses
from .calls import needs_preparing


def is_due_before(state: State, turn: Turn, under_way: list[OpenCall]) -> bool:
    """A child takes none, since its parent's span is open for as long as it works."""
    if turn.snapshot or turn.parked or (state.start and state.start.parent):
        return False
    return any(
        _lets_another_work(one) or (needs_preparing(one) and not is_read(one.call, state.tools)) for one in under_way
    )


def is_due_at_end(turn: Turn) -> bool:
    return bool(turn.snapshot and turn.snapshot.id and turn.strikes <= MAX_STRIKES)


def is_due_at_pause(turn: Turn) -> bool:
    return is_due_at_end(turn) and not turn.jobs and not any(map(_lets_another_work, turn.open_calls))


def _lets_another_work(call: OpenCall) -> bool:
    if call.dispatch and uses(call.call, Wait):
        return "job" in arguments_of(call.call)
    return bool(call.dispatch) and uses(call.call, Delegate)


class Changed:
    """The snapshots of a whole log, by turn."""

    def __init__(self, entries: Iterable[r.Entry]) -> None:
        self.spans: dict[int, list[r.Span]] = {}  # those in which something changed
        self.gaps: dict[int, str] = {}  # why some of a turn's changes have no snapshots
        self.undone: dict[int, None] = {}  # the latest last
        self._open: dict[int, r.Snapshot] = {}
        for entry in entries:
            if isinstance(entry, r.Snapshot):
                self._take(entry)
            elif isinstance(entry, r.End) and self.is_open(entry.turn):
                del self._open[entry.turn]
                self.gaps[entry.turn] = "It ended before its last snapshot."
            elif isinstance(entry, r.Undone) and not entry.problem and (entry.files or not entry.kept):
                self.undone.pop(entry.undoes, None)
                self.undone |= {} if entry.redo else {entry.undoes: None}

    def is_open(self, turn: int) -> bool:
        return turn in self._open

    def close(self, turn: int, id: str) -> None:
        if (before := self._open.pop(turn, None)) is None or before.id == id:
            return
        spans = self.spans.setdefault(turn, [])
        if spans and spans[-1].after == before.id:  # nothing happened between the two
            spans[-1] = replace(spans[-1], after=id)
        else:
            spans.append(r.Span(before.id, id, before.file_time_ns))

    @property
    def standing(self) -> list[int]:
        """The turns with changes, known or not, that were not undone."""
        return sorted((self.spans.keys() | self.gaps.keys()) - self.undone.keys())

    def redo(self, turn: int | None) -> r.Undo:
        """Of that turn, or else of the last that was undone."""
        turn = turn or next(reversed(self.undone), 0)
        if turn not in self.undone or turn not in self.spans:
            raise PerdureError("nothing_to_undo", f"{f'Turn {turn} has not' if turn else 'No turn has'} been undone.")
        return r.Undo(undoes=turn, spans=[r.Span(one.after, one.before) for one in self.spans[turn][::-1]], redo=True)

    def undo(self, turn: int | None) -> r.Undo:
        """Of that turn, or else of the last with changes. One whose changes are unknown is not passed over."""
        turn = turn or max(self.standing, default=0)
        if turn in self.spans:
            return r.Undo(undoes=turn, spans=self.spans[turn])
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
            self._open[snapshot.turn] = snapshot
