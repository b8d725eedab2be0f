"""The supervisor's only way to wait: for lines on descriptors, none of which may ever block it."""

import os
import selectors
import time
from collections.abc import Callable
from contextlib import suppress

MAX_LINE_BYTES = 256 * 1024  # a longer line is passed on in pieces
MAX_UNSENT_BYTES = 16 * 1024 * 1024
REST_S = 0.02
_READ_BYTES = 64 * 1024


class Pipes:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self.resting: dict[Pipe, float] = {}  # each until when

    def open(self, fd: int, on_line: Callable[[bytes], None], on_end: Callable[[], None] = lambda: None) -> "Pipe":
        """Takes the descriptor over."""
        return Pipe(self, fd, on_line, on_end)

    def open_output(self, fd: int, on_line: Callable[[bytes], None]) -> "Pipe":
        """Likewise, for lines that can wait a moment. To be woken for each would take a core from whoever wrote it."""
        return Pipe(self, fd, on_line, lambda: None, rests=True)

    def watch(self, fd: int, on_readable: Callable[[], None]) -> None:
        self.selector.register(fd, selectors.EVENT_READ, on_readable)

    def wait(self, timeout_s: float) -> None:
        now = time.monotonic()
        for key, _ in self.selector.select(min([timeout_s, *(until - now for until in self.resting.values())])):
            key.data()
        for pipe in [pipe for pipe, until in self.resting.items() if until <= time.monotonic()]:
            pipe.pump()


class Pipe:
    def __init__(
        self,
        pipes: Pipes,
        fd: int,
        on_line: Callable[[bytes], None],
        on_end: Callable[[], None],
        *,
        rests: bool = False,
    ) -> None:
        self.fd = fd
        self.closed = False
        self._selector = pipes.selector
        self._resting = pipes.resting
        self._rests = rests
        self._on_line = on_line
        self._on_end = on_end
        self._unread = self._unsent = b""
        os.set_blocking(fd, False)
        self._selector.register(fd, selectors.EVENT_READ, self.pump)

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
            self._rest(False)
            return
        except OSError:
            data = b""
        self._rest(self._rests and len(data) < _READ_BYTES // 4)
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
            self._rest(False)
            self._selector.unregister(self.fd)
            os.close(self.fd)

    def _rest(self, rest: bool) -> None:
        """While it rests, it is read by the clock and not when there is something to read."""
        was_resting = self._resting.pop(self, None) is not None
        if rest:
            self._resting[self] = time.monotonic() + REST_S
        if rest and not was_resting:
            self._selector.unregister(self.fd)
        elif was_resting and not rest:
            self._selector.register(self.fd, selectors.EVENT_READ, self.pump)

    def _write(self) -> None:
        with suppress(OSError):  # a reader that has gone shows as the end of input
            self._unsent = self._unsent[os.write(self.fd, self._unsent) :]
        self._selector.modify(self.fd, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._unsent else 0), self.pump)
