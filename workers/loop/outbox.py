"""The loop's half of the one way out: it reads from the logs what each marked record has to tell a channel.

Nothing is kept in memory, and no turn waits for any of this. The transport asks, and asks again after any crash.
"""

import asyncio
import logging
from contextlib import suppress

from ...protocol.errors import PerdureError, storage_error
from ...protocol.messages.channels import CollectNews, News, NewsBatch
from ...protocol.routines import receipt
from ...protocol.routines.records import AnyRecord as RoutineRecord
from ...protocol.session import records as r
from ...protocol.session.fold import apply
from ...protocol.session.state import State
from ...protocol.settings.channels import check_channel_name
from ...protocol.store import untold
from ...protocol.store.reader import Log
from ...protocol.store.routine_log import RoutineLog
from ...protocol.store.untold import Mark
from ..server import Caller, Handlers
from . import changes
from .decide import news
from .routines.service import Routines
from .sessions.cache import SessionCache, on_disk
from .world import World

MAX_BATCH = 16  # records
BATCH_S = 0.5  # after this, what has been read is given without the rest
RETRY_S = 5.0  # for a log that cannot be read now

log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, world: World, sessions: SessionCache, routines: Routines) -> None:
        self._world = world
        self._sessions = sessions
        self._routines = routines

    def table(self) -> Handlers:
        return {CollectNews: self._collect}

    async def _collect(self, request: CollectNews, caller: Caller) -> NewsBatch:
        channel = check_channel_name(request.channel)
        marks = self._world.marks
        try:
            if request.stored:  # for good, since the transport knows the keys of only so many messages
                marks.remove(channel, filter(None, map(untold.parse, request.stored)))
                await on_disk("clear the marks of messages", lambda: marks.sync(channel))
            while True:
                added = marks.added[channel]
                batch, is_all = await self._read(channel)
                if batch.marks:
                    return batch
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if is_all else RETRY_S):
                        await marks.more_than(channel, added)
        except OSError as error:
            raise storage_error(f"read the marks of channel {channel!r}", error) from error

    async def _read(self, channel: str) -> tuple[NewsBatch, bool]:
        """And whether every log could be read. One that cannot holds up only its own later records."""
        marks = self._world.marks
        clock = asyncio.get_running_loop().time
        began = clock()
        batch = NewsBatch([], [])
        unreadable: set[tuple[str, str]] = set()
        for mark in marks.of(channel):
            if batch.marks and (len(batch.marks) == MAX_BATCH or clock() > began + BATCH_S):
                break
            if (mark.kind, mark.name) in unreadable:
                continue
            added = marks.added[channel]
            if (found := await self._news_at(channel, mark)) is None:
                unreadable.add((mark.kind, mark.name))
            elif found:
                batch.news.extend(found)
                batch.marks.append(str(mark))
            elif marks.added[channel] == added:
                marks.remove(channel, [mark])
            else:  # a crash took its record, and another with that number may have come meanwhile
                unreadable.add((mark.kind, mark.name))
        return batch, not unreadable

    async def _news_at(self, channel: str, mark: Mark) -> list[News] | None:
        """None if its log cannot be read now."""
        try:
            return await (self._of_session if mark.kind == "session" else self._of_routine)(channel, mark)
        except PerdureError as error:
            if error.problem.type == "storage":
                return None
            log.warning("channel %s is not told of %s %s: %s", channel, mark.kind, mark.name, error)
            return []

    async def _of_session(self, channel: str, mark: Mark) -> list[News]:
        world = self._world
        async with self._sessions.use(mark.name) as session:
            if mark.seq > session.state.seq:
                return []
            await session.synced()
            state, record = await asyncio.to_thread(_before, session.log, mark.seq)
            if record is None:
                return []
            changed: list[str] | None = []
            if (turn := state.open_turn) and turn.user.notify and isinstance(record, r.End):
                records = await asyncio.to_thread(session.log.records_from, turn.user.seq)
                changed = await changes.files_of(world, session, receipt.of_turn(records))
            subject = news.Subject(session.id, session.start.uid, changed)
            return news.of_session(channel, subject, state, record, world.settings())

    async def _of_routine(self, channel: str, mark: Mark) -> list[News]:
        world = self._world
        runner = self._routines.known(mark.name)
        async with runner.loaded() as opened:
            if mark.seq > opened.state.seq:
                return []
        await opened.synced()
        record = await runner.on_disk("read the log", lambda: _routine_record(world, mark))
        return news.of_routine(channel, mark.name, record, world.settings()) if record else []


def _before(stored: Log, seq: int) -> tuple[State, r.AnyRecord | None]:
    """The record with this number, and the state that it met."""
    state, scans = stored.since_checkpoint(seq - 1)
    for entry in (entry for scan in scans for entry in scan.entries):
        if not isinstance(entry, r.Damage) and entry.seq == seq:
            return state, entry
        apply(state, entry)
    return state, None


def _routine_record(world: World, mark: Mark) -> RoutineRecord | None:
    scans = RoutineLog(world.home, mark.name, world.disk).newest_first()
    records = (entry for scan in scans for entry in scan.entries if not isinstance(entry, r.Damage))
    return next((record for record in records if record.seq == mark.seq), None)
