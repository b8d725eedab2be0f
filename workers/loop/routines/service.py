"""All routines of the home: finds their files, keeps their time, and answers the requests about them."""

import asyncio
import logging
from contextlib import suppress
from itertools import count, islice

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages import routines as m
from ....protocol.messages.loop import check_labels
from ....protocol.routines import records as r
from ....protocol.routines.routine import Routine, check_routine_name, invalid, no_such_routine
from ....protocol.routines.schedule import Schedule
from ....protocol.session import records as session_records
from ....protocol.session.usage import Usage
from ....protocol.settings.channels import check_reachable
from ....protocol.settings.config import key_in
from ....protocol.store import routine_file, routine_log
from ....protocol.store.disk import Stamp, write_whole
from ....protocol.wire.frames import Ok
from ...server import Caller, Handlers
from ..decide import briefing, budget, models
from ..decide import routines as decide
from ..sessions.cache import SessionCache
from ..world import World
from . import runner
from .pruning import Pruning
from .runner import OpenRoutine, Runner, Shared
from .runs import Runs, Turns

LOOKS = 100  # files at each look, in turn. A routine's own is also looked at before each of its runs
LOOKS_A_LISTING = 5  # at most, since an unpacked archive can leave the folder's time as it was

log = logging.getLogger(__name__)


class Routines:
    def __init__(self, world: World, sessions: SessionCache, turns: Turns) -> None:
        self.runners: dict[str, Runner] = {}
        self._world = world
        self._shared = Shared(world, Runs(world, sessions, turns), asyncio.get_running_loop().time())
        self._pruning = Pruning(world, sessions)
        self._listed: list[str] = []  # the folder at the last look
        self._folder_stamps: list[Stamp | None] = []  # at the last two looks
        self._looked = 0
        self._looked_at = 0.0

    def table(self) -> Handlers:
        return {
            m.AddRoutine: self._add,
            m.RunRoutine: self._run,
            m.PauseRoutine: self._pause,
            m.ResumeRoutine: self._resume,
            m.RemoveRoutine: self._remove,
            m.Deliver: self._deliver,
            m.SurveyRoutines: self._survey,
        }

    async def watch(self) -> None:
        """For as long as the worker lives."""
        for look in count():
            try:
                if self._folder_has_changed() or look % LOOKS_A_LISTING == 0:
                    self._find()
            except OSError:
                self._folder_stamps = []
            self._look()
            self._pruning.consider(self.runners.values())
            await asyncio.sleep(runner.LOOK_S)

    def settings_changed(self) -> None:
        for one in self.runners.values():
            if one.log and one.log.state.queued:
                one.attend()

    def durable(self, session: str, record: session_records.AnyRecord) -> None:
        for one in list(self._shared.watchers.get(session, ())):
            if isinstance(record, session_records.End | session_records.Withdrawn | session_records.Undone):
                one.session_changed(session)
            elif isinstance(record, session_records.Park) and one.log and one.log.state.queued:
                one.attend()

    async def add(self, name: str, key: str, routine: Routine, asked: float, secret: str = "") -> Schedule:
        """Its slots are those after `asked`. The key is logged before the file is written, so a repeat knows it."""
        world = self._world
        if name not in self.runners:  # or a routine that is refused would leave a log
            await self._check_new(routine, asked)
        one = self._runner(name)
        async with one.loaded() as opened:
            state = opened.state
            was_removed = state.knows(key) and not (state.armed and state.armed.key == key)
            if not (one.has_file or was_removed):
                routine, schedule = await self._check_new(routine, asked)
                data = routine_file.render(world.home, name, routine)
                opened.extend(decide.remove(state, world.now()) if state.armed or state.queued else [])
                opened.extend([r.Armed(schedule=schedule, since=asked, key=key)])
                await opened.synced()
                await one.on_disk("write the file", lambda: self._write(name, data, secret))
            elif not state.knows(key):
                hint = f"Edit {routine_file.path_of(world.home, name)}, or use another name."
                raise PerdureError("routine_exists", f"There is already a routine {name!r}.", hint)
        async with one.loaded() as opened:
            if opened.state.armed is None or one.definition.problem:
                raise PerdureError.of(one.definition.problem) if one.definition.problem else no_such_routine(name)
            self._mark()
            return opened.state.armed.schedule

    async def check(self, routine: Routine, now: float) -> tuple[Routine, Schedule]:
        """As its file is to have it. Raises if it could not run."""
        world = self._world
        settings = world.settings()
        models.table(settings, routine.model)
        check_reachable(settings, routine.notify)
        environment, _ = briefing.environment_of(routine.environment, world.environ, settings.machine)
        given = routine_file.table_of(replace(routine, environment=environment))

        def checked() -> tuple[Routine, Schedule]:
            zone = routine.tz or world.zone()
            made = routine_file.new(given, world.home.root, zone, now)
            if made.workspace:
                world.check_workspace(made.workspace)
            return made, Schedule.of(made, zone)

        return await asyncio.to_thread(checked)

    async def _check_new(self, routine: Routine, now: float) -> tuple[Routine, Schedule]:
        if not self._places_left():
            message = f"The home already has {routine_file.MAX_ROUTINES} routines."
            raise PerdureError("too_many", message, "Remove those that are finished.")
        return await self.check(routine, now)

    def _places_left(self) -> int:
        """For more routines. Those that were removed take none."""
        return max(0, routine_file.MAX_ROUTINES - sum(not one.is_removed for one in self.runners.values()))

    def _write(self, name: str, data: bytes, secret: str) -> None:
        """A secret that is left from an earlier routine of that name is never used again."""
        home = self._world.home
        disk = self._world.disk
        disk.remove(path := routine_file.generated_secret(home, name))
        if secret:
            write_whole(disk, path, f"{secret}\n".encode())
        write_whole(disk, routine_file.path_of(home, name), data)

    async def _add(self, request: m.AddRoutine, caller: Caller) -> m.Added:
        check_labels(request.key)
        if request.secret:
            _check_secret(request)
        routine = request.routine
        await self.add(check_routine_name(request.name), request.key, routine, self._world.now(), request.secret)
        if routine.max_usd or routine.day_usd:
            with suppress(PerdureError):  # there is no model yet, and a run waits for one
                model = self._world.models.get(models.table(self._world.settings(), routine.model))
                await model.priced()
                if model.price(Usage(input=1)) is None:
                    problem = budget.unknown_price(model.name)
                    return m.Added(f"Its runs will fail. {problem.message} {problem.hint}")
        return m.Added()

    async def _run(self, request: m.RunRoutine, caller: Caller) -> m.Accepted:
        check_labels(request.key)
        one = self.known(request.name)
        key = decide.key_of("manual", request.key)
        await one.until(lambda: one.routine and one.routine.webhook)  # a run that has just ended is no longer open
        async with one.loaded() as opened:
            state = opened.state
            if not (is_repeat := state.knows(key)):
                routine = _usable(one, opened)
                opened.extend([decide.by_hand(one.name, state, routine, one.caps(routine), key, self._world.now())])
        await self._settle(one, opened)
        await one.until(lambda: key not in state.queued and (key not in state.open or state.open[key].is_handed))
        await opened.synced()
        return m.Accepted(key, is_repeat)

    async def _pause(self, request: m.PauseRoutine, caller: Caller) -> Ok:
        check_labels(request.key)
        async with (one := self.known(request.name)).loaded() as opened:
            if not opened.state.knows(request.key):
                _require_file(one, opened)
                opened.extend([r.Paused(by="hand", reason="It was paused by hand.", key=request.key)])
        await self._settle(one, opened)
        return Ok()

    async def _resume(self, request: m.ResumeRoutine, caller: Caller) -> Ok:
        check_labels(request.key)
        async with (one := self.known(request.name)).loaded() as opened:
            if not opened.state.knows(request.key):
                _require_file(one, opened)
                opened.extend(decide.resume(opened.state, request.key, self._world.now(), discard=request.discard))
        await self._settle(one, opened)
        self._mark()
        return Ok()

    async def _remove(self, request: m.RemoveRoutine, caller: Caller) -> Ok:
        """The file goes first. If nothing more is done, that is a removal by hand."""
        check_labels(request.key)
        home = self._world.home
        disk = self._world.disk

        def delete() -> None:
            disk.remove(routine_file.path_of(home, request.name))
            disk.remove(routine_file.generated_secret(home, request.name))
            disk.sync_folder(home.routines)

        async with (one := self.known(request.name)).loaded() as opened:
            if not opened.state.knows(request.key):
                if not (one.has_file or opened.state.armed):
                    raise no_such_routine(one.name)
                await one.on_disk("remove the file", delete)
                opened.extend(decide.remove(opened.state, self._world.now(), request.key))
        await self._settle(one, opened)
        return Ok()

    async def _deliver(self, request: m.Deliver, caller: Caller) -> m.Accepted:
        check_labels(request.delivery, request.event)
        key = decide.key_of("webhook", request.delivery)
        async with (one := self.known(request.name)).loaded() as opened:
            if not (is_repeat := opened.state.knows(key)):
                if not _usable(one, opened).webhook:
                    raise no_such_routine(request.name)
                opened.extend([decide.accept(opened.state, request, self._world.now())])
        await self._settle(one, opened)
        return m.Accepted(key, is_repeat)

    async def _survey(self, request: m.SurveyRoutines, caller: Caller) -> m.RoutineSurvey:
        for one in list(self.runners.values()):
            await one.until_loaded()
        now = self._world.now()
        found = [one.health(now) for _, one in sorted(self.runners.items()) if one.log or one.step_problem]
        return m.RoutineSurvey([one for one in found if one.state != "removed"], dict(self._shared.outcomes))

    async def _settle(self, one: Runner, opened: OpenRoutine) -> None:
        one.attend()
        await opened.synced()

    def known(self, name: str) -> Runner:
        """A request may come before the look that would have found the file."""
        if check_routine_name(name) not in self.runners:
            with suppress(OSError):
                self._find()
        if name not in self.runners:
            raise no_such_routine(name)
        return self.runners[name]

    def _runner(self, name: str) -> Runner:
        if name not in self.runners:
            self.runners[name] = Runner(name, self._shared)
            self.runners[name].attend()
        return self.runners[name]

    def _folder_has_changed(self) -> bool:
        """Since the look before the last, as a change can share its file time with the one before it."""
        try:
            stamp = self._world.disk.stamp(self._world.home.routines)
        except FileNotFoundError:
            stamp = None
        earlier = self._folder_stamps
        self._folder_stamps = [*earlier[-1:], stamp]
        return earlier != [stamp, stamp]

    def _find(self) -> None:
        home = self._world.home
        disk = self._world.disk
        if (listed := disk.names(home.routines)) == self._listed:
            return
        files = routine_file.names(home, disk)
        logged = routine_log.logged_names(home, disk) if not self._listed else []
        new = [name for name in dict.fromkeys([*logged, *files]) if name not in self.runners]
        room = self._places_left() + len(set(logged).difference(files))
        for name in new[:room]:
            self._runner(name)
        if new[room:]:
            log.error("%d routines do not run: a home may have %d", len(new[room:]), routine_file.MAX_ROUTINES)
        self._listed = listed

    def _look(self) -> None:
        now = self._world.now()
        was_set_back = now < self._looked_at - decide.SET_BACK_S
        self._looked_at = now
        for one in islice(self.runners.values(), self._looked, self._looked + LOOKS):
            one.look()
        self._looked = self._looked + LOOKS if self._looked + LOOKS < len(self.runners) else 0
        for one in self.runners.values():
            if was_set_back:
                one.attend()
            elif one.due <= now + runner.LOOK_S:
                one.keep_time(now)
        self._mark()

    def _mark(self) -> None:
        """The supervisor keeps a stack that was started on demand for as long as this file is there."""
        is_due = any(one.needs_a_stack for one in self.runners.values())
        path = self._world.home.routines_due
        with suppress(OSError):
            if is_due and path.name not in self._listed:
                self._world.disk.open(path).close()
            elif not is_due and path.name in self._listed:
                self._world.disk.remove(path)


def _require_file(one: Runner, opened: OpenRoutine) -> None:
    if not one.has_file:
        raise no_such_routine(one.name)
    one.catch_up(opened)


def _usable(one: Runner, opened: OpenRoutine) -> Routine:
    _require_file(one, opened)
    if one.routine is None:
        assert one.definition.problem
        raise PerdureError.of(one.definition.problem)
    return one.routine


def _check_secret(request: m.AddRoutine) -> None:
    if not request.routine.webhook or request.routine.secret_file:
        raise invalid("A secret is only for a webhook that names no secret_file.", "Leave it out.")
    try:
        if key_in(request.secret) != request.secret:
            raise ValueError("it must be one line, with no quotes or spaces around it")
    except ValueError as error:
        raise invalid(f"The secret cannot be used: {error}.", "Leave it out to have one generated.") from None
