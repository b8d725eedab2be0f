"""What the proxy makes of any bytes from a machine, on a channel and in a request."""

import socket
import struct
import threading
from contextlib import closing, suppress

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perdure.protocol.rules.hosts import Host
from perdure.workers.vm.guest import channel
from perdure.workers.vm.proxy.http import Peer, header_values, passed_on, wanted_by
from perdure.workers.vm.proxy.secrets import scrubbed
from tests.rig import PATIENCE_S

PIECES = ["a.example", "b.example", "A.example.", "[::1]", "127.1", ":80", ":443", *"@/\\?#:%* \t", "\r\n", "é"]
TEXT = st.sampled_from(PIECES[:4]) | st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
MORE = ["Content-Length: 0", "Transfer-Encoding: chunked", "Host: b.example", "Proxy-Authorization: a"]


def parsed(data, tunnel=None):
    near, far = socket.socketpair()
    with near, far:
        near.sendall(data)
        near.close()
        request = Peer(far, h11.SERVER).head(h11.Request)
    return request, wanted_by(request, tunnel)


@given(
    st.sampled_from(["GET http://", "GET HTTP://", "GET https://", "GET /", "CONNECT "]),
    TEXT,
    st.none() | TEXT,
    st.lists(st.sampled_from(MORE), max_size=2),
    st.sampled_from([None, Host("a.example", 443)]),
)
def test_a_request_is_refused_or_names_one_host_and_one_length(start, target, named, more, tunnel):
    lines = [f"{start}{target} HTTP/1.1", f"Host: {target if named is None else named}", *more, "", ""]
    try:
        request, wanted = parsed("\r\n".join(lines).encode(), tunnel)
    except (ValueError, h11.RemoteProtocolError):
        return
    assert Host.parse(str(wanted.host)) == wanted.host and wanted.host.port and not wanted.host.is_wildcard
    assert tunnel in (None, wanted.host) and wanted.path[:1] == ("" if start == "CONNECT " else "/")
    headers = passed_on(request)
    if wanted.path:
        (host,) = header_values(headers, b"host")
        assert Host.of_authority(host, 443 if tunnel else 80) == wanted.host
    assert not (header_values(headers, b"content-length") and header_values(headers, b"transfer-encoding"))
    assert not header_values(headers, b"proxy-authorization")


@given(st.binary())
def test_any_bytes_are_a_request_or_an_error_that_the_relay_expects(data):
    with suppress(ValueError, h11.RemoteProtocolError, ConnectionError):
        assert parsed(b"GET http://a.example/" + data)[1].host == Host("a.example", 80)


@pytest.mark.parametrize(
    ("head", "host", "path"),
    [
        ("GET http://a.example HTTP/1.0", "a.example:80", "/"),
        ("GET http://A.example:81?b HTTP/1.1\r\nHost: a.example:81", "a.example:81", "/?b"),
        ("CONNECT [::1]:22 HTTP/1.1\r\nHost: [::1]:22", "[::1]:22", ""),
    ],
)
def test_a_request_names_its_host_and_its_path(head, host, path):
    assert parsed(f"{head}\r\n\r\n".encode())[1] == (Host.parse(host), path)


@given(st.lists(st.sampled_from([b"ab", b"abab", b"c", b"ababc", b"a", b"b", b"-"])))
def test_a_secret_is_taken_out_of_a_body_however_that_is_split(pieces):
    assert b"".join(scrubbed(pieces, [b"ababc"])) == b"".join(pieces).replace(b"ababc", b"*****")


def frame(kind, number, payload=b"", size=None):
    return struct.pack("!BII", kind, number, len(payload) if size is None else size) + payload


@pytest.mark.parametrize(
    "nonsense",
    [
        frame(9, 1),
        frame(channel.DATA, 1, size=2**31),
        frame(channel.OPEN, 1) + frame(channel.DATA, 1, bytes(channel.WINDOW_BYTES)) * 4,
    ],
    ids=["a kind", "a size", "more than its window"],
)
def test_a_guest_that_breaks_the_rules_loses_its_channel(nonsense):
    (guest, host), (local, unread) = socket.socketpair(), socket.socketpair()
    with closing(guest), closing(local), closing(unread):
        running = threading.Thread(target=channel.Channel(host.detach(), lambda target: local).run, daemon=True)
        running.start()
        with suppress(OSError):
            guest.sendall(nonsense)
        running.join(PATIENCE_S)
        assert not running.is_alive()


def test_a_stream_that_is_not_read_holds_up_no_other():
    (guest, host), served = socket.socketpair(), []

    def on_open(target):
        near, far = socket.socketpair()
        served.append(far)
        threading.Thread(target=send, args=(far, int(target)), daemon=True).start()
        return near

    def send(far, size):
        with suppress(OSError), far:
            far.sendall(bytes(size))

    stop = guest.dup()
    ends = channel.Channel(guest.detach()), channel.Channel(host.detach(), on_open)
    for end in ends:
        threading.Thread(target=end.run, daemon=True).start()
    (stalled, one), (reader, other) = socket.socketpair(), socket.socketpair()
    with stalled, reader, stop, reader.makefile("rb") as received:
        assert ends[0].open(one, "20000000") and ends[0].open(other, "5000000")
        assert len(received.read()) == 5_000_000 and served[0].fileno() >= 0
        stop.shutdown(socket.SHUT_RDWR)
