"""What the sandbox lets through and what it does not, tried on files and listeners that the tests make."""

import os
import socket
import subprocess
import sys
import venv

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.vm import Release
from tests.rig import need


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A home folder with a secret in it."""
    (home := tmp_path / "user").mkdir()
    write(home / ".ssh/key", "canary")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", os.defpath)
    return home


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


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


def test_git_commits_but_its_hooks_and_config_cannot_be_changed(make_vm, user):
    need("git")
    vm = make_vm("sandbox")
    subprocess.run(["git", "init", "-q"], cwd=vm.work, check=True)
    assert vm.run("git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one").status == "ok"
    subprocess.run(["git", "config", "user.name", "b"], cwd=vm.work, check=True)  # which replaces the file
    config = (vm.work / ".git/config").read_text()
    for command in "echo x >> .git/config", "git config a.b c", "touch .git/hooks/pre-commit", "mv .git moved":
        assert vm.run(command).status == "error"
    assert vm.call("write_file", path=".git/config", content="").status == "error"
    assert (vm.work / ".git/config").read_text() == config and not (vm.work / ".git/hooks/pre-commit").exists()


def test_the_config_stays_guarded_when_its_replacement_gets_the_same_inode(make_vm, user):
    need("git")
    vm = make_vm("sandbox")
    subprocess.run(["git", "init", "-q"], cwd=vm.work, check=True)
    config = vm.work / ".git/config"
    vm.run("true")
    inode = config.stat().st_ino
    for value in range(20):  # each replaces the file, and ext4 soon hands out the first inode again
        subprocess.run(["git", "config", "a.b", str(value)], cwd=vm.work, check=True)
        if config.stat().st_ino == inode:
            break
    assert vm.run("echo x >> .git/config").status == "error"


def test_a_new_repository_can_be_set_up_and_is_guarded_from_the_next_turn(make_vm, user):
    need("git")
    vm = make_vm("sandbox")
    assert [vm.run(command).status for command in ("git init -q", "git config a.b c")] == ["ok", "ok"]
    vm.ask(Release(vm.owner, vm.owner.session))
    for command in "git config a.b d", "touch .git/hooks/pre-commit":
        assert vm.run(command).status == "error"


def test_a_commit_has_the_users_name_and_the_rest_of_their_git_config_is_not_there(make_vm, user):
    need("git")
    write(user / ".gitconfig", '[user]\nname = "Zoë \\"Z\\" #1"\nemail = z@example.com\n[github]\ntoken = canary\n')
    vm = make_vm("sandbox")
    said = vm.run("git init -q; git commit -q --allow-empty -m one; git log --format='%an %ae'; git config -l").text
    assert said.startswith('Zoë "Z" #1 z@example.com\n') and "canary" not in said


def test_a_worktree_whose_repository_is_hidden_names_the_setting_that_shows_it(make_vm, user):
    need("git")
    vm = make_vm("sandbox")
    write(vm.work / ".git", f"gitdir: {user}/project/.git/worktrees/one\n")
    assert "machine.read_paths" in vm.run("git status").text


def test_toolchains_on_the_path_run_without_the_rest_of_the_home(make_vm, user, monkeypatch):
    write(user / ".pyenv/shims/snake", "#!/bin/sh\nexec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/snake")
    write(user / ".pyenv/version", "3")
    write(user / ".pyenv/versions/3/bin/snake", "#!/bin/sh\necho pyenv")
    write(node := user / ".nvm/versions/node/v1/lib/node_modules/npm/cli", "#!/bin/sh\necho nvm")
    (node.parents[3] / "bin").mkdir()
    (node.parents[3] / "bin/npm").symlink_to("../lib/node_modules/npm/cli")
    write(user / ".cargo/bin/cargo", "#!/bin/sh\ncat ~/.rustup/settings.toml")
    write(user / ".rustup/settings.toml", "cargo\n")
    write(user / ".local/share/pipx/venvs/tool/pyvenv.cfg", "")
    write(user / ".local/share/pipx/venvs/tool/bin/tool", "#!/bin/sh\necho pipx")
    (user / ".local/bin").mkdir()
    (user / ".local/bin/tool").symlink_to(user / ".local/share/pipx/venvs/tool/bin/tool")
    for secret in ".cargo/credentials.toml", ".local/share/keyring", "project/.env", "project/bin/x":
        write(user / secret, "canary")
    folders = [".pyenv/shims", ".nvm/versions/node/v1/bin", ".cargo/bin", ".local/bin", "project/bin", ""]
    monkeypatch.setenv("PATH", ":".join([*(str(user / folder) for folder in folders), os.defpath]))
    vm = make_vm("sandbox")
    assert vm.run("snake; npm; cargo; tool").text == "pyenv\nnvm\ncargo\npipx\n"
    assert vm.run("grep -rl canary ~").text == f"{user}/project/bin/x\n"


def test_the_projects_virtualenv_runs(make_vm, user):
    vm = make_vm("sandbox")
    venv.create(vm.work / ".venv", symlinks=True)
    assert vm.run(".venv/bin/python -c 'import ssl, sys; print(sys.prefix)'").text == f"{vm.work}/.venv\n"


def test_a_link_in_the_workspace_opens_no_folder(make_vm, user):
    vm = make_vm("sandbox")
    (vm.work / ".venv/bin").mkdir(parents=True)
    (vm.work / ".venv/bin/python").symlink_to(user / ".ssh/bin/python")
    assert "canary" not in vm.run("cat ~/.ssh/key .venv/bin/python").text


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
