"""A single-threaded process that has imported every worker, so that starting one is a fork.

It reads a role from its socket with two descriptors, the worker's control socket and its output.
"""

import gc
import importlib
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ..protocol import system
from ..protocol.paths import Home
from ..protocol.wire import control

RUNTIME = "perdure.workers.runtime"


def main(home: Home, supervisor: int, requests: socket.socket) -> None:
    _bind_to(supervisor, "zygote", system.die_with_parent)
    gc.disable()
    importlib.import_module(RUNTIME).preload()
    system.tighten_heap()
    gc.freeze()  # or the collector would touch, and so copy, every page in every worker
    gc.enable()
    requests.sendall(control.encode(control.Ping()))
    while True:
        role, fds, _, _ = socket.recv_fds(requests, control.ROLE_BYTES, 2)
        if not role:
            return
        if (middle := os.fork()) == 0:
            requests.close()
            _fork_again(role.decode().strip(), home, supervisor, *fds)
        for fd in fds:
            os.close(fd)
        os.waitpid(middle, 0)


def _fork_again(role: str, home: Home, supervisor: int, channel: int, output: int) -> NoReturn:
    """The worker is orphaned at once, so the supervisor adopts it and learns how it ends."""
    try:
        if os.fork() == 0:
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            os.set_inheritable(channel, False)
            os.write(channel, control.encode(control.Born(os.getpid())))
            _bind_to(supervisor, role, system.thaw_when_parent_dies)
            importlib.import_module(RUNTIME).main(role, home, socket.socket(fileno=channel))
    except BrokenPipeError:  # the supervisor has given up waiting for this birth
        os._exit(1)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _bind_to(supervisor: int, name: str, bind: Callable[[], None]) -> None:
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    system.set_process_name(f"perdure-{name}")
    while system.LINUX and os.getppid() != supervisor:
        os.kill(supervisor, 0)  # raises if it has died
        time.sleep(0.0002)
    bind()
    os.kill(supervisor, 0)


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])), int(sys.argv[2]), socket.socket(fileno=int(sys.argv[3])))
