"""The supervisor's only way to wait: for lines on descriptors, none of which may ever block it."""

import os
import selectors
from collections.abc import Callable
from contextlib import suppress

MAX_LINE_BYTES = 256 * 1024  # a longer line is passed on in pieces
MAX_UNSENT_BYTES = 16 * 1024 * 1024
_READ_BYTES = 64 * 1024


class Pipes:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()

    def open(self, fd: int, on_line: Callable[[bytes], None], on_end: Callable[[], None] = lambda: None) -> "Pipe":
        """Takes the descriptor over."""
        return Pipe(self.selector, fd, on_line, on_end)

    def watch(self, fd: int, on_readable: Callable[[], None]) -> None:
        self.selector.register(fd, selectors.EVENT_READ, on_readable)

    def wait(self, timeout_s: float) -> None:
        for key, _ in self.selector.select(timeout_s):
            key.data()


class Pipe:
    def __init__(
        self, selector: selectors.BaseSelector, fd: int, on_line: Callable[[bytes], None], on_end: Callable[[], None]
    ) -> None:
        self.fd = fd
        self.closed = False
        self._selector = selector
        self._on_line = on_line
        self._on_end = on_end
        self._unread = self._unsent = b""
        os.set_blocking(fd, False)
        selector.register(fd, selectors.EVENT_READ, self.pump)

    def send(self, data: bytes) -> None:
        if not self.closed and len(self._unsent) < MAX_UNSENT_BYTES:
            self._unsent += data
            self._write()

    def pump(self) -> None:
        """Read as much as a pipe holds, so that one call gets a dead process's last words."""
        if self.closed:
            return
        if self._unsent:
            self._write()
        try:
            data = os.read(self.fd, _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        *lines, self._unread = (self._unread + data).split(b"\n")
        if self._unread and (not data or len(self._unread) > MAX_LINE_BYTES):
            lines = [*lines, self._unread]
            self._unread = b""
        for line in lines:
            self._on_line(line)
        if not data and not self.closed:
            self.close()
            self._on_end()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._selector.unregister(self.fd)
            os.close(self.fd)

    def _write(self) -> None:
        with suppress(OSError):  # a reader that has gone shows as the end of input
            self._unsent = self._unsent[os.write(self.fd, self._unsent) :]
        self._selector.modify(self.fd, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0), self.pump)
