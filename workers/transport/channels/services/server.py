"""HTTP to a chat service: deadlines, limits on size, and whether a request that failed may have arrived."""

import asyncio
import os
import ssl
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec
from yarl import URL

from .....protocol.errors import PerdureError
from .....protocol.text import one_line, replace_lone_surrogates
from ....route import Route, authorities
from ..interface import ServiceError

CONNECT_S = 10.0
ANSWER_S = 30.0  # beyond the time for which a poll is held
DOWNLOAD_S = 120.0
MAX_ANSWER_BYTES = 64 * 1024 * 1024
MAX_WAIT_S = 86400.0  # that a service may ask for
MAX_REASON_CHARACTERS = 300

_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)

T = TypeVar("T")


class Response(NamedTuple):
    status: int
    body: bytes  # at most one byte more than was wanted
    retry_after: str


class Server:
    """Only a download follows a redirect, and aiohttp then keeps the token from any other host."""

    def __init__(self, url: str) -> None:
        self.token = ""
        self.is_known_good = False  # since the token was last tried
        self._url = url
        self._session: aiohttp.ClientSession | None = None
        self._authorities: ssl.SSLContext | None = None

    def __str__(self) -> str:
        return self._url.split("/")[2]

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def ask(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        headers: dict[str, str] | None = None,
        wait_s: float = 0.0,
        file_bytes: int = 0,
    ) -> Response:
        """`path` is encoded already. With `file_bytes` it is a download, of which that many are wanted."""
        limit = file_bytes or MAX_ANSWER_BYTES
        try:
            route = Route(URL(self._url))
            if route.base.scheme == "https" and self._authorities is None:
                self._authorities = await asyncio.to_thread(authorities, os.environ)
            self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
            async with self._session.request(
                method,
                URL(str(route.base).rstrip("/") + path, encoded=True),
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": "application/json", "User-Agent": "perdure", **(headers or {})},
                proxy=route.proxy(os.environ),
                ssl=self._authorities or True,
                allow_redirects=bool(file_bytes),
                timeout=aiohttp.ClientTimeout(DOWNLOAD_S if file_bytes else wait_s + ANSWER_S, connect=CONNECT_S),
            ) as response:
                data = bytearray()
                while len(data) <= limit and (chunk := await response.content.read(limit + 1 - len(data))):
                    data += chunk
                return Response(response.status, bytes(data), response.headers.get("Retry-After", ""))
        except PerdureError as error:
            raise self.failure(error.problem.message, error.problem.hint) from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            message = f"{self} could not be reached: {self.quoted(str(error)) or 'it did not answer in time'}."
            raise self.failure(message, is_unsure=not isinstance(error, _NEVER_SENT)) from None

    def decode(self, body: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(replace_lone_surrogates(body), type=kind)
        except (ValueError, RecursionError) as error:
            message = f"{self} gave an answer that is not the service's: {self.quoted(str(error))}."
            raise self.failure(message, "Check the channel's url.", is_unsure=True) from error

    def refusal(self, response: Response, reason: str, wait_s: float = 0.0) -> ServiceError:
        """For a status that is neither a chat's nor a message's fault."""
        message = f"{self} answered {response.status}: {self.quoted(reason) or 'it gave no reason'}."
        if response.status == 401:
            return self.failure(f"{self} refuses the token. It may have been revoked.", "Give the channel a new one.")
        if response.status == 429:
            asked_s = wait_s or (float(response.retry_after) if response.retry_after.isdecimal() else 0.0)
            return ServiceError("service", f"{self} has asked for a wait.", wait_s=min(max(asked_s, 0.0), MAX_WAIT_S))
        hint = "Check the channel's url and token." if response.status < 500 else ""
        return self.failure(message, hint, is_unsure=response.status >= 500)

    def failure(self, message: str, hint: str = "", *, is_unsure: bool = False) -> ServiceError:
        self.is_known_good = False
        return ServiceError("service", message, hint, is_unsure=is_unsure)

    def quoted(self, words: str) -> str:
        """An error may repeat the address, and Telegram's has the token in it."""
        secret = self.token.rpartition(":")[2]
        return one_line(words.replace(secret, "…") if secret else words)[:MAX_REASON_CHARACTERS].rstrip(".")
