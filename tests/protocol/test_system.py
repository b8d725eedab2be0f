"""Finding processes by their mark. One that a scan misses outlives its machine, its server or its stack."""

import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from perdure.protocol import system
from tests.rig import wait_for

pytestmark = pytest.mark.skipif(not system.LINUX, reason="only Linux has /proc")

MARK = f"PERDURE_TEST_{os.getpid()}"


@pytest.fixture
def start(monkeypatch):
    """Runs a script, which gets its own text as $0. All that it starts ends with the test."""
    monkeypatch.setattr(system, "MAX_PAUSES", 10**9)  # a busy host loses no process, and a needless wait never ends

    def start(script, environment):
        argv = ["/bin/sh", "-c", script, script]
        process = stack.enter_context(subprocess.Popen(argv, env=environment, stdin=subprocess.PIPE, process_group=0))
        stack.callback(os.killpg, process.pid, signal.SIGKILL)
        return process

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("padding", [0, 100_000], ids=["a small environment", "one that takes several reads"])
def test_a_process_is_found_while_it_changes_its_program(start, padding):
    script = f'exec /usr/bin/env -i PADDING="$PADDING" {MARK}=mine /bin/sh -c "$0" "$0"'
    process = start(script, {"PADDING": "x" * padding, MARK: "mine"})
    for _ in range(300):
        assert list(system.marked(MARK)) == [(process.pid, "mine")]


def test_a_process_that_leaves_a_child_behind_during_the_scan_is_found_by_that_child(start):
    parents = [start("read _; sleep 600 &", {MARK: "mine", "PATH": os.defpath}) for _ in range(2)]
    scan = system.marked(MARK)
    first, _ = next(scan)
    (other,) = (parent for parent in parents if parent.pid != first)
    other.communicate(b"\n")
    assert [os.getpgid(pid) for pid, _ in scan] == [other.pid]


def test_a_process_with_no_environment_is_not_waited_for(start):
    start("read _", {})
    start("while :; do :; done", {})
    os.waitid(os.P_PID, start("exit", {MARK: "a zombie's"}).pid, os.WEXITED | os.WNOWAIT)
    assert not list(system.marked(MARK))


def test_a_scan_gives_up_on_a_process_whose_environment_never_appears(start, monkeypatch):
    monkeypatch.setattr(system, "MAX_PAUSES", 3)
    stuck, other = (start("read _", {MARK: "mine"}).pid for _ in range(2))
    wait_for(lambda: all(MARK in Path(f"/proc/{pid}/environ").read_text() for pid in (stuck, other)))

    def hiding(path, *arguments, **options):
        return open(os.devnull if path == f"/proc/{stuck}/environ" else path, *arguments, **options)

    monkeypatch.setattr(system, "open", hiding, raising=False)
    assert list(system.marked(MARK)) == [(other, "mine")]
