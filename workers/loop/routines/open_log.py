"""A routine's log that the loop has open. As in a session, a record counts at once, and is acted on once synced."""

import asyncio
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ....protocol.errors import PerdureError, Problem, storage_error
from ....protocol.routines.records import AnyRecord
from ....protocol.routines.state import RoutineState, apply
from ....protocol.session.records import Checkpoint
from ....protocol.store import codec
from ....protocol.store.disk import write_whole
from ....protocol.store.restore_note import last_restore
from ....protocol.store.routine_log import RoutineLog, checkpoint_of
from ....protocol.store.writer import Writer
from ..sessions.commits import Commits, Item
from ..sessions.session import sealed
from ..world import World

SEGMENT_BYTES = 256 * 1024  # after its checkpoint, unless that is larger still


class OpenLog:
    def __init__(self, world: World, name: str, on_durable: Callable[[AnyRecord], None]) -> None:
        """Reads the log and takes it over, or begins it. It blocks."""
        self.stored = _begun(RoutineLog(world.home, name, world.disk))
        self.state, scans = self.stored.read()
        self.restore = last_restore(self.stored)
        self.problem: Problem | None = None  # why it must be opened again
        self._world = world
        self._on_durable = on_durable
        self._durable = self.state.seq
        self._changed = asyncio.Event()
        self._bytes_left = _bytes_left(scans[-1])
        self._commits = Commits[AnyRecord](Writer(self.stored, scans[-1]), self._publish, self._not_written)
        if not self.state.seq:  # whoever began it may have died before its name was durable
            for folder in (self.stored.folder, *self.stored.folder.parents[:3]):
                world.disk.sync_folder(folder)

    @property
    def is_outdated(self) -> bool:
        """People remove and restore files by hand."""
        return bool(self.problem) or (self._commits.is_settled and not self._commits.writer.is_current())

    def extend(self, records: Iterable[AnyRecord]) -> None:
        for record in records:
            self._bytes_left -= self._append(record)
        if self._bytes_left < 0:
            self._bytes_left = max(SEGMENT_BYTES, self._append(checkpoint_of(self.state)))

    async def synced(self) -> None:
        wanted = self.state.seq
        while self._durable < wanted:
            self._check()
            self._commits.start()
            await self._changed.wait()

    async def abandon(self) -> None:
        """Cut it back to what is known to be durable, and let go of it."""
        self.problem = self.problem or Problem("storage", f"{self.stored.folder} was changed by another program.")
        self._commits.stopped = True
        await asyncio.to_thread(self._commits.writer.abandon)

    def _append(self, record: AnyRecord) -> int:
        self._check()
        record = replace(record, seq=self.state.seq + 1, time=round(self._world.now(), 3))
        record, line = sealed(record, set() if isinstance(record, Checkpoint) else self._world.secrets)
        apply(self.state, record)
        self._commits.add(Item(record, line))
        return len(line)

    def _check(self) -> None:
        if self.problem:
            raise PerdureError.of(self.problem)

    def _publish(self, batch: list[Item[AnyRecord]], seconds: float) -> None:
        for item in batch:
            self._durable = item.record.seq
            self._on_durable(item.record)
        self._wake()

    def _not_written(self, error: OSError) -> None:
        self.problem = storage_error(f"write the log in {self.stored.folder}", error).problem
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


def _bytes_left(segment: codec.Scan[AnyRecord]) -> int:
    """Before the next segment begins."""
    first = segment.entries[0] if segment.entries else None
    opening = len(codec.encode(first)) if isinstance(first, Checkpoint) else 0
    return opening + max(SEGMENT_BYTES, opening) - segment.end


def _begun(log: RoutineLog) -> RoutineLog:
    if not log.segments:
        for folder in (*log.folder.parents[1::-1], log.folder):  # one by one, so that each is private
            log.disk.make_folder(folder)
        write_whole(log.disk, log.path(0), codec.encode(checkpoint_of(RoutineState())))
        log.segments.append(0)
    return log
