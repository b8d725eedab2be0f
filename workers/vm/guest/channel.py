"""Many connections over one, since a VM has only a serial port to the host. The guest and the proxy each run one end.

A frame is a kind, the number of a stream, and a size. Each stream may have WINDOW_BYTES on their way in each direction,
and gets more as the far end passes them on. So a slow reader holds up no other stream, and memory has a bound. The
proxy does not trust a guest: a frame that breaks these rules ends the channel.
"""

from __future__ import annotations

import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress

MAX_STREAMS = 256
WINDOW_BYTES = 512 * 1024
CHUNK_BYTES = 256 * 1024
MAX_UNSENT_BYTES = 16 * 1024 * 1024

OPEN, DATA, CREDIT, END, STOP = range(5)  # END says that no more is sent, and STOP that no more is wanted
_HEAD = struct.Struct("!BII")
_RESET = struct.pack("ii", 1, 0)  # for SO_LINGER


class _Stream:
    def __init__(self, local: socket.socket) -> None:
        local.setblocking(False)
        self.local = local
        self.credit = WINDOW_BYTES
        self.received = bytearray()  # and not yet passed on
        self.is_reading = True
        self.is_writing = True
        self.has_all = False  # that the far end will send


class Channel:
    """It owns `fd`. `on_open` gives the local end of a stream that the far end opens to a target, or None."""

    def __init__(self, fd: int, on_open: Callable[[str], socket.socket | None] = lambda target: None) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._on_open = on_open
        self._streams: dict[int, _Stream] = {}
        self._opened = 0
        self._unread = bytearray()
        self._unsent = bytearray()
        self._lock = threading.Lock()
        self._bell, self._ring = socket.socketpair()
        self._is_closed = False

    def open(self, local: socket.socket, target: str) -> bool:
        """From any thread. False if the channel has ended, and so has not taken `local`."""
        with self._lock:
            if self._is_closed:
                return False
            if len(self._streams) >= MAX_STREAMS:
                _abort(local)
                return True
            self._opened = (self._opened + 1) % 2**32
            self._streams[self._opened] = _Stream(local)
            self._send(OPEN, self._opened, target.encode())
        with suppress(OSError):
            self._ring.send(b"!", socket.MSG_DONTWAIT)
        return True

    def run(self) -> None:
        """Until the far end has gone. Its streams are then reset, so that none seems to have come to its end."""
        try:
            with suppress(OSError):
                while len(self._unsent) <= MAX_UNSENT_BYTES:
                    ready = self._wait()
                    with self._lock:
                        self._advance(ready)
        finally:
            with self._lock:
                self._is_closed = True
            for local in (self._bell, self._ring, *(stream.local for stream in self._streams.values())):
                _abort(local)
            os.close(self._fd)

    def _wait(self) -> set[int]:
        poll = select.poll()
        with self._lock:
            poll.register(self._bell, select.POLLIN)
            poll.register(self._fd, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            for stream in self._streams.values():
                reads = select.POLLIN if self._may_read(stream) else 0
                if events := reads | (select.POLLOUT if stream.received else 0):
                    poll.register(stream.local, events)
        return {fd for fd, _ in poll.poll()}

    def _may_read(self, stream: _Stream) -> bool:
        return stream.is_reading and stream.credit > 0 and len(self._unsent) < WINDOW_BYTES

    def _advance(self, ready: set[int]) -> None:
        if self._bell.fileno() in ready:
            self._bell.recv(CHUNK_BYTES)
        with suppress(BlockingIOError):
            self._receive()
        for number, stream in list(self._streams.items()):
            self._pass_on(number, stream)
            if stream.local.fileno() in ready and self._may_read(stream):
                self._read(number, stream)
            if not (stream.is_reading or stream.is_writing):
                self._streams.pop(number).local.close()
        with suppress(BlockingIOError):
            if self._unsent:
                del self._unsent[: os.write(self._fd, self._unsent)]

    def _receive(self) -> None:
        if not (data := os.read(self._fd, WINDOW_BYTES)):
            raise ConnectionError
        self._unread += data
        while len(self._unread) >= _HEAD.size:
            kind, number, size = _HEAD.unpack_from(self._unread)
            end = _HEAD.size + (0 if kind == CREDIT else size)
            if size > WINDOW_BYTES or kind > STOP:
                raise ConnectionError
            if len(self._unread) < end:
                return
            self._take(kind, number, size, self._unread[_HEAD.size : end])
            del self._unread[:end]

    def _take(self, kind: int, number: int, size: int, payload: bytearray) -> None:
        stream = self._streams.get(number)
        if kind == OPEN:
            has_room = stream is None and len(self._streams) < MAX_STREAMS
            if has_room and (local := self._on_open(payload.decode(errors="replace"))):
                self._streams[number] = _Stream(local)
            else:
                self._send(STOP, number)
                self._send(END, number)
        elif stream is None:
            return  # it has ended here, and this was on its way
        elif kind == DATA and stream.is_writing:
            stream.received += payload
            if len(stream.received) > WINDOW_BYTES:
                raise ConnectionError
        elif kind == CREDIT:
            stream.credit += size
        elif kind == END:
            stream.has_all = True
        elif kind == STOP:
            stream.is_reading = False
            with suppress(OSError):
                stream.local.shutdown(socket.SHUT_RD)

    def _read(self, number: int, stream: _Stream) -> None:
        try:
            data = stream.local.recv(min(stream.credit, CHUNK_BYTES))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        stream.credit -= len(data)
        stream.is_reading = bool(data)
        self._send(DATA if data else END, number, data)

    def _pass_on(self, number: int, stream: _Stream) -> None:
        try:
            if stream.received:
                count = stream.local.send(stream.received)
                del stream.received[:count]
                self._unsent += _HEAD.pack(CREDIT, number, count)
            if stream.has_all and stream.is_writing and not stream.received:
                stream.is_writing = False
                stream.local.shutdown(socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            stream.is_writing = False
            stream.received.clear()
            self._send(STOP, number)

    def _send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self._unsent += _HEAD.pack(kind, number, len(payload))
        self._unsent += payload


def await_word(fd: int, word: str, deadline: float) -> bool:
    """A serial port may still hold what was meant for an earlier channel, so each begins with a word of its own."""
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    seen = b""
    while seen != word.encode():
        if not poll.poll(max(0.0, deadline - time.monotonic()) * 1000) or time.monotonic() > deadline:
            return False
        if not (byte := os.read(fd, 1)):
            return False
        seen = (seen + byte)[-len(word) :]
    return True


def _abort(local: socket.socket) -> None:
    with suppress(OSError):
        local.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
    local.close()
