"""Snapshots of real folders, through the vm worker's handlers."""

import itertools
import os
import shutil
import subprocess
import time

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.snapshots import CompareSnapshots, RevertSpans, TakeSnapshot
from perdure.protocol.messages.vm import Retire
from perdure.protocol.session.records import Span
from perdure.workers.vm.snapshots import revert, store
from tests.rig import need
from tests.vm.machines.harness import Vm

GIT = "git -c user.name=A -c user.email=a@example.com"


class Workspace:
    def __init__(self, vm):
        self.vm, self.spans = vm, []

    def sh(self, script):
        subprocess.run(["bash", "-ec", script], cwd=self.vm.work, check=True, capture_output=True)

    def take(self):
        return self.vm.ask(TakeSnapshot(self.vm.owner)).id

    def turn(self, script):
        written_ns = time.time_ns()
        before = self.vm.until(
            lambda: (taken := self.vm.ask(TakeSnapshot(self.vm.owner))).file_time_ns > written_ns and taken
        )
        self.sh(script)
        self.spans.append(Span(before.id, self.take(), before.file_time_ns))

    def diff(self):
        return self.vm.ask(CompareSnapshots(self.vm.owner, self.spans))

    def undo(self):
        return self.vm.ask(RevertSpans(self.vm.owner, self.spans))

    def all(self):
        """Each path with its mode and its content, git's own included."""
        paths = [path for path in self.vm.work.rglob("*") if path.is_symlink() or not path.is_dir()]
        return {
            str(path.relative_to(self.vm.work)): os.readlink(path)
            if path.is_symlink()
            else (path.stat().st_mode, path.read_bytes())
            for path in paths
        }

    @property
    def store(self):
        return next((self.vm.home.machines / "snapshots").iterdir())


@pytest.fixture
def work(tmp_path):
    need("git")
    yield Workspace(vm := Vm(tmp_path, "host"))
    vm.close()


CASES = {
    "edits, new files and folders": ("echo 1 > a; echo 2 > b", "echo 3 > a; rm b; mkdir -p c/d; echo 4 > c/d/e"),
    "modes": ("echo s > key; chmod 600 key; echo x > run; chmod 755 run; echo y > y", "rm key run; chmod +x y"),
    "links": ("echo 1 > a; ln -s a l; ln -s /nowhere m", "rm l m a; echo 2 > l; ln -s /etc/hosts a"),
    "a file and a folder change places": ("echo 1 > a; mkdir b; echo 2 > b/c", "rm -r a b; mkdir a; touch a/x b"),
    "a folder becomes a link": ("mkdir b o; echo 2 > b/c; echo 3 > o/c", "rm -r b; ln -s o b"),
    "odd names": (r"touch -- -x '*' 'a b' $'new\nline' $'\xff' ':(x)'", r"rm -- -x '*' 'a b' new* $'\xff' ':(x)'"),
    "attributes": (
        r"echo '* text eol=lf ident working-tree-encoding=UTF-16' > .gitattributes; printf '$Id: x $\r\n' > a",
        "rm a",
    ),
    "nested repositories": (
        f"git init -q n; echo 1 > n/a; git init -q n/m; echo 2 > n/m/b; cd n/m; git add .; {GIT} commit -qm x",
        "rm n/a; echo 3 > n/m/b; echo 4 > n/m/c",
    ),
    "a change that keeps the size and the time": ("echo 1 > a; touch -r a t", "echo 2 > a; touch -r t a"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_undo_leaves_every_file_as_it_was_and_can_be_repeated(work, case):
    work.sh(CASES[case][0])
    before = work.all()
    work.turn(CASES[case][1])
    assert work.all() != before and work.diff().files
    first = work.undo()
    assert work.all() == before and (first.restored or first.removed) and not first.kept
    assert work.undo().restored == first.restored and work.all() == before


@pytest.mark.parametrize("syncs", range(5))
def test_an_undo_that_is_cut_off_anywhere_is_finished_by_the_next(work, monkeypatch, syncs):
    work.sh("echo 1 > a; mkdir d; echo 2 > d/b")
    before, counted = work.all(), itertools.count()
    work.turn("echo 3 > a; rm -r d; mkdir e; echo 4 > e/f")

    def fsync_until_killed(fd):
        if next(counted) == syncs:
            raise PerdureError("killed", "It was killed.")

    with monkeypatch.context() as patched:
        patched.setattr(revert.os, "fsync", fsync_until_killed)
        with pytest.raises(PerdureError, match="killed"):
            work.undo()
    assert work.undo().restored == ["a", "d/b"] and work.all() == before and not (work.vm.work / "e").exists()


def test_what_was_changed_afterwards_or_between_two_spans_is_kept(work):
    work.sh("echo 0 | tee later between plain")
    work.turn("echo 1 | tee later between plain made")
    work.sh("echo mine >> between; echo mine > own")
    work.turn("echo 2 >> between; echo 2 >> plain")
    work.sh("echo mine | tee -a later made")
    assert "mine" not in [line[1:] for line in work.diff().patch.splitlines() if line[0] in "+-"]
    undone = work.undo()
    assert undone.restored == ["between", "plain"]
    assert [line.split()[0] for line in undone.kept] == ["between", "later", "made"]
    texts = {name: data.decode() for name, (_, data) in work.all().items()}
    assert texts == {"plain": "0\n", "own": "mine\n"} | dict.fromkeys(["later", "between", "made"], "1\nmine\n")
    backwards = [Span(span.after, span.before) for span in reversed(work.spans)]
    assert work.vm.ask(RevertSpans(work.vm.owner, backwards, redo=True)).restored == ["between", "plain"]
    assert (work.vm.work / "between").read_text() == "1\nmine\n2\n"


def test_a_private_folder_comes_back_private(work):
    work.sh("mkdir -m 700 keys; mkdir keys/old; echo k > keys/old/k")
    work.turn("rm -r keys")
    assert work.undo().restored == ["keys/old/k"] and (work.vm.work / "keys").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("rm data/deep/a", "data/ (ignored, and changed)"),
        ("echo more >> data/deep/a", "data/ (ignored, and changed)"),
        ("rm -r data", "data/ (ignored, and gone)"),
        ("touch other; mkdir data/__pycache__; touch data/__pycache__/x", "data/ (ignored)"),
        ("echo > .gitignore", "data/deep/a (ignored at the time)"),
    ],
)
def test_what_became_of_an_ignored_folder_is_said(work, change, said):
    work.sh("echo data/ > .gitignore; mkdir -p data/deep; echo 1 > data/deep/a")
    work.turn(change)
    assert work.diff().uncovered[0] == said


def test_many_ignored_files_of_a_kind_are_counted_unless_they_changed_or_went(work):
    work.sh("printf '*.o\\n*.log\\nout/\\nsecret\\n' > .gitignore; touch {10..79}.o {1..2}.log secret")
    work.turn("rm {10..15}.o; echo 1 > 16.o; for n in {1..6}; do mkdir -p p$n/out; touch p$n/a p$n/out/b; done")
    assert work.diff().uncovered == [
        *(f"{number}.o (ignored, and gone)" for number in range(10, 16)),
        "16.o (ignored, and changed)",
        "p1/out/ and 5 more like it (ignored, and new)",
        "1.log (ignored)",
        "2.log (ignored)",
        "17.o and 62 more like it (ignored)",
        "secret (ignored)",
    ]


@pytest.mark.parametrize("top", [".", ".."])
def test_an_ignored_file_that_the_repository_tracks_is_covered(work, top):
    work.sh(
        f"git init -q {top}; printf 'dist/\\n*.lock\\n' > .gitignore; mkdir dist; echo 1 | tee dist/a dist/b a.lock"
    )
    work.sh("git add -f dist/a a.lock")
    for change in ("rm dist/a a.lock", "echo 2 | tee dist/a a.lock"):
        work.spans.clear()
        work.turn(change)
        undone = work.undo()
        assert undone.restored == ["a.lock", "dist/a"] and (work.vm.work / "dist/a").read_text() == "1\n"
        assert not any("gone" in line or "new" in line for line in undone.uncovered)


def test_a_link_that_replaces_a_folder_afterwards_is_not_followed(work, tmp_path):
    work.sh("mkdir d; echo 1 > d/a")
    work.turn("rm d/a")
    (outside := tmp_path / "outside").mkdir()
    work.sh(f"rmdir d; ln -s {outside} d")
    assert work.undo().kept and not list(outside.iterdir())


def test_what_is_not_covered_is_named_and_never_taken_for_new(work):
    work.sh("printf '.env\\nout/\\n' > .gitignore; echo k > .env; mkdir out; echo o > out/o; truncate -s 9M big grows")
    work.sh("echo 1 > grows; truncate -s 9M gone")
    work.turn("rm .gitignore gone; echo small > big; truncate -s 9M grows")
    assert [file.path for file in work.diff().files] == [".gitignore"]
    undone = work.undo()
    assert {".env", "out/o", "big", "grows"} <= work.all().keys() and undone.restored == [".gitignore"]
    assert {"gone (over 8 MiB, and gone)", "grows (over 8 MiB at the time)"} <= set(undone.uncovered)


def test_the_only_copy_of_what_was_moved_out_of_the_uncovered_is_not_deleted(work):
    work.sh("printf '.env\\ndata/\\n' > .gitignore; echo k > .env; mkdir data src; echo d > data/d; echo s > src/s")
    work.sh("truncate -s 9M dump")
    work.turn("mv .env app.env; mv data storage; gzip dump; mv src lib; echo new > made")
    undone = work.undo()
    assert work.all().keys() == {".gitignore", "app.env", "storage/d", "dump.gz", "src/s"} and len(undone.kept) == 3


@pytest.mark.parametrize(
    "layout",
    [
        "git init -q; {commit}",
        "git init -q ..; {commit}",
        'git init -q ../main; cd ../main; {commit}; git worktree add -q -b x "$OLDPWD"',
    ],
)
def test_a_commit_is_named_as_not_covered(work, layout):
    work.sh(layout.format(commit=f"{GIT} commit -qm x --allow-empty"))
    work.turn("touch a")
    assert not work.diff().uncovered
    work.turn(f"git add .; {GIT} commit -qm y")
    assert work.diff().uncovered == [".git/ (git's own, and changed)"]


def test_a_subfolder_goes_by_the_rules_of_its_repository(work):
    work.sh("git init -q; printf 'dist\\n/app/gen/\\n/other\\n' > .gitignore; mkdir app")
    work.vm.owner = work.vm.session(work.vm.work / "app")
    work.turn("mkdir dist gen; touch dist/a gen/b other")
    assert [file.path for file in work.diff().files] == ["other"]


def test_no_program_that_the_workspace_names_is_run_and_its_repository_is_not_touched(work):
    work.sh(f"git init -q; echo 1 > a; git add .; {GIT} commit -qm x; echo '* filter=f diff=f' > .gitattributes")
    work.sh(
        "for key in core.fsmonitor filter.f.clean filter.f.smudge diff.f.command; do git config $key 'touch ran'; done"
    )
    before = work.all()
    work.turn("echo 2 > a")
    assert "+2" in work.diff().patch
    work.undo()
    assert work.all() == before


def test_a_binary_file_is_named_in_a_diff_and_not_shown(work):
    work.turn(r"printf 'a\0b' > blob; printf 'caf\xe9\n' > old")
    patch = work.diff().patch
    assert "Binary files /dev/null and b/blob differ" in patch and "\0" not in patch and "+caf\ufffd" in patch


def test_perdures_home_is_left_out_of_a_workspace_that_holds_it(work):
    work.vm.owner = work.vm.session(work.vm.folder)
    assert work.take() == work.take()


@pytest.mark.parametrize("harm", ["touch index.lock", "echo junk > index", "rm last", ": > HEAD", "rm index"])
def test_what_a_kill_leaves_in_the_store_spoils_no_snapshot(work, harm):
    work.sh("echo 1 > a; mkdir d; echo 2 > d/b")
    first = work.take()
    subprocess.run(harm, shell=True, cwd=work.store, check=True)
    assert work.take() == first


@pytest.mark.parametrize(("limit", "why"), [("MAX_FILES", "more than 2 files"), ("MAX_NEW_BYTES", "of new files")])
def test_a_workspace_that_is_too_large_is_refused_before_any_file_is_read(work, monkeypatch, limit, why):
    monkeypatch.setattr(store, limit, 2)
    work.sh("echo 1 | tee a b c")
    with pytest.raises(PerdureError, match=why):
        work.take()
    assert not list(work.store.glob("objects/*/*"))


def test_a_session_that_has_moved_is_undone_in_its_new_folder(work):
    work.sh("echo 1 > a")
    work.turn("echo 2 > a")
    shutil.move(work.vm.work, moved := work.vm.folder / "moved")
    work.vm.owner = work.vm.session(moved)
    work.turn("echo 3 > a")
    assert "-1\n+3\n" in work.diff().patch and work.undo().restored and (moved / "a").read_text() == "1\n"


def test_snapshots_go_when_they_are_old_or_their_session_is_deleted(work):
    work.turn("echo 1 > a")
    work.sh("echo 2 > a")
    work.take()
    long_ago = time.time() - store.KEPT_S - 1
    os.utime(work.store / "refs" / work.vm.owner.uid / work.spans[0].after.split("/")[1], (long_ago, long_ago))
    store.Store(work.store).prune()
    with pytest.raises(PerdureError, match="cannot be read"):
        work.diff()
    work.vm.ask(Retire(work.vm.owner))
    assert not list((work.vm.home.machines / "snapshots").iterdir())
