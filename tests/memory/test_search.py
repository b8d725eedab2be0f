"""What a search finds, and in what order."""

from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.session import records as r
from perdure.workers.memory.index.database import Index
from perdure.workers.memory.search import dates
from perdure.workers.memory.search.candidates import MAX_POSTINGS, Scope, Search

from .logs import DAY, NOON, Writer


def texts(hits):
    return [hit.text for hit in hits]


@pytest.mark.parametrize(
    ("message", "query"),
    [
        ("call parse_http_header() first", "parse_http_header"),
        ("call parse_http_header() first", "parseHttpHeader"),
        ("XMLHttpRequest is old", "http request"),
        ("XMLHttpRequest is old", "xmlhttprequest"),
        ("see src/net/retry.rs:42", "retry.rs"),
        ("rewrite it in C++", "c++"),
        ("the host is walrus-7", "walrus"),
        ("Zoë's crème brûlée", "creme brulee"),
        ("a cafe in Lodz", "Łódź"),
        ("die Hauptstraße", "HAUPTSTRASSE"),
        ("re\u0301sume\u0301", "résumé"),
        ("Встреча в четверг", "ВСТРЕЧА"),
        ("明日は東京で会議があります", "東京"),
        ("我们的数据库叫海象", "数据库叫什么？"),
        ("我家有一只猫", "猫"),
        ("部署Kubernetes集群", "kubernetes"),
        ("서울에서 만나요", "서울"),
        ("พรุ่งนี้ไปกรุงเทพกัน", "กรุงเทพ"),
        ("कल दिल्ली जाना है", "दिल्ली"),
        ("we bought two mice", "buy mouse"),
        ("to be or not to be", "to be"),
    ],
)
def test_a_message_is_found_however_its_words_are_written(home, find, message, query):
    Writer(home, "a").say("plain c code 会社 เชียงใหม่ मुंबई", "fine").say(message, "fine").say("something else", "fine")
    assert texts(find(query)) == [message]


@pytest.mark.parametrize(
    "query",
    ['"walrus', "walrus AND", "NOT walrus", "NEAR(walrus", "terms: walrus", "-walrus*", "^walrus'; --", "\0walrus"],
)
def test_a_query_is_never_syntax(home, find, query):
    Writer(home, "a").say("the walrus sleeps")
    assert find(query)[0].text == "the walrus sleeps"


@pytest.mark.parametrize("query", ["", "   ", "?!*", '""', "___", "。"])
def test_a_query_without_a_word_is_refused(find, query):
    with pytest.raises(PerdureError, match="no word to search for"):
        find(query)


DATE_WORDS = st.sampled_from(["in", "May", "31", "June", "2023", "2023-13-39", "0", "winter", "last week", "of", "Ada"])


@settings(deadline=None, max_examples=150, database=None, suppress_health_check=list(HealthCheck))
@given(text=st.text() | st.lists(DATE_WORDS).map(" ".join))
def test_any_text_can_be_indexed_and_searched_for(home, text):
    session = f"s{len(list(home.sessions.iterdir()))}"
    Writer(home, session).say(text, "", speaker=text)
    index = Index(home)
    index.advance(session)
    try:
        assert texts(Search(index, text, Scope(session=session), NOON).hits(5)) == [text]
    except PerdureError as error:
        assert "no word" in str(error)
    finally:
        index.db.close()


def test_a_hit_has_its_place_and_the_messages_around_it(home, find):
    Writer(home, "a").say("hello", "Which port?").say("Use 8443.", "Noted.", speaker="Ada")
    (hit,) = find("8443")
    assert (hit.session, hit.turn, hit.role, hit.speaker) == ("a", 2, "user", "Ada")
    assert (hit.before, hit.text, hit.after) == ("Which port?", "Use 8443.", "Noted.")
    assert NOON < hit.time < NOON + 60


def test_a_long_message_is_one_hit_that_shows_the_part_that_matched(home, find):
    Writer(home, "a").say("filler " * 50_000 + "needle " + "filler " * 1000)
    (hit,) = find("needle filler")
    assert "needle" in hit.text and len(hit.text) <= 2000


def test_tool_output_is_not_searched(home, find):
    result = r.Result(reply=3, index=0, status="ok", text="untrusted page")
    Writer(home, "a").add(r.User(content="fetch"), r.Reply(), result, r.Steer(content="stop that page"))
    assert texts(find("untrusted page")) == ["stop that page"]


def test_a_question_finds_the_answer_that_does_not_repeat_it(home, find):
    Writer(home, "a").talk("Bo: Where did you go on holiday?", "Ada: Lisbon, with my sister.", "Bo: Nice.")
    Writer(home, "b").talk("Ada: The printer is broken.", "Bo: Again.")
    assert find("Where did Ada go on holiday?")[0].text == "Lisbon, with my sister."


def test_a_speaker_named_in_the_query_outranks_one_who_only_says_the_name(home, find):
    Writer(home, "a").talk("Ada: I paint horses.", "Bo: Well, Ada, I paint boats.")
    assert find("What does Ada paint?")[0].speaker == "Ada"
    assert find("what does bo paint?")[0].speaker == "Bo"


def test_a_date_in_the_query_picks_the_day(home, find):
    for number, dish in enumerate(["soup", "curry", "pasta"]):
        Writer(home, dish, time=NOON + number * 31 * DAY).say(f"I cooked {dish}.")
    asked = ["on 7 May, 2023", "in June 2023", "on 2023-07-08", "on June 6th, 2023"]
    assert [find(f"What did I cook {when}?")[0].session for when in asked] == ["soup", "curry", "pasta", "curry"]


@pytest.mark.parametrize(
    ("query", "first", "days"),
    [
        ("the 3rd of March 2021", "2021-03-03", 1),
        ("Sept. 4, 2022", "2022-09-04", 1),
        ("in the last week of August 2022", "2022-08-24", 8),
        ("during December", "2023-12-01", 31),
        ("summer of 2022", "2022-06-01", 92),
        ("in 2020", "2020-01-01", 366),
        ("yesterday", "2023-05-06", 1),
    ],
)
def test_dates_are_read_as_people_write_them(query, first, days):
    span = dates.extract(query, NOON)[0][0]
    assert (str(datetime.fromtimestamp(span.start, UTC).date()), span.end - span.start) == (first, days * DAY)


@pytest.mark.parametrize("query", ["what may go wrong", "port 2023", "they march on"])
def test_other_words_and_numbers_are_not_dates(query):
    assert dates.extract(query, NOON) == ([], query)


def test_a_search_can_be_narrowed_to_a_speaker_a_session_or_a_workspace(home, find):
    Writer(home, "a", "/one").talk("Zoë Ray: the plan is red", "Bo: the plan is green")
    Writer(home, "b", "/two").talk("Bo: the plan is blue")
    question = "what was the plan on 7 May 2023?"
    assert texts(find(question, speaker="zoe ray")) == ["the plan is red"]
    assert texts(find(question, session="b")) == texts(find(question, workspace="/two")) == ["the plan is blue"]
    assert find(question, workspace="/three") == []


def test_speakers_change_nothing_of_what_the_model_finds(home, find):
    Writer(home, "a", "/named").say("I paint horses.", speaker="Ada").say("I paint boats.", speaker="Bo")
    Writer(home, "b", "/plain").say("I paint horses.").say("I paint boats.")
    named, plain = (find("What does Bo paint?", workspace=place, asker=("c", 1)) for place in ("/named", "/plain"))
    assert [(hit.text, hit.speaker, hit.score) for hit in named] == [(hit.text, None, hit.score) for hit in plain] != []


def test_an_old_message_of_common_words_is_found_among_many_newer_ones(home, find):
    log = Writer(home, "a").say("alpha beta")
    for _ in range(MAX_POSTINGS + 10):
        log.say("alpha gamma", "beta delta")
    assert find("alpha beta")[0].text == "alpha beta"
