"""What the sandbox lets through and what it does not, tried on files and listeners that the tests make."""

import os
import socket
import sys

import pytest

from perdure.protocol.errors import PerdureError
from tests.rig import need
from tests.vm.machines.harness import write


def connecting(family, address):
    code = f"import socket; socket.socket(socket.{family}).connect({address!r}); print(6 * 7)"
    return f'{os.path.realpath(sys.executable)} -c "{code}"'


def test_only_the_workspace_is_changed_and_the_users_files_are_not_there(make_vm, user):
    vm = make_vm("sandbox")
    outcome = vm.run(f"touch inside ~/new /tmp/new; cat ~/.ssh/key; ls '{vm.home.root}' && echo canary; touch /usr/new")
    assert (vm.work / "inside").exists() and not (user / "new").exists() and "canary" not in outcome.text
    assert "Read-only file system" in outcome.text and "machine.backend" in outcome.text


def test_a_hidden_file_names_the_setting_that_shows_it_and_the_setting_does(make_vm, user):
    vm = make_vm("sandbox")
    assert "machine.read_paths" in vm.call("read_file", path=f"{user}/.ssh/key").text
    vm.configure(read_paths=(str(user / ".ssh"),))
    assert vm.call("read_file", path=f"{user}/.ssh/key").text == "canary"
    assert vm.call("write_file", path=f"{user}/.ssh/key", content="").status == "error"


def test_there_is_no_network_until_it_is_set(make_vm):
    vm = make_vm("sandbox")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = connecting("AF_INET", listener.getsockname())
        assert "machine.network" in vm.run(command).text
        vm.configure(network=True)
        assert vm.run(command).text == "42\n"


@pytest.mark.parametrize("home", ["home", "home/profiles/work"])
def test_perdures_home_stays_hidden_inside_a_readable_folder(make_vm, tmp_path, home):
    vm = make_vm("sandbox", home=home, read_paths=(str(tmp_path),))
    write(tmp_path / "shown", "shown")
    for folder in vm.home.sessions, tmp_path / "home/sessions":
        write(folder / "log", "canary")
    said = vm.run(f"cat '{tmp_path}/shown' '{vm.home.sessions}/log' '{tmp_path}/home/sessions/log'").text
    assert said.startswith("shown") and "canary" not in said


def test_a_workspace_inside_perdures_home_works(make_vm):
    vm = make_vm("sandbox")
    owner = vm.session(vm.home.root / "workspaces" / "one")
    assert vm.run("touch made; ls ../..", owner=owner).text == "workspaces\n"


def test_a_workspace_reached_through_a_link_works(make_vm, tmp_path):
    vm = make_vm("sandbox")
    (tmp_path / "link").symlink_to(vm.work)
    assert vm.call("write_file", owner=vm.session(tmp_path / "link"), path="made", content="").status == "ok"
    assert (vm.work / "made").exists()


@pytest.mark.parametrize("around", [False, True])
def test_skills_run_and_nothing_else_of_perdures_home_shows(make_vm, user, tmp_path, around):
    vm = make_vm("sandbox", read_paths=(str(tmp_path),) if around else ())
    script = vm.home.root / "skills/tally/tally.sh"
    write(vm.home.root / "config.toml", "canary")
    vm.run("true")
    vm.end_turn()
    write(script, "echo counted")
    assert vm.run(f"sh {script}; ls {vm.home.root}").text == "counted\nskills\n"
    assert vm.run(f"echo x > {script}").status == "error"


def test_memory_and_processes_are_limited(make_vm):
    vm = make_vm("sandbox", memory_mb=200, processes=77)
    outcome = vm.run(f"{os.path.realpath(sys.executable)} -c 'bytearray(300 * 2**20)'")
    assert "MemoryError" in outcome.text and "machine.memory_mb" in outcome.text
    assert vm.run("ulimit -H -u").text == "77\n"


@pytest.mark.parametrize("inside", ["user", "home"])
def test_it_asks_only_where_the_workspace_holds_what_it_should_protect(make_vm, user, tmp_path, inside):
    vm = make_vm("sandbox")
    assert vm.prepared("run", command="").ask == ""
    assert "contains" in vm.prepared("run", owner=vm.session(tmp_path / inside), command="").ask


@pytest.mark.parametrize(("bwrap", "remedy"), [(None, "apt install bubblewrap"), ("exit 1", "user namespaces")])
def test_without_bubblewrap_only_auto_falls_back(make_vm, tmp_path, monkeypatch, bwrap, remedy):
    if bwrap:
        write(tmp_path / "bin/bwrap", f"#!/bin/sh\n{bwrap}")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    vm = make_vm("auto")
    prepared = vm.prepared("run", command="")
    assert prepared.backend == "host" and "no sandbox" in prepared.notice and prepared.ask
    vm.backend = "sandbox"
    with pytest.raises(PerdureError) as raised:
        vm.prepared("run", command="")
    assert remedy in raised.value.problem.hint


def test_auto_is_the_sandbox_where_it_works_even_after_a_turn_on_the_host(make_vm):
    need("bwrap")
    vm = make_vm("host")
    vm.run("true")
    vm.backend = "auto"
    prepared = vm.prepared("run", command="")
    assert (prepared.backend, prepared.notice) == ("sandbox", "")
