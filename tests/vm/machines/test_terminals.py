"""Commands get the variables of the terminal that asked, in the workspace that the session has now."""

import os

import pytest
from msgspec.structs import replace

from perdure.protocol.settings.environment import of_terminal
from perdure.protocol.settings.redact import secrets_in
from tests.vm.machines.harness import write

pytestmark = pytest.mark.parametrize("backend", ["host", "sandbox"])


def epoch(vm):
    return vm.prepared("run", command="").epoch


def activated(folder):
    write(folder / "pyvenv.cfg", "")
    write(folder / "bin/tool", f"#!/bin/sh\necho {folder.name}")
    return {"PATH": f"{folder}/bin:{os.defpath}", "VIRTUAL_ENV": str(folder)}


def test_nothing_of_the_stacks_terminal_reaches_another_terminals_commands(make_vm, user, monkeypatch, backend):
    for name, value in {"VIRTUAL_ENV": "/starter", "STAGE": "starter", "DEPLOY_TOKEN": "stack"}.items():
        monkeypatch.setenv(name, value)
    vm = make_vm(backend, env=("STAGE", "DEPLOY_TOKEN"))
    command = "echo $VIRTUAL_ENV,$STAGE,$TZ,$DEPLOY_TOKEN,$HOME"
    assert vm.run(command).text == f"/starter,starter,,stack,{user}\n"
    first = epoch(vm)
    vm.terminal = {"PATH": os.defpath, "TZ": "UTC"}
    assert vm.run(command).text == f",,UTC,stack,{user}\n" and epoch(vm) == first


def test_the_latest_variables_outlive_the_worker_and_reach_the_users_shell(make_vm, user, backend):
    vm = make_vm(backend)
    first = epoch(vm)
    vm.terminal = activated(vm.work / "own")
    request = vm.prepare("run", command="tool")
    vm.restart()
    assert vm.ask(request).text == "own\n" and request.epoch == first
    machine = vm.service.pool.running[vm.owner.uid]
    assert machine.driver.shell(machine.spec).environment["VIRTUAL_ENV"] == str(vm.work / "own")


def test_a_new_toolchain_replaces_only_a_sandbox_and_only_once_it_is_not_working(make_vm, user, backend):
    vm = make_vm(backend)
    vm.terminal = activated(user / "one")
    assert vm.run("tool").text == "one\n"
    request = vm.prepare("run", command="until [ -e go ]; do sleep 0.02; done")
    working = vm.begin(request)
    vm.terminal = activated(user / "two")
    assert epoch(vm) == request.epoch
    (vm.work / "go").touch()
    assert vm.finish(working).status == "ok"
    vm.end_turn()
    assert vm.run("tool").text == "two\n" and (epoch(vm) == request.epoch) == (backend == "host")


def test_a_registrys_address_arrives_without_its_password(make_vm, user, backend):
    vm = make_vm(backend)
    vm.terminal = of_terminal({"GOPROXY": "https://a:b@example.com/go,direct", "GIT_AUTHOR_NAME": "Ada"}, ())
    assert not any(secrets_in(*variable) for variable in vm.terminal.items())
    assert vm.run("echo $GOPROXY").text == "https://example.com/go,direct\n"


def test_a_session_that_has_moved_gets_a_machine_in_its_new_workspace(make_vm, tmp_path, backend):
    vm = make_vm(backend)
    vm.run("touch made")
    vm.owner = replace(vm.owner, workspace=str(vm.work.rename(tmp_path / "moved")))
    assert vm.run("pwd; ls").text == f"{tmp_path}/moved\nmade\n"
