"""The supervisor and its workers as real processes."""

import os
import signal
import subprocess
import time
from contextlib import closing

import psutil
import pytest

from perdure.protocol import locks, system
from perdure.protocol.messages.memory import Hits, SearchMemory
from perdure.protocol.paths import WORKERS, Home
from perdure.protocol.settings import Logs, Settings
from perdure.protocol.store import process_log
from perdure.protocol.store.disk import LocalFile
from perdure.protocol.wire.blocking import Client
from perdure.supervisor.log_writer import LogWriter
from tests.rig import Hold, ScriptedModel, Stack, Talk, calls, says, wait_for


def worker(stack, name):
    return next(one for one in stack.status().workers if one.name == name)


def test_each_killed_worker_is_replaced_alone_and_down_leaves_no_process(stack, model):
    model.script(calls("run", {"command": "(env -i setsid sleep 600 &) >/dev/null 2>&1"}), says("ok"))
    stack.cli("up")
    stack.run("go")
    for name in (*WORKERS, "zygote"):
        before = stack.pids()
        assert len(set(before.values())) == 6
        stack.kill(name)
        wait_for(lambda: stack.pids()[name] != before[name])  # noqa: B023
        assert [other for other, pid in stack.pids().items() if pid != before[other]] == [name]
    assert [(one["restarts"], one["last_exit"]) for one in stack.json("status")["workers"]] == [(1, "SIGKILL")] * 4
    stack.cli("down")
    assert not stack.processes()
    stack.cli("status", code=3)
    assert stack.cli("logs").stdout.count("SIGKILL") == 5


def test_a_frozen_worker_and_a_frozen_zygote_are_replaced(stack, model):
    stack.set(supervisor_hang_s=1)
    model.script(says("one ", Hold()), says("one two"))
    talk = Talk(stack).start()
    talk.until(talk.text)
    stack.kill("loop", "zygote", sign=signal.SIGSTOP)
    talk.finish()
    assert talk.text() == "one two" and "is silent" in stack.process_log()


def test_a_worker_that_is_ready_before_the_supervisor_has_read_of_its_birth_counts_as_running_at_once(stack):
    stack.set(supervisor_hang_s=3600)
    stack.cli("up")
    pids = stack.pids()
    os.kill(pids["zygote"], signal.SIGSTOP)
    stack.kill("memory")
    wait_for(lambda: worker(stack, "memory").state == "starting")
    os.kill(pids["supervisor"], signal.SIGSTOP)
    os.kill(pids["zygote"], signal.SIGCONT)
    client = Client(stack.home, "memory")
    with closing(client.link):
        client.call(SearchMemory("anything"), Hits)
    os.kill(pids["supervisor"], signal.SIGCONT)
    assert stack.pids()["memory"] != pids["memory"]


def test_a_worker_that_is_born_after_the_supervisor_gave_it_up_leaves_without_a_word(stack):
    trap = stack.root / "stop the next fork"
    stack.before_each_process(
        "import os, signal, sys\n"
        f"def stop(trap={str(trap)!r}):\n"
        "    if os.path.exists(trap): os.remove(trap); signal.raise_signal(signal.SIGSTOP)\n"
        "if 'perdure.supervisor.zygote' in sys.orig_argv: os.register_at_fork(after_in_child=stop)\n"
    )
    stack.set(supervisor_hang_s=1)
    stack.cli("up")
    zygote = stack.pids()["zygote"]
    trap.touch()
    stack.kill("memory")
    wait_for(lambda: stack.pids()["zygote"] != zygote, "the fork to be given up")
    (late,) = (one for one in stack.running("zygote") if one.status() == psutil.STATUS_STOPPED)
    late.resume()
    wait_for(lambda: not late.is_running(), "the worker's birth")
    wait_for(lambda: len(stack.running("zygote")) == 1 + len(WORKERS), "its end")
    stack.cli("down")
    assert "not started" in stack.process_log() and "Traceback" not in stack.process_log()


def test_a_hung_worker_says_where_it_hangs(stack):
    stack.before_each_process(
        "import signal, time\n"
        "def stuck_right_here(*_): time.sleep(600)\n"
        "signal.signal(signal.SIGUSR2, stuck_right_here)\n"
    )
    stack.set(supervisor_hang_s=1)
    stack.cli("up")
    stack.kill("memory", sign=signal.SIGUSR2)
    wait_for(
        lambda: any(
            "stuck_right_here" in line.text and line.worker == "memory" for line in process_log.read(stack.home)
        )
    )


def test_a_reused_pid_means_nothing(stack):
    stack.cli("up")
    stack.kill(*WORKERS, "supervisor")
    wait_for(lambda: not stack.processes())
    with subprocess.Popen(["sleep", "600"]) as bystander:
        for role in ("supervisor", "loop"):
            stack.home.lock(role).write_text(str(bystander.pid))
        assert stack.run("hi")["turn"] == 1
        stack.cli("down")
        assert bystander.poll() is None
        bystander.kill()


def test_what_a_dead_worker_started_is_killed(stack):
    stack.cli("up")
    mark = f"{stack.pids()['vm']}:{stack.home.root}"
    with subprocess.Popen(["sleep", "600"], env=os.environ | {system.OWNER: mark}) as left_behind:
        stack.kill("vm")
        assert left_behind.wait(60) == -signal.SIGKILL


def test_a_worker_that_cannot_start_fails_up_with_its_last_words_and_is_tried_until_it_can(stack):
    stack.home.create()
    stack.home.lock("vm").mkdir()
    complaint = stack.spawn("up").communicate()[1].decode()
    assert "The vm worker does not start" in complaint and "vm.lock" in complaint
    wait_for(lambda: worker(stack, "vm").state == "failing")
    stack.cli("status", "--check", code=1)
    stack.home.lock("vm").rmdir()
    wait_for(lambda: worker(stack, "vm").state == "running")


def test_a_start_after_a_crash_keeps_the_first_settings_and_sends_no_key_elsewhere(stack, model):
    model.script(says("half", Hold()), calls("run", {"command": "touch ran"}), says("ok"))
    stack.set(tools_approval="ask", tools_question_s=0.1)
    talk = Talk(stack).start()
    talk.until(talk.text)
    talk.client.link.close()
    stack.kill("all")
    assert b"sk-test" not in (stack.home.run / "stack.json").read_bytes()
    with closing(ScriptedModel()) as other:
        stack.set(tools_approval="allow", model_base_url=other.url, model_api_key="sk-other-123456")
        assert "model.base_url" in stack.cli("run", "-s", "b", "hi").stderr
        assert wait_for(lambda: stack.state().parked).awaits == "key"
        stack.cli("wake", "a")
        wait_for(lambda: stack.state().turn.end)
        assert not other.requests and not (stack.workspace / "ran").exists()
    assert not any("sk-other" in headers.get("Authorization", "") for headers in model.headers)


def test_an_unused_stack_takes_a_clients_settings_and_one_that_was_put_up_does_not(stack, model):
    stack.run("hi")
    stack.set(model_name="second")
    stack.cli("up")
    stack.set(model_name="third", tools_approval="ask")
    model.script(calls("run", {"command": "touch ran"}), says("ok"))
    assert "model.name, tools.approval" in stack.cli("run", "hi").stderr
    assert [request["model"] for request in model.requests] == ["scripted", "second", "second"]
    assert not (stack.workspace / "ran").exists()  # the client's stricter approval held


def test_a_stack_started_on_demand_leaves_once_unused(stack, model):
    hold = Hold()
    model.script(says(hold, "ok"))
    stack.set(supervisor_idle_s=0.2)
    client = stack.start("go")
    hold.wait_until_reached()
    client.kill()
    wait_for(lambda: stack.status().since + 1 < time.time(), "several idle periods to pass")
    hold.release()
    wait_for(lambda: not stack.processes())
    assert stack.state().turn.end.outcome == "done"


def test_down_is_an_error_for_a_connected_client_and_cancel_ends_its_turn(stack, model):
    hold = Hold()
    model.script(says(hold, "ok"))
    client = stack.start("go")
    hold.wait_until_reached()
    assert "1 open turn" in stack.cli("down").stderr
    assert stack.result(client, code=1)["error"]["type"] == "stack_down"
    stack.cli("down", "--cancel")
    assert stack.state().turn.end.outcome == "cancelled" and not stack.processes()


def test_clients_that_start_at_once_share_one_stack_in_a_deep_home(model):
    with closing(Stack(model.url, home="a home with spaces/" + "deep/" * 30)) as stack:
        clients = [stack.start("hi", session=f"s{n}") for n in range(3)]
        assert [stack.result(client)["turn"] for client in clients] == [1, 1, 1]
        assert stack.process_log().count("starting in") == 1
        assert stack.home.root.stat().st_mode & 0o777 == 0o700


def test_a_second_loop_cannot_write_beside_the_first(talk):
    talk.model.script(says("Half", hold := Hold()))
    talk.start().until(talk.text)
    assert locks.holder(talk.stack.home.lock("loop")) == talk.stack.pids()["loop"]
    with pytest.raises(OSError, match="another process is writing"):
        LocalFile(talk.stack.home.session(talk.session) / "0.jsonl")
    hold.release()


def test_a_flood_of_output_is_collapsed_rotated_and_bounded_across_a_restart(tmp_path):
    home, settings = Home(tmp_path), Settings(logs=Logs(max_bytes=2000, keep=2))
    for life in range(2):
        log_writer = LogWriter(home, settings, None)
        for n in range(200):
            log_writer.collect("vm", life, b"line %d" % n)
        for _ in range(10_000):
            log_writer.collect("vm", life, b"the same \xf0")
        log_writer.flush()
    *_, before, flood, count = process_log.read(home)
    assert (before.text, flood.text) == ("line 199", "the same \ufffd") and "9999 more times" in count.text
    assert [path.stat().st_size < 2200 for path in home.logs.iterdir()] == [True] * 3
