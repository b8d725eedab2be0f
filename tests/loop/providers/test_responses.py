"""The Responses API: what is read from its streams, and what is sent back."""

import json

import pytest

from perdure.protocol.session.usage import Usage
from perdure.workers.loop.model.interface import AssistantMessage, UserMessage
from tests.loop.providers.test_requests import HI, PNG, replayed, request, result
from tests.loop.providers.wire import (
    DONE,
    Ear,
    call_item,
    http,
    message_item,
    on_a_loop,
    once,
    read,
    reasoning_item,
    response_events,
    sse,
)

THOUGHT, CALL = reasoning_item("Let me see."), call_item("run", {"a": 1})
SAID = message_item("First this.", phase="commentary")


def reply(*events, **options):
    return read(sse(*events), provider="responses", **options)


def sent_back(*items, **options):
    """The items that stand for this reply in the next request."""
    earlier = replayed(reply(*response_events(*items)))
    return request(HI, earlier, provider="responses", **options)["input"][1:]


def without(events, *keys):
    """As if the server left these fields out of every event and item."""
    return json.loads(json.dumps(list(events)), object_hook=lambda one: {k: one[k] for k in one if k not in keys})


def test_a_request_asks_the_provider_to_store_nothing_and_has_flat_loose_tools():
    assert request(HI, provider="responses", effort="low", cap=3) == {
        "model": "m",
        "stream": True,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"summary": "auto", "effort": "low"},
        "instructions": "system",
        "tools": [
            {
                "type": "function",
                "name": "run",
                "description": "Run it.",
                "parameters": {"type": "object", "properties": {}},
                "strict": False,
            }
        ],
        "input": [{"type": "message", "role": "user", "content": "hi"}],
        "max_output_tokens": 16,
    }


def test_images_go_with_their_prompt_or_inside_their_result():
    messages = UserMessage("", [PNG]), AssistantMessage("", [result(pictures=[PNG])])
    prompt, _, output = request(*messages, provider="responses")["input"]
    image = {"type": "input_image", "image_url": "data:image/png;base64,cG5n", "detail": "auto"}
    assert (prompt["content"], output["output"]) == ([image], [{"type": "input_text", "text": "done"}, image])


def test_every_item_goes_back_as_it_came_and_in_its_place():
    items = [THOUGHT, SAID, CALL, reasoning_item(id="rs_2"), message_item("Then that.", "msg_2"), call_item("f", {}, 2)]
    *back, first, second = sent_back(*items)
    assert back == items and [first["call_id"], second["call_id"]] == ["call_1", "call_2"]


@pytest.mark.parametrize("items", [[SAID, CALL], [reasoning_item("Hm.", sealed=""), SAID, CALL]])
def test_without_reasoning_that_can_go_back_no_item_has_an_id_and_the_phase_stays(items):
    said, called, _ = sent_back(*items)
    assert said == {"type": "message", "role": "assistant", "content": "First this.", "phase": "commentary"}
    assert "id" not in called


def test_reasoning_goes_to_no_other_host_or_format_and_never_last():
    earlier = replayed(reply(*response_events(THOUGHT, CALL)))
    for options in ({"provider": "responses", "url": "http://there/v1"}, {"provider": "anthropic"}, {}):
        assert "sealed" not in json.dumps(request(HI, earlier, **options))
    assert sent_back(THOUGHT, SAID, reasoning_item(id="rs_2")) == [THOUGHT, SAID]


WHOLE = list(response_events(THOUGHT, SAID, CALL, call_item("g", {"b": 2}, 2)))
STREAMS = {
    "as OpenAI sends it": WHOLE,
    "with no index or id, as llama.cpp does": without(WHOLE, "output_index", "id"),
    "with one index for all": [event | {"output_index": 0} for event in WHOLE],
    "with a new id on each delta": [event | {"item_id": f"i{n}"} for n, event in enumerate(WHOLE)],
    "with no deltas": [event for event in WHOLE if "delta" not in event],
    "with no item ever done": [event for event in WHOLE if not event["type"].endswith(".done")],
    "with each item done twice": [e for event in WHOLE for e in [event] * (1 + event["type"].endswith(".done"))],
    "with nothing but the end": WHOLE[-1:],
    "with no items at the end": without(WHOLE, "output"),
    "with events that are new": [*WHOLE[:3], {"type": "response.novelty.delta", "delta": "x"}, *WHOLE[3:], DONE],
}


@pytest.mark.parametrize("events", STREAMS.values(), ids=STREAMS)
def test_a_reply_is_the_same_however_it_is_streamed(events):
    found = reply(*events, ear=(ear := Ear()))
    assert (found.text, found.thought, found.usage) == ("First this.", "Let me see.", Usage(10, 5, 15))
    assert [(call.id, call.arguments) for call in found.calls] == [("call_1", '{"a": 1}'), ("call_2", '{"b": 2}')]
    assert "".join(ear.pieces["text"]) == found.text and "sealed" in json.dumps(found.opaque)


def test_a_plain_answer_is_read_with_its_cache():
    counts = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 2}}
    body = {"object": "response", "status": "completed", "error": None, "output": [SAID, CALL], "usage": counts}
    found = read(json.dumps(body).encode(), provider="responses")
    assert (found.text, len(found.calls), found.usage) == ("First this.", 1, Usage(9, 0, None, 4, 2))


@pytest.mark.parametrize(
    ("reason", "stop", "odd"),
    [("max_output_tokens", "max_tokens", ""), ("content_filter", "refusal", ""), ("steered", "end_turn", "steered")],
)
def test_an_incomplete_response_says_why(reason, stop, odd):
    found = reply(*response_events(SAID, status="incomplete", incomplete_details={"reason": reason}))
    assert (found.stop, found.odd_ending) == (stop, odd)


@pytest.mark.parametrize(
    ("items", "odd"),
    [
        ([SAID], "commentary, with no call or answer"),
        ([THOUGHT, SAID], "commentary, with no call or answer"),
        ([SAID, CALL], ""),
        ([SAID, message_item("Done.", "msg_2", phase="final_answer")], ""),
        ([SAID, message_item("Done.", "msg_2")], ""),
        ([THOUGHT], ""),
    ],
)
def test_commentary_alone_is_not_a_whole_reply(items, odd):
    assert reply(*response_events(*items)).odd_ending == odd


def test_a_refusal_is_its_own_explanation():
    refused = message_item("") | {"content": [{"type": "refusal", "refusal": "I cannot."}]}
    found = reply({"type": "response.completed", "response": {"output": [refused]}})
    assert (found.stop, found.refusal) == ("refusal", "I cannot.")


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ([], "transient"),
        ([DONE], "transient"),
        ([{"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}], "transient"),
        ([{"type": "error", "error": {"code": "context_length_exceeded", "message": "No."}}], "overflow"),
        ([{"type": "response.failed", "response": {"error": {"code": "server_error", "message": "No."}}}], "transient"),
        ([{"type": "response.failed", "response": {"error": {"code": "bio_policy", "message": "No."}}}], "permanent"),
        ([{"type": "response.failed"}], "transient"),
    ],
)
def test_a_stream_that_does_not_complete_is_a_failure(ending, cause):
    error = reply(*WHOLE[:-1], *ending)
    assert (error.cause, error.reached) == (cause, "cut")


@on_a_loop
async def test_a_reply_that_used_its_whole_cap_was_cut_whatever_the_server_calls_it():
    answer = http(200, sse(*response_events(SAID, usage={"input_tokens": 10, "output_tokens": 20})))
    stops = [(await once(answer, provider="responses", max_output_tokens=cap)).stop for cap in (0, 20, 21)]
    assert stops == ["end_turn", "max_tokens", "end_turn"]
    assert (await once(answer, provider="responses", context_tokens=30)).stop == "max_tokens"


@on_a_loop
async def test_a_call_that_was_cut_before_its_arguments_gets_none():
    events = response_events(CALL | {"arguments": ""}, usage={"input_tokens": 10, "output_tokens": 20})
    assert (await once(http(200, sse(*events)), provider="responses", max_output_tokens=20)).calls[0].arguments == ""
