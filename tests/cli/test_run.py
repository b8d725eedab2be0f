"""`run`, `attach`, `steer` and `cancel`, as a shell uses them."""

import os
import pty
import signal
import socket

import pytest

from tests.rig import Hold, calls, fails, says, text_of, wait_for


@pytest.fixture
def stack(talk):
    return talk.stack


@pytest.fixture
def model(talk):
    return talk.model


def test_text_streams_to_stdout_once_through_a_kill_of_everything(stack, model):
    hold = Hold()
    model.script(says("one two ", hold, "three"))
    child = stack.spawn("run", "go")
    shown = child.stdout.read(8)
    stack.kill("all")
    hold.release()
    done = stack.finish(child)
    assert shown.decode() + done.stdout == "one two three\n" and "session ses_" in done.stderr


def test_the_result_counts_the_calls_outside_the_answer(stack, model):
    model.script(calls("run", {"command": "pwd"}, "Looking."), says("done"))
    result = stack.run("go", session="counted")
    assert (result["text"], result["stop_reason"], result["call_counts"]) == ("done", "end_turn", {"run": 1})
    assert result["calls"] == "Calls it made: run 1." and model.last_text().strip() == str(stack.workspace)


def test_ctrl_c_cancels_the_turn(stack, model):
    model.script(says("so far", Hold()))
    child = stack.spawn("run", "-s", "interrupted", "go")
    child.stdout.read(6)
    child.send_signal(signal.SIGINT)
    stack.finish(child, code=130)
    assert stack.state("interrupted").turn.end.outcome == "cancelled"


def test_a_turn_can_be_joined_steered_and_cancelled_from_other_shells(stack, model, talk):
    hold = Hold()
    model.script(says("first ", hold), says("second", Hold()))
    talk.start().until(talk.text)
    attached = stack.spawn("attach", talk.session)
    assert attached.stdout.read(6) == b"first "
    stack.cli("steer", talk.session, "more")
    hold.release()
    assert attached.stdout.read(7) == b"\nsecond" and model.last_text() == "more"
    stack.cli("cancel", talk.session)
    assert "cancelled" in stack.finish(attached, code=1).stderr
    assert "no running turn" in stack.cli("steer", talk.session, "late", code=1).stderr


def test_permission_is_asked_on_a_terminal_denied_without_one_and_given_by_yes(stack, model):
    model.respond = lambda request: (
        says("ok") if request["messages"][-1]["role"] == "tool" else calls("run", {"command": "echo \x1b[2J ran"})
    )
    env = stack.env | {"PERDURE_TOOLS_APPROVAL": "auto"}
    assert "--yes" in stack.cli("run", "go", env=env).stderr and "nobody was there to ask" in model.last_text()
    stack.cli("run", "--yes", "go", env=env)
    assert "ran" in model.last_text()
    ours, theirs = pty.openpty()
    child, screen = stack.spawn("run", "go", env=env, stdin=theirs, stderr=theirs), b""
    while b"Allow?" not in screen:
        screen += os.read(ours, 4096)
    os.write(ours, b"y\n")
    stack.finish(child)
    assert b"echo \\x1b[2J ran" in screen and "ran" in model.last_text()
    os.close(ours)
    os.close(theirs)


def test_a_prompt_is_read_from_stdin_however_it_was_saved(stack, model):
    stack.cli("run", "-", input="déjà\r\nvu".encode("utf-16"))
    stack.cli("run", os.fsdecode(b"not \xff UTF-8"))
    stack.cli("run", "-", input="déjà ".encode() + b"\xff")
    prompts = [text_of(request["messages"][-1]) for request in model.requests]
    assert prompts == ["déjà\nvu", "not \ufffd UTF-8", "déjà ÿ"]


@pytest.mark.parametrize(
    ("arguments", "prompt", "code", "complaint"),
    [
        (["-s", "refused"], b" \n", 1, "empty"),
        (["-s", "refused"], b"x" * 100_000_000, 1, "8 MiB"),
        (["-s", "refused", "--resume"], b"hi", 1, "no session"),
        (["-s", "../refused"], b"hi", 2, "not a valid session id"),
        (["--resume"], b"hi", 2, "-s ID"),
    ],
    ids=["empty", "huge", "missing", "path", "nameless"],
)
def test_bad_input_is_named_and_makes_no_session(stack, arguments, prompt, code, complaint):
    assert complaint in stack.cli("run", *arguments, "-", input=prompt, code=code).stderr
    assert not stack.home.session("refused").exists()


def test_a_wrong_key_names_the_setting_and_keeps_the_prompt(stack, model):
    model.script(fails(401, "Incorrect API key provided"))
    error = stack.run("kept", session="unauthorised", code=1)["error"]
    assert "Incorrect API key" in error["message"] and "model.api_key" in error["hint"]
    assert stack.records("unauthorised", "user")[0]["content"] == "kept"


def test_an_unreachable_server_is_named_and_costs_nothing(stack):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        stack.configure(f'[models.gone]\nbase_url = "{address}"\n')
        result = stack.run("hi", "--model", "gone", session="unreachable", code=1)
    assert address in result["error"]["message"] and result["usage"]["unreported_rounds"] == 0


def test_a_broken_config_names_its_line(stack):
    stack.configure("[model]\nname = oops\n")
    try:
        assert "line 2" in stack.cli("run", "hi", code=1).stderr
        wait_for(lambda: "ignoring the edit" in stack.process_log())
    finally:
        stack.configure("")
