"""What a message asks for, and what is posted, as tables."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from perdure.protocol.channels import records as r
from perdure.protocol.channels.state import ChannelState, apply
from perdure.protocol.messages.channels import News
from perdure.protocol.session.records import Damage
from perdure.protocol.settings import Http
from perdure.protocol.store.channel_log import KIND
from perdure.workers.transport.channels.decide import commands, messages
from perdure.workers.transport.channels.decide.messages import Operator
from perdure.workers.transport.channels.interface import Incoming, Traits

CHAT, SENDER = Traits(3500, sign="/", quick_answer="Press"), Traits(3500)
NOW = 1000.0
OWN = commands.session_of("phone", ChannelState(), "1")


def asking(key):
    return News(key, "1", [r.Block("May it?")], f"s{key}", r.Asking(r.QuestionId(f"s{key}", "uid", 5), "run ls", NOW))


def post(state, news, *, sent=True):
    for record in messages.posts(state, news, CHAT, Operator(Http(), ""), NOW):
        apply(state, replace(record, time=NOW - 3600))
        if sent:
            KIND.fold(
                [r.Tried(key=record.key, chat="1", time=NOW), r.Sent(key=record.key, message=f"m{record.key}")], state
            )
    return state


def with_questions(*keys, sent=True):
    state = ChannelState()
    for key in keys:
        post(state, asking(key), sent=sent)
    return state


def action(state, text="", received=NOW + 60, **more):
    incoming = Incoming(**{"key": "k", "sender": "42", "chat": "1", "time": NOW + 60, "text": text, **more})
    return commands.hear("phone", "/", state, incoming, received).action


ANSWERS = {
    "the only one": (["aaaa1"], {"text": " /Allow \n"}, ("aaaa1", "allow", "")),
    "a reason": (["aaaa1"], {"text": "!deny dead end"}, ("aaaa1", "deny", "dead end")),
    "a code and a reason": (["aaaa1", "bbbb1"], {"text": "/deny bbbb: no\nway"}, ("bbbb1", "deny", "no\nway")),
    "codes that begin alike": (["aaaa1x", "aaaa2x"], {"text": "/allow aaaa2"}, ("aaaa2x", "allow", "")),
    "a code from another chat": (["aaaa1"], {"text": "/allow aaaa", "chat": "2"}, ("aaaa1", "allow", "")),
    "a reply": (["aaaa1", "bbbb1"], {"text": "/allow", "about": ["maaaa1"]}, ("aaaa1", "allow", "")),
    "a thumb of any colour": (["aaaa1"], {"reaction": "👎🏽", "about": ["maaaa1"]}, ("aaaa1", "deny", "")),
    "a button": (["aaaa1"], {"button": ("aaaa1", "allow")}, ("aaaa1", "allow", "")),
    "none open": ([], {"text": "/allow"}, None),
    "several": (["aaaa1", "bbbb1"], {"text": "/allow"}, None),
    "another chat's": (["aaaa1"], {"text": "/allow", "chat": "2"}, None),
    "a mistyped code": (["aaaa1"], {"text": "/allow aaab"}, None),
    "a condition": (["aaaa1"], {"text": "/allow aaaa but not prod"}, None),
    "written before it was sent": (["aaaa1"], {"text": "/allow", "time": NOW - 6}, None),
    "received before it was sent": (["aaaa1"], {"text": "/allow", "received": NOW - 0.1}, None),
    "a reply to another message": (["aaaa1"], {"text": "/allow", "about": ["an earlier part"]}, None),
    "a thumb on something else": (["aaaa1"], {"reaction": "👍", "about": ["other"]}, None),
    "the button of a forgotten question": (["aaaa1"], {"button": ("aaaa0", "allow")}, None),
}


@pytest.mark.parametrize(("keys", "incoming", "answer"), ANSWERS.values(), ids=ANSWERS)
def test_an_answer_is_for_the_one_question_that_it_can_mean(keys, incoming, answer):
    found = action(with_questions(*keys), **incoming)
    assert (found.question, found.verdict, found.reason) == answer if answer else isinstance(found, r.Say)


def test_a_question_that_has_not_been_sent_cannot_be_allowed_without_its_code():
    assert isinstance(action(with_questions("aaaa1", sent=False), "/allow"), r.Say)


REPORT, NOTICE = News("bbbb1", "1", [r.Block("Done.")], "s"), News("bbbb1", "1", [r.Block("No session yet.")])
WAITS = {
    "an answer, for a question": (asking("bbbb1"), {"text": "/deny No."}, True),
    "a reply to an unknown message, for a report": (REPORT, {"text": "Why?", "about": ["unknown"]}, True),
    "a reply to an unknown message, for what has no session": (NOTICE, {"text": "Why?", "about": ["unknown"]}, False),
    "an answer, for a report": (REPORT, {"text": "/deny No."}, False),
    "an answer with a code": (asking("bbbb1"), {"text": "/deny aaaa No."}, False),
    "an answer that replies to a known question": (asking("bbbb1"), {"text": "/deny No.", "about": ["maaaa1"]}, False),
    "an answer in another topic": (asking("bbbb1"), {"text": "/allow", "chat": "1/5"}, False),
    "a prompt": (asking("bbbb1"), {"text": "Go on."}, False),
}


@pytest.mark.parametrize(("news", "incoming", "waits"), WAITS.values(), ids=WAITS)
def test_a_message_waits_only_for_a_send_that_could_change_its_meaning(news, incoming, waits):
    state = post(with_questions("aaaa1"), news, sent=False)
    apply(state, r.Tried(key=next(iter(state.outgoing)), chat="1", time=NOW))
    assert (
        commands.may_be_about_a_try(state, Incoming(**{"key": "k", "sender": "42", "chat": "1", **incoming})) == waits
    )


@pytest.mark.parametrize("text", ["/stopping", "/etc/hosts", "stop", "please /stop", "!important", "  two\nlines "])
def test_what_is_no_command_is_a_prompt_word_for_word(text):
    assert action(ChannelState(), text) == r.Prompt(OWN, text, "42")


def test_a_reply_goes_to_the_session_of_its_message_and_never_makes_that_anew():
    state = with_questions("aaaa1")
    assert action(state, "Why?", about=["unknown", "maaaa1"]) == r.Prompt("saaaa1", "Why?", "42", is_own=False)
    assert action(state, "/stop", about=["maaaa1"]) == r.Stop("saaaa1")


def test_news_that_comes_again_posts_nothing():
    settled = News("end", "1", [r.Block("Done.")], settles=[asking("aaaa1").asks.id], verdict="deny")
    state = post(with_questions("aaaa1"), settled)
    assert state.sent == 3
    for news in (asking("aaaa1"), settled):
        assert messages.posts(state, news, CHAT, Operator(Http(), ""), NOW) == []


@pytest.mark.parametrize(
    ("operator", "how"),
    [
        (Operator(Http(), ""), "\nperdure answer --question 5 sa allow\n"),
        (Operator(Http(port=8737, token="secret"), ""), "\nhttp://127.0.0.1:8737/#/sessions/sa\nperdure answer"),
        (
            Operator(Http(port=1, public_url="https://example.com/"), "w"),
            "example.com/#/sessions/sa\nperdure --profile w",
        ),
    ],
)
def test_where_nobody_listens_a_question_says_where_to_answer(operator, how):
    (posted,) = messages.posts(ChannelState(), asking("a"), SENDER, operator, NOW)
    assert how in posted.parts[-1][-1].text


@pytest.mark.parametrize(
    ("keeps_keys_s", "doubts", "later_s", "is_labelled"),
    [
        (0, 0, 1, False),
        (0, 1, 1, True),
        (0, 1, -50, True),
        (100, 3, 99, False),
        (100, 1, 101, True),
        (100, 0, 101, False),
    ],
)
def test_a_part_is_labelled_if_it_may_have_arrived_and_the_service_would_not_know(
    keeps_keys_s, doubts, later_s, is_labelled
):
    tried = r.Tried(key="k", chat="", login="a", time=NOW)
    records = [r.Posted(key="k", chat="", parts=[[]]), *[tried] * (doubts + 1), r.Refused(key="k")]
    outgoing = KIND.fold(records, ChannelState()).outgoing["k"]
    assert bool(messages.label(outgoing, Traits(1, keeps_keys_s), "a", NOW + later_s)) == is_labelled
    assert bool(messages.label(outgoing, Traits(1, keeps_keys_s), "another login", NOW + later_s)) == bool(doubts)


def test_a_full_log_takes_no_more_news(monkeypatch):
    state = with_questions("aaaa1", "bbbb1", sent=False)
    assert not messages.is_full(state)
    monkeypatch.setattr(messages, "MAX_OUTGOING_CHARACTERS", 100)
    assert messages.is_full(state)


KEYS = st.sampled_from("ab")
RECORDS = st.one_of(
    st.builds(r.Posted, key=KEYS, chat=KEYS, parts=st.just([[], []]), asks=st.just(asking("a").asks), settles=KEYS),
    st.builds(r.Heard, key=KEYS, chat=KEYS, action=st.builds(r.Answer, KEYS, st.just("allow"), KEYS), new_session=KEYS),
    *(st.builds(kind, key=KEYS) for kind in (r.Handled, r.Tried, r.Refused, r.Sent, r.Dropped)),
    st.just(r.Restored()),
    st.just(Damage(0, "", 1)),
)


@given(st.lists(RECORDS), st.lists(RECORDS))
def test_any_records_fold_and_a_checkpoint_between_them_changes_nothing(first, rest):
    stored = msgspec.json.decode(msgspec.json.encode(KIND.fold(first, ChannelState())), type=ChannelState)
    assert KIND.fold(rest, stored) == KIND.fold([*first, *rest], ChannelState())
