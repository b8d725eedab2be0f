"""Who is let in, the limits, and how the port follows the settings."""

import socket
import stat
from contextlib import ExitStack, closing
from urllib.parse import unquote

import pytest

from tests.rig import says, wait_for

from .web import TOKEN, Web, free_port


def test_everything_but_health_and_the_consoles_files_needs_the_token(web):
    paths = [*web.ok("/api/openapi.json")["paths"], "/api/openapi.json", "/metrics", "/v1/models", "/nowhere"]
    for path in (*paths, "/v1/chat/completions"):
        for body in (None, {}):
            assert web.request(path, body, Authorization=None).refusal == (401, "unauthorized"), path
    for wrong in ("Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", TOKEN, b"Bearer \xff"):
        assert web.request("/v1/models", Authorization=wrong).status == 401
    assert web.request(f"/v1/models?token={TOKEN}", Authorization=None).status == 401
    assert web.request("/v1/models", Authorization=f"bearer  {TOKEN}").status == 200
    for path in ("/healthz", "/", "/static/app.js"):
        assert web.request(path, Authorization=None).status == 200
    assert web.request("/static/..%2Fguards.py", Authorization=None).status == 404


def test_a_foreign_host_or_origin_is_refused_even_with_the_token(web):
    for host in ("evil.example", "127.0.0.1.evil.example", "evil.example@127.0.0.1", "127.0.0.1:x", "[", b"\xff"):
        assert [web.request(path, Host=host).refusal for path in ("/", "/v1/models")] == [(403, "forbidden")] * 2
    for origin in ("https://evil.example", "null", "", "http://127.0.0.1:1", f"http://evil.example:{web.port}"):
        assert web.request("/api/sessions", {}, Origin=origin).refusal == (403, "forbidden")
    assert web.request("/v1/models", Origin=web.url).status == 200
    assert web.request("/v1/models", Host="localhost:9000", Origin="http://localhost:9000").status == 200  # a tunnel


def test_every_answer_carries_a_strict_policy(web):
    for response in (web.request("/"), web.request("/nowhere"), web.request(f"{web.session()}/events?until=now")):
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert response.headers["X-Content-Type-Options"] == "nosniff"


def test_a_body_that_is_declared_too_large_is_refused_before_it_is_sent(web):
    assert web.request("/api/sessions", b"", Content_Length=str(2**40)).refusal == (413, "too_large")


def test_the_port_the_token_and_the_limits_follow_the_settings(stack, model):
    stack.cli("up")
    pid = stack.pids()["transport"]
    assert "no port is set" in stack.cli("web", code=1).stderr

    def configure(port, more=""):
        stack.configure(f"[http]\nport = {port}\n{more}")
        stack.status()

    configure(port := free_port())
    wait_for((web := Web(stack, model, port)).is_listening)
    link = stack.cli("web").stdout.strip()
    web.token, file = unquote(link.partition("token=")[2]), stack.home.root / "http.token"
    assert link.startswith(f"{web.url}/#") and web.token == file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    with closing(web.stream(f"{web.session()}/events")) as stream:
        more = (
            f'token = "{TOKEN}"\nmax_body_bytes = 100\nhosts = ["Agent.example:443"]\nworkspace = "{stack.workspace}"'
        )
        configure(port, more)
        assert list(stream) == []  # the old token's streams end with it
    assert web.request("/v1/models").status == 401
    web.token = TOKEN
    assert web.request("/api/sessions", iter([b" " * 80] * 2)).refusal == (413, "too_large")
    created = web.ok("/api/sessions", {}, Host="agent.example", Origin="https://agent.example")
    assert created["workspace"] == str(stack.workspace)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        configure(taken.getsockname()[1], more)
        wait_for(lambda: f"stays on port {port}" in stack.process_log())
        assert web.request("/v1/models").status == 200

    moved = Web(stack, model)
    configure(moved.port, f"{more}\nmax_connections = 2")
    wait_for(lambda: moved.is_listening() and not web.is_listening())
    with ExitStack() as held:
        for _ in range(2):
            wait_for(lambda: held.enter_context(closing(moved.send("/healthz"))).getresponse().status == 200)
        assert moved.request("/v1/models").refusal == (503, "overloaded")
    wait_for(lambda: moved.request("/v1/models").status == 200)

    configure(0)
    wait_for(lambda: not moved.is_listening())
    assert stack.pids()["transport"] == pid


def test_a_port_in_use_fails_the_start_and_says_so(stack):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        stack.set(http_port=(port := taken.getsockname()[1]))
        assert f"127.0.0.1:{port}: Address already in use" in stack.cli("up", code=1).stderr


def test_the_generated_token_outlives_the_worker_and_an_editor(stack, model):
    web = Web(stack, model, token="").start()
    web.token = stack.cli("web", "--token").stdout.strip()
    (stack.home.root / "http.token").write_text(f"{web.token}\r\n", encoding="utf-8-sig")
    web.kill("transport")
    assert len(web.token) >= 32 and web.request("/v1/models").status == 200


@pytest.mark.slow
def test_a_reader_that_stalls_is_dropped_and_delays_nobody(web):
    path = web.session()
    web.model.script(says(*["x" * 50_000] * 40))
    with closing(web.stream(f"{path}/events")):
        assert len(web.ok(f"{path}/prompt", {"content": "go", "wait": True})["result"]["text"]) == 2_000_000
        wait_for(lambda: "stopped reading" in web.stack.process_log())
        wait_for(lambda: b"perdure_http_streams 0.0" in web.request("/metrics").body)


@pytest.mark.slow
def test_a_client_that_never_finishes_its_request_is_not_waited_for(web):
    with socket.create_connection(("127.0.0.1", web.port), timeout=60) as headless:
        headless.sendall(b"GET / HTTP/1.1\r\nHost: ")
        assert web.request("/api/sessions", b"{", Content_Length="2").refusal == (408, "too_slow")
        assert headless.recv(1) == b""


def test_what_is_not_http_is_refused_and_kept_out_of_the_log(web):
    with socket.create_connection(("127.0.0.1", web.port), timeout=60) as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\0\r\n\r\n" % TOKEN.encode())
        assert b" 400 " in connection.recv(100)
    assert web.request("/healthz").status == 200 and TOKEN not in web.stack.process_log()
