"""A running machine as the vm worker holds it: a connection, and the calls that keep it from being stopped."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...protocol.errors import PerdureError, storage_error
from ...protocol.messages.calls import Invocation, Outcome, Output
from ...protocol.messages.vm import Prepared, Previewed
from ...protocol.session.tools import TOOLS, Run
from ...protocol.settings import Backend
from ..runtime import Worker
from . import outcomes
from .backends import environment
from .backends.base import MachineDriver, Spec
from .connection import Connection
from .interface import Lost, OnOutput, Progress
from .network import MachineNetwork
from .proxy_client import ProxyClient

PREPARED_S = 30.0  # how long a call that was prepared, and is not asked for, holds its machine
RESERVED_S = 5.0  # and one that is only expected
UNATTENDED_IDLES = 4  # a guest that hears nothing for this many times `machine.idle_s` leaves
LATE_HANGS = 3  # a guest that answers pings may overrun a time limit by this many times `supervisor.hang_s`
# A command's first output is passed on at once, since it may be the last before its machine is lost.
WATCH_STEP_S = 0.002  # each pause is this much longer than the last
MAX_WATCH_PAUSE_S = 0.1
FOR_EVER_S = 10 * 365 * 86400.0

FELL_BACK = (
    "Tools run on this computer with no sandbox, because bubblewrap does not work here. "
    'See `perdure doctor`, or set machine.backend = "host" to choose this.'
)
KEPT_FOR_JOBS = "The machine keeps its old [machine] settings for as long as a job runs in it. See `perdure job list`."


class _Claim(NamedTuple):
    session: str  # "" for a call that an earlier vm worker sent
    until: float
    started: bool


class _Live:
    """The output of a call in progress, and who wants it."""

    def __init__(self) -> None:
        self.output = Output()
        self.listeners: list[OnOutput] = []

    def add(self, more: Output) -> None:
        self.output = self.output.followed_by(more)
        for listener in self.listeners:
            listener(more)


class RunningMachine:
    def __init__(
        self, worker: Worker, proxy: ProxyClient, driver: MachineDriver, spec: Spec, guest: Connection
    ) -> None:
        self.driver = driver
        self.spec = spec
        self.guest = guest
        self.network = MachineNetwork(worker, proxy, driver, spec, guest)
        self.used_at = time.monotonic()
        self.visited_at = -math.inf  # by a person's shell
        self.in_turn = False
        self.jobs: set[str] = set()
        self.on_free: Callable[[], None] = lambda: None
        self._worker = worker
        self._claims: dict[str, _Claim] = {}
        self._asking: dict[tuple[str, str], asyncio.Task[Outcome | Exception]] = {}
        self._live: dict[str, _Live] = {}

    @classmethod
    async def attach(
        cls, worker: Worker, proxy: ProxyClient, driver: MachineDriver, spec: Spec, *, booted: bool
    ) -> "RunningMachine":
        hang_s = worker.settings.supervisor.hang_s * driver.slowness
        if not booted:
            await driver.unpause(spec)
        machine = cls(worker, proxy, driver, spec, guest := await Connection.open(driver.address(spec), hang_s))
        try:
            held = await machine.greet(driver.boot_s if booted else hang_s)
            await driver.greeted(spec, guest, booted)
        except BaseException:
            guest.abandon("was given up")
            raise
        worker.spawn(machine.network.bring_proxy_when_needed())
        machine.reserve()  # an earlier vm worker may have prepared a call
        for id in [] if booted else held:
            machine._claim(id, "", started=True)
        return machine

    async def greet(self, within_s: float) -> list[str]:
        return await self.guest.greet(
            within_s,
            unattended_s=max(UNATTENDED_IDLES * self.spec.settings.idle_s, self.guest.hang_s),
            environment=self.driver.environment(self.spec) | environment.UNATTENDED,
            limits=self.driver.limits(self.spec),
            desktop=self.spec.settings.desktop,
        )

    @property
    def epoch(self) -> str:
        return self.spec.epoch

    @property
    def has_current_settings(self) -> bool:
        """The proxy follows the list of hosts at once. Only whether there is any decides what a sandbox mounts."""
        then, now = self.spec.settings, self._worker.settings.machine
        then = replace(then, allow_hosts=now.allow_hosts) if then.allow_hosts and now.allow_hosts else then
        return replace(then, backend=now.backend, idle_s=now.idle_s, max_running=now.max_running) == now

    def open_calls(self) -> int:
        """Those that are about to run, running, or finished and not yet in the log. A job counts as one."""
        now = time.monotonic()
        asking = {id for _, id in self._asking}
        self._claims = {id: claim for id, claim in self._claims.items() if claim.until > now or id in asking}
        return len(self._claims.keys() | asking | self.jobs)

    def is_working(self) -> bool:
        """Whether the guest has a call that stopping it would turn into an unknown outcome, or a job."""
        return bool(self.jobs) or self.has_call()

    def has_call(self) -> bool:
        return bool(self.open_calls() and (self._asking or any(claim.started for claim in self._claims.values())))

    def reserve(self) -> None:
        """Hold the machine for a call that is on its way."""
        self._claims[""] = _Claim("", time.monotonic() + RESERVED_S, started=False)

    def prepare(self, call: Invocation, backend: Backend) -> Prepared:
        self._claims.pop("", None)
        self.in_turn = True
        outcomes.limit_of(call)
        if call.id not in self._claims or not self._claims[call.id].started:
            self._claim(call.id, call.session, started=False)
        notice = FELL_BACK if (backend, self.spec.backend) == ("auto", "host") else ""
        if self.jobs and not self.has_current_settings:
            notice = KEPT_FOR_JOBS
        ask = self.driver.ask(self.spec, call)
        return Prepared(self.epoch, self.spec.backend, self.spec.settings.desktop, ask, notice, self.spec.is_confined)

    async def preview(self, call: Invocation) -> Previewed:
        await self.driver.before_look(self.spec)
        within_s = LATE_HANGS * self.guest.hang_s
        return outcomes.preview_of(call, await self.guest.ask("preview", within_s, **self._request(call, within_s)))

    async def execute(self, call: Invocation, on_output: OnOutput) -> Outcome:
        live = self._live.setdefault(call.id, _Live())
        if live.output != Output():
            on_output(live.output)
        live.listeners.append(on_output)
        try:
            return await self._share("execute", call)
        finally:
            live.listeners.remove(on_output)

    async def interrupt(self, call: Invocation) -> Outcome:
        return await self._share("interrupt", call)

    async def watch(self, call: str, line: int, version: int) -> Progress | None:
        return outcomes.progress_of(await self.guest.ask("watch", FOR_EVER_S, call=call, line=line, version=version))

    async def stop_job(self, call: str) -> None:
        await self.guest.ask("stop_job", LATE_HANGS * self.guest.hang_s, call=call)

    def job_ended(self, call: str) -> None:
        self.jobs.discard(call)
        self.network.revoke(call)

    async def save_output(self, call: str) -> str:
        return outcomes.path_of(await self.guest.ask("save_output", LATE_HANGS * self.guest.hang_s, call=call))

    async def synchronise(self, *, parting: bool = False) -> list[str]:
        """For what is done in the machine outside any call. The user's own work keeps it from being idle."""
        self.used_at = time.monotonic()
        try:
            return await self.driver.synchronise(self.spec, self.guest, parting=parting)
        except Lost as lost:
            raise PerdureError("machine_failed", f"The machine {lost}.", "The next call gets a new one.") from lost

    def release(self, session: str, call: str) -> None:
        """With no `call`, the session's turn has ended, and with it every call that it made."""
        mine = {session}
        if session == self.spec.owner.session and not call:
            mine = {session, ""}
            self.in_turn = False
        for id in [call] if call else [id for id, claim in self._claims.items() if claim.session in mine]:
            if (claim := self._claims.pop(id, None)) and claim.started:
                self.guest.tell("release", call=id)
        self.on_free()

    def _claim(self, id: str, session: str, *, started: bool) -> None:
        self.used_at = time.monotonic()
        idle_s = self._worker.settings.machine.idle_s
        self._claims[id] = _Claim(session, self.used_at + (max(idle_s, PREPARED_S) if started else PREPARED_S), started)

    async def _share(self, op: str, call: Invocation) -> Outcome:
        """The work is a task of its own: a caller that leaves does not cut it short, and its successor joins it."""
        if (op, call.id) not in self._asking:
            self._asking[op, call.id] = self._worker.spawn(self._attempt(op, call))
        outcome = await asyncio.shield(self._asking[op, call.id])
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _attempt(self, op: str, call: Invocation) -> Outcome | Exception:
        try:
            return await self._ask(op, call)
        except (Lost, PerdureError) as error:
            return error
        except OSError as error:
            return storage_error("reach the machine's files", error)
        finally:
            del self._asking[op, call.id]
            if op == "execute":
                self._live.pop(call.id, None)
            self.used_at = time.monotonic()

    async def _ask(self, op: str, call: Invocation) -> Outcome:
        is_command = TOOLS[call.name].kind == "execute"
        if op == "execute" and not (call.id in self._claims and self._claims[call.id].started):
            await self.driver.before(self.spec, self.guest, call)
            if is_command:
                await self.network.before(call)
        self._claim(call.id, call.session, started=True)
        limit_s = outcomes.limit_of(call)
        within_s = LATE_HANGS * self.guest.hang_s
        if op == "execute":
            value = await self._execute(call, limit_s, within_s + limit_s)
        else:
            value = await self.guest.ask(op, within_s, call=call.id)
        if call.id in self._claims:
            self._claim(call.id, call.session, started=True)
        outcome = outcomes.outcome_of(call, value)
        outcome = self.network.after(call, outcome) if is_command else outcome
        return await self.driver.after(self.spec, self.guest, call, outcome)

    async def _execute(self, call: Invocation, limit_s: float, within_s: float) -> object:
        is_watched = call.name == Run.tool_name and not call.arguments.get("background")
        relay = self._worker.spawn(self._relay_output(call.id)) if is_watched else None  # it begins after the request
        try:
            return await self.guest.ask("execute", within_s, **self._request(call, limit_s))
        finally:
            if relay:
                relay.cancel()

    def _request(self, call: Invocation, limit_s: float) -> dict[str, Any]:
        return {
            "call": call.id,
            "name": call.name,
            "arguments": call.arguments,
            "workspace": self.spec.owner.workspace,
            "limit_s": limit_s,
            "room": call.room,
            "stamps": call.stamps,
            "secret_marks": call.secret_marks,
            "digest": call.digest,
        }

    async def _relay_output(self, call: str) -> None:
        live = self._live.setdefault(call, _Live())
        version = 0
        with suppress(Lost):  # the call meets the same
            for pauses in count():
                if (progress := await self.watch(call, live.output.end, version)) is None or progress.ending:
                    return
                version = progress.version
                live.add(progress.output)
                await asyncio.sleep(min(pauses * WATCH_STEP_S, MAX_WATCH_PAUSE_S))
