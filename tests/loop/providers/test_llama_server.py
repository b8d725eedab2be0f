"""Each format against a real llama-server and a real model."""

import json

import pytest

from perdure.protocol.messages.loop import Picture
from perdure.protocol.session.records import Tool
from perdure.workers.loop.model.interface import AssistantMessage, ToolMessage, UserMessage
from tests.loop.providers.wire import DRAFTS, Ear, attempt, model_at, on_a_loop
from tests.ops.local.fixtures import llama_server, local_model  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("provider", DRAFTS)]

COMMAND = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
RUN = Tool("run", "Run a shell command.", COMMAND)


@pytest.fixture
def connect(request, provider):
    return lambda cap: model_at(request.getfixturevalue("llama_server"), provider=provider, max_output_tokens=cap)


@on_a_loop
async def test_a_reply_streams_stops_at_its_cap_and_is_counted_with_its_cache(connect):
    story = [UserMessage("Tell me a long story.")]
    async with connect(16) as model:
        first, again = await attempt(model, ear := Ear(), story), await attempt(model, messages=story)
    assert len(ear.pieces["text"]) > 1 and (first.stop, first.usage.output) == ("max_tokens", 16)
    assert 0 < again.usage.cache_read <= again.usage.input == first.usage.input


@on_a_loop
async def test_a_call_is_made_and_its_result_accepted(connect):
    messages = [UserMessage("Run the command `uname -s`.")]
    async with connect(64) as model:
        reply = await attempt(model, messages=messages, tools=[RUN])
        assert reply.calls[0].name == "run" and "uname" in json.loads(reply.calls[0].arguments)["command"]
        messages.append(AssistantMessage(reply.text, [ToolMessage(call, "Linux") for call in reply.calls]))
        assert (await attempt(model, messages=messages, tools=[RUN])).usage.input > reply.usage.input


@on_a_loop
async def test_the_window_that_is_served_is_the_one_that_an_overflow_names(connect):
    async with connect(8) as model:
        window = (await model.window()).tokens
        error = await attempt(model, messages=[UserMessage("word " * (window + 100))])
    assert (error.cause, error.limit) == ("overflow", window)


@on_a_loop
async def test_an_image_for_a_text_model_is_known_as_such(connect):
    async with connect(8) as model:
        error = await attempt(model, messages=[UserMessage("What is this?", [Picture("image/png", b"\x89PNG")])])
    assert error.cause == "image"


@on_a_loop
async def test_requests_in_quick_succession_meet_no_stale_connection(connect):
    async with connect(1) as model:
        assert all([(await attempt(model)).usage.output for _ in range(40)])
