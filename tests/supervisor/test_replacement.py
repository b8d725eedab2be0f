"""A supervisor that dies or freezes is replaced by what is left of its stack."""

import os
import signal
import subprocess

import psutil
import pytest

from perdure.protocol import locks
from perdure.protocol.paths import WORKERS
from tests.rig import Hold, need, says, wait_for
from tests.rig.stack import API_KEY, PROGRAM


def successor(stack, old):
    """The pids of the next stack, once it is whole and its standbys have left."""
    wait_for(lambda: locks.holder(stack.home.lock("supervisor")) not in (None, old["supervisor"]), "a new supervisor")
    new = stack.pids()
    wait_for(lambda: {process.pid for process in stack.processes()} == set(new.values()), "the old ones to leave")
    return new


@pytest.mark.parametrize("survivor", WORKERS)
def test_any_one_worker_brings_the_stack_back_with_its_key_even_if_it_was_stopped(stack, model, survivor):
    model.script(says(hold := Hold(), "lost"), says("kept"))
    stack.cli("run", "--detach", "-s", "a", "go")
    hold.wait_until_reached()
    old = stack.pids()
    stack.kill(*WORKERS, sign=signal.SIGSTOP)
    stack.kill("supervisor", sign=signal.SIGSTOP)
    for name in (*WORKERS, "supervisor"):
        if name != survivor:
            os.kill(old[name], signal.SIGKILL)
    successor(stack, old)
    assert wait_for(lambda: stack.state().turn.end).outcome == "done"
    assert model.headers[-1]["Authorization"] == f"Bearer {API_KEY}" and "supervisor_died" in stack.process_log()


def test_a_frozen_supervisor_is_replaced_as_the_same_kind_of_stack(stack):
    stack.set(supervisor_hang_s=2)
    stack.cli("up")
    old = stack.pids()
    stack.kill("supervisor", sign=signal.SIGSTOP)
    successor(stack, old)
    assert stack.status().mode == "up"


def test_a_new_client_is_served_before_a_frozen_supervisor_is_replaced(stack):
    stack.set(supervisor_hang_s=600)
    stack.cli("up")
    frozen = psutil.Process(stack.pids()["supervisor"])
    frozen.suspend()
    assert stack.run("hello")["text"] == "ok" and frozen.status() == psutil.STATUS_STOPPED


@pytest.mark.parametrize("moment", ["at once", "standby", "supervisor"])
def test_nothing_comes_back_after_down_whenever_it_is_said(stack, moment):
    stack.cli("up")
    stack.kill("supervisor")
    if moment != "at once":
        wait_for(lambda: any(locks.holder(stack.home.lock(name)) for name in (moment, "supervisor")))
    stack.cli("down")
    assert not stack.processes()


def test_a_mistake_in_the_settings_only_delays_the_replacement(stack):
    stack.cli("up")
    old = stack.pids()
    stack.configure("[limits")
    stack.kill("supervisor")
    wait_for(lambda: "perdure-standby" in (process.name() for process in stack.processes()))
    stack.configure("")
    successor(stack, old)


def test_a_replacement_gives_way_to_whatever_ran_the_last_one_in_the_foreground(stack):
    stack.spawn("up", "--foreground")
    old = stack.pids()
    stack.kill("supervisor")
    successor(stack, old)
    again = stack.spawn("up", "--foreground")
    wait_for(lambda: locks.holder(stack.home.lock("supervisor")) == again.pid)
    assert stack.run("hello")["text"] == "ok"


@pytest.mark.parametrize(
    "command", ["run hi", "run --detach hi", "up", "up --foreground", "wake a", "steer a x", "down --cancel"]
)
def test_a_read_only_home_is_named_as_the_cause(stack, model, command):
    model.script(says(Hold()))
    stack.cli("run", "--detach", "-s", "a", "go")
    stack.cli("down")
    read_only = [need("bwrap"), "--dev-bind", "/", "/", "--ro-bind", stack.home.root, stack.home.root]
    done = subprocess.run([*read_only, PROGRAM, *command.split()], env=stack.env, capture_output=True, text=True)
    assert done.returncode == 1 and "Read-only" in done.stderr and "Traceback" not in done.stderr
