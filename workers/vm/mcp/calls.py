"""The host's calls: each runs once, in a task of its own, and its outcome goes to whoever asks for it."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Outcome
from ...runtime import Worker
from ..guest.ledger import Ledger

MAX_RESULTS = 4096  # more than a guest keeps, since these are of all sessions

_FORGOTTEN = Outcome("unknown", "The outcome is unknown: the call may have taken effect, but is forgotten.")
_STOPPED = Outcome("cancelled", "The call was cancelled, and its MCP server was told. It may have run in part.")
_NEVER_STARTED = Outcome("cancelled", "The call was cancelled before it started.")


class Calls:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._ledger = Ledger(_NEVER_STARTED, _FORGOTTEN, MAX_RESULTS)
        self._running: dict[str, asyncio.Task[None]] = {}
        self._finished_at = time.monotonic()

    async def execute(self, id: str, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        if self._ledger.admit(id):
            task = self._running[id] = self._worker.spawn(self._run(id, work))
            task.add_done_callback(lambda _: self._ended(id))
        return await self._outcome(id)

    async def interrupt(self, id: str) -> Outcome:
        self._ledger.bar(id)
        self._ledger.finish(id, _STOPPED)
        self._stop(id)
        return await self._outcome(id)

    def release(self, id: str) -> None:
        """The log holds its result, so nobody waits for a call that is still running."""
        self._ledger.release(id)
        self._stop(id)

    def idle_s(self) -> float:
        return 0.0 if self._running else time.monotonic() - self._finished_at

    async def _run(self, id: str, work: Callable[[], Awaitable[Outcome]]) -> None:
        try:
            self._ledger.finish(id, await work())
        except PerdureError as error:
            self._ledger.finish(id, Outcome("error", str(error.problem)))

    def _ended(self, id: str) -> None:
        del self._running[id]
        self._finished_at = time.monotonic()

    def _stop(self, id: str) -> None:
        if id in self._running:
            self._running[id].cancel()

    async def _outcome(self, id: str) -> Outcome:
        while (outcome := self._ledger.result(id)) is None:
            await asyncio.wait([self._running[id]])  # unlike awaiting the task, this does not raise if it is cancelled
        return outcome
