"""What `restore` refuses, and that a refusal changes nothing."""

import gzip
import json
import subprocess
import tarfile
from contextlib import suppress

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.store.reader import session_ids
from tests.cli.sessions.logs import Written, write_newer_format
from tests.ops.backup.archives import member, members, packed, put, repacked, tree, unpacked
from tests.rig import wait_for

LINK, HARD, FOLDER = tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.DIRTYPE
HOSTILE = {
    "parent": [member("home/../../../../outside/x")],
    "dots": [member("home/..", FOLDER), member("home/../x")],
    "absolute": [member("{outside}/x")],
    "beside the home": [member("x")],
    "link as sessions": [member("home/skills", LINK, "{outside}")],
    "link as a workspace": [member("home/workspaces/v", LINK, "{outside}")],
    "through a link": [member("home/workspaces/w/l", LINK, "{outside}"), member("home/workspaces/w/l/x")],
    "over a link": [member("home/workspaces/w/l", LINK, "{outside}/x"), member("home/workspaces/w/l")],
    "folder over a link": [member("home/workspaces/w/l", LINK, "{outside}"), member("home/workspaces/w/l", FOLDER)],
    "hard link": [member("home/workspaces/w/l", HARD, "{outside}/kept")],
    "device": [member("home/workspaces/w/d", tarfile.CHRTYPE)],
    "saved settings": [member("home/run", FOLDER), member("home/run/stack.json")],
    "twice": [member("home/config.toml")],
    "endless header": [member("home/" + "a" * 5_000_000)],
}


@pytest.fixture
def archive(home):
    Written(home).turn()
    put(home.config, "# mine")
    put(home.root / "workspaces/w/file")
    return packed(home)


def refusal(data, target):
    before = tree(target.root.parent), sorted(target.root.parent.iterdir())
    with pytest.raises(PerdureError) as refused:
        unpacked(data, target)
    assert (tree(target.root.parent), sorted(target.root.parent.iterdir())) == before
    return str(refused.value)


@pytest.mark.parametrize("attack", HOSTILE)
def test_a_member_that_no_backup_holds_is_refused(archive, target, tmp_path, attack):
    outside = put(tmp_path / "outside/kept").parent
    *body, (tail, _) = members(archive)
    for info, data in HOSTILE[attack]:
        info.name, info.linkname = info.name.format(outside=outside), info.linkname.format(outside=outside)
        body.append((info, data))
    message = refusal(repacked([*body, (tail, json.dumps({"members": len(body)}).encode())]), target)
    assert "impossible size" in message if attack == "endless header" else "holds '" in message


def test_an_archive_that_is_cut_anywhere_is_refused(archive, target):
    for size in (*range(2, len(archive), 97), len(archive) - 8, len(archive) - 1):
        assert "cut short" in refusal(archive[:size], target)


def test_a_flipped_bit_is_refused_or_changes_nothing(archive, home, target):
    for place in range(10, len(archive), 23):
        with suppress(PerdureError):
            unpacked(archive[:place] + bytes([archive[place] ^ 4]) + archive[place + 1 :], target)
            assert tree(target.root) == tree(home.root) | {"run/supervisor.lock": b""}
            target.root.rename(target.root.with_name(f"unharmed-{place}"))
        assert not target.root.exists()
    assert "damaged" in refusal(archive[:-8] + bytes(4) + archive[-4:], target)


def test_a_sound_tar_with_members_missing_or_added_is_refused(archive, target):
    items = members(archive)
    assert "cut short" in refusal(repacked(items[:-1]), target)
    assert "should hold" in refusal(repacked(items[:-2] + items[-1:]), target)
    assert "after its end" in refusal(repacked([*items, member("home/late")]), target)


@pytest.mark.parametrize(
    "data", [b"", b"plain text", gzip.compress(b"text", mtime=0), repacked([member("home/config.toml")])]
)
def test_another_kind_of_file_is_named_as_no_backup(target, data):
    assert "backup" in refusal(data, target)


def test_what_a_newer_version_wrote_is_refused(archive, home, target):
    (head, _), *rest = members(archive)
    assert "format 2" in refusal(repacked([(head, b'{"format":2}'), *rest]), target)
    write_newer_format(home, "later")
    assert "format 99" in refusal(packed(home), target)


def test_a_home_with_data_is_refused_and_one_that_was_never_used_is_filled(archive, target):
    target.create()
    for name in ("memory/index.db", "logs/perdure.jsonl", "run/supervisor.lock"):
        put(target.root / name, "")
    assert "cut short" in refusal(archive[:-1], target)
    unpacked(archive, target)
    assert session_ids(target) == ["a"] and "not empty: it holds config.toml" in refusal(archive, target)


def test_a_restore_that_is_killed_leaves_no_home_and_can_be_repeated(archive, stack):
    child = stack.spawn("restore", "-", stdin=subprocess.PIPE)
    child.stdin.write(archive[:200])
    child.stdin.flush()
    wait_for(lambda: list(stack.root.glob("*/run/restoring")), "the restore to begin")
    child.kill()
    child.wait()
    assert not stack.home.root.exists()
    unpacked(archive, stack.home)
    assert session_ids(stack.home) == ["a"] and not list(stack.root.glob(".*"))
