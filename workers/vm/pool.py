"""Every machine of a home: booted on demand, attached again after a restart, stopped when idle or in the way.

`machines/running/<uid>.json` holds a machine's Spec from before its boot until its last process has ended, so
whenever this worker is killed, the next one can attach to what is left or finish stopping it.
"""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from ...protocol.errors import PerdureError, storage_error
from ...protocol.messages.vm import Owner
from ...protocol.paths import check_name
from ...protocol.settings import Backend
from ..runtime import Worker
from .backends import MachineDrivers
from .backends.base import GUEST_VERSION, Spec
from .interface import Lost, missing_workspace
from .machine import RunningMachine
from .proxy_client import ProxyClient

ROOM_WAIT_S = 120.0  # how long a boot waits for a place under the cap
MID_TURN_WAIT_S = 5.0  # and how long before it takes the place of a machine whose turn goes on
VISITED_S = 15.0  # `machine shell` reports three times in this time, so a silence this long means that it closed
LAST_COPY_S = 60.0  # for the last copy out of a machine that is being stopped

T = TypeVar("T")
log = logging.getLogger(__name__)


class Pool:
    def __init__(
        self, worker: Worker, drivers: MachineDrivers, proxy: ProxyClient, ended: Callable[[Owner, str], None]
    ) -> None:
        self.running: dict[str, RunningMachine] = {}  # by the owner's uid, as are the others
        self._worker = worker
        self._drivers = drivers
        self._proxy = proxy
        self._ended = ended
        self._folder = worker.home.machines / "running"
        self.specs: dict[str, Spec] = {}  # these count against the cap: booting, running and stopping
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._admission = asyncio.Lock()
        self._freed = asyncio.Event()

    def recover(self) -> None:
        """Attaching goes on in the background: one frozen guest must not keep the worker from being ready."""
        for path in self._folder.glob("*.json"):
            try:
                spec = msgspec.json.decode(path.read_bytes(), type=Spec)
            except (OSError, ValueError):  # it was not synced, so the power failed, and took the machine with it
                _remove(path)
                continue
            self.specs[spec.owner.uid] = spec
            self._worker.spawn(self.find(spec.owner))

    def has(self, owner: Owner) -> bool:
        return owner.uid in self.specs

    async def find(self, owner: Owner) -> RunningMachine | None:
        if not self.has(owner):
            return None
        return self._usable(owner) or await self._exclusively(owner, lambda: self._find(owner))

    async def provide(self, owner: Owner, backend: Backend, terminal: dict[str, str]) -> RunningMachine:
        machine = self._usable(owner)
        if machine and (backend, machine.spec.backend) == ("auto", "sandbox"):
            backend = "sandbox"
        backend = await self._drivers.resolve(backend)
        return await self._exclusively(owner, lambda: self._provide(owner, backend, terminal))

    async def discard(self, owner: Owner, epoch: str, why: str) -> None:
        async def stop() -> None:
            if self.has(owner) and self.specs[owner.uid].epoch == epoch:
                await self._stop(owner, why)

        await self._exclusively(owner, stop)

    async def stop(self, owner: Owner, why: str) -> None:
        await self._exclusively(owner, lambda: self._stop(owner, why))

    async def dismiss(self, owner: Owner) -> None:
        machine = self.running.get(owner.uid)
        if machine and not machine.in_turn and time.monotonic() > machine.visited_at + VISITED_S:
            await self._evict(machine, 0, "was stopped, as its run had ended")

    async def snapshot(self, owner: Owner, name: str) -> None:
        async def take() -> None:
            machine = await self._find_idle(owner)
            await machine.driver.snapshots(owner)
            await machine.driver.snapshot(machine.spec, machine.guest, name)

        await self._exclusively(owner, take)

    async def restore(self, owner: Owner, backend: Backend, name: str) -> RunningMachine:
        """A restored guest has forgotten the calls since its snapshot, so a restore is a boot, with a new epoch."""

        async def restore() -> RunningMachine:
            if name not in (known := await self._drivers[backend].snapshots(owner)):
                problem = f"The machine of session {owner.session} has no snapshot {name!r}."
                raise PerdureError("no_such_snapshot", problem, f"It has: {', '.join(known) or 'none'}.")
            await self._drivers[backend].check_restore(owner, name, self._worker.settings.machine)
            if await self._find(owner):
                await self._find_idle(owner)
                await self._stop(owner, f"was restored to {name}")
            return await self._boot(owner, backend, {}, name)

        return await self._exclusively(owner, restore)

    async def sweep(self) -> None:
        """Stop idle machines, and clear away dead ones."""
        for machine in list(self.running.values()):
            if machine.guest.lost:
                await self.find(machine.spec.owner)
            else:
                await self._evict(machine, self._worker.settings.machine.idle_s, "was idle")

    def _usable(self, owner: Owner) -> RunningMachine | None:
        machine = self.running.get(owner.uid)
        lock = self._locks.get(owner.uid)
        return machine if machine and not machine.guest.lost and not (lock and lock.locked()) else None

    async def _exclusively(self, owner: Owner, change: Callable[[], Awaitable[T]]) -> T:
        """Change an owner's machine: one change at a time, and each to its end even if its caller leaves."""

        async def attempt() -> T | PerdureError:
            async with self._locks.setdefault(owner.uid, asyncio.Lock()):
                try:
                    return await change()
                except Lost as lost:
                    await self._stop(owner, str(lost))
                    return PerdureError("machine_failed", f"The machine {lost}.", "The next call gets a new one.")
                except OSError as error:
                    return storage_error("set up the machine", error)
                except PerdureError as error:
                    return error

        result = await asyncio.shield(self._worker.spawn(attempt()))
        if isinstance(result, PerdureError):
            raise result
        return result

    async def _find(self, owner: Owner) -> RunningMachine | None:
        if (spec := self.specs.get(owner.uid)) is None:
            return None
        try:
            machine = self.running.get(owner.uid) or await self._attach(spec, booted=False)
            if machine.guest.lost:
                raise Lost(machine.guest.lost)
        except (Lost, PerdureError, OSError) as error:
            await self._stop(owner, str(error) if isinstance(error, Lost) else f"could not be attached ({error})")
            return None
        return machine

    async def _provide(self, owner: Owner, backend: Backend, terminal: dict[str, str]) -> RunningMachine:
        machine = await self._find(owner)
        same = machine and (machine.spec.backend, machine.spec.owner.workspace) == (backend, owner.workspace)
        if machine and same and await self._refresh(machine, terminal):
            machine.reserve()
            return machine
        await self._drivers[backend].check()
        await self._stop(owner, "was replaced, as its settings or its workspace had changed")
        return await self._boot(owner, backend, terminal)

    async def _refresh(self, machine: RunningMachine, terminal: dict[str, str]) -> bool:
        """Bring the machine up to date. False if it is to be replaced instead."""
        if terminal != machine.spec.terminal:
            machine.spec = self.specs[machine.spec.owner.uid] = replace(machine.spec, terminal=terminal)
            await machine.greet(machine.guest.hang_s)
            self._save(machine.spec)
        spec = machine.spec
        fits = await machine.driver.refresh(spec, new_turn=not machine.in_turn)
        if not await machine.driver.guard(spec):
            return machine.has_call()  # a job may run for days, which is too long to go unguarded
        return (fits and machine.has_current_settings and spec.guest_version == GUEST_VERSION) or machine.is_working()

    async def _find_idle(self, owner: Owner) -> RunningMachine:
        if (machine := await self._find(owner)) is None:
            raise no_machine(owner.session)
        if machine.is_working():
            problem = f"The machine of session {owner.session} is in the middle of a call."
            raise PerdureError("session_busy", problem, "Wait for the turn to end, or cancel it.")
        return machine

    async def _boot(
        self, owner: Owner, backend: Backend, terminal: dict[str, str], snapshot: str = ""
    ) -> RunningMachine:
        driver = self._drivers[backend]
        if not os.path.isdir(owner.workspace):
            raise missing_workspace(owner)
        since = time.monotonic()
        async with self._admission:
            await self._make_room(since)
            settings = self._worker.settings.machine
            pins = driver.pins(owner.workspace)
            spec = Spec(owner, backend, os.urandom(8).hex(), settings, time.time(), pins, GUEST_VERSION, terminal)
            self.specs[owner.uid] = spec
        try:
            self._save(spec)
            await driver.boot(spec, snapshot)
            return await self._attach(spec, booted=True)
        except (Lost, PerdureError, OSError) as error:
            words = driver.last_output(spec)
            await self._stop(owner, "did not start")
            if isinstance(error, PerdureError):
                raise
            problem = f"The {backend} machine did not start: {words or error}"
            raise PerdureError("machine_failed", problem, "Nothing was run. See `perdure doctor`.") from error

    async def _attach(self, spec: Spec, *, booted: bool) -> RunningMachine:
        machine = await RunningMachine.attach(
            self._worker, self._proxy, self._drivers[spec.backend], spec, booted=booted
        )
        machine.on_free = self._freed.set
        self.running[spec.owner.uid] = machine
        return machine

    async def _make_room(self, since: float) -> None:
        while len(self.specs) >= (cap := self._worker.settings.machine.max_running):
            self._freed.clear()
            waited_s = time.monotonic() - since
            if not (spare := self._eviction_candidate(mid_turn=waited_s >= MID_TURN_WAIT_S)) and waited_s > ROOM_WAIT_S:
                raise PerdureError("overloaded", f"All {cap} machines are busy.", "Raise machine.max_running.")
            # A claim runs out without a word, and the spare's owner may just have joined the queue behind this boot.
            with suppress(TimeoutError):
                async with asyncio.timeout(MID_TURN_WAIT_S):
                    await (self._evict(spare, 0, "made room for another") if spare else self._freed.wait())

    def _eviction_candidate(self, *, mid_turn: bool) -> RunningMachine | None:
        """The longest idle machine. One between two calls of a turn comes last: the next may need what it started."""
        free = [machine for machine in self.running.values() if self._usable(machine.spec.owner)]
        free = [machine for machine in free if not machine.open_calls() and (mid_turn or not machine.in_turn)]
        return min(free, key=lambda machine: (machine.in_turn, machine.used_at), default=None)

    async def _evict(self, machine: RunningMachine, idle_s: float, why: str) -> None:
        owner = machine.spec.owner

        def idle() -> bool:
            unused = time.monotonic() - machine.used_at >= idle_s
            return unused and not machine.open_calls() and self.running.get(owner.uid) is machine

        async def stop() -> None:
            if idle():
                await self._stop(owner, why)

        if idle():
            await self._exclusively(owner, stop)

    async def _stop(self, owner: Owner, why: str) -> None:
        if (spec := self.specs.get(owner.uid)) is None:
            return
        if machine := self.running.pop(owner.uid, None):
            if not machine.guest.lost:
                with suppress(PerdureError, TimeoutError):  # what a background process has written since the last call
                    await asyncio.wait_for(machine.synchronise(parting=True), LAST_COPY_S)
            machine.guest.abandon(why)
        with suppress(OSError):  # only files are left over
            await self._drivers[spec.backend].stop(spec)
        log.info("The %s machine %s.", spec.backend, why, extra={"session": owner.session})
        self._ended(spec.owner, why)
        _remove(self._path(owner))
        del self.specs[owner.uid]
        self._freed.set()

    def _save(self, spec: Spec) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self._folder / f"{spec.epoch}.draft"
        draft.write_bytes(msgspec.json.encode(spec))
        draft.rename(self._path(spec.owner))

    def _path(self, owner: Owner) -> Path:
        return self._folder / f"{check_name(owner.uid, 'uid')}.json"


def no_machine(session: str) -> PerdureError:
    return PerdureError(
        "no_such_machine", f"Session {session!r} has no running machine.", "See `perdure machine list`."
    )


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
