"""Thought that arrives inside the text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.workers.loop.model.providers.thinking_tags import TAGS
from tests.loop.providers.test_properties import cuts, split
from tests.loop.providers.wire import DONE, Ear, delta, read, sse


def streamed(*pieces):
    found = read(sse(*(delta(content=piece) for piece in pieces), DONE), ear=(ear := Ear()))
    return found.thought, found.text, "".join(ear.pieces["text"])


@given(st.sampled_from(sorted(TAGS)), st.text("a<[/ \n", max_size=9), cuts)
def test_thought_between_tags_is_never_shown_as_the_answer_wherever_the_stream_is_cut(opener, thought, places):
    text = f"\n{opener}{thought}{TAGS[opener]}\n\nThe <think> tag."
    assert streamed(*split(text, places)) == (thought, "The <think> tag.", "The <think> tag.")


@pytest.mark.parametrize(
    ("text", "thought", "answer"),
    [
        ("<think>never closed </thi", "never closed </thi", ""),
        ("<think>a</think><think>b</think>c", "ab", "c"),
        ("Opened by the template.\n</think>\n\nYes.", "Opened by the template.\n", "Yes."),
        ("Opened by the template.</think>Yes.", "Opened by the template.", "Yes."),
    ],
)
def test_a_tag_may_lack_its_other_half(text, thought, answer):
    assert streamed(*text)[:2] == (thought, answer)


def test_a_blank_reasoning_field_does_not_hide_thought_in_the_text():
    found = read(sse(delta(reasoning_content="\n"), delta(content="Hm.</think>Yes."), DONE))
    assert (found.thought, found.text) == ("\nHm.", "Yes.")


@pytest.mark.parametrize(
    "text",
    [
        "<thin",
        "  <table>",
        "[THE END]",
        "Qwen writes <think>this</think> first.",
        "Strip `</think>` from it.",
        "It ends with a tag (</think>), and the answer follows.",
        "Like this:\n\n    </think>\n\nThat is all.",
        "</think> ends a thought.",
        "It ends with </think> as usual.",
        "```\n</think>\n```",
    ],
)
def test_text_that_only_resembles_or_mentions_a_tag_is_the_answer(text):
    assert streamed(*text) == ("", text, text)
