"""One trial from start to finish: time a quiet stack, put it under fire, stop it, and read what it left."""

import asyncio
import signal
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle

from ....protocol.errors import PerdureError
from ....protocol.messages.jobs import JobList, ListJobs
from ....protocol.paths import WORKERS
from ....protocol.settings import Machine
from ....protocol.store.reader import session_ids
from ....protocol.views.listing import owner_uid
from ....protocol.wire.peer import Peer
from ...child import STEADY_IF_KILLED_S
from . import script, targets
from .clients import STUCK_S, Client, Direct, Run
from .detached import Absent
from .editor import Editor
from .evidence import Download, Evidence, Kind, Trouble
from .folder import TrialFolder
from .killer import LOOK_S, Killer
from .model import Model
from .owner import Owner
from .person import Person
from .recovery import Stopwatch
from .reviewer import Reviewer
from .sender import Sender, reserved_port
from .telegram import Telegram
from .website import Website

# The first can start a dead stack again, which a direct client cannot. A process for each turn makes `run` dear.
KINDS: tuple[Kind, ...] = ("acp v1", "direct", "run", "acp v2", "acp buzz", "detached", "undo", "detached")
PAUSE_S = 0.02  # between two turns of a session, for each session that there is
PROGRESS_S = 0.25
MAX_TIMED = 7
KILLS_PER_TIMED = 20
SPARE_MACHINES = 8  # for runs. Few, or most strikes at a guest would hit the idle one of a run that is over


@dataclass(frozen=True)
class Plan:
    kills: int
    seed: int
    sessions: int
    rate: float = 8.0
    backend: str = "auto"
    hang_s: float = 1.0


class Trial:
    def __init__(self, folder: TrialFolder, plan: Plan) -> None:
        self.evidence = Evidence()
        self.model = Model(plan.seed, self.evidence.served)
        self.killer = Killer(folder, self.evidence, plan.seed, lambda: self.model.finished, 1 + plan.sessions // 2)
        self.cold_start_s = 0.0
        self.recoveries_s: list[float] = []
        self.replacements_s: dict[str, float] = {}  # of a supervisor, by the signal that it got
        self.began = time.monotonic()
        self._folder = folder
        self._plan = plan
        self._website = Website(self.evidence)
        self._telegram = Telegram(self.evidence.chat, plan.seed)

    async def run(self, progress: Callable[["Trial"], None]) -> None:
        """Leaves no process, even if it is cancelled."""
        plan = self._plan
        machines = min(plan.sessions + SPARE_MACHINES, Machine().max_running)
        async with (
            self._website.serving() as site,
            self.model.serving(site),
            self._telegram.serving(),
            self._folder.pending_down() as down,
        ):
            with reserved_port() as port:
                servers = self.model.url, self._telegram.url, site.listed
                self._folder.configure(*servers, port, backend=plan.backend, machines=machines, hang_s=plan.hang_s)
                try:
                    await self._time_quiet_stack()
                    await self._time_replacements()
                    await self._download_without_workers()
                    await self._fire(port, progress)
                finally:
                    await self._stop(down)
        self._folder.read_into(self.evidence)

    async def _time_quiet_stack(self) -> None:
        client = Run("run", 0, self._folder, self.evidence, self._plan.seed)
        stopwatch = Stopwatch(self._folder.home, self.model, self.evidence.served, client)
        try:
            self.cold_start_s = await stopwatch.cold_start()
        except (Trouble, TimeoutError) as error:
            reason = self.evidence.seen[-1].ending if self.evidence.seen else repr(error)
            message = f"The stack does not work even before any kill: {reason}"
            raise PerdureError("stack_failed", message, "Run `perdure doctor`, or try another --under.") from error
        try:
            for _ in range(min(MAX_TIMED, 1 + self._plan.kills // KILLS_PER_TIMED)):
                self.recoveries_s.append(await stopwatch.recovery("loop", signal.SIGKILL))
        except (Trouble, TimeoutError) as error:
            self.model.flowing.set()
            self.evidence.troubles.append(f"P2: a lone turn did not survive a kill of the loop: {error!r}")

    async def _time_replacements(self) -> None:
        """A direct client starts no stack, so only what is left of this one can replace its supervisor."""
        client = Direct("direct", 1 + self._plan.sessions, self._folder, self.evidence, self._plan.seed)
        stopwatch = Stopwatch(self._folder.home, self.model, self.evidence.served, client)
        with closing(client):
            try:
                for number in (signal.SIGKILL, signal.SIGSTOP):
                    self.replacements_s[number.name] = await stopwatch.recovery("supervisor", number)
            except (Trouble, TimeoutError) as error:
                self.model.flowing.set()
                self.evidence.troubles.append(f"P2: a lone turn did not survive the loss of the supervisor: {error!r}")

    async def _download_without_workers(self) -> None:
        """Chance seldom kills them all while a page is on its way. So here each page waits until that has been done."""
        client = Direct("direct", script.DOWNLOADER, self._folder, self.evidence, self._plan.seed)
        self._website.midway = self._replace_workers
        with closing(client):
            try:
                await client.take_turn(meddle=False)
            except (Trouble, PerdureError, TimeoutError) as error:
                self.evidence.troubles.append(f"P2: a lone download did not survive the loss of the workers: {error!r}")
            finally:
                self._website.midway = None

    async def _replace_workers(self, download: Download) -> None:
        home = self._folder.home
        await asyncio.sleep(STEADY_IF_KILLED_S)  # or the supervisor would back off
        old = {victim for role in WORKERS for victim in targets.find(home, role)}
        for victim in old:
            if targets.send(home, victim.pid, signal.SIGKILL):
                download.struck.add(victim.role)
        async with asyncio.timeout(STUCK_S):
            while not all(set(targets.find(home, role)) - old for role in WORKERS):
                await asyncio.sleep(LOOK_S)

    async def _fire(self, port: int, progress: Callable[["Trial"], None]) -> None:
        plan = self._plan
        over = asyncio.Event()
        clients = [self._client(kind, 1 + n) for n, kind in zip(range(plan.sessions), cycle(KINDS))]
        owners = [Owner(self._folder, self.evidence, plan.seed), Sender(self._folder, self.evidence, plan.seed, port)]
        person = Person(self._folder, self.evidence, plan.seed, self._telegram)
        async with asyncio.TaskGroup() as group:
            group.create_task(person.converse(over))
            for owner in owners:
                group.create_task(owner.converse(over))
            talks = [group.create_task(client.converse(over, PAUSE_S * plan.sessions)) for client in clients]
            # A relay that meets a stack which cannot start says so, as it should, and has no session to lose.
            while not all(client.turns or talk.done() for client, talk in zip(clients, talks, strict=True)):
                await asyncio.sleep(PROGRESS_S)
            killing = group.create_task(self.killer.run(plan.kills, plan.rate))
            killing.add_done_callback(lambda _: over.set())
            while (await asyncio.wait(talks, timeout=PROGRESS_S))[1]:
                self.evidence.put_away |= self._folder.put_away()
                progress(self)
            killing.cancel()
        await person.read_the_rest()
        makers = (*self.evidence.routines, script.CHANNEL)
        made = [id for id in session_ids(self._folder.home) if id.partition("-")[0] in makers]
        await self._list_jobs([*(client.session for client in clients if client.turns), *made])

    async def _list_jobs(self, sessions: list[str]) -> None:
        home = self._folder.home
        vm = Peer.at(home, "vm")
        try:
            async with asyncio.timeout(STUCK_S):
                for session in sessions:
                    self.evidence.jobs[session] = (await vm.call(ListJobs(owner_uid(home, session)), JobList)).jobs
        except (PerdureError, TimeoutError) as error:
            self.evidence.troubles.append(f"job: the jobs could not be listed: {error!r}")
        finally:
            vm.link.close()

    def _client(self, kind: Kind, number: int) -> Client:
        makers: dict[Kind, type[Client]] = {"direct": Direct, "run": Run, "detached": Absent, "undo": Reviewer}
        make = makers.get(kind, Editor)
        return make(kind, number, self._folder, self.evidence, self._plan.seed)

    async def _stop(self, down: asyncio.subprocess.Process) -> None:
        home = self._folder.home
        try:
            async with asyncio.timeout(STUCK_S):
                complaint = (await down.communicate(b"\n"))[1].decode(errors="replace")
            if down.returncode:
                self.evidence.troubles.append(f"leftover: `perdure down` failed: {complaint[-1000:]}")
        except TimeoutError:
            self.evidence.troubles.append("leftover: `perdure down` is stuck")
        finally:
            for left in targets.everything(home):
                self.evidence.leftovers.append(f"pid {left.pid} ({left.role.strip()})")
                targets.send(home, left.pid, signal.SIGKILL)
