"""Deadlines, broken connections, redirects, proxies and certificates, over real sockets on loopback."""

import asyncio
import base64
import socket
import ssl
import subprocess

import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.paths import socket_address
from perdure.protocol.session.usage import Usage
from perdure.workers.route import Route
from tests.loop.providers.wire import (
    CHUNKED,
    DONE,
    STREAM,
    Ear,
    attempt,
    chunk,
    delta,
    http,
    message_events,
    model_at,
    ok,
    on_a_loop,
    once,
    serving,
    sse,
)
from tests.rig import need

HALF = sse(delta(content="half"))
KEY = "key-0123456789"


def sending(data, *, then_wait=False):
    async def answer(request):
        request.writer.write(data)
        if then_wait:
            await request.reader.read()

    return answer


@pytest.mark.parametrize(
    ("provider", "path", "header"),
    [("openai", "chat/completions", ("authorization", f"Bearer {KEY}")), ("anthropic", "messages", ("x-api-key", KEY))],
)
@on_a_loop
async def test_the_request_goes_under_the_base_with_its_query_and_the_key(provider, path, header):
    async with serving(ok()) as peer, model_at(f"{peer.url}/?v=1", provider=provider, api_key=KEY) as model:
        await attempt(model)
    assert peer.requests[0].target == f"/v1/{path}?v=1" and header in peer.requests[0].headers.items()


@on_a_loop
async def test_a_server_may_be_on_a_unix_socket_at_any_depth(tmp_path):
    (folder := tmp_path / ("deep folder " * 12)).mkdir()
    async with serving(ok(), socket=socket_address(folder / "m.sock")), model_at(f"unix://{folder}/m.sock") as model:
        assert (await attempt(model)).text == "ok"


@on_a_loop
async def test_the_local_server_is_waited_for_while_it_starts_and_loads(tmp_path):
    loading = [http(503, {"error": {"message": "Loading model"}})] * 2
    async with model_at(f"unix://{tmp_path}/m.sock", provider="local") as model:
        reply = asyncio.create_task(attempt(model))
        assert not (await asyncio.wait([reply], timeout=0.05))[0]
        async with serving(lambda _: loading.pop() if loading else ok(), socket=socket_address(tmp_path / "m.sock")):
            assert (await reply).usage == Usage(10, 5, 15, usd=0.0)


@on_a_loop
async def test_nothing_listening_is_unreachable_and_says_where(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url in (f"http://127.0.0.1:{closed.getsockname()[1]}/v1", f"unix://{tmp_path}/{'gone/' * 30}m.sock"):
            async with model_at(url) as model:
                error = await attempt(model)
            assert (error.cause, error.reached) == ("unreachable", "refused")
            assert url in error.problem.message and "base_url" in error.problem.hint


@pytest.mark.parametrize("data", [b"", b"SSH-2.0\r\n\r\n", CHUNKED + chunk(HALF), CHUNKED + b"junk\r\n", STREAM + HALF])
@on_a_loop
async def test_a_connection_that_breaks_is_a_cut_request_and_is_not_sent_again(data):
    async with serving(sending(data)) as peer, model_at(peer.url) as model:
        error = await attempt(model)
    assert (error.cause, error.reached, len(peer.requests)) == ("transient", "cut", 1)


@pytest.mark.parametrize(("ending", "then_wait"), [(delta("stop"), False), (DONE, False), (DONE, True)])
@on_a_loop
async def test_a_whole_reply_is_kept_whatever_becomes_of_its_connection(ending, then_wait):
    assert (await once(sending(CHUNKED + chunk(HALF + sse(ending)), then_wait=then_wait))).text == "half"


@pytest.mark.parametrize("data", [b"", STREAM + HALF])
@on_a_loop
async def test_a_silent_server_is_given_up_on(data):
    error = await once(sending(data, then_wait=True), silence_s=0.1)
    assert (error.cause, error.reached) == ("transient", "cut") and "silence_s" in error.problem.hint


def keeping_alive(times):
    async def answer(request):
        request.writer.write(STREAM + HALF)
        for _ in range(times):
            request.writer.write(b": keepalive\n\n" + sse(delta(content="")))
            await request.writer.drain()
            await asyncio.sleep(0.02)
        request.writer.write(sse(DONE))

    return answer


@on_a_loop
async def test_keep_alives_are_not_progress():
    assert "stall_s" in (await once(keeping_alive(10_000), stall_s=0.1)).problem.hint


@on_a_loop
async def test_keep_alives_carry_a_slow_server_past_the_deadline_for_silence():
    assert (await once(keeping_alive(110), silence_s=2.0)).text == "half"


@on_a_loop
async def test_cancelling_closes_the_connection_and_keeps_the_usage_so_far():
    counted, closed = asyncio.Queue(), asyncio.Event()
    ear = Ear()
    ear.counted = counted.put_nowait

    async def answer(request):
        await sending(STREAM + sse(next(message_events())), then_wait=True)(request)
        closed.set()

    async with serving(answer) as peer, model_at(peer.url, provider="anthropic") as model:
        sent = asyncio.create_task(attempt(model, ear))
        assert await counted.get() == Usage(10)
        sent.cancel()
        await closed.wait()


@pytest.mark.parametrize("failure", [OSError("disk full"), TimeoutError(), PerdureError("storage", "disk full")])
@on_a_loop
async def test_what_the_listener_raises_passes_through(failure):
    class Failing(Ear):
        def said(self, lane, text):
            raise failure

    with pytest.raises(type(failure)):
        await once(ok(), Failing())


@on_a_loop
async def test_a_huge_answer_or_refusal_is_not_read_to_its_end():
    endless = b"Content-Length: 99999999999\r\n\r\n"
    assert (await once(sending(b"HTTP/1.1 200 OK\r\n" + endless, then_wait=True))).problem.type == "invalid_reply"
    refusal = b"HTTP/1.1 503 X\r\nretry-after: 7\r\n" + endless + b"busy " * 20_000
    assert (await once(sending(refusal, then_wait=True))).retry_after_s == 7


@on_a_loop
async def test_a_connection_is_used_again_until_the_server_drops_one():
    answers = [ok(), ok(), b"", ok(), ok()]
    async with serving(lambda _: answers.pop(0)) as peer, model_at(peer.url) as model:
        for _ in range(5):
            await attempt(model)
    assert [request.connection for request in peer.requests] == [1, 1, 1, 2, 3]


@on_a_loop
async def test_a_connection_that_the_server_closed_while_idle_costs_no_attempt():
    async with serving(ok()) as peer, model_at(peer.url) as model:
        await attempt(model)
        peer.requests[0].writer.close()
        await peer.tasks[0]
        await once(ok())  # time for the news to arrive
        assert (await attempt(model)).text == "ok"


@on_a_loop
async def test_hundreds_of_streams_are_open_at_once():
    everyone = asyncio.Barrier(300)

    async def answer(request):
        await everyone.wait()
        request.writer.write(ok())

    async with serving(answer) as peer, model_at(peer.url) as model:
        assert {reply.text for reply in await asyncio.gather(*(attempt(model) for _ in range(300)))} == {"ok"}


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@on_a_loop
async def test_a_redirect_is_reported_and_never_followed(provider):
    async with serving(ok()) as other, serving(http(307, Location=other.url)) as peer:
        async with model_at(peer.url, provider=provider, api_key=KEY) as model:
            await model.window()
            error = await attempt(model)
        assert (error.cause, other.requests) == ("permanent", []) and other.url in error.problem.message


@pytest.mark.parametrize(
    ("url", "exempt", "direct"),
    [
        *((f"http://{host}:8/v1", "", True) for host in ("localhost", "127.0.0.2", "[::1]", "0.0.0.0", "a.localhost")),
        *(("http://a.b.test/v1", entry, True) for entry in ("*", "x, B.test", ".b.test", "*.test", "b.test:80")),
        *(("http://a.b.test/v1", entry, False) for entry in ("", "x.b.test", "st", "b.test:81", "10.0.0.0/8")),
        *(("http://192.0.2.7/v1", entry, True) for entry in ("192.0.2.0/24", "192.0.2.7:80")),
        ("http://192.0.2.7/v1", "2.7", False),
        ("http://[2001:db8::1]/v1", "2001:db8::/32", True),
    ],
)
def test_loopback_and_what_no_proxy_names_go_direct(url, exempt, direct):
    assert (Route.to(url).proxy({"HTTP_PROXY": "proxy:3128", "NO_PROXY": exempt}) is None) == direct


def test_the_proxy_is_chosen_by_scheme_and_lower_case_wins():
    environ = {"HTTPS_PROXY": "http://upper", "https_proxy": "http://lower", "ALL_PROXY": "http://all"}
    assert [Route.to(f"{scheme}://a.test").proxy(environ).host for scheme in ("https", "http")] == ["lower", "all"]
    with pytest.raises(PerdureError, match="ALL_PROXY is not the address of an HTTP proxy"):
        Route.to("https://a.test").proxy({"all_proxy": "socks5://proxy"})


@on_a_loop
async def test_a_proxy_gets_its_own_password_and_no_error_shows_it():
    async with serving(ok()) as proxy:
        environ = {"http_proxy": f"http://me:p%40ss@127.0.0.1:{proxy.port}"}
        async with model_at("http://model.test/v1", environ) as model:
            assert (await attempt(model)).text == "ok"
            proxy.answer = http(407)
            error = await attempt(model)
    assert proxy.requests[0].target == "http://model.test/v1/chat/completions"
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
    assert "407" in error.problem.message and "p%40ss" not in str(error.problem)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    need("openssl")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out pem -subj /CN=test"
    names = "subjectAltName=DNS:model.test,IP:127.0.0.1"
    subprocess.run([*command.split(), "-addext", names], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "pem", folder / "key")
    return str(folder / "pem"), context


@on_a_loop
async def test_a_private_authority_is_trusted_once_the_environment_names_it(certificate):
    pem, tls = certificate

    async def outcome(**environ):
        async with model_at(peer.url, environ) as model:
            return await attempt(model)

    async with serving(ok(), tls=tls) as peer:
        assert "SSL_CERT_FILE" in (await outcome()).problem.hint and not peer.requests
        assert "SSL_CERT_FILE" in (await outcome(SSL_CERT_FILE=f"{pem}.missing")).problem.message
        assert (await outcome(SSL_CERT_FILE=pem)).text == (await outcome(REQUESTS_CA_BUNDLE=pem)).text == "ok"


@on_a_loop
async def test_https_goes_through_a_tunnel_in_which_the_proxy_sees_no_key(certificate):
    pem, tls = certificate

    async def tunnel(request):
        request.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await request.writer.start_tls(tls)
        proxy.answer = ok()
        await proxy.serve(request.reader, request.writer)

    async with serving(tunnel) as proxy:
        environ = {"HTTPS_PROXY": f"127.0.0.1:{proxy.port}", "SSL_CERT_FILE": pem}
        async with model_at("https://model.test/v1", environ, api_key=KEY) as model:
            assert (await attempt(model)).text == "ok"
    connect, inner = proxy.requests
    assert (connect.method, connect.target) == ("CONNECT", "model.test:443")
    assert KEY not in str(connect.headers) and KEY in inner.headers["authorization"]
