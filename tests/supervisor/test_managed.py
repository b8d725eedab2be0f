"""`up --foreground` under a service manager, played by a real notification socket, and as process 1."""

import signal
import socket
import subprocess
from contextlib import suppress

import psutil
import pytest

from perdure.protocol import locks
from perdure.supervisor.ops.stack import ManagedStack as Launcher
from tests.rig import PATIENCE_S, calls, need, says, wait_for
from tests.rig.stack import PROGRAM
from tests.supervisor.holding import finish_command, hold_in_command


class Manager:
    def __init__(self, stack, listener):
        self._stack, self._listener = stack, listener

    def start(self):
        env = self._stack.env | {"NOTIFY_SOCKET": self._listener.getsockname(), "WATCHDOG_USEC": "300000"}
        self.service = self._stack.spawn("up", "--foreground", env=env)
        self.hear("READY=1")

    def hear(self, state):
        self._listener.settimeout(PATIENCE_S)
        wait_for(lambda: self._listener.recv(100).decode() == state, state)

    def forget(self):
        self._listener.setblocking(False)
        with suppress(BlockingIOError):
            while True:
                self._listener.recv(100)


@pytest.fixture
def manager(stack):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(str(stack.root / "notify"))
        yield Manager(stack, listener)


def test_the_manager_hears_of_readiness_then_of_life_then_of_a_stop_that_ends_the_machines(stack, model, manager):
    manager.start()
    status = stack.status()
    assert (status.pid, status.mode) == (manager.service.pid, "service")
    assert [worker.state for worker in status.workers] == ["running"] * 4
    assert "NOTIFY_SOCKET" not in psutil.Process(status.zygote).environ()
    manager.forget()
    for _ in range(3):
        manager.hear("WATCHDOG=1")
    client = hold_in_command(stack, model)
    manager.forget()
    manager.service.terminate()
    manager.hear("STOPPING=1")
    assert "stopping: SIGTERM" in stack.finish(manager.service).stderr
    assert stack.result(client, code=1)["error"]["type"] == "stack_down"
    assert not stack.processes() and stack.state().open_turn


def test_after_a_crash_clients_wait_for_the_manager_and_a_command_runs_on(stack, model, manager):
    manager.start()
    client = hold_in_command(stack, model)
    stack.kill("supervisor")
    Launcher(stack.home, stack.env).tend(connected=False)  # which returns only once any stack that it starts is up
    assert locks.holder(stack.home.lock("supervisor")) is None
    newcomer = stack.start("hello", session="b")
    clients = str(stack.home.lock("clients"))
    wait_for(lambda: clients in (file.path for file in psutil.Process(newcomer.pid).open_files()), "it to wait")
    manager.start()
    stack.result(newcomer)
    finish_command(stack, model, client)
    assert stack.status().pid == manager.service.pid and "(on_demand)" not in stack.process_log()


def test_workers_leave_the_replacement_of_a_services_supervisor_to_its_manager(stack, manager):
    manager.start()
    stack.kill("supervisor")
    wait_for(lambda: not stack.processes())


def test_the_service_takes_over_from_an_on_demand_stack_in_mid_command(stack, model, manager):
    client = hold_in_command(stack, model)
    manager.start()
    finish_command(stack, model, client)
    assert stack.status().pid == manager.service.pid


def test_as_process_1_it_reaps_orphans_and_stops_on_sigterm(stack, model):
    namespace = [need("unshare"), "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("this user may not make a pid namespace")
    with subprocess.Popen([*namespace, PROGRAM, "up", "--foreground"], env=stack.env) as container:
        try:
            status = wait_for(stack.status, "the supervisor")
            assert (status.pid, status.mode) == (1, "service")
            [init] = psutil.Process(container.pid).children()
            model.script(calls("run", {"command": "true"}), says("Done."))
            assert stack.run("go")["text"] == "Done."

            enter = [need("nsenter"), f"--target={init.pid}", "--user", "--pid", "--preserve-credentials"]
            subprocess.run([*enter, "sh", "-c", "sleep 600 &"], check=True)
            [orphan] = wait_for(lambda: [child for child in init.children() if child.name() == "sleep"], "an orphan")
            orphan.kill()
            wait_for(lambda: not orphan.is_running(), "the orphan to be reaped")  # a zombie counts as running

            init.send_signal(signal.SIGTERM)
            assert container.wait(PATIENCE_S) == 0
        finally:
            container.kill()
    assert '"stopped"' in stack.process_log() and not stack.processes()
