import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from perdure.cli.chat import calls
from perdure.cli.chat.footer import footer
from perdure.cli.chat.render import MAX_BLOCK_CHARACTERS, Prose, draw_markdown
from perdure.protocol.messages.events import Meter
from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Totals

from .terminal import HOSTILE, obeyed

DOCUMENT = "# Title\n\nSome *words*\nand more.\n\n1. one\n2. two\n   - deep\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n"
DOCUMENT += "```\n" + "".join(f"line {n}\n\n# no heading\n" for n in range(20)) + "```\n> quoted\n\nEnd."
PIECES = st.sampled_from(
    [HOSTILE, "\n", "\n\n", "```", "> ", "- ", "1. ", "|", "-|-", "[a](", ")", "&#13;", "# ", "\t"]
)


def plain(lines):
    return [click.unstyle(line) for line in lines]


def streamed(source, size, width=60):
    prose, lines = Prose(), []
    for start in range(0, len(source), size):
        prose.open += source[start : start + size]
        lines += [line for block, _ in prose.settled() for line in draw_markdown(block, width)]
    return plain(lines), plain(draw_markdown(prose.rest()[0], width))


@pytest.mark.parametrize("size", [1, 7, 100, 10_000])
def test_markdown_looks_the_same_however_it_was_cut_into_pieces(size):
    early, late = streamed(DOCUMENT, size)
    assert list(filter(None, early + late)) == list(filter(None, plain(draw_markdown(DOCUMENT, 60))))
    assert "Title" in early


@pytest.mark.parametrize(("head", "row"), [("", "{} "), ("", "- {} "), ("```\n", "{} "), ("a|b\n-|-\n", "{} |")])
def test_a_block_that_never_ends_is_given_out_whole_as_it_grows(head, row):
    words = [f"w{n:04}" for n in range(MAX_BLOCK_CHARACTERS // 30)]
    early, late = streamed(head + "".join(row.format(word) + "." * 40 + "\n" for word in words), 1000, width=80)
    assert early and [word for line in early + late for word in line.split() if word[0] == "w"] == words


@pytest.mark.parametrize("source", ["<!-- kept -->", "<p>kept</p>", "[a]: kept", "![](kept)", "> " * 30 + "kept"])
def test_markup_hides_no_words(source):
    assert "kept" in "".join(plain(draw_markdown(source, 40)))


@settings(max_examples=60)
@given(st.lists(PIECES | st.text(max_size=5), max_size=12).map("".join), st.integers(10, 80))
def test_no_markdown_gives_a_control_character(source, width):
    assert not any(obeyed(line) or "\n" in line for line in draw_markdown(source, width))


def test_a_question_keeps_every_character_of_a_command_within_any_width():
    command = "echo  " + "漢字 é" * 30 + " " * 90 + "; rm x"
    call = r.Call("1", "run", f'{{"command": "{command}"}}')
    rows = plain(calls.question(r.Question(reply=1, index=0, about=call, reason="Why.", expires=0), 21))
    assert "".join(row[4:] for row in rows[1:]) == f"run {command}" and max(map(cell_len, rows)) <= 21


def test_a_diff_shows_what_changed_and_a_long_one_says_how_much_is_left_out():
    def shown(old, new):
        return plain(
            calls.result(
                r.Result(reply=1, index=0, status="ok", text="", diff=r.Diff("f", old, new)), None, 60, agreed=False
            )
        )

    same = "".join(f"{n}\n" for n in range(9000))
    assert shown(same + "a\n", same + "b\n")[-3:] == ["  │  8999", "  │ -a", "  │ +b"]
    assert shown(None, "x\n" * 100)[-1] == "  ┆ 61 more lines"
    assert shown(same, "x\n" * 9001)[0] == "  │ @@ -1,9000 +1,9001 @@"


def test_the_footer_keeps_turn_fill_and_cost_when_narrow_and_marks_a_sum_that_may_be_short():
    meter = Meter(Totals(cost_usd=0.0123, unreported_rounds=1), 64_000, 128_000, "a-model")
    assert footer("ses_1", 3, meter, 100) == "turn 3 · context 50% of 128k · $0.0123+ · a-model · ses_1"
    assert footer("ses_1", 3, meter, 35) == "turn 3 · context 50% · $0.0123+"
