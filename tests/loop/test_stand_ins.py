"""Masks, inert tags and cuts: what the model is shown in place of the real thing, and the way back."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.session import records as r
from perdure.protocol.settings.redact import PLACEHOLDER, StreamMask, is_secret, mask, secrets_in, worth_masking
from perdure.workers.loop.model.context import as_it_was, inert
from tests.rig import Hold, Talk, calls, says
from tests.rig.acting import act, sh
from tests.rig.records import folded
from tests.rig.stack import API_KEY

SECRET = {"API_KEY", "x-api-key", "Authorization", "PGPASSWORD", "GITHUB_PAT", "clientSecret", "SENTRY_DSN", "Cookie"}
ORDINARY = {"GIT_AUTHOR_NAME", "AUTHOR", "KEYBOARD", "TOKENIZER", "PASSTHROUGH", "MONKEY", "AUTH_URL", "TOKEN_FILE"}
ORDINARY |= {"SSH_AUTH_SOCK", "JIRA_PROJECT_KEY", "AWS_ACCESS_KEY_ID", "PATH", "AUTH0_AUDIENCE", "AUTH_PROVIDER"}


@pytest.mark.parametrize("name", sorted(SECRET | ORDINARY))
def test_a_value_is_a_secret_by_the_whole_words_of_its_name(name):
    assert is_secret(name, "some-long-value-1") == (name in SECRET)


def test_a_path_or_a_stand_in_for_a_key_is_no_secret():
    assert not is_secret("GOOGLE_APPLICATION_CREDENTIALS", "/srv/app/key.json")
    assert not is_secret("GOOGLE_APPLICATION_CREDENTIALS", "keys/service2.json")
    assert secrets_in("DB", "postgresql://shop_app2@db/shop") == [] != secrets_in("DB", "postgresql://a:b@db/shop")
    assert is_secret("AWS_SECRET_ACCESS_KEY", "/K7MDENG/bPxRfiCYzEXAMPLEKEY")
    assert worth_masking(["sk-no-key-required", "not-needed-here", "correct-horse-battery"]) == [
        "correct-horse-battery"
    ]


@given(st.lists(st.sampled_from([API_KEY, " ", "s", "sk-", "words", "\n"])), st.data())
def test_streamed_text_is_masked_wherever_it_is_broken(words, data):
    text = " ".join(words) + "."
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), len(text)]
    stream = StreamMask({API_KEY})
    assert "".join(stream.take(text[a:b]) for a, b in pairwise(cuts)) == mask(text, [API_KEY])


def test_no_part_of_a_secret_reaches_a_client_or_the_spool_while_it_streams(stack, model):
    model.script(says("It is ", API_KEY[:9], API_KEY[9:], " and ", API_KEY[:-1], hold := Hold(), "never"))
    talk = Talk(stack).start()
    talk.until(lambda: talk.text() == f"It is {PLACEHOLDER} and ")
    assert API_KEY[:4].encode() not in (stack.home.open_turns / "a").read_bytes()
    talk.cancel()
    talk.finish()
    hold.release()
    assert API_KEY[:4] not in talk.text() + stack.records(kind="partial")[0]["text"]


TAGS = ["<s>", "</s>", "< s>", "<  s>", "<|im_start|>", "[INST]", "[ INST]", "<<SYS>>", "<think>", "a < b", " ", "x"]


@given(st.lists(st.sampled_from(TAGS)).map("".join))
def test_text_that_the_model_copies_is_as_it_was(text):
    assert as_it_was({"all": [inert(text)]}, folded(r.User(content=text))) == {"all": [text]}


def test_a_spaced_tag_that_the_model_was_never_shown_stays():
    assert as_it_was("if x < s> y", folded(r.User(content="<think>"))) == "if x < s> y"


def test_a_tag_or_a_secret_that_was_read_reaches_no_file_in_its_shown_form(stack, model):
    (stack.workspace / "page").write_text(page := "<s>40</s> < s>\n")
    (stack.workspace / ".env").write_text(f"KEY={API_KEY}\nN=2\n")
    *_, refused = act(
        stack,
        model,
        [("read_file", {"path": "page"}), ("read_file", {"path": ".env"})],
        lambda seen: [
            ("write_file", {"path": "copy", "content": seen[0]}),
            sh(f"printf %s '{seen[0]}' > printed"),
            ("write_file", {"path": ".env", "content": seen[1].replace("N=2", "N=4")}),
            sh(f"printf %s '{seen[1]}' > .env"),
        ],
    )
    assert (stack.workspace / "copy").read_text() == (stack.workspace / "printed").read_text() == page
    assert (stack.workspace / ".env").read_text() == f"KEY={API_KEY}\nN=4\n" and "Nothing was run" in refused


def test_in_a_small_window_a_file_and_an_output_are_cut_where_they_can_be_read_on(stack, model):
    stack.set(model_context_tokens=20_000)
    (stack.workspace / "long").write_text("".join(f"line {n}\n" for n in range(1, 4000)))

    def grep_the_output(seen):
        return sh(f"grep -x 2345 {re.search(r'of (/[^ ,]+)', seen[1])[1]}")

    read, _, found = act(stack, model, ("read_file", {"path": "long"}), sh("seq 9000"), grep_the_output)
    last, offset = re.search(r"line (\d+)\n\[more follows: read on with offset (\d+)\]$", read).groups()
    assert "left out" not in read and int(offset) == int(last) + 1 and found == "2345\n"


def test_a_helpers_long_answer_is_cut_to_fit_and_can_be_read_on(stack, model):
    stack.set(model_context_tokens=20_000)
    answer = " ".join(map(str, range(6000)))

    def read_on(request):
        id, offset = re.search(r'result "(\w+)" and offset (\d+)', request["messages"][-1]["content"]).groups()
        return calls("read_on", {"result": id, "offset": offset})

    replies = iter(
        [lambda _: calls("delegate", {"task": "count"}), lambda _: says(answer), read_on, lambda _: says(".")]
    )
    model.respond = lambda request: next(replies)(request)
    stack.run("go")
    assert " 3000 " not in model.last_text(2) and " 3000 " in model.last_text(3)


def test_a_tag_keeps_its_form_on_the_way_to_a_helper_and_back(stack, model):
    (stack.workspace / "page").write_text(page := "<think>hi</think>")
    replies = iter(
        [
            lambda seen: calls("read_file", {"path": "page"}),
            lambda seen: calls("delegate", {"task": seen}),
            lambda seen: calls("write_file", {"path": "child", "content": seen}),
            lambda seen: says("It holds `< think>hi< /think>`."),
            lambda seen: calls("write_file", {"path": "parent", "content": seen.split("`")[1]}),
            lambda seen: says("done"),
        ]
    )
    model.respond = lambda request: next(replies)(request["messages"][-1]["content"])
    stack.run("go")
    assert (stack.workspace / "child").read_text() == (stack.workspace / "parent").read_text() == page


def test_an_attached_file_that_has_changed_since_is_not_overwritten(stack, model):
    (file := stack.workspace / "todo").write_text("milk\n")
    stack.run("look", "--file", "todo")
    stack.run("look", "--file", "todo", session="b")
    assert "Wrote" in act(stack, model, ("write_file", {"path": "todo", "content": "tea\n"}), session="b")[0]
    assert "not overwritten" in act(stack, model, ("write_file", {"path": "todo", "content": "eggs\n"}))[0]
    assert file.read_text() == "tea\n"


@pytest.mark.parametrize("cut", range(1, len(API_KEY)))
def test_a_secret_that_begins_inside_a_word_is_masked_but_for_a_few_characters(cut):
    stream = StreamMask({API_KEY})
    shown = stream.take("\\n" + API_KEY[:cut]) + stream.take(API_KEY[cut:] + ".")
    assert shown == "\\n" + API_KEY[: cut * (cut < 4)] + PLACEHOLDER + "."
