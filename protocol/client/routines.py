"""`perdure.routines`. What only reads goes to the files, and starts no stack."""

import builtins
import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import TypedDict, TypeVar, Unpack

from msgspec.structs import replace

from .. import system
from ..errors import PerdureError
from ..messages import routines as m
from ..paths import current_folder, new_key
from ..routines.routine import Routine, check_routine_name, invalid, no_such_routine
from ..settings import Approval, Backend
from ..store import routine_file
from ..store.reader import Log
from ..text import well_formed
from ..views import routines as views
from ..views.routines import RoutineInfo
from ..views.runs import Run
from ..wire.frames import Ok
from .api import AsyncPerdure
from .arguments import check_types, refuse_unknown
from .sync import blocking

T = TypeVar("T")


class RoutineOptions(TypedDict, total=False):
    """The keys of a routine's file. One of the first four is needed."""

    cron: str | None
    every: str | timedelta | None
    at: str | datetime | None  # also "in 2h" or "tomorrow 09:00"
    webhook: bool
    tz: str | None  # by default this computer's
    events: Sequence[str]
    secret_file: str | os.PathLike[str] | None
    parallel: int | None
    workspace: str | os.PathLike[str] | None  # by default that of `session`, or else the current folder
    session: str | None
    model: str | None
    until: str | None
    notify: Sequence[str]
    max_tokens: int | None
    max_usd: float | None
    day_tokens: int | None
    day_usd: float | None
    day_runs: int | None
    allow_all: bool
    approval: Approval | None
    backend: Backend | None
    deny: Sequence[str]
    ask: Sequence[str]
    environment: Mapping[str, str]  # by default what commands get of this process's


class AsyncRoutines:
    def __init__(self, perdure: AsyncPerdure) -> None:
        self._perdure = perdure
        self._home = perdure.home

    async def add(self, name: str, prompt: str, **options: Unpack[RoutineOptions]) -> RoutineInfo:
        """Write its file, and have a stack that stays for as long as it is due."""
        routine = await self.check(name, prompt, **options)
        terms = await self._perdure.start()
        routine = replace(
            routine,
            at=at if isinstance(at := options.get("at"), str) else routine.at,  # "in 2s" counts from the loop's now
            approval=routine.approval or terms.approval,
            backend=routine.backend or terms.backend,
            deny=(*routine.deny, *terms.deny),
            ask=(*routine.ask, *terms.ask),
        )
        if warning := (await self._perdure.request(m.AddRoutine(name, new_key(), routine), m.Added)).warning:
            self._perdure._notify(warning)
        return await self.show(name)

    async def check(self, name: str, prompt: str, **options: Unpack[RoutineOptions]) -> Routine:
        """What `add` would write, or its error, as far as that is known without a stack."""
        refuse_unknown(options, RoutineOptions)
        check_types(str, name=name, prompt=prompt)
        self._refuse_agents()
        return await self._read(lambda: self._checked(check_routine_name(name), well_formed(prompt), options))

    async def list(self) -> builtins.list[RoutineInfo]:
        """By name, the broken ones too."""
        stack = self._perdure.stack
        return await self._read(lambda: views.describe_all(self._home, stack.settings.routines, time.time()))

    async def show(self, name: str) -> RoutineInfo:
        """Its state, limits and spending of today, its open runs and the last that ended."""
        stack = self._perdure.stack
        return await self._read(lambda: views.describe(self._home, name, stack.settings.routines, time.time()))

    async def runs(
        self, name: str | None = None, *, limit: int = views.MAX_RUNS, since: datetime | float = 0.0
    ) -> builtins.list[Run]:
        """The newest of one routine or of all, oldest first, with the slots that had none."""
        return await self._read(lambda: views.list_runs(self._home, name, time.time(), limit, _seconds(since)))

    async def next(
        self, name: str, count: int = 3, *, after: datetime | float | None = None
    ) -> builtins.list[datetime]:
        """Its coming slots, in its own time zone."""
        start = None if after is None else _seconds(after)
        schedule, slots = await self._read(lambda: views.coming_slots(self._home, name, time.time(), start, count))
        return [schedule.local(slot) for slot in slots]

    async def secret(self, name: str) -> str:
        """With which a webhook's deliveries are signed."""
        return await self._read(lambda: views.webhook_secret(self._home, name))

    async def run(self, name: str, *, key: str | None = None) -> Run:
        """Start a run now, and return once it has begun or is queued. A repeat with the same `key` starts none."""
        self._refuse_agents()
        await self._require(name)
        await self._perdure.start()
        accepted = await self._perdure.request(m.RunRoutine(name, key or new_key()), m.Accepted)
        return await self._read(lambda: views.find_run(self._home, name, accepted.key))

    async def pause(self, name: str) -> RoutineInfo:
        """Open runs go on. Slots are skipped, and deliveries queue."""
        await self._require(name)
        await self._perdure.request(m.PauseRoutine(name, new_key()), Ok)
        return await self.show(name)

    async def resume(self, name: str, *, discard: bool = False) -> RoutineInfo:
        """Go on with its next slot. The deliveries that are queued run now, unless they are discarded."""
        self._refuse_agents()
        await self._require(name)
        await self._perdure.start()
        await self._perdure.request(m.ResumeRoutine(name, new_key(), discard), Ok)
        return await self.show(name)

    async def remove(self, name: str) -> RoutineInfo:
        """Delete its file. Open runs go on, and `runs` still lists them all."""
        await self._require(name)
        await self._perdure.request(m.RemoveRoutine(name, new_key()), Ok)
        return await self.show(name)

    async def _require(self, name: str) -> None:
        """No stack is started for a name that is misspelt."""
        if (await self.show(name)).state == "removed":
            raise no_such_routine(name)

    async def _read(self, work: Callable[[], T]) -> T:
        return await self._perdure._wire.run_blocking(work)

    def _checked(self, name: str, prompt: str, options: RoutineOptions) -> Routine:
        given = {key: _as_written(value) for key, value in options.items()}
        given = {"prompt": prompt, "environment": self._perdure._environment(), **given}
        works_in = self._workspace_of(options.get("session"))
        if not (works_in or given.get("workspace")):
            given["workspace"] = current_folder()
        routine = routine_file.new(given, Path(current_folder()), routine_file.host_zone(), time.time())
        routine = replace(routine, workspace=routine.workspace and os.path.realpath(routine.workspace))
        if works_in and routine.workspace not in ("", os.path.realpath(works_in)):
            message = f"Session {routine.session!r} works in {works_in}, not in {routine.workspace}."
            raise invalid(message, "Leave the workspace out, or name another session.")
        if routine.secret_file:
            if os.path.exists(routine.secret_file) and not os.path.isfile(routine.secret_file):
                raise invalid(f"{routine.secret_file} is not a file.", "The secret is read for each delivery.")
            routine_file.secret(self._home, name, routine)
        if routine.workspace and not os.path.isdir(routine.workspace):
            raise invalid(f"The workspace {routine.workspace} is not a folder.", "Name one that exists.")
        return routine

    def _workspace_of(self, session: str | None) -> str:
        try:
            start = Log(self._home, session).state().start if session else None
        except PerdureError:
            return ""
        return start.workspace if start else ""

    def _refuse_agents(self) -> None:
        """It guards against a mistake. A sandbox or a VM cannot reach the home at all."""
        if self._perdure.stack.environ.get(system.GUEST) == str(self._home.root):
            hint = "Use the schedule tool, which asks the user; or leave it to them."
            raise PerdureError("forbidden", "An agent's command may not make or start a routine.", hint)


class Routines:
    def __init__(self, inner: AsyncRoutines) -> None:
        self._inner = inner

    add = blocking(AsyncRoutines.add)
    check = blocking(AsyncRoutines.check)
    list = blocking(AsyncRoutines.list)
    show = blocking(AsyncRoutines.show)
    runs = blocking(AsyncRoutines.runs)
    next = blocking(AsyncRoutines.next)
    secret = blocking(AsyncRoutines.secret)
    run = blocking(AsyncRoutines.run)
    pause = blocking(AsyncRoutines.pause)
    resume = blocking(AsyncRoutines.resume)
    remove = blocking(AsyncRoutines.remove)


def _as_written(value: object) -> object:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.0f}s"
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _seconds(moment: datetime | float) -> float:
    check_types(datetime | float | int, **{"a time": moment})
    return moment.timestamp() if isinstance(moment, datetime) else moment
