"""A login at work, under the official client, against a server whose refresh tokens are good for one use."""

import asyncio
import base64
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import httpx2
import msgspec
import pytest
from mcp import Client
from mcp.client.oauth import OAuthError
from mcp.client.oauth import _http as sdk_http
from mcp.client.streamable_http import streamable_http_client
from starlette.responses import JSONResponse, RedirectResponse, StreamingResponse

from perdure.protocol.errors import PerdureError
from perdure.protocol.logins import interactive, oauth, store
from perdure.protocol.logins.oauth import LoginNeeded, RefreshFailed, StoredLogin
from perdure.protocol.paths import Home
from perdure.protocol.settings import Server
from tests.rig.waiting import PATIENCE_S, wait_for
from tests.vm.mcp.oauth_server import EXCHANGES, OAuthServer, browse, endless

ANOTHER_PROCESS = """
import asyncio, pathlib, sys, httpx2
from perdure.protocol.logins.oauth import StoredLogin
from perdure.protocol.paths import Home
from perdure.protocol.settings import Server

auth = StoredLogin(Home(pathlib.Path(sys.argv[1])), Server(url=sys.argv[2]))
asyncio.run(httpx2.AsyncClient(auth=auth, trust_env=False).post(sys.argv[2], json={}))
"""


class User:
    def __init__(self, home, server):
        self.home, self.server, self.settings = home, server, Server(url=server.url)

    @property
    def login(self):
        return store.load(self.home, self.server.url)

    async def log_in(self):
        pending = await interactive.begin(self.home, self.settings, port=1)  # the redirect is read, not followed
        address = browse(pending.url, follow=False).headers["location"]
        return await interactive.finish(self.home, self.settings, pending, address)

    def age(self, seconds):
        """As if that time had passed since the tokens were issued."""
        tokens = self.login.tokens
        tokens |= {name: tokens[name] - seconds for name in ("issued_at", "expires_at")}
        store.save(self.home, self.server.url, msgspec.structs.replace(self.login, tokens=tokens))

    def http(self):
        self.auth = StoredLogin(self.home, self.settings)
        return httpx2.AsyncClient(auth=self.auth, trust_env=False, timeout=PATIENCE_S)

    @asynccontextmanager
    async def connect(self, **options):
        http = self.http()
        async with http, Client(streamable_http_client(self.server.url, http_client=http), **options) as client:
            yield client

    def another_process(self):
        return subprocess.Popen([sys.executable, "-c", ANOTHER_PROCESS, self.home.root, self.server.url])


@pytest.fixture
def anyio_backend():
    return "asyncio"


pytestmark = pytest.mark.anyio


@pytest.fixture
def server():
    with OAuthServer() as server:
        yield server


@pytest.fixture
async def user(tmp_path, server):
    user = User(Home(tmp_path), server)
    await user.log_in()
    server.authorizations.clear()
    server.requests.clear()
    return user


async def count(client):
    return int((await client.call_tool("count")).content[0].text)


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


async def test_without_a_login_requests_go_bare_and_a_new_login_is_picked_up(user, server):
    async with user.connect() as client:
        store.remove(user.home, server.url)
        with pytest.raises(LoginNeeded, match="asks for a login"):
            await count(client)
        assert user.auth.needed == "it asks for a login" and server.authorizations[-1] is None
        await user.log_in()
        assert await count(client) == 1 and user.auth.needed == ""


@pytest.mark.parametrize("damage", [b"", b"\xff{", b'{"stamp": "a", "tokens": {"access_token": 7}}'])
async def test_a_damaged_file_asks_for_a_login_which_mends_it(user, server, damage):
    async with user.connect() as client:
        store.path_of(user.home, server.url).write_bytes(damage)
        with pytest.raises(LoginNeeded):
            await count(client)
        await user.log_in()
        assert await count(client) == 1


async def test_a_token_is_renewed_before_it_expires_and_the_stamp_stays(user, server):
    before = user.login
    user.age(3590)
    async with user.connect() as client:
        assert await count(client) == 1
    assert server.refreshes == 1 and f"Bearer {before.tokens['access_token']}" not in server.authorizations
    assert store.stamp(user.home, server.url) == before.stamp
    assert {*before.secrets, *server.access_tokens, *server.refresh_tokens} == {*store.secrets(user.home, server.url)}


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_many_refused_calls_share_one_refresh_and_none_waits_for_a_long_call(user, server, mode):
    async with user.connect(mode=mode) as client:
        long_call = asyncio.create_task(client.call_tool("hold"))
        await until(lambda: server.holding)
        server.expire()
        await asyncio.gather(*(count(client) for _ in range(10)))
        assert (server.calls, server.requests["token"]) == (10, 1)

        server.revoke()
        with pytest.raises(LoginNeeded, match=r"expired or was revoked.*invalid_grant"):
            await count(client)
        await user.log_in()
        server.release.set()
        assert (await long_call).content[0].text == "released" and server.calls == 10


async def test_processes_that_start_with_an_expired_token_share_one_refresh(user, server):
    user.age(7200)
    server.faults["token"] = "hang"
    with user.another_process() as other:
        await until(lambda: server.requests["token"])
        async with user.http() as http:
            request = asyncio.create_task(http.post(server.url, json={}))
            await asyncio.wait([request], timeout=0.2)  # time in which to go wrong
            server.faults.clear()
            await request
    assert other.returncode == 0 and server.requests["token"] == 1
    assert len(server.authorizations) == 2 and len(set(server.authorizations)) == 1


async def test_a_process_that_is_killed_in_a_refresh_leaves_no_lock(user, server):
    async def never(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass

    user.age(7200)
    server.faults["token"] = never
    with user.another_process() as other:
        await until(lambda: server.requests["token"])
        other.kill()
    server.faults.clear()
    async with user.connect() as client:
        assert await count(client) == 1


@pytest.mark.parametrize(
    "fault",
    ["fail", "flood", "lie", RedirectResponse("/token", 307), RedirectResponse("/", 302), JSONResponse([], 429)],
)
async def test_an_authorization_server_in_trouble_costs_no_login(user, server, fault):
    async with user.connect() as client:
        server.faults["token"] = fault
        user.age(3590)
        assert await count(client) == 1  # the token has ten seconds left
        before = user.login
        server.expire()
        with pytest.raises(RefreshFailed, match="could not be renewed"):
            await count(client)
        assert user.auth.needed == "" and user.login == before
        server.faults.clear()
        assert await count(client) == 2


async def test_a_refresh_that_is_answered_after_its_request_gave_up_is_kept(user, server, monkeypatch):
    async with user.connect() as client:
        before = user.login
        server.expire()
        server.faults["token"] = "hang"
        with monkeypatch.context() as patch, pytest.raises(RefreshFailed, match="does not answer"):
            patch.setattr(oauth, "WAIT_S", 0.2)
            await count(client)
        server.faults.clear()
        await until(lambda: user.login != before)
        assert await count(client) == 1 and server.requests["token"] == 1


async def test_a_refresh_that_is_never_answered_gives_up_its_lock(user, server, monkeypatch):
    monkeypatch.setattr(oauth, "REFRESH_S", 0.2)
    user.age(7200)
    server.faults["token"] = "hang"
    async with user.http() as http:
        with pytest.raises(RefreshFailed, match="does not answer"):
            await http.post(server.url, json={})
    with closing(await store.lock(user.home, server.url, wait_s=0)):
        assert server.authorizations == []


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_that_is_cancelled_during_a_refresh_is_never_sent(user, server, mode):
    async with user.connect(mode=mode) as client:
        assert await count(client) == 1  # so the handshake is over, and the next call begins the refresh
        user.age(7200)
        server.faults["token"] = "hang"
        call = asyncio.create_task(count(client))
        await until(lambda: server.requests["token"])
        call.cancel()
        await asyncio.wait([call])
        server.faults.clear()
        assert [await count(client), await count(client)] == [2, 3] and server.refreshes == 1


async def test_a_disk_that_cannot_be_written_does_not_spend_the_refresh_token(user, server):
    path = store.path_of(user.home, server.url)
    async with user.connect() as client:
        server.expire()
        (obstacle := path.with_name(f".{path.name}.new")).mkdir()
        with pytest.raises(RefreshFailed, match="Could not write"):
            await count(client)
        obstacle.rmdir()
        assert await count(client) == 1


async def test_a_server_that_refuses_every_token_with_an_endless_page_gets_one_refresh(user, server):
    server.faults["mcp"] = lambda *asgi: StreamingResponse(endless(), 401)(*asgi)
    async with user.http() as http:
        with pytest.raises(LoginNeeded, match="even with a new token"):
            await http.get(server.url)
        assert user.auth.needed == ""  # it only listened
    assert (server.requests["mcp"], server.refreshes) == (2, 1)


async def test_a_login_that_cannot_be_renewed_works_to_its_end(user, server):
    server.renewable = False
    await user.log_in()
    async with user.connect() as client:
        user.age(3590)
        assert await count(client) == 1
        user.age(20)
        with pytest.raises(LoginNeeded, match=r"its login has expired$"):
            await count(client)


async def test_the_next_login_asks_for_the_scope_that_was_lacking(user, server):
    async with user.connect() as client:
        stamp = user.login.stamp
        server.required_scopes[:] = ["write"]
        with pytest.raises(LoginNeeded, match=r"more rights than the login has \(write\)"):
            await count(client)
        assert user.login.stamp == stamp and server.refreshes == 0
        server.required_scopes[:] = ["read"]
        assert (await user.log_in()).scopes == ("read", "write")


async def test_a_client_that_was_registered_by_hand_renews_with_its_present_secret(user, server):
    server.register("mine", "the-first-secret", "http://127.0.0.1:1/callback")
    user.settings = Server(url=server.url, client_id="mine", client_secret="the-first-secret")
    await user.log_in()
    server.expire()
    server.clients["mine"].client_secret = "the-second-secret"
    user.settings = msgspec.structs.replace(user.settings, client_secret="the-second-secret")
    async with user.connect() as client:
        assert await count(client) == 1


async def test_tokens_go_to_no_other_server_and_a_password_in_a_url_is_still_sent(user, server):
    with OAuthServer(protected=False) as other:
        server.faults["mcp"] = RedirectResponse(other.url, 307)
        server.faults["token"] = RedirectResponse(f"{other.origin}/token", 307)
        async with user.http() as http:
            await http.post(other.url, json={})
            await http.post(server.url, json={}, follow_redirects=True)
            await http.post(other.url.replace("//", "//me:word@"), json={})
            user.age(7200)
            with pytest.raises(OAuthError):
                await http.post(server.url, json={})
        assert other.authorizations == [None, None, f"Basic {base64.b64encode(b'me:word').decode()}"]
        assert other.requests["token"] == 0


@pytest.mark.parametrize(
    ("exchange", "faults"),
    [
        ("mcp", "fail hang"),
        ("resource", "fail lie hang"),
        ("metadata", "fail flood lie hang"),
        ("register", "fail flood lie hang"),
        ("token", "fail flood lie hang"),
    ],
)
async def test_a_server_that_misbehaves_in_a_login_is_reported_and_the_last_login_stays(
    user, server, exchange, faults, monkeypatch
):
    before = user.login
    send = sdk_http.send

    def impatient(*args, **options):
        is_hung = server.faults[exchange] == "hang" and EXCHANGES.get(httpx2.URL(args[2]).path) == exchange
        return send(*args, **options | ({"timeout": 0.2} if is_hung else {}))

    monkeypatch.setattr(sdk_http, "send", impatient)
    for fault in faults.split():
        server.faults[exchange] = fault
        with pytest.raises(PerdureError, match=r"The login failed. [A-Z']") as failure:
            await user.log_in()
        assert len(str(failure.value)) < 200 and user.login == before


async def test_a_login_passes_over_a_flood_where_it_has_another_way_to_look(user, server):
    before = user.login
    server.faults |= {"mcp": "flood", "resource": "flood"}
    await user.log_in()
    assert user.login.stamp != before.stamp


async def test_an_authorization_server_that_is_down_is_named_and_costs_no_login(user, server):
    user.age(7200)
    before = user.login
    server.__exit__()
    async with user.http() as http:
        with pytest.raises(RefreshFailed, match=f"A request to {server.origin} failed: .*onnect"):
            await http.post(server.url, json={})
    assert user.login == before
