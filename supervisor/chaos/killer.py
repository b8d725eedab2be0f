"""Who is signalled, how and when.

The stack rightly gives up on a turn or a request that meets nothing but deaths, and backs off from a worker that dies
at every start. So the strikes are paced to let work through, and only the second of a `chase` lands in a recovery.
"""

import asyncio
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import NamedTuple

from ...protocol.paths import WORKERS, Home
from . import targets
from .evidence import Evidence
from .targets import Grip, Target

REST_S = 0.3  # that a process lives before it is struck, unless it is chased
PROGRESS_S = 3.0  # the longest that the loop is spared for want of finished replies
CHASE_S, CHASE_DELAY_S = 1.0, 0.04  # how long a successor is waited for, and the longest that it then lives
MOMENT_S = 0.4  # the longest stop of a process that nobody watches
MAX_DEBT_S = 3.0  # of strikes that are made up for after a wait
MAX_IDLE_S = 120.0  # with nothing to strike
LOOK_S = 0.01
UNWATCHED = ("supervisor", "zygote")


class Strike(NamedTuple):
    weight: float
    roles: tuple[str, ...]  # signalled at the same instant
    number: signal.Signals = signal.SIGKILL
    chase: str = ""  # a role that is killed next, in the midst of the recovery


# What takes the zygote or the supervisor costs a cold start, so it is rare.
STRIKES = (
    Strike(14, ("loop",)),
    Strike(14, ("vm",)),
    Strike(14, ("transport",)),
    Strike(9, ("memory",)),
    Strike(9, ("guest",)),
    Strike(3, ("loop", "vm")),
    Strike(3, ("loop", "transport")),
    Strike(2, ("loop", "memory")),
    Strike(2, ("vm", "guest")),
    Strike(2, WORKERS),
    Strike(2, ("loop",), chase="loop"),
    Strike(2, ("loop",), chase="vm"),
    Strike(2, ("vm",), chase="loop"),
    Strike(2, ("vm",), chase="vm"),
    Strike(1, ("vm",), chase="guest"),
    Strike(2, ("transport",), chase="transport"),
    Strike(1, ("memory",), chase="memory"),
    *(Strike(0.6, (role,), signal.SIGSTOP) for role in (*WORKERS, "guest", *UNWATCHED)),
    Strike(0.6, ("zygote",)),
    Strike(0.3, ("zygote", "loop")),
    Strike(0.2, ("supervisor",)),
    Strike(0.1, ("supervisor",), chase="supervisor"),
    Strike(0.1, ("supervisor", "zygote", *WORKERS, "guest")),
)


class Killer:
    """`replies()` counts those that the model has finished; `enough` of them must lie between two kills of the loop."""

    def __init__(self, home: Home, evidence: Evidence, seed: int, replies: Callable[[], int], enough: int) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()  # by signal and role
        self.loop_kills: list[float] = []  # when the loop alone was killed
        self._home, self._evidence, self._random = home, evidence, Random(seed)
        self._replies, self._enough = replies, enough
        self._first_seen: dict[Target, float] = {}
        self._struck: set[Target] = set()
        self._loop_spared_until = 0.0, 0  # a time, or a count of replies

    async def run(self, kills: int, rate: float) -> None:
        due = landed = time.monotonic()
        while (before := self.counts.total()) < kills:
            await asyncio.sleep(max(LOOK_S, due - time.monotonic()))
            strike = self._random.choices(STRIKES, [strike.weight for strike in STRIKES])[0]
            if len(strike.roles) + bool(strike.chase) <= kills - before:
                await self._strike(strike)
            if sent := self.counts.total() - before:
                landed = time.monotonic()
                due = max(due, landed - MAX_DEBT_S) + sent / rate * self._random.uniform(0.2, 1.8)
            elif time.monotonic() > landed + MAX_IDLE_S:
                self._evidence.troubles.append(f"P2: the stack did not come back in {MAX_IDLE_S:g} s")
                return

    async def _strike(self, strike: Strike) -> None:
        self._look_at_workers()
        if "loop" in (*strike.roles, strike.chase) and self._loop_is_spared():
            return
        victims = [self._pick(role) for role in strike.roles]
        if not all(victim and (victim.role not in WORKERS or self._is_rested(victim)) for victim in victims):
            return
        if strike.roles[0] in UNWATCHED and not self._pick("loop"):
            return  # a stack that is never let up would have no turn to lose
        for victim in filter(None, victims):
            await self._signal(victim, strike.number)
        if strike.roles == ("loop",) and strike.number == signal.SIGKILL and not strike.chase:
            self.loop_kills.append(time.time())
        if strike.chase:
            await self._chase(strike.chase)

    async def _chase(self, role: str) -> None:
        deadline = time.monotonic() + CHASE_S
        while not (victim := self._pick(role)) and time.monotonic() < deadline:
            await asyncio.sleep(LOOK_S / 2)
        if victim:
            await asyncio.sleep(self._random.uniform(0, CHASE_DELAY_S))
            await self._signal(victim, signal.SIGKILL)

    async def _signal(self, victim: Target, number: signal.Signals) -> None:
        """A stopped worker or guest is left for the stack to find."""
        try:
            grip = Grip(self._home, victim.pid)
        except ProcessLookupError:
            return
        with closing(grip):
            if not grip.send(number):
                return
            self.counts[number.name, victim.role] += 1
            self._struck.add(victim)
            if victim.epoch:
                self._evidence.struck_epochs.add(victim.epoch)
            if victim.role in ("loop", "supervisor"):
                self._loop_spared_until = time.monotonic() + PROGRESS_S, self._replies() + self._enough
            if number == signal.SIGSTOP and victim.role in UNWATCHED:
                await asyncio.sleep(self._random.uniform(0, MOMENT_S))
                if self._random.random() < 0.8:
                    grip.send(signal.SIGCONT)
                    self._struck.remove(victim)
                else:
                    grip.send(signal.SIGKILL)

    def _pick(self, role: str) -> Target | None:
        found = [target for target in targets.find(self._home, role) if target not in self._struck]
        return self._random.choice(found) if found else None

    def _look_at_workers(self) -> None:
        """Also forgets the dead, whose pids may come round again."""
        living = [target for role in WORKERS for target in targets.find(self._home, role)]
        self._first_seen = {target: self._first_seen.get(target, time.monotonic()) for target in living}
        self._struck = {target for target in self._struck if target.role not in WORKERS or target in living}

    def _is_rested(self, worker: Target) -> bool:
        return worker in self._first_seen and time.monotonic() >= self._first_seen[worker] + REST_S

    def _loop_is_spared(self) -> bool:
        until, replies = self._loop_spared_until
        return time.monotonic() < until and self._replies() < replies
