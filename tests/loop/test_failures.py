"""What a turn does about a provider that fails, and about its limits."""

import pytest

from perdure.protocol.messages import loop as m
from perdure.protocol.session import records as r
from perdure.protocol.store.reader import Log
from perdure.protocol.views.transcript import transcript
from tests.rig import Hold, ScriptedModel, Talk, calls, fails, says
from tests.rig.pictures import picture

PNG = m.Picture("image/png", picture())
NO_IMAGES = fails(404, "No endpoints found that support image input")
WRONG_KEY = fails(401, "Incorrect API key provided")


@pytest.fixture
def spare():
    server = ScriptedModel()
    yield server
    server.close()


def test_retry_after_is_a_minimum_that_holds_across_a_restart_and_can_be_cancelled(talk):
    talk.model.script(fails(429, "Rate limit reached for m", {"Retry-After": "3600"}))
    (miss,) = talk.start().until(lambda: talk.records(r.Miss))
    assert miss.retry_at - miss.time >= 3600
    talk.stack.kill("loop")
    talk.until(lambda: [turn.doing for turn in talk.ask(m.Survey()).turns] == ["retry"])
    talk.cancel()
    assert (talk.finish().end.outcome, len(talk.model.requests)) == ("cancelled", 1)


def test_retries_are_bounded_and_the_failure_keeps_one_partial(stack, model):
    stack.set(limits_max_retries=2)
    model.script(says("the same", finish=None), says("the same answer", finish=None), says("the", finish=None))
    ended = Talk(stack).turn()
    assert (ended.end.outcome, ended.usage.unreported_rounds) == ("failed", 3)
    _, partial, error = transcript(Log(stack.home, "a").entries())
    assert (partial.content, partial.partial, error.role) == ("the same answer", True, "error")
    assert ended.end.problem.hint in error.content


def test_a_request_that_is_too_large_for_the_rate_limit_is_never_sent_again_unchanged(talk):
    talk.model.script(
        fails(402, "This request requires more credits, or fewer max_tokens. You can only afford 900."), says("ok")
    )
    assert talk.turn().text == "ok"
    assert 0 < talk.model.requests[1].get("max_tokens", talk.model.requests[1].get("max_completion_tokens")) <= 900


def test_a_refused_key_is_read_again_once(stack, model):
    key = stack.root / "key"
    key.write_text("old-key-1111\n")
    stack.set(model_api_key=None, model_api_key_file=key)

    def respond(request):
        key.write_text("new-key-2222\n")
        return says("ok") if model.headers[-1]["Authorization"] == "Bearer new-key-2222" else WRONG_KEY

    model.respond = respond
    assert Talk(stack).turn().text == "ok"
    assert (len(model.bodies), len(set(model.bodies)), len(stack.records("a", "user"))) == (2, 1, 1)


@pytest.mark.parametrize("second", [WRONG_KEY, says("")])
def test_a_second_refusal_or_no_answer_is_one_auth_mismatch(talk, second):
    talk.model.script(says("earlier"), WRONG_KEY, second)
    talk.turn("same")
    ended = talk.turn("same")
    assert (ended.end.problem.type, ended.text, len(talk.model.requests)) == ("auth_mismatch", "", 3)


def test_a_refused_image_is_left_out_from_then_on(talk):
    talk.model.script(NO_IMAGES, says("ok"))
    talk.turn("look", pictures=[PNG])
    talk.stack.kill("loop")
    talk.turn("and this", pictures=[PNG])
    assert [b"data:image" in body for body in talk.model.bodies] == [True, False, False]
    assert "does not support image input" in talk.model.last_text()
    talk.model.script(NO_IMAGES)
    assert talk.turn().end.problem.type == "image_unsupported" and len(talk.model.requests) == 4


def test_a_failing_model_falls_back_for_one_turn_and_each_key_goes_to_its_own_server(stack, model, spare):
    stack.configure(f'[model]\nfallback = ["spare"]\n[models.spare]\nbase_url = "{spare.url}"\nprobe = false\n')
    model.script(calls("run", {"command": "true"}), fails(402, "Insufficient Balance"), says("first"))
    spare.script(says("spare"))
    talk = Talk(stack)
    assert [talk.turn().text, talk.turn().text] == ["spare", "first"]
    assert "Authorization" not in spare.headers[0] and not spare.objections
    assert stack.run("switch", "--model", "spare")["text"] == stack.run("stay")["text"] == "spare"
    assert stack.run("what", "--model", "nowhere", code=1)["error"]["hint"]


def test_rounds_and_repeated_calls_are_limited(stack, model):
    stack.set(limits_max_rounds=5, limits_max_repeats=3)
    model.script(calls("run", {"command": "echo same"}))
    talk = Talk(stack)
    assert (talk.turn().end.problem.type, len(model.requests)) == ("repeated_calls", 3)
    model.script(calls("run", {"command": "echo x >> growing; cat growing"}))  # polling that gets somewhere
    assert (talk.turn().end.stop_reason, len(model.requests)) == ("max_turn_requests", 8)


def test_a_cycle_of_calls_trips_the_breaker(talk):
    talk.model.respond = lambda request: calls("run", {"command": f"echo {len(talk.model.requests) % 2}"})
    assert (talk.turn().end.problem.type, len(talk.model.requests)) == ("repeated_calls", 16)


def test_a_key_from_a_command_is_masked_before_any_request(stack, model):
    stack.set(model_api_key=None, model_api_key_command="echo sk-$((1111 * 1111))-secret")
    model.script(calls("run", {"command": "until [ -e go ]; do sleep 0.01; done; cat go"}), says("ok"))
    talk = Talk(stack).start("it is sk-1234321-secret")
    talk.until(lambda: talk.records(r.Dispatch))
    stack.kill("loop")
    (stack.root / "go").write_text("sk-1234321-secret")
    (stack.root / "go").rename(stack.workspace / "go")
    talk.finish()
    assert "masked" in model.last_text() and b"1234321" not in model.bodies[-1]


def test_a_sessions_budget_holds_across_a_restart_and_counts_unreported_rounds(stack, model):
    stack.set(limits_session_tokens=20_000)
    model.script(says("ok", usage=None))
    talk = Talk(stack)
    assert talk.turn("word " * 9000).end.outcome == "done"
    stack.kill("all")
    problem = talk.turn().end.problem
    assert (problem.type, len(model.requests)) == ("budget_exceeded", 1) and "limits.session_tokens" in problem.hint
    assert Talk(stack, "b").turn("word " * 12_000).end.outcome == "done"
    assert 0 < model.requests[-1]["max_tokens"] < 5000


def test_a_days_budget_holds_across_sessions_restarts_and_deletions(stack, model):
    stack.set(limits_day_usd=2.5, model_input_usd=1, model_output_usd=10**5)
    model.script(says("ok", usage=(0, 10, 10)))
    first, second = Talk(stack, "first"), Talk(stack, "second")
    assert first.turn().usage.cost_usd == second.turn().usage.cost_usd == 1.0
    first.ask(m.DeleteSession("first", first.info.uid))
    stack.kill("loop")
    third = Talk(stack, "third")
    assert third.turn().end.outcome == "done"
    assert third.turn().end.problem.type == "budget_exceeded"


def test_a_limit_in_dollars_refuses_a_model_of_unknown_price(stack, model):
    stack.set(limits_session_usd=1)
    assert Talk(stack).turn().end.problem.type == "unknown_price"
    assert not model.requests


def test_turns_past_the_limit_are_refused_and_not_logged(stack, model):
    stack.set(limits_max_turns=1)
    model.script(says(Hold()))
    Talk(stack).start()
    assert Talk(stack, "b").turn().problem.type == "overloaded"
    assert stack.state("b").turns == 0


def test_a_server_that_cuts_the_prompt_in_silence_is_pointed_out(talk):
    talk.model.script(says("ok", usage=(2050, 1, 2051)))
    talk.turn("word " * 6400)
    assert "model.context_tokens" in talk.records(r.Notice)[0].text
