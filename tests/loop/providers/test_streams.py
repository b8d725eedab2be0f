"""Answers as servers really send them, from bytes to a completion."""

import json

import pytest

from perdure.protocol.session.usage import Usage
from perdure.workers.loop.model.providers.reply import MAX_PARTS, MAX_REPLY_CHARS
from perdure.workers.loop.model.providers.sse import MAX_EVENT_BYTES, MAX_EVENT_VALUES
from tests.loop.providers.wire import DONE, Ear, delta, message_events, read, sse, usage

HELLO = delta(content="hello")
TEXT = {"type": "text", "text": "hello"}
A, B = '{"a": 1}', '{"b": 2}'


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def calls_of(*events):
    return [(call.id, call.name, call.arguments) for call in read(sse(*events, delta("tool_calls"))).calls]


TWO_CALLS = {
    "both at index 0": [piece("f", A, id="x", index=0), piece("g", B, id="y", index=0)],
    "no index": [piece("f", A[:3], id="x"), piece(None, A[3:]), piece("g", B, id="y")],
    "a first index of 1": [piece("f", "", id="x", index=1), piece(None, A, index=1), piece("g", B, id="y", index=2)],
    "interleaved": [
        *(piece("f", "", id="x", index=0), piece("g", "", id="y", index=1)),
        *(piece(None, A, index=0), piece(None, B, index=1)),
    ],
    "interleaved by id alone": [piece("f", id="x"), piece("g", id="y"), piece(None, A, id="x"), piece(None, B, id="y")],
    "id and name on every piece": [piece("f", A[:3], id="x"), piece("f", A[3:], id="x"), piece("g", B, id="y")],
    "empty id and name later": [piece("f", id="x", index=0), piece("", A, id="", index=0), piece("g", B, id="y")],
    "a new id on every piece": [piece("f", A[:3], id="x"), piece(None, A[3:], id="z"), piece("g", B, id="y")],
    "the id before the name": [piece("f", A, id="x", index=0), piece(id="y", index=0), piece("g", B, index=0)],
    "a new index on every piece": [piece("f", id="x", index=0), piece(None, A, index=1), piece("g", B, id="y")],
    "a placeholder first": [piece("f", "{}", id="x"), piece(None, A), piece("g", B, id="y")],
    "arguments encoded twice": [piece("f", json.dumps(A), id="x"), piece("g", json.dumps(B), id="y")],
    "a call sent twice": [piece("f", A, id="x"), piece("f", A, id="x"), piece("g", B, id="y")],
    "an empty piece last": [piece("f", A, id="x"), piece("g", B, id="y"), piece("", "", index=7), piece(id="z")],
}


@pytest.mark.parametrize("events", TWO_CALLS.values(), ids=TWO_CALLS)
def test_two_calls_are_told_apart_however_they_are_streamed(events):
    assert calls_of(*events) == [("x", "f", A), ("y", "g", B)]


@pytest.mark.parametrize("fields", [{}, {"index": 0}, {"id": "same", "index": 0}])
def test_a_name_after_whole_arguments_starts_a_call(fields):
    events = [piece("f", A[:2], **fields), piece(None, A[2:], **fields), piece("f", B, **fields)]
    assert [call[1:] for call in calls_of(*events)] == [("f", A), ("f", B)]


def test_a_call_in_the_formats_older_form_is_not_lost():
    events = [delta(function_call={"name": "f", "arguments": A[:3]}), delta(function_call={"arguments": A[3:]})]
    assert calls_of(*events) == [("", "f", A)]


def test_a_repeated_id_at_another_index_is_another_call():
    assert calls_of(piece("f", A, id="x", index=0), piece("f", A, id="x", index=1)) == [("x", "f", A)] * 2


def test_names_in_pieces_arguments_as_an_object_and_no_arguments_are_understood():
    events = [piece("read", id="x"), piece("_file"), piece(None, {"a": 1}), piece("g", id=7)]
    assert calls_of(*events) == [("x", "read_file", '{"a":1}'), ("7", "g", "{}")]


@pytest.mark.parametrize(("arguments", "finish"), [('{"command": "rm -r /tmp/', "tool_calls"), ("", "length")])
def test_arguments_that_were_cut_are_kept_as_they_came(arguments, finish):
    assert read(sse(piece("run", arguments, id="x"), delta(finish))).calls[0].arguments == arguments


@pytest.mark.parametrize("ending", [[DONE], [delta("stop")], [delta("stop"), DONE]])
def test_either_terminal_signal_ends_a_reply(ending):
    assert read(sse(HELLO, *ending)).text == "hello"


@pytest.mark.parametrize(
    ("provider", "data"),
    [
        ("openai", b""),
        ("openai", b": keepalive\n\n"),
        ("openai", sse(HELLO)),
        ("openai", sse(delta("null", content="hello"))),
        ("openai", sse(HELLO) + b'data: {"choi'),
        ("openai", sse(HELLO, '{"choices": [{"delta": {"content": "lost', HELLO, DONE)),
        ("openai", sse(HELLO, delta("error"), DONE)),
        ("openai", b'{"choices": [{"message": {"content": "hel'),
        ("anthropic", sse(*list(message_events(TEXT))[:-2])),
        ("anthropic", sse(*list(message_events(TEXT))[:3], *message_events(TEXT))),
    ],
)
def test_an_answer_that_is_not_whole_may_be_retried(provider, data):
    error = read(data, provider=provider)
    assert (error.cause, error.reached) == ("transient", "cut")


@pytest.mark.parametrize("before", [0, 3])
@pytest.mark.parametrize(
    ("provider", "failure"),
    [
        ("openai", sse({"error": {"message": "Overloaded", "code": 502}, "choices": []})),
        ("openai", sse({"choices": [{"error": {"message": "Overloaded"}, "finish_reason": "error"}]})),
        ("openai", sse({"object": "error", "message": "Overloaded"})),
        ("openai", b'error: {"message": "Overloaded"}\n\n'),
        ("openai", b"event: error\ndata: Overloaded\n\n"),
        ("openai", b'{"error": "Overloaded"}\n'),
        ("anthropic", b"event: error\n" + sse({"type": "error", "error": {"message": "Overloaded"}})),
    ],
)
def test_an_error_inside_a_stream_is_a_failure_that_quotes_it(provider, failure, before):
    start = [HELLO, piece("f", "{", id="x"), HELLO] if provider == "openai" else list(message_events(TEXT))
    error = read(sse(*start[:before]), failure, provider=provider)
    assert (error.cause, error.reached) == ("transient", "cut")
    assert "Overloaded" in error.problem.message


def test_a_plain_answer_is_read_with_its_calls_thought_and_usage():
    calls = [{"function": {"name": "f", "arguments": "{"}}, {"function": {"name": "f", "arguments": B}}]
    message = {"content": "hello", "reasoning_content": "hm", "tool_calls": calls}
    body = json.dumps({"choices": [{"message": message}], "usage": {"prompt_tokens": 3}}, indent=1).encode()
    reply = read(b"\xef\xbb\xbf\n \n", body, ear=(ear := Ear()))
    assert (reply.text, reply.thought, reply.usage) == ("hello", "hm", Usage(3))
    assert [call.arguments for call in reply.calls] == ["{", B]
    assert ear.pieces == {"text": ["hello"], "thought": ["hm"]}


def test_a_plain_message_from_anthropic_is_read():
    content = [TEXT, {"type": "tool_use", "id": "x", "name": "f", "input": {"a": 1}}]
    body = {"type": "message", "content": content, "stop_reason": "tool_use", "usage": {"input_tokens": 3}}
    reply = read(json.dumps(body).encode(), provider="anthropic")
    assert (reply.text, reply.calls[0].arguments, reply.usage) == ("hello", '{"a":1}', Usage(3))


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b'{"status": "Sign in"}', b"Sign in\n"])
def test_a_page_that_is_no_completion_is_quoted_with_the_setting_to_check(body):
    error = read(body)
    assert error.cause == "permanent"
    assert "Sign in" in error.problem.message and "base_url" in error.problem.hint


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_every_spelling_of_server_sent_events_is_read(newline):
    lines = [
        *(b": comment", b"retry: 5", b"event: chunk", b"id: 1", b"data: ping", b""),
        *(
            'data:{"choices": [{"delta": {"content": "a\u2028\x85b"}}]}'.encode(),
            b"data: " + json.dumps(HELLO).encode(),
        ),
        *(b"", b'data: {"choices": [{"delta":', b'data: {"content": "!"}}]}', b"", b"data: [DONE]"),
    ]
    assert read(newline.join(lines)).text == "a\u2028\x85bhello!"


def test_half_a_character_waits_for_its_other_half_and_a_lone_one_is_replaced():
    events = [delta(content=text) for text in ("a\ud83d", "\ude00\ud800", "b\ud83d")]
    reply = read(sse(*events, piece("f", '"\ud83d', id="x"), piece(None, '\ude00\udc00"'), DONE), ear=(ear := Ear()))
    assert reply.text == "".join(ear.pieces["text"]) == "a\U0001f600\ufffdb\ufffd"
    assert reply.calls[0].arguments == '"\U0001f600\ufffd"'


def test_content_in_parts_and_a_repeat_of_the_whole_message_are_understood():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, TEXT]
    reply = read(sse(delta(content=parts), {"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]}))
    assert (reply.text, reply.thought) == ("hello", "hm")


@pytest.mark.parametrize(
    ("provider", "events", "stop"),
    [
        ("openai", [HELLO, delta("length"), delta("stop")], "max_tokens"),
        ("openai", [HELLO, delta("content_filter")], "refusal"),
        ("openai", [HELLO, delta("content_filter: PROHIBITED_CONTENT")], "refusal"),
        ("openai", [HELLO, delta("stop"), delta("SAFETY")], "refusal"),
        ("openai", [HELLO, delta("eos_token")], "end_turn"),
        ("openai", [delta(refusal="hello"), delta("stop")], "refusal"),
        ("anthropic", list(message_events(TEXT, stop="max_tokens")), "max_tokens"),
        ("anthropic", list(message_events(TEXT, stop="refusal")), "refusal"),
    ],
)
def test_the_reason_for_stopping_is_kept(provider, events, stop):
    reply = read(sse(*events), provider=provider)
    assert (reply.text, reply.stop, reply.odd_ending) == ("hello", stop, "")


@pytest.mark.parametrize("choices", [[], [{}], [{"delta": {}, "index": 0}], None])
def test_usage_after_the_finish_is_read(choices):
    counters = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 14}
    last = {"choices": choices, "usage": counters | {"prompt_tokens_details": {"cached_tokens": 4}}}
    assert read(sse(HELLO, delta("stop"), last, DONE)).usage == Usage(9, 2, 14, 4)


def test_the_latest_value_of_each_counter_wins_and_no_total_is_made_up():
    first, second = usage(prompt_tokens=9, completion_tokens=1), usage(completion_tokens="2", prompt_tokens=None)
    assert read(sse(first, HELLO, second, DONE)).usage == Usage(9, 2, None)


@pytest.mark.parametrize("tokens", [0, -1, 10**30, float("inf"), float("nan"), True, "many", None, {}])
def test_counts_that_cannot_be_true_are_no_usage(tokens):
    reply = read(sse(HELLO, usage(prompt_tokens=tokens, completion_tokens=tokens), DONE))
    assert (reply.text, reply.usage) == ("hello", None)


@pytest.mark.parametrize("repeated", [{}, {"input_tokens": 100}, {"input_tokens": None}])
def test_anthropics_input_includes_its_cache_and_is_told_from_the_start(repeated):
    cache = {"cache_read_input_tokens": 30, "cache_creation_input_tokens": 7}
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 100, "output_tokens": 1, **cache}}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20, **repeated}}
    reply = read(sse(start, {"type": "ping"}, end), provider="anthropic", ear=(ear := Ear()))
    assert ear.usages == [Usage(137, 1, None, 30, 7), Usage(137, 20, None, 30, 7)]
    assert reply.usage == ear.usages[-1]


def test_what_openrouter_charged_is_the_price():
    data = sse(HELLO, usage(prompt_tokens=9, cost=0.25), DONE)
    assert (read(data, origin="openrouter.ai").usage.usd, read(data).usage.usd) == (0.25, None)


MEGABYTE = "x" * 2**20


@pytest.mark.parametrize(
    "chunks",
    [
        [b"data: ", *[MEGABYTE.encode()] * (MAX_EVENT_BYTES >> 20)],
        [b'{"choices": "', *[MEGABYTE.encode()] * (MAX_EVENT_BYTES >> 20)],
        [sse(delta(content=MEGABYTE))] * ((MAX_REPLY_CHARS >> 20) + 1),
        [sse(piece("f", MEGABYTE, id="x"))] * ((MAX_REPLY_CHARS >> 20) + 1),
        [sse(piece("f", "{}", id=str(n), index=n)) for n in range(MAX_PARTS + 1)],
        [sse({"error": [{}] * MAX_EVENT_VALUES})],
        [b"event: error\n", sse([0] * (MAX_EVENT_VALUES + 1))],
    ],
    ids=["line", "plain body", "text", "arguments", "calls", "values", "values of an error"],
)
def test_an_answer_over_a_limit_is_refused_before_it_ends(chunks):
    error = read(*chunks)
    assert (error.cause, error.problem.type) == ("permanent", "invalid_reply")
    assert "over" in error.problem.message
