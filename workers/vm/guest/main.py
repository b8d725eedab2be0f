"""The guest's end of the wire: `socket FD`, a listening Unix socket, or `port PATH`, a serial port.

`TERMINAL vm PATH` is `port PATH` in a VM, which has a second port for the user's shell.
`shell PROGRAM` is no guest at all, but an interactive shell for the user.
"""

from __future__ import annotations

import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from . import ephemeral_writes, processes, wire
from .calls import Answer, Calls

FIRST_HELLO_S = 600.0  # how long a guest waits for the vm worker that booted it
REDIAL_S = 0.05  # a port with nobody on its other side reads as ended, and cannot be waited on


class Guest:
    def __init__(self) -> None:
        self._calls = Calls()
        self._heard_at = time.monotonic()
        self._unattended_s = FIRST_HELLO_S
        self._greeted = threading.Event()
        self._variables: set[str] = set()  # that the last greeting gave
        self.ops: dict[str, Callable[[dict[str, Any], Answer], None]] = {
            "hello": self._hello,
            "ping": lambda request, answer: answer(None),
            "execute": self._calls.execute,
            "interrupt": self._calls.interrupt,
            "release": self._calls.release,
            "watch": self._calls.watch,
            "stop_job": self._calls.stop_job,
            "save_output": self._calls.save_output,
            "watch_paths": ephemeral_writes.watch,
            "changed_paths": ephemeral_writes.report,
        }

    def listen(self, listener: socket.socket) -> NoReturn:
        while True:
            try:
                connection = open(listener.accept()[0].detach(), "r+b", buffering=0)  # noqa: SIM115 - see wire.Stream
                threading.Thread(target=self._serve, args=(wire.Stream(connection),), daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for now
                time.sleep(REDIAL_S)

    def serve_port(self, port: str) -> NoReturn:
        stream = wire.Stream(open(port, "r+b", buffering=0))  # noqa: SIM115
        while True:
            self._serve(stream)
            time.sleep(REDIAL_S)

    def wait_until_unattended(self) -> None:
        self._greeted.wait(FIRST_HELLO_S)
        while (left_s := self._unattended_s - min(self._calls.idle_s(), time.monotonic() - self._heard_at)) > 0:
            time.sleep(min(left_s, 60))

    def _serve(self, stream: wire.Stream) -> None:
        decoder = wire.Decoder()
        while data := stream.read():
            self._heard_at = time.monotonic()
            for request in filter(None, decoder.feed(data)):
                answer = partial(stream.answer, request["id"])
                if request.get("op") in self.ops:
                    self.ops[request["op"]](request, answer)
                else:  # from a newer vm worker
                    answer(None)

    def _hello(self, request: dict[str, Any], answer: Answer) -> None:
        """What is particular to a machine comes here and not in argv, because a VM starts from a shared snapshot."""
        self._unattended_s = request["unattended_s"]
        self._calls.has_screen = request["desktop"]
        os.environ.update(request["environment"])
        for name in self._variables - request["environment"].keys():
            os.environ.pop(name, None)
        self._variables = set(request["environment"])
        for name, value in request["limits"].items():
            with suppress(ValueError, OSError, OverflowError):  # the host's own limit is lower
                resource.setrlimit(getattr(resource, name), (value, value))
        self._greeted.set()
        answer(self._calls.held())


def _interact(shell: str) -> NoReturn:
    """A sandbox must not control the user's terminal, so job control and Ctrl-C need a terminal of its own."""
    import pty

    if not (os.isatty(0) and os.isatty(1)):
        os.execv(shell, [shell])
    columns, rows = os.get_terminal_size()
    sys.exit(os.waitstatus_to_exitcode(pty.spawn([shell, "-c", f"stty rows {rows} cols {columns}; exec {shell} -i"])))


def main() -> NoReturn:
    kind, where = sys.argv[-2:]
    if kind == "shell":
        _interact(where)
    # A signal that is ignored or blocked here would be so in every command.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    threading.stack_size(1024 * 1024)  # stacks count against the limit on memory
    processes.adopt_and_reap()
    guest = Guest()
    if kind == "vm":
        from . import virtual

        guest.ops.update(virtual.extra_operations(sys.argv[-3]))
    if kind == "socket":
        threading.Thread(target=guest.listen, args=(socket.socket(fileno=int(where)),), daemon=True).start()
    else:
        threading.Thread(target=guest.serve_port, args=(where,), daemon=True).start()
    guest.wait_until_unattended()
    processes.end_all()
    os._exit(0)
