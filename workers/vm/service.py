"""The vm worker's requests, each handed to the part that does it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from ...protocol.errors import PerdureError
from ...protocol.messages import jobs, snapshots, vm
from ...protocol.settings import config
from ...protocol.store import visits
from ...protocol.store.disk import LocalDisk
from ...protocol.wire.frames import Ok
from ..runtime import Worker
from ..server import Caller, Handlers
from .activity import Recorder
from .backends import MachineDrivers
from .dispatch import Dispatcher
from .host_process import HostProcess
from .jobs import Jobs
from .mcp_client import McpClient
from .operations import MachineCommands
from .pool import Pool
from .proxy_client import ProxyClient
from .snapshots import Snapshots

SWEEP_S = 5.0


class Service:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._drivers = MachineDrivers(worker.home)
        self._servers = McpClient(worker)
        self.recorder = Recorder(worker)
        self._proxy = ProxyClient(worker)
        self.pool = Pool(worker, self._drivers, self._proxy, self.recorder.end)
        self._jobs = Jobs(worker.home, LocalDisk(), self.pool, worker.spawn, time.time, self._secrets)
        self._snapshots = Snapshots(worker)
        self._dispatcher = Dispatcher(self.pool, self._servers, self._proxy, self._jobs)

    def start(self) -> Handlers:
        self.pool.recover()
        self._jobs.recover()
        self._worker.spawn(self._sweep())
        self._worker.spawn(_watch(self._proxy))
        self._worker.spawn(_watch(self._servers))
        self._worker.on_settings.append(self._settings_changed)
        self._worker.spawn(self._snapshots.keep_pruning())
        return {
            vm.Prepare: self._prepare,
            vm.Preview: lambda request, caller: self._dispatcher.preview(request),
            vm.Execute: lambda request, caller: self._dispatcher.execute(request, caller.hint),
            vm.Interrupt: lambda request, caller: self._dispatcher.interrupt(request),
            vm.Release: self._release,
            vm.Dismiss: self._dismiss,
            vm.Retire: self._retire,
            vm.KeepServers: lambda request, caller: self._servers.keep(request),
            vm.ListTools: lambda request, caller: self._servers.list_tools(request),
            vm.AwaitLogin: lambda request, caller: self._servers.await_login(request),
            vm.TryServer: lambda request, caller: self._servers.try_server(request),
            vm.SurveyServers: lambda request, caller: self._servers.survey(request),
            jobs.LookAtJob: self._look_at_job,
            jobs.AwaitJob: lambda request, caller: self._jobs.wait(request),
            jobs.ListJobs: lambda request, caller: self._jobs.list_jobs(request),
            snapshots.TakeSnapshot: lambda request, caller: self._snapshots.take(request),
            snapshots.CompareSnapshots: lambda request, caller: self._snapshots.compare(request),
            snapshots.RevertSpans: lambda request, caller: self._snapshots.revert(request),
            **MachineCommands(self._worker, self.pool, self._drivers, self._dispatcher).handlers,
        }

    async def stop(self) -> None:
        """Machines and servers live through a restart. `perdure down` allows no time to drain, and ends them itself."""
        if not self._worker.drain_s:
            for owner in self.recorder.quiet(0):
                self.recorder.end(owner, "was stopped with the stack")
        await self.recorder.flush()

    async def _prepare(self, request: vm.Prepare, caller: Caller) -> vm.Prepared:
        prepared = await self._dispatcher.prepare(request)
        await self._record(request.owner, request.call.session)
        return prepared

    async def _release(self, request: vm.Release, caller: Caller) -> Ok:
        await self._dispatcher.release(request)
        if request.call or self.recorder.is_recording(request.owner):
            await self._record(request.owner, request.session, urgent=not request.call)
        return Ok()

    async def _look_at_job(self, request: jobs.LookAtJob, caller: Caller) -> jobs.JobReport:
        report = await self._jobs.look(request)
        return replace(report, visits=visits.read(self._worker.home, request.uid, report.job.started))

    async def _dismiss(self, request: vm.Dismiss, caller: Caller) -> Ok:
        await self.pool.dismiss(request.owner)
        return Ok()

    async def _retire(self, request: vm.Retire, caller: Caller) -> Ok:
        await self.pool.stop(request.owner, "was stopped, as its session was deleted")
        self.recorder.erase(request.owner)
        await self._drivers.forget(request.owner)
        await self._jobs.forget(request.owner)
        await self._snapshots.forget(request.owner)
        await self._servers.retire(request.owner)
        visits.forget(self._worker.home, request.owner.uid)
        return Ok()

    def _secrets(self) -> list[str]:
        return config.secrets(self._worker.settings, self._worker.home)

    async def _record(self, owner: vm.Owner, session: str, *, urgent: bool = False) -> None:
        """Calls such as `plan` boot no machine. Their file names the back end that the next call will get."""
        backend = self._worker.settings.machine.backend
        if not self.pool.has(owner):
            with suppress(PerdureError):
                backend = await self._drivers.resolve(backend)
        spec = self.pool.specs.get(owner.uid)
        self.recorder.catch_up(owner, session, spec.backend if spec else backend, running=bool(spec), urgent=urgent)

    def _settings_changed(self) -> None:
        self._worker.spawn(self._proxy.update())
        self._worker.spawn(self._servers.update())

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(SWEEP_S, self._worker.settings.machine.idle_s / 2))
            await self.pool.sweep()
            for owner in self.recorder.quiet(self._worker.settings.machine.idle_s):
                if not self.pool.has(owner):
                    self.recorder.end(owner, "was idle")


async def _watch(process: HostProcess) -> None:
    await process.update()
    while True:
        await asyncio.sleep(SWEEP_S)
        await process.check()


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    service = Service(worker)
    yield service.start()
    await service.stop()
