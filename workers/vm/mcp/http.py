"""The streamable HTTP transport, with a bound on each answer and a record of what went wrong."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client

from ....protocol.logins.oauth import StoredLogin
from ....protocol.paths import Home
from ....protocol.settings import Server
from ....protocol.text import replace_lone_surrogates
from .results import MAX_MESSAGE_BYTES

GOODBYE_S = 1.0
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Http:
    def __init__(self, settings: Server, home: Home) -> None:
        self._settings = settings
        self._home = home
        self.has_session = False  # without one, the server has nobody to tell of a change
        self.trouble = ""  # about the latest request: the `mcp` package does not pass a status on
        self.broken = asyncio.Event()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        client = await asyncio.to_thread(self._client)  # it reads the certificates
        with anyio.CancelScope() as scope:
            async with (
                client,
                streamable_http_client(
                    self._settings.url,
                    http_client=client,
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    keep_open_on_network_error=True,
                ) as streams,
            ):
                try:
                    yield streams
                finally:
                    client.timeout = httpx2.Timeout(GOODBYE_S)
                    scope.deadline = anyio.current_time() + 2 * GOODBYE_S

    def _client(self) -> httpx2.AsyncClient:
        headers = httpx2.Headers({name: value.strip() for name, value in self._settings.headers.items()})
        headers["Accept-Encoding"] = "identity"  # so that the bound counts what is kept in memory
        return httpx2.AsyncClient(
            headers=headers,
            auth=StoredLogin(self._home, self._settings) if self._settings.takes_login else None,
            timeout=httpx2.Timeout(None, connect=self._settings.start_s),
            event_hooks={"response": [self._watch]},
            trust_env=httpx2.URL(self._settings.url).host not in LOOPBACK,  # a proxy has a loopback of its own
        )

    async def _watch(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.trouble = f"it answered HTTP {response.status_code}" if response.is_error else ""
            self.has_session |= "mcp-session-id" in response.headers
        if response.headers.get("content-encoding", "identity").lower() != "identity":
            raise httpx2.DecodingError("it compressed its answer, although it was asked not to")
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        events = response.headers.get("content-type", "").lower().startswith("text/event-stream")
        response.stream = _Body(response.stream, events)


class _Body(httpx2.AsyncByteStream):
    """Bounded, whole or by the line, and without the broken characters for which the client would refuse it."""

    def __init__(self, stream: httpx2.AsyncByteStream, events: bool) -> None:
        self._stream = stream
        self._events = events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pending = bytearray()
        async for chunk in self._stream:
            if self._events and (end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1):
                yield await _well_formed(pending + chunk[:end])
                pending = bytearray(chunk[end:])
            else:
                pending += chunk
            if len(pending) > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(f"its answer is longer than {MAX_MESSAGE_BYTES} bytes")
        yield await _well_formed(pending)

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _well_formed(data: bytearray) -> bytes:
    return await asyncio.to_thread(replace_lone_surrogates, data.decode("utf-8", "replace").encode())
