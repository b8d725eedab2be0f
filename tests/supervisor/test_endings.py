"""Every death is logged with its cause, and a stop is not called one."""

import os
import signal

import pytest

from perdure.protocol.store import process_log
from perdure.protocol.store.process_log import Filter
from perdure.supervisor.endings import explain
from tests.rig import wait_for
from tests.rig.talk import Talk


def lines(stack, *events):
    return list(process_log.read(stack.home, Filter(events=events)))


def causes(stack):
    return [
        (line.fields.get("worker"), line.fields["cause"]) for line in lines(stack, "worker_died", "supervisor_died")
    ]


@pytest.mark.parametrize(
    ("exit", "known", "cause", "words"),
    [
        ("SIGKILL", {}, "killed", "SIGKILL from outside or for lack of memory"),
        ("SIGKILL", {"killed_for": "it hung"}, "hung", "it hung, so the supervisor sent SIGKILL"),
        ("SIGKILL", {"asked": True}, "stopped", "as asked"),
        ("exit 0", {"takes_sigterm": True}, "stopped", "on SIGTERM"),
        ("SIGSEGV", {"asked": True}, "crashed", "SIGSEGV"),
        (
            "SIGKILL",
            {"asked": True, "killed_for": "it was late"},
            "hung",
            "it was late, so the supervisor sent SIGKILL",
        ),
        ("exit 0", {}, "crashed", "exit 0"),
        ("exit 1", {"last_words": "KeyError: 'a'"}, "crashed", "exit 1, after: KeyError: 'a'"),
    ],
)
def test_an_exit_is_explained(exit, known, cause, words):
    nothing = {"asked": False, "killed_for": "", "takes_sigterm": False, "last_words": ""}
    assert explain(exit, **nothing | known) == (exit, cause, words)


def test_a_restart_a_sigterm_and_a_stop_are_no_deaths(stack):
    stack.cli("up")
    stack.cli("restart")
    stack.kill("vm", sign=signal.SIGTERM)
    wait_for(lambda: "vm" in (stops := lines(stack, "worker_stopped"))[-1].text and "SIGTERM" in stops[-1].text)
    stack.pids()
    assert stack.cli("status").stdout.count(" stopped ") == 4
    stack.cli("down")
    stack.cli("up")
    assert causes(stack) == [] and not stack.cli("logs", "--level", "warning").stdout


def test_a_kill_a_fault_and_a_hang_are_told_apart_and_a_dump_is_an_error(stack):
    stack.set(supervisor_hang_s=2)
    stack.cli("up")
    for count, (worker, sign) in enumerate(
        {"vm": signal.SIGKILL, "loop": signal.SIGSEGV, "memory": signal.SIGSTOP}.items()
    ):
        stack.kill(worker, sign=sign)
        wait_for(lambda count=count: len(causes(stack)) > count)
    assert causes(stack) == [("vm", "killed"), ("loop", "crashed"), ("memory", "hung")]
    assert {line.level for line in lines(stack) if line.worker == "loop"} == {"error"}
    workers = {one["name"]: (one["last_exit"], one["last_cause"]) for one in stack.json("status")["workers"]}
    assert workers["memory"] == ("SIGKILL", "hung")


@pytest.mark.parametrize("then", [[("run", "go")], [("down",), ("up",)]], ids=["a client starts it", "it is stopped"])
def test_the_death_of_a_whole_stack_is_logged_by_the_next_however_that_starts(stack, then):
    stack.run("go")
    pid = stack.pids()["supervisor"]
    stack.kill("all")
    assert "it died" in stack.cli("status", code=3).stderr
    for command in then:
        stack.cli(*command)
    assert [line.fields for line in lines(stack, "supervisor_died")] == [{"pid": pid, "cause": "killed"}]


def test_a_frozen_supervisor_and_a_reboot_are_named_as_causes(stack):
    stack.set(supervisor_hang_s=1)
    stack.cli("up")
    os.kill(stack.pids()["supervisor"], signal.SIGSTOP)
    wait_for(lambda: (None, "hung") in causes(stack))
    stack.cli("down")
    (stack.home.run / "supervisor.note").write_text("7 an-earlier-boot\n")
    stack.cli("up")
    assert causes(stack)[-1] == (None, "host_down")


def test_a_supervisor_in_the_foreground_goes_on_while_nobody_reads_its_terminal(stack):
    supervisor = stack.spawn("up", "--foreground")
    stack.pids()
    talk = Talk(stack)
    for _ in range(300):
        talk.turn()
    wait_for(lambda: len(lines(stack, "turn_ended")) == 300)
    assert stack.pids()["supervisor"] == supervisor.pid


def test_turns_go_on_past_a_full_pipe_while_the_supervisor_is_frozen_and_their_story_comes_later(stack):
    stack.set(supervisor_hang_s=600)
    stack.cli("up")
    talk = Talk(stack)
    os.kill(supervisor := stack.pids()["supervisor"], signal.SIGSTOP)
    try:
        for _ in range(200):
            talk.turn()
    finally:
        os.kill(supervisor, signal.SIGCONT)
    wait_for(lambda: len(lines(stack, "turn_ended")) == 200)
    assert [line.turn for line in lines(stack, "turn_started")] == list(range(1, 201))
