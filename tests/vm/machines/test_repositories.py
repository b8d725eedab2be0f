"""Git in a sandbox: each layout works, and what git on the host would run stays as it is."""

import os
import subprocess
import time

import pytest

from perdure.workers.vm.backends.sandbox import remount
from tests.rig import need, wait_for
from tests.vm.machines.harness import write

WORK = """set -e; test -z "$(git status --porcelain)"; echo new >> file; git stash -q; git stash pop -q
git diff --name-only --relative; git checkout -qb agent; git commit -qam second; git log -1 --format=%s"""


@pytest.fixture(autouse=True)
def identity(user):
    need("git")
    write(user / ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n[protocol.file]\nallow = always\n")


@pytest.fixture
def vm(make_vm):
    return make_vm("sandbox")


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def repository(folder):
    for name in "file", "app/file", "other/file":
        write(folder / name, "old\n")
    write(folder / ".gitignore", ".env\nsecrets/\nnode_modules/\n")
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    return folder


def layout(kind, user):
    """A workspace, and what must not change from inside it."""
    main = repository(user / "main")
    own = [main / ".git/config", main / ".git/hooks/pre-commit"]
    if kind == "subfolder":
        return main / "app", [*own, main / "other/file", main / "new"]
    if kind == "worktree":
        git(main, "config", "extensions.worktreeConfig", "true")
        git(main, "worktree", "add", "../fix")
        git(main, "worktree", "add", "../another")
        names = "fix/commondir", "fix/gitdir", "fix/config.worktree", "another/HEAD", "../config.worktree"
        return user / "fix", [*own, user / "fix/.git", *(main / ".git/worktrees" / name for name in names)]
    if kind == "bare":
        git(user, "clone", "--bare", "main", "bare")
        git(bare := user / "bare", "worktree", "add", "fix")
        git(bare, "worktree", "add", "another")
        return bare / "fix", [bare / "config", bare / "hooks/pre-commit", bare / "fix/.git", bare / "another/file"]
    git(main, "submodule", "add", str(repository(user / "origin")), "libs/one")
    git(main, "commit", "-m", "add")
    module = main / ".git/modules/libs/one"
    inner = [module / "config", module / "hooks/pre-commit", main / "libs/one/.git"]
    return (main, own + inner) if kind == "superproject" else (main / "libs/one", inner)


def changeable(vm, paths):
    return vm.run("".join(f"(echo >> '{path}') 2>&- && echo '{path}'; " for path in paths) + "echo").text.split()


def serve(vm):
    """Start a server, and return a check that it lives."""
    pid = int(vm.run("touch /dev/shm/served; sleep 600 & echo $!").text.split()[0])
    return lambda: vm.run(f"test -e /dev/shm/served && kill -0 {pid}").status == "ok"


@pytest.mark.parametrize("kind", ["subfolder", "worktree", "bare", "submodule", "superproject"])
def test_git_works_and_the_guards_hold_in_every_layout(vm, user, kind):
    workspace, guarded = layout(kind, user)
    vm.owner = vm.session(workspace)
    assert vm.run(WORK).text == "file\nsecond\n"
    assert git(workspace, "show", "--format=%s", "--name-only", "--relative") == "second\n\nfile"
    assert git(workspace, "status", "--porcelain") == ""
    assert not changeable(vm, guarded)
    assert vm.run('git_dir=$(git rev-parse --absolute-git-dir); mv "$git_dir" "$git_dir-moved"').status == "error"
    assert "(.git/config) and hooks are read-only" in vm.run("git remote add new /nowhere").text


def test_a_submodule_takes_commits_from_its_superproject_and_cannot_be_swapped(vm, user):
    vm.owner = vm.session(layout("superproject", user)[0])
    assert vm.run(f"cd libs/one; {WORK}; cd ../..; git commit -qam bump").status == "ok"
    assert vm.run("mv .git/modules/libs .git/modules/moved || mv .git/modules .git/moved").status == "error"


def test_a_checkout_that_cannot_reach_beyond_the_subfolder_warns_and_a_stash_of_the_subfolder_works(vm, user):
    main = repository(user / "main")
    write(main / "other/file", "second")
    git(main, "commit", "-am", "second")
    vm.owner = vm.session(main / "app")
    assert "do not commit them" in vm.run("git checkout -q HEAD~1").text
    assert vm.run("git add ../other && git checkout -q main && echo x > file && git stash -q -- .").status == "ok"
    assert git(main, "status", "--porcelain", "--branch") == "## main"


def test_a_subfolder_that_is_reached_through_a_link_has_its_repository(vm, user):
    (user / "link").symlink_to(layout("subfolder", user)[0])
    vm.owner = vm.session(user / "link")
    assert vm.run(WORK).text == "file\nsecond\n"


def test_ignored_secrets_beside_a_subfolder_are_empty_even_after_the_user_saves_them(vm, user):
    main = repository(user / "main")
    for name in ".env", "other/.env", "secrets/key", "app/.env", "node_modules/module":
        write(main / name, f"{name}\n")
    vm.owner = vm.session(main / "app")
    command = "cat ../.env ../other/.env ../secrets/* .env ../node_modules/* 2>&-; git status --porcelain"
    assert vm.run(command).text == "app/.env\nnode_modules/module\n"
    write(main / "draft", "canary")
    (main / "draft").rename(main / ".env")
    write(main / "other/secrets/key", "canary")
    vm.end_turn()
    assert vm.run(f"cat ../other/secrets/* 2>&-; {command}").text == "app/.env\nnode_modules/module\n"


def test_nothing_that_a_repository_names_is_run_or_copied_on_the_host(vm, user, monkeypatch):
    main = repository(user / "main")
    write(trap := main / "app/bin/git", f"#!/bin/sh\ntouch {user}/ran")
    write(main / "app/more", "[core]\nexcludesFile = ~/.ssh/key\n")
    for key, value in {"core.fsmonitor": trap, "core.pager": trap, "include.path": "../app/more"}.items():
        git(main, "config", key, str(value))
    monkeypatch.setenv("PATH", f"{trap.parent}:{os.defpath}")
    vm.owner = vm.session(main / "app")
    assert "canary" not in vm.run("cat /dev/.perdure/files/*").text and not (user / "ran").exists()


def test_a_git_file_cannot_open_a_repository_that_does_not_name_it_back(vm, user):
    write(vm.work / ".git", f"gitdir: {repository(user / 'main')}/.git\n")
    assert "git worktree repair" in vm.run("git log").text


def test_damaging_a_repository_opens_neither_its_config_nor_the_one_around_it(vm, user):
    vm.owner = vm.session(repository(repository(user / "main") / "inner"))
    vm.run("rm .git/HEAD")
    vm.configure(processes=99)
    assert not changeable(vm, [".git/config", "../.git/HEAD"])


@pytest.mark.parametrize("kind", ["superproject", "worktree"])
def test_changes_to_config_and_hooks_on_the_host_keep_the_server_and_the_guards(vm, user, kind):
    workspace, guarded = layout(kind, user)
    vm.owner = vm.session(workspace)
    lives = serve(vm)
    git(workspace, "remote", "add", "new", "/nowhere")
    (hooks := user / "main/.git/hooks").rename(user / "old-hooks")
    write(hooks / "pre-commit", "#!/bin/sh\necho hooked")
    assert vm.run("git remote; git commit -q --allow-empty -m two").text == "new\nhooked\n"
    assert not changeable(vm, guarded)
    vm.restart()
    git(workspace, "config", "a.b", "c")
    assert not changeable(vm, guarded) and lives()


def test_a_config_that_is_replaced_while_a_call_awaits_permission_is_guarded(vm):
    repository(vm.work)
    request = vm.prepare("run", command="echo >> .git/config")
    git(vm.work, "config", "a.b", "c")
    assert vm.ask(request).status == "error"


def test_a_sandbox_that_cannot_be_guarded_again_is_replaced_even_with_a_job(vm, monkeypatch):
    repository(vm.work)
    lives = serve(vm)
    vm.run("sleep 600", background=True)
    monkeypatch.setattr(remount, "__file__", "/nowhere")
    git(vm.work, "config", "a.b", "c")
    assert not changeable(vm, [".git/config"]) and not lives()


def test_each_folder_has_the_identity_that_it_has_on_the_host(vm, user):
    write(user / ".config/git/config", '[user]\nname = Ada\n[includeIf "gitdir:~/job/"]\npath = job\n')
    write(user / ".config/git/job", "[user]\nemail = job@example.com\n[github]\ntoken = canary\n")
    write(user / ".gitconfig", "[commit]\ngpgsign = true\n[credential]\nhelper = canary\n")
    vm.owner = vm.session(user / "job")
    commit = "git commit -q --allow-empty -m one; git log -1 --format='%an %ae'"
    assert vm.run(f"git init -q -b main; {commit}; grep -r canary /dev/.perdure/files").text.startswith(
        "Ada job@example.com\n[exit code 1]"
    )
    write(user / "client", "[user]\nemail = client@example.com\n")
    git(vm.work, "config", "include.path", "~/client")
    vm.end_turn()
    assert vm.run(commit).text == "Ada client@example.com\n"
    write(user / "other", "[user]\nname = Bea\n")
    vm.terminal = {"GIT_CONFIG_GLOBAL": str(user / "other"), "GIT_AUTHOR_EMAIL": "bea@example.com"}
    assert vm.run(commit).text == "Bea bea@example.com\n"


def test_the_users_ignore_rules_attributes_and_line_endings_hold(vm, user):
    write(user / ".config/git/attributes", "*.bin -text\n")
    write(user / "ignored", "*.swp\n")
    write(user / ".gitconfig", "[core]\nexcludesFile = ~/ignored\nautocrlf = input\n[init]\ndefaultBranch = trunk\n")
    command = "git init -q; printf 'a\\r\\n' | tee a.txt a.bin > a.swp; git add . 2>&-; git branch --show-current"
    assert vm.run(command).text == "trunk\n"
    assert [line.split()[0] for line in git(vm.work, "ls-files", "--eol").splitlines()] == ["i/crlf", "i/lf"]


def test_a_repository_that_demands_signing_says_why_it_cannot_be_done(vm):
    git(repository(vm.work), "config", "commit.gpgsign", "true")
    assert "--no-gpg-sign" in vm.run("git commit --allow-empty -m two").text


def test_git_commits_but_its_hooks_and_config_cannot_be_changed(vm, user):
    subprocess.run(["git", "init", "-q"], cwd=vm.work, check=True)
    assert vm.run("git -c user.name=a -c user.email=a@b commit -q --allow-empty -m one").status == "ok"
    subprocess.run(["git", "config", "user.name", "b"], cwd=vm.work, check=True)  # which replaces the file
    config = (vm.work / ".git/config").read_text()
    for command in "echo x >> .git/config", "git config a.b c", "touch .git/hooks/pre-commit", "mv .git moved":
        assert vm.run(command).status == "error"
    assert vm.call("write_file", path=".git/config", content="").status == "error"
    assert (vm.work / ".git/config").read_text() == config and not (vm.work / ".git/hooks/pre-commit").exists()


def test_the_config_stays_guarded_when_its_replacement_gets_the_same_inode(vm, user):
    subprocess.run(["git", "init", "-q"], cwd=vm.work, check=True)
    config = vm.work / ".git/config"
    vm.run("true")
    inode = config.stat().st_ino
    for value in range(20):  # each replaces the file, and ext4 soon hands out the first inode again
        subprocess.run(["git", "config", "a.b", str(value)], cwd=vm.work, check=True)
        if config.stat().st_ino == inode:
            break
    assert vm.run("echo x >> .git/config").status == "error"


def test_a_new_repository_can_be_set_up_and_is_guarded_from_the_next_turn(vm, user):
    assert [vm.run(command).status for command in ("git init -q", "git config a.b c")] == ["ok", "ok"]
    vm.end_turn()
    for command in "git config a.b d", "touch .git/hooks/pre-commit":
        assert vm.run(command).status == "error"


def test_a_commit_has_the_users_name_and_the_rest_of_their_git_config_is_not_there(vm, user):
    write(user / ".gitconfig", '[user]\nname = "Zoë \\"Z\\" #1"\nemail = z@example.com\n[github]\ntoken = canary\n')
    said = vm.run("git init -q; git commit -q --allow-empty -m one; git log --format='%an %ae'; git config -l").text
    assert said.startswith('Zoë "Z" #1 z@example.com\n') and "canary" not in said


def test_a_worktree_whose_repository_is_hidden_names_the_setting_that_shows_it(vm, user):
    write(vm.work / ".git", f"gitdir: {user}/project/.git/worktrees/one\n")
    assert "machine.read_paths" in vm.run("git status").text


def trap(user, git_dir):
    """Commands that make `git status` on the host run a program, if it obeys that directory."""
    return f"git config -f {git_dir}/config core.fsmonitor 'touch {user}/ran'"


def springs(workspace, user):
    subprocess.run(["git", "status"], cwd=workspace, capture_output=True)
    return (user / "ran").exists()


def attempt(kind, user):
    """A workspace, and commands in it that lead git on the host to a program."""
    main = layout("superproject", user)[0]
    copy = f"cp -r .git copy; {trap(user, 'copy')}"
    nest = "git init -q {0}; git -C {0} commit -q --allow-empty -m one"
    hook = f"printf '#!/bin/sh\\ntouch {user}/ran' > new/.git/hooks/post-index-change; chmod +x new/.git/hooks/*"
    if kind == "link":
        (main / ".git").rename(main / "store")
        (main / ".git").symlink_to("store")
    if kind == "unnamed":
        git(repository(main / "inner").parent, "add", "inner")
    return main, {
        "commondir": [f"{copy}; echo ../copy > .git/commondir"],
        "module's commondir": [
            f"cp -r .git/modules/libs/one copy; git config -f copy/config core.worktree $PWD/libs/one; "
            f"{trap(user, 'copy')}; echo $PWD/copy > .git/modules/libs/one/commondir"
        ],
        "nested": [f"{nest.format('new')}; {trap(user, 'new/.git')}", "git add new"],
        "hook": [
            f"{nest.format('new')}; touch new/a; git -C new add a; git add new; {hook}; touch -d 2020-01-01 new/a"
        ],
        "swapped": [f"mv libs old; {nest.format('libs/one')}; {trap(user, 'libs/one/.git')}"],
        "link": [f"cp -r store copy; {trap(user, 'copy')}; ln -sfn copy .git"],
        "unnamed": [trap(user, "inner/.git")],
    }[kind]


@pytest.mark.parametrize("backend", ["host", "sandbox"])
@pytest.mark.parametrize("kind", ["commondir", "module's commondir", "nested", "hook", "swapped", "link", "unnamed"])
def test_a_command_leads_git_on_the_host_to_a_program_only_without_a_sandbox(make_vm, user, backend, kind):
    workspace, commands = attempt(kind, user)
    vm = make_vm(backend)
    vm.owner = vm.session(workspace)
    said = "".join(vm.run(command).text for command in commands)
    (user / "ran").unlink(missing_ok=True)
    assert springs(workspace, user) == (backend == "host"), said
    assert ("set-aside" in said) == (backend == "sandbox" and kind != "unnamed")


def test_a_commondir_that_a_job_makes_goes_with_no_call_and_a_sandbox_that_insists_is_ended(vm, user):
    repository(vm.work)
    insist = "until [ -e more ]; do sleep 0.02; done; while :; do echo x > .git/commondir; sleep 0.02; done"
    vm.run(f"until [ -e go ]; do sleep 0.02; done; echo x > .git/commondir; {insist}", background=True)
    vm.restart()
    (vm.work / "go").touch()
    vm.until(lambda: list(vm.work.glob(".git/commondir.*")))
    (vm.work / "more").touch()
    vm.until(lambda: not vm.processes() and not (vm.work / ".git/commondir").exists())


def test_an_ordinary_nested_repository_and_what_the_user_sets_up_between_calls_stay(vm, user):
    repository(vm.work)
    assert "set-aside" not in vm.run("git clone -q . copy; git add copy").text
    wait_for(lambda: time.time() > (vm.work / ".git/index").stat().st_ctime + 0.2)  # files' clock is coarse
    git(repository(vm.work / "mine"), "config", "alias.st", "status")
    git(vm.work, "add", "mine")
    wait_for(lambda: time.time() > (vm.work / ".git/index").stat().st_ctime + 0.2)
    assert "set-aside" not in vm.run("true").text and git(vm.work / "mine", "config", "alias.st") == "status"


def test_a_workspace_whose_git_is_a_link_is_asked_about(vm, user):
    vm.owner = vm.session(attempt("link", user)[0])
    assert "is a link" in vm.prepared("run", command="true").ask and not vm.prepared("read_file", path="file").ask


def test_a_config_that_is_set_aside_leaves_its_ordinary_settings_in_force(vm, user):
    repository(vm.work)
    assert "set-aside" in vm.run(f"git clone -q . copy; {trap(user, 'copy/.git')}; git add copy").text
    assert git(vm.work / "copy", "remote") == "origin" and "set-aside" not in vm.run("true").text


def test_a_config_that_no_call_can_write_is_the_users_whenever_it_changes(vm, user):
    (repository(vm.work) / ".git/hooks").rename(vm.work / "hooks")
    (vm.work / ".git/hooks").symlink_to("../hooks")
    call = vm.begin(vm.prepare("run", command="touch began; until [ -e go ]; do sleep 0.02; done"))
    vm.until((vm.work / "began").exists)
    git(vm.work, "config", "alias.st", "status")
    (vm.work / "go").touch()
    assert "set-aside" not in vm.finish(call).text and git(vm.work, "config", "alias.st") == "status"


def test_an_index_that_leads_in_circles_or_nowhere_fails_no_call(vm, user):
    repository(vm.work)
    enter = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),$name"
    links = f"for name in a b c d e f; do ln -s . $name; {enter}; done"
    assert vm.run(f"{links}; name=g; mkdir g; echo gitdir: {'x' * 300} > g/.git; {enter}").status == "ok"
    vm.end_turn()
    assert vm.run("true").status == "ok"
