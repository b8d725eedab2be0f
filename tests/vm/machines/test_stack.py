"""Machines under a real stack: kills, restarts and `down`."""

import json

import pytest

from perdure.protocol import system
from tests.rig import calls, says, wait_for
from tests.vm.machines.harness import BACKENDS, equip

HELD = "echo x >> ran; until [ -e go ]; do sleep 0.02; done; echo result-$((6 * 7))"
SHARING = [backend for backend in BACKENDS if backend in ("host", "sandbox")]  # whose workspace is not a copy


def activity(stack):
    paths = sorted((stack.home.machines / "activity").glob("*.jsonl"))
    return [[json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] for path in paths]


def kinds(stack):
    return [" ".join(record["kind"] for record in file) for file in activity(stack)]


def guests(stack):
    return list(system.marked_as(system.GUEST, str(stack.home.root)))


def start_held(stack, model):
    model.script(calls("run", {"command": HELD}, "Running it."), says("Done."))
    child = stack.start("go")
    wait_for((stack.workspace / "ran").exists, "the command to start")
    return child


@pytest.mark.parametrize("backend", SHARING)
def test_a_command_outlives_a_kill_and_a_restart_of_the_worker_and_is_recorded_once(stack, model, backend):
    equip(backend)
    stack.set(machine_backend=backend)
    child = start_held(stack, model)
    stack.kill("vm")
    stack.cli("restart", "vm")
    (stack.workspace / "go").touch()
    assert stack.result(child)["text"] == "Done." and model.last_text() == "result-42\n"
    assert (stack.workspace / "ran").read_text() == "x\n"
    stack.cli("down")
    assert kinds(stack) == ["start note run note end"] and not stack.processes()


def test_down_ends_the_machines_of_a_dead_stack_and_the_next_start_closes_their_files(stack, model):
    (child := start_held(stack, model)).kill()
    child.wait()
    wait_for(lambda: kinds(stack) == ["start note"], "the activity file")
    stack.kill("all")
    assert guests(stack)
    stack.cli("down")
    assert not guests(stack)
    stack.cli("up")
    wait_for(lambda: kinds(stack)[0].endswith("end") and stack.records(kind="end"), "the file and the turn to end")
    assert "unknown" in model.last_text() and (stack.workspace / "ran").read_text() == "x\n"
    assert [record["result"] for file in activity(stack) for record in file if record["kind"] == "run"] == ["unknown"]


def test_calls_that_other_workers_run_are_recorded_with_those_of_the_machine(stack, model):
    steps = [
        ("plan", {"tasks": ["look"]}),
        ("delegate", {"task": "look"}),
        ("run", {"command": "exit 3"}),
        None,
        ("remember", {"text": "it exits with 3"}),
        ("task", {"number": 1, "status": "completed"}),
        None,
    ]
    model.script(*(calls(*step) if step else says("Done.") for step in steps))
    stack.run("go")
    stack.cli("down")
    assert kinds(stack) == ["start plan run note delegate remember task note end"]
    run = activity(stack)[0][2]
    assert (run["exit_code"], run["result"]) == (3, "error") and run["by"] != "a"
