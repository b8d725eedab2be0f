"""The `fetch` tool."""

import gzip
import itertools
import re
import time

import pytest

from perdure.protocol.paths import Home
from perdure.protocol.rules.hosts import Access
from perdure.protocol.session.tools import UNTRUSTED
from perdure.workers.vm.guest.tool import Context
from perdure.workers.vm.proxy import fetch, gate, page
from tests.rig import Hold, wait_for
from tests.rig.acting import act, results_of, script

from .sites import held, proxies

HTML = {"Content-Type": "text/html"}
ARTICLE = (
    "<html><head><script>var noise;</script></head><body><nav>Menu</nav><main><h1>Guide</h1>"
    f"<p>{'Turn the dial to forty-two. ' * 20} See <a href='/more'>the café</a>.</p></main></body></html>"
)


@pytest.fixture
def get(tmp_path):
    """The tool itself, in this process."""

    def get(url, *allowed, rules=()):
        context = Context({"call": "c", "workspace": "/", "limit_s": 0})
        way = gate.Gate(Home(tmp_path), "uid", lambda: Access.of(allowed))
        return fetch.fetch(context, url, way, rules)

    return get


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        (HTML, ARTICLE.encode()),
        ({"Content-Type": "text/html; charset=ISO-8859-1"}, ARTICLE.encode("latin-1")),
        (HTML | {"Content-Encoding": "gzip"}, gzip.compress(ARTICLE.encode())),
    ],
    ids=["plain", "latin-1", "gzip"],
)
def test_a_page_comes_as_markdown_and_is_marked(get, site, headers, body):
    own = site(lambda request: (200, headers, body))
    text = get(f"{own.url}/a b/é?c=d#e", own.host)["text"]
    assert text.startswith(UNTRUSTED) and "# Guide" in text and f"[the café]({own.url}/more)" in text
    assert "noise" not in text and own.requests[0].path == "/a%20b/%C3%A9?c=d"


def test_without_the_extra_a_page_is_plain_text():
    html = "<style>p {}</style><h1>A &amp; <b>B</b></h1><p>c\n d<script>e</script><pre>f\n  g</pre>"
    assert page.plain_text(html, "") == "A & B\n\nc d\n\nf\n  g"


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ((200, {"Content-Type": "application/json"}, b'{"a": 1}'), "ok", '\n{"a": 1}'),
        ((200, HTML, b""), "ok", "It has no text"),
        ((404, {}, b"No such page"), "error", "HTTP status 404.]\n\nNo such page"),
        ((200, {"Content-Type": "application/pdf"}, b"%PDF"), "error", "no text, but application/pdf"),
        ((200, {}, b"\0\1"), "error", "no text"),
        ((200, {"Content-Length": 99, "Connection": "close"}, b"some"), "ok", "the server broke off.]\n\nsome"),
        ((200, {}, itertools.repeat(b"a" * 65536)), "ok", "over 5 MiB"),
        ((200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 50_000_000)), "ok", "over 5 MiB"),
        ((302, {"Location": "/"}, b""), "error", "redirects more than 10 times"),
        ((302, {"Location": "file:///etc/passwd"}, b""), "error", "cannot be fetched"),
    ],
    ids=["json", "empty", "404", "pdf", "binary", "cut", "endless", "bomb", "circle", "file"],
)
def test_whatever_a_server_gives_has_a_bounded_and_true_result(get, site, answer, status, words):
    own = site(lambda request: answer)
    result = get(own.url, own.host)
    assert result["status"] == status and words in result["text"] and len(result["text"]) <= fetch.SHOWN_CHARACTERS


@pytest.mark.parametrize("begins", [True, False])
def test_a_slow_server_is_given_up(get, site, monkeypatch, begins):
    def drip():
        while not time.sleep(0.05):
            yield b"a"

    monkeypatch.setattr(fetch, "FETCH_S", 2)
    hold = Hold()
    own = site(lambda request: drip() if begins else hold.block())
    assert ("took over 2 s.]\n\na" if begins else "did not answer within 2 s") in get(own.url, own.host)["text"]
    hold.release()


def test_each_redirect_is_held_to_the_list_and_to_the_rules(get, site):
    second = site()
    first = site(lambda request: (301, {"Location": f"{second.url}/there"}, b""))
    refused = get(first.url, first.host)
    assert refused["facts"]["network"] == {"reached": [first.host], "refused": [second.host]}
    assert f"leads to {second.url}/there" in refused["text"]
    assert "a rule" in get(first.url, first.host, second.host, rules=["fetch */there"])["text"] and not second.requests
    assert get(first.url, first.host, second.host)["text"].endswith("page")


def test_the_stacks_own_proxy_is_asked_with_its_password(get, site, monkeypatch):
    company = site(lambda request: (403, {}, b"") if request.command == "CONNECT" else b"passed on")
    for name in "http_proxy", "https_proxy":
        monkeypatch.setenv(name, f"http://ada:pw@127.0.0.1:{company.port}")
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr(gate, "_resolve", lambda name: [name] if name == "127.0.0.1" else [])
    assert get("http://example.com/a", "example.com")["text"].endswith("passed on")
    assert "own proxy answered 403" in get("https://example.com/a", "example.com")["text"]
    seen = [(request.path, request.headers["Proxy-Authorization"]) for request in company.requests]
    assert seen == [("http://example.com/a", "Basic YWRhOnB3"), ("example.com:443", "Basic YWRhOnB3")]


def test_a_long_page_is_read_in_parts_and_each_is_marked(stack, model, site, trusted):
    own = site(lambda request: "".join(f"line {n}\n" for n in range(4000)).encode(), trusted)
    stack.set(machine_allow_hosts=own.host)

    def read_on(results):
        result, offset = re.search(r'result "(\w+)" and offset (\d+)', results[0]).groups()
        return "read_on", {"result": result, "offset": int(offset)}

    parts = act(stack, model, ("fetch", {"url": own.url}), read_on)
    assert all(part.startswith(UNTRUSTED) for part in parts) and "line 3999" not in parts[0]
    assert all(f"line {n}\n" in parts[0] or f"line {n}" in parts[1] for n in range(4000))


def test_a_host_that_is_not_listed_is_asked_about_and_a_bad_url_is_named(stack, model, site):
    own = site()
    urls = own.url, "file:///etc/passwd", "example.com", f"http://ada@{own.host}"
    unasked, *bad = act(stack, model, *(("fetch", {"url": url}) for url in urls))
    assert "nobody was there" in unasked and not own.requests
    assert [result.split("' ")[1][:10] for result in bad] == ["does not b", "does not b", "has a user"]
    script(model, ("fetch", {"url": own.url}))
    stack.cli("run", "--detach", "-s", "a", "go")
    wait_for(lambda: stack.state().parked)
    stack.cli("answer", "a", "allow")
    stack.cli("attach", "a")
    assert results_of(model.requests[-1])[0].endswith("page")


@pytest.mark.parametrize(
    ("event", "status"), [("workers die", "ok"), ("proxy dies", "unknown"), ("cancel", "cancelled")]
)
def test_a_fetch_is_made_once_and_outlives_all_but_the_proxy(stack, model, site, event, status):
    hold = Hold()
    own = site(lambda request: held(hold))
    stack.set(machine_allow_hosts=own.host)
    script(model, ("fetch", {"url": own.url}))
    child = stack.start("go")
    hold.wait_until_reached()
    if event == "workers die":
        stack.kill("all")
        hold.release()
    elif event == "proxy dies":
        proxies(stack)[0].kill()
    else:
        stack.cli("cancel", "a")
    stack.finish(child, code=int(event == "cancel"))
    hold.release()
    assert [result["status"] for result in stack.records(kind="result")] == [status] and len(own.requests) == 1


def test_a_redirect_is_held_to_the_clients_own_rules(stack, model, site):
    own = site(lambda request: (302, {"Location": "/admin"}, b""))
    stack.set(machine_allow_hosts=own.host)
    stack.cli("up")
    script(model, ("fetch", {"url": own.url}))
    stack.cli("run", "go", env=stack.env | {"PERDURE_TOOLS_DENY": "fetch */admin"})
    assert "a rule" in model.last_text() and len(own.requests) == 1


def test_a_page_that_is_a_list_of_links_keeps_them(get, site):
    links = "".join(f"<li><a href='{n}.html'>Chapter {n}</a></li>" for n in range(100))
    own = site(
        lambda request: (200, HTML, f"<html><body><p>Welcome.</p><nav><ul>{links}</ul></nav></body></html>".encode())
    )
    assert f"{own.url}/99.html" in get(own.url, own.host)["text"]
