"""New settings and new code reach a running stack, and no client loses its turn to them."""

import re
import shutil
import subprocess
import sys
from functools import partial
from zipfile import ZipFile

import pytest

from perdure.protocol.messages.loop import Turn
from perdure.protocol.paths import new_key
from perdure.protocol.wire import control
from tests.rig import PATIENCE_S, Hold, Stack, calls, says, text_of, wait_for
from tests.rig.source import CHECKOUT, copy_source
from tests.supervisor.holding import finish_command, hold_in_command


def change_prompt(source):
    path = source / "workers/loop/sessions/baseline.py"
    path.write_text(path.read_text().replace("You are Perdure", "You are a newer Perdure"))


def runs_newer_code(stack, model, session):
    stack.run("hello", session=session)
    return text_of(model.requests[-1]["messages"][0]).startswith("You are a newer Perdure")


def test_an_edit_applies_from_the_next_turn_and_a_mistake_is_logged_and_ignored(stack, model):
    stack.set(model_name=None)
    stack.configure('[model]\nname = "first"\n')
    model.script(calls("run", {"command": "true"}, hold := Hold()), says("Done."))
    child = stack.start("go")
    hold.wait_until_reached()
    pids = stack.pids()
    stack.configure('[model]\nname = "second"\n')
    wait_for(lambda: "applying config.toml: model.name" in stack.process_log(), "the edit to be noticed")
    hold.release()
    stack.result(child)
    stack.run("again")
    assert [request["model"] for request in model.requests] == ["first", "first", "second"]

    stack.configure('[model]\nnmae = "third"\n')
    wait_for(lambda: "ignoring the edit" in stack.process_log(), "the mistake to be noticed")
    assert "line 2" in stack.process_log() and "Did you mean model.name?" in stack.process_log()
    stack.cli("restart", "loop")
    client = stack.client()
    list(client.stream(Turn("a", "key", "once more")))
    assert model.requests[-1]["model"] == "second"
    assert all(pids[name] == stack.pids()[name] for name in ("supervisor", "memory", "vm", "transport"))


def test_a_restart_keeps_a_streaming_client_and_a_running_command(stack, model):
    model.script(says("One", hold := Hold(), " two."))
    streaming = stack.spawn("run", "-s", "streaming", "count")
    assert streaming.stdout.read(3) == b"One"
    calling, before = hold_in_command(stack, model), stack.pids()
    model.script(says("One", " two."))
    stack.cli("restart")  # the held reply outlasts the drain, and is asked for again
    assert stack.finish(streaming).stdout == " two.\n"
    hold.release()
    model.script(says("Done."))
    finish_command(stack, model, calling)
    assert [name for name, pid in stack.pids().items() if before[name] == pid] == ["supervisor"]


def test_a_restart_waits_for_a_reply_that_is_on_its_way(stack, model):
    model.script(says("One", hold := Hold(), " two."))
    child = stack.start("count")
    hold.wait_until_reached()
    old = stack.pids()["loop"]
    control.ask(stack.home, control.Restart())
    hold.release()
    result = stack.result(child)
    assert (result["text"], result["usage"]["unreported_rounds"], len(model.requests)) == ("One two.", 0, 1)
    assert stack.pids()["loop"] != old


@pytest.mark.slow
def test_up_with_reload_loads_edited_source_and_outlives_a_syntax_error(request, model):
    request.addfinalizer((stack := Stack(model.url)).close)  # not the fixture, which allows no worker to crash
    source = copy_source(stack.root / "source/perdure")
    (source / "__init__.py").touch()
    stack.env["PYTHONPATH"] = str(source.parent)
    stack.cli("up", "--reload")
    child, before = hold_in_command(stack, model), stack.pids()
    (steps := source / "workers/loop/decide/steps.py").write_text((sound := steps.read_text()) + "def (")
    wait_for(lambda: "SyntaxError" in stack.process_log(), "the broken source to be tried")
    change_prompt(source)
    steps.write_text(sound)
    finish_command(stack, model, child)
    wait_for(lambda: runs_newer_code(stack, model, new_key()), "the new code to answer")
    assert stack.pids()["supervisor"] == before["supervisor"]


@pytest.mark.slow
def test_a_turn_goes_on_across_an_upgrade_of_the_installed_package(stack, model):
    def run(*command):
        subprocess.run(command, cwd=stack.root, check=True, timeout=10 * PATIENCE_S)

    def wheel(version):
        project = (CHECKOUT / "pyproject.toml").read_text()
        (source / "pyproject.toml").write_text(re.sub('(?m)^version = ".*"', f'version = "{version}"', project))
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", version, source)
        return next((stack.root / version).glob("*.whl"))

    source = copy_source(stack.root / "source")
    for name in ("README.md", "setup.py"):
        shutil.copy(CHECKOUT / name, source)
    (removed := source / "protocol/removed.py").touch()
    old = wheel("1.0")
    removed.unlink()
    change_prompt(source)
    new = wheel("2.0")
    assert ["perdure/protocol/removed.py" in ZipFile(one).namelist() for one in (old, new)] == [True, False]
    run(sys.executable, "-m", "venv", "venv")
    install = [stack.root / "venv/bin/pip", "install", "--quiet", "--constraint", CHECKOUT / "deploy/constraints.txt"]
    run(*install, old)
    stack.spawn = partial(stack.spawn, executable=stack.root / "venv/bin/perdure")

    assert not runs_newer_code(stack, model, "before")
    child, supervisor = hold_in_command(stack, model), stack.pids()["supervisor"]
    run(*install, new)
    assert not runs_newer_code(stack, model, "between")
    stack.cli("restart")
    finish_command(stack, model, child)
    assert runs_newer_code(stack, model, "after") and stack.pids()["supervisor"] == supervisor
    assert stack.cli("--version").stdout == "perdure 2.0\n"
    stack.cli("sessions", "verify")
    assert "Type=notify" in stack.cli("service", "install", "--print").stdout
