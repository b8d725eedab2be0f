"""The workload of routines: each has an owner, who adds it, sends it every request there is, and edits its file.

Like the clients, owners use the real Link, are never killed, and write down all that they were told.
"""

import asyncio
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import routines as m
from perdure.protocol.routines.routine import Routine
from perdure.protocol.store import routine_file
from perdure.protocol.store.disk import write_whole
from perdure.protocol.wire.frames import Message

from .disk import Disk
from .world import NO_WORKSPACE

ROUTINES = {
    "fresh": Routine(prompt="fresh start,run;", every="2s"),
    "slow": Routine(prompt="slow plan wait;", every="2s", until="test"),
    "heartbeat": Routine(prompt="heartbeat run;", every="2s", session="heartbeat"),
    "guest": Routine(prompt="guest wait;", every="2s", session="a"),  # beside whatever that session's client does
    "failing": Routine(prompt="failing;", every="1s", max_tokens=1),
    "costly": Routine(prompt="costly delegate,delegate run;", every="3s", max_tokens=3500, day_tokens=6000),
    "scheming": Routine(prompt="scheming schedule;", every="3s"),
    "hook": Routine(prompt="hook run;", webhook=True, parallel=2),
    "waker": Routine(prompt="waker plan wait;", webhook=True, session="waker"),
    "capped": Routine(prompt="capped;", webhook=True, parallel=1, day_runs=2),
}
REPORTING_ROUTINES = {  # in a world that has channels
    **{name: ROUTINES[name] for name in ("failing", "capped", "waker")},
    "wordy": Routine(prompt="wordy run;", every="3s"),
    "homeless": Routine(prompt="homeless;", webhook=True, parallel=1),  # its workspace goes away
}
WHIMS = ("", "", "run", "run", "repeat", "pause", "resume", "pause and resume", "survey", "remove and add")
WHIMS += ("break and mend", "move")
WHIMS_OF_WEBHOOKS = (*WHIMS, "deliver", "deliver", "deliver", "flood", "flood", "repeat", "discard")
PAUSES_S = (0.0, 0.02, 0.3, 1.0, 2.2)
EXCUSES = {
    m.RunRoutine: {"routine_busy", "budget_exceeded"},
    m.AddRoutine: {"no_such_routine"},  # to a repeat, once it has been removed
    m.RemoveRoutine: {"no_such_routine"},  # to a repeat, once the log that knew its key has been pruned
}


class Told(NamedTuple):
    request: Message
    answer: Message
    asked: float  # for the first time, by the clock that never jumps
    answered: float


class Owner:
    def __init__(self, world, process, name):
        self.name = name
        self.told = []
        self.has_edited = False  # its file, so that slots may have been missed
        self._asked_at = {}
        self._world = world
        self._process = process
        self._random = Random(f"{world.schedule.seed} {name}")  # the workload does not depend on the fault
        self._peer = world.network.peer(process, "loop")
        self.routine = replace(
            (ROUTINES | REPORTING_ROUTINES)[name],
            workspace="/homeless" if name == "homeless" else "/work",
            allow_all=self._random.random() < 0.7,
            notify=tuple(world.transport.notify if world.transport else ()),
        )

    async def work(self):
        random = self._random
        webhook = self.routine.webhook
        await asyncio.sleep(0.1 * (self.routine.session == "a"))
        await self._insist(m.AddRoutine(self.name, "add", self.routine))
        if self.name == "homeless":
            self._world.lost_workspaces.add(self.routine.workspace)
        if webhook:
            await self._deliver("first")
        elif self.name == "failing":
            await asyncio.sleep(5)
        for number in range(random.randrange(2, 6)):
            await asyncio.sleep(random.choice(PAUSES_S))
            await self._do(random.choice(WHIMS_OF_WEBHOOKS if webhook else WHIMS), f"whim{number}")
        await asyncio.sleep(random.choice(PAUSES_S))
        if random.random() < 0.1:
            self._edit(None)
        elif not webhook or random.random() < 0.2:  # or a schedule would never leave the world in peace
            await self._insist(m.RemoveRoutine(self.name, "remove"))
        elif random.random() < 0.8:
            await self._ask(m.ResumeRoutine(self.name, "resume"))

    async def _do(self, whim, key):
        name = self.name
        if whim == "run":
            await self._ask(m.RunRoutine(name, key))
        elif whim == "deliver":
            await self._deliver(key)
        elif whim == "flood":
            await asyncio.gather(*(self._process.spawn(self._deliver(f"{key}-{number}")) for number in (0, 1, 1, 2)))
        elif whim == "repeat":
            await self._ask(self._random.choice([m.AddRoutine(name, "add", self.routine), *self._repeatable()]))
        elif whim == "survey":
            await self._ask(m.SurveyRoutines())
        elif whim == "remove and add" and self._can_be_added_again():
            await self._insist(m.RemoveRoutine(name, f"{key}-remove"))
            await asyncio.sleep(self._random.choice(PAUSES_S))
            await self._insist(m.AddRoutine(name, key, self.routine))
        elif whim == "break and mend":
            self._edit(b"prompt = ")
            await asyncio.sleep(self._random.choice(PAUSES_S))
            self._edit(routine_file.render(self._world.home, name, self.routine))
        elif whim == "move" and self.routine.session:
            self.routine = replace(self.routine, session=f"moved-{name}-{key}")
            self._edit(routine_file.render(self._world.home, name, self.routine))
        elif whim == "resume":
            await self._ask(m.ResumeRoutine(name, key))
        elif whim in ("pause", "pause and resume", "discard"):
            await self._ask(m.PauseRoutine(name, key))
            if self.routine.webhook:
                await self._deliver(key)
            if whim != "pause":
                await asyncio.sleep(self._random.choice(PAUSES_S))
                await self._ask(m.ResumeRoutine(name, f"{key}-resume", discard=whim == "discard"))

    def _can_be_added_again(self):
        """Pruning would take its log."""
        return not (self._world.settings.routines.keep_days or self.routine.workspace in self._world.lost_workspaces)

    def _edit(self, data):
        """By hand. With None, the file is deleted."""
        self.has_edited = True
        disk = Disk(self._world.medium)
        path = routine_file.path_of(self._world.home, self.name)
        if data is None:
            disk.remove(path)
            disk.sync_folder(path.parent)
        else:
            write_whole(disk, path, data)

    def _repeatable(self):
        return [one.request for one in self.told if not isinstance(one.request, m.SurveyRoutines)]

    async def _deliver(self, id):
        await self._ask(m.Deliver(self.name, id, "push", f'"{self.name} {id}"'))

    async def _insist(self, request):
        while await self._ask(request) == "storage":
            await asyncio.sleep(5)

    async def _ask(self, request):
        """Returns the type of the error, if it is refused."""
        world = self._world
        asked = self._asked_at.setdefault(repr(request), world.loop.time())
        try:
            answer = await self._peer.call(request, Message)
        except PerdureError as error:
            kind = error.problem.type
            is_excused = kind in EXCUSES.get(type(request), ()) or (kind == "storage" and world.disk_failed)
            is_excused |= error.problem.message == NO_WORKSPACE
            world.require(is_excused, f"P6: {request} was refused with {kind}: {error}")
            return kind
        self.told.append(Told(request, answer, asked, world.loop.time()))
        return None
