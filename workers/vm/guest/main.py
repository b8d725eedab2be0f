"""The guest's end of the wire: `PROXY socket FD`, on listening Unix sockets, or `PROXY port PATH`, on serial ports.

`TERMINAL PROXY vm PATH` is the latter in a VM, which has a third port for the user's shell.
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
from contextlib import suppress
from typing import Any, NoReturn

from . import ephemeral_writes, network, preview, processes, wire
from .calls import Answer, Calls

FIRST_HELLO_S = 600.0  # how long a guest waits for the vm worker that booted it


class Guest(wire.Server):
    def __init__(self, way_out: network.Network) -> None:
        self._calls = Calls()
        self._network = way_out
        self._unattended_s = FIRST_HELLO_S
        self._greeted = threading.Event()
        self._variables: dict[str, dict[str, str]] = {"hello": {}, "network": {}}  # by the request that gave them
        super().__init__(
            hello=self._hello,
            execute=self._calls.execute,
            interrupt=self._calls.interrupt,
            release=self._calls.release,
            preview=preview.preview,
            watch=self._calls.watch,
            stop_job=self._calls.stop_job,
            save_output=self._calls.save_output,
            watch_paths=ephemeral_writes.watch,
            changed_paths=ephemeral_writes.report,
            network=self._set_network,
            await_need=way_out.await_need,
        )

    def wait_until_unattended(self) -> None:
        self._greeted.wait(FIRST_HELLO_S)
        while (left_s := self._unattended_s - min(self._calls.idle_s(), time.monotonic() - self.heard_at)) > 0:
            time.sleep(min(left_s, 60))

    def _set_network(self, request: dict[str, Any], answer: Answer) -> None:
        self._set_variables("network", self._network.listen(request))
        answer(None)

    def _set_variables(self, source: str, variables: dict[str, str]) -> None:
        before = self._variables[source]
        self._variables[source] = variables
        given = self._variables["hello"] | self._variables["network"]
        os.environ.update(given)
        for name in before.keys() - given.keys():
            os.environ.pop(name, None)

    def _hello(self, request: dict[str, Any], answer: Answer) -> None:
        """What is particular to a machine comes here and not in argv, because a VM starts from a shared snapshot."""
        self._unattended_s = request["unattended_s"]
        self._calls.has_screen = request["desktop"]
        self._set_variables("hello", request["environment"])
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
    guest = Guest(network.from_socket(int(sys.argv[-3])) if kind == "socket" else network.from_port(sys.argv[-3]))
    if kind == "vm":
        from . import virtual

        guest.ops.update(virtual.extra_operations(sys.argv[-4]))
    if kind == "socket":
        threading.Thread(target=guest.listen, args=(socket.socket(fileno=int(where)),), daemon=True).start()
    else:
        threading.Thread(target=guest.serve_port, args=(where,), daemon=True).start()
    guest.wait_until_unattended()
    processes.end_all()
    os._exit(0)
