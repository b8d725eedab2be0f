"""Whole outages: each failure is decided and folded as the loop would, on a clock that costs nothing."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from perdure.protocol.session import records as r
from perdure.protocol.session.fold import LONGEST_ATTEMPT_S, apply
from perdure.protocol.settings import Limits
from perdure.workers.loop.decide import retry
from perdure.workers.loop.model.interface import ModelError
from tests.rig.records import PROBLEM, REQUEST, USER, calling, folded, miss, saying

DOWN, BROKE, WRONG = (ModelError(cause, PROBLEM) for cause in ("transient", "quota", "permanent"))
HOURS_6 = 6 * 3600


def until(seconds, cause="transient"):
    return ModelError(cause, PROBLEM, retry_after_s=seconds)


def outage(*errors, before=(), watched=False, jump_s=0, **limits):
    """Each model always fails with its error. Returns when each was tried, and the last remedy."""
    state = folded(USER, *before)
    turn, now, tries = state.turn, 0.0, []

    def log(record):
        jumped = jump_s * (len(tries) > 9)
        record = replace(record, seq=state.seq + 1, turn=1, time=now + jumped)
        apply(state, replace(record, retry_at=record.retry_at + jumped) if getattr(record, "retry_at", 0) else record)

    while len(tries) < 2000:
        log(REQUEST)
        error = errors[turn.fallbacks]
        tries.append((round(now), turn.fallbacks))
        seen = retry.situation_of(state, turn, REQUEST, Limits(**limits), len(errors), 0.0, watched=watched)
        decided = retry.decide_retry(error, seen)
        if decided.remedy in ("give_up", "wait_for_key"):
            break
        log(retry.miss_of(error, decided, state.request, now))
        now += decided.wait_s
        log(r.Wake())
    return tries, decided


@pytest.mark.parametrize("jump_s", [0, 10**6, -(10**6)])
def test_a_model_is_tried_at_most_a_minute_apart_for_six_hours_whatever_the_clock_does(jump_s):
    tries, last = outage(DOWN, jump_s=jump_s)
    assert max(later - earlier for (earlier, _), (later, _) in pairwise(tries)) == 60
    assert -2 <= HOURS_6 - tries[-1][0] <= 2 + LONGEST_ATTEMPT_S * (jump_s > 0)
    assert "limits.patience_s" in last.problem.hint


@pytest.mark.parametrize(
    ("errors", "options", "waits"),
    [
        ([DOWN], {"patience_s": 0}, False),
        ([DOWN], {"watched": True}, False),
        ([DOWN], {"watched": True, "before": calling()}, True),
        ([DOWN], {"watched": True, "before": [r.Resume()]}, True),
        ([BROKE], {}, False),
        ([WRONG, BROKE], {}, False),
        ([until(3600, "quota")], {}, True),
        ([until(2 * HOURS_6, "quota")], {}, False),
        ([until(3 * 3600)], {}, True),
        ([until(7000)], {"patience_s": 5}, False),
        ([DOWN, WRONG], {}, True),
        ([DOWN, ModelError("auth", PROBLEM)], {}, True),
        ([BROKE, DOWN], {}, True),
        ([ModelError("auth", PROBLEM)], {}, False),
    ],
)
def test_a_turn_waits_where_that_may_help_and_nobody_is_there_to_be_told(errors, options, waits):
    tries, last = outage(*errors, **options)
    assert (tries[-1][0] > 3600, last.remedy) == (waits, "give_up")


def test_a_server_that_names_a_time_is_left_alone_while_the_other_is_tried():
    tries, _ = outage(until(3600), DOWN)
    first = [time for time, model in tries if model == 0]
    assert len(first) == 6 and all(3600 <= later - earlier <= 3660 for earlier, later in pairwise(first))
    assert len(tries) > 300


def test_a_server_that_names_a_very_short_time_is_still_backed_off_from():
    tries, _ = outage(until(0.02))
    assert len(tries) < 400


def test_the_first_model_is_tried_again_when_the_fallback_that_had_taken_over_fails():
    tries, _ = outage(WRONG, WRONG, before=[REQUEST, miss("fall_back"), *saying()])
    assert [model for _, model in tries] == [1, 0, 1]


@pytest.mark.parametrize(
    ("missing", "watched", "expected"),
    [
        ("unset", False, ("wait_for_key", 0)),
        ("unreadable", False, ("wait_for_key", 2)),
        ("unset", True, ("give_up", 0)),
    ],
)
def test_a_key_that_is_missing_is_waited_for(missing, watched, expected):
    _, last = outage(ModelError("auth", PROBLEM, missing_key=missing), watched=watched)
    assert (last.remedy, last.wait_s) == expected
