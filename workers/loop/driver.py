"""Drives one turn to its end: take the next step, append what happened, and look again."""

import asyncio
import logging
from collections.abc import Coroutine
from functools import cached_property
from typing import Any

from ...protocol.errors import PerdureError, Problem
from ...protocol.messages.vm import ListTools, ToolList
from ...protocol.session import records as r
from ...protocol.session.state import MAX_STRIKES, Turn
from .decide.recovery import after_restore
from .decide.steps import SUSPECT_STRIKES, Abort, Ask, Await, Finish, Invoke, Step, early_ending, next_step
from .model.caller import Asker
from .sessions.baseline import built_in_tools
from .sessions.session import Session
from .tools.runner import Calling, Children, owner_of
from .world import World

PARDON_S = 3.0  # a loop that lives this long after a resume was not killed by it

log = logging.getLogger(__name__)


class Driver:
    def __init__(self, world: World, session: Session, turn: Turn, children: Children, doom: Problem | None) -> None:
        self.session, self.turn = session, turn
        self.doing = "resume"
        self.resumed = False
        self.paused = False  # the worker is stopping: finish the step, and take no other
        self._world, self._settings, self._doom = world, world.settings(), doom
        self._calling = Calling(world, self._settings, session, turn, children)
        self._scope: asyncio.Timeout | None = None

    @property
    def is_ending(self) -> bool:
        return early_ending(self.turn, self._settings.limits, self._doom) is not None

    async def drive(self, probation: asyncio.Lock | None) -> None:
        """`probation` is given for a turn that an earlier loop left open. Raises only if the log cannot be written."""
        if probation:
            self.resumed = True
            if self.session.backup_time is not None:
                self.session.extend(after_restore(self.turn, self.session.backup_time))
            self.session.end_stream(keep=True)
            await self._interruptibly(self._resume(probation))
        while self.turn.end is None:
            step = next_step(self.turn, self._settings.limits, self._doom)
            if self.paused and not isinstance(step, Finish):
                break
            await self._interruptibly(self._take(step))
        await self.session.synced()

    def interrupt(self) -> None:
        """Call after logging a cancel."""
        if self._scope and not self._scope.expired():
            self._scope.reschedule(0)

    async def _interruptibly(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            async with asyncio.timeout(None) as scope:
                self._scope = scope
                await work
        except TimeoutError:
            if not scope.expired():
                raise
        except PerdureError as error:
            self.session.check()
            self._doom = error.problem
        finally:
            self._scope = None
        self.session.end_stream(keep=True)

    async def _take(self, step: Step) -> None:
        match step:
            case Ask(at):
                if at > self._world.now():
                    self.doing = "retry"
                    await self.session.synced()
                    await asyncio.sleep(at - self._world.now())
                self.doing = "model"
                if self.session.state.request is None or self.session.state.request.seq < self.turn.user.seq:
                    await self._equip()
                await self._asker.ask()
            case Invoke(call):
                self.doing = f"tool {call.name}"
                await self._calling.invoke(call)
            case Await(question):
                self.doing = "permission"
                await self._calling.await_answer(question)
            case Abort(call):
                self._scope = None  # a cancel asks for nothing more than this
                await self._calling.abort(call, trusted=self.turn.strikes <= MAX_STRIKES)
            case Finish(ending):
                self.session.append(ending)
                if ending.problem:
                    log.warning("turn failed: %s", ending.problem.message, extra=self._about)

    async def _resume(self, probation: asyncio.Lock) -> None:
        """Count the resume before it is tried. A suspect has the loop's other suspects wait until it is cleared."""
        suspect = SUSPECT_STRIKES <= self.turn.strikes < MAX_STRIKES and not self.is_ending
        if suspect:
            await self.session.synced()
            await probation.acquire()
        self._world.spawn(self._watch_over(probation if suspect else None))
        self.session.append(r.Resume())
        await self.session.synced()
        await self._world.learn_key(self.session.state)
        log.info("resuming the turn", extra=self._about)

    async def _watch_over(self, probation: asyncio.Lock | None) -> None:
        try:
            try:
                async with asyncio.timeout(PARDON_S):
                    await self.session.until(lambda: self.turn.end or not self.turn.strikes)
            except TimeoutError:
                self.pardon()
            await self.session.synced()
        except PerdureError:
            pass  # the driver meets the same failure
        finally:
            if probation:
                probation.release()

    def pardon(self) -> None:
        if self.turn.end is None and 0 < self.turn.strikes <= MAX_STRIKES:
            self.session.append(r.Pardon())

    async def _equip(self) -> None:
        """Before a turn's first request, bring the session's tools in line with the settings and its MCP servers."""
        session, state = self.session, self.session.state
        if session.start.parent:
            return
        tools = built_in_tools(self._settings, has_skills=any(tool.name == "skill" for tool in session.start.tools))
        if state.servers or self._settings.mcp:
            await session.synced()
            listed = await self._world.vm.call(ListTools(owner_of(session), state.tools), ToolList)
            tools += listed.tools
            for text in listed.notices:
                if text not in session.noticed:
                    session.append(r.Notice(text=text))
            session.noticed = listed.notices
        if tools != state.tools:
            session.append(r.Change(tools=tools))

    @cached_property
    def _asker(self) -> Asker:
        return Asker(self._world, self._settings, self.session, self.turn)

    @property
    def _about(self) -> dict[str, object]:
        return {"session": self.session.id, "turn": self.turn.user.turn}
