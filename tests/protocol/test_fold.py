"""What each record does to the state."""

from typing import get_args

import pytest
from msgspec.structs import replace

from perdure.protocol.session import records as r
from perdure.protocol.session.state import MAX_KEYS, MAX_STANDING, MAX_STRIKES
from perdure.protocol.session.usage import Totals, Usage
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

THREE = [USER, *calling(call(), call(), call())]
STEER = r.Steer(content="also")
USED = Usage(10, 5, 15)


def test_every_kind_of_record_is_in_the_union_that_the_type_check_holds_a_match_to():
    kinds = {kind for kind in vars(r).values() if isinstance(kind, type) and issubclass(kind, r.Record)}
    assert kinds - {r.Record, r.CallRecord} == set(get_args(r.AnyRecord))


def stage(call):
    return "asking" if call.open_question else "running" if call.dispatch else "answered" if call.answer else "new"


@pytest.mark.parametrize(
    ("records", "stages"),
    [
        ([], {0: "new", 1: "new", 2: "new"}),
        ([question()], {0: "asking", 1: "new", 2: "new"}),
        ([question(), answer("allow")], {0: "answered", 1: "new", 2: "new"}),
        ([question(), answer("allow"), dispatch()], {0: "running", 1: "new", 2: "new"}),
        ([dispatch(), question()], {0: "asking", 1: "new", 2: "new"}),
        ([answer("allow")], {0: "new", 1: "new", 2: "new"}),
        ([dispatch(), result()], {1: "new", 2: "new"}),
        ([dispatch(0), dispatch(1), question(2)], {0: "running", 1: "running", 2: "asking"}),
        ([dispatch(0), dispatch(1), result(1)], {0: "running", 2: "new"}),
        ([result(2), result(0), result(1)], {}),
        ([result(1), result(1), dispatch(1)], {0: "new", 2: "new"}),
        ([result(7), result(-1), replace(result(), reply=1)], {0: "new", 1: "new", 2: "new"}),
    ],
)
def test_each_open_call_has_a_state_of_its_own(records, stages):
    assert {call.index: stage(call) for call in folded(*THREE, *records).turn.open_calls} == stages


def test_results_reach_the_model_in_the_order_of_their_calls_whichever_came_first():
    state = folded(*THREE, result(2), result(0), result(1))
    assert [one.index for one in state.history.exchanges[-1].results] == [0, 1, 2]


def test_a_turn_still_names_its_first_open_call_as_the_first_release_did():
    turn = folded(*THREE, dispatch(), result(), question(1), answer("allow", 1), dispatch(1)).turn
    assert (turn.answered, turn.call) == (1, call())
    assert (turn.question.index, turn.answer.verdict, turn.dispatch.index) == (1, "allow", 1)


@pytest.mark.parametrize(
    ("records", "context"),
    [
        ([STEER], ["go"]),
        ([STEER, REQUEST], ["go", "also"]),
        ([REQUEST, STEER, miss(), REQUEST], ["go"]),
        ([REQUEST, STEER, r.Reply(text="one"), REQUEST], ["go", "one", "also"]),
        ([REQUEST, STEER, DONE], ["go", "also"]),
        ([REQUEST, r.Partial(text="ha"), miss(nudge="again")], ["go", "again"]),
        ([*saying("no"), replace(DONE, refusal="policy"), r.User(content="next")], ["next"]),
        ([*saying("one"), DONE, r.Summary(text="gist", covers=[2])], ["one"]),
    ],
)
def test_what_the_model_is_sent(records, context):
    messages = [exchange.message for exchange in folded(USER, *records).history.exchanges]
    assert [one.text if isinstance(one, r.Reply) else one.content for one in messages] == context


@pytest.mark.parametrize(
    ("records", "input_tokens", "total", "unreported"),
    [
        ([REQUEST], 0, 0, 1),
        (saying(usage=USED), 10, 15, 0),
        (saying(), 0, 0, 1),
        ([REQUEST, miss(reached="refused")], 0, 0, 0),
        ([REQUEST, miss(reached="cut", usage=USED)], 10, 15, 1),
        ([*saying(usage=Usage(1, 1)), *saying(usage=USED)], 11, None, 0),
        ([*calling(call()), result(spent=Totals.of(USED))], 10, 15, 1),
    ],
)
def test_usage_counts_every_request_and_never_guesses(records, input_tokens, total, unreported):
    usage = folded(USER, *records).usage
    assert (usage.input_tokens, usage.total_tokens, usage.unreported_rounds) == (input_tokens, total, unreported)


@pytest.mark.parametrize(
    ("records", "strikes"),
    [
        ([r.Resume(), REQUEST, r.Resume(), miss()], 2),
        ([r.Resume(), r.Pardon()], 0),
        ([r.Resume(), *saying()], 0),
        ([*calling(call()), r.Resume(), result()], 0),
        ([*calling(call()), *[r.Resume()] * (MAX_STRIKES + 1), result()], MAX_STRIKES + 1),
    ],
)
def test_resumes_count_until_the_turn_makes_progress(records, strikes):
    assert folded(USER, *records).turn.strikes == strikes


@pytest.mark.parametrize(("outputs", "repeats"), [("aaa", 3), ("aab", 1), ("ababab", 3), ("abcdeabcde", 1)])
def test_the_same_round_or_cycle_of_rounds_is_counted(outputs, repeats):
    rounds = [record for text in outputs for record in (*calling(call()), result(text=text))]
    assert folded(USER, *rounds).turn.repeats == repeats


@pytest.mark.parametrize(("verdict", "standing"), [("allow", {}), ("deny_always", {"run": "deny_always"})])
def test_only_an_answer_for_always_outlasts_its_call(verdict, standing):
    assert folded(*THREE, question(), answer(verdict), result(), DONE).standing == standing


def test_the_always_that_was_given_longest_ago_gives_way_and_no_never_does():
    def answered(verdict, *rules):
        return [*calling(call()), question(rules=list(rules), deny_rules=list(rules)), answer(verdict), result()]

    many = [f"run tool{number}" for number in range(MAX_STANDING)]
    records = [*answered("deny_always", "run rm *"), *answered("allow_always", *many)]
    standing = folded(USER, *records, *answered("allow_always", many[0], "run ls *")).standing
    assert list(standing) == ["run rm *", *many[2:], many[0], "run ls *"]


def test_falling_back_forgets_what_was_learned_of_the_last_model():
    turn = folded(USER, REQUEST, miss("compact", limit=9), miss("shorten", limit=8), miss("fall_back")).turn
    assert (turn.fallbacks, turn.window_limit, turn.output_limit, turn.round.misses) == (1, 0, 0, [])


def test_damage_marks_the_open_turn_and_counts_a_turn_that_it_hides():
    assert folded(USER, r.Damage(0, "", lines=1)).turn.damaged
    state = folded(USER, DONE, r.Damage(0, "", lines=1, turn=2))
    assert (state.turns, state.seq, state.open_turn.damaged) == (2, 4, True)


def test_the_oldest_key_is_forgotten_first():
    keys = folded(*(r.Change(key=str(number)) for number in range(MAX_KEYS + 1))).keys
    assert ("0" in keys, keys["1"]) == (False, 3)


@pytest.mark.parametrize(
    ("after", "stays"),
    [
        ([r.Damage(0, "", lines=1, turn=1)], True),
        ([r.Damage(0, "", lines=1, turn=1), r.Resume(), DONE], True),
        ([r.Damage(0, "", lines=1, turn=1), REQUEST], False),
        ([r.Damage(0, "", lines=5, turn=1)], False),
        ([r.Damage(0, "", lines=1, turn=1), r.Damage(0, "", lines=1)], False),
        ([replace(USER, queued=2)], False),
    ],
)
def test_a_prompt_whose_first_record_is_damaged_stays_queued_only_if_nothing_was_done_for_it(after, stays):
    assert bool(folded(r.Queued(prompt=USER), *after).inbox) == stays
