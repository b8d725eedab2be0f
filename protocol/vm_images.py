"""Where the VM images are: `perdure machine build` writes them, and the vm worker boots them.

A build is a folder that never changes, because snapshots are overlays on its disk. A link names the current one.
"""

import os
from pathlib import Path

DISK = "root.img"
KERNEL = "vmlinuz"
INITRD = "initrd"
INIT = "/sbin/perdure-init"  # inside the image: unpacks the tar on the second disk into CODE, and runs its init.sh
CODE = "/opt/perdure"


def cache_folder() -> Path:
    """All of a user's homes share it."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "perdure")


def link(*, desktop: bool) -> Path:
    return cache_folder() / "images" / ("desktop" if desktop else "plain")


def is_whole(build: Path) -> bool:
    return all(os.path.isfile(build / name) for name in (DISK, KERNEL, INITRD))


def find(*, desktop: bool) -> Path | None:
    """The build to boot. The desktop image has all that the plain one has, and stands in for it."""
    builds = (Path(os.path.realpath(link(desktop=kind))) for kind in (desktop, True))
    return next(filter(is_whole, builds), None)


def build_command(*, desktop: bool) -> str:
    return "perdure machine build" + (" --desktop" if desktop else "")
