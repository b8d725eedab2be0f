"""The audit is shown evidence of a sound interval and a sound webhook, then the same with one thing wrong."""

import json

import pytest
from msgspec.structs import replace

from perdure.protocol.errors import Problem
from perdure.protocol.routines import records as rr
from perdure.protocol.routines.schedule import Schedule
from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Totals, Usage
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.evidence import Acknowledgement, Delivery, Evidence, Owned, Served, Span

from .spoiling import DONE, is_found, log_of

USAGE = Usage(100, 11, 111)
PAUSED = rr.Paused(by="hand", reason="", key="pause")


def add_run(evidence, name, key, trigger, slot, *, begins, ends):
    """Gives the run its session, and returns its four records."""
    task = script.prompt(f"r{len(evidence.logs)}", 1)
    files = [r.Attachment("payload.json", json.dumps({"task": task}))] if trigger == "webhook" else []
    origin = r.Origin(name, trigger, slot)
    user = r.User(content="Go." if files else task, files=files, key=f"routine:{name}:{key}", origin=origin)
    log = log_of({2: user, 3: r.Request(model="m"), 4: r.Reply(request=3, text="Done.", usage=USAGE), 5: DONE})
    evidence.logs[key] = [replace(record, time=ends if isinstance(record, r.End) else begins) for record in log]
    evidence.served.append(Served(script.conversation_of(task), (1, 1), key, begins, (USAGE.input, USAGE.output)))
    if files:
        answers = [Acknowledgement(key, is_repeat=False), Acknowledgement(key, is_repeat=True)]
        evidence.routines[name].deliveries.append(Delivery(f"id-{key}", task, "GitHub", answers))
    return [
        rr.Triggered(time=slot, key=key, trigger=trigger, slot=slot, delivery=f"id-{key}" if files else ""),
        rr.Assigned(time=begins, key=key, session=key, budget=r.Allowance()),
        rr.Handed(time=begins, key=key),
        rr.Finished(time=ends, turn=1, key=key, outcome="done", report="Done.", usage=Totals.of(USAGE)),
    ]


def passed(slot, outcome, time, through=0.0):
    return rr.Passed(time=time, slot=slot, through=through, outcome=outcome, reason="")


@pytest.fixture
def evidence():
    """Slot 11 runs, 12 meets that run, 13 is missed, 14 runs late, and 15 to 17 pass in a pause with a run by hand.

    Of three deliveries, two run at once, and the third as soon as the first has ended.
    """
    tick = Owned(added=Span(10.1, 10.2), removed=Span(17.8, 17.9), by_hand=["manual"], switches=["pause", "resume"])
    hook = Owned(has_slots=False, parallel=2, added=Span(10.1, 10.2), removed=Span(17.8, 17.9))
    evidence = Evidence(routines={"tick": tick, "hook": hook})
    first = add_run(evidence, "tick", "first", "schedule", 11.0, begins=11.0, ends=12.5)
    tick.log = [
        rr.Armed(time=10.1, schedule=Schedule("UTC", every_s=1), since=10.1),
        *first[:3],
        passed(12.0, "skipped", 12.0),
        first[3],
        passed(13.0, "missed", 14.2),
        *add_run(evidence, "tick", "late", "schedule", 14.0, begins=14.2, ends=14.6),
        PAUSED,
        *add_run(evidence, "tick", "manual", "manual", 15.5, begins=15.5, ends=16.5),
        passed(15.0, "skipped", 17.5, through=17.0),
        rr.Resumed(time=17.5, key="resume"),
        rr.Removed(time=17.85),
    ]
    runs = [
        add_run(evidence, "hook", key, "webhook", 11.0, begins=begins, ends=ends)
        for key, begins, ends in (("a", 11.0, 13.0), ("b", 11.0, 14.0), ("c", 13.0, 15.0))
    ]
    hook.log = sorted((record for run in runs for record in run), key=lambda record: record.time)
    hook.log.append(rr.Removed(time=17.85))
    return evidence


def find(evidence, kind, **fields):
    """The log that has the first such record, and its place there."""
    return next(
        (owned.log, place)
        for owned in evidence.routines.values()
        for place, record in enumerate(owned.log)
        if isinstance(record, kind) and all(getattr(record, name) == value for name, value in fields.items())
    )


def lose(kind, **fields):
    def spoil(evidence):
        log, place = find(evidence, kind, **fields)
        del log[place]

    return spoil


def double(kind, **fields):
    def spoil(evidence):
        log, place = find(evidence, kind, **fields)
        log.insert(place, log[place])

    return spoil


def alter(kind, to, **fields):
    def spoil(evidence):
        log, place = find(evidence, kind, **fields)
        log[place] = replace(log[place], **to)

    return spoil


def precede(record, kind, **fields):
    def spoil(evidence):
        log, place = find(evidence, kind, **fields)
        log.insert(place, record)

    return spoil


def alter_turn(session, seq, **fields):
    def spoil(evidence):
        evidence.logs[session][seq - 1] = replace(evidence.logs[session][seq - 1], **fields)

    return spoil


def answer(acknowledgement):
    return lambda evidence: evidence.routines["hook"].deliveries[0].acknowledgements.append(acknowledgement)


FLAWS = {
    "a slot with no record": ("slot 13 has 0", lose(rr.Passed, slot=13.0)),
    "a pause that leaves out its last slot": ("slot 17 has 0", alter(rr.Passed, {"through": 16.0}, slot=15.0)),
    "a slot with two records": ("slot 13 has 2", double(rr.Passed, slot=13.0)),
    "a slot with a run and a record": ("slot 14 has 2", alter(rr.Passed, {"through": 14.0}, slot=13.0)),
    "a slot after the removal": ("18.0 has a run or a record", alter(rr.Passed, {"through": 18.0}, slot=15.0)),
    "a slot of a webhook": ("is no slot", precede(passed(12.0, "skipped", 12.0), rr.Finished, key="a")),
    "a run before its slot": ("before its slot", alter(rr.Triggered, {"time": 10.5}, key="first")),
    "a slot skipped for nothing": ("no run open", alter(rr.Passed, {"outcome": "skipped"}, slot=13.0)),
    "the newest slot missed": ("was the newest", alter(rr.Passed, {"time": 13.5}, slot=13.0)),
    "a slot that ran in a pause": ("late began during a pause", precede(PAUSED, rr.Triggered, key="late")),
    "a delivery that ran in a pause": ("c began during a pause", precede(PAUSED, rr.Assigned, key="c")),
    "a delivery with no turn": ("id-a was acknowledged, and began 0", lambda e: e.logs.pop("a")),
    "a delivery with two turns": ("id-a was acknowledged, and began 2", lambda e: e.logs.update(twin=e.logs["a"])),
    "a delivery that lost its payload": ("id-a was acknowledged, and began 0", alter_turn("a", 2, files=[])),
    "a delivery that was never logged": ("the log has []", lose(rr.Triggered, key="a")),
    "a delivery that was logged twice": ("the log has ['a', 'a']", double(rr.Triggered, key="a")),
    "a repeat that was told of another run": ("as the runs ['a', 'b']", answer(Acknowledgement("b", is_repeat=True))),
    "a repeat that was taken for new": ("as new 2 times", answer(Acknowledgement("a", is_repeat=False))),
    "a delivery that nobody sent": ("nobody sent", lambda e: e.routines["hook"].deliveries.pop()),
    "a lost run by hand": ("the runs by hand", lose(rr.Triggered, key="manual")),
    "a doubled run by hand": ("the runs by hand", double(rr.Triggered, key="manual")),
    "a lost resume": ("the pauses and resumes", lose(rr.Resumed)),
    "a doubled pause": ("the pauses and resumes", double(rr.Paused)),
    "a lost removal": ("its removal", lose(rr.Removed)),
    "a run that never finished": ("late has 0 outcomes", lose(rr.Finished, key="late")),
    "a run that finished twice": ("late has 2 outcomes", double(rr.Finished, key="late")),
    "a slot's run with no turn": ("began 0 turns", lambda e: e.logs.pop("late")),
    "a slot's run with two turns": ("began 2 turns", lambda e: e.logs.update(twin=e.logs["late"])),
    "a turn of no run": ("late has a turn of no run", lose(rr.Triggered, key="late")),
    "a turn in another session": ("was assigned to other", alter(rr.Assigned, {"session": "other"}, key="late")),
    "a failure recorded as done": ("recorded as done in", alter_turn("late", 5, outcome="failed")),
    "the outcome of another turn": ("in turn 2", alter(rr.Finished, {"turn": 2}, key="late")),
    "an outcome before the end": ("before its turn ended", alter(rr.Finished, {"time": 14.5}, key="late")),
    "wrong usage": ("and late counts", alter(rr.Finished, {"usage": Totals()}, key="late")),
    "a wrong report": ("with the report", alter(rr.Finished, {"report": "Other."}, key="late")),
    "two runs of an interval at once": ("2 runs were open at once", alter_turn("late", 2, time=12.4)),
    "more deliveries at once than may be": ("3 runs were open at once", alter_turn("c", 2, time=12.9)),
}


def test_routines_that_kept_every_promise_pass(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_a_breach(evidence, flaw):
    words, spoil = FLAWS[flaw]
    spoil(evidence)
    assert is_found(evidence, "P8", words)


def test_a_long_answer_is_rightly_recorded_by_its_beginning(evidence):
    alter_turn("late", 4, text="a" * 1001)(evidence)
    alter(rr.Finished, {"report": "a" * 1000 + "…"}, key="late")(evidence)
    assert audit(evidence) == []


def test_the_usage_of_a_run_is_held_against_the_ledger(evidence):
    evidence.served[-1].usage = (100, 12)
    assert is_found(evidence, "P4", "c has usage that the model never reported")


def test_a_slot_that_comes_during_the_removal_may_have_a_record_or_none(evidence):
    tick = evidence.routines["tick"]
    tick.removed = Span(17.8, 18.2)
    assert audit(evidence) == []
    tick.log.insert(-1, passed(18.0, "missed", 18.1))
    assert audit(evidence) == []


@pytest.mark.parametrize(("dropped", "breaches"), [(18.05, 1), (18.15, 0)])
def test_a_run_may_go_without_a_turn_only_because_of_the_removal(evidence, dropped, breaches):
    tick = evidence.routines["tick"]
    tick.removed = Span(18.1, 18.2)
    tick.log[-1:-1] = [
        rr.Triggered(time=18.0, key="last", trigger="schedule", slot=18.0),
        rr.Finished(time=dropped, key="last", outcome="skipped"),
    ]
    assert len(audit(evidence)) == breaches


def test_a_run_whose_turn_failed_is_rightly_recorded_as_failed(evidence):
    alter_turn("late", 5, outcome="failed", problem=Problem("crash_loop", "It died."))(evidence)
    alter(rr.Finished, {"outcome": "failed", "report": ""}, key="late")(evidence)
    assert audit(evidence) == ["P2: turn 1 of late failed: It died."]
