"""ZeroMQ, and all of its traps. Both ends are driven by a reactor: asyncio's loop, or the one in `blocking`."""

import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Protocol

import zmq

from ..paths import socket_address
from .link import Link

RECONNECT_MS = 5
BATCH = 64  # frames read before other work gets a turn, or sent as one message
SEND_QUEUE = 1024  # messages, of up to BATCH frames each, waiting for one caller

# Plain ints: pyzmq's enums cost more than the calls that they are passed to.
_EVENTS = int(zmq.EVENTS)
_POLLIN = int(zmq.POLLIN)
_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.SNDMORE)

_monitors = count()

Socket = zmq.Socket[bytes]


class Reactor(Protocol):
    def add_reader(self, fd: int, callback: Callable[[], object], /) -> object: ...
    def remove_reader(self, fd: int, /) -> object: ...
    def call_soon(self, callback: Callable[[], object], /) -> object: ...


class _Watched:
    """A socket whose `read` is called for each message that arrives.

    Its descriptor only signals an edge, and any call on the socket may swallow one, so every send is followed by
    a look.
    """

    def __init__(self, socket: Socket, reactor: Reactor, read: Callable[[], None]) -> None:
        self.socket = socket
        self._reactor = reactor
        self._read = read
        self._fd: int = socket.FD
        self._due = False
        reactor.add_reader(self._fd, self._drain)
        self.look()

    def look(self) -> None:
        if not self._due:
            self._due = True
            self._reactor.call_soon(self._drain)

    def close(self) -> None:
        self._reactor.remove_reader(self._fd)
        self.socket.close(linger=0)

    def _drain(self) -> None:
        self._due = False
        for _ in range(BATCH):
            if self.socket.closed or not int(self.socket.get(_EVENTS)) & _POLLIN:
                return
            self._read()
        self.look()


class Dealer:
    """A Link's channel. It serves one connection only: frames queued for a dead peer must not reach the next."""

    def __init__(self, path: Path, reactor: Reactor, link: Link) -> None:
        self.connected = False
        self._link = link
        socket: Socket = zmq.Context.instance().socket(zmq.DEALER)
        socket.linger = socket.sndhwm = 0  # the Link bounds what is queued
        socket.reconnect_ivl = RECONNECT_MS
        monitor = _monitor_of(socket, zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
        socket.connect(f"ipc://{socket_address(path)}")
        self._frames = _Watched(socket, reactor, lambda: link.received(socket.recv()))
        self._monitor = _Watched(monitor, reactor, self._read_event)

    def send(self, frame: bytes) -> None:
        self._frames.socket.send(frame, _NOBLOCK)
        self._frames.look()

    def close(self) -> None:
        self.connected = False
        self._frames.socket.disable_monitor()
        self._monitor.close()
        self._frames.close()

    def _read_event(self) -> None:
        if _next_event(self._monitor.socket) == zmq.EVENT_DISCONNECTED:
            self._link.lost(reached=self.connected)
        else:
            self.connected = True


class Router:
    """A worker's socket. A second bind would silently take the path over, so hold the role's lock first.

    ZeroMQ accepts every connection, and aborts the process if it has no descriptor for one. So they are counted, for
    the worker to turn callers away in time.

    Never set HEARTBEAT_IVL: with a full receive queue, the sender's death then aborts the receiver.
    """

    def __init__(self, path: Path, reactor: Reactor, received: Callable[[bytes, bytes], None]) -> None:
        socket: Socket = zmq.Context.instance().socket(zmq.ROUTER)
        socket.router_mandatory = 1
        socket.sndhwm = SEND_QUEUE
        socket.backlog = 1024
        monitor = _monitor_of(socket, zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        socket.bind(f"ipc://{socket_address(path)}")
        self.connections = 0
        self._monitor = _Watched(monitor, reactor, self._count)
        self._reactor = reactor
        self._received = received
        self._caller: bytes | None = None  # whose message has been begun
        self._parts: list[bytes] = []
        self._frames = _Watched(socket, reactor, self._read)

    def send(self, caller: bytes, frame: bytes) -> bool:
        """False if the caller's queue is full. Raises ConnectionError if it has gone.

        Frames for one caller that come in a row leave as the parts of one message, at the reactor's next turn.
        Waking ZeroMQ's thread, and the caller, is most of what a small frame costs.
        """
        if caller != self._caller or len(self._parts) >= BATCH:
            self._flush()
            try:
                self._frames.socket.send(caller, _NOBLOCK | _MORE)  # once the address is accepted, so is the rest
            except zmq.ZMQError as error:
                self._frames.look()
                if isinstance(error, zmq.Again):
                    return False
                raise ConnectionResetError(str(error)) from error
            self._caller = caller
            self._reactor.call_soon(self._flush)
        self._parts.append(frame)
        return True

    def _flush(self) -> None:
        parts = self._parts
        self._parts = []
        self._caller = None
        for left, part in enumerate(parts, 1 - len(parts)):
            self._frames.socket.send(part, _NOBLOCK | (_MORE if left else 0))
        if parts:
            self._frames.look()

    def _read(self) -> None:
        caller, *parts = self._frames.socket.recv_multipart()
        self._received(caller, parts[-1])

    def _count(self) -> None:
        self.connections += 1 if _next_event(self._monitor.socket) == zmq.EVENT_ACCEPTED else -1


def _monitor_of(socket: Socket, events: int) -> Socket:
    return socket.get_monitor_socket(events, f"inproc://monitor-{next(_monitors)}")


def _next_event(monitor: Socket) -> int:
    return int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder)
