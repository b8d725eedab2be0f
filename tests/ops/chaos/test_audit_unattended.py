"""The audit is shown evidence of sound turns that queue, wait and are checked, then the same with one thing wrong."""

from collections import Counter

import pytest

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.evidence import Decided, Detached, Evidence

from .spoiling import DONE, NOTHING, change, is_found, log_of, swap

PROMPTS = [script.prompt("u1", number) for number in (1, 2, 3, 4)]
CHECK = r.Call("check", "run", script.check(PROMPTS[0]))
BUSY = Problem("model_unavailable", "Busy.")


def user(number, **fields):
    return r.User(content=PROMPTS[number - 1], key=f"k{number}", unattended=True, **fields)


@pytest.fixture
def evidence():
    """The first turn meets an outage, waits, and has a check that fails once. Of three prompts behind it, two begin.

    A record's time is its `seq`.
    """
    first = {
        2: user(1, check=CHECK.arguments),
        3: r.Queued(prompt=user(2)),
        4: r.Queued(prompt=user(3)),
        5: r.Queued(prompt=user(4)),
        6: r.Withdrawn(queued=4, reason="It was taken back."),
        7: r.Miss(request=0, problem=BUSY, remedy="wait", retry_at=10.0),
        8: r.Park(awaits="model", since=7.0, until=10.0),
        9: NOTHING,
        10: r.Wake(),
        11: r.Reply(calls=[r.Call("a", "wait", '{"seconds": 3}')]),
        12: r.Dispatch(reply=11, index=0),
        13: r.Park(awaits="time", since=12.0, until=15.0),
        14: NOTHING,
        15: r.Result(reply=11, index=0, status="ok", text="Waited 3 s."),
        16: r.Check(calls=[CHECK]),
        17: r.Question(reply=16, index=0, about=CHECK, reason="", expires=99.0),
        18: r.Park(awaits="permission", since=17.0, until=99.0),
        19: r.Answer(reply=16, index=0, question=17, verdict="allow"),
        20: r.Dispatch(reply=16, index=0),
        21: r.Result(reply=16, index=0, status="error", text="", facts={"exit_code": 1}),
        22: r.Check(calls=[CHECK]),
        23: r.Dispatch(reply=22, index=0),
        24: r.Result(reply=22, index=0, status="ok", text="", facts={"exit_code": 0}),
        25: DONE,
    }
    return Evidence(
        detached=[
            Detached("s", "k1", PROMPTS[0], CHECK.arguments, acknowledged=True),
            Detached("s", "k2", PROMPTS[1], acknowledged=True, queued=3),
            Detached("s", "k3", PROMPTS[2], acknowledged=True, queued=4, unwanted=True, withdrawn=True),
            Detached("s", "k4", PROMPTS[3], acknowledged=True, queued=5),
        ],
        decided={CHECK: Decided("allow", "its session")},
        logs={"s": log_of(first, {26: user(2, queued=3), 27: DONE}, {28: user(4, queued=5), 29: DONE})},
        check_runs=Counter({script.check_token(PROMPTS[0]): 2}),
    )


def cut_off(evidence, seq):
    del evidence.logs["s"][seq:]


def out_of_order(evidence):
    swap(evidence, 26, user(4, queued=5))
    swap(evidence, 28, user(2, queued=3))


FLAWS = {
    "a queued prompt that never began": ("P8", "began 0 turns", lambda e: cut_off(e, 27)),
    "a prompt that began twice": ("P8", "began 2 turns", lambda e: swap(e, 28, user(2))),
    "a prompt that was queued twice": ("P8", "queues it as", lambda e: swap(e, 9, r.Queued(prompt=user(2)))),
    "an acknowledged prompt that was never queued": ("P8", "queues it as", lambda e: swap(e, 3, NOTHING)),
    "prompts out of order": ("P8", "in the order", out_of_order),
    "a withdrawn prompt that began": ("P8", "withdrawn 1 times", lambda e: swap(e, 28, user(3))),
    "a withdrawal that was lost": ("P8", "and the prompt began", lambda e: setattr(e.detached[1], "withdrawn", True)),
    "a withdrawal that nobody asked for": ("P8", "nobody asked", lambda e: setattr(e.detached[2], "unwanted", False)),
    "a prompt that changed in the queue": ("P8", "as it was sent", lambda e: change(e, 26, unattended=False)),
    "a park that never ended": ("P9", "never ended", lambda e: cut_off(e, 13)),
    "a park that ended twice": ("P9", "was not parked", lambda e: swap(e, 9, r.Wake())),
    "a turn that parked twice": ("P9", "by the park", lambda e: swap(e, 14, r.Park(awaits="time", since=12.0))),
    "a request of a parked turn": ("P9", "by the request", lambda e: swap(e, 9, r.Request(model="m"))),
    "a question that a wake ended": ("P9", "by the wake", lambda e: swap(e, 19, r.Wake())),
    "a wait that ended early": ("P9", "0.500 s early", lambda e: change(e, 15, time=14.5)),
    "a retry before its time": ("P9", "0.500 s early", lambda e: change(e, 10, time=9.5)),
    "a wake that was ignored": ("P9", "went on after", lambda e: e.woken.update({("s", 13): 14.0})),
    "an outage that failed a turn": ("P9", "an outage failed", lambda e: change(e, 7, remedy="give_up")),
    "an answer other than the one given": ("P1", "log has deny", lambda e: change(e, 19, verdict="deny")),
    "an answer that nobody gave": ("P1", "answered with None", lambda e: e.decided.clear()),
    "a lost answer": ("P1", "log has None", lambda e: swap(e, 19, NOTHING)),
    "a lost steer": ("P1", "the steers", lambda e: e.detached[0].steers.append("Hurry.")),
    "a cancel that nobody asked for": ("P2", "nobody asked", lambda e: swap(e, 14, r.Cancel())),
    "a check that was given up early": (
        "P2",
        "failed",
        lambda e: change(e, 25, problem=Problem("check_failed", "No.")),
    ),
    "a check that ran too often": ("P3", "ran 3 times", lambda e: e.check_runs.update(list(e.check_runs))),
    "a turn done with a failing check": ("check", "not passed", lambda e: change(e, 24, facts={"exit_code": 1})),
    "a check that passed and never ran": ("check", "not passed", lambda e: e.check_runs.clear()),
}


def test_unattended_turns_that_kept_every_promise_pass(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_a_breach_of_its_own_promise(evidence, flaw):
    promise, words, spoil = FLAWS[flaw]
    spoil(evidence)
    assert is_found(evidence, promise, words)


def test_a_wait_may_end_early_once_it_is_woken(evidence):
    change(evidence, 15, time=14.5)
    evidence.woken["s", 8] = 14.6
    assert audit(evidence)
    evidence.woken["s", 13] = 14.6
    assert audit(evidence) == []


def test_a_steer_may_cut_short_the_wait_tool_and_not_an_outage(evidence):
    evidence.detached[0].steers.append("Hurry.")
    swap(evidence, 14, r.Steer(content="Hurry."))
    change(evidence, 15, time=14.5)
    assert audit(evidence) == []
    evidence.detached[0].steers.append("Hurry.")
    swap(evidence, 9, r.Steer(content="Hurry."))
    change(evidence, 10, time=9.5)
    assert len(audit(evidence)) == 1


@pytest.mark.parametrize(("child", "others"), [("s", []), ("sibling", ["s"])])
def test_a_wake_of_a_parent_may_end_the_wait_of_any_of_its_children(evidence, child, others):
    park = r.Park(seq=2, awaits="child", since=1.0, child=child, others=others)
    parent = [evidence.logs["s"][0], park, r.Wake(seq=3)]
    evidence.logs["parent"] = parent
    change(evidence, 15, time=14.5)
    assert audit(evidence)
    evidence.woken["parent", 2] = 14.6
    assert audit(evidence) == []


def test_a_turn_rightly_fails_if_its_check_was_denied(evidence):
    change(evidence, 24, status="denied", facts={})
    change(evidence, 25, outcome="failed", problem=Problem("check_failed", "No."))
    assert audit(evidence) == []
