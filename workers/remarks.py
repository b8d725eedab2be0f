"""How a worker's lines reach the supervisor, which writes the process log.

A worker never waits for that: a frozen supervisor must not hold up a turn, nor the worker that would replace it.
"""

import asyncio
import logging
import os
import select
import time

import msgspec

from ..protocol.messages.remarks import Remark
from ..protocol.text import well_formed
from ..protocol.wire.control import STRUCTURED

MAX_UNSENT_BYTES = 4 * 1024 * 1024
RETRY_S = 0.01
LAST_WORDS_S = 1.0

_ABOUT = ("session", "turn", "routine", "event", "fields")
_encode = msgspec.json.Encoder().encode


class Remarks(logging.Handler):
    """Say what a line is about with `extra={"session": ..., "turn": ...}`, or any other field of a `Remark`."""

    def __init__(self, loop: asyncio.AbstractEventLoop, fd: int = 2) -> None:
        super().__init__()
        self._loop = loop
        self._fd = fd
        self._room = select.poll()
        self._room.register(fd, select.POLLOUT)
        self._unsent = bytearray()
        self._dropped = 0
        self._will_retry = False

    def emit(self, record: logging.LogRecord) -> None:
        about = {name: getattr(record, name) for name in _ABOUT if hasattr(record, name)}
        level = logging.getLevelName(max(record.levelno, logging.ERROR if record.exc_info else 0))
        try:
            self.tell(Remark(level.lower(), well_formed(self.format(record)), time=record.created, **about))
        except Exception:
            self.handleError(record)

    def tell(self, remark: Remark) -> None:
        assert self.lock
        with self.lock:
            if len(self._unsent) > MAX_UNSENT_BYTES:
                self._dropped += 1
            else:
                self._unsent += _line(remark)
            self._send()

    def flush(self) -> None:
        """As the process ends."""
        deadline = time.monotonic() + LAST_WORDS_S
        while self._unsent and time.monotonic() < deadline:
            time.sleep(RETRY_S)
            self._retry()

    def _send(self) -> None:
        """A pipe that has any room takes PIPE_BUF bytes at once."""
        try:
            while self._unsent and self._room.poll(0):
                whole_lines = self._unsent.rfind(b"\n", 0, select.PIPE_BUF) + 1
                del self._unsent[: os.write(self._fd, self._unsent[: whole_lines or select.PIPE_BUF])]
                if self._dropped and not self._unsent:
                    self._unsent += _line(Remark("warning", f"{self._dropped:,} lines were lost: nobody read them"))
                    self._dropped = 0
        except OSError:  # the supervisor has gone
            self._unsent.clear()
        if self._unsent and not self._will_retry:
            self._will_retry = True
            self._loop.call_soon_threadsafe(self._loop.call_later, RETRY_S, self._retry)

    def _retry(self) -> None:
        assert self.lock
        with self.lock:
            self._will_retry = False
            self._send()


def tell(remark: Remark | None) -> None:
    """Log a remark that is ready made. It passes `logging` by, which would take longer than all the rest."""
    for handler in logging.root.handlers:
        if remark and isinstance(handler, Remarks):
            handler.tell(remark)


def _line(remark: Remark) -> bytes:
    return b"%s%s\n" % (STRUCTURED.encode(), _encode(remark))
