"""Splitting and rendering, over arbitrary text."""

import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.channels.records import Block
from perdure.workers.transport.channels.decide.parts import as_plain, split, units
from perdure.workers.transport.channels.services import markup

LIMIT = 400
PIECES = ["word", " ", "\n", "\n\n", ". ", "😀", "```", "```py\n", "\n```\n", "~~~", "**", "_", "`", "> ", "- ", "1. "]
PIECES += [
    "<b>",
    "<script>",
    "&amp;",
    "@room",
    "[a](https://example.com)",
    "![a](javascript:x)",
    "|a|b|\n|-|-|\n",
    "# ",
]
TEXTS = st.lists(st.sampled_from([*PIECES, "x" * 150, "😀" * 120]), max_size=150).map("".join)
BLOCKS = st.lists(st.builds(Block, TEXTS, st.sampled_from(["text", "markdown", "code"])), max_size=4)


def words_in(text):
    return re.sub(r"\s", "", text)


@given(BLOCKS)
def test_every_part_fits_and_none_is_blank(blocks):
    assert all(0 < units(as_plain(part).strip()) <= units(as_plain(part)) <= LIMIT for part in split(blocks, LIMIT))


@given(TEXTS, st.sampled_from(["text", "code"]))
def test_text_and_code_lose_and_gain_nothing_but_white_space_at_a_cut(text, form):
    assert words_in("".join(map(as_plain, split([Block(text, form)], LIMIT)))) == words_in(text)


@given(TEXTS)
def test_markdown_loses_nothing_and_gains_only_fences(text):
    joined = iter(words_in("".join(map(as_plain, split([Block(text, "markdown")], LIMIT)))))
    assert all(character in joined for character in words_in(text))


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("a" * 210 + "\n\n" + "b" * 100 + "\n" + "c " * 100, "a" * 210),
        ("a" * 210 + "\n" + "b. " * 100, "a" * 210),
        ("a" * 210 + ". " + "b " * 100, "a" * 210 + "."),
        ("a\n\n" + "b" * 300 + " " + "c" * 200, "a\n\n" + "b" * 300),
        ("a" + "😀" * 300, "a" + "😀" * 199),
    ],
    ids=["paragraph", "line", "sentence", "word", "never inside a character"],
)
def test_a_part_ends_at_the_best_place_in_its_second_half(text, first):
    assert as_plain(split([Block(text)], LIMIT)[0]).rstrip() == first


@given(BLOCKS)
def test_entities_lie_within_the_text_and_never_overlap_in_part(blocks):
    text, entities = markup.entities(blocks)
    spans = [(one.offset, one.offset + one.length) for one in entities]
    assert all(0 <= start < end <= units(text) for start, end in spans)
    assert not any(a < c < b < d for a, b in spans for c, d in spans)
    assert all(one.url.startswith("https://") for one in entities if one.type == "text_link")


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.attributes, self.text = set(), [], ""
        self.feed(html)
        self.close()

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@given(TEXTS)
def test_no_tag_or_address_in_the_html_comes_from_the_text(text):
    found = Tags(markup.html([Block(text, "markdown")]))
    assert not found.names & {"b", "script", "img"}
    assert all(name == "start" or value.startswith("https://") for name, value in found.attributes)
    code = Tags(markup.html([Block(text, "code")]))
    assert (code.names, code.text) == ({"pre", "code"}, text)


def test_lists_and_tables_are_laid_out_for_telegram():
    text = "3. a\n   - b\n   - c\n4. d\n\n| x | y |\n|---|---|\n| 1 | 2 |\n\n> quoted\n\n---"
    assert markup.entities([Block(text, "markdown")])[0] == "3. a\n  • b\n  • c\n4. d\n\nx | y\n1 | 2\n\nquoted\n\n———"
