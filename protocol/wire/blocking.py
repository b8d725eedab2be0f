"""A Link for a program without an event loop: asyncio is slow to import, and a command must start fast."""

import select
import time
from collections import deque
from collections.abc import Callable, Generator

from ..paths import Home
from .frames import Message
from .link import Link, M, expect, timed_out
from .sockets import Dealer

TEND_S = 0.02
MAX_POLL_S = 86400.0  # the system call cannot take every timeout


class Client:
    """Calls one worker. `tend(connected)` is called while waiting; it may start the stack again, or raise."""

    def __init__(self, home: Home, worker: str, tend: Callable[[bool], None] = lambda connected: None) -> None:
        self.link = Link(worker, self._dial)
        self._path = home.socket(worker)
        self._tend = tend
        self._dealer: Dealer | None = None
        self._readers: dict[int, Callable[[], object]] = {}
        self._soon: deque[Callable[[], object]] = deque()

    def call(self, message: Message, kind: type[M], timeout_s: float | None = None) -> M:
        *_, last = self.stream(message, timeout_s)
        return expect(last, kind)

    def stream(self, message: Message, timeout_s: float | None = None) -> Generator[Message, None, None]:
        """Every answer, the final one last. A Failure is raised. `timeout_s` is for all of them together."""
        began = time.monotonic()
        answers: deque[tuple[Message, bool]] = deque()
        pending = self.link.send(message, lambda answer, final: answers.append((answer, final)))
        final = False
        try:
            while not final:
                while not answers:
                    self.wait(None if timeout_s is None else _left_s(began, timeout_s))
                answer, final = answers.popleft()
                yield expect(answer, Message)
        finally:
            self.link.abandon(pending)

    def wait(self, timeout_s: float | None = None) -> None:
        """Run the callbacks that are due, after waiting until there is one."""
        if self._dealer and self.link:
            self._tend(self._dealer.connected)
            timeout_s = timeout_s if self._dealer.connected else TEND_S
        poll = select.poll()
        for fd in self._readers:
            poll.register(fd, select.POLLIN)
        if self._soon:
            timeout_s = 0
        for fd, _ in poll.poll(None if timeout_s is None else min(timeout_s, MAX_POLL_S) * 1000):
            if fd in self._readers:
                self._readers[fd]()
        for _ in range(len(self._soon)):
            self._soon.popleft()()

    def add_reader(self, fd: int, callback: Callable[[], object]) -> None:
        self._readers[fd] = callback

    def remove_reader(self, fd: int) -> None:
        self._readers.pop(fd, None)

    def call_soon(self, callback: Callable[[], object]) -> None:
        self._soon.append(callback)

    def _dial(self, link: Link) -> Dealer:
        self._dealer = Dealer(self._path, self, link)
        return self._dealer


def _left_s(began: float, timeout_s: float) -> float:
    if (left_s := began + timeout_s - time.monotonic()) <= 0:
        raise timed_out(timeout_s)
    return left_s
