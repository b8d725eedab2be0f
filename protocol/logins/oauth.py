"""Sends a stored login with each request and keeps it fresh, with no person at hand.

A refresh token may be good for one use. So a refresh holds the login's lock from reading the old tokens until the new
ones are synced, and goes on even if the request that began it is given up. No other request waits for the lock.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress

import httpx2
import msgspec
from mcp.client.oauth import (
    BearerAuth,
    Challenge,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    ServerSettings,
    StepContext,
    Tokens,
)

from ..errors import PerdureError
from ..paths import Home
from ..settings import Server
from ..store.disk import File
from ..text import one_line
from . import store
from .steps import MAX_REASON, configured_client, http_client, reason_of, tokens_of, with_tokens

WAIT_S = 10.0  # of a request for a refresh; less than a server has to start, so that the true cause is told
REFRESH_S = 30.0
MAX_SENDS = 3  # with the stored token, with one that another request got meanwhile, and with one of its own
MAX_WANTED_SCOPES = 32

_refreshes: set[asyncio.Task[tuple[Tokens, bool]]] = set()  # the event loop alone would not keep them alive


# The transport hands an OAuthError to the caller of the one request that it stopped, and stays open for the others.
class LoginNeeded(OAuthError):
    """The server did not take the request, and will not until a person logs in."""


class RefreshFailed(OAuthError):
    """The server did not take the request. The login is kept, and may work later."""


class StoredLogin(httpx2.Auth):
    def __init__(self, home: Home, server: Server) -> None:
        self._home = home
        self._server = server
        self.needed = ""  # why a message last met LoginNeeded, until the server accepts another

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        is_message = request.method == "POST"  # a GET only listens, perhaps for the result of a call that was taken
        await request.aread()
        try:
            tokens = await self._current() if _origin(request.url) == _origin(httpx2.URL(self._server.url)) else None
            is_new = False
            for sends in range(1, MAX_SENDS + 1):
                response = yield await _signed(request, tokens)
                challenge = Challenge.from_response(response, self._server.url)
                if challenge is None:
                    if is_message and response.is_success:
                        self.needed = ""
                    return
                await _drop_body(response)
                if tokens is None:
                    raise LoginNeeded("it asks for a login")
                if challenge.insufficient_scope:
                    raise await self._lacking(challenge.scopes[:MAX_WANTED_SCOPES])
                if is_new or sends == MAX_SENDS:
                    raise LoginNeeded("it refuses the login, even with a new token")
                tokens, is_new = await self._replace(tokens)
        except LoginNeeded as error:
            if is_message:
                self.needed = str(error)
            raise
        except PerdureError as error:
            raise RefreshFailed(f"its login could not be used: {str(error).removesuffix('.')}") from error

    async def _current(self) -> Tokens | None:
        tokens = tokens_of(store.load(self._home, self._server.url))
        if tokens and tokens.expires_soon:
            try:
                tokens, _ = await self._replace(tokens)
            except (LoginNeeded, RefreshFailed, PerdureError):
                if tokens.expired:
                    raise
        return tokens

    async def _replace(self, stale: Tokens) -> tuple[Tokens, bool]:
        """Other tokens, and whether they were issued just now."""
        try:
            async with asyncio.timeout(WAIT_S):
                lock = await store.lock(self._home, self._server.url)
                refresh = asyncio.create_task(self._refresh(stale, lock))
                _refreshes.add(refresh)
                refresh.add_done_callback(_forget)
                return await asyncio.shield(refresh)
        except TimeoutError:
            raise RefreshFailed("its login could not be renewed: the authorization server does not answer") from None

    async def _refresh(self, stale: Tokens, lock: File) -> tuple[Tokens, bool]:
        with closing(lock):
            login = store.load(self._home, self._server.url)
            tokens = tokens_of(login)
            if login is None or tokens is None:
                raise LoginNeeded("it asks for a login")
            if tokens != stale and not tokens.expired:
                return tokens, False
            if not tokens.refresh_token:
                raise LoginNeeded("its login has expired")
            await self._save(login)  # a disk that cannot keep the new token must not cost the old one
            tokens = await self._exchange(tokens)
            await self._save(with_tokens(login, tokens))
            return tokens, True

    async def _exchange(self, tokens: Tokens) -> Tokens:
        try:
            client = configured_client(self._server, tokens.authorization_server.issuer)
            context = StepContext(
                server_url=self._server.url, settings=ServerSettings(client=client), http_client_factory=http_client
            )
            async with asyncio.timeout(REFRESH_S):
                return await OAuthSteps().refresh(context, tokens)
        except OAuthError as error:
            if _is_refusal(error):
                raise LoginNeeded(f"its login has expired or was revoked ({reason_of(error)})") from None
            raise RefreshFailed(f"its login could not be renewed ({reason_of(error)})") from None

    async def _lacking(self, scopes: tuple[str, ...]) -> LoginNeeded:
        """Notes the scopes, or the next login would get the same ones as the last."""
        with suppress(PerdureError), closing(await store.lock(self._home, self._server.url, wait_s=WAIT_S)):
            if login := store.load(self._home, self._server.url):
                wanted = tuple(dict.fromkeys((*scopes, *login.wanted_scopes)))[:MAX_WANTED_SCOPES]
                await self._save(msgspec.structs.replace(login, wanted_scopes=wanted))
        named = f" ({one_line(' '.join(scopes))[:MAX_REASON]})" if scopes else ""
        return LoginNeeded(f"it asks for more rights than the login has{named}")

    async def _save(self, login: store.Login) -> None:
        await asyncio.to_thread(store.save, self._home, self._server.url, login)


async def _signed(request: httpx2.Request, tokens: Tokens | None) -> httpx2.Request:
    if tokens:  # BearerAuth also stops a call that was cancelled while it waited for a refresh
        async with aclosing(BearerAuth(tokens.access_token).async_auth_flow(request)) as flow:
            return await anext(flow)
    if request.url.username or request.url.password:  # as a client with no `auth` would send them
        return next(httpx2.BasicAuth(request.url.username, request.url.password).auth_flow(request))
    return request


async def _drop_body(response: httpx2.Response) -> None:
    """The client would read it to its end before it sends again, and it may have none."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    await response.stream.aclose()
    response.stream = httpx2.ByteStream(b"")


def _is_refusal(error: OAuthError) -> bool:
    """Nonsense and redirects say nothing about the login, although the package takes them for refusals."""
    if isinstance(error, OAuthUnavailableError) or error.reason == "invalid_response":
        return False
    return error.response is None or error.response.is_client_error or error.error_code is not None


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _forget(refresh: asyncio.Task[tuple[Tokens, bool]]) -> None:
    _refreshes.discard(refresh)
    if not refresh.cancelled() and not isinstance(refresh.exception(), OAuthError | PerdureError | TimeoutError):
        refresh.result()  # a bug is reported even if its request has gone
