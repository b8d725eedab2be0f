"""Keeps the index level with the logs, in short slices of one thread, so that nothing else waits for it."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ..waiting import wait
from . import database
from .database import Index

BATCH_S = 1.0  # hints gather for this long, unless a search is waiting
SLICE_S = 0.03
REST_S = 0.09  # between slices, unless a search is waiting
RETRY_S = 5.0
# Hints can be lost, and a failed turn sends none, so searches also compare all the logs with the index: as often as
# takes a fiftieth of the time. They wait for that only where it is quick.
SWEEP_SHARE = 0.02
QUICK_SWEEP_S = 0.1

_NOT_DAMAGE = (
    sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PERM, sqlite3.SQLITE_READONLY,
)  # fmt: skip

T = TypeVar("T")
log = logging.getLogger(__name__)


class Rebuilding(PerdureError):
    def __init__(self) -> None:
        super().__init__("storage", "The search index was damaged and is being built again.", "Try again.")


class Indexer:
    def __init__(self, home: Home) -> None:
        self.generation = 0  # rises when the index is thrown away, and with it the meaning of every id
        self.on_level: list[Callable[[], None]] = []
        self._home = home
        self._thread = ThreadPoolExecutor(1, "index")
        self._hints: set[str] = set()
        self._sweep_wanted = True
        self._whole = False  # whether any sweep of this index has ended
        self._waiting = 0
        self._failure: PerdureError | None = None
        self._work = asyncio.Event()
        self._hurry = asyncio.Event()
        self._progress = asyncio.Condition()
        self._begun = self._level = 0  # slices: the latest begun, and the latest that left no hint unread
        # The thread's own, which the event loop only looks at.
        self._index: Index | None = None
        self._queue: dict[str, None] = {}
        self._sweep: Iterator[str | None] | None = None
        self._sweep_s = self._swept_at = self._spent_s = 0.0

    def hint(self, session: str) -> None:
        self._hints.add(session)
        self._work.set()

    async def use(self, job: Callable[[Index], T]) -> T:
        """Run `job` in the index's thread. If the index proves damaged, it is discarded and Rebuilding is raised."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._guarded, job)
        finally:
            if not self._whole:
                self._work.set()

    async def catch_up(self, patience_s: float | None) -> bool:
        """Wait until all that is in the logs now can be found. False if that takes too long."""
        if self._sweep is None and time.monotonic() - self._swept_at > self._sweep_s / SWEEP_SHARE:
            self._sweep_wanted = True
        begun = self._begun
        self._waiting += 1
        self._failure = None
        self._work.set()
        self._hurry.set()
        try:
            async with asyncio.timeout(patience_s), self._progress:
                await self._progress.wait_for(lambda: self._failure or self._level > begun)
        except TimeoutError:
            return False
        finally:
            self._waiting -= 1
        if self._failure:
            raise self._failure
        return True

    async def rebuild(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._discard)
        await self.catch_up(None)

    async def close(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self._close)

    async def run(self) -> None:
        self._work.set()
        while True:
            await self._work.wait()
            await self._rest(BATCH_S)
            while await self._step():
                await self._rest(RETRY_S if self._failure else REST_S)
            for callback in self.on_level:
                callback()

    async def _rest(self, seconds: float) -> None:
        if self._failure or not self._waiting:
            self._hurry.clear()
            await wait(self._hurry, seconds)

    async def _step(self) -> bool:
        """One slice. True if work is left."""
        self._work.clear()
        self._begun += 1
        hints = self._hints
        self._hints = set()
        sweep = self._sweep_wanted
        self._sweep_wanted = False
        try:
            if await self.use(lambda index: self._slice(index, hints, sweep, self._waiting > 0)):
                self._level = self._begun
            self._failure = None
        except Rebuilding:
            pass
        except PerdureError as error:
            if self._failure is None:
                log.warning("%s", error.problem)
            self._failure = error
        async with self._progress:
            self._progress.notify_all()
        return bool(self._queue or self._sweep or not self._whole)

    def _slice(self, index: Index, hints: set[str], sweep: bool, hurried: bool) -> bool:
        """True if a search need wait no longer."""
        self._queue = dict.fromkeys(hints) | self._queue
        if self._sweep is None and (sweep or not self._whole):
            self._sweep = index.stale()
            self._spent_s = 0.0
        deadline = time.monotonic() + SLICE_S
        sweeping = not (hurried and self._is_routine)
        while (self._queue or (self._sweep and sweeping)) and time.monotonic() < deadline:
            if not self._queue:
                self._advance_sweep()
            elif not index.advance(session := next(iter(self._queue))):
                del self._queue[session]
        index.db.commit()
        return not self._queue and (self._sweep is None or self._is_routine)

    @property
    def _is_routine(self) -> bool:
        """Whether a sweep is one that searches do not wait for."""
        return self._whole and self._sweep_s > QUICK_SWEEP_S

    def _advance_sweep(self) -> None:
        assert self._sweep
        began = time.thread_time()
        session = next(self._sweep, "")
        self._spent_s += time.thread_time() - began
        if session:
            self._queue[session] = None
        elif session == "":
            self._sweep = None
            self._whole = True
            self._sweep_s = self._spent_s
            self._swept_at = time.monotonic()

    def _guarded(self, job: Callable[[Index], T]) -> T:
        try:
            self._index = self._index or Index(self._home)
            self._index.check_present()
            return job(self._index)
        except (sqlite3.Error, OSError, TypeError, ValueError, AttributeError) as error:
            # SQLite keeps no checksums, so a flipped byte can come back as a value of any type. From an index that
            # this process has just built, such a value is a bug.
            if not isinstance(error, sqlite3.Error | OSError) and self._index and self._index.is_new:
                raise
            self._close()
            if isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in _NOT_DAMAGE:
                raise self._unusable(error) from error
            log.warning("The search index is being built again from the logs: %s.", error)
            self._discard()
            raise Rebuilding from error

    def _close(self) -> None:
        """What was not committed is lost with the connection, so only a sweep can tell what the index lacks."""
        if self._index:
            self._index.db.close()
        self._index = None
        self._sweep = None
        self._whole = False
        self._queue = {}
        self.generation += 1

    def _discard(self) -> None:
        self._close()
        try:
            database.discard(self._home)
        except OSError as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> PerdureError:
        message = f"Could not use the search index {database.path(self._home)}: {error}."
        return PerdureError("storage", message, "Free some space, or delete it: it is built again from the logs.")
