"""What a routine does next, from its state and the time of day."""

import msgspec
import pytest
from msgspec.structs import replace

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.routines import Deliver
from perdure.protocol.routines import records as r
from perdure.protocol.routines import state as states
from perdure.protocol.routines.routine import Caps, Routine
from perdure.protocol.routines.schedule import Schedule
from perdure.protocol.routines.state import RoutineState, apply
from perdure.protocol.session.records import Allowance
from perdure.protocol.session.usage import Totals
from perdure.protocol.settings import Routines
from perdure.protocol.store.routine_log import KIND
from perdure.workers.loop.decide import routines as decide

HOUR = 3600
DAY = 24 * HOUR
START = 20_000 * DAY


class Story:
    """A routine that is armed at START. Times are given in hours from then."""

    def __init__(self, **fields):
        self.routine = Routine("Go.", workspace="/w", **(fields if "webhook" in fields else {"every": "1h", **fields}))
        self.state = RoutineState()
        self.now = START
        self.step(0)

    @property
    def caps(self):
        return Caps.of(self.routine, Routines())

    def log(self, records):
        for record in records:
            apply(self.state, replace(record, seq=self.state.seq + 1, time=self.now))
        stored = msgspec.json.decode(msgspec.json.encode(KIND.checkpoint_of(self.state).state))
        assert msgspec.convert(stored, RoutineState, str_keys=True) == self.state
        return list(records)

    def step(self, hours=None, session="free"):
        """What is logged, in short."""
        self.now = self.now if hours is None else START + hours * HOUR
        logged = self.log(decide.arm(self.state, Schedule.of(self.routine, "UTC"), self.now))
        logged += self.log(decide.pause_if_failing(self.state))
        logged += self.log(decide.for_slots(self.state, self.caps, self.now))
        while records := decide.assign("job", self.state, self.routine, self.caps, self.now, session):
            logged += self.log(records)
        self.log([r.Handed(key=record.key) for record in logged if isinstance(record, r.Assigned)])
        return short(logged)

    def finish(self, outcome="done", tokens=0, **more):
        usage = Totals(budget_tokens=tokens, budget_usd=tokens / 1000)
        self.log([r.Finished(key=next(iter(self.state.open)), outcome=outcome, usage=usage, **more)])

    def deliver(self, *ids):
        for id in ids:
            self.log([decide.accept(self.state, Deliver("job", str(id), "", "{}"), self.now)])

    def budgets(self):
        return [run.assigned.budget.tokens for run in self.state.open.values()]


def short(records):
    def hours(time):
        return f"{(time - START) / HOUR:g}"

    return [
        f"{one.outcome} {hours(one.slot)}{f'-{hours(one.through)}' * bool(one.through)}"
        if isinstance(one, r.Passed)
        else f"triggered {hours(one.slot)}"
        if isinstance(one, r.Triggered)
        else "wakes"
        if getattr(one, "wakes", False)
        else type(one).__name__.lower()
        for one in records
    ]


def test_a_slot_runs_once_and_not_before_its_time():
    story = Story()
    assert [story.step(0.99), story.step(1), story.step(1)] == [[], ["triggered 1", "assigned"], []]


def test_after_downtime_the_newest_slot_runs_and_the_others_are_missed():
    assert Story().step(3.2) == ["missed 1", "missed 2", "triggered 3", "assigned"]


def test_years_of_downtime_take_a_bounded_number_of_records_and_leave_no_slot_out():
    logged = Story().step(50_000)
    assert logged[:2] == ["missed 1-49899", "missed 49900"] and len(logged) == decide.MAX_MISSED + 3


def test_a_slot_that_meets_an_open_run_is_skipped():
    story = Story()
    story.step(1)
    assert story.step(3) == ["missed 2", "skipped 3"]
    story.finish()
    assert [story.step(3.5), story.step(4)] == [[], ["triggered 4", "assigned"]]


def test_a_clock_that_is_set_back_repeats_no_run_and_stalls_no_routine():
    story = Story(every="", cron="@hourly")
    story.step(1)
    story.finish()
    story.step(9000)
    story.finish()
    assert [story.step(0.5), story.step(1.5), story.step(2)] == [["armed"], [], ["triggered 2", "assigned"]]


def test_a_new_schedule_counts_from_the_edit():
    story = Story()
    story.routine = replace(story.routine, every="2h")
    assert [story.step(2.5), story.step(4), story.step(4.5)] == [
        ["missed 1-2", "armed"],
        [],
        ["triggered 4.5", "assigned"],
    ]


def test_one_time_that_had_passed_when_its_file_was_read_is_missed():
    story = Story()
    story.routine = replace(story.routine, every="", at="2024-10-03T23:00:00Z")
    assert [story.step(0), story.step(1)] == [["armed", "missed -1"], []]


@pytest.mark.parametrize(
    ("outcomes", "is_paused"),
    [("f f f f", False), ("f f f f f", True), ("f f f f d f", False), ("f f c f f f", True)],
)
def test_five_failures_in_a_row_pause_it(outcomes, is_paused):
    story = Story()
    for hour, letter in enumerate(outcomes.split(), 1):
        story.step(hour)
        story.finish({"f": "failed", "d": "done", "c": "cancelled"}[letter])
    assert story.step() == ["paused"] * is_paused and story.step() == []


def test_nothing_of_a_pause_is_made_up_for():
    story = Story()
    story.log([r.Paused(by="hand", reason="")])
    assert story.step(3.5) == []
    assert short(story.log(decide.resume(story.state, "k", story.now, discard=False))) == ["skipped 1-3", "resumed"]
    assert [story.step(), story.step(4)] == [[], ["triggered 4", "assigned"]]


@pytest.mark.parametrize("limit", [{"day_runs": 1}, {"day_tokens": 100}, {"day_usd": 0.1}])
def test_a_days_limit_is_told_once_and_lifted_the_next_day(limit):
    story = Story(**limit)
    story.step(1)
    story.finish(tokens=100)
    assert [story.step(2), story.step(3)] == [["capped", "skipped 2"], ["skipped 3"]]
    assert next(iter(limit)) in story.state.day_at(story.now).capped
    assert story.step(24)[-2:] == ["triggered 24", "assigned"]


def test_resuming_lifts_no_limit_of_the_day():
    story = Story(day_runs=1)
    story.step(1)
    story.finish()
    story.step(2)
    story.log(decide.resume(story.state, "k", story.now, discard=False))
    assert story.state.day_at(story.now).capped and story.step(3) == ["skipped 3"]


def test_a_rest_that_was_too_small_for_one_run_is_not_tried_again_until_the_limit_is_raised():
    story = Story(day_tokens=100, max_tokens=80)
    story.step(1)
    story.finish(tokens=70)
    story.step(2)
    assert story.budgets() == [30]
    story.finish("failed", ran_out="tokens")
    assert story.step(3) == ["capped", "skipped 3"]
    story.routine = replace(story.routine, day_tokens=1000)
    assert story.step(4) == ["triggered 4", "assigned"] and not story.state.day_at(story.now).capped


def test_a_clock_that_is_set_back_a_day_lifts_no_limit():
    story = Story(webhook=True, day_runs=1)
    story.deliver(1, 2)
    assert story.step(1) == ["assigned", "capped"]
    assert "assigned" not in story.step(-20)


def test_every_routine_has_finite_limits_unless_it_says_otherwise():
    assert Caps.of(Routine(), Routines()) == Caps(Allowance(5_000_000), Allowance(25_000_000), 2000, 4)
    unlimited = Routine(max_tokens=0, day_tokens=0, day_runs=0)
    assert Caps.of(unlimited, Routines()) == Caps(Allowance(), Allowance(), None, 4)


def test_deliveries_queue_behind_the_bound_and_behind_a_pause():
    story = Story(webhook=True, parallel=2)
    story.deliver(1, 2, 3)
    assert story.step() == ["assigned"] * 2
    story.log([r.Paused(by="hand", reason="")])
    story.finish()
    assert story.step() == []
    story.log(decide.resume(story.state, "k", story.now, discard=False))
    assert story.step() == ["assigned"]


def test_runs_side_by_side_are_never_given_more_than_the_day_has():
    story = Story(webhook=True, max_tokens=40, day_tokens=100)
    story.deliver(1, 2, 3, 4)
    story.step()
    assert story.budgets() == [40, 40]
    story.finish(tokens=35)
    assert story.step() == []
    story.finish(tokens=35)
    story.step()
    assert story.budgets() == [30]


def test_a_delivery_to_a_named_session_waits_until_it_is_free_or_waits_itself():
    story = Story(webhook=True, session="ci")
    story.deliver(1, 2, 3)
    assert [story.step(session="busy"), story.step(session="free")] == [[], ["assigned"]]
    assert [story.step(session="busy"), story.step(session="waiting")] == [[], ["wakes"]]


def test_a_flood_is_refused_and_no_key_that_may_come_again_is_forgotten(monkeypatch):
    monkeypatch.setattr(decide, "MAX_QUEUED_DELIVERIES", 2)
    for module in (decide, states):
        monkeypatch.setattr(module, "MAX_DELIVERY_KEYS", 3)
    story = Story(webhook=True)
    story.deliver(1, 2)
    with pytest.raises(PerdureError, match="2 deliveries queued"):
        story.deliver(3)
    story.step()
    story.deliver(3)
    with pytest.raises(PerdureError, match="3 deliveries in 10 days"):
        story.deliver(4)
    story.now += 11 * DAY
    story.deliver(4)
    assert len(story.state.delivery_keys) == 3


def test_a_restore_pauses_once_and_skips_what_may_have_run_since():
    story = Story(webhook=True, parallel=1)
    story.deliver(1, 2)
    story.step()
    seq = story.state.seq
    assert short(story.log(decide.after_restore(story.state, seq, START))) == ["paused", "finished"]
    story.log(decide.resume(story.state, "k", story.now, discard=False))
    story.deliver(3)
    assert decide.after_restore(story.state, seq, START) == [] and len(story.state.open) == 1


@pytest.mark.parametrize(("ran_out", "is_capped"), [("usd", True), ("tokens", False), (None, False)])
def test_only_the_days_own_limit_caps_a_routine(ran_out, is_capped):
    story = Story(max_tokens=100, day_usd=50)
    story.step(1)
    story.finish("failed", tokens=99, ran_out=ran_out)
    assert ("capped" in story.step(2)) == is_capped


@pytest.mark.parametrize("schedule", [{"every": "1h"}, {"every": "", "cron": "@hourly"}])
def test_a_clock_that_is_wrong_at_boot_and_then_corrected_leaves_no_trace(schedule):
    story = Story(**schedule)
    story.step(300)
    story.finish()
    assert [story.step(-9000.3), story.step(300.5)] == [["armed"], ["armed"]]
    assert story.step(302) == ["missed 301", "triggered 302", "assigned"]


def test_a_clock_that_is_wrong_at_two_boots_in_a_row_leaves_none_either():
    story = Story()
    story.step(300)
    story.finish()
    assert [story.step(-9000.3), story.step(-9000.4), story.step(300.5)] == [["armed"]] * 3
    assert story.step(301) == ["triggered 301", "assigned"]
