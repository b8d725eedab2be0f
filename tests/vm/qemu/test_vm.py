"""A real VM under a real stack. What every back end must do is in tests/vm/machines/."""

import os
import pty
import re
import select
import socket
import subprocess
import time

import pytest

from perdure.protocol import vm_images
from perdure.protocol.errors import PerdureError
from perdure.workers.vm.backends.qemu.monitor import monitor
from tests.rig import PATIENCE_S, calls, says, wait_for
from tests.vm.machines.harness import QEMU, Vm

pytestmark = QEMU.marks


@pytest.fixture(scope="module")
def vm(tmp_path_factory):
    made = Vm(tmp_path_factory.mktemp("a folder, odd"), "qemu")
    made.run("true")  # the one cold boot, which may outlast the rig's patience
    yield made
    made.close()


@pytest.fixture
def stack(stack, vm):
    stack.set(machine_backend="qemu")
    stack.env["XDG_CACHE_HOME"] = str(vm_images.cache_folder().parent)
    return stack


def run(stack, model, command):
    model.script(calls("run", {"command": command}), says("Done."))
    stack.run("go")
    return re.sub(r"(?m)^\[(Written only|This call ran on a new machine).*", "", model.last_text())


def shell(stack, script, code=0):
    return stack.cli("machine", "shell", "a", input=script.encode(), code=code).stdout


def in_the_background(vm, script):
    """Runs in the VM, and the worker knows nothing of it."""
    machine = vm.service.pool.running[vm.owner.uid]
    argv, environment = machine.driver.shell(machine.spec)
    subprocess.run(argv, env=environment, input=script.encode(), check=True, timeout=PATIENCE_S)


def test_a_command_outlives_a_kill_of_the_worker_and_runs_once(stack, model):
    command = "echo x >> ran; touch /tmp/begun; until [ -e /tmp/go ]; do sleep 0.05; done; echo result-$((6 * 7))"
    model.script(calls("run", {"command": command}), says("Done."))
    child = stack.start("go")
    wait_for(lambda: model.requests and stack.records(kind="dispatch"), "the call to be sent")
    shell(stack, "until [ -e /tmp/begun ]; do sleep 0.05; done")
    stack.kill("vm")
    shell(stack, "touch /tmp/go")
    assert stack.result(child)["text"] == "Done." and model.last_text().startswith(
        "result-42\n[Written only on the VM's"
    )
    assert (stack.workspace / "ran").read_text() == "x\n"
    stack.cli("down")
    assert not stack.processes()


def test_a_kill_of_the_worker_in_the_middle_of_a_copy_loses_nothing(stack, model):
    command = "head -c 40000000 /dev/zero > large; echo x >> ran; echo made"
    model.script(calls("run", {"command": command}), says("Done."))
    child = stack.start("go")
    wait_for(lambda: any(stack.workspace.glob(".perdure-draft-*")), "the copy to begin")
    stack.kill("vm")
    assert stack.result(child)["text"] == "Done." and model.last_text() == "made\n"
    assert {path.name: path.stat().st_size for path in stack.workspace.iterdir()} == {"large": 40_000_000, "ran": 2}


def test_a_restore_brings_back_disk_and_processes_in_a_new_epoch_and_leaves_the_workspace(stack, model):
    pid = run(stack, model, "echo before | tee /etc/state > work; setsid sleep 900 > /dev/null 2>&1 & echo $!").strip()
    stack.cli("machine", "snapshot", "a", "good")
    run(stack, model, f"echo after | tee /etc/state > work; kill {pid}")
    (first,) = stack.json("machine", "list")
    assert "It has: good" in stack.cli("machine", "restore", "a", "bad", code=1).stderr
    stack.cli("down")
    assert stack.cli("machine", "snapshot", "a", "--list").stdout == "good\n"
    stack.cli("machine", "restore", "a", "good")
    assert run(stack, model, f"cat /etc/state work /proc/{pid}/comm") == "before\nafter\nsleep\n"
    assert stack.json("machine", "list")[0]["epoch"] != first["epoch"]
    stack.cli("sessions", "delete", "a", "--yes")
    wait_for(lambda: not os.listdir(stack.home.machines / "qemu"), "the snapshots to go with the session")


def test_a_shell_has_a_terminal_and_its_changes_come_out(stack, model):
    run(stack, model, "echo begun-42 > /tmp/agents")
    assert shell(stack, "ls /tmp/agents; exit 3", code=3) == "/tmp/agents\n"
    screen, terminal = pty.openpty()
    child = stack.spawn("machine", "shell", "a", stdin=terminal, stdout=terminal)
    seen = b""
    for prompt, keys in (
        (b"# ", b"tail -f /tmp/agents\r"),  # one program: bash mishandles a Ctrl-C that falls between two
        (b"begun-42", b"\x03"),
        (b"# ", b"tty > tty; exit\r"),
    ):
        while prompt not in seen:
            assert select.select([screen], [], [], PATIENCE_S)[0], seen
            seen += os.read(screen, 4096)
        seen = b""
        os.write(screen, keys)
    stack.finish(child)
    os.close(screen)
    os.close(terminal)
    assert (stack.workspace / "tty").read_text().startswith("/dev/pts/")


def test_a_call_of_the_epoch_before_a_restore_does_not_start(vm):
    vm.run("true")
    vm.finish(vm.service.pool.snapshot(vm.owner, "s"))
    vm.ask(request := vm.prepare("run", command="echo x >> once"))
    with pytest.raises(PerdureError, match="middle of a call"):
        vm.finish(vm.service.pool.snapshot(vm.owner, "s"))
    vm.release(request)
    vm.finish(vm.service.pool.restore(vm.owner, "qemu", "s"))
    assert vm.ask(request).status == "unknown" and vm.run("cat once").text == "x\n"


def test_a_vm_that_a_killed_worker_left_paused_goes_on(vm):
    epoch = vm.prepared("run", command="").epoch

    async def begin_a_snapshot():
        async with monitor(vm.home.machines / "running" / f"{epoch}.monitor.sock") as qemu:
            await qemu.save()

    vm.finish(begin_a_snapshot())
    vm.restart()
    assert vm.run("echo on").text == "on\n" and vm.prepared("run", command="").epoch == epoch


def test_a_file_that_the_user_edits_before_the_calls_changes_are_out_is_not_overwritten(vm):
    (vm.work / "shared").write_text("old")
    vm.run("true")
    in_the_background(vm, "printf agent > shared")
    (vm.work / "shared").write_text("user")
    said = vm.run("cat shared shared.vm-*").text
    assert said.startswith("useragent\n[shared was changed by the user") and (vm.work / "shared").read_text() == "user"


def test_what_was_written_since_the_last_call_comes_out_before_a_stop(vm):
    vm.run("true")
    in_the_background(vm, "printf kept > late")
    assert not (vm.work / "late").exists()
    vm.finish(vm.service.pool.stop(vm.owner, "was idle"))
    assert (vm.work / "late").read_text() == "kept"


def test_machines_from_one_template_have_the_right_time_and_their_own_random_numbers(vm):
    began = time.time()
    said = [vm.run("date +%s; od -An -N16 -tx /dev/urandom", owner=vm.session()).text.splitlines() for _ in range(2)]
    assert said[0][1] != said[1][1] and all(began - 10 < int(seconds) < time.time() + 10 for seconds, _ in said)


def test_the_host_is_out_of_reach_until_the_network_is_on(vm):
    (secret := vm.folder / "secret").write_text("canary")
    assert "No such file" in vm.run(f"cat '{secret}'").text
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"echo hello > /dev/tcp/10.0.2.2/{listener.getsockname()[1]}"  # QEMU's name for the host's loopback
        assert "machine.network = true" in vm.run(command).text and not select.select([listener], [], [], 0)[0]
        vm.configure(network=True)
        try:
            assert vm.run(command).status == "ok"
        finally:
            vm.configure(network=False)
        with listener.accept()[0] as connection:
            assert connection.recv(10) == b"hello\n"


def test_processes_are_limited_even_for_root(vm):
    vm.configure(processes=30)
    try:
        outcome = vm.run("sh -c 'for n in $(seq 50); do sleep 900 & done'")
    finally:
        vm.configure(processes=1024)
    assert outcome.status == "error" and "machine.processes" in outcome.text
