"""How long it takes from the loss of a process until the model is asked again, and a cold start to compare it with."""

import asyncio
import signal
import time
from bisect import bisect_left
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ....protocol.paths import Home
from ...child import STEADY_IF_KILLED_S
from . import targets
from .clients import Client
from .evidence import Served, Trouble
from .killer import LOOK_S
from .model import Model


class Stopwatch:
    """Times a stack that has one turn and nothing else to do. The model holds its answer back meanwhile."""

    def __init__(self, home: Home, model: Model, ledger: list[Served], client: Client) -> None:
        self._home = home
        self._model = model
        self._ledger = ledger
        self._client = client

    async def cold_start(self) -> float:
        """From the spawn of the client, with the stack down, to its first request."""
        began = time.time()
        first = len(self._ledger)
        async with self._held_turn() as turn:
            return await self._arrival(first, turn) - began

    async def recovery(self, role: str, number: signal.Signals) -> float:
        first = len(self._ledger)
        async with self._held_turn() as turn:
            await self._arrival(first, turn)
            await asyncio.sleep(STEADY_IF_KILLED_S)  # or the supervisor would back off
            victims = targets.find(self._home, role)
            killed = time.time()
            repeat = len(self._ledger)
            if not any(targets.send(self._home, victim.pid, number) for victim in victims):
                raise Trouble(f"the {role} died by itself")
            return await self._arrival(repeat, turn) - killed

    @asynccontextmanager
    async def _held_turn(self) -> AsyncIterator["asyncio.Task[None]"]:
        self._model.flowing.clear()
        turn = asyncio.create_task(self._client.take_turn(meddle=False))
        try:
            yield turn
            self._model.flowing.set()
            await turn
        finally:
            turn.cancel()

    async def _arrival(self, serial: int, turn: "asyncio.Task[None]") -> float:
        while len(self._ledger) <= serial:
            if turn.done():
                turn.result()
                raise Trouble("its turn ended before the model was asked")
            await asyncio.sleep(LOOK_S)
        return self._ledger[serial].arrived


def under_fire(kills: list[float], ledger: list[Served]) -> list[float]:
    """For each kill that cut a request off, the time to the first such request that came again before the next."""
    repeats = []
    last: dict[str, Served] = {}
    for served in ledger:
        if (cut := last.get(served.digest)) and not cut.finished and not cut.refused:
            repeats.append((cut.arrived, served.arrived))
        last[served.digest] = served
    times: dict[int, float] = {}
    for sent, again in repeats:
        if (kill := bisect_left(kills, again) - 1) >= 0 and sent < kills[kill]:
            times.setdefault(kill, again - kills[kill])
    return list(times.values())
