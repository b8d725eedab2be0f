"""What a process has to say for the process log."""

from typing import Literal

from msgspec import Struct

Level = Literal["debug", "info", "warning", "error", "critical"]
LEVELS: tuple[Level, ...] = ("debug", "info", "warning", "error", "critical")  # mildest first

# docs/logs.md gives the fields of each.
Event = Literal[
    "turn_started", "request_ended", "retry", "call_started", "call_ended", "question", "answered", "parked", "woken",
    "steered", "resumed", "notice", "turn_ended", "queued", "withdrawn", "undone", "rewound",
    "triggered", "run_started", "run_ended", "slot_passed", "routine_stopped", "routine_resumed",
    "message_heard", "message_sent", "message_dropped",
    "worker_ready", "worker_stopped", "worker_died", "supervisor_died",
]  # fmt: skip
Fields = dict[str, str | int | float | bool | None]  # None is unknown


class Remark(Struct, frozen=True, omit_defaults=True):
    level: str
    text: str
    session: str | None = None
    turn: int | None = None
    routine: str | None = None
    event: str | None = None
    fields: Fields = {}
    time: float = 0.0  # when it happened, if that is known
