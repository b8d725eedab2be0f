"""What a routine's log holds. It is written like a session's, and docs/log-format.md describes both.

A run passes through four records, which share its key: `triggered`, `assigned`, `handed` and `finished`.
"""

from typing import Literal

from ..session.records import Allowance, Checkpoint, Record, Trigger
from ..session.usage import Totals
from .schedule import Schedule

FORMAT = 1

Unit = Literal["tokens", "usd"]
Ending = Literal["done", "failed", "cancelled", "skipped"]


class Armed(Record, frozen=True, kw_only=True):
    """This schedule holds for the slots after `since`, from which an interval counts."""

    schedule: Schedule
    since: float
    key: str = ""
    after: float = 0.0  # the slots up to here have their records already
    before: list[tuple[float, float]] = []  # the cursor and `since`, as they were each time that the clock was set back


class Passed(Record, frozen=True, kw_only=True):
    """A slot that gets no run. With `through`, so does every later one up to that."""

    slot: float
    outcome: Literal["skipped", "missed"]
    reason: str
    through: float = 0.0


class Triggered(Record, frozen=True, kw_only=True):
    """A run is owed. A delivery is acknowledged once this is synced."""

    key: str
    trigger: Trigger
    slot: float  # for a delivery or a run by hand, when it came
    delivery: str = ""  # its id, as the sender has it
    event: str = ""
    payload: str = ""  # JSON


class Assigned(Record, frozen=True, kw_only=True):
    """Synced before the session hears of the run, so that no edit of the file can send it to a second one."""

    key: str
    session: str
    budget: Allowance
    rest_of: Allowance = Allowance()  # each limit of the day whose rest is the budget, since that is less than a run's
    wakes: bool = False  # it is to join a turn that waits there


class Handed(Record, frozen=True, kw_only=True):
    """The session has the run's message. If the session is deleted now, the run does not begin again."""

    key: str


class Finished(Record, frozen=True, kw_only=True):
    """What came of a run. `turn` is its number in the session, or 0 if it had none."""

    key: str
    outcome: Ending
    reason: str = ""  # unless it is "done"
    hint: str = ""  # what to do about a failure
    report: str = ""  # the start of the model's answer
    quiet: bool = False  # the model had nothing to report
    woke: bool = False  # it joined a turn that was waiting, and had none of its own
    usage: Totals = Totals()
    changed: list[str] | None = []  # files of the workspace, a bounded number; None if they are not known
    more_changed: int = 0
    ran_out: Unit | None = None  # of its budget
    notify: list[str] = []  # the addresses that are told of it, if it failed with no turn to tell of that


class Capped(Record, frozen=True, kw_only=True):
    """The day's limit is reached. It is logged once, so that the owner hears once."""

    reason: str
    notify: list[str] = []


class Paused(Record, frozen=True, kw_only=True):
    by: Literal["hand", "failures", "restore"]
    reason: str
    key: str = ""
    notify: list[str] = []


class Resumed(Record, frozen=True, kw_only=True):
    key: str = ""


class Removed(Record, frozen=True, kw_only=True):
    """The file is gone. The log stays, and goes on if the name is used again."""

    key: str = ""


class Pruned(Record, frozen=True, kw_only=True):
    """The runs whose first record has a `seq` up to `through` are deleted."""

    through: int


AnyRecord = (
    Armed | Passed | Triggered | Assigned | Handed | Finished | Capped | Paused | Resumed | Removed | Pruned
    | Checkpoint
)  # fmt: skip
