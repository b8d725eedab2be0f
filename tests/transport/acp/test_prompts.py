"""Dialects, prompts, steers and cancels."""

import base64
import json

import pytest

from tests.rig import Hold, calls, fails, says, text_of
from tests.rig.pictures import noise, picture, pictures_in

from .client import BUZZ, STEER, V1, V2, update_of, words
from .schema import checker

PNG = base64.b64encode(picture()).decode()
NOTICES = {"protocolVersion": 1, "clientCapabilities": {"session": {"notices": {}}}}


def test_the_schema_check_refuses_a_frame_of_the_other_version():
    update = {"sessionUpdate": "agent_message_chunk", "content": words("x")[0]}
    frame = {"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": "a", "update": update}}
    checker(1)(frame, "session/update")
    with pytest.raises(AssertionError):
        checker(2)(frame, "session/update")


def test_initialize_chooses_the_dialect_and_may_be_repeated(connect):
    acp = connect()
    assert (acp.hello["protocolVersion"], acp.hello["agentInfo"]["name"]) == (1, "perdure")
    assert acp.call("initialize", BUZZ) == acp.hello | {"protocolVersion": 2}
    assert acp.prompt(acp.new())["result"] == {"stopReason": "end_turn"} and acp.usage()
    acp.check = checker(2)
    hello = acp.call("initialize", V2 | {"protocolVersion": 9})
    assert (hello["protocolVersion"], hello["info"]["name"]) == (2, "perdure")


def test_a_sessions_frames_lie_between_its_creation_and_its_prompts_result(connect, stack, model):
    model.script(says({"reasoning_content": "hm"}, "one ", "two"))
    acp = connect()
    session = acp.new()
    assert session.startswith("ses_") and len(acp.seen) == 2 and stack.records(session, "start")
    acp.prompt(session, "Name it", _meta={"speaker": "ada"})
    assert update_of(acp.seen[2])["availableCommands"] and update_of(acp.seen[3])["title"] == "Name it"
    assert (acp.text(kind="agent_thought_chunk"), acp.text()) == ("hm", "one two")
    assert not acp.updates("user_message_chunk") and stack.records(session, "user")[0]["speaker"] == "ada"
    before = len(acp.seen)
    acp.call("session/list", {})
    assert len(acp.seen) == before + 1


def test_a_system_prompt_replaces_or_extends_the_default_in_each_of_its_forms(connect, model):
    acp = connect()
    forms = [
        ({}, "You are Perdure", False),
        ({"systemPrompt": "OWN"}, "OWN", True),
        ({"_meta": {"systemPrompt": "OWN"}}, "OWN", True),
        ({"systemPrompt": {"mode": "override", "content": words("OWN")}}, "OWN", True),
        ({"systemPrompt": {"mode": "append", "content": words("OWN")}}, "You are Perdure", True),
        ({"_meta": {"systemPrompt": {"append": "OWN"}}}, "You are Perdure", True),
    ]
    for params, beginning, has_own in forms:
        acp.prompt(acp.new(**params))
        system = text_of(model.requests[-1]["messages"][0])
        assert system.startswith(beginning) and ("OWN" in system) == has_own
    refusal = acp.ask("session/new", {"cwd": acp.cwd, "mcpServers": [], "systemPrompt": "é" * 300_000})["error"]
    assert refusal["code"] == -32602 and "512KB limit" in refusal["message"]


def test_every_kind_of_block_reaches_the_model_and_an_image_is_replayed(connect, model):
    acp = connect()
    prompt = [
        *words("look \ud800"),
        {"type": "resource_link", "name": "a.py", "uri": "file:///a.py"},
        {"type": "resource", "resource": {"uri": "file:///b.md", "text": "```\nB"}},
        {"type": "resource", "resource": {"uri": "file:///c.bin", "blob": "/w=="}},
        {"type": "image", "mimeType": "image/png", "data": PNG},
    ]
    acp.prompt(session := acp.new(), prompt)
    sent = model.last_text()
    assert all(part in sent for part in ("look \ufffd", "(file:///a.py)", "``````\n```\nB\n``````", "c.bin: 1 bytes"))
    assert f"data:image/png;base64,{PNG}" in json.dumps(model.requests[-1])
    acp.load(session)
    assert acp.updates("user_message_chunk")[-1]["content"]["data"] == PNG


def test_a_megabyte_on_one_line_is_a_prompt_like_any_other(connect, model):
    acp = connect()
    assert acp.prompt(acp.new(), "x" * 2**20)["result"]["stopReason"] == "end_turn"
    assert model.last_text().count("x") >= 2**20


def test_a_second_prompt_is_refused_and_the_first_is_unharmed(connect, model):
    model.script(says("one ", hold := Hold(), "two"))
    acp = connect()
    first = acp.start(session := acp.new())
    assert acp.prompt(session)["error"]["code"] == -32602
    assert connect().prompt(session)["error"]["code"] == -32602
    hold.release()
    assert acp.reply(first)["result"]["stopReason"] == "end_turn" and acp.text() == "one two"


def test_a_steer_in_the_last_round_reaches_the_model_within_the_same_turn(connect, stack, model):
    model.script(says(hold := Hold(), "first"), says("second"))
    acp = connect(BUZZ)
    prompt = acp.start(session := acp.new())
    steer = {"sessionId": session, "expectedRunId": acp.run_id(), "prompt": words("also this")}
    hold.wait_until_reached()
    for wrong in ({"expectedRunId": "run_old"}, {"expectedRunId": ""}, {"prompt": []}, {"sessionId": "none"}):
        assert acp.ask(STEER, steer | wrong)["error"]["code"] == -32602
    accepted = acp.call(STEER, steer)
    hold.release()
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn" and model.last_text().endswith("also this")
    assert accepted["runId"] == steer["expectedRunId"] and accepted["messageId"].startswith("steer_")
    assert [update["messageId"] for update in acp.updates("user_message_chunk")] == [accepted["messageId"]]
    assert acp.ask(STEER, steer)["error"]["code"] == -32602 and stack.state(session).turns == 1


def test_a_cancel_right_behind_its_prompt_stops_that_turn_and_no_later_one(connect, model):
    hold = Hold()
    model.respond = lambda request: says("ok") if text_of(request["messages"][-1]).endswith("next") else says(hold)
    acp = connect()
    prompt = acp.start(session := acp.new())
    acp.notify("session/cancel", {"sessionId": session})
    assert acp.reply(prompt)["result"]["stopReason"] == "cancelled"
    acp.notify("session/cancel", {"sessionId": session})
    assert acp.prompt(session, "next")["result"]["stopReason"] == "end_turn"
    hold.release()


def test_a_failed_turn_is_an_error_that_quotes_the_provider(connect, model):
    model.script(fails(404, "No endpoints found that support image input"))
    acp = connect()
    error = acp.prompt(acp.new())["error"]
    assert error["code"] == -32603 and "image input unsupported" in error["message"] and len(model.requests) == 1
    assert error["data"]["type"] == "image_unsupported"


def test_a_refused_image_is_dropped_and_the_turn_goes_on(connect, stack, model):
    (stack.workspace / "p.png").write_bytes(base64.b64decode(PNG))
    model.script(calls("read_file", {"path": "p.png"}), fails(500, "image input is not supported"), says("ok"))
    acp = connect(NOTICES)
    assert acp.prompt(acp.new())["result"]["stopReason"] == "end_turn"
    assert acp.updates("tool_call_update")[-1]["content"][-1]["content"]["data"] == PNG
    _, refused, repaired = (json.dumps(request) for request in model.requests)
    assert "data:image" in refused and "data:image" not in repaired and "text-based inspection" in repaired
    assert "without images" in acp.updates("notice")[-1]["title"] and acp.text() == "ok"


def test_plain_json_answers_a_streaming_request_unless_it_holds_an_error(connect, model):
    whole = {"choices": [{"message": {"role": "assistant", "content": "plain"}, "finish_reason": "stop"}]}
    model.script(says(body=whole), says(body={"error": {"message": "Insufficient Balance"}}))
    acp = connect()
    assert "result" in acp.prompt(session := acp.new()) and acp.text() == "plain"
    assert "Insufficient Balance" in acp.prompt(session)["error"]["message"]
    assert model.requests[0]["messages"][-1]["content"] == "go"


@pytest.mark.parametrize("hello", [V1, NOTICES], ids=["in the text", "as a notice"])
def test_a_retry_with_other_words_is_announced_and_starts_a_new_message(connect, model, hello):
    model.script(says("first try", finish=None), says("another way"))
    acp = connect(hello)
    acp.prompt(acp.new())
    first, *_, last = acp.updates("agent_message_chunk")
    assert first["messageId"] != last["messageId"] and last["content"]["text"] == "another way"
    assert ("begins again" in acp.text()) == (hello is V1)
    assert any("begins again" in notice["title"] for notice in acp.updates("notice")) == (hello is NOTICES)


def test_a_refusal_is_explained_before_the_prompts_result(connect, model):
    model.script(says({"refusal": "Not that."}))
    acp = connect(NOTICES)
    assert acp.reply(acp.start(acp.new()))["result"] == {"stopReason": "refusal"}
    assert "Not that." in acp.updates("notice")[0]["title"]


def test_images_that_fill_a_line_are_taken_and_one_more_costs_only_its_prompt(connect, model):
    acp, heavy = connect(), base64.b64encode(noise(1620, 1620)).decode()  # 7.5 MiB
    session, image = acp.new(), {"type": "image", "mimeType": "image/png", "data": heavy}
    assert "result" in acp.reply(acp.send("session/prompt", {"sessionId": session, "prompt": [image] * 3}))
    assert len(pictures_in(model.bodies[0])) == 3
    error = acp.reply(acp.send("session/prompt", {"sessionId": session, "prompt": [image] * 16}))["error"]
    assert error["code"] == -32602 and "under 24 MiB of images" in error["message"]
    assert "result" in acp.prompt(session)
