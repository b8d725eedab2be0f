"""Background jobs, and the output of commands while they run."""

import json
import re

import psutil
import pytest

from perdure.cli.follow import lines_after
from perdure.protocol import system
from perdure.protocol.messages.events import Printed
from tests.rig import Talk, calls, says, wait_for
from tests.rig.acting import act, results_of, script, sh, until_there_is
from tests.rig.stack import API_KEY


def kill_machines(stack):
    for pid in system.marked_as(system.GUEST, str(stack.home.root)):
        psutil.Process(pid).kill()


def waits_for_a_job(stack):
    return stack.home.session("a").exists() and (park := stack.state().parked) and park.job


def job(command):
    return sh(command, background=True)


@pytest.mark.parametrize("victims", [("loop",), ("vm",), ("all",)])
def test_a_job_outlives_the_workers_and_its_end_wakes_the_turn_once(stack, model, victims):
    script(model, job(f"echo x >> ran; {until_there_is('go')}; echo late; exit 3"), ("wait", {"job": 1}))
    turn = stack.start("go")
    wait_for(lambda: waits_for_a_job(stack) and (stack.home.open_turns / "a.parked").exists())
    stack.kill(*victims)
    (stack.workspace / "go").touch()
    stack.result(turn)
    assert model.last_text() == "Job 1 has ended: exit code 3.\nlate"
    assert (stack.workspace / "ran").read_text() == "x\n" and len(stack.records(kind="wake")) == 1


def test_each_look_brings_what_is_new_and_a_stop_kills_all_that_the_job_started(stack, model):
    results = act(
        stack,
        model,
        job(f"echo one; {until_there_is('go')}; echo two; sleep 600 & echo $! > pid; wait"),
        ("wait", {"job": 1, "seconds": 0.3}),
        sh(f"touch go; {until_there_is('pid')}"),
        ("job", {"number": 1, "stop": True}),
        ("job", {"number": 1}),
        ("job", {"number": 2}),
        ("job", {}),
    )
    assert results[1].startswith("Job 1 is running.") and results[3].startswith("Job 1 was stopped.")
    assert re.findall("one|two", "".join(results[1:5])) == ["one", "two"]
    assert "no job 2" in results[5] and results[6].startswith("Job 1 was stopped. echo one")
    wait_for(lambda: not psutil.pid_exists(int((stack.workspace / "pid").read_text())))


def test_a_job_keeps_its_machine_and_its_stack_and_is_told_of_after_both_have_gone(stack, model):
    stack.set(machine_idle_s=0.1, supervisor_idle_s=0.2)
    act(stack, model, job(f"sleep 1; touch slept; {until_there_is('go')}; echo result"))
    wait_for((stack.workspace / "slept").exists)
    assert [one["number"] for one in stack.json("job", "list")] == [1]
    (stack.workspace / "go").touch()
    wait_for(lambda: not stack.processes(), "the stack to end")
    looked, started = act(stack, model, ("job", {"number": 1}), job("true"))
    assert looked == "Job 1 has ended: exit code 0.\nresult" and "job 2" in started and "new machine" in started


def test_the_user_and_the_parent_can_list_and_stop_the_job_of_a_child(stack, model):
    child = [calls("run", {"command": "echo up; sleep 600", "background": True}), says("It runs.")]
    model.script(calls("delegate", {"task": "serve"}), *child, calls("wait", {"job": 1}), says("done"))
    turn = stack.start("go")
    wait_for(lambda: waits_for_a_job(stack))
    assert "sleep 600" in stack.cli("job", "list", "a").stdout
    wait_for(lambda: stack.cli("job", "show", "a", 1).stdout == "up\n")
    assert "There is no job 7" in stack.cli("job", "stop", "a", 7, code=1).stderr
    assert stack.json("job", "stop", "a", 1)["state"] == "stopped"
    stack.result(turn)
    assert model.last_text() == "Job 1 was stopped.\nup" and stack.json("job", "list") == []


@pytest.mark.parametrize("ending", ["machine", "down"])
def test_a_job_whose_machine_is_lost_says_so_with_its_output(stack, model, ending):
    script(model, job(f"echo so far {API_KEY[:4]}''{API_KEY[4:]}; sleep 600"), ("wait", {"job": 1}))
    stack.cli("run", "--detach", "-s", "a", "go")
    wait_for(
        lambda: waits_for_a_job(stack) and b"so far [" in (stack.home.running_jobs / kept_name(stack)).read_bytes()
    )
    if ending == "machine":
        kill_machines(stack)
    else:
        stack.cli("down")
        assert [one["state"] for one in stack.json("job", "list", "a")] == ["lost"]
    stack.cli("attach", "a")
    assert re.fullmatch(r"Job 1 was lost: its machine .*\nso far \[secret masked by Perdure\]", model.last_text())


def kept_name(stack):
    return f"{stack.state().start.uid}.1"


def test_a_job_that_prints_without_end_stays_within_bounds_and_can_be_stopped(stack, model):
    results = act(stack, model, job("yes"), ("wait", {"job": 1, "seconds": 1}), ("job", {"number": 1, "stop": True}))
    assert all(len(text) < 31_000 for text in results) and "lines left out" in results[1]
    assert "has the output for read_file or grep" in results[1] and "was stopped" in results[2]
    assert sum(path.stat().st_size for path in stack.home.jobs.rglob("*") if path.is_file()) < 100_000


def test_a_steer_ends_the_wait_and_not_the_job(stack, model):
    script(model, job("sleep 600"), ("wait", {"job": 1}))
    turn = stack.start("go")
    wait_for(lambda: waits_for_a_job(stack))
    stack.cli("steer", "a", "never mind")
    stack.result(turn)
    assert "Job 1 is running. The wait ended early" in json.dumps(model.requests[-1])
    stack.cli("sessions", "delete", "a")
    wait_for(lambda: not list(stack.home.jobs.glob("*/*")), "the job to go with its session")


def test_output_comes_while_the_command_runs_and_once_through_a_kill(stack, model):
    steps = f"echo one; printf 'key %s' {API_KEY[:4]}'{API_KEY[4:-1]}'; {until_there_is('a')}; echo {API_KEY[-1]}"
    script(model, sh(f"{steps}; printf '1%%\\r2%%'; {until_there_is('b')}"))
    talk = Talk(stack).start(output=True)

    def shown():
        events = [event for event in talk.events if isinstance(event, Printed)]
        return "".join(event.text for event in events) + (events[-1].pending if events else "")

    talk.until(lambda: shown() == "one\nkey ")
    stack.kill("loop", "vm")
    (stack.workspace / "a").touch()
    talk.until(lambda: shown() == "one\nkey [secret masked by Perdure]\n2%")
    (stack.workspace / "b").touch()
    assert talk.finish().text == "done"


def test_a_turn_that_waits_for_a_job_shows_what_the_model_has_not_seen_once_through_a_kill(stack, model):
    steps = (
        f"echo old; touch up; {until_there_is('a')}; echo one; {until_there_is('b')}; echo two; {until_there_is('c')}"
    )
    script(model, job(steps), sh(until_there_is("up")), ("wait", {"job": 1, "seconds": 0.1}), ("wait", {"job": 1}))
    talk = Talk(stack).start(output=True)
    wait_for(lambda: waits_for_a_job(stack) and not stack.state().parked.until)
    last_wait = stack.records(kind="dispatch")[-1]["reply"]

    def shown():
        return "".join(event.text for event in talk.events if isinstance(event, Printed) and event.reply == last_wait)

    (stack.workspace / "a").touch()
    talk.until(lambda: shown() == "one\n")
    stack.kill("loop", "vm")
    (stack.workspace / "b").touch()
    talk.until(lambda: shown() == "one\ntwo\n")
    (stack.workspace / "c").touch()
    assert talk.finish().text == "done" and model.last_text().endswith("one\ntwo")


def test_run_shows_the_output_of_a_slow_command_on_stderr(stack, model):
    script(model, sh(f"echo early-$((6*7)); {until_there_is('go')}; echo last-$((6*7)); exit 2"))
    turn = stack.spawn("run", "go")
    assert any(line == b"  | early-42\n" for line in turn.stderr)
    (stack.workspace / "go").touch()
    rest = turn.stderr.read().decode()
    assert stack.finish(turn).stdout == "done\n" and rest.count("  | last-42\n") == 1 and "early" not in rest


@pytest.mark.parametrize(
    ("printed", "result", "rest"),
    [
        ("a\n", "a\nb\n[exit code 1]", ["b", "[exit code 1]"]),
        ("a\nb\n", "a\nb\n", []),
        ("a\nb\n", "Job 1 was lost.\na\nb", []),
        ("", "a\n", ["a"]),
        ("m\n", "a\n[... 9 lines left out ...]\ny\nz\n", ["[...]", "z"]),
    ],
)
def test_the_end_of_a_result_is_printed_without_the_lines_that_were_shown(printed, result, rest):
    assert lines_after(printed, result) == rest


@pytest.mark.parametrize("workers", [(), ("all",)])
def test_a_command_whose_machine_is_lost_leaves_its_output_so_far(stack, model, workers):
    script(model, sh("echo early-$((6*7)); sleep 600"), sh("true"))
    turn = stack.start("go")
    marker = stack.home.open_turns / "a"
    wait_for(lambda: marker.exists() and b"early-42" in marker.read_bytes())
    if workers:
        stack.kill(*workers)
    kill_machines(stack)
    stack.result(turn)
    lost, after = results_of(model.requests[-1])
    assert "unknown" in lost and lost.endswith("early-42\n") and "new machine" not in after
