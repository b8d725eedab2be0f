"""A routine's or a channel's log that its worker has open.

As in a session, a record counts at once, and is acted on once it is synced.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, cast

from msgspec.structs import replace

from ..protocol.errors import PerdureError, Problem, storage_error
from ..protocol.messages.remarks import Remark
from ..protocol.session.records import Checkpoint
from ..protocol.store import codec
from ..protocol.store.disk import write_whole
from ..protocol.store.restore_note import last_restore
from ..protocol.store.state_log import R, S, StateLog
from ..protocol.store.writer import Writer
from .commits import Commits, Item
from .remarks import tell

SEGMENT_BYTES = 256 * 1024  # after its checkpoint, unless that is larger still


class OpenLog(Generic[S, R]):
    def __init__(
        self,
        stored: StateLog[S, R],
        now: Callable[[], float],
        secrets: set[str],
        on_durable: Callable[[R], None],
        before: Callable[[R], Sequence[Callable[[], None]]] = lambda record: (),
        remark_on: Callable[[S, R], Remark | None] = lambda state, record: None,
    ) -> None:
        """Reads the log and takes it over, or begins it. It blocks.

        `before` is told of each record that is appended, and returns what must be done before that is written.
        `remark_on` gives its line for the process log, from the state that it meets.
        """
        _begin(stored)
        self.stored = stored
        self.state, scans = stored.read()
        self.restore = last_restore(stored)
        self.problem: Problem | None = None  # why it must be opened again
        self._now = now
        self._secrets = secrets
        self._on_durable = on_durable
        self._before = before
        self._remark_on = remark_on
        self._durable = self.state.seq
        self._changed = asyncio.Event()
        self._bytes_left = _bytes_left(scans[-1])
        self._commits = Commits[R](Writer(stored, scans[-1]), self._publish, self._not_written)
        if not self.state.seq:  # whoever began it may have died before its name was durable
            for folder in (stored.folder, *stored.folder.parents[:3]):
                stored.disk.sync_folder(folder)

    @property
    def is_outdated(self) -> bool:
        """People remove and restore files by hand."""
        return bool(self.problem) or (self._commits.is_settled and not self._commits.writer.is_current())

    def extend(self, records: Iterable[R]) -> None:
        for record in records:
            self._bytes_left -= self._append(record)
        if self._bytes_left < 0:
            self._bytes_left = max(SEGMENT_BYTES, self._append(cast(R, self.stored.kind.checkpoint_of(self.state))))

    async def synced(self) -> None:
        wanted = self.state.seq
        while self._durable < wanted:
            self._check()
            self._commits.start()
            await self._changed.wait()

    async def changed(self) -> None:
        """Wait until more records are durable."""
        self._check()
        await self._changed.wait()

    async def abandon(self) -> None:
        """Cut it back to what is known to be durable, and let go of it."""
        self.problem = self.problem or Problem("storage", f"{self.stored.folder} was changed by another program.")
        self._commits.stopped = True
        while self._commits.busy:
            await self._changed.wait()
        try:
            await asyncio.to_thread(self._commits.writer.abandon)
        except OSError as error:
            raise storage_error(f"cut back the log of {self.stored.owner}", error) from error

    def _append(self, record: R) -> int:
        self._check()
        record = replace(record, seq=self.state.seq + 1, time=round(self._now(), 3))
        record, line = codec.sealed(record, set() if isinstance(record, Checkpoint) else self._secrets)
        try:
            first = self._before(record)
        except OSError as error:
            self._not_written(error)
            raise PerdureError.of(cast(Problem, self.problem)) from error
        remark = self._remark_on(self.state, record)
        self.stored.kind.apply(self.state, record)
        self._commits.add(Item(record, line, first=first, remark=remark))
        return len(line)

    def _check(self) -> None:
        if self.problem:
            raise PerdureError.of(self.problem)

    def _publish(self, batch: list[Item[R]], seconds: float) -> None:
        for item in batch:
            self._durable = item.record.seq
            tell(item.remark)
            self._on_durable(item.record)
        self._wake()

    def _not_written(self, error: OSError) -> None:
        self.problem = storage_error(f"write the log in {self.stored.folder}", error).problem
        self._commits.stopped = True
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


def _bytes_left(segment: codec.Scan[R]) -> int:
    """Before the next segment begins."""
    first = segment.entries[0] if segment.entries else None
    opening = len(codec.encode(first)) if isinstance(first, Checkpoint) else 0
    return opening + max(SEGMENT_BYTES, opening) - segment.end


def _begin(log: StateLog[S, R]) -> None:
    if not log.segments:
        for folder in (*log.folder.parents[1::-1], log.folder):  # one by one, so that each is private
            log.disk.make_folder(folder)
        write_whole(log.disk, log.path(0), codec.encode(log.kind.checkpoint_of(log.kind.state())))
        log.segments.append(0)
