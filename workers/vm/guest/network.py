"""The way out of a machine: ports on its own loopback, whose connections are carried to the proxy on the host.

The guest decides nothing, since commands can change it. It only says when it needs the proxy, so that none runs before
the first connection, and one that has died is replaced at the next.
"""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .calls import Answer
from .channel import Channel, await_word
from .wire import REDIAL_S

CHANNEL_S = 30.0  # for the vm worker to bring the proxy


class Network:
    def __init__(self, dial: Callable[[], int]) -> None:
        """`dial` gives a descriptor on which the proxy may be. It raises OSError, soon, while there is none."""
        self._dial = dial
        self._listeners: dict[str, socket.socket] = {}  # by their target, which is "" for the proxy itself
        self._channel: Channel | None = None
        self._connecting = threading.Lock()
        self._word = ""  # while a channel is needed
        self._waiting: Answer | None = None
        self._lock = threading.Lock()

    def listen(self, request: dict[str, Any]) -> dict[str, str]:
        """Returns the variables that lead commands to the proxy."""
        ports: dict[str, int] = request["ports"]
        for target in self._listeners.keys() - ports.keys():
            with suppress(OSError), self._listeners.pop(target) as listener:
                listener.shutdown(socket.SHUT_RDWR)  # which ends its thread
        for target in sorted(ports.keys() - self._listeners.keys()):
            with suppress(OSError, RuntimeError):  # a server of the agent's has that port, and keeps it
                listener = _listener(target, ports[target])
                threading.Thread(target=self._accept, args=(listener, target), daemon=True).start()
                self._listeners[target] = listener
        if request["certificates"]:
            with suppress(OSError), open(request["certificate_file"], "w") as file:
                file.write(request["certificates"])
        if "" not in self._listeners:
            return {}
        address = f"http://127.0.0.1:{self._listeners[''].getsockname()[1]}"
        return {**dict.fromkeys(request["proxy_variables"], address), **request["variables"]}

    def await_need(self, request: dict[str, Any], answer: Answer) -> None:
        """The answer, whenever it comes, is the word with which the proxy is to begin a channel."""
        with self._lock:
            self._waiting = answer
        self._tell()

    def _tell(self) -> None:
        with self._lock:
            answer, word = self._waiting, self._word
            if not (answer and word):
                return
            self._waiting = None
        answer(word)

    def _accept(self, listener: socket.socket, target: str) -> None:
        while listener.fileno() >= 0:
            try:
                client = listener.accept()[0]
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError:  # closed, or out of descriptors for now
                time.sleep(REDIAL_S)
                continue
            with self._connecting:
                if not (self._channel and self._channel.open(client, target)):
                    self._channel = self._connect()
                    if not (self._channel and self._channel.open(client, target)):
                        client.close()

    def _connect(self) -> Channel | None:
        deadline = time.monotonic() + CHANNEL_S
        self._word = word = os.urandom(16).hex()
        self._tell()
        channel = None
        while channel is None and time.monotonic() < deadline:
            with suppress(OSError, RuntimeError):
                channel = _begin(self._dial(), word, deadline)
            time.sleep(0 if channel else REDIAL_S)
        self._word = ""
        return channel


def _begin(fd: int, word: str, deadline: float) -> Channel:
    try:
        if not await_word(fd, word, deadline):
            raise ConnectionError
        os.write(fd, word.encode())
        channel = Channel(fd)
        threading.Thread(target=channel.run, daemon=True).start()
    except (OSError, RuntimeError):
        os.close(fd)
        raise
    return channel


def _listener(target: str, port: int) -> socket.socket:
    if target.startswith("["):
        return socket.create_server(("::1", port), family=socket.AF_INET6)
    return socket.create_server((target.rpartition(":")[0] if target[:1].isdigit() else "127.0.0.1", port))


def from_socket(fd: int) -> Network:
    listener = socket.socket(fileno=fd)
    listener.settimeout(1)
    return Network(lambda: listener.accept()[0].detach())


def from_port(path: str) -> Network:
    """The port stays open, since closing it would drop what the proxy has just sent."""
    opened: list[int] = []

    def dial() -> int:
        if not opened:
            opened.append(os.open(path, os.O_RDWR))
        return os.dup(opened[0])

    return Network(dial)
