"""The relay's line handler and pipes, in this process."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.cli.acp.stdio import Stdio
from perdure.protocol.errors import PerdureError
from perdure.protocol.wire import handshake, jsonrpc

from .strategies import JSON, LINES


def code_of(line):
    with pytest.raises(jsonrpc.BadLine) as caught:
        jsonrpc.parse(line)
    frame = json.loads(jsonrpc.error(caught.value.id, caught.value.problem))
    return frame["id"], frame["error"]["code"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"{not json", (None, -32700)),
        (b"[1, oops", (None, -32700)),
        (b'{"jsonrpc":"2.0","id":1,"method":"x","params":"\xff"}', (None, -32700)),
        (b"[" * 100_000 + b"]" * 100_000, (None, -32700)),
        (b"[]", (None, -32600)),
        (b"7", (None, -32600)),
        (b'{"jsonrpc":"2.0","id":{},"method":"x"}', (None, -32600)),
        (b'{"jsonrpc":"2.0","id":true,"method":"x"}', (None, -32600)),
        (b'{"jsonrpc":"2.0","id":4,"method":5}', (4, -32600)),
        (b'{"jsonrpc":"1.0","id":"a","method":"x"}', ("a", -32600)),
    ],
    ids=lambda value: repr(value)[:50],
)
def test_a_line_that_is_no_message_gets_its_error(line, expected):
    assert code_of(line) == expected


def test_a_byte_order_mark_and_a_carriage_return_are_read_past():
    assert jsonrpc.parse(b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": 0, "method": "x"}\r') == (b"0", "x", b"{}")


def test_only_lone_surrogates_are_replaced():
    line = rb'{"jsonrpc":"2.0","method":"x","params":["\ud800 \ud83d\ude00 \\ud800 \uDC00"]}'
    assert json.loads(jsonrpc.parse(line).body) == ["\ufffd \U0001f600 \\ud800 \ufffd"]


def test_a_frame_holds_nothing_that_a_client_could_take_for_a_line_break():
    text = "a\u2028b\u2029c\x85d\ne\rf"
    (line,) = jsonrpc.result(b"1", {"text": text}).decode().splitlines()
    assert json.loads(line)["result"]["text"] == text


@given(LINES)
def test_any_line_is_a_message_or_gets_a_well_formed_error(line):
    try:
        id, _, body = jsonrpc.parse(line)
    except jsonrpc.BadLine:
        assert code_of(line)[1] in (-32700, -32600)
    else:
        assert not id or json.loads(jsonrpc.result(id, {}))["id"] == json.loads(id)
        assert isinstance(jsonrpc.session_of(body), str)


@given(st.integers(0, 9), JSON, JSON)
def test_any_capabilities_give_a_dialect(version, info, capabilities):
    hello = {"protocolVersion": version, "info": info, "clientCapabilities": capabilities}
    line = json.dumps({"jsonrpc": "2.0", "method": "initialize", "params": hello}).encode()
    assert handshake.negotiate(jsonrpc.parse(line).body).version == (2 if version >= 2 else 1)


@pytest.fixture
def pipes():
    """A Stdio, and the client's ends: the one that it writes and the one that it reads."""
    (source, writing), (reading, sink) = os.pipe(), os.pipe()
    with open(writing, "wb", buffering=0) as client, open(reading, "rb", buffering=0) as output:
        yield Stdio(source, sink, max_line_bytes=16, stall_s=0.05), client, output
    os.close(source)
    os.close(sink)


def test_lines_are_joined_across_reads_and_the_last_needs_no_newline(pipes):
    stdio, client, _ = pipes
    lines = []
    for piece in (b"on", b"e\n\n \r\ntwo\nthr", b"ee"):
        client.write(piece)
        stdio.read(lines.append)
    client.close()
    stdio.read(lines.append)
    assert (lines, stdio.closed) == ([b"one", b"two", b"three"], True)


def test_a_line_is_refused_as_soon_as_it_passes_the_limit(pipes):
    stdio, client, _ = pipes
    lines = []
    client.write(b"x" * 16 + b"\n" + b"y" * 17)
    with pytest.raises(PerdureError, match="over the limit of 16"):
        stdio.read(lines.append)
    assert lines == [b"x" * 16]


def test_a_client_that_does_not_read_is_still_heard_and_then_given_up(pipes):
    stdio, client, _ = pipes
    lines = []
    stdio.write(b"x" * 10_000_000)
    client.write(b"cancel\n")
    with pytest.raises(PerdureError, match="stopped reading"):
        stdio.flush(lambda: stdio.read(lines.append))
    assert lines == [b"cancel"]


def test_a_client_that_closes_its_output_has_left(pipes):
    stdio, _, output = pipes
    output.close()
    stdio.write(b"x\n")
    stdio.flush(None)
    assert stdio.closed
