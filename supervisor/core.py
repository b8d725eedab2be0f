"""The supervisor: one single-threaded loop that keeps the family alive and answers the command line."""

import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from ..protocol import locks, system
from ..protocol.errors import PerdureError, Problem
from ..protocol.paths import WORKERS, Home, socket_address
from ..protocol.settings import Settings, config
from ..protocol.store import last_start
from ..protocol.store.disk import LocalDisk
from ..protocol.store.process_log import Line
from ..protocol.wire import control
from . import file_watch
from .children import Family
from .log_writer import Collector
from .orphans import end_everything
from .pipes import Pipes
from .systemd import Notifier

OVERSLEPT_S = 1.0
IDLE_CHECKS = 10  # in each `supervisor.idle_s`


class Supervisor:
    """Its process must hold the home's supervisor lock. Settings come from config.toml and its own environment."""

    def __init__(
        self, home: Home, mode: control.Mode, *, reload: bool = False, echo: Callable[[Line], None] | None = None
    ) -> None:
        self._home, self._mode, self._reload = home, mode, reload
        self._settings = config.load(home, os.environ)
        self._complaint = ""  # about config.toml as it now stands
        self._since, self._used = time.time(), time.monotonic()
        self._notifier, self._pipes = Notifier(), Pipes()
        self._collector = Collector(home, self._settings, echo)
        self._family = Family(home, self._pipes, self._collector, self._settings)
        self._listener = self._listen()
        self._watching = False
        last_start.save(home, mode, os.environ)

    def run(self) -> None:
        """Returns after a deliberate stop, with no process left."""
        system.adopt_orphans()
        self._take_signals()
        self._collector.say("info", f"starting in {self._home.root} ({self._mode})")
        self._apply(self._settings)
        try:
            while self._turn():
                pass
        except Exception as error:
            import traceback

            self._collector.say("critical", "".join(traceback.format_exception(error)))
            raise
        end_everything(self._home)
        self._collector.say("info", "stopped")
        self._collector.flush()

    def _turn(self) -> bool:
        times = [self._family.tend(), self._check_use(), self._collector.flush_at]
        if self._family.leaving and not any(child.alive for child in self._family):
            return False
        ready = all(self._family.workers[name].state == "running" for name in WORKERS)
        self._notifier.tend(ready=ready)
        if not self._watching and any(child.state == "running" for child in self._family.workers.values()):
            self._watching = True
            self._pipes.open(file_watch.watch(self._home, source=self._reload), self._changed)
        due = min(at for at in (*times, self._notifier.due) if at is not None)
        self._pipes.wait(max(0.0, due - (before := time.monotonic())))
        now = time.monotonic()
        if now > max(due, before) + OVERSLEPT_S:
            self._family.excuse(now - before)
        if self._collector.flush_at is not None and self._collector.flush_at <= now:
            self._collector.flush()
        return True

    def _listen(self) -> socket.socket:
        path = self._home.socket("supervisor")
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(socket_address(path))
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
                if self._mode == "on_demand" and not self._family.leaving:
                    self._mode = "up"
                    last_start.save(self._home, self._mode, os.environ)
            case control.Down(if_unused):
                if not if_unused or self._claim_unused():
                    self._leave("asked to")
            case control.Restart(worker) if worker is None or worker in self._family.workers:
                self._restart(worker)
            case control.Restart(worker):
                hint = f"The workers are {', '.join(self._family.workers)}."
                return control.Refusal(Problem("invalid_request", f"There is no worker {worker!r}.", hint))
            case _:
                hint = "After an upgrade, run `perdure down` and start again."
                return control.Refusal(Problem("unknown_message", "The supervisor does not know this request.", hint))
        family, now = self._family, time.monotonic()
        workers = [child.status(now) for child in family.workers.values()]
        fingerprint = config.fingerprint(self._settings)
        return control.Status(
            os.getpid(), self._mode, self._since, family.leaving, family.zygote.pid, workers, fingerprint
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
            self._collector.say("warning", "cannot watch files; config.toml is read when a client connects")
        else:
            self._read_config()

    def _read_config(self) -> None:
        try:
            settings = config.load(self._home, os.environ)
        except PerdureError as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                self._collector.say("error", f"ignoring the edit of config.toml: {error} {error.problem.hint}")
            return
        self._complaint = ""
        if settings != self._settings:
            changed = config.differences(settings, config.fingerprint(self._settings))
            self._collector.say("info", f"applying config.toml: {', '.join(changed)}")
        self._apply(settings)

    def _apply(self, settings: Settings) -> None:
        self._settings, command = settings, list[str]()
        if settings.model.provider == "local":
            from .ops import local

            path = self._home.socket("model")
            if local.is_ready(settings):
                command, settings = local.command(settings, path.name)
            settings = replace(settings, model=replace(settings.model, base_url=f"unix://{path}" if command else ""))
        self._collector.configure(settings)
        self._family.configure(settings, command)

    def _restart(self, worker: str | None) -> None:
        self._collector.say("info", f"restarting {worker or 'the workers'}")
        self._read_config()
        if worker != "model":
            self._family.stop(self._family.zygote)  # its successor imports the code as it is now
        for name in [worker] if worker else WORKERS:
            self._family.stop(self._family.workers[name], control.DRAIN_S)

    def _leave(self, why: str) -> None:
        if not self._family.leaving:
            self._collector.say("info", f"stopping: {why}")
            self._notifier.send("STOPPING=1")
            last_start.forget(self._home)
            self._family.leaving = True
            for child in self._family:
                self._family.stop(child)

    def _check_use(self) -> float | None:
        """Leave if unused for long enough, and return when to look again."""
        if self._mode != "on_demand" or self._family.leaving:
            return None
        now, idle_s = time.monotonic(), self._settings.supervisor.idle_s
        if self._in_use():
            self._used = now
        elif now >= self._used + idle_s and self._claim_unused():
            self._leave(f"unused for {idle_s:g} s")
        return now + idle_s / IDLE_CHECKS

    def _in_use(self) -> bool:
        open_turns = LocalDisk().names(self._home.open_turns)
        return bool(self._settings.http.port or open_turns) or locks.holder(self._home.lock("clients")) is not None

    def _claim_unused(self) -> bool:
        """Clients share a lock. With it in hand, one that arrives now waits and then starts a stack of its own."""
        if self._family.leaving or self._mode != "on_demand" or self._in_use():
            return False
        return locks.take(self._home.lock("clients")) is not None
