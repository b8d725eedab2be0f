"""Summarise or ask, within which budget, and what to do when that fails."""

import pytest
from msgspec.structs import replace

from perdure.protocol.errors import PerdureError, Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Totals, Usage
from perdure.protocol.settings import Limits
from perdure.workers.loop.decide import compaction, retry
from perdure.workers.loop.decide.budget import Day
from perdure.workers.loop.decide.requests import ForReply, Observed, next_request
from perdure.workers.loop.model.interface import ModelError, Window
from tests.rig.records import (
    DONE,
    PROBLEM,
    REQUEST,
    START,
    USER,
    folded,
    miss,
    saying,
)

BARE = replace(START, tools=[])
WINDOW = Window(10_000, True, 10_000)
UNUSABLE = Problem(compaction.UNUSABLE, "No summary.")


def said(tokens):
    return r.User(content="word" * tokens)


def earlier(tokens):
    """A finished turn of about so many tokens."""
    return [said(tokens), r.Reply(text="ok"), DONE]


def requested(records, limits=None, window=WINDOW, price=lambda usage: None, **more):
    state = folded(*records, start=BARE)
    return next_request("a", state, state.turn, limits or Limits(), Observed("m", "m at here", window, price, **more))


def outcome(*arguments, **options):
    try:
        asked = requested(*arguments, **options)
    except PerdureError as error:
        return error.problem.type
    if isinstance(asked, ForReply):
        return f"reply of {asked.request.max_output}" if asked.request.max_output else "reply"
    return "needed summary" if asked.needed else "summary"


@pytest.mark.parametrize(
    ("records", "window", "expected"),
    [
        ([*earlier(7000), USER], WINDOW, "reply"),
        ([*earlier(9000), USER], WINDOW, "summary"),
        ([*earlier(11_000), USER], WINDOW, "needed summary"),
        ([*earlier(9000), USER, REQUEST, miss("none")], WINDOW, "reply"),
        ([*earlier(100), said(9000)], WINDOW, "reply"),
        ([*earlier(9000), USER], Window(10**6, True, 10_000), "summary"),
        ([*earlier(5000), USER, REQUEST, miss("compact", limit=4000)], WINDOW, "needed summary"),
        ([said(11_000)], WINDOW, "context_overflow"),
        ([said(11_000)], Window(10_000, False, 10_000), "reply"),
        ([said(5000), replace(REQUEST, estimate=5000), miss("compact", limit=4000)], WINDOW, "context_overflow"),
    ],
)
def test_a_full_context_is_summarised_first_where_that_helps(records, window, expected):
    assert outcome(records, window=window) == expected


def a_dollar_a_thousand(usage):
    return (usage.input + usage.output) / 1000


SPENT = [USER, *saying(usage=Usage(8, 892, 900, usd=0.9)), DONE]


@pytest.mark.parametrize(
    ("records", "limits", "options", "expected"),
    [
        ([USER], Limits(session_tokens=10**6), {}, "reply"),
        ([USER], Limits(session_tokens=1000), {}, "reply of 991"),
        ([*SPENT, said(200)], Limits(session_tokens=1000), {}, "budget_exceeded"),
        ([*SPENT, said(200)], Limits(session_usd=1), {"price": a_dollar_a_thousand}, "budget_exceeded"),
        ([USER], Limits(session_usd=1), {"price": a_dollar_a_thousand}, "reply of 991"),
        ([USER], Limits(day_usd=1), {}, "unknown_price"),
        ([USER], Limits(day_tokens=1000), {"day": Day(Totals(budget_tokens=995))}, "budget_exceeded"),
        ([USER], Limits(session_tokens=1000, day_tokens=500), {}, "reply of 491"),
        ([replace(USER, allowance=r.Allowance(tokens=109))], Limits(session_tokens=1000), {}, "reply of 100"),
    ],
)
def test_a_request_must_fit_every_budget(records, limits, options, expected):
    assert outcome(records, limits, **options) == expected


@pytest.mark.parametrize(("unreported", "words"), [(0, "has used 995 of"), (1, "has used about 995 of")])
def test_a_spent_budget_says_when_its_figure_holds_an_estimate(unreported, words):
    with pytest.raises(PerdureError, match=words):
        requested([USER], Limits(day_tokens=1000), day=Day(Totals(budget_tokens=995, unreported_rounds=unreported)))


def tokens(count):
    return Totals(budget_tokens=count)


@pytest.mark.parametrize(
    ("records", "limit", "options", "cap_and_reserve"),
    [
        ([USER], 10**6, {}, (0, 128_000)),
        ([USER], 10**6, {"day": Day(reserved=tokens(256_000))}, (16_384, 16_384)),
        ([USER], 50_000, {}, (16_384, 16_384)),
        ([USER], 50_000, {"day": Day(tokens(45_000))}, (4991, 4991)),
        ([USER], 50_000, {"day": Day(reserved=tokens(40_000))}, None),
        ([USER], 50_000, {"longest_reply": 30_000}, (0, 30_000)),
        ([USER], 50_000, {"longest_reply": 30_000, "day": Day(reserved=tokens(30_000))}, None),
        ([USER], 50_000, {"longest_reply": 30_000, "day": Day(tokens(30_000))}, (19_991, 19_991)),
        ([USER, replace(REQUEST, max_output=700)], 50_000, {}, (700, 700)),  # a retry keeps its round's cap
        ([USER, REQUEST, miss("wait", retry_at=2), r.Wake()], 50_000, {}, (16_384, 16_384)),  # but not for hours
    ],
)
def test_the_longest_reply_is_set_aside_and_a_request_waits_for_room(records, limit, options, cap_and_reserve):
    asked = requested(records, Limits(day_tokens=limit), **options)
    assert (asked and (asked.request.max_output, asked.reserve.budget_tokens)) == cap_and_reserve


@pytest.mark.parametrize(("records", "adopted"), [([USER], [r.Quirk("m at here", "q")]), ([USER, REQUEST], [])])
def test_another_sessions_quirk_is_adopted_between_rounds_only(records, adopted):
    assert requested(records, quirks=["q"]).request.quirks == adopted


def error(cause, **fields):
    return ModelError(cause, PROBLEM, **fields)


@pytest.mark.parametrize(
    ("failure", "misses", "situation", "remedy", "more"),
    [
        (error("transient"), [], {}, "retry", {"wait_s": 0.5}),
        (error("transient"), [miss()] * 3, {}, "retry", {"wait_s": 4}),
        (error("transient", retry_after_s=90), [], {}, "retry", {"wait_s": 90}),
        (error("transient", retry_after_s=90), [], {"models": 2}, "fall_back", {}),
        (error("transient"), [miss()] * 5, {}, "give_up", {}),
        (error("transient"), [miss()] * 2, {"models": 2}, "fall_back", {}),
        (error("unreachable"), [miss()] * 2, {}, "give_up", {}),
        (error("unreachable"), [miss()] * 2, {"has_answered": True}, "retry", {}),
        (error("auth"), [], {}, "refresh", {}),
        (error("auth"), [miss("refresh")], {"models": 2}, "give_up", {}),
        (error("quota"), [], {"models": 2}, "fall_back", {}),
        (error("image"), [], {"sends_images": True}, "drop_images", {}),
        (error("image"), [], {}, "give_up", {}),
        (error("overflow", limit=800), [], {}, "compact", {"limit": 800}),
        (error("overflow"), [], {"can_compact": False}, "retry", {}),
        (error("overflow"), [miss("compact")] * retry.MAX_SHRINKS, {}, "give_up", {}),
        (error("output_cap", limit=100), [], {}, "shorten", {"limit": 100}),
        (error("output_cap", limit=100), [], {"output_limit": 100}, "shorten", {"limit": 50}),
        (error("permanent", quirk="q"), [], {}, "retry", {"quirk": "q", "wait_s": 0}),
        (error("permanent", quirk="q"), [miss(quirk=r.Quirk("m", "q"))], {}, "give_up", {}),
        (error("permanent", nudge="n"), [miss(nudge="n")] * retry.MAX_NUDGES, {}, "give_up", {}),
        (error("permanent", rejected="prompt"), [], {}, "give_up", {"rejected": "prompt"}),
    ],
)
def test_each_failure_has_its_remedy_and_each_remedy_its_bound(failure, misses, situation, remedy, more):
    decision = retry.decide_retry(failure, retry.Situation(misses, max_retries=5, input_tokens=1000, **situation))
    assert (decision.remedy, {name: getattr(decision, name) for name in more}) == (remedy, more)


@pytest.mark.parametrize(
    ("tokens", "ending_before", "remedy", "trim"),
    [
        (9000, DONE, "none", False),
        (11_000, DONE, "give_up", False),
        (11_000, r.End(outcome="failed", problem=UNUSABLE), "none", True),
    ],
)
def test_a_turn_does_without_a_summary_if_it_can_and_the_second_that_cannot_is_trimmed(
    tokens, ending_before, remedy, trim
):
    records = [said(tokens), ending_before, USER]
    now = retry.Situation([miss(problem=UNUSABLE)] * retry.FEW_RETRIES, max_retries=5, input_tokens=tokens)
    turn = folded(*records, start=BARE).turn
    decision = retry.decide_summary_retry(ModelError("transient", UNUSABLE), now, requested(records), turn)
    assert (decision.remedy, decision.trim) == (remedy, trim)
