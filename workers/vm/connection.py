"""The vm worker's end of the wire to one guest, which is trusted with nothing: not even to answer."""

import asyncio
import os
from itertools import count
from pathlib import Path
from typing import Any

from ...protocol.errors import PerdureError
from ...protocol.paths import socket_address
from .guest import wire
from .interface import Lost

PINGS_PER_HANG = 4
MAX_HELD = 1024


class Connection(asyncio.Protocol):
    def __init__(self, hang_s: float) -> None:
        self.hang_s = hang_s
        self.lost = ""  # why, once the guest is of no more use
        self._transport: asyncio.WriteTransport
        self._decoder = wire.Decoder()
        self._prefix = os.urandom(6).hex()
        self._numbers = count()
        self._news = ""  # the id of the request for news
        self._waiting: dict[str, asyncio.Future[Any]] = {}
        self._in_step = False  # whether all that was meant for an earlier vm worker has gone by
        self._silent_pings = 0
        self._watch: asyncio.TimerHandle | None = None

    @classmethod
    async def open(cls, path: Path, hang_s: float) -> "Connection":
        try:
            loop = asyncio.get_running_loop()
            return (await loop.create_unix_connection(lambda: cls(hang_s), socket_address(path)))[1]
        except OSError as error:
            raise Lost("died") from error

    async def greet(self, within_s: float, **fields: Any) -> list[str]:
        """The first request. Its answer names the calls that the guest holds."""
        held = await self.ask("hello", within_s, **fields)
        if not isinstance(held, list) or len(held) > MAX_HELD or not all(isinstance(id, str) for id in held):
            raise self.abandon("sent nonsense")
        return held

    async def ask(self, op: str, within_s: float, **fields: Any) -> Any:
        """The guest's answer, unchecked. Raises Lost if it falls silent, or gives none `within_s`."""
        if self.lost:
            raise Lost(self.lost)
        answer = self._expect(self.tell(op, **fields))
        self._watch = self._watch or self._next_ping()
        late = asyncio.get_running_loop().call_later(within_s, self.abandon, "did not answer in time")
        try:
            value = await answer
        finally:
            late.cancel()
        if isinstance(value, Lost):
            raise value
        return value

    async def await_news(self, op: str) -> Any:
        """An answer that may never come, so the guest is not watched meanwhile. Raises Lost."""
        if self.lost:
            raise Lost(self.lost)
        self._news = self.tell(op)
        if isinstance(value := await self._expect(self._news), Lost):
            raise value
        return value

    def tell(self, op: str, **fields: Any) -> str:
        id = f"{self._prefix}.{next(self._numbers)}"
        if len(frame := wire.encode({"id": id, "op": op, **fields})) > wire.MAX_FRAME_BYTES:
            raise PerdureError("too_large", f"The call is over {wire.MAX_FRAME_BYTES} bytes.", "Nothing was run.")
        if not self.lost:
            self._transport.write(frame)
        return id

    def abandon(self, why: str) -> Lost:
        """Close, and fail every open request. The guest itself is left as it is."""
        self.lost = self.lost or why
        self._transport.abort()
        while self._waiting:
            self._settle(next(iter(self._waiting)), Lost(self.lost))
        return Lost(self.lost)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        self._transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self.abandon("died")

    def data_received(self, data: bytes) -> None:
        self._silent_pings = 0
        for frame in self._decoder.feed(data):
            if frame and frame["id"] in self._waiting:
                self._in_step = True
                self._settle(frame["id"], frame.get("value"))
            elif self._in_step and not (frame and not frame["id"].startswith(self._prefix)):
                # Only the result of a call that an earlier vm worker asked for may still come unasked.
                self.abandon("sent nonsense")

    def _expect(self, id: str) -> "asyncio.Future[Any]":
        self._waiting[id] = asyncio.get_running_loop().create_future()
        return self._waiting[id]

    def _settle(self, id: str, value: Any) -> None:
        if not (answer := self._waiting.pop(id)).cancelled():
            answer.set_result(value)

    def _next_ping(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(self.hang_s / PINGS_PER_HANG, self._ping)

    def _ping(self) -> None:
        """Silence is counted in pings, not by the clock, so a stall of this process is not blamed on the guest."""
        is_awaited = bool(self._waiting.keys() - {self._news})
        self._watch = self._next_ping() if is_awaited else None
        if self._silent_pings >= PINGS_PER_HANG:
            self.abandon("froze and was killed")
        elif is_awaited and self._in_step:
            self._silent_pings += 1
            self._expect(self.tell("ping"))
