"""What goes into the image, as the commands that put it there."""

import os
import shlex
from collections.abc import Sequence

from ....protocol import vm_images

SUITE = "bookworm"
DISK_SIZE = "16G"  # the file is sparse
ARCHIVE = "root.tar"

# tiny-initramfs satisfies the kernel's need for an initrd maker, in place of one that would bring udev.
_BASE = "linux-image-cloud-amd64 tiny-initramfs iproute2 netbase procps python3 python3-venv ca-certificates curl git"
_COMFORTS = "less make patch unzip xz-utils"
_DESKTOP = "xvfb xterm fonts-dejavu-core"
_LEFT_OUT = ("/usr/share/doc/*", "/usr/share/man/*", "/usr/share/locale/*", "/usr/share/info/*")

_INIT = f"""#!/bin/sh
mkdir -p {vm_images.CODE} && tar -xmf /dev/vdb -C {vm_images.CODE} && exec sh {vm_images.CODE}/init.sh
"""
_FINISH = f"""set -e
printf %s {shlex.quote(_INIT)} > {vm_images.INIT}
chmod +x {vm_images.INIT}
mv /boot/vmlinuz-* /{vm_images.KERNEL}.taken
mktirfs -o /{vm_images.INITRD}.taken -m no -M no --include-modules=virtio_pci,virtio_blk "$(ls /lib/modules)"
"""
_PACK = f"""set -e
mkdir root
tar -xf {ARCHIVE} -C root --numeric-owner --exclude='./dev/*'
mv root/{vm_images.KERNEL}.taken {vm_images.KERNEL}
mv root/{vm_images.INITRD}.taken {vm_images.INITRD}
mke2fs -q -t ext4 -O ^has_journal -E root_owner=0:0 -d root {vm_images.DISK} {DISK_SIZE}
"""


def bootstrap(*, desktop: bool, mirrors: Sequence[str]) -> list[str]:
    """Installs Debian into ARCHIVE. For a user who is not root, mmdebstrap works in a user namespace."""
    packages = f"{_BASE} {_COMFORTS} {_DESKTOP if desktop else ''}".split()
    return [
        "mmdebstrap",
        "--variant=minbase",
        "--architectures=amd64",
        f"--include={','.join(packages)}",
        "--dpkgopt=force-unsafe-io",  # neither the build nor a VM's disk outlasts a loss of power
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in _LEFT_OUT),
        f'--customize-hook=chroot "$1" sh -c {shlex.quote(_FINISH)}',
        "--",
        SUITE,
        ARCHIVE,
        *mirrors,
    ]


def pack() -> list[str]:
    """Turns ARCHIVE into a disk, a kernel and an initrd. fakeroot lets the files keep their owners on the way."""
    return [*(["fakeroot"] if os.geteuid() else []), "sh", "-c", _PACK]


def programs() -> dict[str, str]:
    """What the two commands need, each with its Debian package."""
    return {"mmdebstrap": "mmdebstrap", "mke2fs": "e2fsprogs", **({"fakeroot": "fakeroot"} if os.geteuid() else {})}
