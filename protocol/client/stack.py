"""A stack as its clients see it: find it, start it if need be, and bring it back if it crashes."""

import os
import socket
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from .. import locks, system
from ..errors import PerdureError, Problem
from ..paths import Home, socket_address
from ..settings import Approval, Backend, Settings, config
from ..store import last_start, process_log
from ..store.disk import has_entries
from ..wire import control
from ..wire.control import Mode, Status, WorkerStatus

PATIENCE_S = 60.0  # for a worker to answer, or for a service manager to start the stack
SAME_WAIT_S = 10.0  # after a longer pause between two calls of `tend`, a client waits for something else
STANDBY_S = 3.0  # what is left of a crashed stack has its keys, so it gets this long to bring it back
LOAD_S = 30.0
HEALTH_S = 0.2
POLL_S = 0.01
GIVE_UP_FAILURES = 3
LAST_LINES = 12

Say = Callable[[str], None]
Confirm = Callable[[str], bool]


class Terms(NamedTuple):
    """A client's own settings, where they differ from the stack's. The loop keeps whichever is stricter."""

    approval: Approval | None = None
    backend: Backend | None = None
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class Stack:
    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self.home = home
        self.environ = environ
        self._presence: int | None = None
        self._unheard_since: float | None = None
        self._tended_at = 0.0

    @cached_property
    def settings(self) -> Settings:
        """This client's, which need not be the running stack's."""
        return config.load(self.home, self.environ)

    def reread_settings(self) -> None:
        vars(self).pop("settings", None)

    def status(self) -> Status | None:
        return control.ask(self.home, control.Inspect())

    def supervisor(self) -> int | None:
        """Its pid, or None. It is 0 for one in a pid namespace that this process cannot see."""
        return locks.holder(self.home.lock("supervisor"))

    def connect(self, *workers: str) -> Status:
        """Start the stack if need be, and count as its client until `leave`, or the end of this process."""
        self._arrive()
        status = self.status()
        return status if status and not status.leaving else self._start("on_demand", workers or ["loop"])

    def reach(self, worker: str) -> None:
        """`connect`, for a client that needs only the worker, and can do without an answer from the supervisor."""
        with self._despite_a_frozen_supervisor(worker):
            self.connect(worker)

    def leave(self) -> None:
        """Stop counting as a client."""
        if self._presence is not None:
            os.close(self._presence)
        self._presence = None

    def attach(self, say: Say, confirm: Confirm = lambda question: False, worker: str = "loop") -> Terms:
        """`connect`, for a client that will run turns and so cares whose settings hold."""
        crashed = last_start.load(self.home) if self.supervisor() is None else None
        if crashed and crashed.mode == "on_demand" and self._presence is None:
            self._drop_saved_if_free()
        different = ["tools.approval", "machine.backend", "tools.deny", "tools.ask"]  # unless the supervisor answers
        with self._despite_a_frozen_supervisor(worker):
            self._make_way(say, confirm)
            different = self._differences(self.connect(worker, "model"), say)
        return Terms(
            self.settings.tools.approval if "tools.approval" in different else None,
            self.settings.machine.backend if "machine.backend" in different else None,
            self.settings.tools.deny if "tools.deny" in different else (),
            self.settings.tools.ask if "tools.ask" in different else (),
        )

    def tend(self, connected: bool) -> None:
        """For `Client`: bring a crashed stack back, and give up on one that was stopped or stays silent."""
        if connected:
            self._unheard_since = None
            return
        now = time.monotonic()
        if self._unheard_since is None or now > self._tended_at + SAME_WAIT_S:
            self._unheard_since = now
        self._tended_at = now
        if now > self._unheard_since + PATIENCE_S:
            self._unheard_since = None
            message = f"The stack in {self.home.root} has not answered for {PATIENCE_S:g} s."
            raise PerdureError("stack_stuck", message, "See `perdure status` and `perdure logs`. Open turns are kept.")
        if self.supervisor() is not None:
            return
        if (crashed := last_start.load(self.home)) is None:
            self._unheard_since = None
            hint = "An open turn goes on at the next start; `perdure attach` joins it."
            raise PerdureError("stack_down", "The stack was stopped by `perdure down`.", hint)
        if crashed.mode != "service" and not self._leaves_it_to_standby(self._unheard_since):
            self.revive(crashed)

    def revive(self, crashed: last_start.Saved) -> None:
        """Start a supervisor as the last one was started, unless `perdure down` comes first."""
        self._spawn(crashed.mode, crashed.restore(self.environ), revive=True)

    def _arrive(self) -> None:
        self.home.create()
        if self._presence is None:
            self._presence = locks.take(self.home.lock("clients"), shared=True, wait=True)

    @contextmanager
    def _despite_a_frozen_supervisor(self, worker: str) -> Iterator[None]:
        """It carries no traffic, so a worker that is running serves without it."""
        try:
            yield
        except control.Frozen:
            if locks.holder(self.home.lock(worker)) is None:
                raise
            self._arrive()

    def _leaves_it_to_standby(self, since: float) -> bool:
        return time.monotonic() < since + STANDBY_S and locks.holder(self.home.lock("standby")) is not None

    def _make_way(self, say: Say, confirm: Confirm) -> None:
        """Stop an unused on-demand stack whose settings are not this client's, and see to a local model."""
        status = self.status()
        self._require_variables(status)
        if status and self._differences(status):
            if status.mode == "on_demand" and not any(one.filled.problem for one in self.settings.mcp.values()):
                self._prepare_model(say, confirm)
                control.ask(self.home, control.Down(if_unused=True))
        else:
            self._prepare_model(say, confirm)

    def _require_variables(self, status: Status | None) -> None:
        """Those that MCP servers name. The open turns of a crashed stack go on without them, if they have to."""
        if status and not status.leaving:
            config.require_variables(self.settings, status.fingerprint)
        elif not self._in_use():
            config.require_variables(self.settings)

    def _prepare_model(self, say: Say, confirm: Confirm) -> None:
        """Only the command line downloads a local model, since it can ask first."""

    def _in_use(self) -> bool:
        """Whether there are open turns, whose settings will hold whatever this client's are."""
        return last_start.load(self.home) is not None and has_entries(self.home.open_turns)

    def _drop_saved_if_free(self) -> None:
        """Whoever starts the stack means their own settings, unless a turn or a client is left from the last one."""
        if not self._in_use() and locks.holder(self.home.lock("clients")) is None:
            last_start.forget(self.home)

    def _differences(self, status: Status, say: Say | None = None) -> list[str]:
        different = config.differences(self.settings, status.fingerprint)
        if different and say:
            say(f"The running stack keeps its own {', '.join(different)}. `perdure down` lets it start with yours.")
        return different

    def _start(self, mode: Mode, workers: Collection[str], *, reload: bool = False) -> Status:
        """Returns once these workers are ready, under whichever supervisor won the lock."""
        began = time.monotonic()
        while time.monotonic() < began + PATIENCE_S:
            if self.supervisor() is None:
                crashed = last_start.load(self.home)
                if crashed is None:
                    self._spawn(mode, self.environ, reload=reload)
                elif mode == "up":
                    self._spawn(mode, crashed.restore(self.environ), reload=reload)
                elif crashed.mode != "service" and not self._leaves_it_to_standby(began):
                    self.revive(crashed)
            if (status := self.status()) and not status.leaving:
                waiting = [worker for worker in status.workers if worker.name in workers and not self._is_ready(worker)]
                if not waiting:
                    return status
                if failing := [worker for worker in waiting if worker.failures >= GIVE_UP_FAILURES]:
                    raise self._failure(failing[0])
            time.sleep(POLL_S)
        hint = "See `perdure logs`. If a service manager should start it and will not, run `perdure up`."
        raise PerdureError("stack_stuck", f"The stack in {self.home.root} did not start in {PATIENCE_S:g} s.", hint)

    def _is_ready(self, worker: WorkerStatus) -> bool:
        """The model server has no way to tell the supervisor. Past LOAD_S, the loop waits for it instead."""
        if worker.name != "model" or worker.state != "running":
            return worker.state == "running"
        return is_loaded(self.home.socket("model")) or time.time() > (worker.since or 0) + LOAD_S

    def _spawn(self, mode: Mode, environ: Mapping[str, str], *, reload: bool = False, revive: bool = False) -> None:
        import subprocess

        config.load(self.home, environ)  # a mistake is reported without a process started
        command = [sys.executable, "-Pm", "perdure.supervisor", str(self.home.root), mode]
        command += ["--reload"] * reload + ["--revive"] * revive
        complaint = subprocess.run(
            command,
            env=self._stack_environment(environ),
            cwd=self.home.run,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,  # some harnesses kill their agent's whole process group
        ).stderr
        if complaint.startswith(b"{"):
            raise PerdureError.of(msgspec.json.decode(complaint, type=Problem))
        if b"Traceback" in complaint:
            reason = complaint.decode(errors="replace").strip().splitlines()[-1]
            raise PerdureError("stack_failed", f"The supervisor did not start: {reason}", "Run `perdure doctor`.")

    def _stack_environment(self, environ: Mapping[str, str]) -> dict[str, str]:
        unmarked = {name: value for name, value in environ.items() if name not in (system.OWNER, system.GUEST)}
        settings = {name: value for name, (value, _) in config.variables(environ).items()}
        return unmarked | settings | {"PERDURE_HOME": str(self.home.root)}

    def _failure(self, worker: WorkerStatus) -> PerdureError:
        lines = process_log.read(self.home, lambda line: line.worker == worker.name, LAST_LINES)
        words = "\n".join(dict.fromkeys(line.text for line in lines))
        message = f"The {worker.name} worker does not start ({worker.last_exit}). Its last lines:\n{words}"
        return PerdureError("stack_failed", message, "The supervisor keeps trying; `perdure down` stops it.")


def is_loaded(path: Path) -> bool:
    """Until llama-server has loaded its model, it refuses connections or answers everything with 503."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        server.settimeout(HEALTH_S)
        server.connect(socket_address(path))
        server.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
        return server.recv(4096).startswith(b"HTTP/1.1 200")
    return False
