"""What an operator asks of machines, through `perdure machine`."""

import asyncio
import time
from contextlib import suppress

from ...protocol.errors import PerdureError
from ...protocol.messages import machines
from ...protocol.messages.calls import Invocation, Outcome
from ...protocol.messages.vm import Execute, Owner
from ...protocol.paths import check_name, new_key
from ...protocol.session.tools import Screenshot
from ...protocol.settings import Backend
from ...protocol.store.reader import Log
from ...protocol.wire.frames import Ok
from ..runtime import Worker
from ..server import Caller, Handlers
from .backends import MachineDrivers
from .dispatch import Dispatcher
from .interface import Lost
from .machine import RunningMachine
from .pool import Pool, no_machine


class MachineCommands:
    def __init__(self, worker: Worker, pool: Pool, drivers: MachineDrivers, dispatcher: Dispatcher) -> None:
        self._worker = worker
        self._pool = pool
        self._drivers = drivers
        self._dispatcher = dispatcher
        self.handlers: Handlers = {
            machines.ListMachines: self._list,
            machines.LookAtMachine: self._look,
            machines.StopMachine: self._stop,
            machines.SnapshotMachine: self._snapshot,
            machines.RestoreMachine: self._restore,
            machines.EnterMachine: self._enter,
            machines.VisitMachine: self._visit,
            machines.ListSnapshots: self._snapshots,
        }

    async def _list(self, request: machines.ListMachines, caller: Caller) -> machines.MachineList:
        found = []
        for spec in sorted(self._pool.specs.values(), key=lambda spec: spec.since):
            if machine := await self._pool.find(spec.owner):
                busy = machine.is_working()
                idle_s = 0.0 if busy else time.monotonic() - machine.used_at
                about = spec.owner.session, spec.backend, spec.epoch, spec.owner.workspace, spec.since
                found.append(machines.MachineInfo(*about, idle_s, busy, spec.settings.desktop))
        return machines.MachineList(found)

    async def _look(self, request: machines.LookAtMachine, caller: Caller) -> Outcome:
        machine = await self._machine(request.session)
        owner = machine.spec.owner
        if not machine.spec.settings.desktop:
            problem = f"The machine of session {request.session} has no screen."
            raise PerdureError("unsupported", problem, "Set machine.desktop = true.")
        call = Invocation(new_key(), owner.session, 0, owner.workspace, Screenshot.tool_name, {})
        try:
            return await self._dispatcher.execute(Execute(owner, call, machine.epoch))
        finally:
            machine.release(call.session, call.id)

    async def _stop(self, request: machines.StopMachine, caller: Caller) -> Ok:
        await self._pool.discard(await self._owner(request.session), request.epoch, "was stopped by the user")
        return Ok()

    async def _snapshot(self, request: machines.SnapshotMachine, caller: Caller) -> Ok:
        await self._pool.snapshot(await self._owner(request.session), check_name(request.name, "snapshot name"))
        return Ok()

    async def _restore(self, request: machines.RestoreMachine, caller: Caller) -> Ok:
        owner = await self._owner(request.session)
        await self._pool.restore(owner, await self._backend(owner), check_name(request.name, "snapshot name"))
        return Ok()

    async def _snapshots(self, request: machines.ListSnapshots, caller: Caller) -> machines.Notes:
        owner = await self._owner(request.session)
        return machines.Notes(await self._drivers[await self._backend(owner)].snapshots(owner))

    async def _enter(self, request: machines.EnterMachine, caller: Caller) -> machines.Entrance:
        owner = await self._owner(request.session)
        backend = self._worker.settings.machine.backend
        machine = await self._pool.find(owner) or await self._pool.provide(owner, backend, {})
        machine.visited_at = time.monotonic()
        await machine.driver.check()
        await machine.synchronise()
        with suppress(Lost):  # the shell will say so
            await machine.network.update()
        return machines.Entrance(*machine.driver.shell(machine.spec), owner.workspace)

    async def _visit(self, request: machines.VisitMachine, caller: Caller) -> machines.Notes:
        machine = await self._machine(request.session)
        machine.visited_at = time.monotonic()
        return machines.Notes(await machine.synchronise())

    async def _machine(self, session: str) -> RunningMachine:
        if (machine := await self._pool.find(await self._owner(session))) is None:
            raise no_machine(session)
        return machine

    async def _backend(self, owner: Owner) -> Backend:
        """That of the session's machine, or else of its next one."""
        machine = await self._pool.find(owner)
        return machine.spec.backend if machine else await self._drivers.resolve(self._worker.settings.machine.backend)

    async def _owner(self, session: str) -> Owner:
        if (start := await asyncio.to_thread(lambda: Log(self._worker.home, session).state().start)) is None:
            raise PerdureError("storage", f"The log of {session!r} has no start.", "Run `perdure sessions verify`.")
        if start.parent:
            return Owner(start.parent.session, start.parent.uid, start.workspace)
        return Owner(session, start.uid, start.workspace, start.chat)
