"""A command's output, as the guest cleans and cuts it."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.messages.calls import Output as Window
from perdure.workers.vm.guest import output
from perdure.workers.vm.guest.output import Output


def printed(*pieces):
    made = Output()
    for piece in pieces:
        made.add(piece if isinstance(piece, bytes) else piece.encode())
    return made


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        ("\x1b[1;31mFAILED\x1b[0m one\n", "FAILED one\n"),
        ("a\r\nb\r\n", "a\nb\n"),
        ("10%\r50%\r100%\nnext\n", "100%\nnext\n"),
        ("done\r", "done"),
        ("price\r name\n3\r apple\n", "price\\r\n name\n3\\r\n apple\n"),
        ("".join(f"got {n} rows\r" for n in range(999)) + "\n", "got 0 rows\\r\ngot 998 rows\n"),
        ("busy\r\x1b[K", ""),
        ("busy\x1b[2K\x1b[1Gfree\n", "free\n"),
        ("wait |\b/\b-\b \bok\n", "wait ok\n"),
        ("error: x\na 1%\nb 1%\n\x1b[2Aa 99%\nb 99%\n", "error: x\na 99%\nb 99%\n"),
        ("keep\na 1%\nb 1%\n" + "\x1b[2A\x1b[2Ka 9%\x1b[2B" * 9, "keep\na 9%\nb 1%\n"),
        ("one\ntwo\n\x1b[2A\x1b[Jthree\n", "three\n"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\a\x1b(B\x1b[?25l.", "link ."),
        ("tab\tand é\0", "tab\tand é\ufffd"),
    ],
)
def test_it_is_what_a_terminal_would_leave(raw, clean):
    assert printed(raw).kept() == clean


PIECES = ["word", "é", "\n", "\r", "\r\n", "\x1b[31m", "\x1b[2K", "\x1b[A", "\x1b[B", "\b", "\x1b]0;t\a"]


@given(st.lists(st.sampled_from(PIECES)), st.data())
def test_it_does_not_matter_where_the_pipe_breaks_it(pieces, data):
    raw = "".join(pieces).encode()
    cut = data.draw(st.integers(0, len(raw)))
    whole = printed(raw).kept()
    assert printed(*filter(None, (raw[:cut], raw[cut:]))).kept() == whole and "\x1b" not in whole


@given(st.binary())
def test_no_bytes_leave_a_control_that_redraws(raw):
    assert not re.search("[\x1b\r\b\0]", printed(raw, b"").kept())


def test_what_is_cut_is_in_a_file_from_the_line_that_the_note_names(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    text = printed("".join(f"line {n}\n" for n in range(1, 5000))).text(1000)
    line, path = re.search(r"line (\d+) of (\S+),", text).groups()
    assert f"line {int(line) - 1}\n[..." in text and text.endswith("line 4999\n")
    assert Path(path).read_text().splitlines()[int(line) - 1] == f"line {line}"
    for n in range(2 * output.MAX_SAVED):
        output.save(str(n))
    assert len(list(Path(path).parent.iterdir())) == output.MAX_SAVED


def test_a_folder_for_outputs_that_others_can_read_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    Path(output.save("one")).parent.chmod(0o777)
    assert output.save("two") == ""


def test_long_lines_stay_within_the_bounds():
    assert len(printed(*["x" * 80_000 + "\n"] * 150).kept()) < 2 * output.KEPT_BYTES + output.MAX_SCREEN_CHARACTERS + 99


def test_a_watcher_ends_with_the_last_state_of_rows_that_were_redrawn():
    made = printed("a\nb\n", "\x1b[2Aa done\nb FAILED\n")
    made.close()
    assert made.watch(2, 0)["lines"] == ["a done", "b FAILED"]


def test_a_watcher_that_falls_behind_is_told_how_many_lines_it_missed():
    made = printed("first\n", "par")
    seen = made.watch(0, 0)
    window = Window(seen["first"], seen["lines"], seen["pending"])
    assert window.text == "first\npar\n"
    made.add(b"t\n" + b"more\n" * 5000)
    seen = made.watch(window.end, seen["version"])
    window = window.followed_by(Window(seen["first"], seen["lines"], seen["pending"]))
    assert window.finished_lines(1) == "[... 4001 lines left out ...]\n" + "more\n" * 1000
