"""The sessions that the loop has open. One lock for each name puts opening, making and deleting in order."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from msgspec.structs import replace

from ....protocol.errors import PerdureError, Problem, no_such_session, storage_error
from ....protocol.paths import check_name
from ....protocol.session import records as r
from ....protocol.store.codec import sealed
from ....protocol.store.writer import create_session, delete_session
from ..world import World
from .session import Observer, Session, refuse_if_busy

MAX_IDLE = 32  # sessions kept in memory with nobody using them
# A client lets go of a session for an instant between watching and prompting it, and reopening costs three syncs.
LINGER_S = 1.0  # more than MAX_IDLE stay open for up to twice this

T = TypeVar("T")
FirstRecords = Callable[[], tuple[list[r.AnyRecord], list[bytes]]]  # with the blobs that they refer to


class SessionCache:
    def __init__(self, world: World, observer: Observer) -> None:
        self._world = world
        self._observer = observer
        self._open: dict[str, Session] = {}
        self._idle: dict[str, None] = {}  # longest idle first
        self._locks: dict[str, asyncio.Lock] = {}
        self._waiting: Counter[str] = Counter()
        # One sync makes every name so far durable. The last loop may have died before it, and so counts as one.
        self._created = 1
        self._durable_names = 0
        self._eviction: asyncio.TimerHandle | None = None

    @asynccontextmanager
    async def use(self, id: str) -> AsyncIterator[Session]:
        """Callers get the session in the order in which they asked, and it stays open while any has it."""
        async with self._locked(id):
            session = self._open.get(id)
            if session is None or session.problem:
                session = await uncancellable(asyncio.ensure_future(self._load(id)))
            self.hold(session)
        try:
            yield session
        finally:
            self.release(session)

    def hold(self, session: Session) -> None:
        session.users += 1
        self._idle.pop(session.id, None)

    def release(self, session: Session) -> None:
        session.users -= 1
        if not session.users and self._open.get(session.id) is session:
            self._idle[session.id] = None
            self._plan_eviction()

    def evict(self, id: str) -> None:
        """Close the session now, if nobody is using it."""
        session = self._open.get(id)
        if id not in self._idle or id in self._locks or (session and (session.problem or not session.is_settled)):
            return  # a broken one is kept until its log has been cut back
        del self._idle[id]
        if session:
            self._open.pop(id).close(Problem("internal", f"Session {id!r} was used after it was closed."))

    async def create(self, id: str, first: FirstRecords) -> None:
        """Unless it exists. `first` is called off the event loop; its records are numbered here, from 1."""
        async with self._locked(id):
            if id not in self._open:
                try:
                    await on_disk(f"create session {id!r}", lambda: self._create(id, first))
                finally:
                    self._created += 1

    async def delete(self, session: Session, before: Callable[[], None]) -> None:
        """`before` is called off the event loop."""

        def delete() -> None:
            before()
            delete_session(self._world.disk, self._world.home, session.id)

        async with self._locked(session.id):
            while not session.is_settled:
                await session.synced()
            session.check()
            refuse_if_busy(session)
            session.close(no_such_session(session.id).problem)
            del self._open[session.id]
            await on_disk(f"delete session {session.id!r}", delete)

    async def delete_unopened(self, id: str) -> None:
        """For a session that is too damaged to open."""
        async with self._locked(id):
            await on_disk(f"delete session {id!r}", lambda: delete_session(self._world.disk, self._world.home, id))

    async def _load(self, id: str) -> Session:
        try:
            if broken := self._open.get(id):
                await broken.abandon()
            created = self._created
            session = await asyncio.to_thread(self._read, id, sync_name=created > self._durable_names)
            self._durable_names = max(self._durable_names, created)
        except OSError as error:
            raise storage_error(f"open the log of session {id!r}", error) from error
        self._open[id] = session
        self._idle[id] = None
        if session.state.start is None:
            session.append(session.start, in_turn=False)
        if broken:
            session.was_interrupted = session.was_interrupted and broken.was_interrupted
        self._observer.opened(session)
        return session

    def _read(self, id: str, *, sync_name: bool) -> Session:
        world = self._world
        if sync_name:
            with suppress(FileNotFoundError):
                world.disk.sync_folder(world.home.sessions)
                if not self._durable_names:  # for `Marker.adopt`
                    world.disk.sync_folder(world.home.open_turns)
        return Session(world, id, self._observer)

    def _create(self, id: str, first: FirstRecords) -> None:
        world = self._world
        if names := world.disk.names(folder := world.home.session(id)):
            if not any(name.endswith(".jsonl") for name in names):
                raise PerdureError("storage", f"{folder} holds files and no log.", "Remove it, or use another id.")
            return
        records, blobs = first()
        now = round(world.now(), 3)
        numbered = (replace(record, seq=seq, time=record.time or now) for seq, record in enumerate(records, 1))
        secrets = set(world.secrets)  # the event loop may add to them meanwhile
        lines = b"".join(sealed(record, secrets)[1] for record in numbered)
        create_session(world.disk, world.home, id, lines, blobs)

    def _plan_eviction(self) -> None:
        if len(self._idle) > MAX_IDLE and not self._eviction:
            self._eviction = asyncio.get_running_loop().call_later(
                LINGER_S, self._evict_all, list(self._idle)[:-MAX_IDLE]
            )

    def _evict_all(self, ids: list[str]) -> None:
        self._eviction = None
        for id in ids:
            self.evict(id)
        self._plan_eviction()

    @asynccontextmanager
    async def _locked(self, id: str) -> AsyncIterator[None]:
        lock = self._locks.get(id) or self._locks.setdefault(check_name(id), asyncio.Lock())
        self._waiting[id] += 1
        try:
            async with lock:
                if (session := self._open.get(id)) and session.is_outdated:
                    message = f"The log of session {id!r} was changed by another program."
                    self._open.pop(id).close(Problem("storage", message, "Load the session again."))
                yield
        finally:
            self._waiting[id] -= 1
            if not self._waiting[id]:
                del self._waiting[id], self._locks[id]


async def on_disk(what: str, work: Callable[[], T]) -> T:
    """Off the event loop. `what` follows "Could not"."""
    try:
        return await uncancellable(asyncio.get_running_loop().run_in_executor(None, work))
    except OSError as error:
        raise storage_error(what, error) from error


async def uncancellable(work: "asyncio.Future[T]") -> T:
    """Work in a thread cannot be stopped, so a caller that is cancelled keeps the lock until it is over."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        while not work.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        raise
