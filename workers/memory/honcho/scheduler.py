"""When the Honcho mirror runs: after finished turns, at the start, and again and again through an outage.

Failures slow down only the backlog. A session that has just finished a turn is tried at once, so one that the server
never takes holds up no other.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ....protocol.messages.memory import MirrorHealth
from ....protocol.paths import Home
from ....protocol.settings import Honcho, Settings
from ....protocol.settings.config import written_secrets
from ....protocol.settings.redact import mask
from ....protocol.store.reader import session_ids
from ..waiting import wait
from .refusals import reason_of

if TYPE_CHECKING:
    from .mirror import Mirror

BATCH_S = 0.5
SLICE_S = 0.03
REST_S = 0.09
FIRST_PAUSE_S = 0.5
MAX_PAUSE_S = 30.0
NOT_INSTALLED = "`honcho.base_url` is set, but the `honcho` extra is not installed"

log = logging.getLogger(__name__)


class MirrorScheduler:
    def __init__(self, home: Home, settings: Callable[[], Settings]) -> None:
        self._home = home
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "honcho")
        self._hints: dict[str, None] = {}
        self._work = asyncio.Event()
        self._reconfigured = asyncio.Event()
        # The thread's own, which the event loop only looks at.
        self._server = Honcho()
        self._mirror: Mirror | None = None
        self._hinted: dict[str, None] = {}  # the sessions to try at once
        self._backlog: dict[str, None] = {}  # and the others, in order
        self._failed: set[str] = set()  # those of either whose last try failed
        self._problem = ""  # the latest such failure
        self._pause_s = 0.0

    def hint(self, session: str) -> None:
        if self._settings().honcho.base_url:
            self._hints[session] = None
            self._work.set()

    def reconsider(self) -> None:
        self._work.set()
        self._reconfigured.set()

    def health(self) -> MirrorHealth:
        server = self._settings().honcho
        if not server.base_url:
            return MirrorHealth("off")
        if not find_spec("honcho"):
            return MirrorHealth("failing", NOT_INSTALLED)
        count, latest = mirror.refused if (mirror := self._mirror) else (0, [])
        if self._failed:
            return MirrorHealth("failing", self._problem, len(self._failed), count, latest)
        is_level = server == self._server and not (self._hints or self._hinted or self._backlog)
        return MirrorHealth("level" if is_level else "sending", refused=count, latest_refused=latest)

    async def run(self) -> None:
        self._work.set()
        while True:
            await self._work.wait()
            if self._settings().honcho.base_url:
                await asyncio.sleep(BATCH_S)
            self._work.clear()
            if self._settings().honcho.base_url and not find_spec("honcho"):
                log.error("%s. Nothing is mirrored.", NOT_INSTALLED)
                self._reconfigured.clear()
                await self._reconfigured.wait()
            else:
                await self._deliver()

    async def _deliver(self) -> None:
        while (server := self._settings().honcho).base_url:
            self._work.clear()
            self._hinted |= self._hints  # the thread is idle
            self._hints = {}
            await asyncio.get_running_loop().run_in_executor(self._thread, self._slice, server)
            if not (self._hinted or self._backlog):
                return
            await wait(self._work, REST_S if self._hinted else self._pause_s or REST_S)
        self._server = Honcho()  # hints are dropped from here on, so a later start must look at every session

    def _slice(self, server: Honcho) -> None:
        """It ends at the first failure, and that session goes to the back."""
        if server != self._server:
            self._mirror = None
            self._failed = set()
            self._backlog = dict.fromkeys(session_ids(self._home))
            self._server = server
        deadline = time.monotonic() + SLICE_S
        while (queue := self._hinted or self._backlog) and time.monotonic() < deadline:
            session = next(iter(queue))
            is_level = self._push(session)
            self._hinted.pop(session, None)
            self._backlog.pop(session, None)
            if not is_level:
                self._backlog[session] = None
                self._pause_s = min(2 * self._pause_s or FIRST_PAUSE_S, MAX_PAUSE_S)
                return
        self._pause_s = 0.0

    def _push(self, session: str) -> bool:
        from .mirror import Mirror, Unsettled

        try:
            self._mirror = self._mirror or Mirror(self._home, self._server)
            self._mirror.push(session)
        except Unsettled:
            return False
        except Exception as error:  # the server may answer anything, and the SDK lets its parsers' errors through
            problem = mask(reason_of(error), written_secrets(self._settings()))
            if not self._failed or (session not in self._failed and problem != self._problem):
                log.warning("Could not mirror to Honcho, and will keep trying: %s", problem, extra={"session": session})
            self._problem = problem
            self._failed.add(session)
            return False
        if self._failed == {session}:
            log.info("Mirroring to Honcho works again.")
        self._failed.discard(session)
        return True
