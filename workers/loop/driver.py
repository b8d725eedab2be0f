"""Drives one turn until it ends or parks: ask `decide` for the next steps, take them, and ask again."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, assert_never

from ...protocol.errors import PerdureError, Problem
from ...protocol.session import records as r
from ...protocol.session.state import Turn
from . import changes
from .decide import recovery
from .decide.steps import (
    Append,
    AskModel,
    BeginCalls,
    EndTurn,
    FollowChildren,
    RunCall,
    Step,
    StopCall,
    TakeSnapshot,
    early_ending,
    next_steps,
)
from .equipment import Equipment
from .model.caller import ModelCaller
from .routines.service import Routines
from .sessions.session import Session
from .suspects import Suspects
from .tools.delegation import Delegation
from .tools.runner import CallRunner
from .world import World

STEADY_S = 3.0  # a loop that lives this long after a resume was not killed by it


class Driver:
    def __init__(
        self,
        world: World,
        session: Session,
        turn: Turn,
        delegation: Delegation,
        routines: Routines,
        suspects: Suspects,
        failure: Problem | None,
    ) -> None:
        self.session = session
        self.turn = turn
        self._doing = "resume"
        self.resumed = session.was_interrupted
        self.paused = False  # the worker is stopping: finish the step, and take no other
        self._world = world
        self.settings = world.settings()
        self._failure = failure
        self._suspects = suspects
        family = partial(delegation.shared_budget, session, self.settings)
        self._model = ModelCaller(world, self.settings, session, turn, family)
        self._calls = CallRunner(world, self.settings, session, turn, delegation, routines)
        self._equipment = Equipment(world, self.settings, session, turn, delegation, self._model.window)
        self._scope: asyncio.Timeout | None = None

    async def drive(self) -> None:
        """Until the turn has ended or is parked, and that is durable. Raises only if the log cannot be written."""
        session = self.session
        session.end_stream(keep=True)
        await self._until_cancelled(self._take_up())
        session.was_interrupted = False
        while self.turn.end is None:
            session.check()
            steps = next_steps(session.state, self.turn, self.settings, self._world.now(), self._failure)
            if steps and (not self.paused or isinstance(steps[0], EndTurn)):
                await self._until_cancelled(self._take_all(steps))
            elif session.durable < session.state.seq:
                await session.synced()  # and look again, since the wait may have ended meanwhile
            else:
                self._doing = "nothing"
                return
        await session.synced()

    async def _take(self, step: Step) -> None:
        match step:
            case AskModel(first, relist):
                self._doing = "model"
                if first or relist:
                    await self._equipment.update(brief=first)
                if not self.turn.parked:
                    await self._model.ask()
            case BeginCalls(calls):
                self._doing = f"tool {calls[0].call.name}"
                await self._calls.begin(calls)
            case RunCall(call):
                self._doing = f"tool {call.call.name}"
                await self._calls.run(call)
            case FollowChildren(calls):
                self._doing = f"tool {calls[0].call.name}"
                await self._calls.follow_children(calls)
            case TakeSnapshot(closes):
                self._doing = "snapshot"
                await changes.take_snapshot(self._world, self.session, closes=closes)
            case StopCall(call, wait):
                self._scope = None  # a cancel asks for nothing more than this
                await self._calls.stop(call, wait=wait)
            case Append(records):
                self.session.extend(records)
            case EndTurn(end):
                self.session.append(end)
            case _:
                assert_never(step)

    async def _take_all(self, steps: list[Step]) -> None:
        """The first failure stops the rest. A TaskGroup would lose a cancel that came in the same instant."""
        if len(steps) == 1:
            await self._take(steps[0])
            return
        tasks = [asyncio.create_task(self._take(step)) for step in steps]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        for task in tasks:
            if task in done:
                task.result()

    @property
    def doing(self) -> str:
        """For `perdure status`."""
        return "budget" if self._doing == "model" and self._model.waits_for_budget else self._doing

    @property
    def is_ending(self) -> bool:
        return early_ending(self.turn, self.settings.limits, self._failure) is not None

    def interrupt(self) -> None:
        """Call after logging a cancel, or when the log has failed."""
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)

    async def _take_up(self) -> None:
        if self.session.was_interrupted:
            await self._count_resume()
        elif self.turn.user.queued or self.turn.woken:
            await self.session.synced()  # or a turn that kills the loop would begin again, and never count as resumed
        await self._world.learn_key(self.session.state)

    async def _count_resume(self) -> None:
        """Before the turn is tried, in case it is what killed the last loop."""
        session = self.session
        if recovery.is_suspect(self.turn) and not self.is_ending and await self._calls.is_still_running():
            session.extend(recovery.clear_strikes(self.turn))  # then the loop has had nothing of it to die of
        group = 0 if self.is_ending else recovery.group_of(self.turn, self._suspects.inherited)
        if group:
            await session.synced()
            await self._suspects.enter(group)
        watching = self._world.spawn(self._clear_strikes_if_steady())
        if group:
            watching.add_done_callback(lambda _: self._suspects.leave(group))
        session.append(r.Resume(group=group))
        await session.synced()

    async def _clear_strikes_if_steady(self) -> None:
        with suppress(PerdureError):  # `drive` meets the same failure
            try:
                async with asyncio.timeout(STEADY_S):
                    await self.session.until(lambda: self.turn.end or not self.turn.strikes)
            except TimeoutError:
                self.session.extend(recovery.clear_strikes(self.turn))
            await self.session.synced()

    async def _until_cancelled(self, work: Coroutine[Any, Any, None]) -> None:
        """A failure of `work` is left for the next steps to end the turn with. Text that had streamed is kept."""
        try:
            async with asyncio.timeout(None) as scope:
                self._scope = scope
                await work
        except TimeoutError:
            if not scope.expired():
                raise
        except PerdureError as error:
            self.session.check()
            self._failure = error.problem
        finally:
            self._scope = None
        self.session.end_stream(keep=True)
