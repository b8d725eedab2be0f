"""When machines start and stop, and what the host back end asks about."""

import os
import signal
import subprocess

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.machines import EnterMachine, ListMachines
from perdure.protocol.messages.vm import Prepare, Release, Retire
from perdure.protocol.session.records import Start
from perdure.protocol.store import codec


def sessions(vm):
    return [machine.session for machine in vm.ask(ListMachines()).machines]


@pytest.mark.parametrize(
    ("name", "path", "asks"),
    [
        ("read_file", "a", False),
        ("read_file", "{work}/a", False),
        ("read_file", "{work}-other/a", True),
        ("read_file", "~/a", True),
        ("write_file", "a", True),
        ("edit_file", "a", True),
        ("run", "", True),
    ],
)
def test_the_host_asks_before_a_change_and_before_a_read_outside_the_workspace(make_vm, name, path, asks):
    vm = make_vm("host")
    assert bool(vm.prepared(name, path=path.format(work=vm.work)).ask) == asks


def test_calls_at_once_share_one_machine(make_vm):
    vm = make_vm("host")
    tasks = [vm.begin(Prepare(vm.owner, vm.invocation("run", {"command": ""}), "host")) for _ in range(5)]
    assert len({vm.finish(task).epoch for task in tasks}) == 1 and len(vm.processes()) == 1


def test_an_idle_machine_is_stopped_with_its_daemons_and_a_working_one_is_not(make_vm):
    vm = make_vm("host", idle_s=0.1)
    pid = int(vm.run("sleep 0.4; (env -i setsid sleep 600 > /dev/null 2>&1 & echo $!)").text)
    vm.until(lambda: not sessions(vm))
    vm.until(lambda: not os.path.exists(f"/proc/{pid}/cwd"))
    assert not vm.processes() and not os.listdir(vm.home.machines / "running")


def test_at_the_cap_the_longest_idle_machine_makes_room(make_vm):
    vm = make_vm("host", max_running=2)
    first, second, third = vm.owner, vm.session(), vm.session()
    for owner in first, second, first, third:
        vm.run("true", owner=owner)
        vm.ask(Release(owner, owner.session))
    assert sessions(vm) == [first.session, third.session]


def test_at_the_cap_a_machine_whose_turn_goes_on_is_the_last_to_make_room(make_vm):
    vm = make_vm("host", max_running=2)
    first, second, third = vm.owner, vm.session(), vm.session()
    vm.run("true", owner=first)
    vm.run("true", owner=second)
    vm.ask(Release(second, second.session))
    vm.run("true", owner=third)
    assert sessions(vm) == [first.session, third.session]


def test_at_the_cap_a_boot_waits_until_a_result_is_in_the_log(make_vm):
    vm = make_vm("host", max_running=1)
    request, other = vm.prepare("run", command="echo real"), vm.session()
    waiting = vm.begin(Prepare(other, vm.invocation("run", {"command": ""}, other), "host"))
    assert vm.ask(request).text == vm.ask(request).text == "real\n" and not waiting.done()
    vm.ask(Release(vm.owner, vm.owner.session))
    vm.finish(waiting)
    assert sessions(vm) == [other.session]


def test_a_machine_that_died_with_no_worker_is_cleared_away_by_the_next(make_vm):
    vm = make_vm("host")
    guest = int(vm.run("sleep 600 & echo $PPID").text)
    os.kill(guest, signal.SIGKILL)
    vm.restart()
    vm.until(lambda: not vm.processes())
    assert vm.run("echo new").text == "new\n"


def test_a_guest_that_hears_nothing_leaves_with_its_processes(make_vm):
    vm = make_vm("host", hang_s=1, idle_s=0.1)
    vm.ask(vm.prepare("run", command="sleep 600 &"))  # never released, so the pool itself keeps the machine
    assert vm.processes()
    vm.until(lambda: not vm.processes())


def test_a_deleted_session_loses_its_machine(make_vm):
    vm = make_vm("host")
    vm.run("sleep 600 &")
    vm.ask(Retire(vm.owner))
    assert not vm.processes() and not sessions(vm)


@pytest.mark.parametrize("backend", ["host", "sandbox"])
def test_an_operator_gets_a_shell_in_the_workspace(make_vm, backend):
    vm = make_vm(backend)
    vm.home.session(vm.owner.session).mkdir()
    start = Start(seq=1, format=1, uid=vm.owner.uid, workspace=vm.owner.workspace, system="", tools=[])
    (vm.home.session(vm.owner.session) / "0.jsonl").write_bytes(codec.encode(start))
    entrance = vm.ask(EnterMachine(vm.owner.session))
    options = {"env": entrance.environment | {"HOME": str(vm.folder)}, "cwd": entrance.workspace}
    shell = subprocess.run(entrance.argv, input=b"touch made; exit 7\n", start_new_session=True, **options)
    assert shell.returncode == 7 and (vm.work / "made").exists()


def test_only_a_vm_has_snapshots(make_vm):
    vm = make_vm("host")
    vm.run("true")
    with pytest.raises(PerdureError, match="Only a VM"):
        vm.loop.run_until_complete(vm.service.pool.snapshot(vm.owner, "one"))
