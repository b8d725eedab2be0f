"""The turns that wait for the collector, and the thread that reads and sends them.

Nothing is stored. A turn's request is answered only once it has been sent or given up, so the loop asks this worker's
successor for those that a kill took with it.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TYPE_CHECKING

from ....protocol.errors import PerdureError
from ....protocol.messages.memory import TurnEnded
from ....protocol.paths import Home
from ....protocol.settings import Settings, Traces
from ....protocol.settings.traces import INSTALL, NO_EXTRA
from ..waiting import wait
from .spans import Span
from .turns import read_spans

if TYPE_CHECKING:
    from .collector import Collector

MAX_WAITING = 1000  # turns. Twice this may be open, which leaves room among the loop's hints for the others
MAX_BATCH = 512  # spans in a request
REST_S = 0.2  # between deliveries, so that a busy stack sends many turns in each
LAST_S = 1.0  # how long a worker that is stopping waits for the collector

log = logging.getLogger(__name__)


class Exporter:
    def __init__(self, home: Home, settings: Callable[[], Settings]) -> None:
        self._home = home
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "traces")
        self._collector: Collector | None = None  # the thread's own
        self._waiting: list[TurnEnded] = []
        self._handled = asyncio.Event()  # for those that are waiting now
        self._work = asyncio.Event()
        self._idle = asyncio.Event()
        self._traces = Traces()
        self._is_failing = False

    async def export(self, turn: TurnEnded) -> None:
        if len(self._waiting) >= MAX_WAITING:
            self._fail(f"{MAX_WAITING} turns are already waiting for the collector.")
            return
        self._waiting.append(turn)
        self._wake()
        await self._handled.wait()

    def reconsider(self) -> None:
        """So that a missing extra is reported at once, and a new collector gets a warning of its own."""
        if self._traces != self._settings().traces:
            self._traces = self._settings().traces
            self._is_failing = False
            self._wake()

    async def run(self) -> None:
        self.reconsider()
        while True:
            if not self._work.is_set():
                self._idle.set()
            await self._work.wait()
            self._work.clear()
            turns = self._waiting
            handled = self._handled
            self._waiting = []
            self._handled = asyncio.Event()
            if self._settings().traces.endpoint:
                await self._deliver(turns)
            handled.set()
            await asyncio.sleep(REST_S)

    async def stop(self) -> None:
        await wait(self._idle, LAST_S)

    def _wake(self) -> None:
        self._idle.clear()
        self._work.set()

    async def _deliver(self, turns: list[TurnEnded]) -> None:
        try:
            sent = await asyncio.get_running_loop().run_in_executor(self._thread, self._send, self._settings(), turns)
        except ImportError:
            self._fail(f"{NO_EXTRA} {INSTALL}")
        except PerdureError as error:
            self._fail(f"{error.problem.message} {error.problem.hint}")
        except Exception as error:  # if it ended this worker, the loop would bring the same turn to the next
            self._fail(f"{error!r:.300}")
        else:
            if sent and self._is_failing and max(len(turns), len(self._waiting)) < MAX_WAITING:
                self._is_failing = False
                log.info("Traces reach the collector again.")

    def _fail(self, reason: str) -> None:
        if not self._is_failing:
            log.warning("Traces are being dropped. %s", reason)
        self._is_failing = True

    def _send(self, settings: Settings, turns: list[TurnEnded]) -> bool:
        """Whether there was anything to send. The first failure drops the rest."""
        if self._collector is None or self._collector.settings != settings.traces:
            from .collector import Collector

            self._collector = Collector(settings.traces)
        spans = self._spans(settings, turns)
        sent = False
        while batch := list(islice(spans, MAX_BATCH)):
            self._collector.send(batch)
            sent = True
        return sent

    def _spans(self, settings: Settings, turns: list[TurnEnded]) -> Iterator[Span]:
        models = (*settings.models.values(), settings.model)
        providers = {model.name or model.provider: model.provider for model in models}
        for turn in turns:
            try:
                spans = read_spans(self._home, turn.session, turn.turn, providers)
            except (PerdureError, OSError):  # it has been deleted, or is for `sessions verify` to report
                continue
            if spans and spans[0].end >= turn.not_before:
                yield from spans
