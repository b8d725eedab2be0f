"""Long sessions: summaries, revisions, rewinds and forks."""

import json
from contextlib import closing

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Cursor, Said
from perdure.protocol.session import records as r
from perdure.protocol.store.reader import Log
from perdure.protocol.store.verify import verify
from perdure.protocol.views.transcript import transcript
from tests.rig import Answer, Hold, ScriptedModel, Stack, Talk, calls, fails, says, text_of
from tests.rig.pictures import picture

WINDOW = 8000
FILLER = " word" * 1000
OVERFLOW = "Context size has been exceeded."


@pytest.fixture(scope="module")
def shared():
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        stack.set(model_context_tokens=WINDOW, limits_max_retries=2)
        yield stack, model
        assert "Crashed: " not in stack.process_log()


def is_summary(request):
    return "tools" not in request


def serve(talk, *, summary=None, reply=None, window=WINDOW):
    """A server that counts honestly, and refuses what does not fit with the output that is asked for."""

    def respond(request):
        tokens = len(json.dumps(request["messages"] + request.get("tools", []))) // 4
        if tokens + request.get("max_tokens", 0) > window:
            return fails(400, OVERFLOW)
        answer = (summary if is_summary(request) else reply) or says("GIST" if is_summary(request) else "answer")
        answer = answer(request) if callable(answer) else answer
        return Answer(**vars(answer) | {"usage": answer.usage and (tokens, 2, tokens + 2)})

    talk.model.respond = respond


def summaries(talk):
    return [request for request in talk.model.requests if is_summary(request)]


def prompts(talk):
    return [one.content for one in transcript(Log(talk.stack.home, talk.session).entries()) if one.role == "user"]


def test_a_session_outgrows_its_window_and_keeps_its_transcript_count_and_usage(talk):
    serve(talk)
    asked = [f"question {n}{FILLER}" for n in range(16)]
    ends = [talk.turn(prompt) for prompt in asked]
    assert [(ended.end.turn, ended.text) for ended in ends] == [(n + 1, "answer") for n in range(16)]
    assert prompts(talk) == asked and not talk.stack.records(talk.session, "miss")
    assert ends[-1].usage.output_tokens == 2 * len(talk.model.requests) > 2 * 16
    messages = talk.model.requests[-1]["messages"]
    assert "History" in text_of(messages[1]) and "GIST" in text_of(messages[1]) and text_of(messages[-1]) == asked[-1]
    assert "GIST" in text_of(summaries(talk)[-1]["messages"][-1])  # each summary takes in the one before
    assert len(Log(talk.stack.home, talk.session).segments) > 2 and not verify(talk.stack.home, talk.session)
    made = len(summaries(talk))
    talk.stack.kill("loop")
    assert [talk.turn("tiny").end.turn for _ in range(3)] == [17, 18, 19]
    assert len(summaries(talk)) <= made + 1


def test_a_long_turn_keeps_its_prompt_and_whole_batches_of_calls(talk):
    def reply(request):
        rounds = len(talk.model.requests) - len(summaries(talk))
        batch = [(f"c{n}", "run", {"command": f"seq {rounds}000 {rounds}300"}) for n in range(3)]
        return Answer(calls=batch) if rounds < 9 else says("done")

    serve(talk, reply=reply)
    assert talk.turn("THE TASK").text == "done"
    assert summaries(talk)
    assert all("THE TASK" in map(text_of, one["messages"]) for one in talk.model.requests if not is_summary(one))


@pytest.mark.parametrize(
    "refusal", [fails(400, OVERFLOW), fails(500, OVERFLOW), says(b'{"error": {"message": "%s"}}' % OVERFLOW.encode())]
)
def test_an_overflow_in_any_form_is_met_with_a_summary(talk, refusal):
    talk.model.script(says("one"), says("two"), refusal, says("GIST"), says("GIST"))
    for prompt in ("first" + FILLER, "second", "third"):
        ended = talk.turn(prompt)
    assert ended.end.outcome == "done" and talk.model.last_text() == "third"
    assert b"GIST" in talk.model.bodies[-1] and b"first word" not in talk.model.bodies[-1]


def test_a_window_smaller_than_advertised_is_found_and_summarised_in_pieces(talk):
    serve(talk)
    for n in range(4):
        talk.turn(f"question {n}{FILLER}")
    serve(talk, window=2800)
    assert talk.turn("now").text == "answer"
    assert len(talk.stack.records(talk.session, "summary")) > 1


def test_a_prompt_larger_than_the_window_fails_its_own_turn_only(talk):
    serve(talk)
    problem = talk.turn("START" + FILLER * 20 + "END").end.problem
    assert problem.type == "context_overflow" and "fixed overhead" in problem.message
    assert talk.turn("shorter").text == "answer"
    assert all(word in text_of(summaries(talk)[0]["messages"][-1]) for word in ("START", "END"))
    assert "middle was left out" in talk.records(r.Notice)[0].text


def test_a_baseline_that_fills_the_window_is_named_and_not_summarised_for_ever(talk):
    heavy = Talk(talk.stack, "heavy", talk.client, system=FILLER * 7)
    assert "fixed overhead" in heavy.turn("hi").end.problem.message
    assert not talk.model.requests


@pytest.mark.parametrize(
    "bad", [says(""), fails(529, "Overloaded"), says("half a sum", finish=None), says("cut", finish="length")]
)
def test_a_bad_summary_is_never_committed_and_the_turn_goes_on_while_it_fits(talk, bad):
    serve(talk, summary=bad)
    while not summaries(talk):
        assert talk.turn(f"FACT{FILLER}").text == "answer"
    assert len(summaries(talk)) == 3 and not talk.stack.records(talk.session, "summary")
    assert talk.model.bodies[-1].count(b"FACT") == talk.stack.state(talk.session).turns


def test_a_model_that_cannot_summarise_costs_one_turn_and_then_an_announced_trim(talk):
    serve(talk, summary=says("cut", finish="length"))
    for _ in range(2):
        talk.turn(FILLER * 2)
    assert "excerpt" in talk.turn(FILLER * 2).end.problem.hint and not talk.stack.records(talk.session, "summary")
    assert talk.turn("hi").text == "answer" and "excerpt" in talk.records(r.Notice)[0].text


def test_a_result_larger_than_the_window_is_cut_and_still_seen(talk):
    ask = calls("run", {"command": "seq 5000"})
    serve(talk, reply=lambda request: says("seen") if request["messages"][-1]["role"] == "tool" else ask)
    talk.turn("early" + FILLER * 3)
    assert talk.turn().calls == {"run": 1} and talk.model.last_text().split()[-1] == "5000"
    assert b"\n2500\n" in Log(talk.stack.home, talk.session).blob(talk.records(r.Result)[0].blob)


def test_a_prompt_that_can_never_fit_spares_the_history(talk):
    serve(talk)
    talk.turn("early" + FILLER)
    assert talk.turn(FILLER * 20).end.problem.type == "context_overflow" and not summaries(talk)


def test_thinking_does_not_fill_the_window_and_a_passing_overflow_fails_no_turn(talk):
    talk.model.script(fails(500, OVERFLOW), says("42", usage=(1200, 6900, 8100)), says("ok"))
    assert [talk.turn().text, talk.turn().text] == ["42", "ok"] and not summaries(talk)


def test_compacting_by_hand_always_summarises_and_changes_no_revision(talk):
    serve(talk)
    talk.turn("early")
    revision = talk.turn("late").revision
    assert talk.ask(m.Compact(talk.session, "key")).revision == revision
    assert talk.stack.records(talk.session, "summary")[0]["revision"] == revision
    assert talk.turn("next", expected_revision=revision).end.outcome == "done"
    assert [word in talk.model.bodies[-1] for word in (b"early", b"GIST", b'late"')] == [False, True, True]


def compact_around(talk, meanwhile):
    hold, outcome = Hold(), []
    serve(talk, summary=says(hold, "GIST"))
    talk.turn("one")
    talk.turn("two")
    talk.client.link.send(m.Compact(talk.session, "key"), lambda answer, final: outcome.append(answer))
    talk.until(lambda: summaries(talk))
    meanwhile()
    hold.release()
    return talk.until(lambda: outcome)[0]


def test_messages_that_arrive_during_a_summary_are_carried_over(talk):
    compact_around(talk, lambda: talk.turn("meanwhile"))
    talk.turn()
    assert b"GIST" in talk.model.bodies[-1] and b"meanwhile" in talk.model.bodies[-1]


def test_a_summary_of_history_that_was_rewound_is_refused_and_still_paid_for(talk):
    problem = compact_around(talk, lambda: talk.ask(m.RewindSession(talk.session, "rewind", 0))).problem
    assert problem.type == "compression_snapshot_stale" and "next message" in problem.hint
    assert talk.turn().usage.output_tokens == 8 and b"GIST" not in talk.model.bodies[-1]


def test_a_stale_expected_revision_starts_no_turn_and_shows_no_internals(talk):
    stale = talk.turn().revision
    talk.turn()
    problem = talk.turn(expected_revision=stale).problem
    assert problem.type == "compression_snapshot_stale" and stale.split(":")[-1] not in str(problem)
    assert talk.stack.state(talk.session).turns == 2


def test_the_model_facing_form_of_a_message_is_part_of_the_revision(talk):
    def digest(name, **form):
        return Talk(talk.stack, name, talk.client, past=[r.User(content="x", **form)]).info.revision.split(":", 1)[1]

    assert digest("plain") == digest("spoken", speaker="Ann") != digest("reworded", sent_as="y")


def test_a_rewind_reaches_back_past_a_summary_and_undoes_neither_count_nor_usage(talk):
    serve(talk)
    revisions = [talk.turn(f"question {n}").revision for n in range(1, 4)]
    talk.ask(m.Compact(talk.session, "compact"))
    assert talk.ask(m.RewindSession(talk.session, "rewind", 1)).revision == revisions[0]
    talk.stack.kill("loop")
    ended = talk.turn("after")
    assert (ended.end.turn, ended.usage.output_tokens, prompts(talk)) == (4, 10, ["question 1", "after"])
    assert [text_of(one) for one in talk.model.requests[-1]["messages"][1:]] == ["question 1", "answer", "after"]
    replay = talk.client.stream(m.Follow(talk.session, "now", cursor=Cursor()))
    assert [event.turn for event in replay if isinstance(event, Said)] == [1, 4]
    assert not verify(talk.stack.home, talk.session)


def test_a_fork_sends_what_its_source_would_and_has_paid_for_nothing(talk):
    talk.model.script(calls("run", {"command": "echo hi"}), says("answer"))
    talk.turn("one", pictures=[m.Picture("image/png", picture())])
    talk.turn("two")
    talk.ask(m.Compact(talk.session, "compact"))
    talk.turn("three", pictures=[m.Picture("image/png", picture(3))])
    info = talk.ask(m.ForkSession(talk.session, "fork", "forked"))
    assert (info.turns, info.meter.usage.input_tokens) == (3, 0) and info.uid != talk.info.uid
    talk.turn("four")
    Talk(talk.stack, "forked", talk.client).turn("four")
    assert talk.model.bodies[-1] == talk.model.bodies[-2] and not verify(talk.stack.home, "forked")


def test_rewind_fork_and_delete_are_refused_during_a_turn(talk):
    talk.model.script(says(Hold()))
    talk.start()
    session = talk.session
    for request in (
        m.RewindSession(session, "k", 0),
        m.ForkSession(session, "k", "f"),
        m.DeleteSession(session, talk.info.uid),
    ):
        with pytest.raises(PerdureError, match="middle of turn 1"):
            talk.ask(request)
    talk.cancel()


def test_a_damaged_checkpoint_is_rebuilt_from_the_segment_before(talk):
    serve(talk)
    talk.turn("one")
    talk.turn("two")
    talk.ask(m.Compact(talk.session, "compact"))
    talk.stack.kill("loop")
    segment = talk.stack.home.session(talk.session) / "1.jsonl"
    segment.write_bytes(segment.read_bytes().replace(b"GIST", b"GUST"))
    ended = talk.turn()
    assert (ended.end.turn, ended.usage.output_tokens) == (3, 8) and b"GIST" in talk.model.bodies[-1]
