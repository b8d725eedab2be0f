"""What each format sends, and what it returns to the server that issued it."""

import json

import msgspec
import pytest

from perdure.protocol import settings
from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.loop import Picture
from perdure.protocol.records import Call, Tool
from perdure.workers.loop.model import AssistantMessage, ToolMessage, UserMessage
from perdure.workers.loop.providers import Providers
from tests.providers.wire import (
    DONE,
    attempt,
    configured,
    delta,
    http,
    message_events,
    model_at,
    ok,
    on_a_loop,
    read,
    serving,
    sse,
)

HI = UserMessage("hi")
PNG = Picture("image/png", b"png")
RUN = Tool("run", "Run it.", {"type": "object", "properties": {}})
MARK = {"cache_control": {"type": "ephemeral"}}
THINKING = {"type": "thinking", "thinking": "let me see", "signature": "c2ln"}
USE = {"type": "tool_use", "id": "x", "name": "run", "input": {"a": 1}}


def request(*messages, url="http://here/v1", cap=0, **fields):
    """Only encoded: nothing is sent to `url`."""
    model = configured(url, **fields).get("")
    return json.loads(model.body("system", [RUN], [model.encode(message) for message in messages], cap))


def result(id="x", name="run", **fields):
    return ToolMessage(Call(id, name, "{}"), "done", **fields)


def replayed(reply):
    """As the loop hands it back after a trip through the log."""
    reply = msgspec.json.decode(msgspec.json.encode(reply), type=type(reply))
    return AssistantMessage(
        reply.text, [ToolMessage(call, "done") for call in reply.calls], reply.thought, reply.opaque
    )


def from_claude(*blocks, origin="here"):
    return replayed(read(sse(*message_events(*blocks)), provider="anthropic", origin=origin))


def test_a_chat_request_asks_for_usage_and_sends_text_as_a_string():
    assert request(HI) == {
        "model": "m",
        "stream": True,
        "stream_options": {"include_usage": True},
        "tools": [{"type": "function", "function": msgspec.to_builtins(RUN)}],
        "messages": [{"role": "system", "content": "system"}, {"role": "user", "content": "hi"}],
    }


def test_the_lower_output_cap_is_sent_under_the_name_that_the_server_takes():
    assert request(HI, cap=50, max_output_tokens=90)["max_tokens"] == 50
    assert request(HI, url="https://api.openai.com/v1", cap=99, max_output_tokens=90)["max_completion_tokens"] == 90


def test_a_tools_image_follows_all_the_results_as_a_data_url():
    messages = request(HI, AssistantMessage("", [result("x", pictures=[PNG]), result("y")]))["messages"]
    assert [message["role"] for message in messages[2:]] == ["assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning"])
def test_reasoning_and_signatures_go_back_to_their_origin_only(name):
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    call = {"id": "x", "function": {"name": "run", "arguments": "{}"}, **signature}
    reply = replayed(read(sse(delta(**{name: "h"}), delta(**{name: "m"}), delta(tool_calls=[call]), DONE)))
    sent = request(HI, reply)["messages"][2]
    assert (sent[name], sent["tool_calls"]) == ("hm", [call | {"type": "function"}])
    for elsewhere in (request(HI, reply, url="http://there/v1"), request(HI, reply, provider="anthropic")):
        assert "hm" not in json.dumps(elsewhere) and "c2ln" not in json.dumps(elsewhere)


def test_openrouters_pieces_of_signed_reasoning_go_back_whole():
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "zz"}
    pieces = [text | {"text": "h"}, text | {"text": "m"}, text | {"signature": "c2ln"}, sealed]
    reply = replayed(read(sse(*(delta(reasoning_details=[piece]) for piece in pieces), delta(content="a"), DONE)))
    assert request(HI, reply)["messages"][2]["reasoning_details"] == [
        text | {"text": "hm", "signature": "c2ln"},
        sealed,
    ]


def test_another_models_calls_are_made_acceptable_to_the_strict_providers():
    reply = AssistantMessage("", [result("functions.run:0" * 5, "no such.tool"), result("functions.run_0" * 5)])
    gemini = request(HI, reply, url="https://generativelanguage.googleapis.com/v1beta/openai")["messages"][2]
    assert gemini["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
    assert request(HI, reply, url="https://api.deepseek.com/v1")["messages"][2]["reasoning_content"] == ""
    _, _, calls, *results = request(HI, reply, url="https://api.openai.com/v1")["messages"]
    assert [call["id"] for call in calls["tool_calls"]] == [one["tool_call_id"] for one in results]
    assert {len(one["tool_call_id"]) for one in results} == {40}
    _, uses, results = (message["content"] for message in request(HI, reply, provider="anthropic")["messages"])
    assert [use["id"] for use in uses] == [one["tool_use_id"] for one in results]
    assert uses[0]["id"] != uses[1]["id"] and (uses[0]["id"] + uses[0]["name"]).isidentifier()


def test_anthropic_gets_four_breakpoints_of_which_two_end_this_request_and_the_last():
    rounds = [AssistantMessage("", [result(id)]) for id in "xyz"]
    sent = request(HI, *rounds, provider="anthropic")
    assert json.dumps(sent).count("cache_control") == 4
    assert sent["system"] == [{"type": "text", "text": "system", **MARK}]
    assert sent["tools"] == [{"name": "run", "description": "Run it.", "input_schema": RUN.parameters, **MARK}]
    marked = [block["tool_use_id"] for one in sent["messages"] for block in one["content"] if "cache_control" in block]
    assert marked == ["y", "z"]


def test_anthropic_gets_images_inside_their_result_and_no_blank_block():
    reply = AssistantMessage(" \n", [result("x", pictures=[PNG]), result("y", failed=True)])
    user, assistant, results = (
        m["content"] for m in request(UserMessage("", [PNG]), reply, provider="anthropic")["messages"]
    )
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"}}
    assert (user, [block["type"] for block in assistant]) == ([image | MARK], ["tool_use"] * 2)
    assert (results[0]["content"][1], results[1]["is_error"]) == (image, True)


def test_signed_thinking_goes_back_unchanged_and_in_its_place():
    first, second = ({"type": "text", "text": text} for text in ("First this.", "Then that."))
    blocks = [THINKING, first, USE, {"type": "redacted_thinking", "data": "zz"}, second, USE | {"id": "y"}]
    assert request(HI, from_claude(*blocks), provider="anthropic")["messages"][1]["content"] == blocks


def test_thinking_is_asked_for_only_where_the_request_would_be_accepted():
    def budget(*messages, cap=0):
        sent = request(HI, *messages, provider="anthropic", thinking_tokens=4000, cap=cap)
        return sent.get("thinking", {}).get("budget_tokens")

    thought, foreign = from_claude(THINKING, USE), AssistantMessage("", [result("y")])
    assert [budget(), budget(cap=3000), budget(cap=2000)] == [4000, 1500, None]
    assert [budget(thought, foreign), budget(foreign), budget(foreign, HI)] == [4000, None, None]
    assert budget(foreign, AssistantMessage("done"), HI) == 4000


def test_newer_claudes_think_adaptively_and_may_drop_thinking_that_a_compaction_orphaned():
    def thinking(name, tokens):
        url = "https://api.anthropic.com/v1"
        return request(HI, url=url, provider="anthropic", name=name, thinking_tokens=tokens).get("thinking")

    assert thinking("claude-opus-4-20250514", 2000)["type"] == thinking("claude-haiku-4-5", 2000)["type"] == "enabled"
    assert (thinking("claude-sonnet-5", 2000), thinking("claude-sonnet-5", 0)) == ({"type": "adaptive"}, None)
    assert thinking("claude-opus-5-5", 0)["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (b"stream_options", "Unrecognized request argument supplied: stream_options"),
        (b'"max_tokens"', "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ],
)
@on_a_loop
async def test_a_field_that_the_server_refuses_is_amended_for_the_retry(refused, message):
    def answer(request):
        return http(400, {"error": {"message": message}}) if refused in request.raw else ok()

    async with serving(answer) as peer, model_at(peer.url, max_output_tokens=9) as model:
        assert ((await attempt(model)).cause, (await attempt(model)).text) == ("transient", "ok")
        peer.answer = http(400, {"error": {"message": message}})
        assert (await attempt(model)).cause == "permanent"


@pytest.mark.parametrize(
    ("accepts", "message"),
    [
        (lambda reply: "reasoning" not in reply, "'messages.2' : property 'reasoning' is unsupported"),
        (lambda reply: "reasoning" not in reply, "Extra inputs are not permitted, field: 'messages[2].reasoning'"),
        (lambda reply: "reasoning_content" in reply, "The `reasoning_content` must be passed back to the API."),
        (lambda reply: "extra_content" in reply["tool_calls"][0], "Function call is missing a thought_signature"),
    ],
)
@on_a_loop
async def test_reasoning_that_a_server_refuses_or_misses_does_not_wedge_the_session(accepts, message):
    def answer(request):
        return ok() if accepts(request.json["messages"][2]) else http(400, {"error": {"message": message}})

    async with serving(answer) as peer, model_at(peer.url) as model:
        own = {"origin": f"127.0.0.1:{peer.port}", "fields": {"thought_in": "reasoning"}}
        messages = [HI, AssistantMessage("", [ToolMessage(Call("c", "run", "{}"), "done")], "Hm.", own)]
        assert (await attempt(model, messages=messages)).cause == "transient"
        assert (await attempt(model, messages=messages)).text == "ok"


@on_a_loop
async def test_thinking_whose_signature_is_refused_is_dropped_whole_and_other_thinking_is_kept():
    def answer(request):
        refusal = {"error": {"message": "messages.1.content.0: Invalid `signature` in `thinking` block"}}
        return http(400, refusal) if b"c2ln" in request.raw else http(200, sse(*message_events(USE)))

    async with serving(answer) as peer, model_at(peer.url, provider="anthropic", thinking_tokens=2000) as model:
        origin = f"127.0.0.1:{peer.port}"
        stale = [HI, from_claude(THINKING, USE, origin=origin)]
        assert (await attempt(model, messages=stale)).cause == "transient"
        await attempt(model, messages=stale)
        await attempt(model, messages=[HI, from_claude(THINKING | {"signature": "good"}, USE, origin=origin)])
    _, retried, other = (request.json for request in peer.requests)
    assert retried["messages"][1]["content"] == [USE] and "thinking" not in retried
    assert other["messages"][1]["content"][0]["signature"] == "good" and "thinking" in other


def test_a_model_is_the_same_object_until_its_settings_change():
    first, second = (settings.Model("openai", "http://here/v1", name) for name in "ab")
    now = settings.Settings(model=first, models={"other": second})
    providers = Providers(lambda: now, {})
    model = providers.get("")
    assert (providers.get("") is model, providers.get("other").name) == (True, "b")
    now = settings.Settings(model=second)
    assert providers.get("").name == "b"
    with pytest.raises(PerdureError, match="no model 'other'"):
        providers.get("other")
