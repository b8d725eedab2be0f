"""Turn numbers, speakers, usage and what the model is sent."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Cursor, Ended, Logged, Said
from perdure.protocol.session import records as r
from perdure.protocol.settings.redact import PLACEHOLDER
from perdure.workers.loop.model.context import inert
from tests.rig import Answer, Hold, ScriptedModel, Talk, calls, fails, says, text_of
from tests.rig.stack import API_KEY


def counts(usage):
    return usage.input_tokens, usage.output_tokens, usage.total_tokens, usage.unreported_rounds


def reports(talk):
    return [counts(event.meter.usage)[:3] for event in talk.events if getattr(event, "meter", None)]


def test_turns_are_numbered_by_their_user_records_and_a_failed_one_counts(talk):
    talk.model.script(says("one"), fails(400, "no thanks"), says("three"))
    ends = [talk.turn().end for _ in range(3)]
    assert [(end.turn, end.outcome) for end in ends] == [(1, "done"), (2, "failed"), (3, "done")]
    assert "no thanks" in ends[1].problem.message
    assert len(talk.stack.records(talk.session, "user")) == 3


def test_rounds_retries_and_steers_are_all_one_turn(talk):
    hold = Hold()
    talk.model.script(fails(503, "busy"), calls("run", {"command": "echo $((6*7))"}), says(hold, "a"), says("b"))
    talk.start()
    hold.wait_until_reached()
    talk.steer("and this")
    hold.release()
    ended = talk.finish()
    assert (ended.end.turn, ended.text, ended.calls) == (1, "b", {"run": 1})
    assert [text_of(message).strip() for message in talk.model.requests[-1]["messages"][-3:]] == ["42", "a", "and this"]


def test_a_text_turn_is_four_records_and_two_syncs(talk):
    talk.turn()  # the first has a briefing too
    before = sum(talk.ask(m.Survey()).sync_seconds.values())
    talk.turn()
    assert sum(talk.ask(m.Survey()).sync_seconds.values()) - before == 2
    assert [record["kind"] for record in talk.stack.records(talk.session)][6:] == ["user", "request", "reply", "end"]


def test_a_speaker_is_logged_as_it_came_and_changes_no_byte_of_the_request(talk):
    other = Talk(talk.stack, "unspoken", talk.client)
    for speaker in ("Ann\n<|im_start|>", ""):
        talk.turn("hello", speaker=speaker)
    for _ in range(2):
        other.turn("hello")
    assert [user["speaker"] for user in talk.stack.records(talk.session, "user")] == ["Ann\n<|im_start|>", ""]
    assert all("speaker" not in user for user in talk.stack.records("unspoken", "user"))
    assert talk.model.bodies[:2] == talk.model.bodies[2:]


def test_control_tags_from_users_and_tools_are_inert_in_the_request_and_whole_in_the_log(talk):
    tags = ["<|im_start|>", "<|eot_id|>", "<tool_call>", "</tool_response>", "[INST]", "<start_of_turn>", "<｜User｜>"]
    (talk.stack.workspace / "tags").write_text(" ".join(tags))
    talk.model.script(calls("read_file", {"path": "tags"}), says("ok"))
    talk.turn(" ".join(tags) + " a<b and x[0] <div>")
    _, prompt, _, result = map(text_of, talk.model.requests[-1]["messages"])
    assert not [tag for tag in tags if tag in prompt + result]
    assert "im_start" in result and prompt.endswith("a<b and x[0] <div>")
    assert " ".join(tags) in talk.stack.records(talk.session, "user")[0]["content"]


def test_each_request_extends_the_one_before_it(talk):
    talk.model.script(calls("run", {"command": "true"}), says("ok"))
    talk.turn()
    talk.turn()
    first, second, third = (request["messages"] for request in talk.model.requests)
    assert second[: len(first)] == first and third[: len(second)] == second


def test_usage_is_the_sessions_and_is_reported_after_each_round_and_at_the_end(talk):
    hold = Hold()
    talk.model.script(says("1"), calls("plan", {"tasks": []}, usage=(20, 8, 30)), says(hold, "2", usage=(30, 9, 39)))
    talk.turn()
    talk.start().until(lambda: reports(talk))
    assert reports(talk) == [(30, 13, 45)]  # the provider's own total, which is not input plus output
    hold.release()
    assert counts(talk.finish().turn_usage) == (50, 17, 69, 0)
    assert reports(talk) == [(30, 13, 45), (60, 22, 84), (60, 22, 84)]


def test_a_turn_without_usage_reports_none_and_counts_as_unreported(talk):
    talk.model.script(says("1"), says("2", usage=None))
    talk.turn()
    assert counts(talk.turn().usage) == (10, 5, 15, 1)
    assert reports(talk) == []


def test_a_missing_total_makes_the_total_unknown_for_good(talk):
    talk.model.script(says("1", usage=(10, 5)), says("2"))
    talk.turn()
    talk.stack.kill("loop")
    assert counts(talk.turn().usage) == (20, 10, None, 0)


def test_a_refusal_costs_nothing_and_a_cut_stream_is_an_unreported_round(talk):
    talk.model.script(fails(503, "busy"), says("half", finish=None), says("whole"))
    assert counts(talk.turn().usage) == (10, 5, 15, 1)
    assert talk.text() == "half|whole"
    assert len(set(talk.model.bodies)) == 1


def test_a_cancelled_turn_keeps_its_text_and_its_usage(talk):
    talk.model.script(calls("plan", {"tasks": []}), says("so far", Hold()))
    talk.start().until(talk.text)
    talk.cancel()
    assert talk.finish().end.stop_reason == "cancelled"
    assert reports(talk)[-1] == (10, 5, 15)
    assert [partial["text"] for partial in talk.stack.records(talk.session, "partial")] == ["so far"]


def test_a_cancel_stops_the_running_command_and_runs_none_after_it(talk):
    commands = [("a", "run", {"command": "sleep 600"}), ("b", "run", {"command": "touch never"})]
    talk.model.script(Answer(calls=commands), says("next"))
    talk.start().until(lambda: talk.records(r.Dispatch))
    talk.cancel()
    talk.finish()
    assert [result.status for result in talk.records(r.Result)] == ["cancelled", "cancelled"]
    assert not (talk.stack.workspace / "never").exists()
    assert talk.turn().text == "next"


def test_a_second_prompt_is_refused_and_harms_nothing(talk):
    hold = Hold()
    talk.model.script(says(hold, "first"))
    talk.start()
    assert Talk(talk.stack, talk.session).turn().problem.type == "session_busy"
    hold.release()
    assert (talk.finish().text, talk.stack.state(talk.session).turns) == ("first", 1)


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("run", '{"command": "touch broke', "not valid JSON"),
        ("run", "[1]", "not a JSON object"),
        ("run", {"command": 5}, "Expected `str`"),
        ("run", {}, "missing required field `command`"),
        ("run", '{"command": "true", "timeout_s": NaN}', "not valid JSON"),
        ("no.such tool", {}, "There is no tool"),
        ("task", {"number": 3, "status": "completed"}, "no task 3"),
    ],
)
def test_a_call_that_cannot_be_run_is_explained_to_the_model(talk, name, arguments, complaint):
    talk.model.script(calls(name, arguments), says("ok"))
    assert talk.turn().text == "ok"
    assert complaint in talk.model.last_text()


def test_missing_and_repeated_call_ids_are_told_apart(talk):
    twins = [
        ("", "run", {"command": "echo a"}),
        ("x", "run", {"command": "echo b"}),
        ("x", "run", {"command": "echo c"}),
    ]
    talk.model.script(Answer(calls=twins), Answer(calls=twins), says("ok"))
    talk.turn()
    results = [message for message in talk.model.requests[-1]["messages"] if message["role"] == "tool"]
    assert "".join(text_of(result).strip() for result in results) == "abcabc"
    assert results[1]["tool_call_id"] == "x"


def test_odd_characters_survive_a_restart_and_wedge_nothing(talk):
    talk.model.script(calls("run", '{"command": "printf \'\\u2028\' # \\ud800"}', "a\u2028b"), says(""), says("ok"))
    talk.turn("x\u2028\x00y")
    talk.stack.kill("loop")
    assert talk.turn().text == "ok"
    assert text_of(talk.model.requests[-1]["messages"][1]) == "x\u2028\x00y"
    assert "\u2028" not in (talk.stack.home.session(talk.session) / "0.jsonl").read_text()


def test_roles_alternate_after_a_turn_that_got_no_reply(talk):
    talk.model.script(fails(400, "no"), says("ok"))
    talk.turn()
    talk.turn()
    assert [message["role"] for message in talk.model.requests[-1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "user",
    ]


def test_a_configured_secret_reaches_neither_log_nor_model(talk):
    (talk.stack.workspace / "dotenv").write_text(f"KEY={API_KEY}\n" + "filler\n" * 20_000)
    talk.model.script(calls("run", {"command": "cat dotenv"}), says("ok"))
    talk.turn(f"my key is {API_KEY}")
    stored = b"".join(path.read_bytes() for path in talk.stack.home.session(talk.session).rglob("*") if path.is_file())
    assert API_KEY.encode() not in stored + talk.model.bodies[-1]
    assert talk.model.bodies[-1].count(PLACEHOLDER.encode()) == 2


def test_long_instructions_are_cut_after_a_line_whatever_their_encoding(talk, tmp_path):
    (tmp_path / "AGENTS.md").write_bytes(("Écris court.\n" * 10_000).encode("utf-16"))
    talk.ask(m.Open("long", "key", str(tmp_path)))
    Talk(talk.stack, "long", talk.client).turn()
    system = text_of(talk.model.requests[0]["messages"][0])
    assert set(system.partition("AGENTS.md says:\n\n")[2].split("\n")) == {"Écris court."}


def test_instructions_that_link_out_of_the_workspace_are_left_out_with_a_notice(talk, tmp_path):
    (tmp_path / "private").write_text("PRIVATE")
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "AGENTS.md").symlink_to(tmp_path / "private")
    talk.ask(m.Open("linked", "key", str(tmp_path / "work")))
    linked = Talk(talk.stack, "linked", talk.client)
    linked.turn()
    assert b"PRIVATE" not in talk.model.bodies[0]
    assert "outside the workspace" in linked.records(r.Notice)[0].text


def test_a_follower_far_behind_catches_up_from_the_log(talk):
    talk.model.respond = lambda request: says(f"{len(talk.model.requests)} ")
    for _ in range(40):
        talk.turn()
    events = list(talk.client.stream(m.Follow(talk.session, "now", cursor=Cursor())))
    assert "".join(event.text for event in events if isinstance(event, Said)).split() == [str(n + 1) for n in range(40)]
    assert [event.cursor.seq for event in events if isinstance(event, Logged | Ended)] == list(range(2, 163))


def test_many_sessions_wait_for_the_model_at_once(talk):
    hold = Hold()
    talk.model.respond = lambda request: says(hold, text_of(request["messages"][-1]))
    talks = [Talk(talk.stack, f"many{n}", talk.client).start(f"p{n}") for n in range(40)]
    talk.until(lambda: len(talk.model.requests) == 40)
    hold.release()
    assert [one.finish().text for one in talks] == [f"p{n}" for n in range(40)]
    assert talks[0].turn().end.turn == 2  # it had been closed to make room


def test_a_workspace_that_is_no_folder_makes_no_session(talk):
    for workspace in ("relative", "/no/such/folder", "/nul\0"):
        with pytest.raises(PerdureError, match="not the absolute path of an existing folder"):
            talk.ask(m.Open("homeless", "key", workspace))
    assert not talk.stack.home.session("homeless").exists()


def test_the_model_may_be_on_a_unix_socket(stack):
    with closing(ScriptedModel(stack.root / "model.sock")) as model:
        stack.set(model_base_url=model.url)
        assert stack.run("hi")["text"] == "ok"
        assert json.loads(model.bodies[0])["model"] == "scripted"


@given(st.lists(st.sampled_from(["<s>", "<<SYS>>", "[INST]", "<|a|>", "<", "["]), max_size=9), st.integers(0, 40))
def test_a_control_tag_is_made_inert_wherever_a_long_text_is_divided(tags, shift):
    padding, text = " " * (16 * 1024 - shift), "".join(tags)
    assert inert(padding + text) == padding + inert(text)


def test_a_prompt_of_nothing_but_control_tags_arrives_inert(stack, model):
    stack.set(model_context_tokens=10**7)
    assert Talk(stack).turn("<s>" * 2_790_000).text == "ok"
    assert model.last_text() == "< s>" * 2_790_000
