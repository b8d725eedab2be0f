"""A stack as its operator sees it: also start it for good, restart it, stop it, and fetch the local model."""

import os
import signal
import time
from contextlib import suppress

from ...protocol import locks
from ...protocol.client.stack import POLL_S, Confirm, Say, Stack, Terms
from ...protocol.errors import PerdureError
from ...protocol.paths import WORKERS
from ...protocol.store import last_start, supervisor_note
from ...protocol.wire import control
from ...protocol.wire.control import Status

STOP_S = 10.0


class ManagedStack(Stack):
    def up(self, say: Say, confirm: Confirm, *, reload: bool = False) -> Status:
        self.home.create()
        self._make_way(say, confirm)
        if self.supervisor() is None:
            self._drop_saved_if_free()
        elif reload:
            say("The stack is already up; `perdure down` first if it was started without --reload.")
        status = self._start("up", [*WORKERS, "model"], reload=reload)
        self._differences(status, say)
        return control.ask(self.home, control.Stay()) or status

    def take_over(self, say: Say, confirm: Confirm) -> dict[str, str]:
        """Make this process the supervisor's, and return the environment that it is to run in."""
        self.home.create()
        self._require_variables(None)
        self._prepare_model(say, confirm)
        deadline = time.monotonic() + STOP_S
        while locks.take(self.home.lock("supervisor")) is None:  # again, where a standby has been quicker
            status = self.status()
            if time.monotonic() > deadline or (status and not self._gives_way(status)):
                raise PerdureError(
                    "stack_up", f"A stack is already running in {self.home.root}.", "Run `perdure down`."
                )
            if status and (pid := self._pid_to_signal()):
                supervisor_note.explain(self.home, pid, "gave_way")
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)  # the one stop that leaves its clients and machines waiting
                _wait_until_gone(pid)
            else:
                time.sleep(POLL_S)
        self._drop_saved_if_free()
        crashed = last_start.load(self.home)
        return self._stack_environment(crashed.restore(self.environ) if crashed else self.environ)

    def restart(self, worker: str | None) -> Status:
        if control.ask(self.home, control.Restart(worker)) is None:
            raise PerdureError("stack_down", "The stack is not running.", "Start it with `perdure up`.")
        return self._start("up", [worker] if worker else WORKERS)

    def down(self) -> bool:
        """Returns once no process is left, and whether a supervisor was running."""
        from ..orphans import end_everything

        running = self._pid_to_signal() is not None
        last_start.forget(self.home)
        while (pid := self._pid_to_signal()) is not None:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
                if not _wait_until_gone(pid):
                    supervisor_note.explain(self.home, pid, "hung")
                    os.kill(pid, signal.SIGKILL)
                    _wait_until_gone(pid)
            last_start.forget(self.home)  # which one that was only just starting has written again
        end_everything(self.home)
        return running

    def _gives_way(self, status: Status) -> bool:
        started = last_start.load(self.home)
        return status.mode == "on_demand" or (started is not None and started.stands_in)

    def _pid_to_signal(self) -> int | None:
        if (pid := self.supervisor()) == 0:
            message = f"The stack in {self.home.root} runs outside this container."
            raise PerdureError("stack_up", message, "Stop it where it runs.")
        return pid

    def _prepare_model(self, say: Say, confirm: Confirm) -> None:
        if self.settings.model.provider == "local" and not self._in_use():
            from . import local

            if not local.is_ready(self.settings):
                local.prepare(self.settings, confirm, say)


def _wait_until_gone(pid: int) -> bool:
    import psutil

    deadline = time.monotonic() + STOP_S
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
            if time.monotonic() > deadline:
                return False
            time.sleep(POLL_S)
    return True


class CommandStack(ManagedStack):
    """A command starts the stack and compares settings once. So it never undoes a `perdure down` that comes later."""

    _terms: Terms | None = None
    _status: Status | None = None

    def attach(self, say: Say, confirm: Confirm = lambda question: False, worker: str = "loop") -> Terms:
        if self._terms is None:
            self._status = None  # making way may stop the stack that was connected to
            self._terms = super().attach(say, confirm, worker)
        return self._terms

    def connect(self, *workers: str) -> Status:
        self._status = self._status or super().connect(*workers)
        return self._status
