"""When the Honcho mirror runs: after finished turns, at the start, and again and again through an outage."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ....protocol.paths import Home
from ....protocol.settings import Honcho, Settings
from ....protocol.store.reader import session_ids
from ..waiting import wait

if TYPE_CHECKING:
    from .mirror import Mirror

BATCH_S = 0.5
SLICE_S = 0.03
REST_S = 0.09
MAX_PAUSE_S = 30.0

log = logging.getLogger(__name__)


class MirrorScheduler:
    def __init__(self, home: Home, settings: Callable[[], Settings]) -> None:
        self._home = home
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "honcho")
        self._hints: set[str] = set()
        self._work = asyncio.Event()
        self._reconfigured = asyncio.Event()
        # The thread's own.
        self._server = Honcho()
        self._mirror: Mirror | None = None
        self._queue: deque[str] = deque()

    def hint(self, session: str) -> None:
        if self._settings().honcho.base_url:
            self._hints.add(session)
            self._work.set()

    def reconsider(self) -> None:
        self._work.set()
        self._reconfigured.set()

    async def run(self) -> None:
        self._work.set()
        while True:
            await self._work.wait()
            if self._settings().honcho.base_url:
                await asyncio.sleep(BATCH_S)
            self._work.clear()
            if self._settings().honcho.base_url and not find_spec("honcho"):
                log.error("`honcho.base_url` is set, but the `honcho` extra is not installed. Nothing is mirrored.")
                self._reconfigured.clear()
                await self._reconfigured.wait()
            else:
                await self._deliver()

    async def _deliver(self) -> None:
        pause_s = 0.0
        while (server := self._settings().honcho).base_url:
            hints = self._hints
            self._hints = set()
            self._reconfigured.clear()
            try:
                if not await asyncio.get_running_loop().run_in_executor(self._thread, self._slice, server, hints):
                    return
                pause_s = 0.0
            except Exception as error:  # the server may answer anything, and the SDK lets its parsers' errors through
                if not pause_s:
                    log.warning("Could not mirror to Honcho, and will keep trying: %.300s", error)
                pause_s = min(2 * pause_s or BATCH_S, MAX_PAUSE_S)
            await wait(self._reconfigured, pause_s or REST_S)
        self._server = Honcho()  # hints are dropped from here on, so a later start must look at every session

    def _slice(self, server: Honcho, hints: set[str]) -> bool:
        """True if sessions are left. One that fails goes to the back, so that it holds up no other for good."""
        if self._mirror is None or server != self._server:
            from .mirror import Mirror

            self._mirror = Mirror(self._home, server)
            self._server = server
            self._queue = deque(session_ids(self._home))
        self._queue.extendleft(hints.difference(self._queue) if hints else ())
        deadline = time.monotonic() + SLICE_S
        while self._queue and time.monotonic() < deadline:
            self._queue.rotate(-1)
            self._mirror.push(self._queue[-1])
            self._queue.pop()
        return bool(self._queue)
