"""The supervisor: one single-threaded loop that keeps its children alive and answers the command line."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from ..protocol import locks, system
from ..protocol.errors import PerdureError, Problem, unwritable_home
from ..protocol.paths import Home, socket_address
from ..protocol.settings import Settings, config
from ..protocol.store import last_start, supervisor_note
from ..protocol.store.process_log import Line
from ..protocol.wire import control
from . import endings, file_watch, workload
from .children import Children
from .log_writer import LogWriter
from .orphans import end_everything, end_stray_workers
from .pipes import Pipes
from .systemd import Notifier

OVERSLEPT_S = 1.0
IDLE_CHECKS = 10  # in each `supervisor.idle_s`


class Supervisor:
    """Its process must hold the home's supervisor lock. Settings come from config.toml and its own environment."""

    def __init__(
        self,
        home: Home,
        mode: control.Mode,
        *,
        reload: bool = False,
        echo: Callable[[Line], None] | None = None,
        stands_in: bool = False,
    ) -> None:
        self._home = home
        self._mode = mode
        self._reload = reload
        self._settings = config.load(home, os.environ)
        self._complaint = ""  # about config.toml as it now stands
        self._since = time.time()
        self._used = time.monotonic()
        self._notifier = Notifier()
        self._pipes = Pipes()
        self._log = LogWriter(home, self._settings, echo)
        self._children = Children(home, self._pipes, self._log, self._settings, workload.FORKED)
        self._listener = self._listen()
        self._watching = False
        self._predecessor = supervisor_note.begin(home)
        if self._predecessor is None and last_start.load(home):  # it was of a release that left no note
            self._predecessor = supervisor_note.Ending(None, "killed")
        last_start.save(home, mode, os.environ, stands_in=stands_in)

    def run(self) -> None:
        """Returns after a deliberate stop, with no process left."""
        system.adopt_orphans()
        self._take_signals()
        self._children.run_due()  # starts the zygote, whose imports are most of a cold start
        if self._predecessor:
            self._log.tell(endings.of_supervisor(self._predecessor))
        self._log.say("info", f"starting in {self._home.root} ({self._mode}, pid {os.getpid()})")
        try:
            end_stray_workers(self._home)
            self._apply(self._settings)
            while self._run_once():
                pass
        except Exception as error:
            import traceback

            self._log.say("critical", "".join(traceback.format_exception(error)))
            supervisor_note.explain(self._home, os.getpid(), "crashed")
            raise
        end_everything(self._home)
        supervisor_note.end(self._home)
        self._log.say("info", "stopped")
        self._log.flush()

    def _run_once(self) -> bool:
        times = [self._children.run_due(), self._check_use(), self._log.flush_at]
        if self._children.leaving and not any(child.alive for child in self._children):
            return False
        ready = all(child.state == "running" for child in self._children if child.forked)
        self._notifier.run_due(ready=ready)
        if not self._watching and any(child.state == "running" for child in self._children.workers.values()):
            self._watching = True
            self._pipes.open(file_watch.watch(self._home, source=self._reload), self._changed)
        due = min(at for at in (*times, self._notifier.due) if at is not None)
        before = time.monotonic()
        self._pipes.wait(max(0.0, due - before))
        now = time.monotonic()
        if now > max(due, before) + OVERSLEPT_S:
            self._children.extend_deadlines(now - before)
        if self._log.flush_at is not None and self._log.flush_at <= now:
            self._log.flush()
        return True

    def _listen(self) -> socket.socket:
        path = self._home.socket("supervisor")
        listener = socket.socket(socket.AF_UNIX)
        try:
            path.unlink(missing_ok=True)
            listener.bind(socket_address(path))
        except OSError as error:
            raise unwritable_home(path, error) from error
        listener.listen(1024)
        listener.setblocking(False)
        self._pipes.watch(listener.fileno(), self._accept)
        return listener

    def _accept(self) -> None:
        with suppress(OSError):
            fd = self._listener.accept()[0].detach()
            pipe = self._pipes.open(fd, lambda line: pipe.send(control.encode(self._answer(control.decode(line)))))

    def _answer(self, request: control.AnyControl | None) -> control.Control:
        match request:
            case control.Inspect():
                self._read_config()
            case control.Stay():
                if self._mode == "on_demand" and not self._children.leaving:
                    self._mode = "up"
                    last_start.save(self._home, self._mode, os.environ)
            case control.Down(if_unused):
                if not if_unused or self._claim_unused():
                    self._leave("asked to")
            case control.Restart(worker) if worker is None or worker in self._children.workers:
                self._restart(worker)
            case control.Restart(worker):
                hint = f"The workers are {', '.join(self._children.workers)}."
                return control.Refusal(Problem("invalid_request", f"There is no worker {worker!r}.", hint))
            case _:
                hint = "After an upgrade, run `perdure down` and start again."
                return control.Refusal(Problem("unknown_message", "The supervisor does not know this request.", hint))
        children = self._children
        now = time.monotonic()
        workers = [child.status(now, self._settings.supervisor.hang_s) for child in children.workers.values()]
        fingerprint = config.fingerprint(self._settings)
        return control.Status(
            os.getpid(), self._mode, self._since, children.leaving, children.zygote.pid, workers, fingerprint
        )

    def _take_signals(self) -> None:
        """A handler does nothing: the interpreter writes the signal's number to a pipe, which the loop reads."""
        numbers, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

        def read() -> None:
            for number in set(os.read(numbers, 4096)):
                if number in (signal.SIGTERM, signal.SIGINT):
                    self._leave(signal.Signals(number).name)
                elif number == signal.SIGHUP:
                    self._read_config()

        self._pipes.watch(numbers, read)

    def _changed(self, what: bytes) -> None:
        if what == file_watch.SOURCE:
            self._restart(None)
        elif what == file_watch.BLIND:
            self._log.say("warning", "cannot watch files; config.toml is read when a client connects")
        else:
            self._read_config()

    def _read_config(self) -> None:
        try:
            settings = config.load(self._home, os.environ)
        except PerdureError as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                self._log.say("error", f"ignoring the edit of config.toml: {error} {error.problem.hint}")
            return
        self._complaint = ""
        if settings != self._settings:
            changed = config.differences(settings, config.fingerprint(self._settings))
            self._log.say("info", f"applying config.toml: {', '.join(changed)}")
        self._apply(settings)

    def _apply(self, settings: Settings) -> None:
        self._settings = settings
        programs, for_workers = workload.programs(self._home, settings)
        self._log.configure(for_workers)
        self._children.configure(for_workers, programs)

    def _restart(self, worker: str | None) -> None:
        self._log.say("info", f"restarting {worker or 'the workers'}")
        self._read_config()
        chosen = [child for child in self._children if (child.name == worker if worker else child.forked)]
        if any(child.forked for child in chosen):
            self._children.stop(self._children.zygote)  # its successor imports the code as it is now
        for child in chosen:
            self._children.stop(child, control.DRAIN_S)

    def _leave(self, why: str) -> None:
        if not self._children.leaving:
            self._log.say("info", f"stopping: {why}")
            self._notifier.send("STOPPING=1")
            last_start.forget(self._home)
            self._children.leaving = True
            for child in self._children:
                self._children.stop(child)

    def _check_use(self) -> float | None:
        """Leave if unused for long enough, and return when to look again."""
        if self._mode != "on_demand" or self._children.leaving:
            return None
        now = time.monotonic()
        idle_s = self._settings.supervisor.idle_s
        if workload.is_in_use(self._home, self._settings):
            self._used = now
        elif now >= self._used + idle_s and self._claim_unused():
            self._leave(f"unused for {idle_s:g} s")
        return now + idle_s / IDLE_CHECKS

    def _claim_unused(self) -> bool:
        """Clients share a lock. With it in hand, one that arrives now waits and then starts a stack of its own."""
        if self._children.leaving or self._mode != "on_demand" or workload.is_in_use(self._home, self._settings):
            return False
        return locks.take(self._home.lock("clients")) is not None
