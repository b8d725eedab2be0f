"""Schedules as people type them, and the slots that they give."""

from datetime import UTC, datetime
from itertools import islice, takewhile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.routines.routine import Routine
from perdure.protocol.routines.schedule import Schedule, fixed

BERLIN = "Europe/Berlin"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def slots(schedule, after, count):
    found = islice(schedule.slots(at(after), at(after)), count)
    return [f"{datetime.fromtimestamp(slot, UTC):%m-%d %H:%M}" for slot in found]


@pytest.mark.parametrize(
    ("cron", "zone", "after", "expected"),
    [
        ("30 2 * * *", BERLIN, "2027-10-30 12:00", ["10-31 00:30", "11-01 01:30"]),
        ("30 2 * * *", BERLIN, "2027-10-31 01:10", ["11-01 01:30"]),  # from within the hour's second coming
        ("30 2 * * *", BERLIN, "2027-03-27 12:00", ["03-28 01:00", "03-29 00:30"]),
        ("0,30 2 * * *", BERLIN, "2027-03-27 12:00", ["03-28 01:00", "03-29 00:00"]),
        ("0 9 * * *", "America/New_York", "2027-03-13 00:00", ["03-13 14:00", "03-14 13:00"]),
        ("@hourly", BERLIN, "2027-10-30 23:30", ["10-31 00:00", "10-31 01:00", "10-31 02:00"]),
        ("@DAILY", "Asia/Kolkata", "2027-01-01 00:00", ["01-01 18:30"]),
        ("@weekly", "UTC", "2027-01-01 00:00", ["01-03 00:00", "01-10 00:00"]),
        ("@monthly", "UTC", "2027-01-01 00:00", ["02-01 00:00"]),
        ("0\t9  * * Mon-Fri", "UTC", "2027-01-01 12:00", ["01-04 09:00"]),
        ("0 9 ? * Wednesday,saturday", "UTC", "2027-01-01 12:00", ["01-02 09:00", "01-06 09:00"]),
        ("0 0 29 2 *", "UTC", "2027-01-01 00:00", ["02-29 00:00"]),
    ],
)
def test_a_cron_line_keeps_its_local_time_and_fires_once(cron, zone, after, expected):
    assert slots(Schedule.of(Routine(cron=cron), zone), after, len(expected)) == expected


@pytest.mark.parametrize(("typed", "seconds"), [("1s", 1), ("5m", 300), ("1h30m", 5400), ("1.5 Hours", 5400)])
def test_an_interval_counts_from_its_anchor_whatever_the_clocks_do(typed, seconds):
    anchor = at("2027-10-31 00:00")
    schedule = Schedule.of(Routine(every=typed), BERLIN)
    assert list(islice(schedule.slots(anchor + 2.5 * seconds, anchor + 0.4), 2)) == [
        anchor + 3 * seconds,
        anchor + 4 * seconds,
    ]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"cron": "30 2 * *"}, "has 4 fields"),
        ({"cron": "0 30 2 * * *"}, "has 6 fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 30 2 *"}, "never fires"),
        ({"cron": "0 0 */31 2 mon#5"}, "never fires"),
        ({"cron": "*/90 * * * *"}, "a step above 60"),
        ({"every": "PT5M"}, "not an interval"),
        ({"cron": "@daily", "tz": "CEST"}, "Name a place"),
        ({"cron": "@reboot"}, "@daily"),
        ({"cron": "@daily", "tz": "berlin"}, "Did you mean Europe/Berlin?"),
        ({"cron": "@daily", "tz": "GMT+2"}, "Name a place"),
        ({"cron": "@daily", "tz": "Europe"}, "not a time zone"),
        ({"cron": "@daily", "tz": "../../etc/passwd"}, "not a time zone"),
        ({"cron": "@daily", "tz": "__init__/x"}, "not a time zone"),
        ({"cron": "@daily", "tz": "a/" * 400 + "b"}, "not a time zone"),
        ({"every": "9" * 100_000}, "not an interval"),
        ({"every": "300"}, "a number and a unit"),
        ({"every": "0s"}, "from 1s"),
        ({"every": "1.5s"}, "whole seconds"),
        ({"every": "-5m"}, "not an interval"),
        ({"every": "1M"}, "minutes or months"),
        ({"every": "9" * 100 + "d"}, "to 10y"),
        ({"at": "2027-03-09"}, "with a time of day"),
        ({"at": "03/04/2027 10:00"}, "either number could be the month"),
        ({"at": "tomorrow 09:00"}, "not a date"),  # in a file it would move with each reading
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_wrong_schedule_is_refused_with_its_cause(fields, words):
    with pytest.raises(PerdureError) as raised:
        Schedule.of(Routine(**fields), "UTC")
    assert words in str(raised.value.problem)


def test_a_cron_line_is_never_given_a_zone_that_was_guessed():
    with pytest.raises(PerdureError, match="cannot be made out"):
        Schedule.of(Routine(cron="@daily"), "")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("in 2h", "2027-03-27T15:00:00+01:00"),
        ("+90 min", "2027-03-27T14:30:00+01:00"),
        ("14:30", "2027-03-27T14:30:00+01:00"),
        ("9:00", "2027-03-28T09:00:00+02:00"),
        ("Tomorrow at 9am", "2027-03-28T09:00:00+02:00"),
        ("today 12:15am", "2027-03-27T00:15:00+01:00"),
        ("2027-07-01 08:00", "2027-07-01T08:00:00+02:00"),
        ("2027-07-01t08:00:00z", "2027-07-01T10:00:00+02:00"),
        ("1 July 2027 8pm", "2027-07-01T20:00:00+02:00"),
        ("2027/07/01 08:00", "2027-07-01T08:00:00+02:00"),
        ("2027-07-01 08:00 UTC", "2027-07-01T10:00:00+02:00"),
    ],
)
def test_a_time_is_fixed_when_the_routine_is_made(typed, expected):
    assert fixed(typed, BERLIN, at("2027-03-27 12:00")) == expected


FIELD = st.sampled_from(["*", "*/7", "2", "0,30", "1-3", "59", "L", "mon", "", "?", "3/0", "²"])
CRONS = st.sampled_from(["* * * * *", "*/20 2 * * *", "30 2 * * *", "0 */5 * * 1", "15 1-3 * * *"])
ZONES = st.sampled_from([BERLIN, "Australia/Lord_Howe", "America/Santiago", "UTC"])
CHANGES = st.sampled_from(["2027-03-27", "2027-10-30", "2027-04-03", "2027-09-04", "2027-10-02"]).map(at)


@given(st.lists(FIELD, min_size=4, max_size=6).map(" ".join) | st.text(), st.sampled_from(["cron", "every", "at"]))
def test_any_text_is_a_schedule_in_words_or_a_clear_error(text, key):
    try:
        schedule = Schedule.of(Routine(**{key: fixed(text, BERLIN, 1.8e9) if key == "at" else text}), BERLIN)
    except PerdureError as error:
        assert error.problem.type == "invalid_routine"
    else:
        assert str(schedule)


@given(CRONS, ZONES, CHANGES, st.integers(0, 2 * 86400), st.integers(1, 200))
def test_the_slots_are_the_same_wherever_a_loop_takes_them_up(cron, zone, start, later_s, most):
    schedule = Schedule.of(Routine(cron=cron), zone)
    end = start + 2 * 86400

    def after(time):
        return list(takewhile(lambda slot: slot <= end, schedule.slots(time, 0)))

    whole = after(start)
    assert whole == sorted(set(whole))
    assert after(start + later_s) == [slot for slot in whole if slot > start + later_s]
    assert schedule.latest(start, end, 0, most) == whole[-most:]
