"""The Honcho mirror loses and doubles nothing."""

import shutil

import pytest
from honcho import HonchoError

from perdure.protocol.session import records as r
from perdure.protocol.settings import Honcho
from perdure.workers.memory.honcho.mirror import Mirror, Unsettled

from .logs import Writer


@pytest.fixture
def push(home, honcho):
    """Each push is by a new mirror, as after a restart of the worker."""
    return lambda settle_s=0: Mirror(home, Honcho(honcho.url), settle_s).push("a")


def test_only_finished_turns_are_mirrored_each_once(home, honcho, push):
    log = Writer(home, "a").say("one", "1").say("failed", outcome="failed").say("undone").add(r.Rewind(to_turn=2))
    log.say("two", "2").add(r.User(content="three"))
    push()
    assert honcho.texts() == ["one", "1", "two", "2"]
    log.roll().add(r.Reply(text="3"), r.End(outcome="done"))
    push()
    requests = honcho.requests
    push()
    assert (honcho.texts(), honcho.requests) == (["one", "1", "two", "2", "three", "3"], requests)


def test_every_speaker_gets_a_valid_peer_of_their_own(home, honcho, push):
    speakers = [
        "Zoë",
        "Zoe",
        "zoe",
        "a b",
        "a_b",
        "a-b",
        "李",
        "王",
        "perdure",
        "user",
        "x" * 900,
        "x" * 901,
        "\0",
        None,
    ]
    log = Writer(home, "a")
    for speaker in speakers:
        log.say("hello", speaker=speaker)
    push()
    assert len({message.peer_id for message in honcho.messages()}) == len(speakers) + 1


@pytest.mark.parametrize("faults", [["refuse"], ["lose"], [None, "lose"], [None, None, "refuse"]])
def test_a_send_that_fails_in_any_batch_is_made_good(home, honcho, push, faults):
    log = Writer(home, "a").say("first")
    push()
    for _ in range(110):
        log.say("same", "same")
    log.say("x" * 60_000)
    honcho.faults.extend(faults)
    with pytest.raises(HonchoError):
        push()
    push()
    assert "".join(honcho.texts()) == "firstok" + "same" * 220 + "x" * 60_000 + "ok"


def test_a_send_of_unknown_outcome_is_given_time_before_it_is_made_again(home, honcho, push):
    Writer(home, "a").say("one")
    honcho.faults.append("refuse")
    with pytest.raises(HonchoError):
        push()
    with pytest.raises(Unsettled):
        push(settle_s=600)
    assert honcho.texts() == []


def test_damaged_cursors_double_nothing(home, honcho, push):
    log = Writer(home, "a").say("one", "1")
    push()
    for file in home.memory.iterdir():
        file.unlink()
    (home.memory / "honcho.db").write_text("junk" * 1000)
    log.say("two", "2")
    push()
    assert honcho.texts() == ["one", "1", "two", "2"]


def test_a_name_that_is_used_again_is_another_session(home, honcho, push):
    for text in ("old", "new"):
        Writer(home, "a").say(text, "")
        push()
        shutil.rmtree(home.session("a"))
    assert [[message.content for message in session] for session in honcho.sessions.values()] == [["old"], ["new"]]
