"""The steps of a call: prepare it, run it, or stop it.

The `dispatch` record is synced before the call starts and names the epoch that it was sent to. Asking again in that
epoch is safe, so a resumed turn simply asks again.
"""

import asyncio
from contextlib import aclosing

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Invocation, Outcome, Output
from ....protocol.messages.jobs import JobList, JobReport, ListJobs, LookAtJob
from ....protocol.messages.memory import Consult
from ....protocol.messages.vm import Execute, Interrupt, Prepare, Prepared, Preview, Previewed
from ....protocol.rules.parts import Place
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import (
    TOOLS,
    AboutJob,
    AskForRoutine,
    Delegate,
    ReadFile,
    ReadOn,
    Wait,
    arguments_of,
    is_edit,
    typed,
    uses,
)
from ....protocol.settings import Settings
from ....protocol.settings.redact import PLACEHOLDER, marks_of
from ....protocol.wire.link import expect
from .. import changes
from ..decide import calls, jobs, permissions, snapshots, waiting
from ..model.context import UNKNOWN, as_it_was
from ..routines import asking
from ..routines.service import Routines
from ..sessions.session import Printing, Session
from ..world import World
from . import results
from .delegation import Delegation
from .local import run_locally

INTERRUPT_S = 20.0  # for a stopped call's outcome; after that it is unknown
PROMPT_OUTCOME_S = 1.0  # a call that has finished gives its outcome sooner
QUIET_S = 0.3  # followers see only the result of a command that is over sooner
JOB_CHARACTERS = 30_000  # of a job's output in one result, and of what a lost command had printed


class CallRunner:
    """For one turn. `settings` are those of when it began, resumed or was last woken."""

    def __init__(
        self, world: World, settings: Settings, session: Session, turn: Turn, delegation: Delegation, routines: Routines
    ) -> None:
        self._routines = routines
        self._world = world
        self._settings = settings
        self._session = session
        self._turn = turn
        self._delegation = delegation

    async def begin(self, due: list[OpenCall]) -> None:
        session = self._session
        turn = self._turn
        if any(map(calls.needs_preparing, due)):
            await session.synced()
        for call in due:
            try:
                records = await self._admit(call)
            except PerdureError as error:
                records = [calls.failed(call, error.problem)]
            if turn.cancelled:  # in this very instant, so the driver has yet to interrupt
                return
            session.extend(records)
            if call in turn.open_calls and not call.dispatch:
                return

    async def run(self, call: OpenCall) -> None:
        await self._session.synced()
        try:
            if uses(call.call, Delegate):
                await self._delegation.begin(self._session, self._turn, call, self._settings)
            else:
                self._session.append(await self._run(call))
        except PerdureError as error:
            if error.problem.type == "storage":
                raise
            self._session.append(calls.failed(call, error.problem))

    async def follow_children(self, delegated: list[OpenCall]) -> None:
        for call in delegated:
            await self.run(call)
        if all(call in self._turn.open_calls for call in delegated):
            await self._delegation.follow(self._session, self._turn, delegated)

    async def stop(self, call: OpenCall, *, wait: bool) -> None:
        await self._session.synced()
        try:
            async with asyncio.timeout(INTERRUPT_S):
                record = await self._stop(call, wait=wait)
        except (TimeoutError, PerdureError):
            record = calls.result_of(call, "unknown", UNKNOWN)
        self._session.append(record)

    async def is_still_running(self) -> bool:
        """Whether the turn is only waiting for a machine or a server. An outcome stays there, to be asked for again."""
        turn = self._turn
        if self._settings.tools.snapshots and snapshots.is_due_before(self._session.state, turn, turn.open_calls):
            return False  # nothing has started, and asking would start it
        try:
            async with asyncio.timeout(PROMPT_OUTCOME_S):
                for call in self._turn.open_calls:
                    if call.dispatch and call.dispatch.epoch:
                        await self._execute(call)
        except TimeoutError:
            return True
        except PerdureError:
            pass  # `run` meets it again
        return False

    async def _admit(self, call: OpenCall) -> list[r.AnyRecord]:
        """It is judged anew after each wait, in which an answer or a rule may have come."""
        if refusal := permissions.forbidden(call, await self._policy()):
            return [refusal]
        prepared = await self._prepare(call)
        if prepared.login:
            records = waiting.without_login(self._turn, call, prepared.login, self._world.now())
            if records and self._turn.user.unattended and snapshots.is_due_at_pause(self._turn):
                await changes.take_snapshot(self._world, self._session, closes=True)
            return records

        async def admit() -> list[r.AnyRecord]:
            policy = await self._policy()
            return permissions.admit(self._session.state, self._turn, call, prepared, policy, self._world.now())

        records = await admit()
        if not (is_edit(call.call) and any(isinstance(record, r.Question) for record in records)):
            return records
        seen = await self._world.vm.call(Preview(self._session.owner, self._invocation(call)), Previewed)
        return [permissions.showing(one, seen) if isinstance(one, r.Question) else one for one in await admit()]

    async def _policy(self) -> permissions.Policy:
        owner = await self._delegation.owner_state(self._session)
        place = Place(self._session.start.workspace, self._world.environ.get("HOME", "~"))
        return permissions.Policy.of(self._turn, place, self._settings, self._world.settings(), owner)

    async def _prepare(self, call: OpenCall) -> Prepared:
        if uses(call.call, AskForRoutine):
            asked = await asking.question(self._routines, self._session, self._turn, call, self._world.now())
            return replace(calls.NOTHING_PREPARED, ask=asked)
        if not calls.needs_preparing(call):
            return calls.NOTHING_PREPARED
        backend = permissions.backend_of(self._turn, self._settings)
        return await self._world.vm.call(Prepare(self._session.owner, self._invocation(call), backend), Prepared)

    async def _execute(self, call: OpenCall) -> Outcome:
        """What the command prints meanwhile goes to the session's followers."""
        assert call.dispatch
        session = self._session
        invocation = permissions.with_grants(self._invocation(call), call, await self._policy())
        output = Output()
        is_shown = False

        def show() -> None:
            nonlocal is_shown
            is_shown = True
            if output != Output():
                session.printing = Printing(call, output)
                session.wake()

        quiet = asyncio.get_running_loop().call_later(QUIET_S, show)
        try:
            request = Execute(session.owner, invocation, call.dispatch.epoch)
            async with aclosing(self._world.vm.stream(request)) as answers:
                async for answer in answers:
                    if isinstance(answer, Output):
                        output = output.followed_by(answer.masked(session.secrets))
                        session.keep_output(call.dispatch.seq, output)
                        if is_shown:
                            show()
            return expect(answer, Outcome)
        finally:
            quiet.cancel()
            session.printing = None

    async def _run(self, call: OpenCall) -> r.Result | r.Park:
        if calls.needs_preparing(call):
            return await self._result(call, await self._execute(call))
        invocation = self._invocation(call)
        if TOOLS[invocation.name].runner == "memory":
            return await self._result(call, await self._world.memory.call(Consult(invocation), Outcome))
        match arguments := typed(invocation.name, invocation.arguments):
            case AboutJob(number, stop):
                return await self._look_at_job(call, number, stop=bool(stop))
            case Wait(_, number):
                return await self._look_at_job(call, number, stop=False)
            case AskForRoutine():
                return calls.result_of(call, "ok", await asking.make(self._routines, self._session, self._turn, call))
            case ReadOn():
                return calls.result_of(call, "ok", await results.read_on(self._session, self._turn, arguments))
            case _:
                done = run_locally(arguments, self._session.state)
                return replace(calls.result_of(call, "ok", done.text), plan=done.plan, loaded=done.loaded)

    async def _look_at_job(self, call: OpenCall, number: int | None, *, stop: bool) -> r.Result | r.Park:
        session = self._session
        vm = self._world.vm
        if number is None:
            if stop:
                raise PerdureError("invalid_arguments", "stop needs the number of a job.", "Nothing was stopped.")
            return await self._result(call, jobs.listed((await vm.call(ListJobs(session.owner.uid), JobList)).jobs))
        line = session.state.history.job_lines.get(str(number), 0)
        room = min(results.room(session, self._turn), JOB_CHARACTERS)
        report = await vm.call(LookAtJob(session.owner.uid, number, stop, line, room, save=True), JobReport)
        seen = jobs.after_look(self._turn, call, report, line, self._world.now())
        return seen if isinstance(seen, r.Park) else await self._result(call, seen)

    async def _stop(self, call: OpenCall, *, wait: bool) -> r.Result | r.Park:
        assert call.dispatch
        if uses(call.call, Delegate):
            return await self._delegation.stop(self._session, self._turn, call)
        if not call.dispatch.epoch:
            if not wait and calls.runs_in_loop(call):
                return calls.result_of(call, "error", calls.KILLS_THE_LOOP)
            return await self._run(call)  # brief and keyed, so the way to know its outcome is to finish it
        request = Interrupt(self._session.owner, self._invocation(call), call.dispatch.epoch)
        if wait:
            return await self._result(call, await self._world.vm.call(request, Outcome))
        self._world.vm.hint(request)
        return calls.result_of(call, "unknown", UNKNOWN)

    async def _result(self, call: OpenCall, outcome: Outcome) -> r.Result:
        if outcome.status == "unknown" and call.dispatch:
            room = min(results.room(self._session, self._turn), JOB_CHARACTERS) // 2
            output = self._session.kept_output(call.dispatch.seq).within(room)
            if printed := output.text:
                outcome = replace(outcome, text=f"{outcome.text}\n\nIts output, as far as it was seen:\n{printed}")
        return await results.of_outcome(self._session, self._turn, call, outcome)

    def _invocation(self, call: OpenCall) -> Invocation:
        session = self._session
        state = session.state
        arguments = as_it_was(arguments_of(call.call), state)
        can_read = any(tool.name == ReadFile.tool_name for tool in state.tools)  # or a refusal would have no remedy
        return Invocation(
            id=session.call_id(call.reply, call.index),
            session=session.id,
            turn=self._turn.user.turn,
            workspace=session.start.workspace,
            name=call.call.name,
            arguments=arguments,
            environment=state.environment,
            room=results.room(session, self._turn),
            stamps=dict(state.history.stamps) if can_read and "path" in arguments else {},
            secret_marks=marks_of(session.secrets) if PLACEHOLDER in str(arguments) else [],
            digest=call.question.digest if call.question else "",
            dispatched=call.dispatch.time if call.dispatch else 0.0,
        )
