"""Puts guards on a running sandbox: `python remount.py PID NAMESPACE`, with {path: rule} as JSON on stdin.

When the host replaces a file by a rename, as git does with its config, the kernel takes off every mount on it. The
sandbox has no right to mount, but the user who made it has, once inside the user namespace that owns its mounts. Only
a process with one thread can enter that, so this is a program of its own. It mounts nothing from outside, so a link
that an agent slips in gains it nothing.
"""

import ctypes
import fcntl
import json
import os
import sys
from typing import Literal

Rule = Literal["fixed", "read-only", "hidden"]  # a fixed folder can be written, but not moved

EMPTY = "/dev/.perdure/files/empty"  # what a hidden file shows

_NS_GET_USERNS = 0xB701
_READ_ONLY, _NO_SUID, _NO_DEVICES, _REMOUNT, _BIND, _RECURSIVE = 1, 2, 4, 32, 4096, 16384


def main() -> None:
    rules: dict[str, Rule] = json.load(sys.stdin)
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int, what: str) -> None:
        if result:
            sys.exit(f"{what}: {os.strerror(ctypes.get_errno())}")

    def mount(source: str, path: str, kind: bytes | None, flags: int) -> None:
        check(libc.mount(os.fsencode(source), os.fsencode(path), kind, ctypes.c_ulong(flags), None), path)

    mounts = os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY)
    if os.fstat(mounts).st_ino != int(sys.argv[2]):
        sys.exit("the sandbox has ended")
    check(libc.setns(fcntl.ioctl(mounts, _NS_GET_USERNS), 0), "entering the user namespace")
    check(libc.setns(mounts, 0), "entering the mount namespace")
    sys.meta_path.clear()  # from here on, a module would be read from the agent's files
    for path, rule in rules.items():
        if rule == "hidden" and os.path.isdir(path):
            mount("tmpfs", path, b"tmpfs", 0)
        else:
            mount(EMPTY if rule == "hidden" else path, path, None, _BIND | _RECURSIVE)
        if rule != "fixed":
            locked = os.statvfs(path).f_flag & os.ST_NOEXEC  # the kernel refuses a remount that would lift it
            mount("", path, None, _REMOUNT | _BIND | _READ_ONLY | _NO_SUID | _NO_DEVICES | locked)


if __name__ == "__main__":
    main()
