"""What a routine does next: pure functions of its state, its file and the time of day.

The time of day only decides which slots have come. Each slot that has gets one record, in order, and the fold moves the
cursor past it, so a loop that starts after any crash or any downtime asks the same question and loses none.

A slot or a delivery that is to run is first `triggered`, which only says that a run is owed. `assign` then gives it a
session and a budget, once the routine's limits leave room.
"""

from hashlib import blake2b
from typing import Literal

from ....protocol.errors import PerdureError
from ....protocol.messages.routines import MAX_QUEUED_DELIVERIES, MAX_QUEUED_PAYLOAD_CHARACTERS, Deliver
from ....protocol.routines import records as r
from ....protocol.routines.limits import day_limit, left_of_day
from ....protocol.routines.routine import Caps, Routine
from ....protocol.routines.schedule import Schedule
from ....protocol.routines.state import MAX_DELIVERY_KEYS, RoutineState, pause_for_restore, slot_key
from ....protocol.session.billing import DAY_S
from ....protocol.session.records import Allowance
from ....protocol.session.state import State
from . import inbox

MAX_FAILURES = 5  # in a row
MAX_MISSED = 100  # slots of one downtime that get a record each. The earlier ones share one
SET_BACK_S = 60.0  # a clock that is further behind the last slot has been set back
MAX_SET_BACKS = 16  # that are remembered
REDELIVERY_S = 10 * DAY_S  # GitHub redelivers for 3 days, and its Enterprise Server for up to 7

MISSED = "No stack was there to run it, or its file was broken."
OVERLAP = "The run before it was still open."
REMOVED = "The routine was removed first."

# What a delivery finds in a named session: no turn, a turn that a message would wake, or anything else.
Occupancy = Literal["free", "waiting", "busy"]


def arm(state: RoutineState, schedule: Schedule, now: float) -> list[r.AnyRecord]:
    """For a file that is new or has another schedule, and for a clock that was set back.

    Either time may have been the wrong one. So the schedule goes on from the new, and once the clock has reached the
    old again, from where it was then.
    """
    if (armed := state.armed) and armed.schedule == schedule:
        if state.cursor > now + SET_BACK_S:
            before = [*armed.before, (state.cursor, armed.since)][-MAX_SET_BACKS:]
            return [r.Armed(schedule=schedule, since=now, before=before)]
        if reached := [one for one in armed.before if one[0] <= now]:
            cursor, since = max(reached)
            before = [one for one in armed.before if one not in reached]
            return [r.Armed(schedule=schedule, since=since, after=max(state.cursor, cursor), before=before)]
        return []
    records = [*_pass_all(state, now, "The schedule was changed first."), r.Armed(schedule=schedule, since=now)]
    if 0 < schedule.at <= now and not state.knows(slot_key(schedule.at)):
        records.append(r.Passed(slot=schedule.at, outcome="missed", reason="It had passed when the file was read."))
    return records


def pause_if_failing(state: RoutineState) -> list[r.AnyRecord]:
    if state.paused or state.failures < MAX_FAILURES or not (state.armed and state.last):
        return []
    reason = f"It failed {state.failures} times in a row. The last time: {state.last.finished.reason}"
    return [r.Paused(by="failures", reason=reason)]


def for_slots(state: RoutineState, caps: Caps, now: float) -> list[r.AnyRecord]:
    """Of the slots that have come, the newest runs and the others are missed."""
    first = next(state.coming(), None)
    if state.paused or state.armed is None or first is None or first > now:
        return []
    latest = state.armed.schedule.latest(state.cursor, now, state.armed.since, MAX_MISSED + 2)
    *earlier, newest = latest
    earlier = [slot for slot in earlier if not state.knows(slot_key(slot))]
    records: list[r.AnyRecord] = [r.Passed(slot=slot, outcome="missed", reason=MISSED) for slot in earlier[1:]]
    if first < newest:
        through = earlier[0] if earlier and first < earlier[0] else 0.0
        records.insert(0, r.Passed(slot=first, through=through, outcome="missed", reason=MISSED))
    if state.knows(slot_key(newest)):
        return records
    if state.has_runs:
        return [*records, r.Passed(slot=newest, outcome="skipped", reason=OVERLAP)]
    if reason := day_limit(state, caps, now):
        return [*records, *_cap(state, reason, now), r.Passed(slot=newest, outcome="skipped", reason=reason)]
    return [*records, r.Triggered(key=slot_key(newest), trigger="schedule", slot=newest)]


def next_in_line(state: RoutineState) -> r.Triggered | None:
    """A pause holds back deliveries, and not a run that a person asked for."""
    return next((one for one in state.queued.values() if one.trigger != "webhook" or not state.paused), None)


def assign(
    name: str, state: RoutineState, routine: Routine, caps: Caps, now: float, session: Occupancy
) -> list[r.AnyRecord]:
    """For the next in line, unless it must wait. Open runs hold their whole budgets, so the day's is never passed."""
    if (triggered := next_in_line(state)) is None:
        return []
    if reason := day_limit(state, caps, now):
        return _cap(state, reason, now)
    # A delivery waits here, and not in a busy session's inbox, since the turn there may be about to wait for it.
    wakes = bool(routine.session) and triggered.trigger == "webhook" and session == "waiting"
    if wakes:
        is_held = not all(run.is_handed and not run.assigned.wakes for run in state.open.values())
    elif routine.session:
        is_held = bool(state.open) or (triggered.trigger == "webhook" and session == "busy")
    else:
        is_held = len(state.open) >= caps.parallel
    whole = _least(caps.run, caps.day)
    budget = _least(whole, left_of_day(state, caps, now, with_open_runs=not wakes))
    if is_held or (budget != whole and state.open and not wakes):
        return []
    id = routine.session or session_of(name, triggered.key)
    rest_of = Allowance(
        None if budget.tokens == caps.run.tokens else caps.day.tokens,
        None if budget.usd == caps.run.usd else caps.day.usd,
    )
    return [r.Assigned(key=triggered.key, session=id, budget=budget, rest_of=rest_of, wakes=wakes)]


def occupancy(session: State, routine: Routine) -> Occupancy:
    """A delivery joins no turn that lacks a rule of its routine's, since its payload may be a stranger's."""
    if session.open_turn and inbox.joins(session):
        user = session.open_turn.user
        has_rules = set(routine.deny) <= set(user.deny) and set(routine.ask) <= set(user.ask)
        if has_rules and routine.approval in (None, user.approval) and routine.backend in (None, user.backend):
            return "waiting"
    return "busy" if session.has_work else "free"


def session_of(name: str, key: str) -> str:
    """For a run that gets one of its own."""
    return f"{name}-{key}"


def key_of(trigger: str, given: str) -> str:
    """Whatever a sender or a client chose, as a key that fits a session's id."""
    return blake2b(f"{trigger} {given}".encode(), digest_size=8).hexdigest()


def accept(state: RoutineState, request: Deliver, now: float) -> r.Triggered:
    """Raises if there is no room for it. A key is never forgotten to make room while its delivery may come again."""
    size = len(request.payload) + sum(len(one.payload) for one in state.queued.values())
    if len(state.queued) >= MAX_QUEUED_DELIVERIES or size > MAX_QUEUED_PAYLOAD_CHARACTERS:
        message = f"Routine {request.name!r} already has {len(state.queued)} deliveries queued."
        raise PerdureError("too_many", message, "Send it again later.")
    keys = state.delivery_keys
    if len(keys) >= MAX_DELIVERY_KEYS and now - REDELIVERY_S < next(iter(keys.values())) <= now:
        message = f"Routine {request.name!r} has had {len(keys)} deliveries in {REDELIVERY_S // DAY_S} days."
        raise PerdureError("too_many", message, "Send it again later.")
    return r.Triggered(
        key=key_of("webhook", request.delivery),
        trigger="webhook",
        slot=now,
        delivery=request.delivery,
        event=request.event,
        payload=request.payload,
    )


def by_hand(name: str, state: RoutineState, routine: Routine, caps: Caps, key: str, now: float) -> r.Triggered:
    if state.has_runs and not routine.webhook:
        hint = f"`perdure routine show {name}` says what it waits for."
        raise PerdureError("routine_busy", f"Routine {name!r} has a run that is still open.", hint)
    if reason := day_limit(state, caps, now):
        raise PerdureError("budget_exceeded", reason, "Wait for midnight UTC, or raise that limit in its file.")
    if len(state.queued) >= MAX_QUEUED_DELIVERIES:
        raise PerdureError("too_many", f"Routine {name!r} already has {len(state.queued)} runs queued.")
    return r.Triggered(key=key, trigger="manual", slot=now)


def resume(state: RoutineState, key: str, now: float, *, discard: bool) -> list[r.AnyRecord]:
    """Nothing of the pause is made up for."""
    dropped = _skip_queued(state, "It was discarded.") if discard else []
    return [*dropped, *(_pass_all(state, now, "") if state.paused else []), r.Resumed(key=key)]


def remove(state: RoutineState, now: float, key: str = "") -> list[r.AnyRecord]:
    return [*_pass_all(state, now, REMOVED), *_skip_queued(state, REMOVED), r.Removed(key=key)]


def after_restore(state: RoutineState, seq: int, taken: float) -> list[r.AnyRecord]:
    """What the backup had yet to begin may have run since."""
    paused = pause_for_restore(state, seq, taken)
    owed = [*state.queued.values(), *(run.triggered for run in state.open.values() if not run.is_handed)]
    reason = "It was restored from a backup, and may have run since."
    skipped = [r.Finished(key=one.key, outcome="skipped", reason=reason) for one in owed if one.seq <= seq]
    return [paused, *skipped] if paused else [*skipped]


def _pass_all(state: RoutineState, now: float, reason: str) -> list[r.AnyRecord]:
    """One record for all the slots that have come."""
    first = next(state.coming(), None)
    if state.armed is None or first is None or first > now:
        return []
    (last,) = state.armed.schedule.latest(state.cursor, now, state.armed.since, 1)
    through = last if last > first else 0.0
    if state.paused:
        return [r.Passed(slot=first, through=through, outcome="skipped", reason="The routine was paused.")]
    return [r.Passed(slot=first, through=through, outcome="missed", reason=reason)]


def _skip_queued(state: RoutineState, reason: str) -> list[r.AnyRecord]:
    return [r.Finished(key=key, outcome="skipped", reason=reason) for key in state.queued]


def _cap(state: RoutineState, reason: str, now: float) -> list[r.AnyRecord]:
    return [] if state.day_at(now).capped else [r.Capped(reason=reason)]


def _least(one: Allowance, other: Allowance) -> Allowance:
    return Allowance(
        min((tokens for tokens in (one.tokens, other.tokens) if tokens is not None), default=None),
        min((usd for usd in (one.usd, other.usd) if usd is not None), default=None),
    )
