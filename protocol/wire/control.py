"""What the supervisor says and is told, as JSON lines on plain Unix sockets. It carries none of the traffic."""

import socket
from typing import Literal

import msgspec
from msgspec import Struct

from ..errors import PerdureError, Problem
from ..paths import Home, socket_address
from ..settings import Settings

# How a stack was started: by a client that needed it, by `perdure up`, or by a service manager.
Mode = Literal["on_demand", "up", "service"]
# Why a worker ended: on purpose, by a signal from outside, killed by the supervisor for its silence, or by itself.
Cause = Literal["stopped", "killed", "hung", "crashed"]

# A worker's output line that starts with this is a `Remark`, as JSON.
STRUCTURED = "\x1e"
ANSWER_S = 5.0
DRAIN_S = 2.0  # for a worker that is to be replaced
ROLE_BYTES = 32  # a request to the zygote is a role, padded to this


class Control(Struct, frozen=True, tag=True):
    pass


class Born(Control, frozen=True):
    """Zygote to supervisor, on the new worker's own socket."""

    pid: int


class Ping(Control, frozen=True):
    """Worker to supervisor, from its event loop. The first one says that it is ready."""


class Apply(Control, frozen=True):
    """Supervisor to worker: the first line that it reads, and again after each valid edit of config.toml."""

    settings: Settings


class Stop(Control, frozen=True):
    """Supervisor to worker, which may take `drain_s` to wind down. 0 means that the stack goes down."""

    drain_s: float = 0.0


class Down(Control, frozen=True):
    """Client to supervisor. -> Status, which is `leaving` unless `if_unused` kept the stack"""

    if_unused: bool = False


class Stay(Control, frozen=True):
    """Client to supervisor: do not exit when unused. -> Status"""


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
    last_cause: Cause | None = None
    last_reason: str = ""  # that cause in words
    is_silent: bool = False  # it has missed its pings, and will be killed unless it answers soon


class Status(Control, frozen=True):
    pid: int
    mode: Mode
    since: float
    leaving: bool
    zygote: int | None
    workers: list[WorkerStatus]
    fingerprint: dict[str, str]  # a digest of each setting, to tell a client which of its own differ

    @property
    def has_channels(self) -> bool:
        return any(name.startswith("channels.") for name in self.fingerprint)


class Refusal(Control, frozen=True):
    problem: Problem


AnyControl = Born | Ping | Apply | Stop | Down | Stay | Inspect | Restart | Status | Refusal


class Frozen(PerdureError):
    """A supervisor listens, and does not answer."""


def encode(control: Control) -> bytes:
    return msgspec.json.encode(control) + b"\n"


def decode(line: bytes) -> AnyControl | None:
    """None for a line from a version that knows more."""
    try:
        control: AnyControl = msgspec.json.decode(line, type=AnyControl)
    except ValueError:
        return None
    return control


def ask(home: Home, request: Control) -> Status | None:
    """Blocks for at most ANSWER_S. None if no supervisor is listening."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(ANSWER_S)
        try:
            connection.connect(socket_address(home.socket("supervisor")))
            connection.sendall(encode(request))
            with connection.makefile("rb") as answers:
                answer = decode(answers.readline())
        except (TimeoutError, BlockingIOError) as error:
            message = f"The supervisor of {home.root} does not answer."
            hint = "If it stays frozen, its workers or its service manager replace it. `perdure down` ends it now."
            raise Frozen("stack_stuck", message, hint) from error
        except OSError:
            return None
    if isinstance(answer, Refusal):
        raise PerdureError.of(answer.problem)
    return answer if isinstance(answer, Status) else None
