"""What a server prints besides the protocol: logged within a budget, and quoted when the server fails."""

import asyncio
import logging
import time
from collections import deque

from ....protocol.text import one_line
from ....protocol.tracebacks import Tracebacks
from .masking import Mask

MAX_LINE = 1000
MAX_PENDING_BYTES = 64 * 1024
LINES_PER_WINDOW = 200
WINDOW_S = 60.0
LAST_LINES = 3
FLOOD_PAUSE_S = 0.005

log = logging.getLogger(__name__)


class ServerOutput:
    def __init__(self, server: str, mask: Mask) -> None:
        self._server = server
        self._mask = mask
        self._last: deque[bytes] = deque(maxlen=LAST_LINES)
        self._tracebacks = Tracebacks()
        self._window_ends = 0.0
        self._lines = 0

    @property
    def last_output(self) -> str:
        return " | ".join(map(self._shown, self._last))

    def add_line(self, line: bytes) -> None:
        if not line.strip():
            return
        self._last.append(line[:MAX_PENDING_BYTES])
        if (now := time.monotonic()) > self._window_ends:
            self._window_ends = now + WINDOW_S
            self._lines = 0
        self._lines += 1
        if self._lines <= LINES_PER_WINDOW:
            level = logging.ERROR if self._tracebacks.have(line[:MAX_LINE].decode(errors="replace")) else logging.INFO
            log.log(level, "MCP server %r: %s", self._server, self._shown(self._last[-1]))
        elif self._lines == LINES_PER_WINDOW + 1:
            log.warning("MCP server %r prints too much: the rest of this minute's lines are dropped.", self._server)

    async def drain(self, stream: asyncio.StreamReader) -> None:
        pending = b""
        while chunk := await stream.read(4 * MAX_PENDING_BYTES):
            *lines, pending = (pending + chunk).split(b"\n")
            flooded = self._lines > LINES_PER_WINDOW
            for line in lines[-LAST_LINES:] if flooded else lines:
                self.add_line(line)
            if flooded or len(pending) > MAX_PENDING_BYTES:
                pending = pending[:MAX_PENDING_BYTES]
                await asyncio.sleep(FLOOD_PAUSE_S)  # a flood must not take the whole host
        self.add_line(pending)

    def _shown(self, line: bytes) -> str:
        return one_line(self._mask(line.decode("utf-8", "replace").strip())[:MAX_LINE])
