"""The chat with turns that wait, queued prompts and checks."""

import re

import pytest

from tests.rig import Hold, calls, fails, says, wait_for

from .terminal import HOSTILE, Terminal
from .test_chat import CTRL_C, CTRL_D, chat, said

AN_HOUR = calls("wait", {"seconds": 3600})
TIMES = r"since [-\d: ]+ until [-\d: ]+"


def queued(stack, count):
    wait_for(lambda: len(stack.records(kind="queued")) == count)
    return [record["seq"] for record in stack.records(kind="queued")]


def outcomes(stack, count):
    wait_for(lambda: len(stack.records(kind="end")) == count)
    return [end["outcome"] for end in stack.records(kind="end")]


def test_a_wait_shows_its_times_and_is_ended_by_wake_by_a_steer_and_by_ctrl_c(stack, model):
    model.script(AN_HOUR)
    with chat(stack, "-s", "a") as terminal:
        terminal.type("/wake\rgo\r")
        terminal.see("left · /wake ends the wait · Ctrl-C cancels")
        assert re.search(f"No turn is waiting(?s:.*)● wait 1h00m\n+· Waiting {TIMES}", terminal.text)
        terminal.type("/wak\t")
        terminal.see("> /wake")
        terminal.type("\r")
        terminal.see("the user ended it")
        terminal.see("· Waiting since", times=2)
        terminal.type("look again\r")
        terminal.see("a message arrived")
        terminal.see("· Waiting since", times=3)
        terminal.type(CTRL_C)
        terminal.see("The turn was cancelled.")
        wait_for(lambda: "/wake ends" not in terminal.text)


def test_leaving_loses_neither_an_outage_nor_the_queue_and_a_later_chat_shows_both(stack, model):
    model.script(fails(429, "slow down", {"Retry-After": "600"}), says("First answer."), says("Second answer."))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        terminal.see("/wake tries now")
        terminal.type("/queue and then\r" + CTRL_D)
        assert re.search(f"(?s){TIMES}: The provider.*keeps waiting.*1 queued prompt will still run", terminal.finish())
    stack.cli("down")
    with chat(stack, "-s", "a", columns=60) as terminal:
        terminal.see("left · 1 queued · /wake tries now")
        terminal.type("/wake\r")
        terminal.see("Second answer.")
        assert re.search(r"(?s)Queued as (\d+).*First answer.*queued prompt \1 begins.*> and then", terminal.text)


def test_prompts_of_any_client_are_queued_listed_and_withdrawn_and_never_steer(stack, model):
    model.script(says("Working", hold := Hold()), says("Next."))
    with chat(stack, "-s", "a", "--speaker", "ada") as terminal:
        terminal.type("go\r")
        terminal.see("Working")
        stack.run(f"theirs {HOSTILE}", "--queue", "--detach")
        terminal.type("/queue mine\\\rin two lines\r")
        theirs, mine = queued(stack, 2)
        terminal.see(f"Queued as {theirs}: theirs")
        terminal.see("· 2 queued ·")
        terminal.type(f"/queue\r/withdraw x\r/withdraw 999\r/withdraw {theirs}\r")
        for words in ("2 queued prompts.", "Write it as: /withdraw NUMBER", "no queued prompt 999", "will not run"):
            terminal.see(words)
        terminal.see("· 1 queued ·")
        terminal.type(CTRL_C)
        terminal.see(f"The queued prompt {mine} begins.")
        assert outcomes(stack, 2) == ["cancelled", "done"]
        terminal.type("/queue at once\r/help\r")
        terminal.see("/withdraw NUMBER  ")
        terminal.see("> ada: at once")
    hold.release()
    assert said(stack, "user") == ["go", "mine\nin two lines", "at once"] and not said(stack, "steer")
    assert not re.search("\x1b]|\x1b\\[2J|[\x07\x9b\u202e]", terminal.raw)


def test_a_check_is_not_shown_as_the_models_call(stack, model):
    model.script(says("Done?"), calls("run", {"command": "touch made"}), says("Done."))
    stack.run("go", "--until", "test -e made")
    with chat(stack, "-s", "a") as terminal:
        terminal.see("◆ check test -e made", times=2)
        assert re.findall("● .*", terminal.text) == ["● run touch made"] and "so the check runs" in terminal.text


def test_a_question_says_until_when_and_goes_away_once_answered_at_the_child(stack, model):
    stack.set(tools_approval="ask")
    model.script(calls("delegate", {"task": "t"}), calls("run", {"command": "true"}), says(hold := Hold(), "Done."))
    with chat(stack, "-s", "a") as terminal:
        terminal.type("go\r")
        terminal.see("for `delegate`")
        terminal.see("Waiting for permission since")
        terminal.type("y\r")
        terminal.see("for `run")
        stack.cli("answer", wait_for(lambda: stack.state().parked).child, "deny")
        terminal.see("The call was denied from another client.")
        terminal.see("Waiting for its helper since")
        assert "Allow?" not in terminal.text and terminal.text.count("another client") == 1
        hold.release()
        assert outcomes(stack, 1) == ["done"]


def test_a_dumb_terminal_takes_commands_during_a_wait_and_follows_what_was_queued(stack, model):
    model.script(AN_HOUR, says("First answer."), AN_HOUR, AN_HOUR)
    with Terminal(stack, "chat", "-s", "a", TERM="dumb") as terminal:
        terminal.type("go\r")
        terminal.see("/wake ends the wait")
        terminal.type("/modle\r/queue and then\r/wake\r")
        terminal.see("begins: and then")
        terminal.see("/wake ends the wait", times=2)
        terminal.type("look again\r")
        terminal.see("/wake ends the wait", times=3)
        terminal.type(CTRL_D)
        assert re.search("(?s)Did you mean.*Queued as.*First answer.*keeps waiting", terminal.finish())
    with Terminal(stack, "chat", "-s", "a", TERM="dumb") as terminal:
        terminal.see("/wake ends the wait", times=2)
        terminal.type("/cancel\r")
        terminal.see("The turn was cancelled.")
        terminal.type(CTRL_D)
        assert "goes on" not in terminal.finish()
    assert said(stack, "steer") == ["look again"] and outcomes(stack, 2) == ["done", "cancelled"]


def test_a_scripts_commands_do_not_sit_out_a_wait_and_its_prompts_come_after_the_queue(stack, model):
    model.script(AN_HOUR, says("ok"))
    stack.run("go", "--detach")
    wait_for(lambda: stack.state().parked)
    told = stack.cli("chat", "-s", "a", input=b"/queue one\n/queue two\n/queue\n").stderr
    assert re.search(f"(?s){TIMES}.*Queued as.*2 queued prompts.*keeps waiting.*2 queued prompts will", told)
    one, _ = queued(stack, 2)
    done = stack.cli("chat", "-s", "a", input=f"/withdraw {one}\n/wake\nthree\n/queue four\n".encode())
    assert "It was waiting for a set time." in done.stderr and "will still run" not in done.stderr
    assert said(stack, "user") == ["go", "two", "three", "four"] and outcomes(stack, 4) == ["done"] * 4


def test_a_turn_that_waits_for_a_key_says_so_in_a_later_chat_and_goes_on_once_it_has_one(stack):
    stack.set(model_api_key=None, model_api_key_file=(key := stack.root / "key"))
    stack.run("go", "--detach")
    with chat(stack, "-s", "a") as terminal:
        terminal.see("/wake tries now")
        terminal.see("Waiting for a key since")
        key.write_text("sk-test-1234567890")
        terminal.type("/wake\r")
        assert outcomes(stack, 1) == ["done"]


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_a_helper_that_waits_for_its_model_is_told_to_try_now_from_the_chat(stack, model, term):
    model.script(calls("delegate", {"task": "t"}), fails(429, "slow down", {"Retry-After": "600"}), says("Done."))
    with Terminal(stack, "chat", "-s", "a", TERM=term) as terminal:
        terminal.type("go\r")
        terminal.see("is waiting for its model")
        terminal.see("/wake tries now")
        terminal.type("/wake\r")
        assert outcomes(stack, 1) == ["done"]
