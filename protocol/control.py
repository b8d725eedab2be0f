"""What the supervisor says and is told, as JSON lines on plain Unix sockets. It carries none of the traffic."""

from typing import Literal

import msgspec
from msgspec import Struct

from .errors import Problem
from .settings import Settings

# How a stack was started: by a client that needed it, by `perdure up`, or by a service manager.
Mode = Literal["on_demand", "up", "service"]

# A worker's output line that starts with this is a JSON object with `level`, `text`, `session` and `turn`.
STRUCTURED = "\x1e"


class Control(Struct, frozen=True, tag=True):
    pass


class Ping(Control, frozen=True):
    """Worker to supervisor, from its event loop. The first one says that it is ready."""


class Apply(Control, frozen=True):
    """Supervisor to worker: the first line that it reads, and again after each valid edit of config.toml."""

    settings: Settings


class Stop(Control, frozen=True):
    """Supervisor to worker, or client to supervisor. A worker may take `drain_s` to finish what it is doing."""

    drain_s: float = 0.0


class Inspect(Control, frozen=True):
    """Client to supervisor. -> Status, after config.toml has been looked at again"""


class Restart(Control, frozen=True):
    """Client to supervisor: load new code into one worker, or into all. -> Status, once they are told to stop"""

    worker: str | None = None


class WorkerStatus(Struct, frozen=True):
    name: str
    pid: int | None
    state: Literal["starting", "running", "stopping", "failing", "stopped"]
    restarts: int
    since: float | None  # when this process started
    last_exit: str | None  # "SIGKILL", "exit 1"
    failures: int  # deaths in a row, each soon after its start
    recovery_s: float | None  # from the last death to being ready again


class Status(Control, frozen=True):
    pid: int
    mode: Mode
    since: float
    zygote: int | None
    workers: list[WorkerStatus]
    fingerprint: dict[str, str]  # a digest of each setting, to tell a client which of its own differ


class Refusal(Control, frozen=True):
    problem: Problem


AnyControl = Ping | Apply | Stop | Inspect | Restart | Status | Refusal


def encode(control: Control) -> bytes:
    return msgspec.json.encode(control) + b"\n"


def decode(line: bytes) -> AnyControl | None:
    """None for a line from a version that knows more."""
    try:
        control: AnyControl = msgspec.json.decode(line, type=AnyControl)
    except ValueError:
        return None
    return control
