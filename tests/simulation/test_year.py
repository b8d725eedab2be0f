"""Schedules in Berlin through reboots and both changes of daylight saving, against slots that are worked out here."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from perdure.protocol.messages.routines import AddRoutine
from perdure.protocol.routines import records as rr
from perdure.protocol.routines.routine import Routine
from perdure.protocol.session import records as r
from perdure.protocol.settings import Limits, Tools
from perdure.protocol.wire.frames import Message
from perdure.workers.loop.routines import runner

from .audit import read_logs
from .audit_routines import History, runs_have_one_turn
from .run import live
from .world import EPOCH, Schedule, World

MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
BERLIN = ZoneInfo("Europe/Berlin")
SPRING = datetime(2027, 3, 28, 1, tzinfo=UTC).timestamp()  # 02:00 becomes 03:00
AUTUMN = datetime(2027, 10, 31, 1, tzinfo=UTC).timestamp()  # 03:00 becomes 02:00
ROUTINES = {
    "nightly": Routine(prompt="nightly run;", cron="30 2 * * *"),
    "sundays": Routine(prompt="sundays;", cron="15 */2 * * sun"),
    "interval": Routine(prompt="interval;", every="31h"),
}
DOWNTIMES_S = (0.0, 0.0, 0.0, 20.0, 20.0, 10 * MINUTE_S, 3 * HOUR_S, 5 * HOUR_S, DAY_S, 3 * DAY_S)
SETTLE_S = 10.0  # for a run, or for a recovery


class Blow(NamedTuple):
    time: float
    downtime_s: float = 0.0
    fault: str = "power"
    points: int = 1  # it strikes at that write, sync or send after `time`. With 0, power is lost at once


@pytest.fixture(autouse=True)
def seldom_looks(monkeypatch):
    monkeypatch.setattr(runner, "LOOK_S", HOUR_S)


def expected_slots(begin, end):
    """A fixed time has one slot a day, when the clock first shows it or has passed it. `*` goes by the clock alone."""
    quarters = [datetime.fromtimestamp(time, BERLIN) for time in range(int(begin) + 900, int(end), 900)]
    nights = {}
    for moment in quarters:
        if (2, 30) <= (moment.hour, moment.minute) <= (3, 0):
            nights.setdefault(moment.date(), moment)
    sundays = [one for one in quarters if one.isoweekday() == 7 and one.hour % 2 == 0 and one.minute == 15]
    return {
        "nightly": [moment.timestamp() for moment in nights.values()],
        "sundays": [moment.timestamp() for moment in sundays],
        "interval": list(range(int(begin) + 31 * HOUR_S, int(end), 31 * HOUR_S)),
    }


def live_through(begin, end, blows, seed=1):
    """Returns the world, and the stretches of time in which its loop may have been away."""
    world = World(Schedule(seed))
    world.clock_offset_s = begin - EPOCH
    world.settings = replace(world.settings, limits=Limits(day_tokens=0), tools=Tools(approval="allow"))
    world.unreliability = world.model_outage_s = 0
    outages = []

    async def story(world, people):
        peer = world.network.peer(people, "loop")
        for name, routine in ROUTINES.items():
            request = AddRoutine(name, "add", replace(routine, tz="Europe/Berlin", workspace="/work"))
            await people.spawn(peer.call(request, Message))
        for blow in sorted(blows):
            if blow.time > world.now():
                await asyncio.sleep(blow.time - world.now())
                await strike(world, blow)
                outages.append((blow.time, world.now()))
        await asyncio.sleep(end - world.now())

    return live(world, story), outages


async def strike(world, blow):
    world.downtime_s = blow.downtime_s
    if blow.points:
        world.plan(blow.fault, blow.points)
    else:
        world.reboot()
    await asyncio.sleep(blow.downtime_s + SETTLE_S)
    world.calm()


def outcomes_of(world, outages, slots):
    """Holds every routine to its slots, and counts how they ended."""
    assert not world.breaches
    logs = read_logs(world)
    outcomes = Counter()
    for name, expected in slots.items():
        history = History(world, name, logs)
        assert not list(runs_have_one_turn(world, history, logs))
        recorded = records_by_slot(history, expected)
        for slot in expected:
            was_away = any(begin - SETTLE_S <= slot <= end for begin, end in outages)
            if isinstance(record := recorded.get(slot), rr.Triggered):
                ((message, _, log),) = history.messages[record.key]
                assert message.origin.slot == slot
                assert was_away or message.time < slot + 0.1
                end = next(one for one in log if isinstance(one, r.End) and one.turn == message.turn)
                assert was_away or end.outcome == "done"
                outcomes["on time" if message.time < slot + 1 else "late"] += 1
            else:
                assert was_away and (record or history.is_damaged), f"{name} had no run for {slot}"
                outcomes[record.outcome if record else "lost in a hole"] += 1
    return outcomes


def records_by_slot(history, expected):
    recorded = {}
    for record in history.of(rr.Triggered | rr.Passed):
        assert record.slot in expected, f"{history.name} has a record for {record.slot}, which is no slot"
        for slot in expected:
            if record.slot <= slot <= max(record.slot, getattr(record, "through", 0)):
                assert slot not in recorded, f"{history.name} has two records for {slot}"
                recorded[slot] = record
    return recorded


def test_each_slot_of_a_year_of_reboots_has_one_run_or_one_record():
    begin, end = EPOCH, EPOCH + 365 * DAY_S
    slots = expected_slots(begin, end)
    random = Random(0)
    quiet = [(change - 4 * DAY_S, change + DAY_S) for change in (SPRING, AUTUMN, end)]  # so that no other is under way
    every_slot = [slot for some in slots.values() for slot in some if not any(a < slot < b for a, b in quiet)]
    blows = [Blow(SPRING - 10 * MINUTE_S, 20 * MINUTE_S, points=0)]
    blows += [Blow(AUTUMN - 29 * MINUTE_S, 50 * MINUTE_S, points=0), Blow(AUTUMN + 29 * MINUTE_S, 120, points=0)]
    for slot in random.sample(every_slot, 40):
        blows.append(Blow(slot - random.uniform(0, HOUR_S), random.choice(DOWNTIMES_S), points=0))
    for slot in random.sample(every_slot, 160):
        fault = random.choice(("reboot", "reboot", "power_again", "kill_again", "kill_all"))
        downtime_s = random.choice(DOWNTIMES_S) * (fault == "reboot")
        blows.append(Blow(slot - 0.01, downtime_s, fault, points=random.randrange(1, 25)))

    world, outages = live_through(begin, end, blows)

    outcomes = outcomes_of(world, outages, slots)
    assert {name: len(some) for name, some in slots.items()} == {"nightly": 365, "sundays": 624, "interval": 282}
    assert world.boots > 100 and min(outcomes["on time"] / 20, outcomes["late"], outcomes["missed"]) > 20
    assert outcomes["lost in a hole"] < 5


@pytest.mark.parametrize("change", [SPRING, AUTUMN], ids=["spring", "autumn"])
@pytest.mark.parametrize("downtime_s", [None, MINUTE_S, 40 * MINUTE_S, 2 * HOUR_S])
def test_a_reboot_at_any_time_of_the_night_in_which_the_clocks_change_loses_and_doubles_nothing(change, downtime_s):
    begin, end = change - 3 * HOUR_S, change + 5 * HOUR_S
    slots = expected_slots(begin, end)
    nights = [[Blow(change + minutes * MINUTE_S + 30, downtime_s, points=0)] for minutes in range(-61, 61, 15)]
    for blows in nights if downtime_s else [[]]:
        outcomes = outcomes_of(*live_through(begin, end, blows), slots)
        assert outcomes.total() == {SPRING: 1 + 3, AUTUMN: 1 + 5}[change]
