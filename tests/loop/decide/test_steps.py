"""The next steps of a turn, for each state that it can be in."""

import pytest

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.state import MAX_STRIKES
from perdure.protocol.settings import Limits, Settings, Tools
from perdure.workers.loop.decide import recovery, steps
from tests.rig.records import (
    DONE,
    REQUEST,
    USER,
    answer,
    call,
    calling,
    dispatch,
    folded,
    miss,
    question,
    result,
    saying,
)

SETTINGS = Settings(limits=Limits(max_rounds=3, max_repeats=2))
ONE, TWO = calling(call()), calling(call(), call())
REMEMBER = calling(call("remember", text="it"))
STEER, CANCEL = r.Steer(content="also"), r.Cancel()
CRASHES = [r.Resume()] * (MAX_STRIKES + 1)


def words(step):
    match step:
        case steps.AskModel(at, first):
            return "ask" + " first" * first + f" at {at:g}" * bool(at)
        case steps.PrepareCall(call):
            return f"prepare {call.index}"
        case steps.AwaitAnswer(asked):
            return f"await {asked.index}"
        case steps.RunCall(call):
            return f"run {call.index}"
        case steps.StopCall(call, wait):
            return f"{'stop' if wait else 'abandon'} {call.index}"
        case steps.Append(records):
            return "log " + " ".join(
                f"{getattr(one, 'status', type(one).__name__.lower())} {one.index}" for one in records
            )
        case steps.EndTurn(end):
            return f"end {end.problem.type if end.problem else end.stop_reason}" + " withdrawn" * bool(end.refusal)


def decided(*records, settings=SETTINGS, failure=None):
    state = folded(USER, *records)
    return ", ".join(map(words, steps.next_steps(state, state.turn, settings, 0.0, failure)))


def rounds(*outputs):
    return [record for text in outputs for record in (*ONE, result(text=text))]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], "ask first"),
        ([*saying(), DONE, USER], "ask first"),
        ([REQUEST], "ask"),
        ([REQUEST, r.Partial(text="ha"), r.Resume()], "ask"),
        ([REQUEST, miss(retry_at=12.5)], "ask at 12.5"),
        ([REQUEST, miss(retry_at=12.5), miss("fall_back")], "ask"),
        (saying(), "end end_turn"),
        (saying(stop="max_tokens"), "end max_tokens"),
        ([REQUEST, STEER, r.Reply(text="Done.")], "ask"),
        ([*saying(), STEER, REQUEST], "ask"),
        (rounds("a"), "ask"),
        (rounds("a", "b", "c"), "end max_turn_requests"),
        ([*rounds("a", "b", "c"), STEER], "ask"),
    ],
)
def test_the_model_is_asked_until_it_has_answered_all_that_was_said(records, expected):
    assert decided(*records) == expected


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (TWO, "prepare 0"),
        ([*TWO, question()], "await 0"),
        ([*TWO, question(), answer("allow")], "prepare 0"),
        ([*TWO, question(), answer("deny")], "log denied 0"),
        ([*TWO, question(), answer("expired")], "log denied 0"),
        ([*TWO, question(), answer("deny_always"), result()], "log denied 1"),
        ([*TWO, dispatch()], "run 0"),
        ([*TWO, dispatch(), r.Resume()], "run 0"),
        ([*TWO, dispatch(), result()], "prepare 1"),
        ([*TWO, dispatch(1)], "run 1"),
        ([*TWO, dispatch(0), dispatch(1)], "run 0, run 1"),
        ([*TWO, question(0), dispatch(1)], "await 0, run 1"),
        ([*TWO, dispatch(0), dispatch(1), result(1)], "run 0"),
        ([*TWO, result(1), result(0)], "ask"),
        (REMEMBER, "log dispatch 0"),
        (calling(call("teleport")), "log error 0"),
        (calling(call("run", shell="zsh")), "log error 0"),
        # A child's question, and its answer, are not about the call that delegated.
        ([*ONE, dispatch(), question(relayed=9)], "await 0"),
        ([*ONE, dispatch(), question(relayed=9), answer("deny")], "run 0"),
    ],
)
def test_calls_begin_in_order_and_all_that_are_under_way_go_on(records, expected):
    assert decided(*records) == expected


def test_a_call_that_needs_no_machine_is_asked_about_too():
    assert decided(*REMEMBER, settings=Settings(tools=Tools(approval="ask"))) == "log question 0"


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([CANCEL], "end cancelled"),
        ([*saying(), CANCEL], "end cancelled"),
        ([*TWO, question(), CANCEL], "log cancelled 0 cancelled 1"),
        ([*TWO, dispatch(), CANCEL], "stop 0"),
        ([*TWO, dispatch(0), dispatch(1), CANCEL], "stop 0, stop 1"),
        ([*TWO, dispatch(), CANCEL, result()], "log cancelled 1"),
        ([*ONE, r.Damage(0, "", lines=1)], "log unknown 0"),
        ([CANCEL, r.Damage(0, "", lines=1)], "end storage"),
        (CRASHES[1:], "ask first"),
        (CRASHES, "end crash_loop"),
        ([*ONE, dispatch(), *CRASHES], "abandon 0"),
        ([*ONE, dispatch(), *CRASHES, result(status="unknown")], "end crash_loop"),
        ([REQUEST, miss("give_up")], "end model_unavailable"),
        ([REQUEST, miss("give_up", rejected="prompt")], "end model_unavailable withdrawn"),
        (saying(stop="refusal"), "end refusal withdrawn"),
        (saying(stop="refusal", calls=[call()]), "log cancelled 0"),
        (rounds("a", "a"), "end repeated_calls"),
    ],
)
def test_a_turn_that_ends_early_first_gives_every_call_a_result(records, expected):
    assert decided(*records) == expected


def test_a_failure_that_the_log_does_not_hold_ends_the_turn_unless_it_was_cancelled():
    failure = Problem("budget_exceeded", "No more.")
    assert decided(failure=failure) == "end budget_exceeded"
    assert decided(*ONE, dispatch(), failure=failure) == "stop 0"
    assert decided(CANCEL, failure=failure) == "end cancelled"


@pytest.mark.parametrize(
    ("resumes", "suspect", "cleared"),
    [(0, False, False), (1, False, True), (2, True, True), (MAX_STRIKES, False, True), (MAX_STRIKES + 1, False, False)],
)
def test_what_resumes_do_to_a_turn(resumes, suspect, cleared):
    turn = folded(USER, *[r.Resume()] * resumes).turn
    assert (recovery.is_suspect(turn), bool(recovery.clear_strikes(turn))) == (suspect, cleared)


def test_a_restored_turn_is_cancelled_once_however_much_of_that_was_logged():
    before = [USER, *TWO, dispatch()]
    records = recovery.after_restore(folded(*before).turn, 0.0)
    assert [getattr(one, "status", type(one)) for one in records] == [r.Notice, "unknown", "unknown", r.Cancel]
    for logged in range(len(records) + 1):
        assert recovery.after_restore(folded(*before, *records[:logged]).turn, 0.0) == records[logged:]
