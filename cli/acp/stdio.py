"""The relay's end of the editor's pipes: bounded lines in, and nothing but protocol out."""

import os
import re
import select
import time
from collections.abc import Callable

from ...protocol.errors import PerdureError

READ_BYTES = 256 * 1024
MAX_UNWRITTEN_BYTES = 64 * 1024 * 1024  # past this, a client that does not read is not read from either
STALL_S = 300.0
MAX_SKIPPED_BYTES = 256 * 1024 * 1024  # more than the most images of the largest size take in base64

_IMAGE_DATA = re.compile(rb"""("(?:data|blob)"\s*:\s*")(?:[A-Za-z0-9+/=]++|\\[/nr]|\\u002[bB])*+""")


class Stdio:
    def __init__(self, source: int, sink: int, max_line_bytes: int, stall_s: float = STALL_S) -> None:
        self.source = source
        self.max_line_bytes = max_line_bytes
        self.closed = False
        self.skipped = 0  # bytes of images that were dropped from the line in hand, since it was over the limit
        self._sink = sink
        self._stall_s = stall_s
        self._unread = bytearray()
        self.unwritten = bytearray()
        if not os.isatty(sink):  # a terminal's mode is shared with the shell
            os.set_blocking(sink, False)

    @classmethod
    def take(cls, max_line_bytes: int) -> "Stdio":
        """Move stdout to a descriptor that no child inherits, so that a stray print lands on stderr."""
        sink = os.dup(1)
        os.dup2(2, 1)
        return cls(0, sink, max_line_bytes)

    def wait(self) -> bool:
        """Until there is something to read."""
        return bool(select.select([self.source], [], [])[0])

    def read(self, handle: Callable[[bytes], None]) -> None:
        """Hand over the lines that one read completes."""
        try:
            data = os.read(self.source, READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self.closed = self.closed or not data
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            self._extend(end)
            line = bytes(self._unread)
            self._unread = bytearray()
            if line.strip():
                handle(line)
            self.skipped = 0
        self._extend(rest)

    def write(self, data: bytes) -> None:
        self.unwritten += data

    def flush(self, read: Callable[[], None] | None, patience_s: float | None = None) -> None:
        """Wait until the client has taken everything, calling `read` when it writes instead.

        Nothing is taken from the transport meanwhile, which is what bounds the backlog: the rest stays in the log.
        """
        patience_s = self._stall_s if patience_s is None else patience_s
        deadline = time.monotonic() + patience_s
        while self.unwritten:
            try:
                del self.unwritten[: os.write(self._sink, self.unwritten)]
                deadline = time.monotonic() + patience_s
            except BlockingIOError:
                if read and self.closed:
                    return
                self._await_room(read, deadline)
            except OSError:
                self.unwritten.clear()
                self.closed = True

    def _await_room(self, read: Callable[[], None] | None, deadline: float) -> None:
        if (left_s := deadline - time.monotonic()) <= 0:
            raise PerdureError("stalled", "The client has stopped reading.", "Its turns go on; load the session again.")
        poll = select.poll()
        poll.register(self._sink, select.POLLOUT)
        if read:  # a hang-up is reported whatever the mask
            poll.register(self.source, select.POLLIN if len(self.unwritten) < MAX_UNWRITTEN_BYTES else 0)
        if self.source in dict(poll.poll(left_s * 1000)) and read:
            read()

    def line_too_long(self) -> PerdureError:
        message = f"A line is over the limit of {self.max_line_bytes} bytes."
        return PerdureError("invalid_message", message, "Send less at once, or raise limits.max_line_bytes.")

    def _extend(self, data: bytes) -> None:
        """A person can attach one image too many, which must not cost an editor its connection. Such a line is read
        to its end without the images, so that its request can be refused.
        """
        self._unread += data
        if (size := len(self._unread)) > self.max_line_bytes:
            self._unread = bytearray(_IMAGE_DATA.sub(rb"\1", self._unread))
            self.skipped += size - len(self._unread)
            if len(self._unread) > self.max_line_bytes * 7 // 8 or self.skipped > MAX_SKIPPED_BYTES:
                raise self.line_too_long()
