"""HTTP to one model server: connections, deadlines, and what a failure of either means."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from typing import Any

import aiohttp
from yarl import URL

from .....protocol import settings
from .....protocol.errors import PerdureError, Problem
from .....protocol.paths import socket_address
from ....route import Route, authorities
from ..interface import ModelError
from . import failures
from .reply import Draft
from .sse import MAX_STREAM_BYTES

CONNECT_S = 10.0
PROBE_S = 5.0
MAX_PROBE_BYTES = 8 * 1024 * 1024
USAGE_WAIT_S = 15.0  # for the usage that follows a whole reply
END_WAIT_S = 0.25  # for the end of a body after its last event, which lets the connection be used again
KEEP_ALIVE_S = 4.0  # below the 5 s after which uvicorn, Node and llama.cpp close an idle connection

_HEADERS = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "perdure"}
_MAX_HEADER_BYTES = 64 * 1024
_BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_PROXY_HINT = "Check the proxy variables. A user and password go in the address: http://user:password@host:port."


class _Watch:
    """The deadlines for bytes and for progress. One timer checks both when it fires, so a chunk sets no timer."""

    def __init__(self, timeout: asyncio.Timeout, silence_s: float, stall_s: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeout = timeout
        self._silence_s = silence_s
        self._stall_s = stall_s
        self._heard = self._progressed = self._loop.time()
        self._size = 0
        self._timer = self._loop.call_at(self._due(), self._check)

    def heard(self, draft: Draft) -> None:
        self._heard = self._loop.time()
        if draft.size != self._size:
            self._size = draft.size
            self._progressed = self._heard

    def hurry(self, stall_s: float) -> None:
        if stall_s < self._stall_s:
            self._stall_s = stall_s
            self._progressed = self._heard
            self.stop()
            self._timer = self._loop.call_at(self._due(), self._check)

    def stop(self) -> None:
        self._timer.cancel()

    def failure(self) -> ModelError:
        if self._heard + self._silence_s <= self._progressed + self._stall_s:
            what = f"sent nothing for {self._silence_s:g} s"
            setting = "silence_s"
        else:
            what = f"made no progress for {self._stall_s:g} s"
            setting = "stall_s"
        return failures.cut(f"The model's server {what}.", f"If it is only slow, raise `model.{setting}`.")

    def _due(self) -> float:
        return min(self._heard + self._silence_s, self._progressed + self._stall_s)

    def _check(self) -> None:
        if self._due() > self._loop.time():
            self._timer = self._loop.call_at(self._due(), self._check)
        else:
            self._timeout.reschedule(0)


class Server:
    """Redirects are never followed, so a key and a conversation go to the configured address and nowhere else.

    A request that meets a closed connection is not sent again here, since the server may have read it and the log
    must count it. Stale connections are avoided instead: they idle briefly, and a server that drops one gets no more.
    """

    def __init__(self, route: Route, config: settings.Model, environ: Mapping[str, str]) -> None:
        self.route = route
        self._config = config
        self._environ = environ
        self._proxy = route.proxy(environ)
        self._sessions: dict[bool, aiohttp.ClientSession] = {}  # by whether they reuse connections
        self._reuse = route.socket is None
        self._authorities: asyncio.Future[ssl.SSLContext] | None = None  # read once, however many requests wait

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def ask(
        self, path: str, headers: dict[str, str], body: bytes | None = None, timeout_s: float = PROBE_S
    ) -> tuple[int, Any]:
        """The status of a small request, 0 if nothing answered, and its JSON if it succeeded."""
        try:
            async with asyncio.timeout(timeout_s), await self._request(self.route.url(path), headers, body) as response:
                data = await _read(response, MAX_PROBE_BYTES)
        except (aiohttp.ClientError, OSError, ValueError, PerdureError):
            return 0, None
        return response.status, failures.parse(data) if response.status == 200 else None

    async def post(self, url: URL, headers: dict[str, str], body: bytes, draft: Draft) -> None:
        """Feed the answer to `draft`. Once the reply is whole, no trouble with the connection can spoil it."""
        timeout = asyncio.timeout(None)
        watch = _Watch(timeout, self._config.silence_s, self._config.stall_s)
        try:
            async with timeout, await self._start(url, headers, body) as response:
                await self._check(response)
                await self._follow(response, draft, watch)
        except TimeoutError:
            if not timeout.expired():
                raise  # the listener's own
            if draft.stop is None and not draft.closed:
                raise watch.failure() from None
        finally:
            watch.stop()

    async def _request(self, url: URL, headers: dict[str, str], body: bytes | None = None) -> aiohttp.ClientResponse:
        session = self._sessions.get(self._reuse) or await self._open(self._reuse)
        method = "GET" if body is None else "POST"
        response = await session.request(
            method, url, data=body, headers=headers, proxy=self._proxy, allow_redirects=False
        )
        if response.headers.get("Server") == "llama.cpp":  # it closes a connection after a stream, and does not say so
            self._reuse = False
        return response

    async def _open(self, reuse: bool) -> aiohttp.ClientSession:
        secure = "https" in (self.route.base.scheme, self._proxy and self._proxy.scheme)
        context = await self._trusted() if secure else None
        if reuse not in self._sessions:  # another request may have opened it meanwhile
            pool: dict[str, Any] = {"keepalive_timeout": KEEP_ALIVE_S} if reuse else {"force_close": True}
            connector: aiohttp.BaseConnector
            if self.route.socket:
                connector = aiohttp.UnixConnector(socket_address(self.route.socket), limit=0, **pool)
            else:
                connector = aiohttp.TCPConnector(limit=0, ssl=context or True, **pool)
            self._sessions[reuse] = aiohttp.ClientSession(
                connector=connector,
                headers=_HEADERS,
                timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_S),
                cookie_jar=aiohttp.DummyCookieJar(),
                max_field_size=_MAX_HEADER_BYTES,
            )
        return self._sessions[reuse]

    async def _trusted(self) -> ssl.SSLContext:
        if not (reading := self._authorities) or (reading.done() and reading.exception()):
            reading = self._authorities = asyncio.get_running_loop().run_in_executor(None, authorities, self._environ)
        return await asyncio.shield(reading)

    async def _start(self, url: URL, headers: dict[str, str], body: bytes) -> aiohttp.ClientResponse:
        try:
            return await self._request(url, headers, body)
        except PerdureError as error:
            raise ModelError("permanent", error.problem) from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> ModelError:
        where = f"the model's server at {self.route}"
        if self._proxy:
            where += f" through the proxy {self._proxy.host_port_subcomponent}"
        hint = f"Check that it is running, and {'the proxy variables' if self._proxy else '`model.base_url`'}."
        match error:
            case aiohttp.ClientConnectorCertificateError():
                reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
                hint = "If it has a private certificate authority, name that one's PEM file in SSL_CERT_FILE."
                return ModelError("permanent", _unreachable(where, reason, hint))
            case aiohttp.ClientSSLError():
                hint = "If the server speaks plain HTTP, start `model.base_url` with http://."
                return ModelError("permanent", _unreachable(where, error.strerror, hint))
            case aiohttp.ClientHttpProxyError():
                problem = _unreachable(where, f"the proxy answered {error.status} {error.message}", _PROXY_HINT)
                return ModelError("unreachable" if error.status >= 500 else "permanent", problem)
            case aiohttp.ConnectionTimeoutError():
                return ModelError("unreachable", _unreachable(where, f"no connection in {CONNECT_S:g} s", hint))
            case OSError() if isinstance(error, aiohttp.ClientConnectorError) or not self._sessions:
                reason = os.strerror(error.errno) if (error.errno or 0) > 0 and error.errno else error.strerror
                return ModelError("unreachable", _unreachable(where, reason or "the connection failed", hint))
            case ValueError():
                hint = "Check `model.base_url`. It cannot hold a password if a key is set too."
                return ModelError("permanent", _unreachable(where, "no valid request can be made to it", hint))
            case _:
                self._reuse = False
                return failures.cut(f"No answer came from {where}: {_reason(error)}.", hint)

    async def _check(self, response: aiohttp.ClientResponse) -> None:
        status = response.status
        if 200 <= status < 300:
            if (response.content_length or 0) > MAX_STREAM_BYTES:
                raise failures.too_large("answer", MAX_STREAM_BYTES)
        elif 300 <= status < 400:
            target = failures.quote(response.headers.get("Location", "another address").partition("?")[0])
            message = f"The model's server redirects to {target} (HTTP {status}), and a key never follows a redirect."
            raise ModelError(
                "permanent", Problem("model_redirect", message, "Set `model.base_url` to the new address.")
            )
        elif status == 407:
            raise ModelError("permanent", _unreachable(str(self.route), "the proxy answered 407", _PROXY_HINT))
        else:
            body = await _read(response, failures.MAX_ERROR_BYTES)
            raise failures.classify(status, failures.parse(body), response.headers)

    async def _follow(self, response: aiohttp.ClientResponse, draft: Draft, watch: _Watch) -> None:
        content = response.content
        while not content.at_eof():
            if draft.closed or draft.stop:
                watch.hurry(END_WAIT_S if draft.closed else USAGE_WAIT_S)
            try:
                chunk = await content.readany()
            except _BROKEN as error:
                if draft.closed or draft.stop:
                    return
                raise failures.cut(f"The model's answer broke off: {_reason(error)}.") from error
            draft.feed(chunk)
            watch.heard(draft)
        draft.end()


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """As much of a body as comes promptly and fits: with a status in hand, the rest is not worth a failure."""
    data = bytearray()
    try:
        async with asyncio.timeout(PROBE_S):
            while len(data) < limit and (chunk := await response.content.read(limit - len(data))):
                data += chunk
    except _BROKEN:
        pass
    return bytes(data)


def _unreachable(where: str, reason: object, hint: str) -> Problem:
    return Problem("model_unreachable", failures.quote(f"Could not reach {where}: {reason}."), hint)


def _reason(error: BaseException) -> str:
    """In our words, since the library's include the address with its query."""
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.http.HttpProcessingError):
        return "what it sent is not HTTP"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "the connection was closed"
