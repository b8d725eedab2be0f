"""One routine in the loop. Whatever may concern it calls `attend`, and it takes steps until there are none."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import TypeVar

from ....protocol.errors import PerdureError, Problem
from ....protocol.messages.routines import Health
from ....protocol.routines import records as r
from ....protocol.routines.routine import Caps, Routine
from ....protocol.routines.schedule import LATE_S
from ....protocol.routines.state import OpenRun, RoutineState
from ....protocol.session.billing import DAY_S
from ....protocol.settings.redact import worth_masking
from ....protocol.store.routine_log import RoutineLog
from ....protocol.store.untold import Mark
from ....protocol.views import story
from ....protocol.views.routines import health
from ...open_log import OpenLog
from ..decide import news
from ..decide import routines as decide
from ..sessions.cache import on_disk, uncancellable
from ..world import World
from .definition import Definition, read_definition
from .runs import Runs

LOOK_S = 1.0  # how soon an edit, a jump of the clock or a disk that works again is noticed
GONE_S = 5.0  # a file that is missing for this long was removed, and is not being saved
CATCH_UP_S = 1.0  # after the loop's start, before a slot that is late runs
BURST_S = 0.25  # between two steps while deliveries pour in. A sender cannot wait, and a run can
LOADERS = 2  # threads, of the pool that syncs need too

T = TypeVar("T")
OpenRoutine = OpenLog[RoutineState, r.AnyRecord]
log = logging.getLogger(__name__)


@dataclass
class Shared:
    """What all routines have in common."""

    world: World
    runs: Runs
    started: float  # by the event loop's clock
    watchers: defaultdict[str, set["Runner"]] = field(default_factory=lambda: defaultdict(set))  # by session
    outcomes: Counter[str] = field(default_factory=Counter)
    loaders: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LOADERS))


class Runner:
    def __init__(self, name: str, shared: Shared) -> None:
        self.name = name
        self.log: OpenRoutine | None = None
        self.definition = Definition()
        self.step_problem: Problem | None = None  # its last step is tried again
        self.due = inf  # when it must next be attended to, by the time of day
        self._shared = shared
        self._world = shared.world
        self._missing_since: float | None = None  # by the event loop's clock
        self._still_open: set[str] = set()  # the runs whose sessions have had no news since they were looked at
        self._lock = asyncio.Lock()
        self._has_news = False
        self._deliveries = 0  # stored during this step
        self._driver: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._stepped = asyncio.Event()

    @property
    def routine(self) -> Routine | None:
        """None if its file is missing or broken."""
        return self.definition.routine

    @property
    def has_file(self) -> bool:
        return bool(self.definition.routine or self.definition.problem)

    @property
    def needs_a_stack(self) -> bool:
        """A broken file does too, so that it runs once it is mended."""
        return self.due < inf or bool(self._driver or self.definition.problem)

    @property
    def is_removed(self) -> bool:
        return bool(self.definition.stamps) and not self.has_file

    def attend(self) -> None:
        self._has_news = True
        self._driver = self._driver or self._world.spawn(self._drive())

    def session_changed(self, id: str) -> None:
        """A turn there has ended, or a prompt was withdrawn."""
        runs = self.log.state.open.items() if self.log else ()
        self._still_open -= {key for key, run in runs if run.assigned.session == id}
        self.attend()

    def look(self) -> None:
        """For what no message tells of: an edit of the file, and a session that was removed by hand."""
        world = self._world
        if not self.definition.is_current(world.disk):
            self.attend()
        with suppress(OSError):
            for run in self.log.state.open.values() if self.log else ():
                if run.is_handed and not world.disk.names(world.home.session(run.assigned.session)):
                    self.session_changed(run.assigned.session)

    def keep_time(self, now: float) -> None:
        """A timer is set only for the last stretch, since it knows nothing of a suspend or a clock that is set."""
        if self.due <= now + LOOK_S and not (self._timer or self._driver):
            self._timer = asyncio.get_running_loop().call_later(max(0.0, self.due - now) + 0.001, self.attend)

    async def until(self, condition: Callable[[], object]) -> None:
        """Or until it can do no more for now."""
        while self._driver and not condition():
            await self._stepped.wait()

    async def until_loaded(self) -> None:
        await self.until(lambda: self.has_file or self.is_removed)

    @asynccontextmanager
    async def loaded(self) -> AsyncIterator[OpenRoutine]:
        """With its log open and its file as that is now. Whoever changes the file does so in here."""
        async with self._lock:
            if self.log is None or self.log.is_outdated:
                await uncancellable(asyncio.ensure_future(self._open()))
            assert self.log
            if not self.definition.is_current(self._world.disk):
                await self._read(self.log)
            yield self.log

    async def delete_log(self, seq: int) -> None:
        """Of a routine that was removed, unless anything has happened to it since the record `seq`."""
        async with self.loaded() as opened:
            if opened.state.seq == seq and self.is_removed and not (opened.state.armed or opened.state.has_runs):
                self.log = None
                await self.on_disk("delete the log", lambda: self._world.disk.remove(opened.stored.folder))

    async def on_disk(self, what: str, work: Callable[[], T]) -> T:
        async with self._shared.loaders:
            return await on_disk(f"{what} of routine {self.name!r}", work)

    def caps(self, routine: Routine) -> Caps:
        return Caps.of(routine, self._world.settings().routines)

    def health(self, now: float) -> Health:
        state = self.log.state if self.log else None
        caps = self.caps(self.routine) if self.routine else None
        return health(self.name, state, caps, self.definition.problem or self.step_problem, now)

    def catch_up(self, opened: OpenRoutine) -> None:
        """Log what has come about with no request. A request does this first, so that it finds the routine as it is."""
        state = opened.state
        now = self._world.now()
        if schedule := self.definition.schedule:
            opened.extend(decide.arm(state, schedule, now))
            self._record(opened, decide.pause_if_failing(state))
        elif self._is_gone() and (state.armed or state.queued):
            opened.extend(decide.remove(state, now))

    async def _drive(self) -> None:
        while self._has_news:
            self._has_news = False
            self._deliveries = 0
            try:
                await self._step()
                self.step_problem = None
            except PerdureError as error:
                if error.problem != self.step_problem:
                    log.error("routine %s: %s", self.name, error.problem.message, extra={"routine": self.name})
                self.step_problem = error.problem
                break
            self._wake_waiters()
            if self._deliveries > 1:
                await asyncio.sleep(BURST_S)
        self._driver = None
        self._wake_waiters()
        if self._timer:
            self._timer.cancel()
            self._timer = None
        now = self._world.now()
        self.due = now + LOOK_S if self.step_problem else self._next_due(now)
        self.keep_time(now)

    def _wake_waiters(self) -> None:
        self._stepped.set()
        self._stepped.clear()

    async def _step(self) -> None:
        """Runs that have ended are recorded first, or a slot would be skipped for one of them."""
        async with self.loaded() as opened:
            state = opened.state
        ended = [run for key, run in state.open.items() if run.is_handed and key not in self._still_open]
        failures = await asyncio.gather(*(self._finish(opened, run) for run in ended))
        occupancy = await self._occupancy() if state.queued else "busy"  # a delivery that comes now gets another step
        async with self.loaded() as current:
            if current is not opened:
                self._has_news = True
                return
            self.catch_up(opened)
            if routine := self.routine:
                now = self._world.now()
                if not (self._has_news or self._held_s(state, now)):  # news may be of a run that has ended
                    self._record(opened, decide.for_slots(state, self.caps(routine), now))
                while records := decide.assign(self.name, state, routine, self.caps(routine), now, occupancy):
                    self._record(opened, records)
        unsent = [run for run in state.open.values() if not run.is_handed and (routine or not state.armed)]
        await opened.synced()
        failures += await asyncio.gather(*(self._hand_over(opened, routine, run) for run in unsent))
        if failure := next(filter(None, failures), None):
            raise failure
        await opened.synced()

    async def _finish(self, opened: OpenRoutine, run: OpenRun) -> PerdureError | None:
        """The error is returned, so that one session's trouble holds up no other run."""
        self._still_open.add(key := run.triggered.key)
        self._shared.watchers[run.assigned.session].add(self)
        try:
            if finished := await self._shared.runs.outcome(self.name, run):
                self._still_open.discard(key)
                self._record(opened, [finished])
                self._unwatch(opened.state, run.assigned.session)
        except PerdureError as error:
            self._still_open.discard(key)
            return error
        return None

    async def _hand_over(self, opened: OpenRoutine, routine: Routine | None, run: OpenRun) -> PerdureError | None:
        try:
            self._record(opened, [await self._shared.runs.hand_over(self.name, routine, opened.state, run)])
        except PerdureError as error:
            return error
        self._has_news = True
        return None

    async def _occupancy(self) -> decide.Occupancy:
        if not (self.routine and self.routine.webhook and self.routine.session):
            return "busy"
        self._shared.watchers[self.routine.session].add(self)
        return await self._shared.runs.occupancy(self.routine)

    def _unwatch(self, state: RoutineState, id: str) -> None:
        """A named session stays watched."""
        is_named = self.routine and self.routine.session == id
        if not is_named and all(run.assigned.session != id for run in state.open.values()):
            watchers = self._shared.watchers
            watchers[id].discard(self)
            if not watchers[id]:
                del watchers[id]

    def _held_s(self, state: RoutineState, now: float) -> float:
        """After downtime the stack may have been started to pause or remove this routine, and that must come first."""
        left_s = self._shared.started + CATCH_UP_S - asyncio.get_running_loop().time()
        return left_s if left_s > 0 and next(state.coming(), inf) < now - LATE_S else 0.0

    def _next_due(self, now: float) -> float:
        state = self.log.state if self.log else None
        if state is None or self.definition.problem:
            return inf
        if self.routine is None:
            return now + LOOK_S if state.armed or state.queued else inf
        if state.queued and state.day_at(now).capped:
            return (now // DAY_S + 1) * DAY_S
        if held_s := self._held_s(state, now):
            return now + held_s
        return inf if state.paused else next(state.coming(), inf)

    async def _open(self) -> None:
        world = self._world

        def take_over() -> OpenRoutine:
            stored = RoutineLog(world.home, self.name, world.disk)
            remark_on = partial(story.of_routine, self.name)
            return OpenLog(stored, world.now, world.secrets, self._logged, self._mark_as_untold, remark_on)

        if self.log:
            await self.log.abandon()
        self.log = opened = await self.on_disk("open the log", take_over)
        self._still_open.clear()
        if opened.restore:
            opened.extend(decide.after_restore(opened.state, *opened.restore))

    async def _read(self, opened: OpenRoutine) -> None:
        zone = opened.state.zone
        found = await self.on_disk("write the secret", lambda: read_definition(self._world, self.name, zone))
        before = self.definition
        self.definition = found
        self._world.secrets.update(worth_masking([found.secret]))
        if found.problem and found.problem != before.problem:
            log.error("routine %s does not run: %s", self.name, found.problem, extra={"routine": self.name})
        self._missing_since = asyncio.get_running_loop().time() if self.is_removed else None
        if (found.routine, found.problem) != (before.routine, before.problem):
            self.attend()

    def _is_gone(self) -> bool:
        return self._missing_since is not None and asyncio.get_running_loop().time() > self._missing_since + GONE_S

    def _record(self, opened: OpenRoutine, records: list[r.AnyRecord]) -> None:
        """For records that may be news. The file can be gone by the time that they are told."""
        opened.extend(news.addressed(record, self.routine.notify if self.routine else ()) for record in records)

    def _mark_as_untold(self, record: r.AnyRecord) -> list[Callable[[], None]]:
        world = self._world
        channels = news.channels_of_routine(record, world.settings())
        return [world.marks.add(name, Mark("routine", self.name, record.seq)) for name in channels]

    def _logged(self, record: r.AnyRecord) -> None:
        if isinstance(record, r.Passed | r.Finished):
            self._shared.outcomes[record.outcome] += 1
        if isinstance(record, r.Triggered) and record.trigger == "webhook":
            self._deliveries += 1
