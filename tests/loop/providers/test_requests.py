"""What each format sends, and what it returns to the server that issued it."""

import json

import msgspec
import pytest

from perdure.protocol import settings
from perdure.protocol.messages.loop import Picture
from perdure.protocol.session.records import Call, Tool
from perdure.workers.loop.model.interface import AssistantMessage, ToolMessage, UserMessage
from perdure.workers.loop.model.providers import Providers
from tests.loop.providers.wire import (
    DONE,
    attempt,
    configured,
    delta,
    http,
    message_events,
    model_at,
    on_a_loop,
    once,
    read,
    serving,
    sse,
)
from tests.rig.sdk import misfit

HI = UserMessage("hi")
PNG = Picture("image/png", b"png")
RUN = Tool("run", "Run it.", {"type": "object", "properties": {}})
MARK = {"cache_control": {"type": "ephemeral"}}
THINKING = {"type": "thinking", "thinking": "let me see", "signature": "c2ln"}
USE = {"type": "tool_use", "id": "x", "name": "run", "input": {"a": 1}}


def request(*messages, url="http://here/v1", cap=0, tools=(RUN,), **fields):
    """Only encoded, and held against the SDK's types: nothing is sent to `url`."""
    model = configured(url, **fields)
    sent = json.loads(model.body("system", tools, [model.encode(message) for message in messages], cap))
    route = {"anthropic": "messages", "responses": "responses"}.get(fields.get("provider"), "completions")
    assert misfit(route, sent, ["anthropic-beta"] if "api.anthropic.com" in url else []) is None
    return sent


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


def claude(name, **fields):
    return request(HI, provider="anthropic", name=name, **fields)


def test_newer_claudes_think_adaptively_show_it_and_may_drop_thinking_that_a_compaction_orphaned():
    def thinking(name, tokens, url="https://api.anthropic.com/v1"):
        return claude(name, url=url, thinking_tokens=tokens).get("thinking")

    shown = {"type": "adaptive", "display": "summarized"}
    assert thinking("claude-opus-4-20250514", 2000)["type"] == thinking("claude-haiku-4-5", 2000)["type"] == "enabled"
    assert (thinking("claude-opus-4-8", 2000), thinking("claude-opus-4-8", 0)) == (shown, None)
    assert thinking("claude-sonnet-5", 0) == thinking("anthropic.claude-opus-5-5", 0, "http://gateway/v1") == shown
    assert thinking("claude-opus-5-5", 0) == shown | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def test_a_claude_that_thinks_without_a_budget_has_room_for_it():
    caps = [claude(name)["max_tokens"] for name in ("claude-sonnet-5-5", "claude-sonnet-latest", "claude-haiku-4-5")]
    assert caps == [128_000, 128_000, 16_384]
    assert claude("claude-sonnet-5-5", max_output_tokens=900)["max_tokens"] == 900


@pytest.mark.parametrize(
    ("url", "name", "cached"),
    [
        ("https://openrouter.ai/api/v1", "anthropic/claude-sonnet-5.5", True),
        ("https://openrouter.ai/api/v1", "~anthropic/claude-sonnet-latest", True),
        ("https://openrouter.ai/api/v1", "openai/gpt-6.1-terra", False),
        ("http://here/v1", "claude-sonnet-5-5", False),
    ],
)
def test_claude_is_cached_through_openrouter(url, name, cached):
    assert request(HI, url=url, name=name).get("cache_control") == (MARK["cache_control"] if cached else None)


def test_effort_is_sent_in_each_providers_own_form():
    assert request(HI, effort="low")["reasoning_effort"] == "low"
    assert request(HI, effort="low", url="https://openrouter.ai/api/v1")["reasoning"] == {"effort": "low"}
    assert claude("claude-sonnet-5-5", effort="low")["output_config"] == {"effort": "low"}


def test_the_users_fields_add_to_ours_and_those_about_tools_stay_out_of_a_summary():
    body = {"reasoning": {"summary": "detailed"}, "service_tier": "flex", "parallel_tool_calls": False}
    sent = request(HI, provider="responses", effort="low", body=body)
    assert sent.items() >= (body | {"reasoning": {"summary": "detailed", "effort": "low"}}).items()
    included = request(HI, provider="responses", body={"include": ["message.output_text.logprobs"]})["include"]
    assert included == ["reasoning.encrypted_content", "message.output_text.logprobs"]
    assert "parallel_tool_calls" not in request(HI, tools=(), body={"parallel_tool_calls": False})
    assert claude("claude-sonnet-5", body={"thinking": {"type": "disabled"}})["thinking"] == {"type": "disabled"}


def test_the_check_against_the_sdks_finds_a_field_that_is_unknown_missing_or_wrong():
    sent = request(HI, provider="responses")
    loose = {name: value for name, value in sent["tools"][0].items() if name != "strict"}
    assert "unknown" in misfit("responses", sent | {"max_tokens": 5})
    assert "tools[0]" in misfit("responses", sent | {"tools": [loose]})
    assert "effort" in misfit("responses", sent | {"reasoning": {"effort": "some"}})
    assert "lacks" in misfit("messages", {"model": "m", "messages": [], "stream": True})


JWT = "eyJhbGciOiJub25lIn0.e30.c2ln"
DEPLOYMENT = "/openai/deployments/mine?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("provider", "path", "key", "headers", "credentials"),
    [
        ("openai", "/v1", "k", {}, {"authorization": "Bearer k"}),
        ("openai", DEPLOYMENT, "k", {}, {"authorization": "Bearer k", "api-key": "k"}),
        ("openai", DEPLOYMENT, JWT, {}, {"authorization": f"Bearer {JWT}"}),
        ("responses", "/v1", "k", {"AUTHORIZATION": "Basic b"}, {"authorization": "Basic b"}),
        ("anthropic", "/v1", "k", {}, {"authorization": "Bearer k", "x-api-key": "k"}),
        ("anthropic", "/v1", "", {"Authorization": "Bearer t"}, {"authorization": "Bearer t"}),
    ],
)
@on_a_loop
async def test_each_kind_of_server_gets_the_key_where_it_looks_for_it(provider, path, key, headers, credentials):
    async with serving(http(404)) as peer:
        url = peer.url.removesuffix("/v1") + path
        async with model_at(url, provider=provider, api_key=key, headers=headers | {"X-Team": "blue"}) as model:
            await attempt(model)
    for sent in (request.headers for request in peer.requests):  # the list of models is asked for too
        assert {name: sent[name] for name in ("authorization", "api-key", "x-api-key") if name in sent} == credentials
        assert sent["x-team"] == "blue"


@on_a_loop
async def test_a_header_that_the_server_quotes_in_its_refusal_is_masked():
    headers = {"Authorization": "Bearer token-12345", "X-Signed": "value-12345"}
    error = await once(http(401, {"error": "token-12345 and value-12345 are wrong"}), headers=headers)
    assert "12345" not in error.problem.message and "are wrong" in error.problem.message


@on_a_loop
async def test_a_refusal_of_one_of_the_users_fields_points_at_it():
    error = await once(http(400, {"error": "Unknown parameter: 'temprature'"}), body={"temprature": 1})
    assert error.problem.hint == "Check `temprature` in `model.body`."


def reply_with(check):
    return lambda request: check(request["messages"][2])


QUIRKS = {
    "Unrecognized request argument supplied: stream_options": ({}, lambda request: "stream_options" not in request),
    "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.": (
        {"max_output_tokens": 9},
        lambda request: request.get("max_completion_tokens") == 9,
    ),
    "'messages.2' : property 'reasoning' is unsupported": ({}, reply_with(lambda one: "reasoning" not in one)),
    "Extra inputs are not permitted, field: 'messages[2].reasoning'": (
        {},
        reply_with(lambda one: "reasoning" not in one),
    ),
    "The `reasoning_content` must be passed back to the API.": ({}, reply_with(lambda one: "reasoning_content" in one)),
    "Function call is missing a thought_signature": (
        {},
        reply_with(lambda one: "extra_content" in one["tool_calls"][0]),
    ),
    "Unknown parameter: 'cache_control'.": (
        {"name": "anthropic/claude"},
        lambda request: "cache_control" not in request,
    ),
    "Your organization must be verified to generate reasoning summaries.": (
        {"provider": "responses", "effort": "low"},
        lambda request: request["reasoning"] == {"effort": "low"},
    ),
    "Unsupported parameter: 'reasoning.summary' is not supported with this model.": (
        {"provider": "responses"},
        lambda request: "reasoning" not in request,
    ),
    "Encrypted content is not supported with this model.": (
        {"provider": "responses"},
        lambda request: "include" not in request,
    ),
    "thinking.adaptive.display: Extra inputs are not permitted": (
        {"provider": "anthropic", "name": "claude-sonnet-5"},
        lambda request: request["thinking"] == {"type": "adaptive"},
    ),
}


@pytest.mark.parametrize("message", QUIRKS)
@on_a_loop
async def test_a_refusal_names_once_the_quirk_that_meets_it(message):
    fields, accepts = QUIRKS[message]
    async with serving(http(400, {"error": {"message": message}})) as peer, model_at(peer.url, **fields) as model:
        own = {"origin": f"127.0.0.1:{peer.port}", "fields": {"thought_in": "reasoning"}}
        messages = [HI, AssistantMessage("", [ToolMessage(Call("c", "run", "{}"), "done")], "Hm.", own)]
        quirk = (await attempt(model, messages=messages)).quirk
        assert (await attempt(model, messages=messages, quirks=[quirk])).quirk == ""
    assert [accepts(request.json) for request in peer.requests] == [False, True]
    assert not model.quirks, "one that did not help is not passed on to other sessions"
    assert misfit(peer.requests[1].target, peer.requests[1].json) is None


def test_a_model_is_the_same_object_for_the_same_settings():
    first, second = (settings.Model("openai", "http://here/v1", name) for name in "ab")
    providers = Providers({})
    model = providers.get(first)
    assert (providers.get(second).name, providers.get(first) is model) == ("b", True)
