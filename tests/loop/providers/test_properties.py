"""Each parser under arbitrary chunk boundaries, arbitrary events and arbitrary bytes."""

import json
from itertools import pairwise

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perdure.workers.loop.model.interface import AssistantMessage, Completion, ToolMessage
from perdure.workers.loop.model.providers import failures
from tests.loop.providers.wire import (
    DONE,
    DRAFTS,
    Ear,
    call_item,
    configured,
    delta,
    message_events,
    message_item,
    read,
    reasoning_item,
    response_events,
    sse,
)

unhurried = settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
each_format = pytest.mark.parametrize("provider", DRAFTS)

texts = st.text(st.sampled_from('ab \n\r"\\{}:\u2028\x85\xe9\U0001f600\x00'), max_size=12)
cuts = st.lists(st.integers(0, 4000), max_size=30)
odd = st.sampled_from(
    [None, True, 0, -1, 2**70, 1.5, float("nan"), "", "\ud800", "x", "}", [], {}, [[]], [{}], {"\udc00": 1}]
)


def split(data, places):
    return [data[a:b] for a, b in pairwise(sorted({0, len(data), *(n % (len(data) + 1) for n in places)}))]


def events_for(provider, text, thought, arguments):
    if provider == "anthropic":
        calls = [{"type": "tool_use", "id": f"c{n}", "name": "f", "input": one} for n, one in enumerate(arguments)]
        thinking = {"type": "thinking", "thinking": thought, "signature": "signed"}
        return list(message_events(thinking, {"type": "text", "text": text}, *calls))
    if provider == "responses":
        calls = [call_item("f", one, str(n)) for n, one in enumerate(arguments)]
        return list(response_events(reasoning_item(thought), message_item(text, phase="commentary"), *calls))
    events = [delta(reasoning_content=thought, reasoning_details=[{"type": "reasoning.text", "text": thought}])]
    events += [delta(content=text[:3]), delta(content=text[3:])]
    for n, one in enumerate(map(json.dumps, arguments)):
        first = {"index": n, "id": f"c{n}", "function": {"name": "f", "arguments": one[:3]}, "extra_content": {"a": 1}}
        events += [delta(tool_calls=[first]), delta(tool_calls=[{"index": n, "function": {"arguments": one[3:]}}])]
    return [*events, delta("stop"), {"usage": {"prompt_tokens": 10, "completion_tokens": 5}}, DONE]


def check_outcome(provider, chunks):
    """A completion that can be logged, sent to a client and sent back, or an error that can be logged."""
    outcome = read(*chunks, provider=provider, ear=(ear := Ear()), origin="127.0.0.1")
    for encode in (msgspec.json.encode, msgspec.msgpack.encode):
        encode([outcome, ear.pieces, ear.usages])
    if isinstance(outcome, Completion):
        assert ("".join(ear.pieces["text"]), "".join(ear.pieces["thought"])) == (outcome.text, outcome.thought)
        results = [ToolMessage(call, "done") for call in outcome.calls]
        model = configured("http://127.0.0.1/v1", provider=provider)
        part = model.encode(AssistantMessage(outcome.text, results, outcome.thought, outcome.opaque))
        request = json.loads(model.body("", [], [part]))
        assert request["input"] if provider == "responses" else request["messages"][0]["role"] == "assistant"
    return outcome


@each_format
@unhurried
@given(
    texts,
    texts,
    st.lists(st.dictionaries(texts, texts, max_size=2), max_size=3),
    cuts,
    st.sampled_from(["\n", "\r", "\r\n"]),
)
def test_chunk_boundaries_change_nothing(provider, text, thought, arguments, places, newline):
    events = events_for(provider, text, thought, arguments)
    data = sse(*(e if e == DONE else json.dumps(e, ensure_ascii=False) for e in events))
    data = b"\xef\xbb\xbf" + data.replace(b"\n", newline.encode())
    reply = check_outcome(provider, split(data, places))
    assert (reply.text, reply.thought, reply.usage.input, reply.usage.output) == (text, thought, 10, 5)
    assert [json.loads(call.arguments) for call in reply.calls] == arguments
    assert reply == read(*split(data, range(len(data))), provider=provider, origin="127.0.0.1")


@each_format
def test_a_stream_cut_anywhere_never_passes_for_a_shorter_reply(provider):
    data = sse(*events_for(provider, "hello", "hm", [{"a": "b"}]))
    whole = read(data, provider=provider)
    for end in range(len(data)):
        outcome = read(data[:end], provider=provider)
        if isinstance(outcome, Completion):
            assert (outcome.text, outcome.calls) == (whole.text, whole.calls)
        else:
            assert outcome.cause == "transient", data[:end]


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places_in(inner)


@each_format
@settings(unhurried, max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 500), odd), min_size=1, max_size=6))
def test_a_field_of_any_type_in_any_place_is_survived(provider, changes):
    events = events_for(provider, "hello", "hm", [{"a": "b"}, {}])
    places = list(places_in(events))
    for place, value in changes:
        holder, key = places[place % len(places)]
        holder[key] = value
    check_outcome(provider, [sse(*(e if e == DONE else json.dumps(e) for e in events))])


FRAGMENTS = [b"data:", b"event: error", b"error:", b"\n", b"\r", b"{", b"}", b"[" * 2000, b"[DONE]", b"9" * 5000]


@each_format
@unhurried
@given(st.lists(st.binary(max_size=20) | st.sampled_from([*FRAGMENTS, sse(delta(content="a"))])), cuts)
def test_arbitrary_bytes_are_survived(provider, fragments, places):
    check_outcome(provider, split(b"".join(fragments), places))


@unhurried
@given(
    st.sampled_from([200, 400, 402, 429, 500]),
    st.dictionaries(st.sampled_from(["message", "error", "code", "status", "type", "metadata", "n_ctx"]), odd),
    st.text() | st.sampled_from(["9" * 400, "Thu, 01 Jan 99999 00:00:00 GMT", "1 Jan 2030 00:00 +9999"]),
)
def test_any_refusal_is_classified(status, error, retry_after):
    found = failures.classify(status, {"error": error}, {"Retry-After": retry_after})
    assert msgspec.msgpack.encode(found) and found.problem.hint
    assert 0 <= found.retry_after_s <= failures.MAX_WAIT_S
