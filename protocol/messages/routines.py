"""Requests to the loop about routines. What a routine has done is read from its log, and needs no stack."""

from typing import Literal

from msgspec import Struct

from ..routines.routine import Routine
from ..wire.frames import Message

MAX_PAYLOAD_BYTES = 1024 * 1024
MAX_QUEUED_DELIVERIES = 5000  # of one routine
MAX_QUEUED_PAYLOAD_CHARACTERS = 64 * 1024 * 1024  # of them all

# "finished" has had its one time, and "capped" has reached a limit for the day.
Condition = Literal["active", "paused", "capped", "broken", "finished", "removed"]


class AddRoutine(Message, frozen=True):
    """Write its file. -> Added, or the error `routine_exists`"""

    name: str
    key: str
    routine: Routine
    secret: str = ""  # of a webhook that names no file for it; by default one is generated


class Added(Message, frozen=True):
    warning: str = ""  # why its runs would fail as things are


class RunRoutine(Message, frozen=True):
    """Start a run now, also while it is paused. -> Accepted, or the error `routine_busy`"""

    name: str
    key: str


class PauseRoutine(Message, frozen=True):
    """Open runs go on, and deliveries queue. -> Ok"""

    name: str
    key: str


class ResumeRoutine(Message, frozen=True):
    """-> Ok"""

    name: str
    key: str
    discard: bool = False  # the deliveries that are queued


class RemoveRoutine(Message, frozen=True):
    """Delete its file. Open runs go on, and its log stays. -> Ok"""

    name: str
    key: str


class Deliver(Message, frozen=True):
    """A delivery whose signature has been checked. -> Accepted, once it is on disk"""

    name: str
    delivery: str  # the sender's id, which is its key
    event: str
    payload: str  # JSON


class Accepted(Message, frozen=True):
    key: str  # of the run
    is_repeat: bool = False


class SurveyRoutines(Message, frozen=True):
    """-> RoutineSurvey"""


class Health(Struct, frozen=True):
    name: str
    state: Condition
    reason: str = ""  # why it is not active
    needs_attention: bool = False  # it has stopped by itself
    due: float | None = None  # its next slot
    failures: int = 0  # in a row
    running: int = 0
    queued: int = 0


class RoutineSurvey(Message, frozen=True):
    routines: list[Health]
    outcomes: dict[str, int]  # of the runs and slots that this loop has recorded
