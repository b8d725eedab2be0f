"""Boots, saves and restores VMs, and copies the workspace around each call."""

import asyncio
import logging
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from .....protocol import settings, vm_images
from .....protocol.errors import PerdureError
from .....protocol.messages.calls import Invocation, Outcome
from .....protocol.messages.vm import Owner
from .....protocol.paths import Home
from ... import hints
from ...connection import Connection
from ...guest.tool import packed
from ...guest.tree import is_unshared
from ...interface import Lost
from .. import environment, ephemeral_writes
from ..base import MachineDriver, Program, Spec, may_write
from . import store
from .hardware import IMG, PACKAGES, PORTS, SYSTEM, Hardware, guest_code
from .mirror import Mirror
from .monitor import TAG, monitor

COLD_BOOT_S = {"kvm": 20.0, "tcg": 300.0}
MAX_CPUS = 4  # with KVM; emulation gets one
MIN_MEMORY_MB = 256
SYSTEM_FOLDERS = {"/", "/bin", "/dev", "/etc", "/lib", "/proc", "/sbin", "/sys", "/usr", "/usr/bin", "/usr/lib"}

log = logging.getLogger(__name__)


class Qemu(MachineDriver):
    boot_s = 120.0
    slowness = 6.0

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._mirrors: dict[str, Mirror] = {}  # by epoch
        self._making = asyncio.Lock()  # a template: the first machine boots cold, and the others wait for it

    async def check(self) -> None:
        if missing := [program for program in PACKAGES if not shutil.which(program)]:
            hint = f"Install with `sudo apt install {' '.join(PACKAGES[program] for program in missing)}`."
            raise PerdureError("machine_unavailable", f"A VM needs {' and '.join(missing)} on PATH.", hint)

    async def boot(self, spec: Spec, snapshot: str = "") -> None:
        private = {os.path.realpath(folder) for folder in self._private()}
        if spec.owner.workspace in SYSTEM_FOLDERS or os.path.realpath(spec.owner.workspace) in private:
            problem = f"{spec.owner.workspace} is the system's or Perdure's own, and cannot be a VM's workspace."
            raise PerdureError("machine_failed", problem, "Start a session in a project's folder.")
        code = await asyncio.to_thread(guest_code)
        self._file(spec, "tar").write_bytes(code)
        if not snapshot:
            return await self._boot_fresh(spec, code)
        snapshots = self._snapshots(spec.owner)
        await asyncio.to_thread(snapshots.copy, snapshot, self._file(spec, "qcow2"))
        return await self._wake(spec, snapshots.hardware(snapshot))

    def shell(self, spec: Spec) -> Program:
        argv = [sys.executable, "-P", "-m", f"{__package__}.console", str(self.address(spec, "terminal"))]
        return Program([*argv, spec.owner.workspace], environment.allowed(["PYTHONPATH"]))

    def environment(self, spec: Spec) -> dict[str, str]:
        """Only what `machine.env` names: the host's paths and locale mean nothing inside."""
        return {name: value for name, value in super().environment(spec).items() if name in spec.settings.env}

    async def unpause(self, spec: Spec) -> None:
        if not self._file(spec, "hardware").exists():
            raise Lost("had not finished booting")
        async with monitor(self.address(spec, "monitor")) as qemu:
            await qemu.resume()

    async def greeted(self, spec: Spec, guest: Connection, booted: bool) -> None:
        await self._wake_guest(spec, guest)
        self._mirrors[spec.epoch] = Mirror(spec.owner, guest, self._private())

    async def before(self, spec: Spec, guest: Connection, call: Invocation) -> None:
        await self._mirror(spec).copy_in()
        await ephemeral_writes.watch(guest, call, [spec.owner.workspace])

    async def before_look(self, spec: Spec) -> None:
        await self._mirror(spec).copy_in()

    async def after(self, spec: Spec, guest: Connection, call: Invocation, outcome: Outcome) -> Outcome:
        if not may_write(call) and outcome.status == "ok":  # it changed nothing, and a scan takes time
            return outcome
        outcome = hints.explained(spec, call, outcome)
        notes = await self._mirror(spec).copy_out()
        if outcome.status == "ok" and any(map(is_unshared, call.arguments.get("path", "").split("/"))):
            notes = [*notes, "Written only on the VM's disk: the user has a copy of their own of that folder."]
        return hints.noted(outcome, notes + await ephemeral_writes.notes(guest, call, "on the VM's disk"))

    async def synchronise(self, spec: Spec, guest: Connection, *, parting: bool) -> list[str]:
        if not parting:
            await self._mirror(spec).copy_in()
        return await self._mirror(spec).copy_out()

    async def snapshots(self, owner: Owner) -> list[str]:
        return self._snapshots(owner).names()

    async def check_restore(self, owner: Owner, name: str, now: settings.Machine) -> None:
        await self.check()
        if (network := self._snapshots(owner).hardware(name).network) != now.network:
            problem = f"The snapshot {name!r} was taken with{'' if network else 'out'} a network."
            raise PerdureError("unsupported", problem, f"Set machine.network = {str(network).lower()} to restore it.")

    async def snapshot(self, spec: Spec, guest: Connection, name: str) -> None:
        (snapshots := self._snapshots(spec.owner)).check_room(name)
        hardware = msgspec.json.decode(self._file(spec, "hardware").read_bytes(), type=Hardware)
        await self._mirror(spec).copy_out()
        async with monitor(self.address(spec, "monitor")) as qemu:
            try:
                await qemu.save()
                await asyncio.to_thread(snapshots.add, name, self._file(spec, "qcow2"), hardware)
            finally:
                await qemu.resume()
        await self._wake_guest(spec, guest)

    async def stop(self, spec: Spec) -> None:
        self._mirrors.pop(spec.epoch, None)
        await super().stop(spec)

    async def forget(self, owner: Owner) -> None:
        await asyncio.to_thread(shutil.rmtree, self._snapshots(owner).folder)

    async def _boot_fresh(self, spec: Spec, code: bytes) -> None:
        """That /dev/kvm opens does not mean that it works. Where it hangs and emulation boots, that is remembered."""
        emulated = _emulated(spec.settings)
        host = await asyncio.to_thread(_host)
        no_kvm = Path(emulated.image) / f"no-kvm-{host}"
        if not os.access("/dev/kvm", os.R_OK | os.W_OK) or os.uname().machine != "x86_64" or no_kvm.exists():
            return await self._boot_on(spec, emulated, code, host)
        try:
            cpus = min(MAX_CPUS, os.cpu_count() or 1)
            return await self._boot_on(spec, replace(emulated, accelerator="kvm", cpus=cpus), code, host, no_kvm)
        except Lost as lost:
            log.info("A VM with KVM %s. Trying emulation.", lost)
        await self.kill(spec)
        await self._boot_on(spec, emulated, code, host)
        with suppress(OSError):
            no_kvm.touch()
        return None

    async def _boot_on(self, spec: Spec, hardware: Hardware, code: bytes, host: str, veto: Path | None = None) -> None:
        template = Path(hardware.image) / f"{hardware.fingerprint(code, host.encode())}.qcow2"
        disk = self._file(spec, "qcow2")
        async with self._making:
            if veto and veto.exists():
                raise Lost("has just failed for another machine")
            if not await asyncio.to_thread(store.copy_template, template, disk):
                await self._boot_cold(spec, hardware)
                await asyncio.to_thread(store.keep_template, disk, template)
        try:
            await self._wake(spec, hardware)
        except Lost:
            template.unlink(missing_ok=True)  # it may be what is wrong, and the next boot makes another
            raise

    async def _boot_cold(self, spec: Spec, hardware: Hardware) -> None:
        """Leave in the machine's disk a VM that has not been greeted, and so holds nothing of any session."""
        log.info("Booting a VM with %s, to save it for the next ones.", hardware.accelerator)
        backing = ["-b", f"{hardware.image}/{vm_images.DISK}", "-F", "raw"]
        await asyncio.to_thread(_run, IMG, "create", "-f", "qcow2", *backing, str(self._file(spec, "qcow2")))
        self._launch(spec, hardware, "-serial", "stdio")  # later it has no console, on which to fill the host's disk
        within_s = COLD_BOOT_S[hardware.accelerator]
        guest = await Connection.open(self.address(spec), within_s)
        try:
            await guest.ask("ping", within_s)
        finally:
            guest.abandon("was saved")
        async with monitor(self.address(spec, "monitor")) as qemu:
            await qemu.save()
        await self.kill(spec)

    async def _wake(self, spec: Spec, hardware: Hardware) -> None:
        self._file(spec, "hardware").write_bytes(msgspec.json.encode(hardware))
        self._launch(spec, hardware, "-serial", "null", "-loadvm", TAG)
        await self.unpause(spec)

    def _launch(self, spec: Spec, hardware: Hardware, *more: str) -> None:
        with ExitStack() as stack:
            fds = {name: stack.enter_context(self.listen(spec, name)).fileno() for name in (*hardware.ports, "monitor")}
            argv = hardware.argv(self._file(spec, "qcow2"), self._file(spec, "tar"), fds)
            self.start(spec, Program([*argv, *more], environment.allowed(())), *fds.values())

    async def _wake_guest(self, spec: Spec, guest: Connection) -> None:
        """A saved or paused VM has a wrong clock, and the random numbers of every other copy of it."""
        fields = {"workspace": spec.owner.workspace, "processes": spec.settings.processes}
        if failure := await guest.ask("wake", self.boot_s, time=time.time(), seed=packed(os.urandom(64)), **fields):
            raise guest.abandon(f"could not be set up ({failure!r:.200})")

    def _mirror(self, spec: Spec) -> Mirror:
        if spec.epoch not in self._mirrors:
            raise Lost("was stopped")
        return self._mirrors[spec.epoch]

    def _private(self) -> list[Path]:
        return [self.home.root, vm_images.cache_folder()]

    def _snapshots(self, owner: Owner) -> store.Snapshots:
        return store.Snapshots(self.home.machines / "qemu" / owner.uid)

    def _file(self, spec: Spec, suffix: str) -> Path:
        return self.folder / f"{spec.epoch}.{suffix}"


def _emulated(machine: settings.Machine) -> Hardware:
    if (image := vm_images.find(desktop=machine.desktop)) is None:
        problem = f"There is no VM image{' with a desktop' if machine.desktop else ''} in {vm_images.cache_folder()}."
        raise PerdureError("machine_unavailable", problem, f"Run `{vm_images.build_command(desktop=machine.desktop)}`.")
    if machine.memory_mb < MIN_MEMORY_MB:
        problem = f"A VM cannot boot in {machine.memory_mb} MB."
        raise PerdureError("machine_unavailable", problem, f"Set machine.memory_mb to {MIN_MEMORY_MB} or more.")
    return Hardware(str(image), machine.memory_mb, machine.network, ports=PORTS)


def _host() -> str:
    """Changes with the host's kernel and with QEMU, after which KVM may work and a saved VM may not."""
    program = os.stat(shutil.which(SYSTEM) or SYSTEM)
    return f"{os.uname().release}-{program.st_size:x}{int(program.st_mtime):x}"


def _run(*argv: str) -> None:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise OSError(done.stderr.strip())
