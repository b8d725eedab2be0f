"""The proxy's requests from the vm worker, and its channels to machines."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ....protocol.paths import Home, socket_address
from ....protocol.rules.hosts import Access
from ....protocol.settings import Settings
from .. import grants
from ..guest import wire
from ..guest.calls import Answer, Calls
from ..guest.channel import Channel, await_word
from ..guest.network import CHANNEL_S
from ..guest.tool import RUNNERS, Context, Result
from .fetch import fetch
from .gate import Gate
from .relay import Relay
from .secrets import Secrets

MAX_CONNECTIONS = 2048  # of all machines
MIN_IDLE_S = 60.0  # so that it outlasts the time from preparing a call to asking for it


class Proxy(wire.Server):
    def __init__(self, home: Home) -> None:
        self._home = home
        self._epoch = os.urandom(8).hex()
        self._settings = Settings()
        self._secrets = Secrets(home, lambda: self._settings.secrets)
        self._calls = Calls()
        self._channels: set[str] = set()  # by the words that they began with
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self._used_at = time.monotonic()
        RUNNERS["fetch"] = self._fetch
        super().__init__(
            hello=self._hello,
            execute=self._calls.execute,
            interrupt=self._calls.interrupt,
            release=self._calls.release,
            placeholders=partial(_in_thread, self._placeholders),
            serve=partial(_in_thread, self._serve_machine),
        )

    def wait_until_unused(self) -> None:
        while True:
            idle_s = 0.0 if self._channels else min(self._calls.idle_s(), time.monotonic() - self._used_at)
            if (left_s := max(self._settings.machine.idle_s, MIN_IDLE_S) - idle_s) <= 0:
                return
            time.sleep(min(left_s, MIN_IDLE_S))

    def _hello(self, request: dict[str, Any], answer: Answer) -> None:
        self._settings = msgspec.convert(request["settings"], Settings)
        self._used_at = time.monotonic()
        answer(self._epoch)

    def _placeholders(self, request: dict[str, Any], answer: Answer) -> None:
        try:
            answer({"variables": self._secrets.placeholders(), "certificates": self._secrets.authority.bundle()})
        except OSError as error:
            answer(str(error))

    def _fetch(self, context: Context, url: str, uid: str, rules: list[str]) -> Result:
        gate = Gate(self._home, uid, lambda: Access.of(self._settings.machine.allow_hosts, context.hosts))
        return fetch(context, url, gate, rules)

    def _serve_machine(self, request: dict[str, Any], answer: Answer) -> None:
        """Answers whether the channel is up, and then runs it."""
        if (word := request["word"]) in self._channels:
            answer(True)
            return
        gate = Gate(self._home, request["uid"], partial(self._access, request))
        self._channels.add(word)
        try:
            fd = _dial(Path(request["address"]), word)
            answer(fd is not None)
            if fd is not None:
                Channel(fd, partial(self._open, gate)).run()
        finally:
            self._used_at = time.monotonic()
            self._channels.remove(word)

    def _access(self, machine: dict[str, Any]) -> Access | None:
        if not machine["is_confined"]:
            return None
        return Access.of(self._settings.machine.allow_hosts, grants.hosts(Path(machine["grants"])))

    def _open(self, gate: Gate, target: str) -> socket.socket | None:
        def relay(client: socket.socket) -> None:
            try:
                Relay(client, gate, self._secrets).serve(target)
            finally:
                self._places.release()

        if not self._places.acquire(blocking=False):
            return None
        with suppress(OSError, RuntimeError):  # out of descriptors or threads
            near, far = socket.socketpair()
            threading.Thread(target=relay, args=(far,), daemon=True).start()
            return near
        self._places.release()
        return None


def _dial(address: Path, word: str) -> int | None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as machine:
        machine.settimeout(CHANNEL_S)
        machine.connect(socket_address(address))
        machine.sendall(word.encode())
        if await_word(machine.fileno(), word, time.monotonic() + CHANNEL_S):
            return machine.detach()
    return None


def _in_thread(work: Callable[[dict[str, Any], Answer], None], request: dict[str, Any], answer: Answer) -> None:
    threading.Thread(target=work, args=(request, answer), daemon=True).start()
