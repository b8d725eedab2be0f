"""Guests that outlive the vm worker. Each has the real ledger, and commands whose only effect is to be counted."""

import asyncio

from msgspec.structs import replace

from perdure.protocol.messages.calls import Outcome
from perdure.protocol.messages.loop import Picture
from perdure.protocol.messages.vm import Prepared
from perdure.workers.vm.dispatch import Lost
from perdure.workers.vm.guest.ledger import Ledger


class Guest:
    def __init__(self, world):
        self.epoch, self.alive, self._world = world.token(), True, world
        self.ledger = Ledger(Outcome("cancelled", "never started"), Outcome("unknown", "forgotten"))
        self.changed = asyncio.Event()

    def start(self, call):
        world = self._world
        if self.ledger.admit(call.id):
            world.effects[call.id] += 1
            _, reply, index = call.id.split("-")
            place = b'"reply":%s,"index":%s,"epoch"' % (reply.encode(), index.encode())
            durable = world.medium.durable_log(world.home.session(call.session))
            world.require(place in durable, "P3: a call started before its dispatch was durable")
            rich = world.random.random() < 0.2
            outcome = Outcome("ok", f"did {call.id}", [Picture("image/png", b"png")] * rich, b"more" * rich)
            outcome = replace(outcome, facts={"exit_code": int(world.random.random() < 0.4)})
            world.loop.call_later(world.random.uniform(0, 0.03), self.finish, call.id, outcome)

    def finish(self, id, outcome):
        if self.alive:
            self.ledger.finish(id, outcome)
        self.changed.set()
        self.changed.clear()

    def kill(self):
        self.alive = False
        self.changed.set()


class Machines:
    """One vm worker's view of the guests."""

    def __init__(self, world, process):
        self._world, self._process = world, process

    async def provide(self, owner, backend, terminal):
        if not await self.find(owner):
            self._world.point(self._process, "send")
            self._world.guests[owner.uid] = Guest(self._world)
        return Machine(self._world, self._process, self._world.guests[owner.uid])

    async def find(self, owner):
        guest = self._world.guests.get(owner.uid)
        return Machine(self._world, self._process, guest) if guest and guest.alive else None

    async def discard(self, owner, epoch, why):
        pass


class Machine:
    def __init__(self, world, process, guest):
        self.epoch, self._guest, self._send = guest.epoch, guest, lambda: world.point(process, "send")

    def prepare(self, call, backend):
        return Prepared(self.epoch, "host", ask="It changes something.")

    async def execute(self, call):
        self._send()
        if self._guest.alive:
            self._guest.start(call)
        return await self._result(call)

    async def interrupt(self, call):
        self._send()
        self._guest.ledger.bar(call.id)
        self._guest.finish(call.id, Outcome("cancelled", "stopped"))
        return await self._result(call)

    def release(self, session, call):
        self._send()
        if call:
            self._guest.ledger.release(call)

    async def _result(self, call):
        while self._guest.alive and (outcome := self._guest.ledger.result(call.id)) is None:
            await self._guest.changed.wait()
        if not self._guest.alive:
            raise Lost("died")
        return outcome
