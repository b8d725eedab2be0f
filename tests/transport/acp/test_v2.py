"""Version 2: the same events in other shapes."""

import subprocess

import pytest

from perdure.protocol.session.records import Diff
from perdure.workers.transport.acp.calls import git_patch
from tests.rig import Hold, calls, fails, need, says

from .client import V2, update_of


def states(acp):
    return [update["state"] for update in acp.updates("state_update")]


def test_a_prompt_is_answered_at_once_and_its_turn_ends_idle(connect, stack, model):
    write = calls("write_file", {"path": "new.txt", "content": "x\n"}, hold := Hold())
    model.script(write, calls("plan", {"tasks": ["a"]}), says("done"))
    acp = connect(V2)
    session = acp.new()
    acp.call("session/set_config_option", {"sessionId": session, "configId": "approval", "type": "id", "value": "ask"})
    accepted = acp.prompt(session)["result"]
    hold.release()
    assert acp.idle()["stopReason"] == "end_turn" and acp.text() == "done"
    assert [update["messageId"] for update in acp.updates("user_message")] == [accepted["messageId"]]
    assert states(acp) == ["running", "requires_action", "running", "idle"]
    pending, _, written, *_ = acp.updates("tool_call_update")
    assert pending["status"] == "pending" and not acp.updates("tool_call") and acp.updates("plan_update")
    assert written["content"][-1]["changes"] == [{"operation": "add", "path": str(stack.workspace / "new.txt")}]


def test_resume_replays_on_request_and_always_says_the_state(connect, model):
    first, second = connect(V2), connect(V2)
    accepted = first.prompt(session := first.new())["result"]
    first.idle()
    second.load(session, "session/resume")
    assert states(second) == ["idle"] and not second.updates("replay_complete")
    second.seen.clear()
    second.load(session, "session/resume", replayFrom={"type": "start"})
    kinds = [update["sessionUpdate"] for update in second.updates()]
    replay = ["user_message", "agent_message_chunk", "replay_complete"]
    assert kinds == [*replay, "available_commands_update", "usage_update", "state_update"]
    assert update_of(second.seen[0])["messageId"] == accepted["messageId"]
    params = {"sessionId": session, "cwd": second.cwd}
    assert second.ask("session/resume", params | {"replayFrom": {"type": "_later"}})["error"]["code"] == -32602
    assert second.ask("session/load", params)["error"]["code"] == -32601


def test_a_repeated_key_starts_nothing_during_its_turn_or_after_a_full_stop(connect, own_stack, model):
    model.script(says(hold := Hold(), "once"))
    acp = connect(V2, own_stack)
    accepted = acp.prompt(session := acp.new(), idempotencyKey="k")["result"]
    assert acp.prompt(session, idempotencyKey="k")["result"] == accepted
    for key in ("other", "", "k" * 256, 5):
        assert acp.prompt(session, idempotencyKey=key)["error"]["code"] == -32602
    hold.release()
    acp.idle()
    assert acp.text() == "once" and acp.close() == 0
    own_stack.cli("down")
    later = connect(V2, own_stack)
    assert later.prompt(session, idempotencyKey="k")["result"] == accepted
    assert own_stack.state(session).turns == len(model.requests) == 1 and not later.updates()


def test_a_failure_and_a_close_each_end_in_an_idle_state(connect, model):
    model.script(fails(402, "Insufficient Balance"), says(hold := Hold()))
    acp = connect(V2)
    acp.prompt(session := acp.new())
    failed = acp.idle()
    assert failed["stopReason"] == "error" and "Insufficient Balance" in failed["error"]["message"]
    acp.prompt(session)
    hold.wait_until_reached()
    acp.call("session/close", {"sessionId": session})
    assert update_of(acp.seen[-2])["stopReason"] == "cancelled"
    hold.release()


@pytest.mark.parametrize(("old", "new"), [("a\nb\n", "a\nc\n"), ("a", "a\x0cb\r\n"), (None, "new")])
def test_git_can_apply_a_patch(tmp_path, old, new):
    path = tmp_path / "file.txt"
    if old is not None:
        path.write_bytes(old.encode())
    strip = f"-p{len(tmp_path.parts)}"
    subprocess.run(
        [need("git"), "apply", strip], input=git_patch(str(path), Diff("", old, new)).encode(), cwd=tmp_path, check=True
    )
    assert path.read_bytes() == new.encode()
