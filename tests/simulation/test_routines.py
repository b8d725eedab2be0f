"""The workloads that have routines. Most tests take a safeguard away, and require the audit to notice."""

import re
from itertools import islice
from typing import get_args

import pytest
from msgspec.structs import replace

from perdure.protocol.routines import records as rr
from perdure.protocol.routines.state import RoutineState
from perdure.protocol.session import records as r
from perdure.protocol.store.routine_log import logged_names
from perdure.workers.loop.decide import permissions, routines
from perdure.workers.loop.routines import asking
from perdure.workers.loop.routines.service import Routines
from perdure.workers.loop.sessions.session import Session
from perdure.workers.loop.tools.delegation import Delegation
from perdure.workers.open_log import OpenLog

from .audit import read_logs
from .audit_routines import History
from .disk import Disk
from .run import cast, report, routine_schedules, run
from .world import Schedule

SCHEDULES = 300
KINDS = {*get_args(rr.AnyRecord), *get_args(rr.Ending), *get_args(r.Trigger)}
KINDS |= {"missed", "hand", "failures", "restore", "woke", "ran_out", "asked"}


@pytest.mark.timeout(600)  # it is all computation, so a busy machine stretches it
def test_every_promise_holds_for_routines_and_every_kind_of_record_occurs():
    seen = set()
    for schedule in islice(routine_schedules(), SCHEDULES):
        world = run(schedule)
        assert not world.breaches, report(world)
        logs = read_logs(world)
        for name in logged_names(world.home, Disk(world.medium)):
            seen.update(kind for record in History(world, name, logs) for kind in kinds_of(name, record))
    assert KINDS - seen == set()


def kinds_of(name, record):
    yield type(record)
    yield from (getattr(record, field, None) for field in ("outcome", "trigger", "by"))
    yield from (flag for flag in ("woke", "ran_out") if getattr(record, flag, False))
    if isinstance(record, rr.Finished):
        yield name.partition("-")[0]


def is_caught(pattern, routine=None, fault="none"):
    """In a workload that has only this routine, or only those that a model asks for."""
    wanted = [routine] if routine else []
    seeds = (one.seed for one in routine_schedules() if cast(one)[1] == wanted)
    schedules = (Schedule(seed, 1 + number * 7 % 100, fault) for number, seed in enumerate(islice(seeds, 300)))
    return any(re.search(pattern, breach) for schedule in schedules for breach in run(schedule).breaches)


def test_a_delivery_that_is_acknowledged_before_its_sync_is_caught(monkeypatch):
    async def hasty(self, one, opened):
        one.attend()

    monkeypatch.setattr(Routines, "_settle", hasty)
    assert is_caught("and logged it 0 times", "hook", "power")


def test_a_missing_key_check_for_deliveries_is_caught(monkeypatch):
    monkeypatch.setattr(RoutineState, "knows", lambda self, key: key in self.keys)
    assert is_caught("and logged it 2 times", "hook")


def test_a_run_that_is_handed_over_before_its_records_are_synced_is_caught(monkeypatch):
    async def at_once(self):
        pass

    monkeypatch.setattr(OpenLog, "synced", at_once)
    assert is_caught("before its record was durable", "fresh")


def test_a_run_that_is_handed_over_again_after_a_kill_is_caught(monkeypatch):
    real = Session.admitting
    monkeypatch.setattr(Session, "admitting", lambda self, key: real(self, f"not {key}"))
    assert is_caught(r"began the run \w+ 2 times", "heartbeat", "kill")


def test_a_missing_overlap_check_is_caught(monkeypatch):
    monkeypatch.setattr(RoutineState, "has_runs", False)
    assert is_caught("were open", "slow")


def test_a_missed_slot_that_gets_no_record_is_caught(monkeypatch):
    real = routines.for_slots
    monkeypatch.setattr(routines, "for_slots", lambda *arguments: real(*arguments)[-1:])
    assert is_caught("was next", "fresh", "reboot")


def test_a_delivery_that_runs_during_a_pause_is_caught(monkeypatch):
    monkeypatch.setattr(routines, "next_in_line", lambda state: next(iter(state.queued.values()), None))
    assert is_caught("while it was paused", "hook")


def test_a_routine_that_fails_for_ever_is_caught(monkeypatch):
    monkeypatch.setattr(routines, "pause_if_failing", lambda state: [])
    assert is_caught("failures in a row", "failing")


def test_a_restored_routine_that_goes_on_is_caught(monkeypatch):
    monkeypatch.setattr(routines, "after_restore", lambda state, seq, taken: [])
    assert is_caught("was not paused when it was restored", "fresh", "restore_again")


def test_a_helper_that_spends_apart_from_its_run_is_caught(monkeypatch):
    async def none(self, child, settings):
        return None

    monkeypatch.setattr(Delegation, "shared_budget", none)
    assert is_caught("tokens, and went on", "costly")


def test_a_question_about_a_routine_that_needs_no_person_is_caught(monkeypatch):
    real = permissions._question

    def question(*arguments):
        asked = real(*arguments)
        return asked and replace(asked, needs_person=False)

    monkeypatch.setattr(permissions, "_question", question)
    assert is_caught("schedule .* may answer by itself")


def test_a_run_that_may_ask_for_a_routine_is_caught(monkeypatch):
    real = asking.question

    def question(routines, session, turn, call, now):
        return real(routines, session, replace(turn, user=replace(turn.user, origin=None)), call, now)

    monkeypatch.setattr(asking, "question", question)
    assert is_caught("asked for a routine", "scheming")
