import asyncio
from contextlib import asynccontextmanager
from itertools import count, islice

import pytest
from msgspec.structs import replace

from perdure.protocol.messages.snapshots import RevertSpans
from perdure.protocol.session import records as r
from perdure.protocol.store.reader import Log
from perdure.protocol.store.writer import Writer
from perdure.workers.loop import changes
from perdure.workers.loop.decide import inbox, recovery, snapshots, steps
from perdure.workers.loop.model.interface import Window
from perdure.workers.loop.parking import Parking
from perdure.workers.loop.sessions.marker import Marker
from perdure.workers.loop.sessions.session import Session
from perdure.workers.vm.dispatch import Dispatcher

from .disk import Disk
from .model import WINDOW, Model
from .run import all_schedules, report, run
from .world import Schedule

SHARES, SCHEDULES = 4, 2000


@pytest.mark.timeout(600)  # it is all computation, so a busy machine stretches it
@pytest.mark.parametrize("share", range(SHARES))
def test_every_promise_holds_whatever_fails_and_whenever(share):
    for schedule in islice(all_schedules(share, SHARES), SCHEDULES // SHARES):
        world = run(schedule)
        assert not world.breaches, report(world)


RARE = {
    "a kill as a wait that follows a short one is put away": Schedule(3084527446, 136, "clock_back_again"),
    "a client opens a parent whose wake was not written": Schedule(67, 269, "fail_once"),
    "a write fails while its broken session is being opened again": Schedule(3569312327, 36, "fail_for_good"),
    "a cancel falls in the instant in which the briefing ends": Schedule(3173532490, 110, "fail_for_good"),
    "one of several steps fails as their driver is cancelled": Schedule(50, 63, "fail_and_kill"),
    "a routine leaves its session as a delivery wakes a run there": Schedule(2669, 143, "clock_back"),
}


@pytest.mark.parametrize("case", RARE)
def test_every_promise_holds_in_schedules_that_only_a_long_run_reaches(case):
    world = run(RARE[case])
    assert not world.breaches, report(world)


def test_a_schedule_replays_exactly():
    first, second = (run(Schedule(3, 60, "power_again")) for _ in range(2))
    assert (first.points, first.sent) == (second.points, second.sent)
    assert first.lost_power


@pytest.mark.parametrize("cheap", [WINDOW, 10**6])
def test_a_context_is_summarised_before_a_dearer_tier_however_large_the_window(monkeypatch, cheap):
    async def window(self):
        return Window(10**6, True, cheap)

    monkeypatch.setattr(Model, "window", window)
    chosen = [schedule for schedule in map(Schedule, range(60)) if not (schedule.has_routines or schedule.has_channels)]
    worlds = [world for world in map(run, chosen) if not world.unreliability]
    logs = [Log(world.home, "a", Disk(world.medium)).entries() for world in worlds]
    in_turns = [record for log in logs for record in log if isinstance(record, r.Summary) and record.turn]
    assert bool(in_turns) == (cheap == WINDOW) and not any(world.breaches for world in worlds)


def first_breach(fault, promise):
    chosen = (Schedule(seed, 1 + seed * 7 % 200, fault) for seed in count() if not Schedule(seed).has_channels)
    breaches = (breach for schedule in islice(chosen, 1000) for breach in run(schedule).breaches)
    return next((breach for breach in breaches if breach.startswith(promise)), None)


def test_a_missing_sync_is_caught(monkeypatch):
    monkeypatch.setattr(Writer, "append", lambda self, lines: (self._file or self._reopen()).write(lines))
    monkeypatch.setattr(Writer, "rest", lambda self: None)
    assert first_breach("kill", "P1")


def test_a_missing_key_check_is_caught(monkeypatch):
    @asynccontextmanager
    async def always_new(self, key):
        yield True

    monkeypatch.setattr(Session, "admitting", always_new)
    assert first_breach("kill", "P1")


def test_a_missing_epoch_check_is_caught(monkeypatch):
    monkeypatch.setattr(Dispatcher, "remembers", lambda self, machine, epoch: True)
    assert "started 2 times" in first_breach("guest", "P3")


def test_a_marker_that_is_not_synced_is_caught(monkeypatch):
    monkeypatch.setattr(Marker, "sync", lambda self: None)
    assert first_breach("power", ("P2: the last turn", "P8"))


def test_a_prompt_that_stays_in_the_inbox_after_its_turn_is_caught(monkeypatch):
    monkeypatch.setattr(
        inbox, "next_prompt", lambda state, _: replace(state.inbox[0].prompt, queued=state.inbox[-1].seq)
    )
    assert first_breach("kill", "P8")


def test_a_wait_that_goes_by_the_time_of_day_alone_is_caught(monkeypatch):
    monkeypatch.setattr(Parking, "_inherit", Parking._add)
    assert any(breach.startswith("P9") for breach in breaches_of_long_waits())


def breaches_of_long_waits():
    """The clock goes back as a turn is put away, and the loop is killed some way into its wait."""
    for seed in (seed for seed in range(200) if not Schedule(seed).has_channels):
        points = len(run(Schedule(seed)).points)
        for point in range(1, points, 7):
            yield from run(Schedule(seed, point, "clock_back_again")).breaches


def test_a_restored_turn_that_goes_on_is_caught(monkeypatch):
    monkeypatch.setattr(recovery, "after_restore", lambda state, seq, taken: [])
    assert "restored" in first_breach("restore_again", "P3: turn")


def test_a_command_that_does_not_wait_for_its_snapshot_is_caught(monkeypatch):
    monkeypatch.setattr(snapshots, "is_due_before", lambda state, turn, under_way: False)
    assert "no snapshot" in first_breach("kill", "P3")


def test_an_undo_that_does_not_wait_for_its_record_is_caught(monkeypatch):
    finish_undo = changes.finish_undo

    async def hasty(world, session):
        world.vm.hint(RevertSpans(session.owner, session.state.undo.spans))
        await asyncio.sleep(0.04)
        await finish_undo(world, session)

    monkeypatch.setattr(changes, "finish_undo", hasty)
    assert "before the undo was durable" in first_breach("none", "P3")


def test_commands_that_overlap_are_caught(monkeypatch):
    monkeypatch.setattr(steps, "is_read", lambda call, offered: True)
    assert "side by side" in first_breach("kill", "P3")
