"""Live output, overlapping calls, jobs, the editor's environment, an undo and a folder that has moved."""

import pytest

from perdure.workers.transport.acp.calls import MAX_OUTPUT_CHARACTERS
from tests.rig import Answer, calls, says, text_of

from .client import BUZZ, PERMISSION, V1, V2, WAKE, update_of
from .test_calls import asking
from .test_waits import AN_HOUR, titles, told, waiting, waits

DIALECTS = pytest.mark.parametrize("hello", [V1, V2, BUZZ], ids=["v1", "v2", "buzz"])


def gate(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def shown(acp):
    """What the editor has in the last call that was given content."""
    contents = [update["content"] for update in acp.updates("tool_call_update") if "content" in update]
    return contents[-1][0]["content"]["text"] if contents else ""


@DIALECTS
def test_output_comes_as_a_code_block_that_it_cannot_close_and_then_the_result(connect, model, tmp_path, hello):
    first, second = gate(tmp_path / "1"), gate(tmp_path / "2")
    command = f"echo '```'; printf 10%%; {first}; printf '\\r90%%'; {second}"
    model.script(calls("run", {"command": command}), says("done"))
    acp = connect(hello)
    acp.start(acp.new())
    for step, progress in enumerate(("10%", "90%"), 1):
        acp.until(lambda: shown(acp) == f"``````\n```\n{progress}\n``````")  # noqa: B023
        (tmp_path / str(step)).touch()
    assert acp.until(acp.text) == "done" and acp.updates("tool_call_update")[-1]["status"] == "completed"


def test_output_stays_whole_through_kills_and_a_client_that_joins_gets_it_too(connect, own_stack, model):
    victims = ["transport", "loop", "vm"]
    command = "".join(f"echo {victim}; {gate(victim)}; " for victim in victims) + f"echo end; {gate('go')}"
    model.script(calls("run", {"command": command}), says("done"))
    acp = connect(on=own_stack)
    prompt = acp.start(session := acp.new())
    for victim in victims:
        acp.until(lambda: victim in shown(acp))  # noqa: B023
        own_stack.kill(victim)
        (own_stack.workspace / victim).touch()
    whole = "```\ntransport\nloop\nvm\nend\n```"
    assert acp.until(lambda: "end" in shown(acp)) and shown(acp) == whole
    for client in (connect(on=own_stack), acp):
        client.seen.clear()
        client.load(session)
        assert client.until(lambda: shown(client)) == whole  # noqa: B023
    (own_stack.workspace / "go").touch()
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"


def test_a_flood_shows_its_last_lines_and_none_of_them_in_the_next_call(connect, model, tmp_path):
    commands = f"seq -f %020g 20000; {gate(tmp_path / '1')}", f"echo next; {gate(tmp_path / '2')}"
    model.script(Answer(calls=[(f"c{n}", "run", {"command": one}) for n, one in enumerate(commands)]), says("done"))
    acp = connect()
    prompt = acp.start(acp.new())
    acp.until(lambda: "020000\n" in shown(acp))
    assert shown(acp).startswith("```\n…\n000") and len(shown(acp)) < MAX_OUTPUT_CHARACTERS + 20
    (tmp_path / "1").touch()
    assert acp.until(lambda: "next" in shown(acp)) and shown(acp) == "```\nnext\n```"
    (tmp_path / "2").touch()
    acp.reply(prompt)


def test_calls_that_overlap_are_in_progress_together_and_each_ends_by_itself(connect, model, tmp_path):
    def respond(request):
        task = text_of(next(message for message in request["messages"] if message["role"] == "user"))
        if request["messages"][-1]["role"] == "tool":
            return says(f"{task} done")
        if task == "go":
            return Answer(calls=[(id, "delegate", {"task": id}) for id in "ab"])
        return calls("run", {"command": gate(tmp_path / task)})

    def states():
        return {update["toolCallId"]: update["status"] for update in acp.updates() if "status" in update}

    model.respond = respond
    acp = connect()
    prompt = acp.start(acp.new())
    assert len(waiting(acp, "child")["others"]) == 1 and states() == {"a": "in_progress", "b": "in_progress"}
    (tmp_path / "b").touch()
    acp.until(lambda: states() == {"a": "in_progress", "b": "completed"} and waits(acp)[-1])
    assert waits(acp)[-1]["others"] == []
    (tmp_path / "a").touch()
    acp.reply(prompt)
    assert states() == {"a": "completed", "b": "completed"}


def test_a_job_and_the_wait_for_it_have_titles_that_say_so(connect, model):
    model.script(
        calls("run", {"command": "sleep 600", "background": True, "cwd": "/"}),
        calls("wait", {"job": 1, "seconds": 600}),
        calls("job", {"number": 1, "stop": True}),
        says("done"),
    )
    acp = connect()
    prompt = acp.start(session := asking(acp))
    assert waiting(acp, "job")["job"] == 1 and f"perdure wake {session}" in told(acp)
    acp.call(WAKE, {"sessionId": session})
    acp.reply(prompt)
    assert titles(acp) == ["run sleep 600 (in /) (as a job)", "wait for job 1, at most 10m00s", "job stop 1"]
    (question,) = acp.frames(PERMISSION)
    assert '"cwd": "/"' in question["params"]["toolCall"]["content"][0]["content"]["text"]


def test_a_turn_has_the_editors_environment_and_not_its_credentials(connect, stack, monkeypatch):
    connect()  # which starts the stack without them
    for name in ("VIRTUAL_ENV", "EDITOR_TOKEN"):
        monkeypatch.setitem(stack.env, name, "/of/the/editor")
    acp = connect()
    acp.prompt(session := acp.new())
    environment = stack.state(session).environment
    assert environment["VIRTUAL_ENV"] == "/of/the/editor" and "EDITOR_TOKEN" not in environment


@DIALECTS
def test_an_undo_made_elsewhere_is_told_once_outside_the_answer_and_again_in_a_replay(connect, stack, model, hello):
    model.script(calls("write_file", {"path": "undone.txt", "content": "x"}), says("done"))
    acp = connect(hello)
    acp.prompt(session := acp.new())
    assert hello is not V2 or acp.idle()
    ended = len(acp.seen)
    stack.cli("sessions", "undo", session)
    assert "undone.txt" in str(update_of(acp.next())) and len(acp.seen) == ended + 1
    acp.call("session/list", {})
    assert (told(acp).count("Undid turn 1."), acp.text()) == (1, "done")
    acp.load(session, "session/resume" if hello is V2 else "session/load", replayFrom={"type": "start"})
    assert told(acp).count("Undid turn 1.") == 2


@pytest.mark.parametrize("method", ["session/load", "session/resume"])
def test_a_session_whose_folder_is_gone_moves_to_where_it_is_opened(connect, model, tmp_path, method):
    (old := tmp_path / "old").mkdir()
    first, second = connect(), connect()
    first.prompt(session := first.new(cwd=str(old)))
    new = old.rename(tmp_path / "new")
    second.load(session, method, cwd=str(new))
    assert told(second) == f"This session has moved to {new}.\n"
    model.script(calls("write_file", {"path": "a", "content": "x"}), says("done"))
    second.prompt(session)
    assert (new / "a").exists() and told(second).count("has moved") == 1
    for acp in (first, second):
        assert acp.until(lambda: acp.updates("tool_call"))[0]["locations"] == [{"path": str(new / "a")}]  # noqa: B023


def test_a_busy_session_whose_folder_is_gone_still_loads(connect, model, tmp_path):
    (old := tmp_path / "old").mkdir()
    model.script(AN_HOUR)
    first, second = connect(), connect()
    prompt = first.start(session := first.new(cwd=str(old)))
    waiting(first, "time")
    second.load(session, cwd=str(old.rename(tmp_path / "new")))
    assert f"perdure sessions move {session}" in told(second)
    second.notify("session/cancel", {"sessionId": session})
    assert first.reply(prompt)["result"]["stopReason"] == "cancelled"
