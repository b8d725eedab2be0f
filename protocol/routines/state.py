"""All that is known of a routine apart from its file, and the fold that gives it from the log.

As with a session, any sequence of entries folds, and no clock, disk or setting has a say.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from ..session.billing import DAYS_AHEAD, day_of
from ..session.fold import remember
from ..session.records import Checkpoint
from ..session.state import MAX_DAYS
from ..session.usage import Totals
from . import records as r

VERSION = 1  # raise it when a field here changes, or the same records come to fold into another state
MAX_KEYS = 100  # of slots and requests
MAX_DELIVERY_KEYS = 50_000


class OpenRun(Struct, omit_defaults=True):
    """One that has a session, and has not finished."""

    triggered: r.Triggered
    assigned: r.Assigned
    is_handed: bool = False


class Day(Struct, omit_defaults=True):
    runs: int = 0  # that began
    usage: Totals = Totals()  # of those that finished
    spent: dict[r.Unit, float] = {}  # each limit whose rest a run was given, if that was not enough
    capped: str = ""  # why no more begin


class Last(Struct):
    run: OpenRun
    finished: r.Finished


class RoutineState(Struct, omit_defaults=True):
    seq: int = 0
    armed: r.Armed | None = None  # None before its file is first read, and once it is removed
    cursor: float = 0.0  # every slot up to here has its record
    paused: r.Paused | None = None
    failures: int = 0  # in a row
    queued: dict[str, r.Triggered] = {}  # by key, oldest first
    open: dict[str, OpenRun] = {}
    last: Last | None = None
    keys: dict[str, float] = {}  # each with its time, oldest first
    delivery_keys: dict[str, float] = {}
    days: dict[int, Day] = {}
    pruned: int = 0

    @property
    def has_runs(self) -> bool:
        return bool(self.queued or self.open)

    @property
    def zone(self) -> str:
        """For a file that names none: the host's, as it was when that was first read."""
        return self.armed.schedule.zone if self.armed else ""

    def knows(self, key: str) -> bool:
        return key in self.keys or key in self.delivery_keys or key in self.queued or key in self.open

    def coming(self) -> Iterator[float]:
        """The slots that have no record yet. One that comes again, since the clock was set back, has had its run."""
        slots = self.armed.schedule.slots(self.cursor, self.armed.since) if self.armed else ()
        return (slot for slot in slots if not self.knows(slot_key(slot)))

    def day_at(self, now: float) -> Day:
        """What is dated in the coming days counts too, so that a clock which is set back lifts no limit."""
        days = [day for number, day in self.days.items() if 0 <= number - day_of(now) <= DAYS_AHEAD]
        return Day(
            runs=sum(day.runs for day in days),
            usage=sum((day.usage for day in days), Totals()),
            spent={unit: limit for day in days for unit, limit in day.spent.items()},
            capped=next((day.capped for day in days if day.capped), ""),
        )


def slot_key(slot: float) -> str:
    return f"{datetime.fromtimestamp(slot, UTC):%Y%m%dT%H%M%SZ}"


def pause_for_restore(state: RoutineState, seq: int, taken: float) -> r.Paused | None:
    """For a backup that ended at `seq`, unless it has been logged. The home that it was taken of may still run."""
    if state.seq > seq:
        return None
    when = f"{datetime.fromtimestamp(taken, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return r.Paused(by="restore", reason=f"It was restored from a backup of {when}, and must run in one home only.")


def apply(state: RoutineState, record: r.AnyRecord) -> None:
    state.seq = record.seq
    if isinstance(record, r.Armed | r.Paused | r.Resumed | r.Removed) and record.key:
        remember(state.keys, record.key, record.time, MAX_KEYS)
    match record:
        case r.Armed():
            state.armed = record
            state.cursor = max(record.since, record.after)
            if record.key:  # it was added, and is no file that has only been away
                _start_afresh(state)
        case r.Passed():
            state.cursor = max(state.cursor, record.slot, record.through)
        case r.Triggered():
            _trigger(state, record)
        case r.Assigned():
            if triggered := state.queued.pop(record.key, None):
                state.open[record.key] = OpenRun(triggered, record)
                _day(state, record.time).runs += 1
                _day(state, record.time).capped = ""
        case r.Handed():
            if run := state.open.get(record.key):
                state.open[record.key] = OpenRun(replace(run.triggered, payload=""), run.assigned, is_handed=True)
        case r.Finished():
            _finish(state, record)
        case r.Capped():
            _day(state, record.time).capped = record.reason
        case r.Paused():
            state.paused = record
        case r.Resumed():
            _start_afresh(state)
        case r.Removed():
            _disarm(state, record)
        case r.Pruned():
            state.pruned = record.through
        case Checkpoint():
            pass
        case _:
            assert_never(record)


def _start_afresh(state: RoutineState) -> None:
    """What was spent stays, and so does a limit that was reached."""
    state.paused = None
    state.failures = 0


def _disarm(state: RoutineState, record: r.Removed) -> None:
    """If nobody asked for that, a crash may have kept the file from being written, and the request must work again."""
    if state.armed and not record.key:
        state.keys.pop(state.armed.key, None)
    if record.key:
        _start_afresh(state)
    state.armed = None


def _trigger(state: RoutineState, record: r.Triggered) -> None:
    state.queued[record.key] = record
    if record.trigger == "webhook":
        remember(state.delivery_keys, record.key, record.time, MAX_DELIVERY_KEYS)
    else:
        remember(state.keys, record.key, record.time, MAX_KEYS)
    if record.trigger == "schedule":
        state.cursor = max(state.cursor, record.slot)


def _finish(state: RoutineState, record: r.Finished) -> None:
    state.queued.pop(record.key, None)
    run = state.open.pop(record.key, None)
    if run is None or record.woke or record.outcome == "skipped":
        return
    day = _day(state, record.time)
    day.usage += record.usage
    state.last = Last(replace(run, triggered=replace(run.triggered, payload="")), record)
    is_same_day = day_of(run.assigned.time) == day_of(record.time)
    if is_same_day and record.ran_out and (limit := getattr(run.assigned.rest_of, record.ran_out)):
        day.spent[record.ran_out] = limit
    if record.outcome != "cancelled":
        state.failures = state.failures + 1 if record.outcome == "failed" else 0


def _day(state: RoutineState, time: float) -> Day:
    remember(state.days, day_of(time), Day(), MAX_DAYS)
    return state.days[day_of(time)]
