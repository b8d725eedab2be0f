"""A routine's runs as a receipt. Those that are over come from its log, and the open ones from their sessions."""

from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict

from ..errors import PerdureError
from ..paths import Home
from ..routines import receipt, state
from ..routines import records as r
from ..routines.schedule import rfc3339
from ..session.records import Park, Question, Trigger
from ..session.usage import Totals
from ..store.reader import Log
from ..store.routine_log import RoutineLog

Outcome = Literal["queued", "running", "done", "failed", "cancelled", "skipped", "missed"]


class Run(Struct, kw_only=True):
    """A run, or a slot that had none."""

    routine: str
    slot: str  # RFC 3339. For a delivery or a run by hand, when it came
    session: str | None = None
    outcome: Outcome
    reason: str = ""  # why it is not done
    trigger: Trigger = "schedule"
    through: str | None = None  # where it stands for every slot up to this one
    delivery: str = ""
    event: str = ""
    turn: int | None = None
    started: float | None = None
    ended: float | None = None
    report: str = ""  # the start of the model's answer
    quiet: bool = False  # it had nothing to report
    woke: bool = False  # it joined a turn that was waiting
    usage: Totals = Totals()
    changed: list[str] | None = []  # None while that is not known
    more_changed: int = 0
    waiting: Park | None = None
    question: Question | None = None
    key: str = ""
    seq: int = 0  # of its first record in the routine's log


def logged_runs(log: RoutineLog, pruned: int, limit: int | None = None) -> list[Run]:
    """The newest, oldest first, as the routine's log alone has them."""
    segments = []
    count = 0
    for found in log.newest_first():
        segments.append(found.entries)
        count += sum(isinstance(entry, r.Triggered | r.Passed) for entry in found.entries)
        if limit is not None and count >= limit:
            break
    runs: list[Run] = []
    by_key: dict[str, Run] = {}
    for entry in (entry for entries in reversed(segments) for entry in entries):
        if isinstance(entry, r.Passed):
            runs.append(_passed(log.name, entry))
        elif isinstance(entry, r.Triggered):
            runs.append(_triggered(log.name, entry))
            by_key[entry.key] = runs[-1]
        elif isinstance(entry, r.Assigned | r.Handed | r.Finished) and entry.key in by_key:
            _advance(by_key[entry.key], entry)
    return [run for run in runs if run.seq > pruned][-limit if limit else 0 :]


def opened(name: str, run: state.Run) -> Run:
    shown = _triggered(name, run.triggered)
    _advance(shown, run.assigned)
    shown.turn = 0 if run.is_handed else None
    return shown


def ended(name: str, last: state.Last) -> Run:
    shown = opened(name, last.run)
    _advance(shown, last.finished)
    return shown


def as_it_stands(home: Home, run: Run) -> Run:
    """With what an open run has spent and waits for. It stays open until the loop has recorded its end."""
    if run.outcome != "running" or run.session is None:
        return run
    run.turn = None
    with suppress(PerdureError):
        log = Log(home, run.session)
        turn = log.state().turn
        if turn and turn.user.key == receipt.message_key(run.routine, run.key):
            run.turn = turn.user.turn
            run.usage = turn.usage
            run.waiting = None if turn.end else turn.parked
            run.question = None if turn.end else turn.open_question
    return run


def _triggered(name: str, record: r.Triggered) -> Run:
    return Run(
        routine=name,
        slot=rfc3339(record.slot),
        outcome="queued",
        trigger=record.trigger,
        delivery=record.delivery,
        event=record.event,
        key=record.key,
        seq=record.seq,
    )


def _advance(run: Run, record: r.Assigned | r.Handed | r.Finished) -> None:
    match record:
        case r.Assigned():
            run.outcome = "running"
            run.session = record.session
            run.started = record.time
            run.changed = None
        case r.Handed():
            run.turn = 0  # its session has it
        case r.Finished():
            run.session = None if run.turn is None else run.session
            for name in ("outcome", "reason", "report", "quiet", "woke", "usage", "changed", "more_changed"):
                setattr(run, name, asdict(record)[name])
            run.turn = record.turn or None
            run.ended = record.time


def _passed(name: str, record: r.Passed) -> Run:
    return Run(
        routine=name,
        slot=rfc3339(record.slot),
        outcome=record.outcome,
        reason=record.reason,
        through=rfc3339(record.through) if record.through else None,
        ended=record.time,
        seq=record.seq,
    )
