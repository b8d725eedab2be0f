"""Which machine or server a call goes to, and the rule that keeps it from starting twice.

A guest runs a call once however often it is asked, but only for as long as it remembers. So a call is bound to the
epoch that `prepare` named. In that epoch asking again is safe. In any other, nothing is started, and the outcome is
unknown. There is no I/O here but through the Protocols.
"""

from typing import Protocol

from ...protocol.errors import PerdureError
from ...protocol.messages.calls import Invocation, Outcome
from ...protocol.messages.vm import Execute, Interrupt, Prepare, Prepared, Preview, Previewed, Release
from ...protocol.session.tools import TOOLS
from .interface import Lost, Machine, Machines, OnOutput
from .jobs import Jobs


class Runner(Protocol):
    """What runs calls outside every machine: the proxy, and the MCP host."""

    async def prepare(self, request: Prepare) -> Prepared: ...
    async def execute(self, request: Execute) -> Outcome: ...
    async def interrupt(self, request: Interrupt) -> Outcome: ...
    def release(self, call_id: str) -> None: ...


class Dispatcher:
    def __init__(self, machines: Machines, servers: Runner, proxy: Runner, jobs: Jobs) -> None:
        self._jobs = jobs
        self._machines = machines
        self._servers = servers
        self._proxy = proxy

    async def prepare(self, request: Prepare) -> Prepared:
        if runner := self._runner_of(request.call):
            return await runner.prepare(request)
        machine = await self._machines.provide(request.owner, request.backend, request.call.environment)
        return machine.prepare(request.call, request.backend)

    async def preview(self, request: Preview) -> Previewed:
        machine = await self._machines.find(request.owner)
        try:
            if machine is None:
                raise Lost("was stopped or died")
            return await machine.preview(request.call)
        except Lost as lost:
            raise PerdureError("machine_failed", f"The machine {lost}.", "Nothing was changed. Try again.") from lost

    async def execute(self, request: Execute, on_output: OnOutput = lambda output: None) -> Outcome:
        if runner := self._runner_of(request.call):
            return await runner.execute(request)
        return await self._ask(request, on_output)

    async def interrupt(self, request: Interrupt) -> Outcome:
        if runner := self._runner_of(request.call):
            return await runner.interrupt(request)
        return await self._ask(request, lambda output: None)

    async def release(self, request: Release) -> None:
        if request.call:
            self._servers.release(request.call)
            self._proxy.release(request.call)
        if machine := await self._machines.find(request.owner):
            machine.release(request.session, request.call)

    def remembers(self, machine: Machine, epoch: str) -> bool:
        """Whether the machine would know of a call that was dispatched to `epoch`."""
        return machine.epoch == epoch

    def _runner_of(self, call: Invocation) -> Runner | None:
        if call.name not in TOOLS:
            return self._servers
        return self._proxy if TOOLS[call.name].runner == "proxy" else None

    async def _ask(self, request: Execute | Interrupt, on_output: OnOutput) -> Outcome:
        machine = await self._machines.find(request.owner)
        if machine is None or not self.remembers(machine, request.epoch):
            return unknown("was stopped or died")
        try:
            if isinstance(request, Execute):
                outcome = await machine.execute(request.call, on_output)
            else:
                outcome = await machine.interrupt(request.call)
        except Lost as lost:
            # First the end, then the news: what the model goes on to inspect must not be changing still.
            await self._machines.discard(request.owner, machine.epoch, str(lost))
            return unknown(str(lost))
        if outcome.status == "ok" and request.call.arguments.get("background"):
            return await self._jobs.adopt(request.owner, request.call, machine)
        return outcome


def unknown(why: str) -> Outcome:
    return Outcome(
        "unknown",
        f"The outcome of this call is unknown: its machine {why} before it gave a result. The call may have taken "
        "effect, in whole or in part, and was not run again. Check what it did before you repeat it. The next call "
        "gets a new machine with the same workspace; background processes are gone.",
    )
