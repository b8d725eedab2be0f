"""`perdure machine`, on the back ends that need no VM."""

import os

import pytest

from tests.rig import calls, need, says
from tests.rig.stack import as_background_job


def run(stack, model, command):
    model.script(calls("run", {"command": command}), says("Done."))
    stack.run("go")
    return model.last_text()


@pytest.fixture
def programs(stack):
    """The only folder on PATH."""
    (folder := stack.root / "bin").mkdir()
    stack.env["PATH"] = str(folder)

    def add(name, script=""):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return add


@pytest.mark.parametrize("backend", ["host", "sandbox"])
def test_a_machine_is_listed_entered_and_stopped_and_has_no_snapshots(stack, model, backend):
    if backend == "sandbox":
        need("bwrap")
    stack.set(machine_backend=backend)
    run(stack, model, "echo agent > made")
    (listed,) = stack.json("machine", "list")
    assert (listed["session"], listed["backend"], listed["workspace"]) == ("a", backend, str(stack.workspace))
    assert stack.cli("machine", "shell", "a", input=b"cat made; exit 3\n", code=3, cwd="/").stdout == "agent\n"
    assert "Only a VM has snapshots" in stack.cli("machine", "snapshot", "a", code=1).stderr
    assert "Stopped" in stack.cli("machine", "stop", "a").stderr
    assert stack.json("machine", "list") == []


def test_a_screenshot_is_saved_and_is_no_call_of_the_sessions(stack, model):
    need("Xvfb")
    stack.set(machine_desktop="true")
    run(stack, model, "true")
    assert stack.cli("machine", "list").stdout.splitlines()[1].split()[:2] == ["a", "host"]
    path = stack.workspace / stack.cli("machine", "screenshot", "a").stdout.strip()
    assert path.read_bytes().startswith(b"\x89PNG") and len(stack.records(kind="result")) == 1


def test_what_a_machine_cannot_do_names_the_remedy(stack, model):
    run(stack, model, "true")
    assert "machine.desktop" in stack.cli("machine", "screenshot", "a", code=1).stderr
    assert "qemu" in stack.cli("machine", "restore", "a", code=1).stderr
    stack.cli("machine", "stop", "--all")
    assert "no running machine" in stack.cli("machine", "screenshot", "a", code=1).stderr


def test_asking_about_nothing_starts_nothing(stack):
    assert "No machine" in stack.cli("machine", "list").stderr
    assert "no session 'b'" in stack.cli("machine", "shell", "b", code=1).stderr
    stack.cli("machine", "stop", code=2)
    assert not stack.processes()


def test_a_vm_names_the_command_that_brings_what_it_lacks(stack, model, programs):
    stack.set(machine_backend="qemu", machine_desktop="true")
    assert "apt install qemu-system-x86 qemu-utils" in run(stack, model, "true")
    programs("qemu-system-x86_64")
    programs("qemu-img")
    assert "perdure machine build --desktop" in run(stack, model, "true")


def test_an_interrupted_build_lets_mmdebstrap_clear_up_and_leaves_nothing(stack, programs):
    programs("mmdebstrap", f"trap ': > {stack.root}/cleared; exit 1' INT; echo 'I: working...'; while :; do :; done")
    programs("mke2fs")
    programs("fakeroot")
    child = stack.spawn("machine", "build", preexec_fn=as_background_job)
    assert b"working" in child.stderr.readline()
    child.terminate()
    stack.finish(child, code=130)
    assert (stack.root / "cleared").exists() and os.listdir(stack.user_home / ".cache/perdure/images") == ["build.lock"]


def test_a_build_that_fails_shows_its_progress_and_its_cause_and_leaves_no_image(stack, programs):
    assert "apt install mmdebstrap" in stack.cli("machine", "build", code=1).stderr
    programs("mmdebstrap", "echo 'I: downloading...'; echo 'E: the mirror is down' >&2; : > root.tar; exit 1")
    programs("mke2fs")
    programs("fakeroot")
    said = stack.cli("machine", "build", code=1).stderr
    assert " s  downloading..." in said and "the mirror is down" in said and "--mirror" in said
    assert os.listdir(stack.user_home / ".cache/perdure/images") == ["build.lock"]
