"""What a guest does only in a VM, where it is root and has woken from a snapshot that many machines share."""

from __future__ import annotations

import base64
import ctypes
import fcntl
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from .calls import Answer
from .replica import Replica
from .terminal import Terminal

WORKSPACE, PROCESS_LIMIT = "/.perdure-workspace", "/sys/fs/cgroup/guest/pids.max"  # init.sh makes both
_RESEED, _BIND = 0x5207, 4096  # RNDRESEEDCRNG, MS_BIND


def extra_operations(terminal_port: str) -> dict[str, Callable[[dict[str, Any], Answer], None]]:
    threading.Thread(target=Terminal(terminal_port).serve, daemon=True).start()
    return {"wake": _wake, **Replica().ops}


def _wake(request: dict[str, Any], answer: Answer) -> None:
    """Its answer is None, or what went wrong."""
    try:
        time.clock_settime(time.CLOCK_REALTIME, request["time"])
        with open("/dev/urandom", "wb", buffering=0) as random:  # or every VM would draw the same numbers
            random.write(base64.b64decode(request["seed"]))
            fcntl.ioctl(random, _RESEED)
        with open(PROCESS_LIMIT, "w") as limit:
            limit.write(str(request["processes"]))
        _mount(request["workspace"])
    except OSError as error:
        return answer(str(error))
    return answer(None)


def _mount(workspace: str) -> None:
    """At the path that it has on the host, and over whatever the image has there, which must not be copied out."""
    os.makedirs(workspace, exist_ok=True)
    if not os.path.samefile(WORKSPACE, workspace):
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mount(os.fsencode(WORKSPACE), os.fsencode(workspace), None, _BIND, None):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), workspace)
