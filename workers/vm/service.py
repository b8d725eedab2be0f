"""The vm worker's requests, each handed to the part that does it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ...protocol.errors import PerdureError
from ...protocol.messages import vm
from ...protocol.wire.frames import Ok
from ..runtime import Worker
from ..server import Caller, Handlers
from .activity import Recorder
from .backends import MachineDrivers
from .dispatch import Dispatcher
from .mcp import Servers
from .operations import MachineCommands
from .pool import Pool

SWEEP_S = 5.0


class Service:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._drivers = MachineDrivers(worker.home)
        self._servers = Servers(worker)
        self.recorder = Recorder(worker)
        self.pool = Pool(worker, self._drivers, self.recorder.end)
        self._dispatcher = Dispatcher(self.pool, self._servers)

    def start(self) -> Handlers:
        self.pool.recover()
        self._worker.spawn(self._sweep())
        return {
            vm.Prepare: self._prepare,
            vm.Execute: lambda request, caller: self._dispatcher.execute(request),
            vm.Interrupt: lambda request, caller: self._dispatcher.interrupt(request),
            vm.Release: self._release,
            vm.Retire: self._retire,
            vm.KeepServers: lambda request, caller: self._servers.keep(request),
            vm.ListTools: lambda request, caller: self._servers.list_tools(request),
            **MachineCommands(self._worker, self.pool, self._drivers, self._dispatcher).handlers,
        }

    async def stop(self) -> None:
        """Machines live through a restart. `perdure down`, which allows no time to drain, ends them itself."""
        if not self._worker.drain_s:
            for owner in self.recorder.quiet(0):
                self.recorder.end(owner, "was stopped with the stack")
        await asyncio.gather(self.recorder.flush(), self._servers.close())

    async def _prepare(self, request: vm.Prepare, caller: Caller) -> vm.Prepared:
        prepared = await self._dispatcher.prepare(request)
        await self._record(request.owner, request.call.session)
        return prepared

    async def _release(self, request: vm.Release, caller: Caller) -> Ok:
        await self._dispatcher.release(request)
        if request.call or self.recorder.is_recording(request.owner):
            await self._record(request.owner, request.session, urgent=not request.call)
        return Ok()

    async def _retire(self, request: vm.Retire, caller: Caller) -> Ok:
        await self.pool.stop(request.owner, "was stopped, as its session was deleted")
        self.recorder.erase(request.owner)
        await self._drivers.forget(request.owner)
        await self._servers.retire(request.owner)
        return Ok()

    async def _record(self, owner: vm.Owner, session: str, *, urgent: bool = False) -> None:
        """Calls such as `plan` boot no machine. Their file names the back end that the next call will get."""
        backend = self._worker.settings.machine.backend
        if not self.pool.has(owner):
            with suppress(PerdureError):
                backend = await self._drivers.resolve(backend)
        spec = self.pool.specs.get(owner.uid)
        self.recorder.catch_up(owner, session, spec.backend if spec else backend, running=bool(spec), urgent=urgent)

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(SWEEP_S, self._worker.settings.machine.idle_s / 2))
            await self.pool.sweep()
            for owner in self.recorder.quiet(self._worker.settings.machine.idle_s):
                if not self.pool.has(owner):
                    self.recorder.end(owner, "was idle")


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    service = Service(worker)
    yield service.start()
    await service.stop()
