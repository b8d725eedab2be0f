"""The next steps of a turn, for each state that it can be in."""

import pytest

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.state import MAX_STRIKES
from perdure.protocol.settings import Limits, Settings, Tools
from perdure.protocol.settings.redact import PLACEHOLDER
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
    parked,
    question,
    result,
    saying,
)

SETTINGS = Settings(limits=Limits(max_rounds=3, max_repeats=2, parallel=3), tools=Tools(snapshots=False))
ONE, TWO = calling(call()), calling(call(), call())
REMEMBER = calling(call("remember", text="it"))
READ, HELP = call("read_file", path="a"), call("delegate", task="it")
STEER, CANCEL = r.Steer(content="also"), r.Cancel()
CRASHES = [r.Resume()] * (MAX_STRIKES + 1)


def words(step):
    match step:
        case steps.AskModel(first):
            return "ask" + " first" * first
        case steps.BeginCalls(calls):
            return "begin " + " ".join(str(call.index) for call in calls)
        case steps.FollowChildren(calls):
            return "follow " + " ".join(str(call.index) for call in calls)
        case steps.TakeSnapshot(closes):
            return "snapshot after" if closes else "snapshot before"
        case steps.Append([r.Park() as park]):
            return f"park for {park.awaits} until {park.until:g}"
        case steps.Append([r.Check()]):
            return "check"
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


def waiting(seconds):
    return [*calling(call("wait", seconds=seconds)), dispatch(epoch="")]


def rounds(*outputs):
    return [record for text in outputs for record in (*ONE, result(text=text))]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], "ask first"),
        ([*saying(), DONE, USER], "ask first"),
        ([REQUEST], "ask"),
        ([REQUEST, r.Partial(text="ha"), r.Resume()], "ask"),
        ([REQUEST, miss(retry_at=12.5)], "park for model until 12.5"),
        ([REQUEST, miss(retry_at=12.5), parked("model")], ""),
        ([REQUEST, miss(retry_at=12.5), parked("model"), STEER], ""),
        ([REQUEST, miss(retry_at=12.5), parked("model"), r.Wake()], "ask"),
        ([REQUEST, miss(retry_at=12.5), REQUEST, miss("fall_back")], "ask"),
        ([REQUEST, miss("wait_for_key")], "park for key until 0"),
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
        (TWO, "begin 0"),
        ([*TWO, question()], "park for permission until 600"),
        ([*TWO, question(), parked("permission")], ""),
        ([*TWO, question(), parked("permission"), answer("allow")], "begin 0"),
        ([*TWO, question(), answer("deny")], "log denied 0"),
        ([*TWO, question(), answer("expired")], "log denied 0"),
        ([*TWO, dispatch()], "run 0"),
        ([*TWO, dispatch(), r.Resume()], "run 0"),
        ([*TWO, dispatch(), result()], "begin 1"),
        ([*TWO, dispatch(1)], "run 1"),
        ([*TWO, dispatch(0), dispatch(1)], "run 0, run 1"),
        ([*TWO, dispatch(0), dispatch(1), result(1)], "run 0"),
        ([*TWO, result(1), result(0)], "ask"),
        (REMEMBER, "begin 0"),
        (waiting(60), "park for time until 60"),
        ([*waiting(60), parked("time")], ""),
        ([*waiting(60), parked("time"), STEER], "log ok 0"),
        ([*waiting(60), parked("time"), CANCEL], "log cancelled 0"),
        *((waiting(seconds), "log error 0") for seconds in (-1, 0, 1e12)),
        *((calling(call("wait", **given)), "log error 0") for given in ({"minutes": 1}, {"seconds": "soon"})),
        (calling(call("teleport")), "log error 0"),
        (calling(call("run", shell="zsh")), "log error 0"),
        # A child's question, and its answer, are not about the call that delegated.
        ([*calling(HELP), dispatch(), question(relayed=9)], "follow 0"),
        ([*calling(HELP), dispatch(), question(relayed=9), answer("deny")], "follow 0"),
        ([*calling(call("wait", job=1)), dispatch()], "run 0"),
        ([*calling(call("wait", job=1)), dispatch(), parked("job", job=1)], ""),
        ([*calling(call("wait", job=1)), dispatch(), parked("job", job=1), STEER], "run 0"),
        ([*calling(r.Call("c", "wait", "{}")), dispatch()], "log error 0"),
        (calling(call("run", command="rm -r out", folder="site")), "log error 0"),
        (calling(call("run", command=f"echo {PLACEHOLDER} > .env")), "log error 0"),
    ],
)
def test_calls_begin_in_order_and_all_that_are_under_way_go_on(records, expected):
    assert decided(*records) == expected


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (calling(READ, HELP, READ, READ), "begin 0 1 2"),
        (calling(READ, call(), READ), "begin 0"),
        (calling(call(), READ), "begin 0"),
        (calling(READ, call("read_file", file="a"), READ), "begin 0"),
        ([*calling(READ, HELP, READ), dispatch(0), dispatch(1)], "run 0, run 1"),
        ([*calling(HELP, HELP, call()), dispatch(0), dispatch(1)], "follow 0 1"),
        ([*calling(HELP, HELP, call()), dispatch(0), dispatch(1), result(1), result(0)], "begin 2"),
        ([*calling(*[HELP] * 5), dispatch(0), dispatch(1), dispatch(2)], "follow 0 1 2"),
        ([*calling(*[HELP] * 5), dispatch(0), dispatch(1), dispatch(2), result(1)], "begin 3"),
        ([*calling(HELP, HELP), dispatch(0), dispatch(1), question(1, relayed=9)], "follow 1"),
        ([*calling(HELP, HELP), dispatch(0), question(1)], "park for permission until 600"),
    ],
)
def test_reads_and_delegates_overlap_up_to_the_limit_and_other_calls_run_alone(records, expected):
    assert decided(*records) == expected


BEFORE, AFTER = r.Snapshot(id="a"), r.Snapshot(closes=True, id="b")
CHANGED = [*ONE, dispatch(), BEFORE, result()]
STARTED_A_JOB = [*ONE, dispatch(), BEFORE, result(facts={"job": 1, "running": True})]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([*calling(READ), dispatch()], "run 0"),
        ([*calling(READ), dispatch(), result(), *saying()], "end end_turn"),
        ([*ONE, dispatch()], "snapshot before"),
        ([*calling(READ, HELP), dispatch(0), dispatch(1)], "snapshot before"),
        ([*TWO, dispatch(), BEFORE, result(), dispatch(1)], "run 1"),
        (CHANGED, "snapshot after"),
        ([*CHANGED, AFTER], "ask"),
        ([*STARTED_A_JOB, *saying()], "snapshot after"),
        ([*CHANGED, CANCEL], "snapshot after"),
        ([*CHANGED, AFTER, *saying()], "end end_turn"),
        ([*CHANGED, *CRASHES], "end crash_loop"),
        ([*TWO, dispatch(), BEFORE, result(), question(1)], "snapshot after"),
        ([*CHANGED, AFTER, *ONE, dispatch()], "snapshot before"),
        ([*STARTED_A_JOB, *waiting(60)], "park for time until 60"),
        ([*STARTED_A_JOB, *calling(call("job", number=1)), dispatch(), result(facts={"job": 1})], "snapshot after"),
        ([*calling(call("wait", job=1)), dispatch()], "snapshot before"),
        ([*ONE, dispatch(), r.Snapshot(problem="Too large."), result(), *saying()], "end end_turn"),
    ],
)
def test_a_snapshot_comes_before_a_rounds_first_change_and_after_its_last_and_none_without_one(records, expected):
    assert decided(*records, settings=Settings()) == expected


def test_the_same_poll_is_a_loop_only_without_a_wait_between():
    settings = Settings(limits=Limits(max_repeats=2))
    poll = [*rounds("pending"), *waiting(5)]
    assert decided(*[*poll, parked("time"), result()] * 3, settings=settings) == "ask"
    assert decided(*[*poll, result(status="error")] * 3, settings=settings) == "end repeated_calls"


def checked(exit_code, status="ok"):
    return [r.Check(calls=[call()]), dispatch(), result(status=status, facts={"exit_code": exit_code})]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (saying(), "check"),
        (saying(stop="max_tokens"), "check"),
        ([*saying(), r.Check(calls=[call()])], "begin 0"),
        ([*saying(), *checked(0)], "end end_turn"),
        ([*saying(), *checked(0), STEER], "ask"),
        ([*saying(), *checked(1)], "ask"),
        ([*saying(), *checked(1), *saying()], "check"),
        ([*saying(), *checked(None, "unknown")], "check"),
        ([*saying(), *checked(None, "unknown") * 3], "end check_failed"),
        ([*saying(), *checked(None, "denied")], "end check_failed"),
        ([*saying(), *checked(1)] * 3, "end check_failed"),
        ([*[*saying(), *checked(1)] * 2, *rounds("a"), *saying(), *checked(1)], "ask"),
        ([*rounds(*"abcde"), *saying(), *checked(1)], "end max_turn_requests"),
        (saying(stop="refusal"), "end refusal withdrawn"),
    ],
)
def test_a_turn_with_a_check_is_done_only_once_that_passes(records, expected):
    settings = Settings(limits=Limits(max_rounds=6))
    assert decided(DONE, r.User(content="go", check="make"), *records, settings=settings) == expected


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
    ("open_turns", "groups"),
    [(1, [0, 0, 0, 1, 1, 0]), (2, [0, 0, 0, 1, 1, 0]), (10, [0, 0, 0, 5, 3, 2, 1, 1, 0])],
)
def test_each_death_halves_a_suspects_group_and_it_is_given_up_only_after_dying_alone(open_turns, groups):
    resumes = []
    while decided(*resumes) != "end crash_loop":
        resumes.append(r.Resume(group=recovery.group_of(folded(USER, *resumes).turn, open_turns)))
    assert [resume.group for resume in resumes] == groups


@pytest.mark.parametrize(("resumes", "cleared"), [(0, False), (1, True), (MAX_STRIKES, True), (MAX_STRIKES + 1, False)])
def test_a_turn_that_was_given_up_is_not_pardoned(resumes, cleared):
    assert bool(recovery.clear_strikes(folded(USER, *[r.Resume()] * resumes).turn)) == cleared


def test_a_restored_turn_is_cancelled_and_its_inbox_emptied_once_however_much_of_that_was_logged():
    before = [USER, *TWO, dispatch(), r.Queued(prompt=USER)]
    note = folded(*before).seq, 0.0
    records = recovery.after_restore(folded(*before), *note)
    kinds = [getattr(one, "status", type(one)) for one in records]
    assert kinds == [r.Withdrawn, r.Notice, "unknown", "unknown", r.Cancel]
    for logged in range(len(records) + 1):
        assert recovery.after_restore(folded(*before, *records[:logged]), *note) == records[logged:]
    assert not recovery.after_restore(folded(*before, *records, DONE, USER, r.Queued(prompt=USER)), *note)
