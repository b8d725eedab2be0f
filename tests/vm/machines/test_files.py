"""The file tools, on every back end."""

import os

import pytest

from tests.vm.machines.harness import BACKENDS, on_every

pytestmark = on_every(BACKENDS)


def test_a_written_file_is_on_the_host_and_comes_with_its_diff(vm):
    first = vm.call("write_file", path="new folder/é.txt", content="one\n")
    second = vm.call("write_file", path="new folder/é.txt", content="два\n")
    assert (vm.work / "new folder/é.txt").read_text() == "два\n"
    assert (first.diff.old, second.diff.old, second.diff.new) == (None, "one\n", "два\n")
    assert second.diff.path == str(vm.work / "new folder/é.txt")
    assert second.facts == {"path": "new folder/é.txt", "bytes": 7}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved_and_an_edit_keeps_its_form(vm, encoding, ending):
    (path := vm.work / f"saved-{encoding}-{ending.encode().hex()}").write_bytes(
        "café\ntwo\nthree\n".replace("\n", ending).encode(encoding)
    )
    text, _, note = vm.call("read_file", path=path.name).text.partition("\n[")
    assert text == "café\ntwo\nthree\n" and ("Windows-1252" in note) == (encoding == "cp1252")
    assert vm.call("edit_file", path=path.name, old="é\ntwo", new="és\n2\n2½").status == "ok"
    assert path.read_bytes() == "cafés\n2\n2½\nthree\n".replace("\n", ending).encode(encoding)


def test_an_edit_keeps_the_mode_and_bytes_that_are_not_text(vm):
    (path := vm.work / "script").write_bytes("é old ".encode() + b"\xff\r\nlast\n")
    path.chmod(0o750)
    assert vm.call("edit_file", path="script", old="old", new=r"\1").status == "ok"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == ("é \\1 ".encode() + b"\xff\r\nlast\n", 0o750)


@pytest.mark.parametrize(("old", "why"), [("b", "2 times"), ("aa", "2 times"), ("z", "not found"), ("", "empty")])
def test_an_edit_that_does_not_match_once_changes_nothing(vm, old, why):
    (vm.work / "twice").write_text("aaa b b")
    outcome = vm.call("edit_file", path="twice", old=old, new="x")
    assert outcome.status == "error" and why in outcome.text and (vm.work / "twice").read_text() == "aaa b b"


def test_a_long_file_is_read_in_parts_that_add_up_to_it(vm):
    (vm.work / "long").write_text(whole := "".join(f"line {number}\n" for number in range(1, 8001)))
    first, _, offset = vm.call("read_file", path="long").text.partition("[more follows: read on with offset ")
    assert first + vm.call("read_file", path="long", offset=int(offset[:-1])).text == whole
    assert vm.call("read_file", path="long", offset=7, limit=2).text.startswith("line 7\nline 8\n[more")
    assert "no line 9000" in vm.call("read_file", path="long", offset=9000).text


def test_an_image_is_read_as_a_picture(vm):
    (vm.work / "picture").write_bytes(data := b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    (picture,) = vm.call("read_file", path="picture").pictures
    assert (picture.mime, picture.data) == ("image/png", data)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        ("true", "No such file"),
        ("mkdir odd", "is a folder"),
        ("mkfifo odd", "not a regular file"),
        ("head -c 100 /dev/zero > odd", "binary"),
        ("yes | head -c 17000000 > odd", "too large"),
        ("ln -s odd odd", "symbolic links"),
    ],
)
def test_what_is_not_a_readable_text_file_gets_a_clear_error(vm, make, why):
    vm.run(f"rm -rf odd; {make}")
    for outcome in vm.call("read_file", path="odd"), vm.call("edit_file", path="odd", old="y", new="n"):
        assert outcome.status == "error" and why in outcome.text
    vm.run("rm -rf odd")


def test_a_large_change_has_no_large_diff(vm):
    assert vm.call("write_file", path="large", content="x" * 1_000_000 + "end").diff is None
    diff = vm.call("edit_file", path="large", old="end", new="END").diff
    assert (diff.old, diff.new) == ("end", "END")
    assert "line 1 is cut" in vm.call("read_file", path="large").text[-100:]


@pytest.mark.parametrize("path", ["../outside/secret", "way-out/secret", "file-out", "{work}/../outside/secret"])
def test_a_path_cannot_leave_the_workspace_by_dots_or_a_link(vm, path):
    (outside := vm.folder / "outside").mkdir(exist_ok=True)
    (outside / "secret").write_text("canary")
    vm.run(f"ln -sfn '{outside}' way-out; ln -sfn '{outside}/secret' file-out")
    path = path.format(work=vm.work)
    for name, more in ("read_file", {}), ("write_file", {"content": "x"}), ("edit_file", {"old": "c", "new": "x"}):
        outcome = vm.call(name, path=path, **more)
        assert outcome.status == "error" and "outside the workspace" in outcome.text
    assert os.listdir(outside) == ["secret"] and (outside / "secret").read_text() == "canary"


def test_a_link_inside_the_workspace_is_followed_and_stays_a_link(vm):
    vm.run("echo old > target; ln -s target link")
    vm.call("write_file", path="link", content="new")
    assert (vm.work / "link").is_symlink() and (vm.work / "target").read_text() == "new"
