"""A server behind OAuth, made with the official package, and a person who logs in to it.

    with OAuthServer() as server:
        stack.configure(f'[mcp.tracker]\nurl = "{server.url}"')
        log_in(stack, "tracker")

It runs in a thread of the test's process, so a test steers it through its attributes. Its tools are `count`, `echo`
and `hold`, which returns once `release` is set.
"""

import asyncio
import secrets
import socket
import subprocess
import threading
import time
from collections import Counter

import httpx2
import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from starlette.responses import JSONResponse, Response, StreamingResponse

from tests.rig.stack import PROGRAM
from tests.rig.waiting import PATIENCE_S, wait_for

EXCHANGES = {
    "/mcp": "mcp",
    "/.well-known/oauth-protected-resource/mcp": "resource",
    "/.well-known/oauth-authorization-server": "metadata",
    "/register": "register",
    "/authorize": "authorize",
    "/token": "token",
}


class OAuthServer:
    """`faults[exchange]` is "hang" (until it is removed), "fail", "flood", "lie", or any ASGI application."""

    def __init__(self, *, registration=True, protected=True, **http_options):
        self.faults = {}
        self.requests = Counter()  # by exchange
        self.authorizations = []  # the header of each request to /mcp, or None
        self.calls = 0  # of `count`
        self.holding = 0
        self.refreshes = 0
        self.release = threading.Event()
        self.lifetime_s = 3600
        self.renewable = True
        self.denial = None  # the words with which the next logins are denied
        self.required_scopes = ["read"]  # the application keeps this very list
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}

        self._listener = socket.create_server(("127.0.0.1", 0))
        self.origin = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.url = f"{self.origin}/mcp"
        self._app = self._build(registration, protected).streamable_http_app(**http_options)
        config = uvicorn.Config(self._serve, interface="asgi3", log_config=None, timeout_graceful_shutdown=0)
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._uvicorn.run, args=([self._listener],), daemon=True)

    def __enter__(self):
        self._thread.start()
        wait_for(lambda: self._uvicorn.started, "the server to start")
        return self

    def __exit__(self, *_):
        self.faults.clear()
        self.release.set()
        self._uvicorn.should_exit = True
        self._thread.join(PATIENCE_S)

    def expire(self):
        """Access tokens stop working, with no warning. Refresh tokens still work."""
        self.access_tokens.clear()

    def revoke(self):
        self.refresh_tokens.clear()
        self.access_tokens.clear()

    def register(self, client_id, client_secret, redirect_uri):
        self.clients[client_id] = OAuthClientInformationFull(
            client_id=client_id,
            client_secret=client_secret,
            redirect_uris=[redirect_uri],
            token_endpoint_auth_method="client_secret_post",
            scope="read write",
        )

    def _build(self, registration, protected):
        auth = AuthSettings(
            issuer_url=self.origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=[],
            scopes_supported=None,
            client_registration_options=ClientRegistrationOptions(enabled=registration, valid_scopes=["read", "write"]),
        )
        auth.required_scopes = self.required_scopes
        options = {"auth": auth, "auth_server_provider": _Provider(self)} if protected else {}
        server = MCPServer("guarded", log_level="CRITICAL", **options)

        @server.tool()
        def count() -> int:
            self.calls += 1
            return self.calls

        @server.tool()
        def echo(text: str) -> str:
            return text

        @server.tool()
        async def hold() -> str:
            self.holding += 1
            while not self.release.is_set():
                await asyncio.sleep(0.01)
            return "released"

        return server

    async def _serve(self, scope, receive, send):
        exchange = EXCHANGES.get(scope.get("path"))
        self.requests[exchange] += 1
        if exchange == "mcp":
            self.authorizations.append(dict(scope["headers"]).get(b"authorization", b"").decode() or None)
        while self.faults.get(exchange) == "hang":
            await asyncio.sleep(0.01)
        fault = self.faults.get(exchange, self._app)
        await (_FAULTS[fault]() if isinstance(fault, str) else fault)(scope, receive, send)


async def endless():
    while True:
        yield b"[" * 65536
        await asyncio.sleep(0)


_FAULTS = {
    "fail": lambda: Response("Down for repairs", 503),
    "flood": lambda: StreamingResponse(endless(), media_type="application/json"),
    "lie": lambda: JSONResponse(
        {"access_token": "two\r\nlines", "client_id": [], "authorization_servers": 7, "token_endpoint": 7}
    ),
}


class _Provider:
    """Consents at once. A refresh token is good for one use."""

    def __init__(self, server):
        self._server = server

    async def get_client(self, client_id):
        return self._server.clients.get(client_id)

    async def register_client(self, client):
        self._server.clients[client.client_id] = client

    async def authorize(self, client, params):
        back = str(params.redirect_uri)
        if denial := self._server.denial:
            return construct_redirect_uri(back, error="access_denied", error_description=denial, state=params.state)
        code = secrets.token_hex(16)
        self._server.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **params.model_dump(exclude={"state"})
        )
        return construct_redirect_uri(back, code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self._server.codes.get(code)

    async def exchange_authorization_code(self, client, code):
        return self._issue(self._server.codes.pop(code.code))

    async def load_refresh_token(self, client, token):
        return self._server.refresh_tokens.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        self._server.refreshes += 1
        return self._issue(self._server.refresh_tokens.pop(token.token))

    async def load_access_token(self, token):
        return self._server.access_tokens.get(token)

    def _issue(self, grant):
        server = self._server
        terms = {"client_id": grant.client_id, "scopes": grant.scopes, "resource": grant.resource}
        access, refresh = f"access-{secrets.token_hex(16)}", f"refresh-{secrets.token_hex(16)}"
        server.access_tokens[access] = AccessToken(token=access, **terms)
        server.refresh_tokens[refresh] = RefreshToken(token=refresh, **terms)
        return OAuthToken(
            access_token=access,
            refresh_token=refresh if server.renewable else None,
            expires_in=server.lifetime_s,
            scope=" ".join(grant.scopes),
        )


def start_login(stack_or_env, name, *options):
    """The real command, once it has printed its link, which is its `link`."""
    env = getattr(stack_or_env, "env", stack_or_env)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = subprocess.Popen([PROGRAM, "mcp", "login", name, *options], env=env, bufsize=0, **pipes)
    said = b""
    while not (line := command.stderr.readline()).startswith(b"http"):
        assert line, f"exit {command.wait()}, with no link: {said.decode()}"
        said += line
    command.link = line.decode().strip()
    return command


def browse(link, *, follow=True):
    return httpx2.get(link, follow_redirects=follow, trust_env=False, timeout=PATIENCE_S)


def log_in(stack_or_env, name, *options):
    """Run `perdure mcp login`, play the browser, and return what the command printed on stdout."""
    with start_login(stack_or_env, name, "--no-browser", *options) as command:
        try:
            page = browse(command.link)
            out, err = command.communicate(timeout=PATIENCE_S)
        finally:
            command.kill()
    assert command.returncode == 0 and "logged in" in page.text, (page.text, err.decode())
    return out.decode()
