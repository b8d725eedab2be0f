"""A Link for code that runs on asyncio."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing

from ..paths import Home
from .frames import Failure, Message
from .link import Link, M, expect
from .sockets import Dealer

MAX_UNREAD = 1024  # answers held for one slow reader; the rest are asked for again when it has caught up
MAX_HINTS = 4096


class Peer:
    def __init__(self, link: Link) -> None:
        self.link = link
        self._dealer: Dealer | None = None

    @classmethod
    def at(cls, home: Home, worker: str) -> "Peer":
        """Connects at the first request."""

        def dial(link: Link) -> Dealer:
            peer._dealer = Dealer(home.socket(worker), asyncio.get_running_loop(), link)
            return peer._dealer

        peer = cls(Link(worker, dial))
        return peer

    @property
    def connected(self) -> bool:
        return self._dealer is not None and self._dealer.connected

    async def call(self, message: Message, kind: type[M]) -> M:
        """Wait for the final answer, through any number of restarts of the peer. A Failure is raised."""
        result: asyncio.Future[Message] = asyncio.get_running_loop().create_future()

        def deliver(answer: Message, final: bool) -> None:
            if final and not result.done():
                result.set_result(answer)

        pending = self.link.send(message, deliver)
        try:
            return expect(await result, kind)
        finally:
            self.link.abandon(pending)

    async def stream(self, message: Message) -> AsyncGenerator[Message, None]:
        """Every answer, the final one last. A Failure is raised. Close it (`aclosing`) if you stop early."""
        async with aclosing(self.backlog(message)) as answers:
            async for answer, _ in answers:
                yield answer

    async def backlog(self, message: Message) -> AsyncGenerator[tuple[Message, bool], None]:
        """`stream`, saying with each answer whether another is already waiting, so that they can go on as one."""
        answers: deque[tuple[Message, bool]] = deque()
        arrived = asyncio.Event()
        paused = final = False

        def deliver(answer: Message, final: bool) -> None:
            nonlocal paused
            answers.append((answer, final))
            arrived.set()
            if len(answers) >= MAX_UNREAD and not final:
                paused = True
                self.link.abandon(pending)

        pending = self.link.send(message, deliver)
        try:
            while not final:
                if paused and not answers:
                    paused = False
                    self.link.resume(pending)
                while not answers:
                    arrived.clear()
                    await arrived.wait()
                answer, final = answers.popleft()
                yield expect(answer, Message), bool(answers) and not isinstance(answers[0][0], Failure)
        finally:
            self.link.abandon(pending)

    def hint(self, message: Message) -> None:
        """Send without waiting. It is dropped if the peer is far behind, so the peer must be able to do without."""
        if len(self.link) < MAX_HINTS:
            self.link.send(message, lambda answer, final: None)
