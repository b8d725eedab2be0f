"""A routine's runs as a receipt. Those that are over come from its log, and the open ones from their sessions."""

from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..errors import PerdureError
from ..paths import Home
from ..routines import receipt, state
from ..routines import records as r
from ..routines.schedule import rfc3339
from ..session.records import Checkpoint, Damage, Park, Question, Trigger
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
    hint: str = ""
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
        segments.append([_without_payload(entry) for entry in found.entries if not isinstance(entry, Checkpoint)])
        count += sum(isinstance(entry, r.Triggered | r.Passed) for entry in found.entries)
        if limit is not None and count >= limit:
            break
    runs: list[Run] = []
    by_key: dict[str, Run] = {}
    handed = set()
    for entry in (entry for entries in reversed(segments) for entry in entries):
        if isinstance(entry, r.Passed):
            runs.append(_passed(log.name, entry))
        elif isinstance(entry, r.Triggered):
            runs.append(_triggered(log.name, entry))
            by_key[entry.key] = runs[-1]
        elif isinstance(entry, r.Assigned) and entry.key in by_key:
            _assign(by_key[entry.key], entry)
        elif isinstance(entry, r.Handed):
            handed.add(entry.key)
        elif isinstance(entry, r.Finished) and entry.key in by_key:
            _finish(by_key[entry.key], entry, was_handed=entry.key in handed)
    return [run for run in runs if run.seq > pruned][-limit if limit else 0 :]


def opened(name: str, run: state.OpenRun) -> Run:
    shown = _triggered(name, run.triggered)
    _assign(shown, run.assigned)
    return shown


def ended(name: str, last: state.Last) -> Run:
    shown = opened(name, last.run)
    _finish(shown, last.finished, was_handed=last.run.is_handed)
    return shown


def as_it_stands(home: Home, run: Run) -> Run:
    """With what an open run has spent and waits for. It stays open until the loop has recorded its end."""
    if run.outcome != "running" or run.session is None:
        return run
    with suppress(PerdureError):
        log = Log(home, run.session)
        turn = log.state().turn
        if turn and turn.user.key == receipt.message_key(run.routine, run.key):
            run.turn = turn.user.turn
            run.usage = turn.usage
            run.waiting = None if turn.end else turn.parked
            run.question = None if turn.end else turn.open_question
    return run


def _without_payload(entry: r.AnyRecord | Damage) -> r.AnyRecord | Damage:
    return replace(entry, payload="") if isinstance(entry, r.Triggered) else entry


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


def _assign(run: Run, record: r.Assigned) -> None:
    run.outcome = "running"
    run.session = record.session
    run.started = record.time
    run.changed = None


def _finish(run: Run, record: r.Finished, *, was_handed: bool) -> None:
    for name in ("outcome", "reason", "hint", "report", "quiet", "woke", "usage", "changed", "more_changed"):
        setattr(run, name, getattr(record, name))
    run.session = run.session if was_handed else None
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
