"""One supervised process and the policy for it: when it counts as hung, and when it is started again."""

import time
from dataclasses import dataclass
from typing import Literal

from ..protocol.wire.control import WorkerStatus
from .endings import Ending

START_S = 10.0  # to become ready, at least
FIRST_DELAY_S = 0.02
MAX_DELAY_S = 5.0
# A life this long ends a run of failures. SIGKILL is somebody else's doing, so it takes less to be forgiven.
STEADY_S = 10.0
STEADY_IF_KILLED_S = 0.2


@dataclass(eq=False)
class Child:
    """Times are monotonic, and passed in."""

    name: str
    forked: bool = False  # from the zygote. It then pings, and takes settings and stops on its control socket
    command: list[str] | None = None  # of a program of its own; None once that is no longer wanted
    pings: bool = True
    state: Literal["starting", "running", "stopping", "failing", "stopped"] = "stopped"
    pid: int | None = None
    due: float | None = 0.0  # when to start it
    kill_at: float | None = None
    started: float = 0.0
    heard: float = 0.0
    restarts: int = 0
    failures: int = 0
    killed_for: str = ""  # why the supervisor is killing it
    ending: Ending | None = None  # the last
    died: float | None = None
    recovery_s: float | None = None

    @property
    def alive(self) -> bool:
        return self.state in ("starting", "running", "stopping")

    def start(self, now: float) -> None:
        self.restarts += self.ending is not None
        self.state = "starting"
        self.due = None
        self.started = self.heard = now

    def hear(self, now: float) -> None:
        self.heard = now
        if self.state == "starting":
            self.state = "running"
            self.recovery_s = None if self.died is None else now - self.died

    def stop(self, now: float, within_s: float) -> None:
        """It was asked to leave. Its exit is then no failure, and it is replaced at once."""
        self.failures = 0
        if self.alive:
            self.state = "stopping"
            self.kill_at = now + within_s
        else:
            self.state = "stopped"
            self.due = now

    def exited(self, now: float, ending: Ending) -> None:
        lived_s = now - self.started
        steady = self.state == "running" and lived_s >= (STEADY_IF_KILLED_S if ending.exit == "SIGKILL" else STEADY_S)
        if self.state == "stopping":
            self.failures = 0
        else:
            self.failures = 1 if steady else self.failures + 1
        delay_s = 0.0 if self.failures <= 1 else min(FIRST_DELAY_S * 2 ** min(self.failures - 2, 20), MAX_DELAY_S)
        self.state = "failing" if delay_s else "stopped"
        self.due = now + delay_s
        self.pid = self.kill_at = None
        self.killed_for = ""
        self.ending = ending
        self.died = now

    def hung_at(self, hang_s: float) -> float | None:
        if self.kill_at is not None or not self.alive or not self.pings:
            return None
        loading = self.state != "running" and self.pid is not None
        return self.heard + (max(hang_s, START_S) if loading else hang_s)

    def status(self, now: float, hang_s: float) -> WorkerStatus:
        exit, cause, words = self.ending or (None, None, "")
        return WorkerStatus(
            name=self.name,
            pid=self.pid,
            state=self.state,
            restarts=self.restarts,
            since=time.time() - (now - self.started) if self.alive else None,
            last_exit=exit,
            failures=self.failures,
            recovery_s=self.recovery_s,
            last_cause=cause,
            last_reason=words,
            is_silent=self.pings and self.state == "running" and now > self.heard + hang_s / 2,
        )
