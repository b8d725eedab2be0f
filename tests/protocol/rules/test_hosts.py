"""Hosts and addresses. Nothing here opens a socket: names are resolved by a table."""

import pytest

from perdure.protocol.rules.hosts import Access, Host, address_of, is_public
from perdure.workers.vm.proxy.gate import Stopped, addresses


@pytest.mark.parametrize(
    ("pattern", "host", "is_covered"),
    [
        ("example.com", "EXAMPLE.com.:22", True),
        ("example.com", "www.example.com:443", False),
        ("*.example.com", "a.b.example.com:443", True),
        ("*.example.com", "example.com:443", False),
        ("*.example.com", "badexample.com:443", False),
        ("example.com:443", "example.com:80", False),
        ("*", "example.com:80", True),
        ("bücher.example", "xn--bcher-kva.example:443", True),
        ("::1", "[0:0::1]:80", True),
        ("localhost", "127.0.0.1:80", False),
    ],
)
def test_a_pattern_covers_a_host(pattern, host, is_covered):
    assert Host.parse(pattern).covers(Host.parse(host)) == is_covered


# fmt: off
NO_HOSTS = [
    "", "https://example.com", "example.com/a", "a b", "a.*.com", "*example.com", "a..b", "a:0", "a:65536", "a:b",
    "ada@example.com", "2130706433", "0x7f.1", "127.1", "010.0.0.1", "10.0.0.0/8", "[a.b]", "a" * 64 + ".com", "a\n",
]
PRIVATE = [
    "127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.64.0.1", "224.0.0.1",
    "255.255.255.255", "::", "::1", "fe80::1", "fd00::1", "ff02::1", "::ffff:127.0.0.1", "::127.0.0.1",
    "64:ff9b::10.0.0.1", "2002:7f00:1::", "2001::1",
]
# fmt: on


@pytest.mark.parametrize("text", NO_HOSTS)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(ValueError):
        Host.parse(text)


@pytest.mark.parametrize("address", [*PRIVATE, "1.2.3.4", "2a00::1", "::ffff:1.2.3.4", "64:ff9b::1.2.3.4"])
def test_an_address_is_public_or_not(address):
    assert is_public(address_of(address)) == (address not in PRIVATE)


NAMES = {
    "www.example.com": ["1.2.3.4"],
    "inner.example.com": ["10.0.0.1"],
    "mixed.example.com": ["1.2.3.4", "::ffff:169.254.169.254"],
    "localhost": ["127.0.0.1"],
}


@pytest.mark.parametrize(
    ("name", "listed", "granted", "expected"),
    [
        ("www.example.com", ["*.example.com"], [], "reached"),
        ("www.example.com", [], ["www.example.com"], "reached"),
        ("www.example.com", ["example.org"], [], "not looked up"),
        ("inner.example.com", ["inner.example.com"], [], "reached"),
        ("inner.example.com", ["*.example.com", "*"], [], "private"),
        ("inner.example.com", [], ["inner.example.com"], "private"),
        ("mixed.example.com", ["*.example.com"], [], "private"),
        ("localhost", ["*"], [], "private"),
        ("localhost", [], ["localhost:443"], "reached"),
        ("10.0.0.1", ["*"], [], "private"),
        ("10.0.0.1", [], ["10.0.0.1"], "reached"),
    ],
)
def test_a_name_is_resolved_once_and_a_private_address_needs_its_own_entry(name, listed, granted, expected):
    asked = []
    try:
        found = addresses(Host(name, 443), Access.of(listed, granted), lambda name: asked.append(name) or NAMES[name])
        outcome = "reached" if found == NAMES.get(name, [name]) else found
    except Stopped as stopped:
        outcome = "private" if "private" in stopped.why else "not looked up"
    assert outcome == expected and asked == [name] * (name in NAMES and expected != "not looked up")
