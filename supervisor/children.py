"""The supervisor's children: starting them, hearing from them, and seeing them die."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from ..protocol import system
from ..protocol.messages.remarks import Fields, Remark
from ..protocol.paths import Home
from ..protocol.settings import Settings
from ..protocol.wire import control
from . import endings
from .child import START_S, Child
from .endings import NOT_STARTED
from .log_writer import LogWriter
from .orphans import reap_orphans
from .pipes import Pipe, Pipes

DUMP_S = 0.2  # for a hung worker to write where it is
LEAVE_S = 3.0  # for a worker to exit, after any time to drain
REAP_S = 0.05  # leftovers are looked for once the replacement has had the processor


class Children:
    def __init__(self, home: Home, pipes: Pipes, log: LogWriter, settings: Settings, forked: Iterable[str]) -> None:
        self.zygote = Child("zygote")
        self.workers = {name: Child(name, forked=True) for name in forked}
        self.leaving = False
        self._home = home
        self._pipes = pipes
        self._log = log
        self._settings = settings
        self._channels: dict[Child, Pipe] = {}
        self._outputs: dict[Child, Pipe] = {}
        self._programs: dict[int, subprocess.Popen[bytes]] = {}
        self._reap_at: float | None = 0.0  # an earlier supervisor may have left some

    def __iter__(self) -> Iterator[Child]:
        return iter((self.zygote, *self.workers.values()))

    def configure(self, settings: Settings, programs: dict[str, list[str]]) -> None:
        """Forked workers take new settings as they run. A program starts again if its command has changed."""
        for name in programs:
            self.workers.setdefault(name, Child(name, pings=False))
        for child in self.workers.values():
            if child.forked and settings != self._settings:
                self._send(child, control.Apply(settings))
            elif child.command != programs.get(child.name):
                child.command = programs.get(child.name)
                self.stop(child)
        self._settings = settings

    def stop(self, child: Child, drain_s: float = 0.0) -> None:
        """It is replaced, unless the supervisor is `leaving`."""
        running = child.state == "running"
        child.stop(time.monotonic(), drain_s + LEAVE_S)
        if child.forked and running:
            self._send(child, control.Stop(drain_s))
            self._signal(child, signal.SIGCONT)
        elif child.alive:
            self._kill(child)

    def run_due(self) -> float:
        """Do what is due, and return the time at which there will be more."""
        self._reap()
        now = time.monotonic()
        hang_s = self._settings.supervisor.hang_s
        self.workers = {name: one for name, one in self.workers.items() if one.forked or one.command or one.alive}
        for child in self:
            if child.kill_at is not None and child.kill_at <= now:
                if child.state == "stopping" and child.forked:
                    child.killed_for = child.killed_for or "it did not stop in time"
                self._kill(child)
            elif (hung_at := child.hung_at(hang_s)) is not None and hung_at <= now:
                self._log.say("error", f"{child.name} (pid {child.pid}) is silent; killing it")
                child.killed_for = f"it hung for {now - child.heard:.0f} s"
                self._signal(child, signal.SIGUSR1)
                child.kill_at = now + DUMP_S
            if (due := self._due(child)) is not None and due <= now:
                self._start(child)
        if self._reap_at is not None and self._reap_at <= now:
            self._reap_at = None
            reap_orphans(self._home, [os.getpid(), *(child.pid for child in self)])
        times = [at for child in self for at in (child.kill_at, child.hung_at(hang_s), self._due(child))]
        return min((at for at in (*times, self._reap_at) if at is not None), default=now + hang_s)

    def extend_deadlines(self, pause_s: float) -> None:
        """The supervisor itself was stopped for this long, so nobody's silence means anything."""
        for child in self:
            child.heard += pause_s

    def _due(self, child: Child) -> float | None:
        needs_zygote = child.forked and self.zygote.state != "running"
        return None if self.leaving or needs_zygote else child.due

    def _start(self, child: Child) -> None:
        child.start(time.monotonic())
        ours, theirs = socket.socketpair()
        output, their_output = os.pipe()
        self._outputs[child] = self._pipes.open_output(output, partial(self._printed, child))
        self._channels[child] = self._pipes.open(
            ours.detach(), partial(self._heard, child), partial(self._disconnected, child)
        )
        try:
            if child is self.zygote:
                child.pings = True
                zygote = [f"{__package__}.zygote", str(self._home.root), str(os.getpid()), str(theirs.fileno())]
                self._run(child, [sys.executable, "-Pum", *zygote], their_output, theirs.fileno())
            elif child.forked:
                self._send(child, control.Apply(self._settings))
                self._fork(child.name, theirs.fileno(), their_output)
            elif child.command:
                self._home.socket(child.name).unlink(missing_ok=True)  # or it could not bind
                self._run(child, child.command, their_output)
                child.hear(time.monotonic())
        except OSError as error:
            self._exited(child, f"{NOT_STARTED}: {error}")
        finally:
            theirs.close()
            os.close(their_output)

    def _run(self, child: Child, command: list[str], output: int, *keep: int) -> None:
        program = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=keep,
            cwd=self._home.run,
            process_group=0,  # so that a terminal's Ctrl-C reaches the supervisor alone
            preexec_fn=system.die_with_parent,
        )
        child.pid = program.pid
        self._programs[program.pid] = program

    def _fork(self, role: str, *fds: int) -> None:
        with socket.socket(fileno=os.dup(self._channels[self.zygote].fd)) as requests:
            socket.send_fds(requests, [role.encode().ljust(control.ROLE_BYTES)], fds)

    def _send(self, child: Child, message: control.Control) -> None:
        if child in self._channels:
            self._channels[child].send(control.encode(message))

    def _printed(self, child: Child, line: bytes) -> None:
        self._log.collect(child.name, child.pid or 0, line)

    def _heard(self, child: Child, line: bytes) -> None:
        match control.decode(line):
            case control.Born(pid):
                child.pid = pid
            case control.Ping():
                if child.state == "starting" and child is not self.zygote:
                    fields: Fields = {"worker": child.name, "pid": child.pid}
                    text = f"{child.name} is ready (pid {child.pid})"
                    self._log.tell(Remark("info", text, event="worker_ready", fields=fields))
                child.hear(time.monotonic())
                child.pings = child is not self.zygote  # a hung zygote shows as a worker that is never born
            case _:
                pass  # from a version that knows more

    def _disconnected(self, child: Child) -> None:
        """The control socket closed. For an adopted child, the exit status that follows says more."""
        if child.forked and (child.pid is None or not system.LINUX):
            self._exited(child, NOT_STARTED if child.pid is None else "gone")

    def _kill(self, child: Child) -> None:
        child.kill_at = time.monotonic() + START_S  # in case the kernel cannot end it yet
        if child in self._channels:
            self._channels[child].pump()
        # A worker with no pid is still in the zygote's hands, or in those of the process between the two.
        if child.pid is None and child.alive:
            if self.zygote.alive:
                self.zygote.killed_for = f"it had not started {child.name}"
            self._signal(self.zygote, signal.SIGKILL)
            self._exited(child, NOT_STARTED)
        self._signal(child, signal.SIGKILL)

    def _signal(self, child: Child, number: int) -> None:
        if child.pid is not None:
            with suppress(ProcessLookupError):
                os.kill(child.pid, number)

    def _reap(self) -> None:
        """Also reaps every orphan that was adopted, as process 1 must."""
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = found[0], os.waitstatus_to_exitcode(found[1])
                if program := self._programs.pop(pid, None):
                    program.returncode = code
                for channel in list(self._channels.values()):
                    channel.pump()  # it may have been born and have died since the last look
                for child in [child for child in self if child.pid == pid]:
                    self._exited(child, endings.describe_exit(code))

    def _exited(self, child: Child, how: str) -> None:
        self._channels.pop(child).close()
        self._outputs.pop(child).pump()  # it stays open for as long as anything still writes to it
        asked = child.state == "stopping"
        pid = child.pid
        now = time.monotonic()
        ending = endings.explain(
            how,
            asked=asked,
            killed_for=child.killed_for,
            takes_sigterm=child.forked,
            last_words=self._log.last_words(child.name, pid),
        )
        child.exited(now, ending)
        self._reap_at = now + REAP_S
        self._log.tell(endings.of_worker(child.name, pid, ending, None if asked else (child.due or now) - now))
