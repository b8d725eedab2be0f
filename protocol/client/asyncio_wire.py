"""The client's wire on asyncio."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

from ..errors import PerdureError
from ..wire.frames import Message
from ..wire.link import timed_out
from ..wire.peer import Peer
from .api import CLOSED
from .stack import Stack

TEND_S = 0.1

T = TypeVar("T")


class AsyncioWire:
    def __init__(self, stack: Stack, timeout_s: float | None) -> None:
        self._stack = stack
        self._timeout_s = timeout_s
        self._peers: dict[str, Peer] = {}
        self._tending: asyncio.Task[None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None  # that the peers belong to

    async def stream(self, worker: str, request: Message) -> AsyncGenerator[Message, None]:
        self._move_to(asyncio.get_running_loop())
        if worker not in self._peers:
            self._peers[worker] = Peer.at(self._stack.home, worker)
        if self._tending is None or self._tending.done():
            self._tending = asyncio.create_task(self._tend())
        deadline = None if self._timeout_s is None else asyncio.get_running_loop().time() + self._timeout_s
        async with aclosing(self._peers[worker].stream(request)) as answers:
            while True:
                try:
                    async with asyncio.timeout_at(deadline):
                        answer = await anext(answers, None)
                except TimeoutError:
                    raise timed_out(self._timeout_s or 0) from None
                if answer is None:
                    return
                yield answer

    async def run_blocking(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def close(self) -> None:
        if self._tending:
            self._tending.cancel()
        for peer in self._peers.values():
            peer.link.give_up(CLOSED)
        self._tending = None

    def _move_to(self, loop: asyncio.AbstractEventLoop) -> None:
        """Each `asyncio.run` has an event loop of its own, and a connection works on only one."""
        if self._loop and self._loop is not loop:
            if self._loop.is_running():
                raise RuntimeError("This client is in use on another event loop. Make one for each.")
            self.close()
            self._peers.clear()
        self._loop = loop

    async def _tend(self) -> None:
        """For as long as a request is open: bring a crashed stack back, and give up on one that was stopped."""
        while waiting := [peer for peer in self._peers.values() if peer.link]:
            unconnected = [peer for peer in waiting if not peer.connected]
            try:
                if unconnected:
                    await asyncio.to_thread(self._stack.tend, False)
                else:
                    self._stack.tend(True)
            except PerdureError as error:
                for peer in unconnected:
                    peer.link.give_up(error.problem)
            await asyncio.sleep(TEND_S)
