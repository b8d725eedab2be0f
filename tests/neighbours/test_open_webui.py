"""Chats in a real Open WebUI, in Chromium."""

import pytest

from tests.rig import calls, says, text_of, wait_for

pytestmark = pytest.mark.neighbours


def session_of(web, chat):
    """The chat's only one."""
    (session,) = [one for one in web.stack.json("sessions", "list") if one["chat"] == chat.id]
    return session


def outcomes(web, chat):
    return [end["outcome"] for end in web.stack.records(session_of(web, chat)["id"], "end")]


def gated_command(name):
    """It notes each start in the file `name`, and ends once there is a `name.go`."""
    return calls("run", {"command": f"echo x >> {name}; until [ -e {name}.go ]; do sleep 0.05; done"}, "Working.")


def test_a_chat_goes_through_stop_regenerate_and_both_kills_in_one_session(web, chat):
    folder = web.stack.workspace
    web.model.script(says("First answer."), says("Second answer."))
    chat.say("Hello")
    chat.ends_with("First answer.")
    chat.regenerate()
    chat.ends_with("Second answer.")

    web.model.script(gated_command("stopped"), says("Without the command."))
    chat.say("Begin something long")
    wait_for((folder / "stopped").exists, "the command")
    chat.stop()
    wait_for(lambda: outcomes(web, chat) == ["done", "done", "cancelled"], "the turn to stop")
    chat.regenerate()
    chat.ends_with("Without the command.")

    web.model.script(gated_command("loop"), says("Outlived the loop."))
    chat.say("Go on")
    wait_for((folder / "loop").exists, "the command")
    web.kill("loop")
    (folder / "loop.go").touch()
    chat.ends_with("Outlived the loop.")

    web.model.script(gated_command("transport"), says("Outlived the transport."), says("Asked anew."))
    chat.say("And once more")
    wait_for((folder / "transport").exists, "the command")
    web.kill("transport")
    chat.is_at_rest()
    (folder / "transport.go").touch()
    wait_for(lambda: len(outcomes(web, chat)) == 6, "the turn to end")
    chat.regenerate()
    chat.ends_with("Outlived the transport.")
    chat.regenerate()
    chat.ends_with("Asked anew.")

    assert outcomes(web, chat) == ["done", "done", "cancelled", "done", "done", "done", "done"]
    assert [(folder / name).read_text() for name in ("stopped", "loop", "transport")] == ["x\n"] * 3
    assert {user["speaker"] for user in web.stack.records(session_of(web, chat)["id"], "user")} == {"Zoë"}


def test_regenerate_joins_a_turn_that_still_runs_after_a_restart_of_the_stack(web, chat):
    web.model.script(gated_command("restart"), says("Outlived the restart."))
    chat.say("Begin")
    chat.shows("Working.")
    wait_for((web.stack.workspace / "restart").exists, "the command")
    web.stack.cli("restart")
    chat.is_at_rest()
    chat.regenerate()
    wait_for(lambda: web.scrape()["perdure_http_streams",] == 1, "the second request")
    (web.stack.workspace / "restart.go").touch()
    chat.ends_with("Outlived the restart.")
    assert (outcomes(web, chat), (web.stack.workspace / "restart").read_text()) == (["done"], "x\n")


def test_a_chat_about_an_upload_is_titled_by_its_question_and_stays_in_its_session(web, open_webui, chat, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("The ferry leaves at nine.")
    web.model.script(says("At nine."), says("It does not say."))
    chat.upload(notes)
    chat.say("When does the ferry leave?")
    chat.ends_with("At nine.")
    assert web.model.last_text().startswith("### Task:") and "leaves at nine" in web.model.last_text()
    chat.say("From where?")
    chat.ends_with("It does not say.")
    assert (session_of(web, chat)["title"], outcomes(web, chat)) == ("When does the ferry leave?", ["done"] * 2)
    assert open_webui.ask(f"/api/v1/chats/{chat.id}")["title"] == "When does the ferry leave?"


def test_a_chat_that_open_webui_compacts_has_a_true_summary_and_the_model_keeps_all_of_it(web, open_webui, chat):
    web.model.script(says("Noted.", usage=(100_000, 5)), says("Still noted."), says("It was seven."))
    for prompt, answer in ("My number is seven.", "Noted."), ("Keep it.", "Still noted."), ("Well?", "It was seven."):
        chat.say(prompt)
        chat.ends_with(answer)
    messages = open_webui.ask(f"/api/v1/chats/{chat.id}")["chat"]["history"]["messages"].values()
    (summary,) = [message["contextSummary"] for message in messages if "contextSummary" in message]
    assert "My number is seven." in summary
    shown = [text_of(message) for message in web.model.requests[-1]["messages"][1:]]
    assert shown == ["My number is seven.", "Noted.", "Keep it.", "Still noted.", "Well?"]
    assert outcomes(web, chat) == ["done"] * 3
