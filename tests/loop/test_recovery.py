"""The promises under real kills, a damaged log and a full disk."""

import resource
import shutil
import signal

import psutil
import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Cursor, Logged
from perdure.protocol.session import records as r
from perdure.protocol.session.state import MAX_STRIKES
from perdure.protocol.store import codec
from perdure.protocol.store.reader import Log
from perdure.protocol.store.verify import verify
from perdure.protocol.views.transcript import transcript
from tests.rig import Hold, Talk, calls, says, text_of, wait_for
from tests.supervisor.holding import COMMAND, finish_command, hold_in_command

VICTIMS = ("loop", "vm", "supervisor", "all")


def log_of(talk):
    return talk.stack.home.session(talk.session) / "0.jsonl"


def said(talk):
    return [(one.content, one.partial) for one in transcript(Log(talk.stack.home, talk.session).entries())]


def edit_log(talk, change):
    """Behind the back of a loop that is then replaced."""
    talk.stack.kill("loop", sign=signal.SIGSTOP)
    log_of(talk).write_bytes(change(log_of(talk).read_bytes()))
    talk.stack.kill("loop")


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_command_runs_once_and_its_result_arrives_whoever_is_killed(talk, victim):
    ran, go = (talk.stack.workspace / f"{name}-{victim}" for name in ("ran", "go"))
    command = f"echo once >> {ran}; until [ -e {go} ]; do sleep 0.01; done; echo finished"
    talk.model.script(calls("run", {"command": command}), says("done"))
    talk.start()
    wait_for(ran.exists)
    talk.stack.kill(victim)
    go.touch()
    assert talk.finish().usage.total_tokens == 30
    assert (ran.read_text(), talk.model.last_text().strip()) == ("once\n", "finished")
    assert not verify(talk.stack.home, talk.session)


def test_a_retry_that_repeats_the_text_shows_only_the_rest(talk):
    talk.model.script(says("one two ", Hold()), says("one ", "two three"))
    talk.start().until(talk.text)
    talk.stack.kill("loop")
    assert talk.finish().usage.unreported_rounds == 1
    assert talk.text() == "one two three"
    assert said(talk) == [("go", False), ("one two three", False)]
    assert len(set(talk.model.bodies)) == 1


def test_a_retry_that_differs_begins_anew_and_the_longest_partial_is_kept(talk):
    talk.model.script(says("first try", Hold()), says("the second try", Hold()), says("third"))
    talk.start().until(talk.text)
    talk.stack.kill("loop")
    talk.until(lambda: "second" in talk.text())
    talk.stack.kill("loop")
    talk.finish()
    assert talk.text() == "first try|the second try|third"
    assert said(talk) == [("go", False), ("the second try", True), ("third", False)]


def test_a_steer_just_before_a_crash_waits_for_the_round_after_the_retry(talk):
    hold = Hold()
    talk.model.script(says(hold), says("first"), says("second"))
    talk.start()
    hold.wait_until_reached()
    talk.steer("also this")
    talk.stack.kill("loop")
    assert talk.finish().text == "second"
    assert talk.model.bodies[0] == talk.model.bodies[1] and talk.model.last_text() == "also this"


def test_every_request_that_changes_state_may_come_again_after_a_restart(talk):
    session, hold, answers = talk.session, Hold(), []

    def twice(request):
        answers.append(talk.ask(request))
        before = talk.stack.records(session)
        talk.stack.kill("loop")
        talk.ask(request)
        bookkeeping = ("resume", "pardon", "request")
        assert [one for one in talk.stack.records(session)[len(before) :] if one["kind"] not in bookkeeping] == []

    twice(m.Open("twice", "open", str(talk.stack.workspace), exclusive=True, past=[r.User(content="old")]))
    twice(m.Turn(session, "turn", "hello"))
    twice(m.Configure(session, "configure", approval="ask"))
    talk.model.script(calls("run", {"command": "true"}), says(hold))
    (question,) = talk.start().until(lambda: talk.records(r.Question))
    talk.ask(m.Decide(session, question.seq, "allow"))
    hold.wait_until_reached()
    twice(m.Decide(session, question.seq, "deny"))
    twice(m.SteerTurn(session, "steer", talk.events[0].record.run, "more"))
    talk.cancel()
    talk.finish()
    talk.model.script(says("gist"))
    twice(m.CancelTurn(session, 2))
    twice(m.Compact(session, "compact"))
    twice(m.RewindSession(session, "rewind", 1))
    twice(m.ForkSession(session, "fork", "twin"))
    assert talk.ask(m.Describe("twin")).uid == answers[-1].uid
    twice(delete := m.DeleteSession("twin", answers[-1].uid))
    reused = Talk(talk.stack, "twin", talk.client)
    talk.ask(delete)
    assert reused.turn().end.turn == 1
    assert talk.stack.state("twice").turns == 1


def test_an_old_key_gets_its_own_turns_result(talk):
    talk.model.script(says("one"), says("two"))
    talk.turn(key="first")
    talk.turn()
    talk.stack.kill("loop")
    again = talk.turn(key="first")
    assert (again.end.turn, again.text, talk.text(), len(talk.model.requests)) == (1, "one", "one", 2)


def test_a_question_outlives_its_client_and_its_loop(talk):
    talk.model.script(calls("run", {"command": "echo allowed"}), says("ok"))
    talk.start(approval="ask").until(lambda: talk.records(r.Question))
    talk.stack.kill("all")
    other = Talk(talk.stack, talk.session)
    events = other.client.stream(m.Follow(talk.session, "idle"))
    question = next(event.record for event in events if isinstance(getattr(event, "record", None), r.Question))
    other.ask(m.Decide(talk.session, question.seq, "allow"))
    other.ask(m.Decide(talk.session, question.seq, "deny"))
    talk.finish()
    assert talk.model.last_text().strip() == "allowed"


def test_an_unanswered_question_expires_and_is_not_a_denial(stack, model):
    stack.set(tools_approval="ask", tools_question_s=0.1)
    model.script(calls("run", {"command": "touch ran"}), says("ok"))
    Talk(stack).turn()
    assert [answer["verdict"] for answer in stack.records("a", "answer")] == ["expired"]
    assert "Nobody answered" in model.last_text() and not (stack.workspace / "ran").exists()


def test_a_turn_that_kills_its_loop_fails_and_other_sessions_go_on(stack, model):
    hold = Hold()

    def respond(request):
        if text_of(request["messages"][-1]) == "poison":
            psutil.Process(next(worker.pid for worker in stack.status().workers if worker.name == "loop")).kill()
        return says(hold, "fine")

    model.respond = respond
    innocent = Talk(stack, "innocent").start()
    poisoned = Talk(stack, "poisoned").start("poison")
    wait_for(lambda: len(stack.records("poisoned", "resume")) >= 3)
    hold.release()
    assert poisoned.finish().end.problem.type == "crash_loop"
    assert sum(text_of(request["messages"][-1]) == "poison" for request in model.requests) == 6
    assert (innocent.finish().text, poisoned.turn().text) == ("fine", "fine")


POISON = """import os
from importlib.abc import MetaPathFinder
class Finder(MetaPathFinder):
    def find_spec(self, name, *_):
        if name == "perdure.workers.loop.service":
            from perdure.workers.loop.model import context
            context.inert = lambda text: os._exit(9) if text == "poison" else text
__import__("sys").meta_path.insert(0, Finder())
"""


def test_a_queued_prompt_that_kills_the_loop_before_its_first_request_is_given_up(stack, model):
    stack.before_each_process(POISON)
    model.script(says(hold := Hold(), "fine"))
    stack.cli("run", "--detach", "-s", "a", "go")
    stack.cli("run", "--detach", "--queue", "-s", "a", "poison")
    hold.release()
    wait_for(lambda: len(stack.records("a", "end")) == 2)
    assert stack.state().turn.end.problem.type == "crash_loop"


def kill_and_await_resume(stack, session="a"):
    resumes = len(stack.records(session, "resume"))
    stack.kill("loop")
    wait_for(lambda: len(stack.records(session, "resume")) > resumes, "the resume")


def test_no_number_of_quick_kills_costs_a_running_command_its_result(stack, model):
    client = hold_in_command(stack, model)
    for _ in range(2 * MAX_STRIKES):
        kill_and_await_resume(stack)
    finish_command(stack, model, client)


def test_innocent_turns_come_back_together_after_quick_kills(stack, model):
    model.script(says(hold := Hold(), "fine"))
    client = stack.client()
    talks = [Talk(stack, f"s{n}", client).start() for n in range(8)]
    for kills in range(1, 5):
        wait_for(lambda: len(model.requests) == 8 * kills)  # noqa: B023
        stack.kill("loop")
    wait_for(lambda: len(model.requests) == 40)
    hold.release()
    assert {talk.finish().text for talk in talks} == {"fine"}
    assert {record.get("group", 0) for talk in talks for record in stack.records(talk.session, "resume")} <= {0, 4}


def test_deliberate_restarts_do_not_count_against_a_turn(stack, model):
    hold = Hold()
    model.script(says(hold, "fine"))
    Talk(stack).start().client.link.close()
    for resumes in range(1, 4):
        stack.cli("down")
        assert stack.state().turn.strikes == 0
        stack.cli("up")
        wait_for(lambda: len(model.requests) > resumes)  # noqa: B023
    hold.release()
    assert wait_for(lambda: stack.state().turn.end).outcome == "done"


def test_a_prompt_that_arrives_with_the_recovery_takes_its_place_behind_it(stack, model):
    model.script(says("lost", Hold()), says("resumed"), says("second"))
    first = Talk(stack).start()
    first.until(first.text)
    first.client.link.close()
    stack.kill("all")
    assert (stack.run("again")["turn"], [end["outcome"] for end in stack.records("a", "end")]) == (2, ["done", "done"])


@pytest.mark.parametrize("tail", [b'{"kind":"user","seq":6,"content":"\xc3', bytes(300)])
def test_a_torn_tail_is_set_aside_by_the_writer_and_left_alone_by_readers(talk, tail):
    talk.turn("first")
    edit_log(talk, lambda data: data + tail)
    assert said(talk)[0] == ("first", False) and log_of(talk).read_bytes().endswith(tail)
    assert talk.turn("second").end.turn == 2
    assert [path.read_bytes() for path in log_of(talk).parent.glob("0.torn-*")] == [tail]
    assert not verify(talk.stack.home, talk.session)


@pytest.mark.parametrize(
    "resave", [lambda data: data[:-1], lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n"]
)
def test_a_log_that_an_editor_saved_again_loses_nothing(talk, resave):
    talk.turn()
    edit_log(talk, resave)
    assert talk.turn().usage.total_tokens == 30
    assert not verify(talk.stack.home, talk.session)


def test_damage_is_read_past_and_its_turn_number_is_not_used_again(talk):
    for prompt in ("first", "second", "third"):
        talk.turn(prompt)
    edit_log(talk, lambda data: data.replace(b'"turn":3', b'"turn":3 ').replace(b'"first"', b'"fIrst"'))
    assert talk.turn("fourth").end.turn == 4
    assert [text for text, _ in said(talk) if text in ("first", "fIrst", "second", "fourth")] == ["second", "fourth"]


def test_a_session_whose_baseline_is_damaged_gets_a_new_one(talk):
    talk.turn("first")
    edit_log(talk, lambda data: data.replace(b"You are", b"Yo\xff are"))
    assert talk.turn().end.turn == 2
    system, first, *_ = map(text_of, talk.model.requests[-1]["messages"])
    assert system.startswith("You are Perdure") and first == "first"
    assert [fault.offset for fault in verify(talk.stack.home, talk.session)] == [0]


def test_an_open_turn_that_holds_damage_fails_and_dispatches_nothing(talk):
    talk.model.script(calls("run", {"command": "touch dispatched"}), says("ok"))
    talk.start(approval="ask").until(lambda: talk.records(r.Question))
    edit_log(talk, lambda data: data.replace(b'"question"', b'"qUestion"'))
    assert talk.finish().end.problem.type == "storage"
    assert not (talk.stack.workspace / "dispatched").exists()
    assert talk.turn().text == "ok"


def test_a_log_of_a_newer_format_is_refused_and_not_touched(talk):
    newer = codec.seal(b'{"kind":"start","seq":1,"format":99,"shape":"unheard of"}')
    edit_log(talk, lambda data: newer)
    assert talk.turn().problem.type == "newer_format"
    assert log_of(talk).read_bytes() == newer


def test_a_full_disk_fails_the_turn_and_work_goes_on_when_space_returns(talk):
    hold = Hold()
    talk.turn("acknowledged")
    talk.model.script(calls("run", {"command": "touch unlogged"}, "shown ", hold), says("ok"))
    talk.start("in flight").until(talk.text)
    loop = psutil.Process(talk.stack.pids()["loop"])
    unlimited = loop.rlimit(resource.RLIMIT_FSIZE)
    loop.rlimit(resource.RLIMIT_FSIZE, (log_of(talk).stat().st_size + 20, unlimited[1]))
    hold.release()
    assert talk.finish().problem.type == "storage"
    assert talk.turn("refused").problem.type == "storage"
    loop.rlimit(resource.RLIMIT_FSIZE, unlimited)
    assert talk.turn("later").end.turn == 3
    assert [text for text, _ in said(talk) if "disk" not in text] == [
        "acknowledged",
        "ok",
        "in flight",
        "shown ",
        "later",
        "ok",
    ]
    assert [end.get("problem", {}).get("type") for end in talk.stack.records(talk.session, "end")] == [
        None,
        "storage",
        None,
    ]
    assert not (talk.stack.workspace / "unlogged").exists() and not verify(talk.stack.home, talk.session)


def test_a_turn_that_nobody_watches_outlasts_a_full_disk_with_the_result_that_its_guest_held(stack, model):
    model.script(calls("run", {"command": f"{COMMAND}; seq 3000"}), says("Done."))
    stack.cli("run", "--detach", "-s", "a", "go")
    wait_for((stack.workspace / "ran").exists, "the command to start")
    loop = psutil.Process(stack.pids()["loop"])
    unlimited = loop.rlimit(resource.RLIMIT_FSIZE)
    loop.rlimit(resource.RLIMIT_FSIZE, ((stack.home.session("a") / "0.jsonl").stat().st_size + 3000, unlimited[1]))
    (stack.workspace / "go").touch()
    wait_for(lambda: "File too large" in stack.process_log(), "the write to fail")
    loop.rlimit(resource.RLIMIT_FSIZE, unlimited)
    assert wait_for(lambda: stack.state().turn.end).outcome == "done" and model.last_text().startswith("result-42")
    assert not stack.records("a", "resume") and not verify(stack.home, "a")


def test_a_result_is_kept_and_the_user_told_when_only_its_overflow_does_not_fit(stack, model):
    model.script(calls("run", {"command": "seq 500000"}), says("Done."))
    talk = Talk(stack)
    psutil.Process(stack.pids()["loop"]).rlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    assert talk.turn().text == "Done." and model.last_text().endswith("500000\n")
    assert "Not all of a call's output" in talk.records(r.Notice)[0].text


def test_a_log_that_was_replaced_or_removed_by_hand_is_not_written_unseen(talk):
    talk.turn("first")
    shutil.copy(log_of(talk), copy := log_of(talk).with_name("copy"))
    copy.replace(log_of(talk))
    talk.turn("second")
    assert talk.stack.state(talk.session).turns == 2
    shutil.rmtree(log_of(talk).parent)
    assert talk.turn().problem.type == "no_such_session"


def test_a_cursor_from_another_log_is_refused(talk):
    with pytest.raises(PerdureError, match="cursor"):
        talk.ask(m.Follow(talk.session, "now", cursor=Cursor(99)))
    assert isinstance(talk.start().events[0], Logged)
