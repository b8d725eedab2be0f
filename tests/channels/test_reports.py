"""Unattended work reports to a channel, and the operator is told of trouble."""

import signal
from contextlib import suppress

import psutil
import pytest

from perdure.protocol.client import Perdure
from perdure.protocol.errors import PerdureError
from tests.rig import calls, fails, says, wait_for
from tests.vm.mcp.oauth_server import OAuthServer, log_in

from .phone import health, obey, sessions, until_sent


def add_routine(stack, *options, name="nightly", prompt="Check."):
    stack.cli("routine", "add", name, prompt, "--every", "1d", *options)


def run_routine(stack, name="nightly"):
    stack.cli("routine", "run", name, code=0)
    wait_for(lambda: all(run["ended"] for run in stack.json("routine", "runs", name)), "the run to end")


def test_a_report_has_the_result_the_cost_and_the_changes_and_a_reply_continues_its_session(stack, model, phone):
    stack.set(model_input_usd=1000, model_output_usd=2000)
    obey(model)
    stack.cli("run", "--detach", "--notify", "phone", "-s", "fix", "run echo fixed | tee a.txt")
    report = phone.sees("Result: fixed")
    assert report.text.startswith("Session fix (run echo fixed | tee a.txt) is done after ")
    assert "30 tokens, cost $0.0400.\n1 file changed: a.txt\nperdure sessions diff fix --turn 1" in report.text
    phone.write("Why?", reply_to=report)
    phone.write("And then?", reply_to=phone.sees("You said: Why?"))
    phone.write("Something else.")
    phone.sees("You said: And then?")
    phone.sees("You said: Something else.")
    assert sessions(stack) == {"run echo fixed | tee a.txt": 3, "Something else.": 1}
    stack.cli("sessions", "delete", "fix", "--yes")
    phone.write("Hello?", reply_to=report)
    phone.sees("There is no session 'fix'.")


def test_a_turn_that_waits_for_a_login_says_how_to_give_it(stack, model, phone):
    with OAuthServer() as server:
        stack.cli("mcp", "add", "desk", server.url)
        log_in(stack, "desk")
        server.revoke()
        model.script(calls("desk__count", {}), says("Counted."))
        stack.cli("run", "--detach", "--notify", "phone", "-s", "night", "Count.")
        assert phone.sees("perdure mcp login desk").text.startswith("Session night: Waiting for a login")
        log_in(stack, "desk")
        phone.sees("Counted.")
        assert server.calls == 1


def test_a_routine_is_silent_with_nothing_to_report_and_tells_its_failures_and_its_pause_once(stack, model, phone):
    model.script(says("NOTHING TO REPORT"), says("The build is red."), fails(400, "no"))
    add_routine(stack, "--notify", "phone", "--notify", "phone:42", "--notify", "phone:-500/7")
    for _ in range(7):
        run_routine(stack)
    phone.sees("Routine nightly is paused", times=2)
    until_sent(stack)
    first, *failures, paused = phone.texts()
    assert first.startswith("Routine nightly is done") and "cost unknown" in first and first.endswith("is red.")
    assert len(failures) == 5 and all(text.startswith("Routine nightly failed") for text in failures)
    assert "perdure routine resume nightly" in paused and phone.texts(-500) == phone.texts()


def test_a_run_that_cannot_begin_is_reported(stack, phone):
    (folder := stack.root / "gone").mkdir()
    add_routine(stack, "--notify", "phone", "--workspace", folder)
    folder.rmdir()
    stack.cli("routine", "run", "nightly", code=1)
    assert f"The workspace {folder} is gone." in phone.sees("could not begin").text


def test_a_queued_prompt_that_is_withdrawn_is_reported(stack, model, phone):
    model.script(calls("wait", {"seconds": 3600}))
    stack.cli("run", "--detach", "-s", "a", "Wait.")
    queued = stack.json("run", "--detach", "--queue", "--notify", "phone", "-s", "a", "Later.")["queued"]
    with Perdure(environ=stack.env) as perdure:
        perdure.session("a", create=False).withdraw(queued)
    phone.sees("This will not run: Later.")


def test_a_channel_that_cannot_be_reached_is_refused_before_any_work(stack, model, phone):
    stack.configure(phone.table() + phone.table("mute", to=None, url="http://127.0.0.1:1"))
    refusals = {
        "fone": "There are: phone, mute.",
        "mute": "no chat for reports",
        "phone:@ada": "is no id",
        "a/b": "valid",
    }
    for address, words in refusals.items():
        assert words in stack.cli("run", "--detach", "--notify", address, "Go.", code=1).stderr
        assert words in stack.cli("routine", "add", "a", "Go.", "--every", "1d", "--notify", address, code=1).stderr
    assert not sessions(stack) and not stack.json("routine", "list")
    with Perdure(environ=stack.env) as perdure:
        session = perdure.session("a", workspace=stack.workspace)
        with pytest.raises(PerdureError, match="no channel 'fone'"):
            session.submit("Go.", notify=["fone"])
        session.submit("Go.", notify="phone")
    phone.sees("Session a (Go.) is done")


def test_reports_wait_for_a_channel_that_was_taken_out_of_the_settings(stack, model, phone):
    add_routine(stack, "--notify", "phone")
    stack.configure("")
    run_routine(stack)
    assert health(stack).items() >= {"kind": None, "state": "failing", "backlog": 1}.items()
    stack.configure(phone.table())
    phone.sees("Routine nightly is done")


def test_the_operator_hears_once_of_a_spent_budget_and_of_a_routine_that_has_reached_its_limit(stack, model, phone):
    stack.configure(phone.table(alerts=True) + phone.table("other", to=5, allow=[]))
    add_routine(stack, "--day-runs", "1", name="capped")
    run_routine(stack, "capped")
    path = stack.home.routines / "capped.toml"
    path.write_text(path.read_text().replace('"1d"', '"1s"'))
    phone.sees("Routine capped begins no more runs today")
    stack.configure(stack.home.config.read_text() + "[limits]\nday_tokens = 20\n")
    for session in "abc":
        stack.run("Go.", session=session, code=1)
    phone.sees("A budget is spent")
    until_sent(stack)
    assert len(phone.sent) == 2


def test_the_operator_hears_of_a_worker_that_keeps_dying(stack, phone):
    stack.configure(phone.table(alerts=True))
    stack.cli("up")

    def told():
        with suppress(psutil.NoSuchProcess):
            if pid := next(worker.pid for worker in stack.status().workers if worker.name == "memory"):
                psutil.Process(pid).send_signal(signal.SIGUSR2)
        return phone.sent

    wait_for(told, "the alert")
    assert phone.texts()[0].startswith("The memory worker keeps dying") and "SIGUSR2" in phone.texts()[0]
