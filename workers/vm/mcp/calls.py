"""The calls of one life of the vm worker. Each starts at most once, and its outcome waits for whoever asks."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from ....protocol.errors import PerdureError
from ....protocol.messages.calls import Outcome
from ....protocol.messages.vm import Execute, Interrupt
from ....protocol.paths import new_key
from ...runtime import Worker

MAX_KEPT = 4096  # outcomes whose Release, a mere hint, has not come
MAX_RELEASED = 65536

_CAUTION = "The outcome is unknown: the call may or may not have run. Check before you repeat it."
_RESTARTED = Outcome("unknown", f"Perdure was restarted during this call to an MCP server. {_CAUTION}")
_FORGOTTEN = Outcome("unknown", f"The result of this call is no longer kept. {_CAUTION}")
_STOPPED = Outcome("cancelled", "The call was cancelled, and its MCP server was told. It may have run in part.")
_NEVER_STARTED = Outcome("cancelled", "The call was cancelled before it started.")


class Calls:
    def __init__(self, worker: Worker) -> None:
        self.epoch = new_key()
        self._worker = worker
        self._running: dict[str, asyncio.Task[None]] = {}
        self._kept: OrderedDict[str, Outcome] = OrderedDict()
        self._released: OrderedDict[str, None] = OrderedDict()  # so that a late copy of Execute starts nothing

    async def execute(self, request: Execute, work: Callable[[], Awaitable[Outcome]]) -> Outcome:
        if request.epoch != self.epoch:
            return _RESTARTED
        call = request.call.id
        if not self._known(call):
            task = self._running[call] = self._worker.spawn(self._run(call, work))
            task.add_done_callback(lambda _: self._running.pop(call))
        return await self._outcome(call)

    async def interrupt(self, request: Interrupt) -> Outcome:
        if request.epoch != self.epoch:
            return _RESTARTED
        call = request.call.id
        if not self._known(call):
            self._keep(call, _NEVER_STARTED)
        elif call in self._running and call not in self._kept:
            self._keep(call, _STOPPED)
            self._running[call].cancel()
        return await self._outcome(call)

    def release(self, call: str) -> None:
        """The log holds its result, so nobody waits for a call that is still running."""
        if self._known(call):
            self._kept.pop(call, None)
            self._released[call] = None
            if call in self._running:
                self._running[call].cancel()
            if len(self._released) > MAX_RELEASED:
                self._released.popitem(last=False)

    async def drain(self, timeout_s: float) -> None:
        if self._running:
            await asyncio.wait(self._running.values(), timeout=timeout_s)

    def _known(self, call: str) -> bool:
        return call in self._running or call in self._kept or call in self._released

    async def _run(self, call: str, work: Callable[[], Awaitable[Outcome]]) -> None:
        try:
            self._keep(call, await work())
        except PerdureError as error:
            self._keep(call, Outcome("error", str(error.problem)))

    async def _outcome(self, call: str) -> Outcome:
        if call in self._running and call not in self._kept:
            await asyncio.wait([self._running[call]])  # unlike awaiting the task, this leaves it running if cancelled
        return self._kept.get(call, _FORGOTTEN)

    def _keep(self, call: str, outcome: Outcome) -> None:
        self._kept.setdefault(call, outcome)
        if len(self._kept) > MAX_KEPT:
            self.release(next(iter(self._kept)))
