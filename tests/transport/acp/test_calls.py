"""Tool calls, plans and permissions."""

import json
import sys
from pathlib import Path

import pytest

from tests.rig import calls, says

from .client import PERMISSION, V1, V2, update_of


def asking(acp, **params):
    session = acp.new(**params)
    acp.call("session/set_config_option", {"sessionId": session, "configId": "approval", "value": "ask"})
    return session


def statuses(acp):
    steps = [update_of(frame).get("status", frame.get("method") == PERMISSION and "asked") for frame in acp.seen]
    return [step for step in steps if step]


def test_a_call_is_announced_then_asked_about_then_updated_with_its_diff(connect, stack, model):
    (path := stack.workspace / "poem.txt").write_text("one\ntwo\n")
    model.script(calls("edit_file", {"path": "poem.txt", "old": "two", "new": "2"}), says("done"))
    acp = connect()
    acp.prompt(asking(acp))
    assert statuses(acp) == ["pending", "asked", "in_progress", "completed"]
    (call,), (question,) = acp.updates("tool_call"), acp.frames(PERMISSION)
    assert (call["title"], call["kind"], call["locations"]) == ("edit_file poem.txt", "edit", [{"path": str(path)}])
    assert question["params"]["toolCall"]["toolCallId"] == call["toolCallId"] == "call_1"
    diff = {"type": "diff", "path": str(path), "oldText": "one\ntwo\n", "newText": "one\n2\n"}
    assert question["params"]["toolCall"]["content"][-1] == diff
    assert question["params"]["options"][1]["name"] == "Always allow `write_file poem.txt` in this session"
    assert acp.updates("tool_call_update")[-1]["content"][-1] == diff and not acp.frames("$/cancel_request")


@pytest.mark.parametrize("hello", [V1, V2], ids=["v1", "v2"])
def test_a_change_deep_in_a_large_file_has_its_true_line_numbers(connect, model, tmp_path, hello):
    (tmp_path / "big").write_text("".join(f"line {number}\n" for number in range(1, 30_001)))
    model.script(calls("edit_file", {"path": "big", "old": "line 20000\n", "new": "changed\n"}))
    acp = connect(hello, choice=None)
    acp.start(session := asking(acp, cwd=str(tmp_path)))
    asked = acp.question()["params"]
    shown = asked.get("subject", asked)["toolCall"]["content"][-1]
    patch = shown["patch" if hello is V2 else "content"]["text"]
    assert "@@ -19997,7 +19997,7 @@\n line 19997\n line 19998\n line 19999\n-line 20000\n+changed\n" in patch
    acp.call("session/close", {"sessionId": session})


@pytest.mark.parametrize("before", [None, b"", b"old\n", b"\0\xff\0"], ids=["new", "empty", "text", "binary"])
def test_only_a_file_that_was_not_there_is_shown_as_new(connect, model, tmp_path, before):
    if before is not None:
        (tmp_path / "file").write_bytes(before)
    model.script(calls("read_file", {"path": "file"}), calls("write_file", {"path": "file", "content": "x"}), says("."))
    acp = connect()
    acp.prompt(asking(acp, cwd=str(tmp_path)))
    for call in acp.frames(PERMISSION)[-1]["params"]["toolCall"], acp.updates("tool_call_update")[-1]:
        assert (call["content"][-1]["oldText"] is None) == (before is None)


def test_an_unknown_tool_or_broken_arguments_fail_without_a_question(connect, model):
    model.script(calls("no__such", {}, id="call_x"), calls("run", '{"command": ', id="call_y"), says("done"))
    acp = connect()
    assert acp.prompt(asking(acp))["result"]["stopReason"] == "end_turn"
    assert statuses(acp) == ["pending", "failed"] * 2
    assert [update["toolCallId"] for update in acp.updates("tool_call_update")] == ["call_x", "call_y"]


def test_a_plan_is_sent_whole_at_each_change(connect, model):
    model.script(calls("plan", {"tasks": ["a", "b"]}), calls("task", {"number": 1, "status": "completed"}), says("ok"))
    acp = connect()
    acp.prompt(acp.new())
    plans = [[(entry["content"], entry["status"]) for entry in plan["entries"]] for plan in acp.updates("plan")]
    assert plans == [[("a", "pending"), ("b", "pending")], [("a", "completed"), ("b", "pending")]]


def test_always_is_remembered_for_the_session_and_once_is_not(connect, model):
    acp = connect()
    session, asked = asking(acp), []
    for acp.choice in ("allow", "allow_always", "deny"):
        model.script(calls("run", {"command": "true"}), says("done"))
        acp.prompt(session)
        asked.append(len(acp.frames(PERMISSION)))
    assert asked == [1, 2, 2] and statuses(acp).count("completed") == 3


def test_any_response_but_an_offered_allowance_is_a_denial(connect, stack, model):
    acp = connect(choice=None)
    session = asking(acp)
    responses = [
        {"result": {"outcome": {"outcome": "selected", "optionId": "deny"}}},
        {"result": {"outcome": {"outcome": "selected", "optionId": "yes"}}},
        {"result": {"outcome": {"outcome": "cancelled", "optionId": "allow"}}},
        {"result": None},
        {"error": {"code": -32601, "message": "no such method"}},
    ]
    for response in responses:
        model.script(calls("run", {"command": "touch denied"}), says("done"))
        prompt = acp.start(session)
        acp.write(json.dumps({"jsonrpc": "2.0", "id": acp.question()["id"], **response}).encode())
        assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert statuses(acp).count("failed") == len(responses) and not (stack.workspace / "denied").exists()


def test_a_question_shows_the_whole_command_with_nothing_hidden(connect, model):
    model.script(calls("run", {"command": "echo " + "a" * 300 + "\n```\n\x1b[2K: last"}), says("done"))
    acp = connect(choice="deny")
    acp.prompt(asking(acp))
    call = acp.frames(PERMISSION)[0]["params"]["toolCall"]
    assert call["title"].endswith("a…") and call["content"][0]["content"]["text"].endswith("\\x1b[2K: last\n``````")


def test_a_question_goes_to_every_client_and_is_withdrawn_from_the_slower(connect, model):
    model.script(calls("run", {"command": "true"}), says("done"))
    first, second = connect(choice=None), connect()
    prompt = first.start(session := asking(first))
    question = first.question()
    second.load(session)
    assert first.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert [frame["params"] for frame in first.frames("$/cancel_request")] == [{"requestId": question["id"]}]
    first.choose(question, "deny")
    assert second.until(second.text) == "done" and statuses(first)[-1] == statuses(second)[-1] == "completed"


def test_a_cancel_withdraws_the_question_and_fails_its_call(connect, model):
    model.script(calls("run", {"command": "true"}))
    acp = connect(choice=None)
    prompt = acp.start(session := asking(acp))
    acp.question()
    acp.notify("session/cancel", {"sessionId": session})
    assert acp.reply(prompt)["result"]["stopReason"] == "cancelled"
    assert statuses(acp) == ["pending", "asked", "failed"] and len(acp.frames("$/cancel_request")) == 1


def test_a_childs_question_is_asked_about_the_call_that_delegated(connect, model):
    model.script(calls("delegate", {"task": "t"}, id="outer"), calls("run", {"command": "true"}), says("done"))
    acp = connect()
    assert acp.prompt(asking(acp))["result"]["stopReason"] == "end_turn"
    call = acp.frames(PERMISSION)[-1]["params"]["toolCall"]
    assert (call["toolCallId"], call["title"]) == ("outer", "run true") and statuses(acp)[-1] == "completed"


def test_an_mcp_server_that_cannot_start_is_reported_outside_the_answer(connect):
    acp = connect()
    broken = {"name": "broken", "command": str(Path(sys.executable).with_name("missing")), "args": [], "env": []}
    assert acp.prompt(acp.new(mcpServers=[broken]))["result"]["stopReason"] == "end_turn"
    assert "broken" in acp.text(kind="agent_thought_chunk") and acp.text() == "ok"
