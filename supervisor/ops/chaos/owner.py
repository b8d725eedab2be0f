"""The owner of a routine, who adds it, now and then pauses it or starts a run by hand, and in the end removes it.

It learns how the routine stands from the disk, since any request about a routine would make a loop attend to it.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from random import Random

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.messages import routines as m
from ....protocol.paths import new_key
from ....protocol.routines.routine import Routine
from ....protocol.routines.state import RoutineState
from ....protocol.store.routine_log import RoutineLog
from ....protocol.wire.frames import Message, Ok
from ....protocol.wire.link import M
from ....protocol.wire.peer import Peer
from .clients import STUCK_S
from .evidence import Evidence, Owned, Span, Trouble
from .folder import TrialFolder
from .model import FOR_RUNS

PROMPT = "Do the usual."
PAUSED, BY_HAND = 0.2, 0.4  # the shares of visits with a pause, and with a run by hand
AWAY_S = (1.0, 2.0)  # between visits. The model tells two runs by hand apart by their second
LOOK_S = 0.2


class Owner:
    """Its routine has a slot in every second, which many runs outlast."""

    name = "tick"

    def __init__(self, folder: TrialFolder, evidence: Evidence, seed: int) -> None:
        self._folder = folder
        self._evidence = evidence
        self._random = Random(f"{seed} owner {self.name}")
        self._loop = Peer.at(folder.home, "loop")
        self._routine = Routine(prompt=PROMPT, workspace=str(folder.workspace), model=FOR_RUNS)
        self._owned = evidence.routines[self.name] = Owned()

    async def converse(self, over: asyncio.Event) -> None:
        try:
            with closing(self._loop.link):
                async with asyncio.timeout(STUCK_S):
                    await self._add()
                    await self._work()
                while not over.is_set():
                    async with asyncio.timeout(STUCK_S):
                        await self._visit()
                async with asyncio.timeout(STUCK_S):
                    await self._remove()
        except (Trouble, PerdureError) as error:
            self._evidence.troubles.append(f"P8: the owner of routine {self.name} had to stop: {error}")
        except TimeoutError:
            self._evidence.troubles.append(f"P8: routine {self.name} is stuck")

    async def _add(self) -> None:
        routine = replace(self._routine, every="1s", tz="UTC")
        self._owned.added = await self._timed(m.AddRoutine(self.name, new_key(), routine))

    async def _work(self) -> None:
        """What gives the routine its runs. Here that is the passing of time."""
        await asyncio.sleep(self._random.uniform(*AWAY_S))

    async def _visit(self) -> None:
        if is_paused := self._random.random() < PAUSED:
            await self._switch(m.PauseRoutine(self.name, new_key()))
        else:
            await self._until(lambda state: not state.queued)
        await self._work()
        if self._random.random() < BY_HAND:
            if is_paused:  # or else it would seldom find no run open
                await self._until(lambda state: not state.open)
            await self._run_by_hand()
            await asyncio.sleep(AWAY_S[0])
        if is_paused:
            await self._switch(m.ResumeRoutine(self.name, new_key()))

    async def _run_by_hand(self) -> None:
        try:
            accepted = await self._ask(m.RunRoutine(self.name, new_key()), m.Accepted)
        except PerdureError as error:
            if error.problem.type != "routine_busy":
                raise
        else:
            self._owned.by_hand.append(accepted.key)

    async def _switch(self, request: m.PauseRoutine | m.ResumeRoutine) -> None:
        await self._ask(request, Ok)
        self._owned.switches.append(request.key)

    async def _remove(self) -> None:
        """Once every delivery has been handed to its session, and without waiting for the open runs, which go on."""
        await self._until(lambda state: not state.queued and all(run.is_handed for run in state.open.values()))
        self._owned.removed = await self._timed(m.RemoveRoutine(self.name, new_key()))
        await self._until(lambda state: not state.has_runs)

    async def _until(self, condition: Callable[[RoutineState], bool]) -> None:
        """Kills can rightly fail enough runs in a row to pause the routine. It is then resumed."""
        while True:
            state = await asyncio.to_thread(lambda: RoutineLog(self._folder.home, self.name).state())
            if state.paused and state.paused.by == "failures":
                await self._switch(m.ResumeRoutine(self.name, new_key()))
            elif condition(state):
                return
            await asyncio.sleep(LOOK_S)

    async def _timed(self, request: Message) -> Span:
        asked = time.time()
        await self._ask(request, Message)
        return Span(asked, time.time())

    async def _ask(self, request: Message, kind: type[M]) -> M:
        """Again under the same key if the link gives up, since the routine would go on without its owner."""
        while True:
            try:
                return await self._loop.call(request, kind)
            except PerdureError as error:
                if error.problem.type != "crash_loop":
                    raise
