"""`perdure chaos` as an operator runs it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from perdure.protocol import system
from perdure.protocol.paths import Home
from perdure.supervisor.ops.chaos import script, targets
from tests.rig.stack import PROGRAM, as_background_job
from tests.rig.waiting import wait_for

pytestmark = pytest.mark.skipif(not system.LINUX, reason="needs pidfd")

MAX_TRIALS = 3
HAS_CURL = bool(shutil.which("curl"))
# The situations that long trials must meet, by the part of the report that counts them.
ALL_AND_ONLY = {
    "calls": {"run", "remember", "delegate", "wait", "job", "read_file", "write_file", "fetch", script.SERVER_TOOL},
    "overlaps": {"read_file", "delegate"},
    "checks": {"passed", "did not pass"},
    "answers": {"at its session", "at the parent", "at the child"},
    "parks": {"time", "permission", "model", "child", "job"},
}
AT_LEAST = {
    "SIGKILL": {"loop", "memory", "vm", "transport", "guest", "proxy", "mcp"},
    "turns": {"cancelled"},
    "outcomes": {"denied"},
    "park_endings": {"result", "answer", "wake", "early wake", "steer"},
    "jobs": {"ended", "stopped"},
    "slots": {"run", "skipped", "missed"},
    "deliveries": {"GitHub", "Standard Webhooks"},
    "redeliveries": {"for want of an answer", "acknowledged again"},
    "routine_requests": {"runs by hand", "pauses and resumes", "removals"},
    "chat": {"heard", "sent", "labelled repeats"},
    "chat_prompts": {"begun at once", "begun from the queue", "joined a turn", "in a new session", "of a stranger"},
    "chat_answers": {"button", "button twice", "command"},
    "chat_sends": {"later parts", "edits"},
    "network": {"fetched", "with the proxy hit", "refused", "batches of traces", *["downloaded"] * HAS_CURL},
}


@pytest.fixture
def chaos(tmp_path):
    """Starts a trial under `tmp_path/disk`, for a user whose own home and settings it must leave alone."""
    (disk := tmp_path / "dísk one").mkdir()
    env = os.environ | {"PERDURE_HOME": str(tmp_path / "own"), "PERDURE_LIMITS_MAX_ROUNDS": "1"}
    started = []

    def start(*options):
        command = [PROGRAM, "chaos", "--json", "--under", disk, *map(str, options)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=env, preexec_fn=as_background_job, **pipes))
        return started[-1]

    start.disk = disk
    yield start
    for trial in started:
        trial.terminate()
        trial.communicate()
    assert not (tmp_path / "own").exists()


def report_of(trial, code):
    out, err = trial.communicate()
    assert trial.returncode == code, out + err
    return json.loads(out)


def test_a_short_trial_with_every_kind_of_client_finds_no_breach_and_leaves_nothing(chaos):
    report = report_of(chaos("--kills", 15, "--seed", 1, "--sessions", 7, "--backend", "host", "--hang", 3), 0)
    assert report["breaches"] == []
    assert sum(sum(roles.values()) for roles in report["signals"].values()) == 15
    assert set(report["clients"]) == {"acp v1", "acp v2", "acp buzz", "run", "direct", "detached", "undo"}
    assert report["events"]["resumes"] and report["requests"]["unreported"] and report["recovery"]["kills"]
    assert set(report["replacement_ms"]) == {"SIGKILL", "SIGSTOP"}
    assert report["detached"]["begun at once"] and report["parks"] and report["undos"]["diffs"]
    assert report["network"]["with every worker killed"] >= 2 + HAS_CURL
    assert report["slots"]["run"] and report["deliveries"] and report["routine_requests"]["removals"] == 2
    begun = report["slots"]["run"] + sum(report["deliveries"].values()) + report["routine_requests"]["runs by hand"]
    assert sum(report["runs"].values()) == begun
    assert report["chat"]["heard"] and report["chat"]["sent"] > sum(report["deliveries"].values())
    assert list(chaos.disk.iterdir()) == []


def test_a_breach_fails_the_trial_and_keeps_its_home(chaos):
    trial = chaos("--kills", 1, "--seed", 1, "--sessions", 1, "--backend", "host", "--hang", 3)
    workspace = wait_for(lambda: next(chaos.disk.glob("*/work"), None))
    with open(workspace / script.EFFECTS, "a") as effects:
        effects.write("e99999x0\n")
    report = report_of(trial, 1)
    assert report["breaches"] == ["P3: command e99999x0 ran, and no log has its dispatch"]
    assert list(Path(report["home"]).glob("sessions/*/0.jsonl"))
    assert targets.everything(Home(Path(report["home"]))) == []


def test_a_trial_that_is_told_to_stop_puts_everything_away(chaos):
    trial = chaos("--kills", 1000, "--backend", "host")
    home = Home(wait_for(lambda: next(chaos.disk.glob("*/home/sessions/chaos0"), None)).parents[1])
    trial.terminate()
    assert trial.wait() == 130
    assert targets.everything(home) == [] and list(chaos.disk.iterdir()) == []


def test_a_trial_that_is_killed_leaves_no_stack(chaos):
    trial = chaos("--kills", 1000, "--backend", "host")
    home = Home(wait_for(lambda: next(chaos.disk.glob("*/home/sessions/chaos0"), None)).parents[1])
    trial.kill()
    wait_for(lambda: not targets.everything(home))


def test_a_pid_is_signalled_only_while_it_is_a_process_of_the_home(tmp_path):
    home, other = Home(tmp_path / "home"), Home(tmp_path / "home2")
    command = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"PERDURE_HOME": str(other.root)}, **pipes) as process:
        process.stdout.readline()
        assert not targets.send(home, process.pid, signal.SIGKILL)
        handle = targets.ProcessHandle(other, process.pid)
        assert handle.send(signal.SIGTERM)
        assert process.wait() == -signal.SIGTERM
    assert not handle.send(signal.SIGKILL)
    handle.close()


def unmet(report):
    """What a trial should put to the test, and this one did not."""
    wanted = {part: set(report[part]) for part in ("events", "detached", "job_calls", "live_output", "undos", "rules")}
    counts = report | report["signals"]
    missing = {part for part in ("parks_put_away", "outages") if not report[part]}
    for part, names in (wanted | ALL_AND_ONLY | AT_LEAST).items():
        missing |= {f"{part}: {name}" for name in names if not counts[part].get(name)}
    return missing


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["auto", "host"])
def test_the_promises_hold_through_hundreds_of_kills(chaos, backend):
    """The rarest situations come some ten times in a trial, and by chance not at all. Another trial then follows."""
    unmet_by_trial = []
    for _ in range(MAX_TRIALS):
        report = report_of(chaos("--kills", 600, "--sessions", 16, "--backend", backend), 0)
        assert report["breaches"] == []
        for part, names in ALL_AND_ONLY.items():
            assert set(report[part]) <= names
        unmet_by_trial.append(unmet(report))
        if not (never_met := set.intersection(*unmet_by_trial)):
            break
    assert not never_met
