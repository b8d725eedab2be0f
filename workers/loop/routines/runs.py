"""What passes between a routine and a session: a run's message one way, and what came of it the other."""

import asyncio
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages.jobs import JobList, JobReport, ListJobs, LookAtJob
from ....protocol.messages.vm import Dismiss
from ....protocol.routines import receipt
from ....protocol.routines.records import Finished, Handed
from ....protocol.routines.routine import Routine, workspace_gone
from ....protocol.routines.schedule import Schedule
from ....protocol.routines.state import OpenRun, RoutineState
from ....protocol.session import records as r
from .. import changes
from ..decide import briefing, models, routines, run_prompts
from ..sessions.cache import SessionCache
from ..sessions.session import Session
from ..world import World

VM_S = 10.0  # for the vm worker to stop a run's jobs
MAX_CHANGED = 50  # that are named
PASSING = ("storage", "overloaded")  # the errors after which the same is tried again
DELETED = "Its session was deleted."


class Turns(Protocol):
    """The scheduler: a run's turn is a turn like any other."""

    def submit(self, session: Session, prompt: r.User, *, queue: bool, model: str | None = None) -> None: ...
    def attend(self, session: Session) -> None: ...
    def is_ending(self, session: Session) -> bool: ...


class Runs:
    """Each method raises a PerdureError only if it is one of `PASSING`."""

    def __init__(self, world: World, sessions: SessionCache, turns: Turns) -> None:
        self._world = world
        self._sessions = sessions
        self._turns = turns

    async def occupancy(self, routine: Routine) -> routines.Occupancy:
        try:
            async with self._sessions.use(routine.session) as session:
                return routines.occupancy(session.state, routine)
        except PerdureError as error:
            _raise_if_passing(error)
            return "free"  # `hand_over` makes it, or says what is wrong with it

    async def hand_over(
        self, name: str, routine: Routine | None, state: RoutineState, run: OpenRun
    ) -> Handed | Finished:
        """Unless the session has it already. `routine` is None for one that has been removed."""
        key = run.triggered.key
        id = run.assigned.session
        schedule = state.armed.schedule if state.armed else Schedule("UTC")
        try:
            if routine and routine.workspace:
                await self._sessions.create(id, lambda: (self._first_records(name, routine, schedule, run), []))
            async with self._sessions.use(id) as session:
                async with session.admitting(receipt.message_key(name, key)) as is_new:
                    if is_new and routine is None:
                        return Finished(key=key, outcome="skipped", reason=routines.REMOVED)
                    if is_new and routine:
                        await self._send(session, name, routine, schedule, state, run)
                await session.synced()
        except PerdureError as error:
            _raise_if_passing(error)
            if routine is None:
                return Finished(key=key, outcome="skipped", reason=routines.REMOVED)
            return Finished(key=key, outcome="failed", reason=error.problem.message, hint=error.problem.hint)
        return Handed(key=key)

    async def outcome(self, name: str, run: OpenRun) -> Finished | None:
        """None while it is open."""
        key = run.triggered.key
        sent = receipt.message_key(name, key)
        try:
            async with self._sessions.use(run.assigned.session) as session:
                turn = session.state.open_turn
                if session.state.queued(sent) or (turn and turn.user.key == sent):
                    return None
                if (seq := session.state.keys.get(sent)) is None:
                    return Finished(key=key, outcome="failed", reason="Its session's log no longer holds it.")
                await session.synced()
                records = await asyncio.to_thread(session.log.records_from, seq)
                finished = receipt.receipt(key, records)
                if finished.ran_out and getattr(run.assigned.rest_of, finished.ran_out):
                    finished = replace(finished, reason=f"{finished.reason} That was all that its day had left.")
                if finished.woke:
                    return finished
                if session.id == routines.session_of(name, key) and session.state.turns == 1:
                    await self._clear_away(session, records)
                if (paths := await changes.files_of(self._world, session, receipt.of_turn(records))) is None:
                    return replace(finished, changed=None)
                return replace(finished, changed=paths[:MAX_CHANGED], more_changed=len(paths[MAX_CHANGED:]))
        except PerdureError as error:
            _raise_if_passing(error)
            if error.problem.type == "no_such_session":
                return Finished(key=key, outcome="cancelled", reason=DELETED, changed=None)
            return Finished(key=key, outcome="failed", reason=error.problem.message, changed=None)

    async def _send(
        self, session: Session, name: str, routine: Routine, schedule: Schedule, state: RoutineState, run: OpenRun
    ) -> None:
        world = self._world
        await asyncio.to_thread(self._check_workspace, session.start.workspace)
        await world.learn_key(session.state)
        if run.assigned.wakes and session.state.open_turn and not self._turns.is_ending(session):
            session.append(run_prompts.steer(name, routine, schedule, run))
            self._turns.attend(session)
            return
        models.table(world.settings(), routine.model)
        written = routine.environment and {"PATH": world.environ.get("PATH", ""), **routine.environment}
        environment, _ = briefing.environment_of(written, world.environ, world.settings().machine)
        prompt = replace(run_prompts.prompt(name, routine, schedule, run, state.last), environment=environment)
        self._turns.submit(session, prompt, queue=True, model=routine.model or None)
        if left_out := ", ".join(sorted(written.keys() - environment.keys())):
            text = (
                f"Commands do not get the routine's {left_out}. Name a variable in machine.env, a secret in [secrets]."
            )
            session.append(r.Notice(text=text))

    def _first_records(self, name: str, routine: Routine, schedule: Schedule, run: OpenRun) -> list[r.AnyRecord]:
        world = self._world
        models.table(world.settings(), routine.model)
        self._check_workspace(routine.workspace)
        title = name if routine.session else f"{name}, {schedule.local(run.triggered.slot):%F %T}"
        start = replace(world.start_record(routine.workspace), title=title, source=f"routine:{name}")
        return [start, r.Change(model=routine.model)] if routine.model and not routine.session else [start]

    def _check_workspace(self, workspace: str) -> None:
        try:
            self._world.check_workspace(workspace)
        except PerdureError:
            raise PerdureError.of(workspace_gone(workspace)) from None

    async def _clear_away(self, session: Session, records: list[r.AnyRecord]) -> None:
        """Nobody comes back to a run's own session. Machines that were left would crowd out people's, jobs for good."""
        vm = self._world.vm
        if any(isinstance(one, r.Result) and ("job" in one.facts or one.spent) for one in records):
            with suppress(TimeoutError, PerdureError):
                async with asyncio.timeout(VM_S):
                    for job in (await vm.call(ListJobs(session.owner.uid), JobList)).jobs:
                        if job.state == "running":
                            await vm.call(LookAtJob(session.owner.uid, job.number, stop=True), JobReport)
        if session.state.call_ids and session.state.turns == 1:  # a person may have gone on meanwhile
            vm.hint(Dismiss(session.owner))


def _raise_if_passing(error: PerdureError) -> None:
    if error.problem.type in PASSING:
        raise error
