"""The connection outlives every other process."""

import subprocess
import threading

import pytest

from tests.rig import Answer, Hold, calls, says, text_of, wait_for

from .client import BUZZ, PERMISSION, STEER, V1, V2, words


def test_each_frame_comes_once_through_a_kill_of_each_worker_and_then_of_all(connect, own_stack, model):
    victims = ["transport", "loop", "vm", "memory", "all"]
    holds = [Hold() for _ in victims]
    pieces = [piece for victim, hold in zip(victims, holds, strict=True) for piece in (f"{victim} ", hold)]
    both = Answer(calls=[(id, "run", {"command": f"echo {id} >> ran"}) for id in "ab"])
    model.script(both, says(*pieces, "end"))
    acp = connect(BUZZ, own_stack)
    prompt = acp.start(acp.new())
    for victim, hold in zip(victims, holds, strict=True):
        acp.until(lambda: victim in acp.text())  # noqa: B023
        own_stack.kill(victim)
        hold.release()
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert acp.text() == "transport loop vm memory all end" and acp.usage()[-1] == (20, 10, 30)
    assert (len(acp.updates("tool_call")), len(acp.updates("tool_call_update"))) == (2, 4)
    assert (own_stack.workspace / "ran").read_text() == "a\nb\n"


@pytest.mark.parametrize("hello", [V1, V2], ids=["v1", "v2"])
def test_kills_at_any_moment_repeat_no_session_turn_or_frame(connect, own_stack, model, hello):
    model.respond = lambda request: says(*(f"{text_of(request['messages'][-1])}.{n} " for n in range(20)))
    acp = connect(hello, own_stack)
    killer = threading.Thread(target=lambda: [own_stack.kill(name) for name in ("transport", "loop") * 2])
    killer.start()
    sessions = []
    while killer.is_alive() or not sessions:
        sessions.append(session := acp.new())
        for text in "ab":
            assert "result" in acp.prompt(session, text)
            assert hello is V1 or acp.idle()["stopReason"] == "end_turn"
        expected = "".join(f"{text}.{n} " for text in "ab" for n in range(20))
        assert acp.text() == expected and own_stack.state(session).turns == 2
        acp.seen.clear()
        acp.load(session, "session/load" if hello is V1 else "session/resume", replayFrom={"type": "start"})
        assert acp.text() == expected
        acp.seen.clear()
    assert {path.name for path in own_stack.home.sessions.glob("ses_*")} == set(sessions)


def test_a_question_and_a_steer_survive_a_crash_and_a_change_of_client(connect, own_stack, model):
    own_stack.set(tools_approval="ask")
    model.script(calls("run", {"command": "echo x >> ran"}), says("done"))
    first = connect(V1, own_stack, choice=None)
    first.start(session := first.new())
    first.question()
    steer = {"sessionId": session, "expectedRunId": first.run_id(), "prompt": words("and this")}
    first.call(STEER, steer)
    own_stack.kill("all")
    first.call("session/set_mode", {"sessionId": session, "modeId": "ask"})
    assert len(first.frames(PERMISSION)) == 1 and first.close() == 0
    second = connect(V1, own_stack)
    second.load(session)
    assert second.until(second.text) == "done" and model.last_text().endswith("and this")
    assert len(second.frames(PERMISSION)) == 1 and (own_stack.workspace / "ran").read_text() == "x\n"


def test_a_deliberate_stop_is_reported_and_the_connection_works_again_after_up(connect, own_stack, model):
    model.script(says(hold := Hold(), "resumed"))
    acp = connect(V1, own_stack)
    prompt = acp.start(session := acp.new())
    hold.wait_until_reached()
    own_stack.cli("down")
    assert "perdure down" in acp.reply(prompt)["error"]["message"]
    assert acp.prompt(session)["error"]["data"]["type"] == "stack_down" and own_stack.status() is None
    hold.release()
    own_stack.cli("up")
    wait_for(lambda: not own_stack.state(session).open_turn)
    acp.load(session)
    assert acp.text() == "resumed"


def test_a_clients_stricter_approval_holds_on_a_stack_that_was_started_after_it(connect, own_stack, model):
    model.script(calls("run", {"command": "true"}), says("done"))
    own_stack.set(tools_approval="ask")
    acp = connect(V1, own_stack, stderr=subprocess.DEVNULL)
    session = acp.new()
    own_stack.cli("down")
    assert "error" in acp.prompt(session)
    own_stack.set(tools_approval="allow")
    own_stack.cli("up")
    assert "result" in acp.prompt(session) and len(acp.frames(PERMISSION)) == 1


def test_a_start_that_fails_reaches_the_editor_and_is_tried_again(connect, own_stack):
    own_stack.configure("[tools]\naproval = 'ask'\n")
    acp = connect(None, own_stack, stderr=subprocess.DEVNULL)
    error = acp.ask("initialize", V1)["error"]
    assert error["code"] == -32603 and "aproval" in error["message"] and "approval" in error["message"]
    own_stack.configure("")
    assert acp.call("initialize", V1)["protocolVersion"] == 1
