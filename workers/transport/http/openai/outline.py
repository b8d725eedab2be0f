"""What placing a request needs to know of a session, kept up by reading only what its log has gained."""

import threading

from msgspec import Struct

from .....protocol.paths import Home
from .....protocol.session import records as r
from .....protocol.session.fold import apply
from .....protocol.session.state import State
from .....protocol.store.reader import Log
from .history import Gist

SEAL_BYTES = 24  # the end of a line, with its checksum

_SPOKEN = r.User | r.Steer | r.Reply | r.Partial | r.End


class Outline(Struct, frozen=True, kw_only=True):
    session: str
    turns: list[Gist]  # the active ones, less the runs of routines, which no client has
    open_turn: r.User | None
    is_stopping: bool  # the open turn has been cancelled
    has_queue: bool
    keys: frozenset[str]
    revision: str
    model: str
    workspace: str
    updated: float


class OutlineReader:
    """It blocks, and threads may share it."""

    def __init__(self, home: Home, session: str) -> None:
        self._home = home
        self._session = session
        self._lock = threading.Lock()
        self._start_over()

    def read(self) -> Outline:
        with self._lock:
            self._read_on(Log(self._home, self._session))
            state = self._state
            turn = state.open_turn
            return Outline(
                session=self._session,
                turns=self._turns + _gist_of(self._unended),
                open_turn=turn.user if turn else None,
                is_stopping=bool(turn and turn.cancelled),
                has_queue=bool(state.inbox),
                keys=frozenset(state.keys),
                revision=state.revision(self._session),
                model=state.model,
                workspace=state.start.workspace if state.start else "",
                updated=state.updated,
            )

    def _start_over(self) -> None:
        self._state = State()
        self._turns: list[Gist] = []
        self._unended: list[r.AnyRecord] = []  # what was said in the latest turn, until it ends
        self._segment = 0
        self._offset = 0
        self._seal = b""  # the bytes before that offset

    def _read_on(self, log: Log) -> None:
        """A log need not be the one that was read: it may have been cut back, edited, or deleted and begun again."""
        if self._read_seal(log) != self._seal:
            self._start_over()
        for segment in log.segments:
            if segment >= self._segment:
                found = log.scan(segment, self._offset if segment == self._segment else 0)
                for entry in found.entries:
                    self._take(entry)
                self._segment = segment
                self._offset = found.end
                self._seal = self._read_seal(log)

    def _read_seal(self, log: Log) -> bytes:
        start = max(self._offset - SEAL_BYTES, 0)
        try:
            with log.path(self._segment).open("rb", buffering=0) as file:
                file.seek(start)
                return file.read(self._offset - start)
        except FileNotFoundError:
            return b""

    def _take(self, entry: r.Entry) -> None:
        apply(self._state, entry)
        if isinstance(entry, r.Rewind):
            self._close_turn()
            self._turns = [turn for turn in self._turns if turn.number <= entry.to_turn]
        elif isinstance(entry, _SPOKEN):
            if self._unended and self._unended[0].turn != entry.turn:  # damage took its end
                self._close_turn()
            self._unended.append(entry)
            if isinstance(entry, r.End):
                self._close_turn()

    def _close_turn(self) -> None:
        self._turns += _gist_of(self._unended)
        self._unended = []


def _gist_of(records: list[r.AnyRecord]) -> list[Gist]:
    """One, or none for a routine's run. A turn whose `user` record is damaged agrees with no client's."""
    if not records:
        return []
    user = records[0] if isinstance(records[0], r.User) else r.User(turn=records[0].turn, content="\0")
    return [] if user.origin else [Gist.of(user, records)]
