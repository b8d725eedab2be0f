"""Saved VMs. Each is one qcow2 file with memory and disk, an overlay on an image; a machine runs on a copy of one.

A *template* is a VM that has just booted and knows no session. It lies beside its image, and every home uses it.
A *snapshot* is a session's own, in `machines/qemu/<uid>/`, with a label at its end that names its hardware.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from .....protocol import vm_images
from .....protocol.errors import PerdureError
from .....protocol.store.disk import LocalDisk
from .hardware import Hardware

KEPT_TEMPLATES = 6  # for each image; those used last
MAX_SNAPSHOTS = 32  # for each session
LABEL_BYTES = 8192


class Snapshots:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob("*.qcow2"))

    def disk(self, name: str) -> Path:
        return self.folder / f"{name}.qcow2"

    def hardware(self, name: str) -> Hardware:
        try:
            with open(self.disk(name), "rb") as file:
                file.seek(-LABEL_BYTES, os.SEEK_END)
                hardware = msgspec.json.decode(file.read(), type=Hardware)
        except (OSError, ValueError) as error:
            raise PerdureError("storage", f"The snapshot {name!r} is damaged: {error}.", "Take it again.") from error
        if not vm_images.is_whole(Path(hardware.image)):
            problem = f"The snapshot {name!r} needs the image in {hardware.image}, which has been deleted."
            raise PerdureError("no_such_snapshot", problem, "Start afresh with `perdure machine stop`.")
        return hardware

    def copy(self, name: str, disk: Path) -> None:
        shutil.copyfile(self.disk(name), disk)
        os.truncate(disk, disk.stat().st_size - LABEL_BYTES)

    def check_room(self, name: str) -> None:
        if name not in (names := self.names()) and len(names) >= MAX_SNAPSHOTS:
            problem = f"The session has {MAX_SNAPSHOTS} snapshots, which is the most."
            raise PerdureError("overloaded", problem, f"Use one of their names again, or delete one in {self.folder}.")

    def add(self, name: str, disk: Path, hardware: Hardware) -> None:
        """One rename replaces an earlier snapshot, so a kill leaves that or this."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _copied(disk, self.folder / "draft", msgspec.json.encode(hardware).ljust(LABEL_BYTES)).replace(self.disk(name))
        LocalDisk().sync_folder(self.folder)


def copy_template(template: Path, disk: Path) -> bool:
    """False if there is no such template."""
    try:
        shutil.copyfile(template, disk)
    except FileNotFoundError:
        return False
    with suppress(OSError):
        os.utime(template)
    return True


def keep_template(disk: Path, template: Path) -> None:
    """Where the cache cannot be written, every machine boots cold."""
    with suppress(OSError):
        _copied(disk, template.with_suffix(f".{disk.stem}.qcow2")).replace(template)
        for path in sorted(template.parent.glob("*.qcow2"), key=os.path.getmtime)[:-KEPT_TEMPLATES]:
            path.unlink()


def _copied(disk: Path, draft: Path, label: bytes = b"") -> Path:
    try:
        shutil.copyfile(disk, draft)
        with open(draft, "ab", buffering=0) as file:
            file.write(label)
            os.fsync(file.fileno())
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    return draft
