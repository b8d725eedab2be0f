"""The Honcho mirror loses and doubles nothing."""

import asyncio
import shutil
from contextlib import suppress

import pytest
from honcho import HonchoError

from perdure.protocol.messages.memory import Refused
from perdure.protocol.session import records as r
from perdure.protocol.settings import Honcho, Settings
from perdure.workers.memory.honcho import scheduler
from perdure.workers.memory.honcho.mirror import Mirror, Unsettled
from perdure.workers.memory.honcho.refusals import STAND_IN
from tests.rig import wait_for

from .logs import Writer


@pytest.fixture
def push(home, honcho):
    """Each push is by a new mirror, as after a restart of the worker."""

    def push(settle_s=0):
        mirror = Mirror(home, Honcho(honcho.url), settle_s)
        mirror.push("a")
        return mirror.refused

    return push


def poison(status):
    return lambda message: "poison" in message["content"] and status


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


def test_special_tokens_are_escaped_and_still_fit_the_longest_message(home, honcho, push):
    Writer(home, "a").say("<|endof\0text|> <|im_start|>", "<|endofprompt|>" * 3000)
    assert push() == (0, [])
    assert "".join(honcho.texts()) == "< |endoftext|> <|im_start|>" + "< |endofprompt|>" * 3000


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_refused_message_takes_no_other_with_it(home, honcho, push, status):
    texts = ["poison" if n in (0, 31, 32, 59) else str(n) for n in range(60)]
    log = Writer(home, "a")
    for text in texts:
        log.say(text)
    honcho.objects = poison(status)
    assert push() == push() == (4, [Refused("a", turn, f"HTTP {status}: Not this") for turn in (60, 33, 32, 1)])
    assert honcho.texts() == [said for text in texts for said in (text.replace("poison", STAND_IN), "ok")]
    shutil.rmtree(home.session("a"))
    assert push() == (0, [])


@pytest.mark.parametrize(
    "objects", [*map(poison, (401, 403, 404, 429, 500, 503)), lambda message: 400, lambda message: 422]
)
def test_nothing_is_skipped_for_a_bad_key_an_outage_or_a_server_that_refuses_everything(home, honcho, push, objects):
    Writer(home, "a").say("poison")
    honcho.objects = objects
    with pytest.raises(HonchoError):
        push()
    honcho.objects = poison(None)
    assert (push(), honcho.texts()) == ((0, []), ["poison", "ok"])


@pytest.mark.parametrize("send", range(7))
@pytest.mark.parametrize("fault", ["refuse", "lose"])
def test_a_refusal_is_counted_once_wherever_its_sends_are_cut_off(home, honcho, push, fault, send):
    Writer(home, "a").say("one", "poison").say("two")
    honcho.objects = poison(422)
    honcho.faults.extend([None] * send + [fault])
    with suppress(HonchoError):
        push()
    honcho.faults.clear()
    count, (refused,) = push()
    assert (count, refused.turn, honcho.texts()) == (1, 1, ["one", STAND_IN, "two", "ok"])


def test_status_and_the_process_log_tell_of_a_refusal_and_of_a_session_that_holds_up_no_other(stack, honcho):
    def health():
        return stack.json("status")["honcho"]

    honcho.objects = lambda message: poison(422)(message) or ("stuck" in message["content"] and 500)
    stack.set(honcho_base_url=honcho.url)
    stack.run("a private poison")
    wait_for(lambda: honcho.texts() == [STAND_IN, "ok"] and health()["state"] == "level", "the first turn")
    stack.kill("memory")
    stack.run("stuck", session="b")
    wait_for(lambda: (health() or {}).get("state") == "failing", "the failure")
    stack.run("three", session="c")
    wait_for(lambda: "three" in honcho.texts(), "the third turn")
    assert health() == {
        "state": "failing",
        "problem": "HTTP 500: Not this",
        "failing_sessions": 1,
        "refused": 1,
        "latest_refused": [{"session": "a", "turn": 1, "reason": "HTTP 422: Not this"}],
    }
    shown = stack.cli("status").stdout
    assert "failing for 1 session" in shown and "lacks 1 message" in shown and "a, turn 1: HTTP 422" in shown
    assert stack.process_log().count("Honcho refused a message") == 1 and "private" not in stack.process_log()


def test_a_new_turn_does_not_wait_out_the_pause_after_another_sessions_failure(home, honcho, monkeypatch):
    async def until(condition):
        await asyncio.to_thread(wait_for, condition, "the mirror")

    async def scenario():
        mirroring = scheduler.MirrorScheduler(home, lambda: Settings(honcho=Honcho(honcho.url)))
        async with asyncio.TaskGroup() as group:
            running = group.create_task(mirroring.run())
            await until(lambda: mirroring.health().state == "failing")
            for session in "abc":
                Writer(home, f"new-{session}").say("poison" if session == "b" else session, "")
                mirroring.hint(f"new-{session}")
            await until(lambda: sorted(honcho.texts()) == ["a", "c"])
            running.cancel()

    monkeypatch.setattr(scheduler, "FIRST_PAUSE_S", 3600)
    monkeypatch.setattr(scheduler, "MAX_PAUSE_S", 3600)
    honcho.objects = poison(500)
    Writer(home, "stuck").say("poison")
    asyncio.run(scenario())
