"""A worker's end of the wire: one task for each open request, and no buffering for a caller that is slow."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any

from ..protocol.errors import PerdureError, Problem
from ..protocol.wire import frames
from ..protocol.wire.frames import Abandon, Failure, Message, Working

VOUCH_S = 0.2  # a request that has been open this long is told that it has not killed the worker
PROBE_S = 5.0  # and again this often, which is also how a caller that has gone is found out
MAX_PAUSE_S = 0.25
CROWDED = Problem("overloaded", "Too many clients are connected.", "Close some, or raise `ulimit -Hn` for the stack.")

Send = Callable[[bytes, bytes], bool]  # caller, frame; False if the queue is full, ConnectionError if it has gone
Spawn = Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]
Handler = Callable[[Any, "Caller"], Awaitable[Message]]
Handlers = Mapping[type[Message], Handler]


class Caller:
    """Where the answers to one request go."""

    def __init__(self, send: Send, address: bytes, id: int) -> None:
        self.address = address  # the same for all requests on one connection
        self._send = send
        self._id = id
        self._answers = 0

    async def send(self, message: Message, *, final: bool = False) -> None:
        """Waits while the caller is behind. Cancels the handler if it has gone."""
        pause_s = 0.002
        while not self.offer(message, final=final):
            await asyncio.sleep(pause_s := min(2 * pause_s, MAX_PAUSE_S))

    def hint(self, message: Message) -> None:
        """An answer that the caller can do without, from any task. It is dropped if the caller is behind or gone."""
        with suppress(asyncio.CancelledError):
            self.offer(message)

    def offer(self, message: Message, *, final: bool = False) -> bool:
        try:
            sent = self._send(self.address, frames.encode(self._id, message, final=final, n=self._answers))
        except ConnectionError:
            raise asyncio.CancelledError from None
        self._answers += sent
        return sent


class Server:
    """A handler's result is the final answer, and a PerdureError becomes a Failure.

    A handler is cancelled when its caller leaves, so whatever must be finished belongs in a task of its own.
    """

    def __init__(
        self, handlers: Handlers, send: Send, spawn: Spawn, is_crowded: Callable[[], bool] = lambda: False
    ) -> None:
        self._handlers = handlers
        self._is_crowded = is_crowded
        self._send = send
        self._spawn = spawn
        self._open: dict[tuple[bytes, int], asyncio.Task[None]] = {}
        self._vouching: dict[tuple[bytes, int], asyncio.TimerHandle] = {}

    def received(self, address: bytes, data: bytes) -> None:
        try:
            frame = frames.decode(data)
        except PerdureError:
            return  # it has no id to answer to
        try:
            message = frame.message()
        except PerdureError as error:
            message = Failure(error.problem)
        request = address, frame.id
        if isinstance(message, Abandon):
            if request in self._open:
                # Not at once: a request that is abandoned as soon as it is sent still gets to begin.
                asyncio.get_running_loop().call_soon(self._open[request].cancel)
        elif request not in self._open:
            if self._is_crowded() and all(address != busy for busy, _ in self._open):
                message = Failure(CROWDED)
            self._open[request] = self._spawn(self._serve(message, Caller(self._send, address, frame.id), request))

    async def _serve(self, message: Message, caller: Caller, request: tuple[bytes, int]) -> None:
        self._vouch_after(VOUCH_S, caller, request)
        try:
            await caller.send(await self._answer(message, caller), final=True)
        except PerdureError as error:
            await caller.send(Failure(error.problem), final=True)
        finally:
            self._vouching.pop(request).cancel()
            del self._open[request]

    def _vouch_after(self, delay_s: float, caller: Caller, request: tuple[bytes, int]) -> None:
        self._vouching[request] = asyncio.get_running_loop().call_later(delay_s, self._vouch, caller, request)

    def _vouch(self, caller: Caller, request: tuple[bytes, int]) -> None:
        self._vouch_after(PROBE_S, caller, request)
        try:
            caller.offer(Working())
        except asyncio.CancelledError:
            self._open[request].cancel()

    async def _answer(self, message: Message, caller: Caller) -> Message:
        if isinstance(message, Failure):
            return message
        if (handler := self._handlers.get(type(message))) is None:
            raise frames.unknown_message(type(message).__name__)
        return await handler(message, caller)
