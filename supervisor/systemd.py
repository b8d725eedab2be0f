"""Readiness and the watchdog for a service manager, by systemd's notification protocol."""

import os
import socket
import time
from contextlib import suppress


class Notifier:
    """Does nothing where no manager listens."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child can speak for the service.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        watchdog_us = os.environ.pop("WATCHDOG_USEC", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._every_s = int(watchdog_us) / 3e6 if watchdog_us.isdigit() else 0.0
        self._ready = False
        self.due: float | None = 0.0 if self._address and self._every_s else None  # monotonic

    def run_due(self, *, ready: bool) -> None:
        if ready and not self._ready:
            self._ready = True
            self.send("READY=1")
        if self.due is not None and self.due <= time.monotonic():
            self.due = time.monotonic() + self._every_s
            self.send("WATCHDOG=1")

    def send(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(state.encode(), socket.MSG_DONTWAIT, self._address)
