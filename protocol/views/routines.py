"""The routines of a home, from their files and logs. It needs no stack."""

import os
from itertools import islice
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from ..errors import PerdureError, Problem
from ..messages.routines import Condition, Health
from ..paths import Home
from ..routines.limits import day_limit
from ..routines.records import Armed
from ..routines.routine import Caps, Routine, no_such_routine, workspace_gone
from ..routines.schedule import Schedule, rfc3339
from ..routines.state import RoutineState, apply
from ..session.billing import DAY_S, day_of
from ..session.usage import Totals
from ..settings import Routines
from ..store import routine_file
from ..store.routine_log import RoutineLog, logged_names
from . import runs
from .runs import Run

MAX_SLOTS = 1000  # that can be asked for at once
MAX_RUNS = 100_000  # likewise
MISNAMED = "Its name must be 1 to 40 letters, digits, '_' or '-', and then .toml."


class Today(Struct, frozen=True):
    runs: int
    usage: Totals  # of those that have ended today, and of the open ones so far


class RoutineInfo(Health, frozen=True, kw_only=True):
    file: str
    when: str = ""  # in words
    zone: str = "UTC"
    next: str | None = None  # `due`, in RFC 3339
    routine: Routine | None = None  # None if its file is broken or gone
    limits: Caps | None = None
    today: Today | None = None
    open_runs: list[Run] = []
    last_run: Run | None = None  # that has ended


class _Found(NamedTuple):
    state: RoutineState
    routine: Routine | None
    problem: Problem | None


def health(name: str, state: RoutineState | None, caps: Caps | None, problem: Problem | None, now: float) -> Health:
    state = state or RoutineState()
    due = None if problem or state.paused else next(state.coming(), None)
    condition: Condition = "active"
    reason = ""
    if problem:
        condition, reason = "broken", f"{problem.message} {problem.hint}".strip()
    elif state.armed is None:
        condition = "removed"
    elif state.paused:
        condition, reason = "paused", f"{state.paused.reason} `perdure routine resume {name}` goes on."
    elif caps and state.day_at(now).capped and (capped := day_limit(state, caps, now)):
        condition, reason = "capped", capped
        due = next(state.armed.schedule.slots((day_of(now) + 1) * DAY_S - 1, state.armed.since), None)
    elif state.armed.schedule.at and due is None and not state.has_runs:
        condition = "finished"
    needs_attention = bool(reason) and (problem is not None or state.paused is None or state.paused.by != "hand")
    return Health(name, condition, reason, needs_attention, due, state.failures, len(state.open), len(state.queued))


def describe_all(home: Home, defaults: Routines, now: float) -> list[RoutineInfo]:
    """Those that have a file, and the files that are not read because of their names."""
    found = [_describe(home, name, _find(home, name, now), defaults, now) for name in sorted(routine_file.names(home))]
    for file in routine_file.misnamed(home):
        path = home.routines / file
        found.append(RoutineInfo(file, "broken", f"{path} is not read. {MISNAMED}", True, file=str(path)))
    return found


def describe(home: Home, name: str, defaults: Routines, now: float) -> RoutineInfo:
    return _describe(home, name, _require(home, name, now), defaults, now)


def coming_slots(home: Home, name: str, now: float, after: float | None, count: int) -> tuple[Schedule, list[float]]:
    """As the schedule gives them, whether or not the routine is paused."""
    found = _require(home, name, now)
    if found.problem:
        raise PerdureError.of(found.problem)
    if (armed := found.state.armed) is None:
        raise no_such_routine(name)
    slots = armed.schedule.slots(now if after is None else after, armed.since)
    return armed.schedule, list(islice(slots, max(0, min(count, MAX_SLOTS))))


def list_runs(home: Home, name: str | None, now: float, limit: int = MAX_RUNS, since: float = 0.0) -> list[Run]:
    """The newest of one routine or of all, oldest first. `since` leaves out those that had ended by then."""
    limit = max(1, min(limit, MAX_RUNS))
    if name:
        found = runs.logged_runs(RoutineLog(home, name), _require(home, name, now).state.pruned, limit)
    else:
        logs = (RoutineLog(home, one) for one in logged_names(home))
        found = [run for log in logs for run in runs.logged_runs(log, log.state().pruned, limit)]
        found.sort(key=lambda run: run.slot.rstrip("Z"))
    found = [run for run in found if run.ended is None or run.ended >= since]
    return [runs.as_it_stands(home, run) for run in found[-limit:]]


def open_runs(home: Home, name: str | None) -> list[Run]:
    """Of one routine or of all, however long ago they began."""
    states = {one: RoutineLog(home, one).state() for one in ([name] if name else logged_names(home))}
    return [run for one, state in states.items() for run in _open_runs(home, one, state)]


def find_run(home: Home, name: str, key: str) -> Run:
    log = RoutineLog(home, name)
    for limit in (1, MAX_RUNS):
        if found := [run for run in runs.logged_runs(log, 0, limit) if run.key == key]:
            return runs.as_it_stands(home, found[-1])
    raise PerdureError("not_found", f"That run of routine {name!r} has been pruned.", "Send a new key.")


def zone_of(home: Home, name: str) -> str | None:
    return RoutineLog(home, name).state().zone or None


def webhook_secret(home: Home, name: str) -> str:
    if (routine := routine_file.read(home, name)) is None:
        raise no_such_routine(name)
    if not routine.webhook:
        raise PerdureError("invalid_request", f"Routine {name!r} is no webhook, so it has no secret.")
    return routine_file.secret(home, name, routine)


def _require(home: Home, name: str, now: float) -> _Found:
    found = _find(home, name, now)
    if not (found.routine or found.problem or found.state.seq):
        from difflib import get_close_matches

        error = no_such_routine(name)
        meant = get_close_matches(name, routine_file.names(home), n=1)
        raise PerdureError(error.problem.type, str(error), f"Did you mean {meant[0]!r}?") if meant else error
    return found


def _find(home: Home, name: str, now: float) -> _Found:
    """The state is as a loop would have it on reading the file now."""
    log = RoutineLog(home, name)
    state = RoutineState()
    try:
        state = log.state()
        if (routine := routine_file.read(home, name)) is None:
            state.armed = None
            return _Found(state, None, None)
        schedule = Schedule.of(routine, routine.tz or state.zone or routine_file.host_zone())
        if routine.secret_file or (routine.webhook and os.path.lexists(routine_file.generated_secret(home, name))):
            routine_file.secret(home, name, routine)
    except PerdureError as error:
        return _Found(state, None, error.problem)
    if state.armed is None or state.armed.schedule != schedule:
        apply(state, Armed(seq=state.seq, schedule=schedule, since=now))
    return _Found(state, routine, None)


def _open_runs(home: Home, name: str, state: RoutineState) -> list[Run]:
    return [runs.as_it_stands(home, runs.opened(name, run)) for run in state.open.values()]


def _describe(home: Home, name: str, found: _Found, defaults: Routines, now: float) -> RoutineInfo:
    state = found.state
    caps = Caps.of(found.routine, defaults) if found.routine else None
    known = health(name, state, caps, found.problem, now)
    workspace = found.routine.workspace if found.routine and not found.routine.session else ""
    if known.state == "active" and workspace and not os.path.isdir(workspace):
        known = replace(known, reason=" ".join(str(workspace_gone(workspace)).split("\n")), needs_attention=True)
    today = state.day_at(now)
    under_way = _open_runs(home, name, state)
    return RoutineInfo(
        **asdict(known),
        file=str(routine_file.path_of(home, name)),
        when=str(state.armed.schedule) if state.armed and found.routine else "",
        zone=state.zone or routine_file.host_zone() or "UTC",
        next=None if known.due is None else rfc3339(known.due),
        routine=found.routine,
        limits=caps,
        today=Today(today.runs, sum((run.usage for run in under_way), today.usage)),
        open_runs=under_way,
        last_run=runs.ended(name, state.last) if state.last else None,
    )
