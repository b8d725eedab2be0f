"""A process that outlives the workers and can die, with the real ledger, and its real client on a fake wire."""

import asyncio
from types import SimpleNamespace

from perdure.workers.vm.guest.ledger import Ledger
from perdure.workers.vm.interface import Lost
from perdure.workers.vm.proxy_client import ProxyClient

FATAL = 0.1  # the share of fetches in the midst of which it dies, since a schedule's one fault seldom lands there


class Process:
    """The proxy or the MCP host."""

    def __init__(self, world, package):
        self._package = package
        self.epoch, self.alive, self._world = world.token(), True, world
        self.ledger = Ledger({"status": "cancelled", "text": "never started"}, {"status": "unknown", "text": "spent"})
        self.changed = asyncio.Event()

    def start(self, id, hosts):
        world, random = self._world, self._world.random
        if self.ledger.admit(id):
            world.note_start(id, hosts)
            takes_s = random.choice((0.03, 0.03, 0.8)) * random.random()
            world.loop.call_later(takes_s, self.finish, id, {"status": "ok", "text": f"did {id}"})
            if random.random() < FATAL:
                world.loop.call_later(takes_s / 2, self.kill)
                if random.random() < 0.5:  # so that the call is asked for again
                    world.loop.call_later(takes_s / 2, world.workers["vm"].kill)

    def finish(self, id, outcome):
        if self.alive:
            self.ledger.finish(id, outcome)
            self.changed.set()
            self.changed.clear()

    def kill(self):
        """Half of the time, a machine needs the next one at once."""
        world = self._world
        if self.alive:
            self.alive = False
            self.changed.set()
            world.dead_hosts.add(self.epoch)
            world.hosts[self._package] = Process(world, self._package) if world.random.random() < 0.5 else None


class Simulated:
    """For a `HostProcess`. Only the finding and the starting of the process are replaced."""

    def __init__(self, world, process):
        super().__init__(SimpleNamespace(home=world.home, settings=world.settings))
        self._world, self._send = world, lambda: world.point(process, "send")

    async def _attach(self):
        self._send()
        proxy = self._world.hosts.get(self.package)
        self._connection = proxy and Connection(proxy, self._send)
        self._epoch = proxy.epoch if proxy else self._epoch
        return self._connection

    def _start(self):
        self._world.hosts[self.package] = Process(self._world, self.package)

    async def _greet(self, within_s):
        await asyncio.sleep(0.01)
        if not await self._attach():
            raise Lost("died")
        return self._connection


class Client(Simulated, ProxyClient):
    pass


class Connection:
    def __init__(self, proxy, send):
        self._proxy, self._send = proxy, send

    async def ask(self, op, within_s, call, hosts=(), **fields):
        self._send()
        proxy = self._proxy
        if proxy.alive and op == "execute":
            proxy.start(call, hosts)
        elif proxy.alive:
            proxy.ledger.bar(call)
            proxy.finish(call, {"status": "cancelled", "text": "stopped"})
        while proxy.alive and (outcome := proxy.ledger.result(call)) is None:
            await proxy.changed.wait()
        if not proxy.alive:
            raise Lost("died")
        return outcome

    def tell(self, op, call):
        self._send()
        self._proxy.ledger.release(call)
