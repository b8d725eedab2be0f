"""`run --schema` and `run --events`, for programs."""

import json
import os
import signal

import psutil
import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.session.output import json_in, schema_text
from tests.rig import Hold, calls, says, text_of, wait_for

VERDICT = {"type": "object", "properties": {"broken": {"type": "boolean"}}, "required": ["broken"]}
DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}}


def saved(stack, schema=VERDICT, encoding="utf-8"):
    (path := stack.root / "schema.json").write_text(json.dumps(schema, indent=2), encoding, newline="\r\n")
    return path


def test_an_answer_that_does_not_fit_is_repaired_in_the_same_turn(stack, model):
    misfits = says("It looks fine."), says('{"broken": "no"}')
    model.script(
        calls("run", {"command": "true"}),
        *misfits,
        says('Here it is:\n```json\n{"broken": false}\n```'),
        says("Glad to help."),
    )
    result = stack.run("Is it broken?", "--schema", saved(stack, encoding="utf-16"))
    assert (result["turn"], result["output"], result["turn_usage"]["total_tokens"]) == (1, {"broken": False}, 60)
    first, _, second, third = ([text_of(one) for one in request["messages"]] for request in model.requests)
    assert '"required":["broken"]' in first[0] and first[-1] == "Is it broken?"
    assert "It looks fine." in second[-1] and "not JSON" in second[-1]
    assert "$.broken: 'no' is not of type 'boolean'" in third[-1]

    assert "output" not in stack.run("Thanks.")
    assert "answering in JSON no longer holds" in json.dumps(model.requests[-1])


def test_stdout_has_only_the_json_that_was_accepted(stack, model):
    model.script(calls("run", {"command": "true"}, "Let me look."), says("Fine."), says("[1, 99999999999999999999]"))
    done = stack.cli("run", "-s", "a", "--schema", '{"type": "array"}', "Count.")
    assert done.stdout == "[1,99999999999999999999]\n" == stack.cli("attach", "a").stdout
    assert "does not fit the schema" in done.stderr


def test_a_turn_fails_after_three_answers_that_do_not_fit(stack, model):
    model.script(*[says("{}")] * 3)
    result = stack.run("Is it broken?", "--schema", saved(stack), code=1)
    assert result["error"]["type"] == "invalid_output" and "'broken' is a required" in result["error"]["message"]
    assert "output" not in result and len(model.requests) == 3


def test_repairs_stay_bounded_and_the_schema_holds_through_a_kill(stack, model):
    hold = Hold()
    model.script(says("no"), says("no"), says(hold, "no"), says("no"), says('{"broken": true}'))
    child = stack.start("Is it broken?", "--schema", saved(stack))
    hold.wait_until_reached()
    stack.kill("loop")
    assert stack.result(child, code=1)["error"]["type"] == "invalid_output" and len(model.requests) == 4


def test_a_pattern_that_never_ends_holds_up_no_other_turn_and_can_be_cancelled(stack, model):
    model.script(says(json.dumps("a" * 60 + "!")), says("Hello."))
    child = stack.start("Go.", "--schema", saved(stack, {"type": "string", "pattern": "^(a+)+$"}))
    wait_for(lambda: stack.running("list_faults"), "the check")
    assert stack.run("Hello?", session="b")["text"] == "Hello."
    stack.cli("cancel", "a")
    result = stack.result(child, code=1)
    assert (result["stop_reason"], result["usage"]["total_tokens"]) == ("cancelled", 15)
    wait_for(lambda: not stack.running("list_faults"), "its end")


def test_a_check_that_a_killed_loop_leaves_behind_is_not_logged_as_a_crash(stack, model):
    """The answer is more than a pipe holds, and the supervisor is too late to end the checker that gets half of it."""
    stack.set(supervisor_hang_s=3600)
    stack.before_each_process(
        "import signal, sys\nif 'list_faults' in sys.argv[0]: signal.raise_signal(signal.SIGSTOP)"
    )
    answer = "a" * 300_000
    model.script(*[says(json.dumps(answer))] * 2)
    child = stack.start("Go.", "--schema", '{"type": "string"}')

    def stopped_checker():
        return next((one for one in stack.running("list_faults") if one.status() == psutil.STATUS_STOPPED), None)

    checker = wait_for(stopped_checker, "the check")
    pids = stack.pids()
    os.kill(pids["supervisor"], signal.SIGSTOP)
    os.kill(pids["loop"], signal.SIGKILL)
    checker.resume()
    wait_for(lambda: not stack.running("list_faults"), "its end")
    os.kill(pids["supervisor"], signal.SIGCONT)
    wait_for(stopped_checker, "the second check").resume()
    assert stack.result(child)["output"] == answer
    assert "Traceback" not in stack.process_log()


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"type": "objekt"}', "not valid at $.type"), ("{type: 1}", "not JSON"), (None, "No such file")],
)
def test_a_bad_schema_is_refused_before_anything_starts(stack, model, text, words):
    path = stack.root / "schema.json"
    if text:
        path.write_text(text)
    error = stack.run("Go.", "--schema", path, code=1)["error"]
    assert error["type"] == "invalid_schema" and words in error["message"]
    assert not model.requests and not stack.home.sessions.exists()


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ([], "not a JSON object"),
        ({"required": "name"}, "$.required"),
        ({"broken": False}, "would allow anything"),
        ({"name": "verdict", "schema": VERDICT}, "would allow anything"),
        ({"pattern": "("}, "$.pattern"),
        ({"items": {"$ref": "#/$defs/gone"}}, "not a part of it"),
        ({"items": {"$ref": "https://example.com/schema.json"}}, "not a part of it"),
        ({"$ref": "#"}, "without end"),
        ({"properties": {"a": {"anyOf": [{"$ref": "#/properties/a"}]}}}, "without end"),
        ({"type": "array", "items": {"$ref": "#/type"}}, "no schema"),
        ({"$schema": 7}, "$schema"),
        ({"maximum": float("nan")}, "cannot be written as JSON"),
        ({"enum": {1, 2}}, "cannot be written as JSON"),
        ({"description": "x" * 70_000}, "is over"),
    ],
)
def test_a_schema_that_cannot_check_anything_says_why(schema, words):
    with pytest.raises(PerdureError) as caught:
        schema_text(schema)
    assert words in caught.value.problem.message


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"$defs": {"tree": {"items": {"$ref": "#/$defs/tree"}}}, "$ref": "#/$defs/tree"},
        {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 0, "exclusiveMinimum": True},
        {"properties": {"$ref": {"type": "string"}}},
        {"items": {"$ref": "#/components/Pet"}, "components": {"Pet": {"type": "string"}}},
        {"allOf": [{"$ref": "#/$defs/0"}], "$defs": DOUBLING},
    ],
)
def test_a_sound_schema_is_kept_as_it_is(schema):
    assert json.loads(schema_text(schema)) == schema


@pytest.mark.parametrize("answer", ["NaN", "1e999", "[" * 10_000, "```\n1\n```\n```\n2\n```", '{"a": 1} and more', ""])
def test_what_is_not_plainly_one_value_is_no_output(answer):
    with pytest.raises(ValueError):
        json_in(answer)


def test_events_are_lines_of_json_each_once_through_a_kill(stack, model):
    hold = Hold()
    model.script(calls("run", {"command": "echo hi"}), says('{"broken"', hold), says('{"broken"', ": false}"))
    child = stack.spawn("run", "-s", "a", "--events", "--schema", saved(stack), "Go.")
    hold.wait_until_reached()
    stack.kill("loop")
    events = [json.loads(line) for line in stack.finish(child).stdout.splitlines()]
    kinds = [event["kind"] for event in events]
    assert [kind for kind in kinds if kind in ("user", "dispatch", "result", "end")] == [
        "user",
        "dispatch",
        "result",
        "end",
    ]
    assert "".join(event["text"] for event in events if event["kind"] == "text") == '{"broken": false}'
    assert events[kinds.index("dispatch")]["call"]["name"] == "run"
    assert events[-1]["result"] == stack.json("attach", "a") and events[-1]["result"]["output"] == {"broken": False}
    assert json.loads(stack.cli("attach", "a", "--events").stdout.splitlines()[-1]) == events[-1]


@pytest.mark.parametrize("command", [("run", "-s", "a", "--resume", "Go."), ("attach", "a")])
def test_an_error_before_the_turn_is_an_event_too(stack, command):
    (line,) = stack.cli(*command, "--events", code=1).stdout.splitlines()
    assert (json.loads(line)["kind"], json.loads(line)["error"]["type"]) == ("error", "no_such_session")
