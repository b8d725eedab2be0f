"""Guests that outlive the vm worker, and workspaces.

Each guest has the real ledger. A command is counted, prints a few lines, and leaves a file named for its call.
"""

import asyncio

from msgspec.structs import replace

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import snapshots
from perdure.protocol.messages.calls import Outcome, Output
from perdure.protocol.messages.loop import Picture
from perdure.protocol.messages.vm import Prepared, Previewed
from perdure.protocol.session.records import Diff
from perdure.workers.vm.guest.ledger import Ledger
from perdure.workers.vm.interface import Ending, Lost, Progress

LINES = 3


class Guest:
    def __init__(self, world):
        self.epoch, self.alive, self._world = world.token(), True, world
        self.ledger = Ledger(Outcome("cancelled", "never started"), Outcome("unknown", "forgotten"))
        self.changed = asyncio.Event()
        self.printed, self.endings, self.ended_at = {}, {}, {}  # by call

    def start(self, call, owner):
        world, random = self._world, self._world.random
        if not self.ledger.admit(call.id):
            return
        world.note_start(call.id, call.hosts, call.digest)
        is_job = call.arguments.get("background")
        takes_s = (
            random.choice((0.01, 0.7, 3.0)) if is_job else random.choice((0.03, 0.03, 0.03, 0.8)) * random.random()
        )
        if call.name != "read_file":
            world.workspaces.change(owner, call)
        if call.name == "run":
            self.printed[call.id] = []
            for line in range(LINES):
                world.loop.call_later(takes_s * line / LINES, self._print, call.id, f"{call.id} line {line}")
        if is_job:
            world.loop.call_later(takes_s, self.end_job, call.id, Ending(False, "[exit code 3]", 3))
            self.finish(call.id, Outcome("ok", ""))
            return
        rich = random.random() < 0.2
        outcome = Outcome("ok", f"did {call.id}", [Picture("image/png", b"png")] * rich, b"more" * rich)
        outcome = replace(outcome, facts={"exit_code": int(random.random() < 0.4)})
        world.loop.call_later(takes_s, self.finish, call.id, outcome)

    def finish(self, id, outcome):
        if self.alive:
            self.ledger.finish(id, outcome)
        self._announce()

    def end_job(self, id, ending):
        if self.alive:
            self.endings.setdefault(id, ending)
            self.ended_at.setdefault(id, self._world.loop.time())
        self._announce()

    def kill(self):
        self.alive = False
        self.changed.set()

    def _print(self, id, line):
        if self.alive and id not in self.endings:
            self.printed[id].append(line)
            self._announce()

    def _announce(self):
        self.changed.set()
        self.changed.clear()


class Machines:
    """One vm worker's view of the guests."""

    def __init__(self, world, process):
        self._world, self._process = world, process

    async def provide(self, owner, backend, terminal):
        if not await self.find(owner):
            self._world.point(self._process, "send")
            self._world.guests[owner.uid] = Guest(self._world)
        return Machine(self._world, self._process, owner)

    async def find(self, owner):
        guest = self._world.guests.get(owner.uid)
        return Machine(self._world, self._process, owner) if guest and guest.alive else None

    async def discard(self, owner, epoch, why):
        pass


class Machine:
    def __init__(self, world, process, owner):
        self._guest, self._owner, self._send = world.guests[owner.uid], owner, lambda: world.point(process, "send")
        self.epoch, self.jobs, self._world = self._guest.epoch, set(), world

    def prepare(self, call, backend):
        ask = "It changes something." * (call.arguments.get("path") != "inside")
        return Prepared(self.epoch, "host", ask=ask, is_confined=self._world.is_confined)

    async def preview(self, call):
        """The file is another at each look."""
        self._send()
        await asyncio.sleep(self._world.random.uniform(0, 0.01))
        self._check()
        digest = self._world.token()
        diff = Diff(call.arguments["path"], digest, "new")
        self._world.previews[digest] = call.id, diff
        return Previewed(diff, digest=digest)

    def job_ended(self, call):
        self.jobs.discard(call)

    async def execute(self, call, on_output):
        self._send()
        guest, told = self._guest, 0
        if guest.alive:
            guest.start(call, self._owner)
        while guest.alive and (outcome := guest.ledger.result(call.id)) is None:
            if len(lines := guest.printed.get(call.id, [])) > told:
                on_output(Output(told, lines[told:]))
                told = len(lines)
            await guest.changed.wait()
        self._check()
        return outcome

    async def interrupt(self, call):
        self._send()
        self._guest.ledger.bar(call.id)
        self._guest.finish(call.id, Outcome("cancelled", "stopped"))
        self._check()
        return self._guest.ledger.result(call.id)

    def release(self, session, call):
        self._send()
        if call:
            self._guest.ledger.release(call)

    async def watch(self, call, line, version):
        guest = self._guest
        while guest.alive and len(guest.printed[call]) == version and call not in guest.endings:
            await guest.changed.wait()
        self._check()
        lines = guest.printed[call]
        return Progress(Output(line, lines[line:]), len(lines), guest.endings.get(call))

    async def stop_job(self, call):
        self._send()
        self._guest.end_job(call, Ending(True, "", -15))

    async def save_output(self, call):
        return ""

    async def synchronise(self):
        return []

    def _check(self):
        if not self._guest.alive:
            raise Lost("died")


class Workspaces:
    """Each is a set of files. They and their snapshots outlast every fault."""

    def __init__(self, world):
        self.files, self.snapshots, self._world = {}, [], world

    def change(self, owner, call):
        self.files.setdefault(owner.uid, set()).add(call.id)
        log = self._world.medium.durable_log(self._world.home.session(owner.session))
        last = log[log.rfind(b'{"kind":"snapshot"') :].partition(b"\n")[0]
        is_covered = b'"snapshot"' in last and b'"closes"' not in last
        self._world.require(is_covered or self._world.medium.zeroed, "P3: a command ran with no snapshot before it")

    def handlers(self, process):
        async def take(request, caller):
            await asyncio.sleep(self._world.random.uniform(0, 0.01))
            if (files := frozenset(self.files.get(request.owner.uid, ()))) not in self.snapshots:
                self.snapshots.append(files)
            return snapshots.Taken(str(self.snapshots.index(files)))

        async def compare(request, caller):
            made = self.made_in(request.spans)
            return snapshots.Changes("\n".join(made), [snapshots.ChangedFile(file, "added") for file in made])

        async def revert(request, caller):
            log = self._world.medium.durable_log(self._world.home.session(request.owner.session))
            self._world.require(b'"kind":"undo"' in log, "P3: files were put back before the undo was durable")
            if self._world.random.random() < 0.1:
                raise PerdureError("simulated", "The snapshots are gone.")
            for file in self.made_in(request.spans):
                self._world.point(process, "send")
                self.files[request.owner.uid].discard(file)
                await asyncio.sleep(0.005)
            return snapshots.Reverted([], self.made_in(request.spans), [], [], "")

        return {snapshots.TakeSnapshot: take, snapshots.CompareSnapshots: compare, snapshots.RevertSpans: revert}

    def made_in(self, spans):
        made = (self.snapshots[int(span.after)] - self.snapshots[int(span.before)] for span in spans)
        return sorted(frozenset().union(*made))
