"""The vm worker's requests, each handed to the part that does it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...protocol.frames import Ok
from ...protocol.messages import vm
from ..runtime import Worker
from ..server import Caller, Handlers
from .dispatch import Dispatcher
from .drivers import Drivers
from .mcp import Servers
from .operations import Operations
from .pool import Pool


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    drivers, servers = Drivers(worker.home), Servers(worker)
    pool = Pool(worker, drivers, lambda owner, why: None)
    dispatcher = Dispatcher(pool, servers)

    async def release(request: vm.Release, caller: Caller) -> Ok:
        await dispatcher.release(request)
        return Ok()

    async def retire(request: vm.Retire, caller: Caller) -> Ok:
        await pool.stop(request.owner, "was stopped, as its session was deleted")
        await servers.retire(request.owner)
        return Ok()

    pool.recover()
    worker.spawn(pool.sweep())
    yield {
        vm.Prepare: lambda request, caller: dispatcher.prepare(request),
        vm.Execute: lambda request, caller: dispatcher.execute(request),
        vm.Interrupt: lambda request, caller: dispatcher.interrupt(request),
        vm.Release: release,
        vm.Retire: retire,
        vm.KeepServers: lambda request, caller: servers.keep(request),
        vm.ListTools: lambda request, caller: servers.list_tools(request),
        **Operations(worker, pool, dispatcher).handlers,
    }
    await servers.close()
