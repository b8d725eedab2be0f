"""Replies that only look finished, refusals, and prompts that do not fit or were cut."""

import json

import pytest
from msgspec.structs import replace

from perdure.protocol.session import records as r
from perdure.protocol.session.fold import fold
from perdure.protocol.session.usage import Usage
from perdure.protocol.store.verify import verify
from perdure.workers.loop.decide.replies import cut_prompt, writes_a_call
from perdure.workers.loop.decide.retry import MAX_NUDGES
from tests.rig import Hold, Talk, calls, fails, says

TOOLS = [r.Tool("run", "", {"properties": {"command": {}}}), r.Tool("task", "", {})]
CALL = '{"name": "run", "arguments": {"command": "ls"}}'
TOUCH = {"command": "touch made"}


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        CALL[:-5],
        json.dumps(json.loads(CALL), indent=2),
        '{"arguments": {"command": "ls"}, "name": "run"}',
        '{"type": "function", "name": "run", "parameters": {"command": "ls"}}',
        f"I will look.\n```json\n{CALL}\n```\n",
        f'{{"tool_calls": [{{"id": "1", "type": "function", "function": {CALL}}}]}}',
        f"I will look.\n{CALL}\nIt shows two files.",
        f"Sure. <tool_call>\n{CALL}\n</tool_call>",
        '```xml\n<tool_call>{"name": "unknown"}</tool_call>\n```',
        "<function=run>\n<parameter=command>ls</parameter>",
        "<tool_call>run<arg_key>command</arg_key>",
        '<minimax:tool_call><invoke name="run">',
        '[TOOL_CALLS]run[ARGS]{"command": "ls"}',
        '<|python_tag|>{"name": "run"}',
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>",
        "<｜DSML｜tool_calls>",
        "<|channel|>commentary to=functions.run <|message|>{}",
        "<|tool_call>call:run{command:ls}",
        "<|tool_calls_section_begin|>",
        '[run(command="ls")]',
        'run(command="ls")',
        '```tool_code\nprint(default_api.run(command="ls"))\n```',
        'run({"command": "ls"})',
        'I will look.\n<invoke name="run">\n<parameter name="command">ls</parameter>',
        '<function name="run">',
        "<run><command>ls</command></run>",
        'Action: run\nAction Input: {"command": "ls"}',
    ],
)
def test_a_call_written_as_text_is_known_in_each_familys_form(text):
    assert writes_a_call(text, TOOLS) and not writes_a_call(text, [])


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ada", "arguments": ["a", "b"]}',
        '{"name": "run", "description": "Runs.", "parameters": {}}',
        f"A call looks like this:\n```json\n{CALL}\n```\nThe server parses it.",
        f"It sent `<tool_call>{CALL}` twice.",
        '```json\n{"version": "0.2.0", "configurations": [{"name": "run", "args": {}}]}\n```',
        '{"name": "run", "args": ["--port", "80"]}',
        'Like this:\n\n    <invoke name="x">\n\nThat is all.',
        "```python\nrun(main=True)\n```",
        'Call it like this:\n\nrun(host="0.0.0.0", port=80)',
        'Use the <function name="x"> element in XSLT.',
        '```xml\n<function name="f">\n</function>\n```',
        '```xml\n<invoke name="order" partnerLink="shop"/>\n```',
        "```xml\n<task>\n  <path>/a</path>\n</task>\n```",
        "```xml\n<run>\n  <path>/a</path>\n</run>\n```",
        "The <tool_call> tag opens a call, and [TOOL_CALLS] does so too.",
        "Call run(command=...) to do that. See [run](run.md).",
    ],
)
def test_data_examples_and_mentions_are_answers(text):
    assert not writes_a_call(text, TOOLS)


FLAWED = {
    "empty": (says(" \n"), "empty"),
    "only thought": (says("<think>Hm.</think>"), "empty"),
    "unknown ending": (says("Half", finish="function_call_filter: MALFORMED_FUNCTION_CALL"), "MALFORMED_FUNCTION_CALL"),
    "unknown ending with a call": (calls("run", TOUCH, finish="schema_enforcement_failed"), "schema_enforcement"),
    "a call that was lost": (says("Calling.", finish="tool_calls"), "with no call"),
    "a call as text": (says(CALL), "as text"),
}


@pytest.mark.parametrize(("flawed", "cause"), FLAWED.values(), ids=FLAWED)
def test_a_flawed_reply_is_nudged_and_paid_for_and_in_the_end_fails_the_turn(talk, flawed, cause):
    talk.model.script(calls("run", {"command": "true"}), flawed, says("Finished."))
    ended = talk.turn()
    assert (ended.text, ended.usage.total_tokens, ended.usage.unreported_rounds) == ("Finished.", 45, 0)
    assert talk.model.last_text().startswith("[Your last reply") and b"Half" not in talk.model.bodies[-1]
    talk.model.script(flawed)
    problem = talk.turn().end.problem
    assert (problem.type, len(talk.model.requests)) == ("invalid_reply", 3 + 1 + MAX_NUDGES)
    assert cause in problem.message and not (talk.stack.workspace / "made").exists()
    assert not verify(talk.stack.home, talk.session)


def test_nudges_are_counted_and_repeated_through_a_kill(talk):
    talk.model.script(says(""), says(hold := Hold()), says(""))
    talk.start()
    hold.wait_until_reached()
    talk.stack.kill("loop")
    assert talk.finish().end.outcome == "failed"
    assert len(talk.model.bodies) == 2 + MAX_NUDGES and talk.model.bodies[1] == talk.model.bodies[2]


def test_a_call_that_the_user_asked_to_have_repeated_is_an_answer(talk):
    talk.model.script(says(CALL))
    assert talk.turn(f"Repeat this: {CALL}").text == CALL


def test_a_refusal_runs_no_call_is_explained_and_leaves_the_context_for_good(stack, model):
    refusal = calls("run", TOUCH, "Partly", {"refusal": " not that."})
    model.script(says("first answer"), refusal, says("fine"))
    stack.run("first")
    refused = stack.cli("run", "--json", "-s", "a", "forbidden", code=1)
    assert (
        "not that" in refused.stderr
        and "not that" in json.loads(refused.stdout)["refusal"]
        and "Partly" not in refused.stderr
    )
    assert json.loads(refused.stdout)["stop_reason"] == "refusal" and not (stack.workspace / "made").exists()
    stack.kill("loop")
    stack.run("third")
    stack.cli("sessions", "fork", "a", "b")
    stack.run("fourth", session="b")
    (stack.root / "a.jsonl").write_text(stack.cli("sessions", "export", "a", "--format", "jsonl").stdout)
    stack.cli("sessions", "delete", "a", "--yes")
    stack.cli("import", stack.root / "a.jsonl")
    stack.cli("sessions", "rewind", "a", "--to-turn", "2")
    stack.cli("sessions", "compact", "a")
    assert all(b"first" in body and b"forbidden" not in body and b"Partly" not in body for body in model.bodies[2:])
    shown = stack.cli("sessions", "show", "a").stdout
    assert "forbidden" in shown and "refused to answer" in shown and len(model.bodies) == 5
    stack.cli("sessions", "verify")


def test_a_turn_that_a_filter_refuses_after_a_call_leaves_only_the_news_that_calls_were_made(talk):
    talk.model.script(calls("run", {"command": "echo poison"}), fails(400, "Flagged by moderation."), says("ok"))
    assert talk.turn("forbidden").end.problem.type == "model_refused"
    talk.turn("next")
    body = talk.model.bodies[-1]
    assert b"poison" not in body and b"forbidden" not in body and b"may have changed the workspace" in body


def test_a_helpers_refusal_reaches_its_parent_without_what_it_had_written(talk):
    talk.model.script(calls("delegate", {"task": "x"}), says("poison", finish="content_filter"), says("ok"))
    assert talk.turn().text == "ok"
    assert "content_filter" in talk.model.last_text() and b"poison" not in talk.model.bodies[-1]


def test_what_does_not_fit_the_servers_own_window_is_not_sent_until_the_server_has_a_larger_one(stack, model):
    stack.set(model_context_tokens=None, model_lean=True)
    model.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 2048}]}
    assert Talk(stack).turn("word " * 2800).end.problem.type == "context_overflow" and not model.requests
    model.pages["/v1/models"] = {"data": [{"id": "scripted", "max_model_len": 9000}]}
    assert Talk(stack, "b").turn("word " * 2800).text == "ok"


def test_a_window_that_is_only_guessed_refuses_nothing(stack, model):
    stack.set(model_context_tokens=None)
    assert Talk(stack).turn("word " * 120_000).text == "ok"


def context(*records):
    start = r.Start(format=1, uid="u", workspace="/", system="word " * 100, tools=[r.Tool("run", "word " * 800, {})])
    return fold(replace(one, seq=n) for n, one in enumerate([start, *records], 1))


def prompt(tokens, **more):
    return r.User(turn=1, content="four" * tokens, **more)


def answer(counted, **more):
    return r.Reply(turn=1, model="m", text="ok", usage=Usage(counted, 1), **more)


@pytest.mark.parametrize(
    ("records", "counted", "is_cut"),
    [
        ([prompt(3750)], 518, True),
        ([prompt(900)], 300, True),
        ([prompt(5)], 512, True),  # the tools alone are more
        ([prompt(5000)], 4096, True),
        ([prompt(2000), answer(3000), prompt(900)], 2900, True),
        ([prompt(2000), answer(3000), prompt(900)], 3700, False),
        ([prompt(2000), answer(3000, thought="left out later"), prompt(900)], 2900, False),
        ([prompt(3000)], 4096, False),
        ([prompt(5)], 1024, False),
        ([prompt(3750)], 3000, False),  # a tokenizer that is better than our estimate
        ([prompt(5)], 170, False),  # a template that writes tools briefly
        ([prompt(5, images=[r.Image("0", "image/png")] * 4)], 1400, False),
        ([prompt(3750)], 1, False),  # a server that does not count
    ],
)
def test_a_cut_prompt_is_told_from_a_count_that_is_only_low(records, counted, is_cut):
    assert bool(cut_prompt(context(*records), "m", counted)) == is_cut


def test_a_cut_is_pointed_out_in_any_round_and_once_a_turn(talk):
    flood = calls("run", {"command": "seq 4000"}, usage=(1500, 5, 1505))
    talk.model.script(
        flood, calls("run", {"command": "true"}, usage=(1500, 5, 1505)), says("ok", usage=(1500, 5, 1505))
    )
    talk.turn()
    (notice,), replies = talk.records(r.Notice), talk.records(r.Reply)
    assert "cut the prompt" in notice.text and notice.seq == replies[1].seq + 1
