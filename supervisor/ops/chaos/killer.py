"""Who is signalled, how and when.

The stack rightly gives up on a turn or a request that meets nothing but deaths, and backs off from a worker that dies
at every start. So the strikes are paced to let work through, and only the second of a `chase` lands in a recovery.
"""

import asyncio
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import NamedTuple

from ....protocol.paths import WORKERS, Home
from ....protocol.store import facts
from . import script, targets
from .evidence import HOSTS, Evidence, HostSignal
from .folder import TrialFolder
from .targets import ProcessHandle, Target

REST_S = 0.1  # that a worker lives before it is struck, unless it is chased
LONG_S, MAX_SHORT_LIVES = 0.6, 2  # after so many in a row it lives this long, and vouches for what it was asked
PROGRESS_S = 3.0  # the longest that the loop or the vm worker is spared for want of finished replies
CHASE_S, CHASE_DELAY_S = 1.0, 0.04  # how long a successor is waited for, and the longest that it then lives
MOMENT_S = 0.4  # the longest stop of a supervisor or zygote that is not left frozen
REPLACED_S = 90.0  # for the workers to replace a frozen supervisor, at the longest `--hang`
WAIT_S = 1.0  # for a rare strike's moment
STARVED_ATTEMPTS, RECENT_REQUESTS = 3, 100  # the loop is spared while a recent round has been cut off so often
STARVED_S = 2.0  # the vm worker is spared too while a run has waited this long for its machine
CHANNEL_S, CHANNEL_KILLS = 2.0, 3  # a transport lives so long after so many kills, or its channel would never load
MAX_DEBT_S = 3.0  # of strikes that are made up for after a wait
MAX_IDLE_S = 120.0  # with nothing to strike
LOOK_S = 0.01
CLOSE_LOOK_S = 0.0002
UNWATCHED = ("supervisor", "zygote")


class Strike(NamedTuple):
    weight: float
    roles: tuple[str, ...]  # signalled at the same instant
    number: signal.Signals = signal.SIGKILL
    chase: str = ""  # a role that is killed next, in the midst of the recovery
    at_fact: bool = False  # between the storing of a fact and the logging of that, where chance seldom lands
    left_frozen: bool = False  # a supervisor, until its workers have replaced it
    at_download: bool = False  # while a page is on its way


# What takes the zygote or the supervisor costs a cold start, so it is rare.
STRIKES = (
    Strike(14, ("loop",)),
    Strike(10, ("vm",)),
    Strike(14, ("transport",)),
    Strike(9, ("memory",)),
    Strike(6, ("guest",)),
    Strike(3, ("loop", "vm")),
    Strike(3, ("loop", "transport")),
    Strike(2, ("loop", "memory")),
    Strike(2, ("vm", "guest")),
    Strike(0.7, WORKERS),
    Strike(1, ("proxy",)),
    Strike(1, ("proxy",), at_download=True),
    Strike(0.5, ("vm", "proxy")),
    Strike(1.5, ("mcp",)),
    Strike(0.3, ("vm", "mcp")),
    Strike(2, ("loop",), chase="loop"),
    Strike(2, ("loop",), chase="vm"),
    Strike(2, ("vm",), chase="loop"),
    Strike(2, ("vm",), chase="vm"),
    Strike(1, ("vm",), chase="guest"),
    Strike(2, ("transport",), chase="transport"),
    Strike(1, ("memory",), chase="memory"),
    Strike(1, ("memory",), at_fact=True),
    Strike(1, ("loop",), at_fact=True),
    *(Strike(1, (role,), signal.SIGSTOP) for role in (*WORKERS, "guest")),
    *(Strike(0.5, (role,), signal.SIGSTOP) for role in (*UNWATCHED, *HOSTS)),
    Strike(0.5, ("zygote",)),
    Strike(0.3, ("zygote", "loop")),
    Strike(0.2, ("supervisor",)),
    Strike(0.3, ("supervisor",), signal.SIGSTOP, left_frozen=True),
    Strike(0.1, ("supervisor",), chase="standby"),
    Strike(0.1, ("supervisor",), chase="supervisor"),
    Strike(0.1, ("supervisor", "zygote", *WORKERS, "guest")),
)
# One of these that cannot land yet gives way to another. Any other strike waits for its moment, or it would have none.
CHEAP = tuple(
    one
    for one in STRIKES
    if one.number == signal.SIGKILL and set(one.roles) < set(WORKERS) and one.chase != "guest" and not one.at_fact
)


class Killer:
    """`replies()` counts those that the model has finished; `enough` of them lie between two kills of a role."""

    def __init__(
        self, folder: TrialFolder, evidence: Evidence, seed: int, replies: Callable[[], int], enough: int
    ) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()  # by signal and role
        self.loop_kills: list[float] = []  # when the loop alone was killed
        self._folder = folder
        self._home = folder.home
        self._evidence = evidence
        self._random = Random(seed)
        self._replies = replies
        self._enough = enough
        self._first_seen: dict[Target, float] = {}
        self._struck: set[Target] = set()
        self._short_lives: Counter[str] = Counter()
        self._spared_until = dict.fromkeys(("loop", "vm", "transport"), (0.0, 0))  # a time, or a count of replies

    async def run(self, kills: int, rate: float) -> None:
        due = landed = time.monotonic()
        strikes = STRIKES
        while (before := self.counts.total()) < kills:
            await asyncio.sleep(max(LOOK_S, due - time.monotonic()))
            strike = self._random.choices(strikes, [strike.weight for strike in strikes])[0]
            if len(strike.roles) + bool(strike.chase) <= kills - before:
                await self._strike_when_ready(strike)
            sent = self.counts.total() - before
            strikes = STRIKES if sent else CHEAP
            if sent:
                landed = time.monotonic()
                due = max(due, landed - MAX_DEBT_S) + sent / rate * self._random.uniform(0.2, 1.8)
            elif time.monotonic() > landed + MAX_IDLE_S:
                self._evidence.troubles.append(f"P2: the stack did not come back in {MAX_IDLE_S:g} s")
                return

    async def _strike_when_ready(self, strike: Strike) -> None:
        deadline = time.monotonic() + WAIT_S
        while not (victims := self._victims(strike)):
            if strike in CHEAP or time.monotonic() > deadline:
                return
            await asyncio.sleep(LOOK_S)
        for victim in victims:
            if strike.left_frozen:
                await self._freeze_until_replaced(victim)
            elif not strike.at_fact:
                await self._signal(victim, strike.number)
            elif await asyncio.to_thread(_kill_at_next_fact, self._home, victim):
                self._note(victim, signal.SIGKILL)
        if strike.roles == ("loop",) and strike.number == signal.SIGKILL and not strike.chase:
            self.loop_kills.append(time.time())
        if strike.chase and self._short_lives[strike.chase] < MAX_SHORT_LIVES:
            await self._chase(strike.chase)

    def _victims(self, strike: Strike) -> list[Target]:
        """None unless all of them can be struck now."""
        self._look_at_workers()
        if strike in CHEAP and any(map(self._is_spared, (*strike.roles, strike.chase))):
            return []
        if strike.roles[0] in UNWATCHED and len(self._first_seen) < len(WORKERS):
            return []  # a stack that is never let up would have no turn to lose
        if strike.left_frozen and self._struck.issuperset(self._first_seen):
            return []  # no worker would be left to notice
        if strike.at_download and not any(download.is_open for download in self._evidence.downloads):
            return []
        found = [victim for role in strike.roles if (victim := self._pick(role))]
        ready = [victim for victim in found if victim.role not in WORKERS or self._is_rested(victim)]
        return ready if len(ready) == len(strike.roles) else []

    async def _chase(self, role: str) -> None:
        deadline = time.monotonic() + CHASE_S
        while not (victim := self._pick(role)) and time.monotonic() < deadline:
            await asyncio.sleep(LOOK_S / 2)
        if victim:
            await asyncio.sleep(self._random.uniform(0, CHASE_DELAY_S))
            await self._signal(victim, signal.SIGKILL)

    async def _signal(self, victim: Target, number: signal.Signals) -> None:
        """A stopped worker, guest, proxy or MCP host is left for the stack to find."""
        try:
            handle = ProcessHandle(self._home, victim.pid)
        except ProcessLookupError:
            return
        with closing(handle):
            if victim.role in HOSTS:
                self._evidence.host_signals.append(HostSignal(victim.role, time.time(), number == signal.SIGKILL))
            if not handle.send(number):
                return
            self._note(victim, number)
            if number == signal.SIGSTOP and victim.role in UNWATCHED:
                await asyncio.sleep(self._random.uniform(0, MOMENT_S))
                if self._random.random() < 0.8:
                    handle.send(signal.SIGCONT)
                    self._struck.remove(victim)
                else:
                    handle.send(signal.SIGKILL)

    async def _freeze_until_replaced(self, supervisor: Target) -> None:
        """Nothing else is struck meanwhile, since it would restart no worker."""
        if not targets.send(self._home, supervisor.pid, signal.SIGSTOP):
            return
        self._note(supervisor, signal.SIGSTOP)
        deadline = time.monotonic() + REPLACED_S
        while targets.find(self._home, "supervisor") in ([supervisor], []):
            if time.monotonic() > deadline:
                self._evidence.troubles.append(f"P2: a frozen supervisor was not replaced in {REPLACED_S:g} s")
                targets.send(self._home, supervisor.pid, signal.SIGKILL)
                return
            await asyncio.sleep(LOOK_S)

    def _note(self, victim: Target, number: signal.Signals) -> None:
        self.counts[number.name, victim.role] += 1
        self._struck.add(victim)
        if victim.role == "transport" and self.counts[number.name, victim.role] % CHANNEL_KILLS == 0:
            self._spared_until["transport"] = time.monotonic() + CHANNEL_S, sys.maxsize
        if victim.epoch:
            self._evidence.struck_epochs.add(victim.epoch)
        for download in self._evidence.downloads:
            if download.is_open:
                download.struck.add(victim.role)
        for worker in self._first_seen if victim.role == "supervisor" else [victim]:
            is_short = worker.role in WORKERS and self._age_s(worker) < LONG_S
            self._short_lives[worker.role] = self._short_lives[worker.role] + 1 if is_short else 0
            if worker.role in ("loop", "vm"):
                self._spared_until[worker.role] = time.monotonic() + PROGRESS_S, self._replies() + self._enough

    def _pick(self, role: str) -> Target | None:
        found = [target for target in targets.find(self._home, role) if target not in self._struck]
        return self._random.choice(found) if found else None

    def _look_at_workers(self) -> None:
        """Also forgets the dead, whose pids may come round again."""
        living = [target for role in WORKERS for target in targets.find(self._home, role)]
        self._first_seen = {target: self._first_seen.get(target, time.monotonic()) for target in living}
        self._struck = {target for target in self._struck if target.role not in WORKERS or target in living}

    def _is_rested(self, worker: Target) -> bool:
        return self._age_s(worker) >= (REST_S if self._short_lives[worker.role] < MAX_SHORT_LIVES else LONG_S)

    def _age_s(self, worker: Target) -> float:
        return time.monotonic() - self._first_seen.get(worker, time.monotonic())

    def _is_spared(self, role: str) -> bool:
        until, replies = self._spared_until.get(role, (0.0, 0))
        if time.monotonic() >= until:
            return False
        return self._replies() < replies or (role == "loop" and self._one_starves()) or self._run_starves()

    def _one_starves(self) -> bool:
        cut: Counter[str] = Counter()
        for served in self._evidence.served[-RECENT_REQUESTS:]:
            cut[served.conversation] = 0 if served.finished else cut[served.conversation] + 1
        return max(cut.values(), default=0) >= STARVED_ATTEMPTS

    def _run_starves(self) -> bool:
        """Each run boots a machine, which on a busy computer takes longer than a vm worker lives."""
        ledger = self._evidence.served
        latest = {ledger[serial].conversation: serial for serial in range(len(ledger))[-RECENT_REQUESTS:]}
        return any(
            script.is_run(conversation)
            and ledger[serial].place == (1, 1)
            and ledger[serial].arrived < time.time() - STARVED_S
            and not self._folder.has_run(script.run_token(serial))
            for conversation, serial in latest.items()
        )


def _kill_at_next_fact(home: Home, victim: Target) -> bool:
    """Blocks for at most WAIT_S. The moment is shorter than a turn of the event loop."""

    def size() -> int:
        return path.stat().st_size if (path := facts.path(home)).exists() else 0

    before = size()
    deadline = time.monotonic() + WAIT_S
    while time.monotonic() < deadline:
        if size() != before:
            return targets.send(home, victim.pid, signal.SIGKILL)
        time.sleep(CLOSE_LOOK_S)
    return False
