"""The copy between a workspace and a VM, with the guest's real end of it in a second folder, and no VM."""

import asyncio
import os
import shutil
from base64 import b64encode

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.vm import Owner
from perdure.workers.vm.backends.qemu.mirror import MAX_NOTES, Mirror
from perdure.workers.vm.guest import tree, wire
from perdure.workers.vm.guest.replica import Replica
from perdure.workers.vm.interface import Lost


class Killed(BaseException):
    pass


class Pair:
    """`host` and `guest` are the two folders. It stands in for the Connection, and can lie or be cut off."""

    def __init__(self, folder):
        self.host, self.guest, self.outside = folder / "host", folder / "guest", folder / "outside"
        for path in self.host, self.guest, self.outside:
            path.mkdir()
        self.replica, self.lies, self.asks_left = Replica(), {}, float("inf")
        self.new_worker()

    def new_worker(self):
        self.mirror = Mirror(Owner("a", "uid", str(self.host)), self, [self.host / "private/home"])

    def copy_in(self):
        asyncio.run(self.mirror.copy_in())

    def copy_out(self):
        return "\n".join(asyncio.run(self.mirror.copy_out()))

    def misremember(self, *paths):
        self.replica.agree({"stamps": dict.fromkeys(paths, ("1:", ""))})
        self.copy_in()

    def claim(self, *pieces):
        self.lies["give"] = iter([list(pieces), []])
        return self.copy_out()

    async def ask(self, op, within_s, **fields):
        self._step()
        if op in self.lies:
            return next(self.lies[op])
        value = getattr(self.replica, op)(over_the_wire({**fields, "workspace": str(self.guest)}))
        self._step()
        return over_the_wire(value)

    def abandon(self, why):
        return Lost(why)

    def _step(self):
        self.asks_left -= 1
        if self.asks_left < 0:
            raise Killed


@pytest.fixture
def pair(tmp_path):
    made = Pair(tmp_path)
    yield made
    assert not os.listdir(made.outside)


def over_the_wire(value):
    return wire.Decoder().feed(wire.encode({"id": "", "value": value}))[0]["value"]


def put(root, **files):
    for name, text in files.items():
        write(root / name, text)


def write(path, text="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)


def contents(root):
    def content(path):
        return ("link", os.readlink(path)) if path.is_symlink() else None if path.is_dir() else path.read_bytes()

    return {str(path.relative_to(root)): content(path) for path in root.rglob("*")}


def file(path, data=b"x", **more):
    return {"path": path, "kind": "file", "stamp": "1:", "data": b64encode(data).decode(), **more}


def link(path, target):
    return {"path": path, "kind": "link", "stamp": "1:", "target": target}


@pytest.mark.parametrize("way", ["in", "out"])
def test_every_kind_of_change_crosses_over(pair, way):
    source, target, copy = (
        (pair.host, pair.guest, pair.copy_in) if way == "in" else (pair.guest, pair.host, pair.copy_out)
    )
    for name in ("edited", "deleted", "was a file", "was a folder/a/b", "ünï\n", os.fsdecode(b"latin-\xe9")):
        write(source / name)
    (source / "empty").mkdir()
    (source / "large").write_bytes(os.urandom(2 * tree.BATCH_BYTES + 1))
    (source / "was a folder/link").symlink_to("../edited")
    assert not copy() and contents(target) == contents(source)

    put(source, edited="y")
    (source / "large").chmod(0o750)
    (source / "deleted").unlink()
    (source / "was a file").unlink()
    write(source / "was a file/now")
    shutil.rmtree(source / "was a folder")
    write(source / "was a folder", "")
    assert not copy() and contents(target) == contents(source)
    before, after = (source / "large").stat(), (target / "large").stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)


def test_what_has_not_changed_is_not_written_again_even_by_a_new_worker(pair):
    put(pair.host, hosts="x")
    put(pair.guest, guests="x")
    pair.copy_in()
    stamps = [tree.Tree(str(root), "").scan() for root in (pair.host, pair.guest)]
    pair.new_worker()
    pair.copy_in()
    assert not pair.copy_out() and stamps == [tree.Tree(str(root), "").scan() for root in (pair.host, pair.guest)]


def test_a_file_that_both_changed_stays_the_users_with_the_vms_beside_it(pair):
    put(pair.host, both="old")
    pair.copy_in()
    put(pair.host, both="user")
    put(pair.guest, both="agent")
    said = pair.copy_out()
    (aside,) = pair.host.glob("both.vm-*")
    assert aside.name in said and ((pair.host / "both").read_text(), aside.read_text()) == ("user", "agent")
    pair.copy_in()
    assert contents(pair.guest) == contents(pair.host) and not pair.copy_out()


def test_a_change_beats_a_deletion_on_either_side(pair):
    put(pair.host, users="old", agents="old")
    write(pair.host / "folder/old")
    pair.copy_in()
    put(pair.host, users="edited")
    put(pair.guest, agents="edited")
    write(pair.host / "folder/new")
    (pair.guest / "users").unlink()
    (pair.host / "agents").unlink()
    shutil.rmtree(pair.guest / "folder")
    assert "users was changed by the user" in pair.copy_out()
    pair.copy_in()
    expected = {"users": b"edited", "agents": b"edited", "folder": None, "folder/new": b"x"}
    assert contents(pair.host) == contents(pair.guest) == expected


@pytest.mark.parametrize("steps", range(16))
def test_a_worker_that_is_killed_at_any_step_of_a_copy_loses_nothing(pair, steps):
    put(pair.host, edited="old", deleted="old")
    pair.copy_in()
    put(pair.guest, edited="new", large="v" * (tree.BATCH_BYTES + 1))
    put(pair.host, users="u" * (tree.BATCH_BYTES + 1))
    (pair.guest / "deleted").unlink()
    expected = contents(pair.guest) | {"users": (pair.host / "users").read_bytes()}
    pair.asks_left = steps
    try:
        pair.copy_in()
    except Killed:
        assert (pair.host / "edited").read_text() in ("old", "new")
    pair.asks_left = float("inf")
    pair.new_worker()
    pair.copy_in()
    assert not pair.copy_out() and contents(pair.host) == contents(pair.guest) == expected


@pytest.mark.parametrize("path", ["../outside/x", "a/../../outside/x", "{outside}/x", "", "a//b", ".", "a\0", "\ud800"])
def test_a_guest_that_names_a_path_outside_is_given_up(pair, path):
    with pytest.raises(Lost):
        pair.claim(file(path.format(outside=pair.outside)))
    assert not contents(pair.host)


@pytest.mark.parametrize(
    "batch", [7, [7], [{}], [file("a", kind="fifo")], [file("a", mode=0o4755)], [file("a", offset=2**40)]]
)
def test_a_guest_that_sends_nonsense_is_given_up(pair, batch):
    pair.lies["give"] = iter([batch])
    with pytest.raises(Lost):
        pair.copy_out()
    assert not contents(pair.host)


@pytest.mark.parametrize(
    "piece", [file("a", offset=5), file("a", mtime=10**40), {**file("a"), "data": "é"}, file("a" * 300)]
)
def test_a_file_that_cannot_be_written_is_reported_and_leaves_nothing(pair, piece):
    assert "only in the VM" in pair.claim(piece) and not contents(pair.host)


def test_a_file_that_is_never_finished_leaves_nothing(pair):
    pair.claim(file("a/b", more=True), file("c", more=True))
    assert contents(pair.host) == {"a": None}


def test_nothing_is_written_read_or_deleted_through_a_link_of_the_users(pair, tmp_path):
    write(secret := tmp_path / "elsewhere/secret", "canary")
    (pair.host / "folder").symlink_to(secret.parent)
    (pair.host / "file").symlink_to(secret)
    pair.misremember("folder/secret")
    assert contents(pair.guest) == contents(pair.host)
    pair.claim(file("folder/new"), file("folder/secret"), {**file("folder/secret"), "kind": "gone"}, file("file"))
    assert contents(secret.parent) == {"secret": b"canary"} and not (pair.host / "file").is_symlink()


@pytest.mark.parametrize(
    "target", ["..", "../..", "{outside}", "{host}/../outside", "here/../..", ".git/hooks", "private/home/x", ""]
)
def test_a_link_that_leads_out_stays_in_the_vm(pair, target):
    said = pair.claim(link("here", "."), link("out", target.format(outside=pair.outside, host=pair.host)))
    assert "out was changed only in the VM" in said and list(contents(pair.host)) == ["here"]


@pytest.mark.parametrize(
    "piece",
    [
        *map(file, [".git/config", ".git/hooks/pre-commit", ".GIT/Hooks/x", ".git./config", ".g\u200cit/config"]),
        *map(file, ["sub/.git/config", "sub/.git", ".git/commondir", ".git/modules/m/hooks/x", "private/home/x"]),
        link(".git/modules", "../planted"),
        {**file(".git/config"), "kind": "gone"},
    ],
    ids=lambda piece: f"{piece['kind']} {piece['path']!a}",
)
def test_what_git_or_perdure_would_obey_cannot_be_changed(pair, piece):
    write(pair.host / ".git/config", "the user's")
    pair.copy_in()
    before = contents(pair.host)
    assert "was changed only in the VM" in pair.claim(piece) and contents(pair.host) == before


def test_the_rest_of_a_repository_comes_out(pair):
    assert not pair.claim(*map(file, [".git/index", ".git/refs/heads/config", ".gitignore", "hooks/config"]))
    assert (pair.host / ".git/refs/heads/config").exists()


def test_perdures_home_and_installed_packages_do_not_go_in_even_if_the_guest_asks(pair):
    for path in ("private/home/config.toml", "app/node_modules/x", ".venv/x"):
        write(pair.host / path)
    pair.misremember("private/home/config.toml", ".venv/x")
    assert contents(pair.guest) == {"private": None, "app": None}


@pytest.mark.parametrize("way", ["in", "out"])
def test_special_and_huge_files_stay_where_they_are_and_are_reported_once(pair, way):
    source, target = (pair.host, pair.guest) if way == "in" else (pair.guest, pair.host)
    os.mkfifo(source / "pipe")
    write(source / "huge")
    os.truncate(source / "huge", tree.MAX_FILE_BYTES + 1)
    pair.copy_in()
    said = pair.copy_out()
    assert "pipe, socket or device" in said and "larger than 256 MiB" in said
    pair.copy_in()
    assert not pair.copy_out() and not os.listdir(target) and len(os.listdir(source)) == 2


def test_a_file_that_never_went_in_is_not_replaced_by_one_of_its_name(pair):
    write(huge := pair.host / "huge")
    os.truncate(huge, tree.MAX_FILE_BYTES + 1)
    pair.copy_in()
    pair.copy_out()
    put(pair.guest, huge="appended")
    assert "huge.vm-" in pair.copy_out() and huge.stat().st_size == tree.MAX_FILE_BYTES + 1


def test_a_workspace_that_is_too_large_is_refused_before_anything_is_sent(pair):
    for number in range(9):
        write(pair.host / str(number))
        os.truncate(pair.host / str(number), tree.MAX_FILE_BYTES)
    with pytest.raises(PerdureError, match="more than 2 GiB"):
        pair.copy_in()
    assert not contents(pair.guest)


def test_a_guest_that_never_stops_giving_is_cut_short(pair):
    pair.lies["give"] = iter(lambda: [{"path": "a", "kind": "skipped", "stamp": ""}] * 400_000, None)
    assert "not all copied" in pair.copy_out()


def test_the_report_is_short_and_cannot_drive_a_terminal(pair):
    said = pair.claim(*(link(f"\x1b[2J\n{number}", "/") for number in range(100)))
    assert len(said.splitlines()) == MAX_NOTES + 1 and "\x1b" not in said


@pytest.mark.parametrize("tie", [lambda git: git.symlink_to(".bare"), lambda git: git.write_text("gitdir: ./.bare\n")])
def test_a_repository_under_another_name_keeps_its_config_and_its_tie(pair, tie):
    (pair.host / ".bare").mkdir()
    (pair.host / ".bare/config").write_text("mine")
    tie(pair.host / ".git")
    pair.copy_in()
    (pair.guest / ".bare/config").write_text("the VM's")
    (pair.guest / ".git").unlink()
    (pair.guest / ".git").mkdir()
    assert "git on the host" in pair.copy_out()
    assert (pair.host / ".bare/config").read_text() == "mine"
    assert (pair.host / ".git").is_symlink() or (pair.host / ".git").is_file()


def test_a_version_that_was_set_aside_and_then_edited_is_not_overwritten(pair):
    (pair.host / "a").write_text("0")
    pair.copy_in()
    (pair.host / "a").write_text("user")
    (pair.guest / "a").write_text("vm")
    pair.copy_out()
    (aside,) = pair.host.glob("a.vm-*")
    aside.write_text("merged")
    (pair.guest / "a").write_text("vm")
    os.utime(pair.guest / "a", (1, 1))
    pair.copy_out()
    assert aside.read_text() == "merged"


def test_a_path_too_long_for_the_host_stays_in_the_vm_and_blocks_nothing(pair):
    pair.copy_in()
    assert "too long" in pair.claim({"path": "/".join(["d" * 200] * 20 + ["e" * 70]), "kind": "folder", "stamp": ""})
    pair.copy_in()
