"""The part of the audit for routines: P8 for their slots, deliveries and runs by hand.

It holds a routine's log against its owner's notes and the sessions' logs, and uses neither the routine's fold nor its
schedule. What the turns of the runs did is checked with all turns.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from ....protocol.routines import records as rr
from ....protocol.routines.receipt import REPORT_CHARACTERS
from ....protocol.session import records as r
from ....protocol.session.fold import fold
from . import script
from .audit_parks import SLACK_S
from .evidence import Evidence, Owned
from .logs import of_kind


class RunTurn(NamedTuple):
    """A turn that a routine began. It is the only one of its session."""

    session: str
    user: r.User
    log: list[r.AnyRecord]

    @property
    def key(self) -> str:
        return self.user.key.rpartition(":")[2]

    @property
    def end(self) -> r.End | None:
        return next((end for end in of_kind(self.log, r.End) if end.turn == self.user.turn), None)


def routines_run_once(evidence: Evidence) -> Iterator[str]:
    for name, owned in evidence.routines.items():
        turns = [
            RunTurn(session, user, log)
            for session, log in evidence.logs.items()
            for user in of_kind(log, r.User)
            if user.origin and user.origin.routine == name
        ]
        breaches = [*_slots(owned), *_reasons(owned), *_deliveries(owned, turns), *_requests(owned)]
        breaches += [*_runs(owned, turns), *_overlap(owned, turns)]
        yield from (f"P8: {breach} (routine {name})" for breach in breaches)


def slots_of(owned: Owned) -> Iterator[tuple[float, str]]:
    """Each slot that the log has, with what became of it. Slots are a second apart."""
    for record in owned.log:
        if isinstance(record, rr.Triggered) and record.trigger == "schedule":
            yield record.slot, "run"
        elif isinstance(record, rr.Passed):
            later = int(max(0, record.through - record.slot))
            yield from ((record.slot + seconds, record.outcome) for seconds in range(1 + later))


def _slots(owned: Owned) -> Iterator[str]:
    """A slot that came while the routine was being added or removed may have a record or none."""
    if not (owned.added and owned.removed):
        return  # its owner had to stop, and has said so
    recorded = Counter(slot for slot, _ in slots_of(owned))
    possible = _seconds(owned.added.asked, owned.removed.answered) if owned.has_slots else range(0)
    due = _seconds(owned.added.answered, owned.removed.asked)
    for slot in possible:
        if (count := recorded.pop(slot, 0)) > 1 or (slot in due and not count):
            yield f"slot {slot} has {count} runs or records"
    yield from (f"{slot} has a run or a record, and is no slot" for slot in recorded)


def _seconds(after: float, until: float) -> range:
    return range(int(after) + 1, int(until) + 1)


def _reasons(owned: Owned) -> Iterator[str]:
    """A record in place of a run keeps the promise only if the log before it bears it out."""
    unfinished: dict[str, r.Trigger] = {}
    is_paused = False
    for record in owned.log:
        match record:
            case rr.Paused() | rr.Resumed() | rr.Removed():
                is_paused = isinstance(record, rr.Paused)
            case rr.Triggered():
                unfinished[record.key] = record.trigger
                if record.time < record.slot - SLACK_S:
                    yield f"run {record.key} began before its slot"
                if is_paused and record.trigger == "schedule":
                    yield f"run {record.key} began during a pause"
            case rr.Assigned() if is_paused and unfinished.get(record.key) == "webhook":
                yield f"run {record.key} began during a pause"
            case rr.Finished():
                unfinished.pop(record.key, None)
            case rr.Passed(outcome="skipped") if not (unfinished or is_paused):
                yield f"slot {record.slot:.0f} was skipped with no pause and no run open"
            case rr.Passed(outcome="missed") if not _meets_removal(owned, record):
                if record.time < (slot := max(record.slot, record.through)) + 1 - SLACK_S:
                    yield f"slot {slot:.0f} was missed although it was the newest"
            case _:
                pass


def _meets_removal(owned: Owned, record: r.Record) -> bool:
    return owned.removed is not None and record.time >= owned.removed.asked - SLACK_S


def _deliveries(owned: Owned, turns: list[RunTurn]) -> Iterator[str]:
    logged: dict[str, list[str]] = defaultdict(list)
    for triggered in of_kind(owned.log, rr.Triggered):
        if triggered.trigger == "webhook":
            logged[triggered.delivery].append(triggered.key)
    begun = Counter(script.conversation_of(file.text) for turn in turns for file in turn.user.files)
    for delivery in owned.deliveries:
        keys = logged.pop(delivery.id, [])
        if not delivery.acknowledgements:
            continue
        if (count := begun[script.conversation_of(delivery.task)]) != 1:
            yield f"delivery {delivery.id} was acknowledged, and began {count} turns"
        if (told := sorted({one.key for one in delivery.acknowledgements})) != keys or len(keys) > 1:
            yield f"delivery {delivery.id} was acknowledged as the runs {told}, and the log has {keys}"
        if (count := sum(not one.is_repeat for one in delivery.acknowledgements)) > 1:
            yield f"delivery {delivery.id} was accepted as new {count} times"
    yield from (f"the log has the delivery {id}, which nobody sent" for id in logged)


def _requests(owned: Owned) -> Iterator[str]:
    by_hand = [record.key for record in of_kind(owned.log, rr.Triggered) if record.trigger == "manual"]
    if by_hand != owned.by_hand:
        yield f"the runs by hand {owned.by_hand} were acknowledged, and the log has {by_hand}"
    switches = [record.key for record in owned.log if isinstance(record, rr.Paused | rr.Resumed) and record.key]
    if switches != owned.switches:
        yield f"the pauses and resumes {owned.switches} were acknowledged, and the log has {switches}"
    if owned.removed and not of_kind(owned.log, rr.Removed):
        yield "its removal was acknowledged, and the log lacks it"


def _runs(owned: Owned, turns: list[RunTurn]) -> Iterator[str]:
    by_key: dict[str, list[RunTurn]] = defaultdict(list)
    for turn in turns:
        by_key[turn.key].append(turn)
    receipts: dict[str, list[rr.Finished]] = defaultdict(list)
    for record in of_kind(owned.log, rr.Finished):
        receipts[record.key].append(record)
    sessions = {record.key: record.session for record in of_kind(owned.log, rr.Assigned)}
    for triggered in of_kind(owned.log, rr.Triggered):
        key = triggered.key
        own = by_key.pop(key, [])
        if len(receipts[key]) != 1:
            yield f"run {key} has {len(receipts[key])} outcomes"
            continue
        finished = receipts[key][0]
        is_dropped = finished.outcome == "skipped" and _meets_removal(owned, finished)
        if len(own) != (0 if is_dropped else 1):
            yield f"run {key} is recorded as {finished.outcome}, and began {len(own)} turns"
        elif own and own[0].session != sessions.get(key):
            yield f"run {key} was assigned to {sessions.get(key)}, and its turn is in {own[0].session}"
        elif own:
            yield from _receipt(finished, own[0])
    yield from (f"{turn.session} has a turn of no run" for own in by_key.values() for turn in own)


def _receipt(finished: rr.Finished, turn: RunTurn) -> Iterator[str]:
    """The session's own totals are held against the model's ledger under P4."""
    said = f"run {finished.key} is recorded"
    end = turn.end
    if end is None or (finished.outcome, finished.turn) != (end.outcome, end.turn):
        yield f"{said} as {finished.outcome} in turn {finished.turn}, and {turn.session} has {end}"
    elif finished.time < end.time:
        yield f"{said} as over before its turn ended"
    if finished.usage != (usage := fold(turn.log).usage):
        yield f"{said} with {finished.usage}, and {turn.session} counts {usage}"
    texts = (reply.text for reply in of_kind(turn.log, r.Reply))
    answers = [text[:REPORT_CHARACTERS] + "…" * (len(text) > REPORT_CHARACTERS) for text in texts]
    if finished.outcome == "done" and answers[-1:] != [finished.report]:
        yield f"{said} with the report {finished.report!r}, and {turn.session} ends with {answers[-1:]}"


def _overlap(owned: Owned, turns: list[RunTurn]) -> Iterator[str]:
    """By the times in the sessions' logs. An end comes before a beginning of the same millisecond."""
    changes = [(turn.user.time, 1) for turn in turns]
    changes += [(end.time if (end := turn.end) else math.inf, -1) for turn in turns]
    if (most := max(accumulate(change for _, change in sorted(changes)), default=0)) > owned.parallel:
        yield f"{most} runs were open at once, and {owned.parallel} may be"
