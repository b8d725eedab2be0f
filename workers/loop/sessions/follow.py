"""Sending a session's events to one follower, at the follower's own pace and each exactly once.

Nothing is queued for it. It has a cursor, and whenever it can take more it is given what lies beyond that.
"""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages.events import LANES, Cursor, Ended, Event, Lane, Logged, Printed, Said, Shown
from ....protocol.messages.jobs import JobReport, LookAtJob
from ....protocol.messages.loop import Until
from ....protocol.session import records as r
from ....protocol.store.reader import Log
from ..world import World
from .events import RecordEvent, replay
from .session import Printing, Session
from .spool import Stream

JOB_LOOK_S = 0.5  # between two looks at a job that the turn waits for


class Follower:
    def __init__(
        self, world: World, session: Session, cursor: Cursor, send: Callable[[Event], Awaitable[None]], *, output: bool
    ) -> None:
        if not 0 <= cursor.seq <= session.state.seq:
            message = f"The cursor is at record {cursor.seq}, and session {session.id!r} has {session.state.seq}."
            raise PerdureError("invalid_request", message, "Load the session again.")
        self._world = world
        self._session = session
        self._send = send
        self._seq = cursor.seq
        self._shown: dict[Lane, Shown] = {"text": cursor.text, "thought": cursor.thought}
        self._agrees: dict[Lane, Stream] = {}  # the stream that is known to begin with what was shown
        self._wants_output = output
        self._lines = cursor.lines
        self._pending = ""

    async def follow_turn(self, key: str) -> Ended:
        """Of the prompt with this key, to its ending, which is returned and not sent: it is the final answer."""
        await self._wait_in_inbox(key)
        first = self._session.state.keys.get(key, 0)
        if self._seq < first:
            self._seq = first - 1
        with self._counted():
            ended = await self._follow("idle", first=first)
        if ended is None:
            message = f"The turn's ending is missing from the log of session {self._session.id!r}."
            raise PerdureError("storage", message, "Run `perdure sessions verify`.")
        return ended

    async def follow(self, until: Until) -> None:
        with self._counted():
            await self._follow(until, first=None)

    async def _wait_in_inbox(self, key: str) -> None:
        session = self._session
        if queued := session.state.queued(key):
            await session.synced()
            if self._seq < queued.seq:
                await self._tell(Logged(Cursor(), queued))
            try:
                await session.until(lambda: not session.state.queued(key))
            except PerdureError as error:
                hint = f"The prompt is still queued, so do not send it again. `perdure attach {session.id}` follows it."
                raise PerdureError.of(replace(error.problem, hint=hint)) from error

    @contextmanager
    def _counted(self) -> Iterator[None]:
        self._session.followers += 1
        self._session.wake()
        try:
            yield
        finally:
            self._session.followers -= 1

    async def _follow(self, until: Until, *, first: int | None) -> Ended | None:
        """`first` is the record that a prompt's key leads to, if only that prompt's turn is followed."""
        session = self._session
        one_turn = first is not None
        while True:
            if self._seq < session.durable:
                events, through = await self._next_events()
                for event in events:
                    if one_turn and isinstance(event, Ended):
                        return event
                    if isinstance(record := _record_of(event), r.Withdrawn) and record.seq == first:
                        raise PerdureError("withdrawn", f"The prompt left the queue without a turn. {record.reason}")
                    if one_turn or session.state.is_active(record.turn):
                        await self._tell(event)
                self._seq = through
            elif until == "now":
                return None
            elif said := self._streamed() or self._printed(session.printing):
                await self._send(said)
            elif until == "idle" and not session.state.has_work and session.durable == session.state.seq:
                return None
            elif self._wants_output and (park := session.state.parked) and park.job:
                await self._watch_job(park.job)
            else:
                await session.changed()

    async def _watch_job(self, number: int) -> None:
        """A parked turn has no driver to pass on what its job prints, so whoever wants that looks for it."""
        session = self._session
        state = session.state
        assert state.open_turn
        call = next(call for call in state.open_turn.open_calls if call.dispatch)
        self._lines = max(self._lines, state.history.job_lines.get(str(number), 0))
        printed = None
        with suppress(TimeoutError, PerdureError):
            async with asyncio.timeout(JOB_LOOK_S):
                report = await self._world.vm.call(LookAtJob(session.owner.uid, number, line=self._lines), JobReport)
            if self._seq == state.seq:
                printed = self._printed(Printing(call, report.output.masked(session.secrets)))
        if printed:
            await self._send(printed)
        with suppress(TimeoutError):
            async with asyncio.timeout(JOB_LOOK_S):
                await session.until(lambda: self._seq < session.durable)

    async def _next_events(self) -> tuple[list[RecordEvent], int]:
        session = self._session
        after = self._seq
        durable = self._session.durable
        if after >= session.recent_after:
            return [event for event in session.recent if event.cursor.seq > after], durable
        events, through = await asyncio.to_thread(_read_events, session.log, after)
        through = min(through if through > after else session.recent_after, durable)
        return [event for event in events if event.cursor.seq <= through], through

    async def _tell(self, event: RecordEvent) -> None:
        record = _record_of(event)
        if isinstance(record, r.Reply | r.Partial):
            for lane in LANES:
                if said := self._beyond_shown(record.turn, lane, getattr(record, lane), isinstance(record, r.Reply)):
                    await self._send(said)
        if isinstance(record, r.Reply | r.End | r.User):
            self._shown = dict.fromkeys(LANES, Shown())
        if isinstance(record, r.Dispatch | r.Result | r.Rewind):
            self._lines = 0
            self._pending = ""
        self._seq = record.seq
        await self._send(replace(event, cursor=self._cursor()))

    def _streamed(self) -> Said | None:
        stream = self._session.stream
        turn = self._session.state.turns
        if stream is None:
            return None
        for lane in LANES:
            shown = self._shown[lane].characters
            if stream.size(lane) <= shown:
                continue
            if self._agrees.get(lane) is stream:
                return self._say(turn, lane, stream.read(lane, shown))
            self._agrees[lane] = stream
            return self._beyond_shown(turn, lane, stream.read(lane), False)
        return None

    def _printed(self, printing: Printing | None) -> Printed | None:
        if not self._wants_output or printing is None:
            return None
        call, output = printing
        if output.end < self._lines or (output.end == self._lines and output.pending == self._pending):
            return None
        text = output.finished_lines(self._lines)
        self._lines = output.end
        self._pending = output.pending
        turn = self._session.state.turns
        return Printed(self._cursor(), turn, call.reply, call.index, call.call, text, output.pending)

    def _beyond_shown(self, turn: int, lane: Lane, text: str, whole: bool) -> Said | None:
        """What is new in one attempt's text: the rest if it repeats what was shown, and otherwise all of it."""
        shown = self._shown[lane]
        if len(text) < shown.characters and not whole:
            return None  # too short to tell
        if len(text) >= shown.characters and zlib.crc32(text[: shown.characters].encode()) == shown.crc:
            return self._say(turn, lane, text[shown.characters :]) if len(text) > shown.characters else None
        self._shown[lane] = Shown()
        return self._say(turn, lane, text, anew=True)

    def _say(self, turn: int, lane: Lane, text: str, *, anew: bool = False) -> Said:
        shown = self._shown[lane]
        self._shown[lane] = Shown(shown.characters + len(text), zlib.crc32(text.encode(), shown.crc))
        return Said(self._cursor(), turn, text, lane, anew)

    def _cursor(self) -> Cursor:
        return Cursor(self._seq, self._shown["text"], self._shown["thought"], self._lines)


def _record_of(event: RecordEvent) -> r.AnyRecord:
    return event.record if isinstance(event, Logged) else event.end


def _read_events(log: Log, after: int) -> tuple[list[RecordEvent], int]:
    """The events of the segment that follows the record `after`, and the last `seq` in it."""
    state, scans = log.since_checkpoint(after)
    return replay(log.session, state, (entry for scan in scans for entry in scan.entries), after), state.seq
