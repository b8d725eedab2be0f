"""The client without an event loop.

It is the code of `api` over a wire that blocks. A coroutine that only ever waits on that wire never suspends, so one
`send` runs it to its end, and asyncio is not needed.
"""

import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import closing
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack
from weakref import WeakSet

from ..wire.blocking import Client
from ..wire.frames import Message
from ..wire.link import M
from .api import CLOSED, AsyncPerdure, ClientOptions
from .session import AsyncSession
from .stack import Stack

if TYPE_CHECKING:
    from .channels import Channels
    from .routines import Routines
    from .servers import Servers

P = ParamSpec("P")
T = TypeVar("T")


def _finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
        while True:
            coroutine.throw(TypeError("A callback of the blocking client cannot await anything. Use AsyncPerdure."))
    except StopIteration as finished:
        result: T = finished.value
        return result


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(method(self._inner, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    @wraps(method)
    def iterate(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        items = method(self._inner, *args, **kwargs)
        try:
            while True:
                yield _finish(items.asend(None))
        except StopAsyncIteration:
            return
        finally:
            _finish(items.aclose())

    return iterate


class _BlockingWire:
    """Each thread, and each process after a fork, has connections of its own, since a socket is not for two."""

    def __init__(self, stack: Stack, timeout_s: float | None) -> None:
        self._stack = stack
        self._timeout_s = timeout_s
        self._own = threading.local()
        self._all: WeakSet[Client] = WeakSet()

    def client(self, worker: str) -> Client:
        clients: dict[str, Client] = vars(self._own).setdefault(f"pid {os.getpid()}", {})
        if worker not in clients:
            clients[worker] = Client(self._stack.home, worker, self._stack.tend)
            self._all.add(clients[worker])
        return clients[worker]

    async def stream(self, worker: str, request: Message) -> AsyncGenerator[Message, None]:
        with closing(self.client(worker).stream(request, self._timeout_s)) as answers:
            for answer in answers:
                yield answer

    async def run_blocking(self, work: Callable[[], T]) -> T:
        return work()

    def close(self) -> None:
        for client in self._all:
            client.link.give_up(CLOSED)


class _OnBlockingWire(AsyncPerdure):
    _wire: _BlockingWire

    def _make_wire(self, timeout_s: float | None) -> _BlockingWire:
        return _BlockingWire(self.stack, timeout_s)


class Perdure:
    """A client of one home's stack. It starts the stack when it first needs it, and again if it crashes.

    Threads may share it. Close it once they have finished.
    """

    def __init__(
        self, home: str | os.PathLike[str] | None = None, profile: str | None = None, **options: Unpack[ClientOptions]
    ) -> None:
        self._inner = _OnBlockingWire(home, profile, **options)
        self.stack = self._inner.stack
        self.home = self._inner.home

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = blocking(AsyncPerdure.close)
    start = blocking(AsyncPerdure.start)
    sessions = blocking(AsyncPerdure.sessions)
    status = blocking(AsyncPerdure.status)
    logs = blocking(AsyncPerdure.logs)
    usage = blocking(AsyncPerdure.usage)
    open_turns = blocking(AsyncPerdure.open_turns)
    running_jobs = blocking(AsyncPerdure.running_jobs)
    search = blocking(AsyncPerdure.search)
    check_rules = blocking(AsyncPerdure.check_rules)
    answers = _iterating(AsyncPerdure.answers)

    @property
    def routines(self) -> "Routines":
        """Work that starts itself: add, list, pause and remove routines, and read their runs."""
        from .routines import Routines

        return Routines(self._inner.routines)

    @property
    def channels(self) -> "Channels":
        """The ways to reach a person: how each is doing, and a test of one."""
        from .channels import Channels

        return Channels(self._inner.channels)

    @property
    def servers(self) -> "Servers":
        """The MCP servers of the settings: how each is doing, and a test of one."""
        from .servers import Servers

        return Servers(self._inner.servers)

    def session(
        self,
        id: str | None = None,
        *,
        workspace: str | os.PathLike[str] | None = None,
        system: str | None = None,
        title: str = "",
        create: bool = True,
    ) -> "Session":
        """Open a session, or create it. The rest is for a new one, whose workspace is by default the current folder."""
        return Session(_finish(self._inner.session(id, workspace=workspace, system=system, title=title, create=create)))

    def request(self, message: Message, kind: type[M], worker: str = "loop") -> M:
        """Send any message of `perdure.protocol.messages`, and return its final answer."""
        return _finish(self._inner.request(message, kind, worker))

    def connection(self, worker: str = "loop") -> Client:
        """This thread's own. Its `add_reader` has a descriptor watched while the client waits."""
        _finish(self._inner.join(worker))
        return self._inner._wire.client(worker)


class Session:
    """One conversation. This object holds nothing but its id, so any number of them can share a session."""

    def __init__(self, inner: AsyncSession) -> None:
        self._inner = inner
        self.id = inner.id

    run = blocking(AsyncSession.run)
    stream = _iterating(AsyncSession.stream)
    submit = blocking(AsyncSession.submit)
    withdraw = blocking(AsyncSession.withdraw)
    wake = blocking(AsyncSession.wake)
    follow = _iterating(AsyncSession.follow)
    steer = blocking(AsyncSession.steer)
    cancel = blocking(AsyncSession.cancel)
    answer = blocking(AsyncSession.answer)
    forget = blocking(AsyncSession.forget)
    info = blocking(AsyncSession.info)
    messages = blocking(AsyncSession.messages)
    configure = blocking(AsyncSession.configure)
    compact = blocking(AsyncSession.compact)
    rewind = blocking(AsyncSession.rewind)
    diff = blocking(AsyncSession.diff)
    undo = blocking(AsyncSession.undo)
    redo = blocking(AsyncSession.redo)
    jobs = blocking(AsyncSession.jobs)
    job = blocking(AsyncSession.job)
    move = blocking(AsyncSession.move)
    delete = blocking(AsyncSession.delete)

    def fork(self, id: str | None = None, *, to_turn: int | None = None) -> "Session":
        """Copy the conversation into a new session, which shares this one's workspace."""
        return Session(_finish(self._inner.fork(id, to_turn=to_turn)))
