"""Turns that wait, that begin from the inbox, and that have a check."""

from datetime import datetime

import pytest

from tests.rig import calls, fails, says, wait_for

from .client import BUZZ, STEER, V1, V2, WAKE, update_of, words
from .test_calls import asking

AN_HOUR = calls("wait", {"seconds": 3600})


def waits(acp):
    metas = [update.get("_meta", {}) for update in acp.updates("session_info_update")]
    return [meta["perdure"]["waiting"] for meta in metas if "perdure" in meta]


def waiting(acp, awaited):
    return acp.until(lambda: next((wait for wait in waits(acp) if wait and wait["for"] == awaited), None))


def length_s(wait):
    return (datetime.fromisoformat(wait["until"]) - datetime.fromisoformat(wait["since"])).total_seconds()


def told(acp):
    return acp.text(kind="agent_thought_chunk") + "".join(notice["title"] for notice in acp.updates("notice"))


def titles(acp):
    return [update["title"] for update in acp.updates() if "toolCallId" in update and "title" in update]


@pytest.mark.parametrize("hello", [V1, V2, BUZZ], ids=["v1", "v2", "buzz"])
def test_a_wait_is_told_in_words_and_in_meta_refuses_a_second_prompt_and_is_woken(connect, model, hello):
    model.script(AN_HOUR, says("done"))
    acp = connect(hello)
    assert acp.hello["capabilities" if hello is V2 else "agentCapabilities"]["_meta"]["perdure"]["wake"]
    acp.start(session := acp.new())
    assert length_s(waiting(acp, "time")) == pytest.approx(3600, abs=0.01)
    assert "Waiting since" in told(acp) and f"perdure wake {session}" in told(acp)
    assert titles(acp)[-1].startswith("wait until ")
    assert acp.prompt(session)["error"]["code"] == -32602
    assert acp.call(WAKE, {"sessionId": session}) == {}
    assert acp.until(acp.text) == "done" and waits(acp)[-1] is None and "ended early" in model.last_text()


def test_a_parked_turn_is_told_on_load_after_a_crash_and_can_be_cancelled_there(connect, own_stack, model):
    model.script(AN_HOUR)
    first = connect(on=own_stack)
    prompt = first.start(session := first.new())
    wait = waiting(first, "time")
    own_stack.kill("all")
    second = connect(on=own_stack)
    second.load(session)
    assert waits(second) == [wait] and told(second).count("Waiting since") == 1
    assert second.prompt(session)["error"]["code"] == -32602
    second.notify("session/cancel", {"sessionId": session})
    assert first.reply(prompt)["result"]["stopReason"] == "cancelled"
    assert waits(first)[-1] is None and told(first).count("Waiting since") == 1
    second.until(lambda: waits(second)[-1] is None)


def test_an_outage_names_its_cause_and_a_client_that_never_joined_can_try_now(connect, model):
    model.script(fails(429, "slow down", {"Retry-After": "600"}), says("done"))
    acp = connect()
    prompt = acp.start(session := acp.new())
    wait = waiting(acp, "model")
    assert "slow down" in wait["about"] and 599 < length_s(wait) < 700 and "Waiting for the model since" in told(acp)
    connect().call(WAKE, {"sessionId": session})
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert acp.text() == "done" and "Trying again now." in told(acp)


def test_a_question_that_stays_open_beyond_any_date_has_no_end(connect, own_stack, model):
    own_stack.set(tools_question_s=10**15)
    model.script(calls("run", {"command": "true"}))
    acp = connect(on=own_stack, choice=None)
    acp.start(asking(acp))
    assert waiting(acp, "permission")["until"] is None


def test_a_steer_ends_a_wait(connect, model):
    model.script(AN_HOUR, says("done"))
    acp = connect()
    prompt = acp.start(session := acp.new())
    waiting(acp, "time")
    acp.call(STEER, {"sessionId": session, "expectedRunId": acp.run_id(), "prompt": words("enough")})
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn" and "enough" in model.last_text()


def test_waking_does_nothing_without_a_wait_and_is_no_answer_to_a_question(connect, stack, model):
    model.script(calls("run", {"command": "true"}), says("done"))
    acp = connect(choice=None)
    session = asking(acp)
    assert acp.call(WAKE, {"sessionId": session}) == {}
    assert acp.ask(WAKE, {"sessionId": "nobody"})["error"]["code"] == -32002
    assert acp.ask(WAKE, {})["error"]["code"] == -32602
    prompt = acp.start(session)
    assert "Answer by " in acp.question()["params"]["toolCall"]["content"][0]["content"]["text"]
    assert waiting(acp, "permission")["about"] == "run true"
    assert acp.ask(WAKE, {"sessionId": session})["error"]["code"] == -32602
    stack.cli("answer", session, "allow")
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"


def test_a_question_answered_at_the_child_is_withdrawn_from_the_parents_client(connect, stack, model):
    model.script(calls("delegate", {"task": "t"}), calls("run", {"command": "true"}), says("done"))
    acp = connect(choice=None)
    prompt = acp.start(asking(acp))
    acp.choose(acp.question(), "allow")
    question = acp.question()
    child = acp.until(lambda: (wait := waits(acp)[-1]) and wait["for"] == "permission" and wait["child"])
    stack.cli("answer", child, "deny")
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert [frame["params"] for frame in acp.frames("$/cancel_request")] == [{"requestId": question["id"]}]


def test_a_queued_prompt_is_told_begins_after_the_result_and_is_replayed_once(connect, stack, model):
    model.script(AN_HOUR, says("first"), says("second"))
    acp, joiner, later = connect(), connect(), connect()
    prompt = acp.start(session := acp.new())
    waiting(acp, "time")
    number = stack.json("run", "-s", session, "--queue", "--detach", "and then")["queued"]
    acp.until(lambda: f"Queued as {number}: and then" in told(acp))
    joiner.load(session)
    assert told(joiner).count("Queued as") == 1 and joiner.text(kind="user_message_chunk") == "go"
    acp.call(WAKE, {"sessionId": session})
    acp.reply(prompt)
    assert acp.text() == "first" and not acp.updates("user_message_chunk")
    acp.until(lambda: acp.text() == "firstsecond")
    assert acp.text(kind="user_message_chunk") == "and then"
    wait_for(lambda: len(stack.records(session, "end")) == 2)
    later.load(session)
    assert (later.text(kind="user_message_chunk"), later.text(), told(later)) == ("goand then", "firstsecond", "")


def test_a_check_is_not_shown_as_the_models_call_live_or_in_a_replay(connect, stack, model):
    model.script(says("one"), calls("run", {"command": "touch checked"}), says("two"))
    live, later = connect(V2), connect()
    stack.run("go", "--until", "test -e checked", session=(session := live.new()))
    live.idle()
    later.load(session)
    for acp in (live, later):
        assert titles(acp) == ["check test -e checked", "run touch checked", "check test -e checked"]
        checks = [update_of(frame)["toolCallId"] for frame in acp.seen if "'check': True" in str(frame)]
        assert len(set(checks)) == 2 and acp.text() == "onetwo"
