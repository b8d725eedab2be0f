"""A VM as QEMU is told of it. A snapshot runs only on the hardware that it was taken on."""

import hashlib
import io
import tarfile
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from .....protocol import vm_images
from ..base import GUEST_CODE

SYSTEM = "qemu-system-x86_64"
IMG = "qemu-img"
PACKAGES = {SYSTEM: "qemu-system-x86", IMG: "qemu-utils"}
PORTS = ("guest", "terminal", "proxy")  # serial ports 1 to 3, as init.sh has them

Accelerator = Literal["kvm", "tcg"]

_KERNEL_OPTIONS = (
    f"root=/dev/vda rootfstype=ext4 rw init={vm_images.INIT} console=ttyS0 loglevel=1 panic=-1 no_timer_check"
)
_CONFINEMENT = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


class Hardware(Struct, frozen=True):
    image: str  # the folder of a build
    memory_mb: int
    network: bool
    accelerator: Accelerator = "tcg"
    cpus: int = 1
    ports: tuple[str, ...] = PORTS[:2]  # which is all that a snapshot of the first release has

    def argv(self, disk: Path, code: Path, sockets: dict[str, int]) -> list[str]:
        """`sockets` are listening: one for each of its ports, and "monitor"."""
        argv = [SYSTEM, "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-sandbox", _CONFINEMENT]
        argv += ["-M", "q35,sata=off,smbus=off", "-m", str(self.memory_mb), "-smp", str(self.cpus)]
        argv += ["-accel", self.accelerator, "-cpu", "host" if self.accelerator == "kvm" else "Nehalem"]
        argv += ["-kernel", f"{self.image}/{vm_images.KERNEL}", "-initrd", f"{self.image}/{vm_images.INITRD}"]
        argv += ["-append", _KERNEL_OPTIONS]
        argv += ["-drive", f"if=virtio,format=qcow2,cache=unsafe,file={_escaped(disk)}"]
        argv += ["-drive", f"if=virtio,format=raw,readonly=on,file={_escaped(code)}"]
        argv += ["-netdev", "user,id=net", "-device", "virtio-net-pci,netdev=net,romfile="] if self.network else []
        argv += ["-device", "virtio-serial-pci"]
        for name, fd in sockets.items():
            argv += ["-chardev", f"socket,id={name},fd={fd},server=on,wait=off"]
        for number, name in enumerate(self.ports, 1):
            argv += ["-device", f"virtserialport,chardev={name},nr={number}"]
        return [*argv, "-mon", "monitor,mode=control"]

    def fingerprint(self, *more: bytes) -> str:
        argv = self.argv(Path(), Path(), {})
        return hashlib.sha256(msgspec.json.encode([argv, *more])).hexdigest()[:16]


def guest_code() -> bytes:
    """A tar of init.sh and the guest's package, whose bytes change only when the code does."""
    files = {f"guest/{path.name}": path for path in sorted(GUEST_CODE.glob("*.py"))}
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name, path in {"init.sh": Path(__file__).with_name("init.sh"), **files}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data := path.read_bytes())
            tar.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def _escaped(path: Path) -> str:
    return str(path).replace(",", ",,")
