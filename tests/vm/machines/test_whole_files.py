"""What the model is shown of a file is never written in its place, and a miss says what is near."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.settings import redact
from perdure.workers.vm.guest import text_file
from perdure.workers.vm.guest.text_file import PLACEHOLDER, TextFile
from tests.vm.machines.harness import BACKENDS, on_every

KEY, OTHER = "sk-5f3a9c0e71b2aaaa", "sk-0000000000000000"


class Model:
    """It keeps the stamps, and sees what it reads masked, as behind the loop."""

    def __init__(self, vm, name, data):
        self._vm, self.path, self._stamps = vm, vm.work / name, {}
        self.path.write_bytes(data if isinstance(data, bytes) else data.encode())

    def __call__(self, tool, **arguments):
        self._vm.given = {"stamps": dict(self._stamps), "secret_marks": redact.marks_of([KEY, OTHER])}
        outcome = self._vm.call(tool, **{"path": self.path.name} | arguments)
        self._vm.given = {}
        self._stamps |= outcome.stamps
        self.status = outcome.status
        return redact.mask(outcome.text, [KEY, OTHER])


@pytest.fixture
def model_with(vm, request):
    return lambda data: Model(vm, f"file-{abs(hash(request.node.name))}", data)


SAVED = {
    "a mark and CRLF": b"\xef\xbb\xbfjobs = 2\r\nlast\r\n",
    "mixed endings": b"one\r\njobs = 2\r\nthree\nfour\r\nno end",
    "UTF-16": "jobs = 2\r\né\r\n".encode("utf-16"),
    "UTF-32": "jobs = 2\né\n".encode("utf-32"),
    "Windows-1252": "jobs = 2 # café\n".encode("cp1252"),
    "a stray byte": "é\njobs = 2\n".encode() + b"odd \xff\xfe byte\n",
    "GBK": "/* 电机转速控制，单位为每分钟转数 */\njobs = 2\n".encode("gbk"),
    "two secrets": f"A={KEY}\njobs = 2\nB='{OTHER}' # ours\n".encode(),
    "the placeholder itself": f"jobs = 2\nsay('{PLACEHOLDER}')\n".encode(),
}


@on_every(BACKENDS)
@pytest.mark.parametrize("case", SAVED)
@pytest.mark.parametrize("tool", ["write_file", "edit_file"])
def test_a_change_to_what_was_read_changes_nothing_else(model_with, case, tool):
    model = model_with(SAVED[case])
    seen = model("read_file")
    text = seen.partition("\n[This file")[0]
    changes = {"content": seen.replace("= 2", "= 4")} if tool == "write_file" else {"old": text}
    said = model(tool, **changes, **{"new": text.replace("= 2", "= 4")} if tool == "edit_file" else {})
    codec = {"UTF-16": "utf-16-le", "UTF-32": "utf-32-le"}.get(case, "ascii")
    wanted = SAVED[case].replace("= 2".encode(codec), "= 4".encode(codec))
    assert model.path.read_bytes() == wanted, said


LINES = st.lists(st.tuples(st.sampled_from([b"", b"a", "é".encode(), b"\xff"]), st.sampled_from([b"\n", b"\r\n"])))


@given(LINES, st.sampled_from([b"", b"\xef\xbb\xbf"]))
def test_writing_back_what_was_shown_gives_the_same_bytes(lines, mark):
    data = mark + b"".join(line + ending for line, ending in lines)
    file = TextFile(data, "f", [])
    assert file.encoded(file.rewritten(text_file.shown(file.text))) == data


def test_the_guest_knows_the_placeholder():
    assert PLACEHOLDER == redact.PLACEHOLDER


@on_every(["host"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"content": f"export A={PLACEHOLDER}\n"}),
        ("write_file", {"content": f"A={PLACEHOLDER}\n", "path": "copy.env"}),
        ("write_file", {"content": "A=1\n[more follows: read on with offset 2]"}),
        ("edit_file", {"old": "A=", "new": f"C={PLACEHOLDER}\nA="}),
        ("edit_file", {"old": f"A={PLACEHOLDER}\nB={PLACEHOLDER}", "new": f"B={PLACEHOLDER}\nA={PLACEHOLDER}"}),
        ("edit_file", {"old": PLACEHOLDER, "new": "x", "all": True}),
    ],
)
def test_a_stand_in_whose_original_is_in_doubt_is_refused(vm, model_with, tool, arguments):
    model = model_with(before := f"A={KEY}\nB={OTHER}\n")
    model(tool, **arguments)
    assert model.status == "error" and model.path.read_text() == before and not (vm.work / "copy.env").exists()


@on_every(["host"])
def test_a_secret_can_be_renamed_or_removed_without_being_seen(model_with):
    model = model_with(f"A={KEY}\nB={OTHER}\n")
    model("edit_file", old=f"A={PLACEHOLDER}", new=f'API_KEY="{PLACEHOLDER}"')
    model("edit_file", old=f"B={PLACEHOLDER}", new="B=")
    assert model.path.read_text() == f'API_KEY="{KEY}"\nB=\n'


@on_every(["host"])
def test_the_placeholder_matches_nothing_but_a_secret(model_with):
    model = model_with(f'KEY = "{KEY}"\nURL = "{"u" * len(KEY)}"\n')
    model("edit_file", old=f'"{PLACEHOLDER}"', new="key()", all=True)
    assert model.path.read_text() == f'KEY = key()\nURL = "{"u" * len(KEY)}"\n'


@on_every(["host"])
def test_an_encoding_that_was_named_does_not_outlast_the_content(model_with):
    model = model_with("Größe\n".encode("latin-1"))
    model("read_file", encoding="latin-1")
    model.path.write_text("Größe\n")
    assert model("read_file") == "Größe\n"


@on_every(["host"])
def test_what_could_not_be_decoded_is_not_copied_to_another_file(model_with):
    model = model_with("é\n".encode() + b"\xff\n")
    model("write_file", path="garbled", content=model("read_file").partition("\n[")[0])
    assert model.status == "error"


@on_every(["host"])
def test_a_file_is_overwritten_only_once_all_of_it_has_been_read(model_with):
    model = model_with("1\n2\n3\n")
    model("read_file", limit=1)
    model("read_file", offset=3)
    assert "from line 2" in model("write_file", content="1\n")
    model("read_file", offset=2)
    model("read_file", limit=1)
    assert "Wrote" in model("write_file", content="1\n2\n")
    model.path.write_text("1\n2\nmine\n")
    model("read_file", limit=1)
    assert "not overwritten" in model("write_file", content="1\n")


@on_every(["host"])
def test_a_file_read_with_its_encoding_is_written_in_that(model_with):
    model = model_with("速度 = 1\n".encode("gbk"))
    assert "not valid UTF-8" in model("read_file")
    assert "no encoding" in model("read_file", encoding="hex")
    assert model("read_file", encoding="GBK") == "速度 = 1\n"
    model("edit_file", old="速度", new="转速")
    model("write_file", content="转速 = 1\n电机\n")
    assert model.path.read_bytes() == "转速 = 1\n电机\n".encode("gbk")


@on_every(BACKENDS)
def test_what_was_saved_after_the_read_survives_a_write_and_an_edit_until_it_is_read(model_with):
    model = model_with("milk\n")
    model("read_file")
    os.utime(model.path)
    assert "Wrote" in model("write_file", content="milk\nbread\n")
    model.path.write_text("milk\nbread\ndentist\n")
    assert "changed since" in model("edit_file", old="milk", new="tea")
    assert "not overwritten" in model("write_file", content="tea\nbread\n")
    assert model("read_file") == "tea\nbread\ndentist\n"
    assert "Wrote" in model("write_file", content="dentist\n")


@on_every(["host"])
@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ("in 30 days", "line 2. That has U+00A0 (NO-BREAK SPACE)."),
        ("it's late", "U+2019"),
        ("    return total", "line 5. That has U+0009 (tab).\n5| \treturn total"),
        ("def add_up(prices):\n\treturn totals", "line 4.\n4| def add_up(price):\n5| \treturn total"),
        ("e", "occurs 7 times"),
        ("zzzz", "copy the text exactly"),
    ],
)
def test_an_edit_that_misses_shows_what_is_nearest(model_with, old, expected):
    model = model_with("# Terms\nDue in 30\u00a0days.\nThen it\u2019s late.\ndef add_up(price):\n\treturn total\n")
    assert expected in model("edit_file", old=old, new="x") and model.status == "error"


@on_every(["host"])
def test_an_edit_shows_its_lines_and_can_replace_each(model_with):
    model = model_with("".join(f"{word}\n" for word in ["a", "b", "c", "old", "d", "e", "f", "g", "h", "old"]))
    assert model("edit_file", old="old", new="new", all=True).split("\n")[1:] == [
        *["2| b", "3| c", "4| new", "5| d", "6| e"],
        *["8| g", "9| h", "10| new"],
    ]


@on_every(["host"])
@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("src/Utils.py", "src/utils.py"),
        ("scr/utils.py", "src/utils.py"),
        ("utils.py", "src/utils.py"),
        ("shot 9.41 AM.png", "shot 9.41\u202fAM.png? That has U+202F"),
    ],
)
def test_a_path_that_misses_names_the_nearest(vm, path, meant):
    (vm.work / "src").mkdir(exist_ok=True)
    (vm.work / "src/utils.py").touch()
    (vm.work / "shot 9.41\u202fAM.png").touch()
    assert f"Did you mean {meant}" in vm.call("read_file", path=path).text


@on_every(["host"])
def test_a_pdf_is_refused_with_a_way_to_its_text(model_with):
    model = model_with(b"%PDF-1.4\n1 0 obj\n<< /Filter /ASCII85Decode >>\n")
    assert "pdftotext" in model("read_file") and model.status == "error"


@on_every(["host"])
def test_a_write_says_that_it_does_not_reach_another_hard_link(vm, model_with):
    model = model_with("port 80\n")
    os.link(model.path, vm.work / "live.conf")
    assert "hard links" in model("edit_file", old="80", new="81")


@on_every(BACKENDS)
def test_a_command_starts_in_its_cwd_or_not_at_all(vm):
    (vm.work / "site").mkdir()
    assert vm.run("pwd", cwd="site").text == f"{vm.work}/site\n"
    assert "Did you mean site/? Nothing was run." in vm.run("touch ran", cwd="sites").text
