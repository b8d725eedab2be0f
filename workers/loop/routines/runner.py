"""One routine in the loop. Whatever may concern it calls `attend`, and it takes steps until there are none."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from math import inf
from typing import TypeVar

from ....protocol.errors import PerdureError, Problem, storage_error
from ....protocol.routines import records as r
from ....protocol.routines.routine import Caps, Routine
from ....protocol.routines.schedule import Schedule, rfc3339
from ....protocol.routines.state import Run
from ....protocol.session.billing import DAY_S
from ....protocol.settings.redact import worth_masking
from ....protocol.store import routine_file
from ....protocol.store.disk import Stamp, write_whole
from ..decide import routines as decide
from ..sessions.cache import uncancellable
from ..world import World
from .open_log import OpenLog
from .runs import Runs

LOOK_S = 1.0  # how soon an edit, a jump of the clock or a disk that works again is noticed
GONE_S = 5.0  # a file that is missing for this long was removed, and is not being saved
LOADERS = 2  # threads, of the pool that syncs need too

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass
class Shared:
    """What all routines have in common."""

    world: World
    runs: Runs
    watchers: defaultdict[str, set["Runner"]] = field(default_factory=lambda: defaultdict(set))  # by session
    outcomes: Counter[str] = field(default_factory=Counter)
    loaders: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(LOADERS))


class Runner:
    def __init__(self, name: str, shared: Shared) -> None:
        self.name = name
        self.log: OpenLog | None = None
        self.routine: Routine | None = None  # None if its file is missing or broken
        self.problem: Problem | None = None  # with the file
        self.trouble: Problem | None = None  # that stopped its last step, which is tried again
        self.due = inf  # when it must next be attended to, by the time of day
        self._shared = shared
        self._world = shared.world
        self._path = routine_file.path_of(shared.world.home, name)
        self._schedule: Schedule | None = None
        self._stamp: Stamp | None = None  # of the file as it was read
        self._is_read = False
        self._missing_since: float | None = None  # by the event loop's clock
        self._still_open: set[str] = set()  # the runs whose sessions have had no news since they were looked at
        self._lock = asyncio.Lock()
        self._has_news = False
        self._driver: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._stepped = asyncio.Event()

    @property
    def needs_a_stack(self) -> bool:
        """A broken file does too, so that it runs once it is mended."""
        return self.due < inf or bool(self._driver or self.problem)

    @property
    def is_removed(self) -> bool:
        return self._is_read and not (self.routine or self.problem)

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
        if not self._is_current():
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

    @asynccontextmanager
    async def loaded(self) -> AsyncIterator[OpenLog]:
        """With its log open and its file as that is now. Whoever changes the file does so in here."""
        async with self._lock:
            if self.log is None or self.log.is_outdated:
                await uncancellable(asyncio.ensure_future(self._open()))
            assert self.log
            if not self._is_current():
                await self._read(self.log)
            yield self.log

    async def delete_log(self, seq: int) -> None:
        """Of a routine that was removed, unless anything has happened to it since the record `seq`."""
        async with self.loaded() as opened:
            if opened.state.seq == seq and self.is_removed and not (opened.state.armed or opened.state.has_runs):
                self.log = None
                await self.on_disk("delete the log", lambda: self._world.disk.remove(opened.stored.folder))

    async def on_disk(self, what: str, work: Callable[[], T]) -> T:
        try:
            async with self._shared.loaders:
                return await uncancellable(asyncio.get_running_loop().run_in_executor(None, work))
        except OSError as error:
            raise storage_error(f"{what} of routine {self.name!r}", error) from error

    def caps(self, routine: Routine) -> Caps:
        return Caps.of(routine, self._world.settings().routines)

    def catch_up(self, opened: OpenLog) -> None:
        """Log what has come about with no request. A request does this first, so that it finds the routine as it is."""
        state = opened.state
        now = self._world.now()
        if self.routine and self._schedule:
            opened.extend(decide.arm(state, self._schedule, now))
            opened.extend(decide.pause_if_failing(state))
        elif self._is_gone() and (state.armed or state.queued):
            opened.extend(decide.remove(state, now))

    async def _drive(self) -> None:
        while self._has_news:
            self._has_news = False
            try:
                await self._step()
                self.trouble = None
            except PerdureError as error:
                if error.problem != self.trouble:
                    log.error("routine %s: %s", self.name, error.problem.message)
                self.trouble = error.problem
                break
            finally:
                self._stepped.set()
                self._stepped.clear()
        self._driver = None
        if self._timer:
            self._timer.cancel()
            self._timer = None
        now = self._world.now()
        self.due = now + LOOK_S if self.trouble else self._next_due(now)
        self.keep_time(now)

    async def _step(self) -> None:
        """Runs that have ended are recorded first, or a slot would be skipped for one of them."""
        async with self.loaded() as opened:
            state = opened.state
        ended = [run for key, run in state.open.items() if run.is_handed and key not in self._still_open]
        failures = await asyncio.gather(*(self._finish(opened, run) for run in ended))
        named = self.routine.session if self.routine and self.routine.webhook and state.queued else ""
        occupancy = await self._occupancy(named) if named else "free"
        async with self.loaded() as current:
            if current is not opened:
                self._has_news = True
                return
            self.catch_up(opened)
            if routine := self.routine:
                now = self._world.now()
                if not self._has_news:  # or else a run may have ended meanwhile
                    opened.extend(decide.for_slots(state, self.caps(routine), now))
                while records := decide.assign(self.name, state, routine, self.caps(routine), now, occupancy):
                    opened.extend(records)
        unsent = [run for run in state.open.values() if not run.is_handed and (routine or not state.armed)]
        await opened.synced()
        failures += await asyncio.gather(*(self._hand_over(opened, routine, run) for run in unsent))
        if failure := next(filter(None, failures), None):
            raise failure
        await opened.synced()

    async def _finish(self, opened: OpenLog, run: Run) -> PerdureError | None:
        """The error is returned, so that one session's trouble holds up no other run."""
        self._still_open.add(key := run.triggered.key)
        self._shared.watchers[run.assigned.session].add(self)
        try:
            if finished := await self._shared.runs.outcome(self.name, run):
                self._still_open.discard(key)
                self._unwatch(run.assigned.session)
                opened.extend([finished])
        except PerdureError as error:
            self._still_open.discard(key)
            return error
        return None

    async def _hand_over(self, opened: OpenLog, routine: Routine | None, run: Run) -> PerdureError | None:
        try:
            opened.extend([await self._shared.runs.hand_over(self.name, routine, opened.state, run)])
        except PerdureError as error:
            return error
        self._has_news = True
        return None

    async def _occupancy(self, id: str) -> decide.Occupancy:
        self._shared.watchers[id].add(self)
        return await self._shared.runs.occupancy(id)

    def _unwatch(self, id: str) -> None:
        """A named session stays watched."""
        if not (self.routine and self.routine.session == id):
            watchers = self._shared.watchers
            watchers[id].discard(self)
            if not watchers[id]:
                del watchers[id]

    def _next_due(self, now: float) -> float:
        state = self.log.state if self.log else None
        if state is None or self.problem:
            return inf
        if self.routine is None:
            return now + LOOK_S if state.armed or state.queued else inf
        if state.queued and state.day_at(now).capped:
            return (now // DAY_S + 1) * DAY_S
        return inf if state.paused else next(state.coming(), inf)

    async def _open(self) -> None:
        if self.log:
            try:
                await self.log.abandon()
            except OSError as error:
                raise storage_error(f"cut back the log of routine {self.name!r}", error) from error
        self.log = opened = await self.on_disk("open the log", lambda: OpenLog(self._world, self.name, self._logged))
        self._still_open.clear()
        if opened.restore:
            opened.extend(decide.after_restore(opened.state, *opened.restore))

    async def _read(self, opened: OpenLog) -> None:
        stamp = self._file_stamp()
        zone = opened.state.zone
        before = self.routine, self.problem
        try:
            self.routine, self._schedule = await self.on_disk("keep the secret", lambda: self._read_file(zone))
            self.problem = None
        except PerdureError as error:
            if error.problem.type == "storage":
                raise
            if error.problem != self.problem:
                log.error("routine %s does not run: %s %s", self.name, error, error.problem.hint)
            self.routine = self._schedule = None
            self.problem = error.problem
            self._is_read = not isinstance(error.__cause__, OSError)  # whose remedy need not change the stamp
        else:
            self._is_read = True
        self._stamp = stamp
        self._missing_since = None if self.routine or self.problem else asyncio.get_running_loop().time()
        if (self.routine, self.problem) != before:
            self.attend()

    def _read_file(self, zone: str) -> tuple[Routine | None, Schedule | None]:
        world = self._world
        if (routine := routine_file.read(world.home, self.name, world.disk)) is None:
            return None, None
        if routine.webhook:
            path = routine_file.generated_secret(world.home, self.name)
            if not routine.secret_file and path.name not in world.disk.names(path.parent):
                write_whole(world.disk, path, f"whsec_{world.token()}{world.token()}\n".encode())
            with suppress(PerdureError):  # a delivery is told
                world.secrets.update(worth_masking([routine_file.secret(world.home, self.name, routine)]))
        return routine, Schedule.of(routine, routine.tz or zone or world.zone())

    def _is_current(self) -> bool:
        return self._is_read and self._stamp == self._file_stamp()

    def _is_gone(self) -> bool:
        return self._missing_since is not None and asyncio.get_running_loop().time() > self._missing_since + GONE_S

    def _file_stamp(self) -> Stamp | None:
        with suppress(OSError):
            return self._world.disk.stamp(self._path)
        return None

    def _logged(self, record: r.AnyRecord) -> None:
        if isinstance(record, r.Passed | r.Finished):
            self._shared.outcomes[record.outcome] += 1
        match record:
            case r.Assigned():
                log.info("routine %s starts a run", self.name, extra={"session": record.session})
            case r.Finished(outcome="failed"):
                log.warning("routine %s: a run failed: %s", self.name, record.reason)
            case r.Passed(outcome="missed"):
                log.warning("routine %s missed %s: %s", self.name, rfc3339(record.slot), record.reason)
            case r.Capped():
                log.warning("routine %s begins no more runs today. %s", self.name, record.reason)
            case r.Paused(by="failures" | "restore"):
                log.warning("routine %s is paused. %s", self.name, record.reason)
            case _:
                pass
