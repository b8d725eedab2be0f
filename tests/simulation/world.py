"""One simulated host: the workers' real code on the fakes, a supervisor, and the fault that a schedule names."""

import asyncio
import errno
from collections import Counter
from contextvars import Context
from pathlib import Path
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import jobs, memory, vm
from perdure.protocol.paths import Home
from perdure.protocol.settings import Limits, Model, Routines, Settings, Tools, Traces
from perdure.protocol.store import routine_file
from perdure.protocol.store.reader import Log, session_ids
from perdure.protocol.store.restore_note import leave_note, leave_note_in
from perdure.protocol.store.routine_log import RoutineLog, logged_names
from perdure.protocol.wire.frames import Ok
from perdure.workers.loop import service
from perdure.workers.loop.decide.briefing import Surroundings
from perdure.workers.loop.decide.calls import offered_tools
from perdure.workers.loop.marks import Marks
from perdure.workers.loop.model.daily_spending import DailySpending
from perdure.workers.loop.sessions.baseline import Baseline
from perdure.workers.loop.world import World as LoopWorld
from perdure.workers.memory.fact_store import FactStore
from perdure.workers.memory.tools import MemoryTools
from perdure.workers.server import Server
from perdure.workers.vm.dispatch import Dispatcher
from perdure.workers.vm.jobs import Jobs

from . import proxy, servers
from .clock import Loop, Process
from .disk import Disk, Medium
from .machines import Guest, Machines, Workspaces
from .model import ASK_RULE, DENY_RULE, LISTED_HOST, Models, answer_faults, fit_image
from .network import Network
from .transport import Transport

CRASHES = ("kill", "kill_again", "kill_all", "power", "power_again", "guest", "restart", "restore_again")
CRASHES += ("reboot", "reboot_without_key", "clock_ahead", "clock_back", "clock_back_again", "proxy")
DOWNTIME_S = 5.0  # of a reboot; a stack that lacks its key is given it as long after that
JUMP_S = 2 * 86400
DISK_FAILURES = ("fail_once", "fail_for_good", "fail_and_kill")
OUTAGE_S = 20.0  # "for good": longer than anything waits. The disk comes back so that the endings can be audited.
KEEP_S = 3.0  # the age at which runs are pruned, where they are
NO_WORKSPACE = "The workspace /homeless is gone."
EPOCH = 1_800_000_000
HOME = Home(Path("/home"))


class Schedule(NamedTuple):
    seed: int
    point: int = 0  # which write, sync or send, counted from 1; 0 for none
    fault: str = "none"

    @property
    def has_routines(self):
        return self.seed % 10 == 9

    @property
    def has_channels(self):
        return self.seed % 10 == 8

    @property
    def has_servers(self):
        """And turns with a schema."""
        return self.seed % 10 == 4

    @property
    def has_traces(self):
        return self.seed % 11 in (2, 4, 5)

    def __str__(self):
        return f"{self.seed}:{self.point}:{self.fault}"


class Start(NamedTuple):
    """What a guest or the proxy was given with a call."""

    hosts: list[str]
    digest: str


class World:
    def __init__(self, schedule):
        self.schedule, self.random, self.home = schedule, Random(schedule.seed), HOME
        self.loop = Loop(self.random)
        # A kill between a failed sync and the truncation that follows it is beyond the promises on such a disk.
        self.medium = Medium(HOME.sessions, HOME.memory, HOME.machines, forgetful=schedule.fault != "fail_and_kill")
        self.network = Network(self.loop, self.random, self.point)
        self.settings = Settings(
            model=Model(name="first", fallback=self.random.choice(((), ("other",)))),
            models={"other": Model(name="other")},
            tools=Tools(approval=self.random.choice(("allow", "allow", "auto")), question_s=2.0, unattended_s=4.0),
            limits=Limits(
                day_tokens=self.random.choice((0, 10**6, 10**5)),
                max_turns=self.random.choice((1, 100, 100)),
                max_retries=self.random.choice((1, 5)),
                parallel=self.random.choice((1, 2, 4)),
                session_tokens=self.random.choice((0, 0, 10**5)),
            ),
            traces=Traces("http://collector" if schedule.has_traces else ""),
        )
        self.unreliability = self.random.choice((0.0, 0.0, 0.15))
        self.quirky_session = self.random.choice(("", "", "a"))  # whose requests are refused until they are amended
        self.points, self.breaches, self.sent, self.effects = [], [], [], Counter()
        self.guests, self.workers, self.updates = {}, {}, set()
        self.traced = set()
        self.workspaces, self.woken_by_hand = Workspaces(self), set()
        self.restored = {}  # the state of each session whose turn was open in a backup
        self.restored_routines = {}  # and of each routine in it
        self.lost_power = self.lost_guest = self.disk_failed = False
        self._faults = {schedule.point: schedule.fault}
        self._outage_ends = 0.0
        self.boots = 0
        self.has_key = True
        self.model_outage_s = self.random.choice((0, 0, 0, 3, 20))  # begins at one of the first requests
        self.model_outage_at = self.random.randrange(4)
        self.model_down_until = 0.0
        self.clock_offset_s = 0
        self.true_time = {}  # of each time of day that was read, by a clock that never jumps
        self.downtime_s = DOWNTIME_S
        self._down_until = 0.0
        self.starts, self.previews = {}, {}  # by call; and by digest, each call and its diff
        self.hosts, self.dead_hosts = {}, set()  # the proxy and the MCP host, by package; and their epochs
        self.login = servers.Login(self)
        if schedule.has_servers:
            self.settings = replace(self.settings, mcp={"desk": servers.SETTINGS})
        self.has_rules = schedule.seed % 3 == 0  # the others take the way of a stack that has none
        self.is_confined = self.has_rules and self.random.random() < 0.8
        self.client_rules = {}
        if self.has_rules:
            self._make_rules()
        self.lost_workspaces = set()
        self.transport = Transport(self) if schedule.has_channels else None
        if (schedule.has_routines or schedule.has_channels) and self.random.random() < 0.3:
            self.settings = replace(self.settings, routines=Routines(keep_days=KEEP_S / 86400))

    def _make_rules(self):
        """They are the stack's, or else each prompt brings them."""
        tools = replace(self.settings.tools, approval=self.random.choice(("allow", "auto", "auto")))
        if self.random.random() < 0.3:
            self.client_rules = {"deny": [DENY_RULE], "ask": [ASK_RULE]}
        else:
            tools = replace(tools, deny=(DENY_RULE,), ask=(ASK_RULE,))
        machine = replace(self.settings.machine, allow_hosts=(LISTED_HOST,))
        self.settings = replace(self.settings, tools=tools, machine=machine)

    def note_start(self, call, hosts, digest=""):
        self.effects[call] += 1
        self.starts[call] = Start(hosts, digest)
        uid, reply, index = call.encode().split(b"-")
        place = b'"reply":%s,"index":%s,"epoch"' % (reply, index)
        logs = (self.medium.durable_log(HOME.session(id)) for id in reversed(session_ids(HOME, Disk(self.medium))))
        is_durable = any(b'"uid":"%s"' % uid in log.partition(b'"parent"')[0] and place in log for log in logs)
        self.require(is_durable, "P3: a call started before its dispatch was durable")

    def note_run(self, routine, key):
        is_durable = b'"key":"%s","session"' % key.encode() in self.medium.durable_log(HOME.routine_logs / routine)
        self.require(is_durable, "P8: a run began before its record was durable")

    def token(self):
        return f"{self.random.getrandbits(64):016x}"

    def require(self, condition, breach):
        if not condition:
            self.breaches.append(breach)

    def point(self, process, kind):
        """Called before each write, sync and send."""
        process.check()
        if process.name not in self.workers:
            return
        self.points.append(kind)
        if fault := self._faults.pop(len(self.points), None):
            self._inject(fault, process, kind)
        process.check()
        if kind != "send" and self.loop.time() < self._outage_ends:
            raise OSError(errno.ENOSPC, "No space left on device")

    def start(self, role):
        process = self.workers[role] = Process(role)
        process.on_death.append(lambda: self.loop.call_later(self._restart_delay_s(), self.start, role))
        self.loop.call_soon(self._serve, process, context=process.context)

    def calm(self):
        self._faults.clear()

    def lose_power(self):
        self.lost_power = True
        self.boots += 1
        self._kill_guests()
        for process in self.workers.values():
            process.kill()
        self.medium.lose_power(self.random)

    def reboot(self):
        self._down_until = self.loop.time() + self.downtime_s
        self.lose_power()

    def plan(self, fault, points):
        """For that many writes, syncs and sends from now."""
        self._faults[len(self.points) + points] = fault

    def _restart_delay_s(self):
        return max(0.0, self._down_until - self.loop.time()) + self.random.uniform(0.001, 0.02)

    def _give_key(self):
        self.has_key = True
        self.workers["loop"].kill()

    def _inject(self, fault, process, kind):
        if fault in DISK_FAILURES and kind == "send":
            self.plan(fault, 1)
            return
        if fault.endswith("_again") or fault == "fail_and_kill":  # the second blow lands in the recovery, or the wait
            self.plan("power" if "power" in fault else "kill", self.random.randrange(1, 25))
        if fault in DISK_FAILURES:
            self.disk_failed = True
            self._outage_ends = self.loop.time() + OUTAGE_S * (fault == "fail_for_good")
            raise OSError(errno.EIO, "Input/output error")
        if fault.startswith("power"):
            self.lose_power()
        elif fault.startswith("reboot"):
            self.reboot()
            if fault == "reboot_without_key":
                self.has_key = False
                self.loop.call_later(2 * DOWNTIME_S, self._give_key, context=Context())
        elif fault.startswith("clock"):
            self.clock_offset_s = JUMP_S if fault == "clock_ahead" else -JUMP_S
        elif fault == "restart":
            self.workers["loop"].spawn(self._restart_loop())
        elif fault == "restore_again":
            self._restore()
        elif fault == "guest":  # as when machines are restored: new guests that remember nothing
            self._kill_guests()
            self.guests = {uid: Guest(self) for uid in self.guests}
            self.workers["vm"].kill()
        elif fault == "proxy" and any(self.hosts.values()):  # alone, or with the worker that is at work
            self._kill_hosts()
            if self.random.random() < 0.5:
                process.kill()
        else:
            for victim in self.workers.values() if fault == "kill_all" else [process]:
                victim.kill()

    async def _restart_loop(self):
        await self._scheduler.pause(0.02)
        self.workers["loop"].kill()

    def _restore(self):
        """From a backup of this very moment."""
        self._kill_guests()
        for process in self.workers.values():
            process.kill()
        disk = Disk(self.medium)
        for id in session_ids(HOME, disk):
            if (state := Log(HOME, id, disk).state()).has_work:
                leave_note(disk, HOME, id, state.seq, self.now())
                self.restored[id] = state
        disk.remove(HOME.routines_due)
        files = routine_file.names(HOME, disk)
        for name in sorted({*files, *logged_names(HOME, disk)}):
            log = RoutineLog(HOME, name, disk)
            state = log.state()
            if name in files or state.has_runs:
                leave_note_in(disk, log.folder, state.seq, self.now())
                self.restored_routines[name] = state
        if self.transport:
            self.transport.restore(disk)

    def _kill_guests(self):
        self.lost_guest = True
        for guest in self.guests.values():
            guest.kill()
        self._kill_hosts()

    def _kill_hosts(self):
        for host in filter(None, list(self.hosts.values())):
            host.kill()

    def _serve(self, process):
        def spawn(work):
            task = process.spawn(work)
            task.add_done_callback(lambda _: task.cancelled() or not task.exception() or died(task.exception()))
            return task

        def died(error):
            if process.alive:
                self.loop.errors.append(error)

        if process.alive:
            disk = Disk(self.medium, lambda kind: self.point(process, kind))
            handlers = getattr(self, f"_{process.name}")(process, disk, spawn)
            send = self.network.listen(process, lambda address, frame: server.received(address, frame))
            server = Server(handlers, send, spawn)

    def now(self):
        now = EPOCH + self.clock_offset_s + self.loop.time()
        self.true_time[round(now, 3)] = self.loop.time()
        return now

    def _loop(self, process, disk, spawn):
        world = LoopWorld(
            home=HOME,
            disk=disk,
            models=Models(self, process),
            vm=self.network.peer(process, "vm"),
            memory=self.network.peer(process, "memory"),
            settings=lambda: self.settings,
            now=self.now,
            token=self.token,
            baseline=lambda home, settings, *_: Baseline("system", offered_tools(settings, has_skills=False)),
            spawn=spawn,
            day=DailySpending(HOME, disk, self.now),
            marks=Marks(HOME, disk),
            fit_image=fit_image,
            answer_faults=answer_faults,
            boot=str(self.boots),
            file_limit=lambda: 1024,
            surroundings=lambda home, settings, place, now: Surroundings(
                {"place": f"{place.workspace} {now // 86400}"}
            ),
            environ={},
            check_workspace=self._check_workspace,
            zone=lambda: "Europe/Berlin",
        )
        self._scheduler, handlers = service.start(world)
        return handlers

    def _check_workspace(self, workspace):
        if workspace in self.lost_workspaces:
            raise PerdureError("invalid_request", NO_WORKSPACE)

    def _transport(self, process, disk, spawn):
        self.transport.serve(process, disk, spawn)
        return {}

    def _vm(self, process, disk, spawn):
        machines = Machines(self, process)
        known = Jobs(HOME, disk, machines, spawn, self.now, list)
        known.recover()
        mcp = servers.Client(self, process)
        dispatcher = Dispatcher(machines, mcp, proxy.Client(self, process), known)

        async def release(request, caller):
            await dispatcher.release(request)
            return Ok()

        return {
            vm.Prepare: lambda request, caller: dispatcher.prepare(request),
            vm.Preview: lambda request, caller: dispatcher.preview(request),
            vm.Execute: lambda request, caller: dispatcher.execute(request, caller.hint),
            vm.Interrupt: lambda request, caller: dispatcher.interrupt(request),
            vm.Release: release,
            vm.ListTools: lambda request, caller: mcp.list_tools(request),
            vm.AwaitLogin: lambda request, caller: mcp.await_login(request),
            vm.Retire: _ok,
            vm.Dismiss: _ok,
            jobs.LookAtJob: lambda request, caller: known.look(request),
            jobs.AwaitJob: lambda request, caller: known.wait(request),
            jobs.ListJobs: lambda request, caller: known.list_jobs(request),
            **self.workspaces.handlers(process),
        }

    def _memory(self, process, disk, spawn):
        tools = MemoryTools(HOME, disk, lambda: self.settings, FactStore(HOME, disk, self.now), None)

        def updated(request, caller):
            self.updates.add((request.session, request.turn))
            return _ok(request, caller)

        async def ended(request, caller):
            self.traced.add((request.session, request.turn))
            await asyncio.sleep(self.random.choice((0, 0.2, 1)))  # as the collector is slow
            return Ok()

        return {
            memory.Consult: lambda request, caller: tools.run(request.call),
            memory.SessionUpdated: updated,
            memory.TurnEnded: ended,
        }


async def _ok(request, caller):
    await asyncio.sleep(0)
    return Ok()
