"""Drives one turn to its end: ask `decide` for the next steps, take them, and ask again."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, assert_never

from ...protocol.errors import PerdureError, Problem
from ...protocol.session import records as r
from ...protocol.session.state import Turn
from .decide import recovery
from .decide.steps import (
    Append,
    AskModel,
    AwaitAnswer,
    EndTurn,
    PrepareCall,
    RunCall,
    Step,
    StopCall,
    early_ending,
    next_steps,
)
from .model.caller import ModelCaller
from .sessions.session import Session
from .tools.delegation import Delegation
from .tools.runner import CallRunner
from .world import World

STEADY_S = 3.0  # a loop that lives this long after a resume was not killed by it

log = logging.getLogger(__name__)


class Driver:
    def __init__(self, world: World, session: Session, turn: Turn, delegation: Delegation, failure: Problem | None):
        self.session = session
        self.turn = turn
        self.doing = "resume"  # for `perdure status`
        self.resumed = False
        self.paused = False  # the worker is stopping: finish the step, and take no other
        self._world = world
        self._settings = world.settings()
        self._failure = failure
        self._model = ModelCaller(world, self._settings, session, turn)
        self._calls = CallRunner(world, self._settings, session, turn, delegation)
        self._scope: asyncio.Timeout | None = None

    async def drive(self) -> None:
        """Raises only if the log cannot be written."""
        while self.turn.end is None:
            steps = next_steps(self.session.state, self.turn, self._settings, self._world.now(), self._failure)
            if self.paused and not isinstance(steps[0], EndTurn):
                break
            await self._until_cancelled(self._take(steps))
        await self.session.synced()

    async def _take(self, steps: list[Step]) -> None:
        for step in steps:
            match step:
                case AskModel(at, first):
                    await self._wait_until(at)
                    self.doing = "model"
                    if first:
                        await self._calls.update_tools()
                    await self._model.ask()
                case PrepareCall(call):
                    self.doing = f"tool {call.call.name}"
                    await self._calls.prepare(call)
                case AwaitAnswer(question):
                    self.doing = "permission"
                    await self._calls.await_answer(question)
                case RunCall(call):
                    self.doing = f"tool {call.call.name}"
                    await self._calls.run(call)
                case StopCall(call, wait):
                    self._scope = None  # a cancel asks for nothing more than this
                    await self._calls.stop(call, wait=wait)
                case Append(records):
                    self.session.extend(records)
                case EndTurn(end):
                    self.session.append(end)
                    if end.problem:
                        log.warning("turn failed: %s", end.problem.message, extra=self.about)
                case _:
                    assert_never(step)

    @property
    def is_ending(self) -> bool:
        return early_ending(self.turn, self._settings.limits, self._failure) is not None

    @property
    def about(self) -> dict[str, object]:
        """For a line of the process log."""
        return {"session": self.session.id, "turn": self.turn.user.turn}

    def interrupt(self) -> None:
        """Call after logging a cancel."""
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)

    async def resume(self, suspects: asyncio.Lock) -> None:
        """Before `drive`, for a turn that an earlier loop left open."""
        self.resumed = True
        if self.session.backup_time is not None:
            self.session.extend(recovery.after_restore(self.turn, self.session.backup_time))
        self.session.end_stream(keep=True)
        await self._until_cancelled(self._count_resume(suspects))

    async def _count_resume(self, suspects: asyncio.Lock) -> None:
        """Before it is tried, in case this turn is what killed the last loop."""
        suspect = recovery.is_suspect(self.turn) and not self.is_ending
        if suspect:
            await self.session.synced()
            await suspects.acquire()
        watching = self._world.spawn(self._clear_strikes_if_steady())
        if suspect:
            watching.add_done_callback(lambda _: suspects.release())
        self.session.append(r.Resume())
        await self.session.synced()
        await self._world.learn_key(self.session.state)
        log.info("resuming the turn", extra=self.about)

    async def _clear_strikes_if_steady(self) -> None:
        with suppress(PerdureError):  # `drive` meets the same failure
            try:
                async with asyncio.timeout(STEADY_S):
                    await self.session.until(lambda: self.turn.end or not self.turn.strikes)
            except TimeoutError:
                self.session.extend(recovery.clear_strikes(self.turn))
            await self.session.synced()

    async def _wait_until(self, at: float) -> None:
        if at > self._world.now():
            self.doing = "retry"
            await self.session.synced()
            await asyncio.sleep(at - self._world.now())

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
