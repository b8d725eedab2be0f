"""Deny, ask or dispatch."""

import pytest
from msgspec.structs import replace

from perdure.protocol.messages.vm import Prepared
from perdure.protocol.rules.parts import Place
from perdure.protocol.session import records as r
from perdure.protocol.session.state import MAX_STANDING
from perdure.protocol.settings import Machine, Settings, Tools
from perdure.workers.loop.decide import calls, children, permissions
from tests.rig.records import (
    DONE,
    PROBLEM,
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

SAFE, RISKY = Prepared("e", "sandbox"), Prepared("e", "host", ask="It has no sandbox.")
ONE = calling(call())
PLACE = Place("/work", "/home/ada")


def policy(state, settings):
    return permissions.Policy.of(state.turn, PLACE, settings, settings, state)


def admitted(records, mode, prepared, client=None):
    state = folded(replace(USER, approval=client), *records)
    settings = Settings(tools=Tools(approval=mode, question_s=60))
    return permissions.admit(state, state.turn, state.turn.open_calls[0], prepared, policy(state, settings), 100.0)


@pytest.mark.parametrize(
    ("records", "mode", "client", "prepared", "expected"),
    [
        (ONE, "allow", None, RISKY, r.Dispatch),
        (ONE, "auto", None, SAFE, r.Dispatch),
        (ONE, "auto", None, RISKY, r.Question),
        (ONE, "ask", None, SAFE, r.Question),
        (ONE, "allow", "ask", SAFE, r.Question),
        (ONE, "ask", "allow", SAFE, r.Question),
        ([r.Change(approval="allow"), *ONE], "ask", None, RISKY, r.Dispatch),
        ([r.Change(approval="allow"), *ONE], "allow", "auto", RISKY, r.Question),
        ([*ONE, question(), answer("allow")], "ask", None, RISKY, r.Dispatch),
        ([*ONE, question(), answer("allow"), result(), *ONE], "ask", None, RISKY, r.Question),
        ([*ONE, question(), answer("allow_always"), result(), *ONE], "ask", None, RISKY, r.Dispatch),
        (calling(call("plan", tasks=[])), "ask", None, calls.NOTHING_PREPARED, r.Dispatch),
    ],
)
def test_an_answer_decides_and_otherwise_the_stricter_mode(records, mode, client, prepared, expected):
    assert [type(record) for record in admitted(records, mode, prepared, client)] == [expected]


def test_a_question_has_its_reason_and_expiry_and_a_dispatch_its_epoch():
    (asked,), (dispatched,) = admitted(ONE, "ask", RISKY), admitted(ONE, "allow", RISKY)
    assert (asked.about, asked.reason, asked.expires) == (call(), RISKY.ask, 160.0)
    assert (dispatched.epoch, dispatched.backend) == ("e", "host")


CONFINED = replace(SAFE, is_confined=True)
PUSH = call(command="git push")
DOWNLOAD = call(command="pip install x", hosts=["example.com"])


def decided(made, prepared=SAFE, before=(), hosts=(), user=USER, **tools):
    state = folded(user, *before, *calling(made))
    own = Settings(tools=Tools(**tools), machine=Machine(allow_hosts=hosts))
    return permissions.admit(state, state.turn, state.turn.open_calls[0], prepared, policy(state, own), 0.0)[-1]


def standing(verdict, *rules):
    return [*ONE, question(rules=list(rules), deny_rules=list(rules)), answer(verdict), result()]


ALL_ALLOWED = replace(USER, allow_all=True)


@pytest.mark.parametrize(
    ("made", "given", "expected"),
    [
        (PUSH, {"deny": ("run git *",), "ask": ("run",), "allow": ("run",), "approval": "allow"}, r.Result),
        (PUSH, {"deny": ("run git *",), "user": ALL_ALLOWED}, r.Result),
        (PUSH, {"deny": ("run git *",), "before": standing("allow_always", "run git push *")}, r.Result),
        (PUSH, {"user": replace(USER, deny=["run git *"])}, r.Result),
        (PUSH, {"allow": ("run",), "before": standing("deny_always", "run git push *")}, r.Result),
        (PUSH, {"ask": ("run git push *",), "allow": ("run",), "approval": "allow"}, r.Question),
        (PUSH, {"ask": ("run git push *",), "user": ALL_ALLOWED}, r.Question),
        (PUSH, {"ask": ("run git push *",), "before": standing("allow_always", "run git push *")}, r.Question),
        (PUSH, {"allow": ("run git push *",), "approval": "ask"}, r.Dispatch),
        (PUSH, {"approval": "ask", "before": standing("allow_always", "run git push *")}, r.Dispatch),
        (PUSH, {"approval": "ask", "before": standing("allow_always", "run ls *")}, r.Question),
        (PUSH, {"approval": "ask", "before": standing("allow_always")}, r.Question),
        (DOWNLOAD, {"prepared": CONFINED, "approval": "allow", "allow": ("run",), "user": ALL_ALLOWED}, r.Question),
        (DOWNLOAD, {"prepared": CONFINED, "hosts": ("example.com",)}, r.Dispatch),
        (DOWNLOAD, {"prepared": CONFINED, "hosts": ("example.com:443",)}, r.Question),
        (DOWNLOAD, {"prepared": CONFINED, "before": standing("allow_always", "host example.com")}, r.Dispatch),
        (DOWNLOAD, {"prepared": CONFINED, "before": standing("deny_always", "host example.com")}, r.Result),
        (DOWNLOAD, {}, r.Dispatch),
        (call(command="ls", hosts=["localhost:80"]), {"prepared": CONFINED, "hosts": ("*",)}, r.Question),
        (call("plan", tasks=[]), {"deny": ("plan",)}, r.Result),
    ],
)
def test_a_deny_rule_goes_before_an_ask_rule_before_an_allow_rule_before_the_mode(made, given, expected):
    assert type(decided(made, **given)) is expected


@pytest.mark.parametrize(
    ("made", "given", "rules", "needs_person"),
    [
        (PUSH, {"approval": "ask"}, ["run git push *"], False),
        (PUSH, {"ask": ("run git *",)}, [], True),
        (DOWNLOAD, {}, ["host example.com"], True),
        (DOWNLOAD, {"approval": "ask"}, ["run pip install *", "host example.com"], True),
        (call(command="$X", hosts=["example.com"]), {"approval": "ask"}, [], True),
    ],
)
def test_always_is_offered_only_the_rules_that_would_settle_the_question(made, given, rules, needs_person):
    asked = decided(made, CONFINED, **given)
    assert (asked.rules, asked.needs_person) == (rules, needs_person)


@pytest.mark.parametrize(
    ("made", "rules"),
    [
        (call(command="ls && git push | tail"), ["run git push *"]),
        (call(command="git add . && git push"), []),
        (DOWNLOAD, ["host example.com"]),
    ],
)
def test_never_is_offered_only_for_what_it_must_be_meant_for(made, rules):
    assert decided(made, CONFINED, approval="ask").deny_rules == rules


@pytest.mark.parametrize(("kept", "rules"), [(MAX_STANDING - 1, ["run git push *"]), (MAX_STANDING, [])])
def test_never_is_offered_only_while_the_session_has_room_to_keep_it(kept, rules):
    before = standing("deny_always", *(f"run tool{number}" for number in range(kept)))
    assert decided(PUSH, before=before, approval="ask").deny_rules == rules


def test_a_machines_notice_is_given_once_a_turn():
    prepared = replace(RISKY, notice="No sandbox.")
    notice, _ = admitted(ONE, "ask", prepared)
    (then,) = admitted([*ONE, notice, question(), answer("allow")], "ask", prepared)
    assert (notice.text, type(then)) == ("No sandbox.", r.Dispatch)


@pytest.mark.parametrize(
    ("stack", "client", "records", "expected"),
    [
        ("host", "sandbox", [], "sandbox"),
        ("qemu", "host", [], "qemu"),
        ("auto", None, [*ONE, dispatch(backend="sandbox")], "sandbox"),
    ],
)
def test_a_turn_gets_the_stricter_back_end_and_keeps_it(stack, client, records, expected):
    turn = folded(replace(USER, backend=client), *records).turn
    assert permissions.backend_of(turn, Settings(machine=Machine(backend=stack))) == expected


def test_only_the_first_answer_to_the_open_question_is_logged():
    asking, answered = (folded(USER, *ONE, question(), *more).turn for more in ([], [answer("deny")]))
    seq = asking.open_question.seq
    assert [one.verdict for one in permissions.answer(asking, seq, "allow")] == ["allow"]
    assert not permissions.answer(asking, seq + 1, "allow")
    assert not permissions.answer(answered, seq, "allow")
    assert not permissions.answer(None, seq, "allow")


def test_an_unattended_question_stays_open_for_days_unless_all_was_allowed():
    def admit(**fields):
        state = folded(replace(USER, unattended=True, **fields), *ONE)
        return permissions.admit(state, state.turn, state.turn.open_calls[0], RISKY, policy(state, Settings()), 0.0)[0]

    assert admit().expires == 7 * 86400 and isinstance(admit(allow_all=True), r.Dispatch)


ASKING = [*ONE, question()]  # the child's question is record 5


@pytest.mark.parametrize(
    ("at_parent", "at_child", "expected", "is_news"),
    [
        ([parked("child")], ONE, "park child", False),
        ([], [REQUEST, miss("wait", retry_at=2)], "park child", True),
        (
            [parked("child", about=f"child {children.STALLED}")],
            [REQUEST, miss("wait", retry_at=2)],
            "park child",
            False,
        ),
        ([parked("child", about="It waits.")], [REQUEST, miss("wait", retry_at=2), *ONE], "park child", True),
        ([], ASKING, "question", True),
        ([question(relayed=5), parked("permission", about="run ls")], ASKING, "park permission", False),
        ([question(relayed=5), answer("deny")], ASKING, "tell deny", True),
        ([question(relayed=4), answer("allow")], ASKING, "question", True),
        ([question(relayed=4), answer("allow_always")], ASKING, "tell allow_always", True),
        ([question(relayed=5)], [*ASKING, answer("allow")], "answer allow", True),
        ([question(relayed=5)], [*ASKING, r.Cancel()], "answer expired", True),
        ([], [*saying(), DONE], "result", True),
    ],
)
def test_a_childs_question_is_settled_at_either_end(at_parent, at_child, expected, is_news):
    parent = folded(USER, *calling(call("delegate", task="it")), dispatch(epoch=""), *at_parent)
    found = [children.Child(parent.turn.open_calls[0], "child", folded(USER, *at_child))]
    assert move_in_words(children.follow(parent, found, 0.0)) == expected
    assert children.has_news(parent, found) == is_news


def move_in_words(step):
    (record,) = getattr(step, "records", [step])
    kind = "tell" if getattr(step, "in_child", False) else type(record).__name__.lower()
    return f"{kind} {getattr(record, 'awaits', getattr(record, 'verdict', ''))}".strip()


@pytest.mark.parametrize(
    ("at_parent", "first", "second", "expected"),
    [
        ([], ONE, ONE, "park child"),
        ([], ASKING, [*saying(), DONE], "result"),
        ([question(relayed=5)], ASKING, [*saying(), DONE], "park permission"),
        ([question(relayed=5), answer("deny")], ASKING, [*saying(), DONE], "tell deny"),
        ([question(1, relayed=5), answer("allow", 1)], ASKING, ASKING, "tell allow"),
    ],
)
def test_of_several_children_an_answer_goes_first_and_a_question_last(at_parent, first, second, expected):
    both = calling(*[call("delegate", task="it")] * 2)
    parent = folded(USER, *both, dispatch(0, ""), dispatch(1, ""), *at_parent)
    states = (folded(USER, *first), folded(USER, *second))
    found = [children.Child(*child) for child in zip(parent.turn.open_calls, "ab", states, strict=True)]
    assert move_in_words(children.follow(parent, found, 0.0)) == expected


def test_a_question_waits_for_the_reads_that_have_their_dispatches():
    state = folded(USER, *calling(*[call("read_file", path="a")] * 2), dispatch(0))
    assert permissions.admit(state, state.turn, state.turn.open_calls[1], RISKY, policy(state, Settings()), 0.0) == []


@pytest.mark.parametrize(
    ("records", "status"), [([], "error"), ([dispatch(epoch="")], "error"), ([dispatch()], "unknown")]
)
def test_a_failed_request_means_that_nothing_ran_only_if_the_call_went_to_no_epoch(records, status):
    assert calls.failed(folded(USER, *ONE, *records).turn.open_calls[0], PROBLEM).status == status
