"""Whole turns on a real llama-server and a real Ollama."""

import pytest

from perdure.protocol.session import records as r
from tests.ops.local.fixtures import ANSWER_S, OLLAMA_WINDOW, llama_server, local_model, ollama  # noqa: F401
from tests.rig import Talk

pytestmark = pytest.mark.slow

FORMATS = {
    "chat": {"model_api": "chat"},
    "responses": {"model_api": "responses"},
    "messages": {"model_provider": "anthropic"},
}
each_format = pytest.mark.parametrize("format", FORMATS)


class SlowTalk(Talk):
    patience_s = ANSWER_S


@pytest.fixture
def use(stack, request):
    def use(server, format="chat", name="small"):
        stack.set(model_base_url=request.getfixturevalue(server), model_name=name, **FORMATS[format])
        stack.set(model_api_key=None, model_context_tokens=None, model_lean=True, model_max_output_tokens=200)
        stack.set(model_body='{"temperature": 0}')  # in OpenAI's formats, Ollama passes over the model's own

    return use


@each_format
@pytest.mark.parametrize("server", ["llama_server", "ollama"])
def test_a_turn_with_a_call_finishes_through_a_kill_in_its_request_and_one_in_its_command(stack, use, server, format):
    use(server, format)
    (stack.workspace / "job.sh").write_text("echo x >> ran; until [ -e go ]; do sleep 0.05; done; echo 42\n")
    talk = SlowTalk(stack).start("Run the command: sh job.sh")
    talk.until(lambda: talk.records(r.Request))
    stack.kill("loop")
    talk.until((stack.workspace / "ran").exists)
    stack.kill("loop")
    (stack.workspace / "go").touch()
    ended = talk.finish()
    assert (ended.end.stop_reason, len(talk.records(r.Resume))) == ("end_turn", 2) and "42" in ended.text
    assert (stack.workspace / "ran").read_text() == "x\n" and ended.usage.output_tokens
    assert not talk.records(r.Notice) and not talk.records(r.Miss)
    assert talk.turn("What is the capital of France?").end.outcome == "done" and not talk.records(r.Notice)


@each_format
def test_ollama_is_sent_nothing_that_it_would_cut_and_a_cut_behind_a_wrong_window_is_noticed(stack, use, format):
    use("ollama", format)
    prompt = "word " * 2800
    problem = SlowTalk(stack).turn(prompt).end.problem
    assert str(OLLAMA_WINDOW) in problem.message and not stack.records("a", "request")
    stack.cli("down")
    stack.set(model_context_tokens=100_000, model_max_output_tokens=16)
    (talk := SlowTalk(stack, "b")).turn(prompt)
    assert "cut the prompt" in talk.records(r.Notice)[0].text


@each_format
def test_a_model_that_ollama_lacks_is_to_be_pulled(stack, use, format):
    use("ollama", format, "absent")
    hint = SlowTalk(stack).turn().end.problem.hint
    assert "`ollama pull absent`" in hint and "small:latest" in hint


def test_a_model_without_tools_is_named_as_the_cause(stack, use):
    use("ollama", name="bare")
    assert "a model that can call tools" in SlowTalk(stack).turn().end.problem.hint
