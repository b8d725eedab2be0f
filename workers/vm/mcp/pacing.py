"""All servers share the host's one thread, so none may send faster than the others can bear."""

import asyncio
import time
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage

BURST, PAUSE_S = 20, 0.01  # messages, and the pause after that many
MAX_REQUESTS, WINDOW_S = 100, 60.0  # each has a task until its answer is written, which a server need never read


class Paced:
    """A server's messages, as the client reads them. A request too many is left unanswered."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._messages = self._requests = 0
        self._window_ends = 0.0

    async def __anext__(self) -> SessionMessage | Exception:
        while True:
            self._messages += 1
            if self._messages % BURST == 0:
                await asyncio.sleep(PAUSE_S)
            item: SessionMessage | Exception = await anext(self._stream)
            if isinstance(item, Exception) or not isinstance(item.message, types.JSONRPCRequest) or self._admit():
                return item

    receive = __anext__

    def __aiter__(self) -> Self:
        return self

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _admit(self) -> bool:
        if (now := time.monotonic()) > self._window_ends:
            self._window_ends = now + WINDOW_S
            self._requests = 0
        self._requests += 1
        return self._requests <= MAX_REQUESTS
