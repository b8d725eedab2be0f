"""Bounds on connections: how many there are, and how long one may leave its answer unread."""

import asyncio
import logging
import socket
from collections.abc import Callable
from typing import cast

from ....protocol.errors import Problem
from .bodies import error_body
from .server import HttpServer

STALL_S = 10.0
SEND_BUFFER_BYTES = 128 * 1024  # the kernel would otherwise hide megabytes of a stall
LINGER_S = 1.0
MAX_LINGERING = 256

log = logging.getLogger(__name__)


class ConnectionLimiter:
    """A protocol factory in front of aiohttp's, which has neither bound."""

    def __init__(self, server: HttpServer, handler: Callable[[], asyncio.Protocol]) -> None:
        self.server = server
        self.handler = handler
        self.admitted: set[asyncio.Transport] = set()
        self.refused: set[asyncio.Transport] = set()

    def __call__(self) -> "Connection":
        return Connection(self)

    def drop_all(self) -> None:
        """Abruptly, so that no client takes a stream that was cut for one that ended."""
        for transport in self.admitted | self.refused:
            Connection.of(transport).drop()


class Connection(asyncio.Protocol):
    def __init__(self, limiter: ConnectionLimiter) -> None:
        self._limiter = limiter
        self._inner = asyncio.Protocol()  # ignores everything, which is what a refused connection gets
        self._timer: asyncio.TimerHandle | None = None
        self._was_dropped = False

    @staticmethod
    def of(transport: asyncio.Transport | None) -> "Connection":
        """Only while it is open."""
        assert transport
        return cast(Connection, transport.get_protocol())

    @property
    def was_closed_by_client(self) -> bool:
        return self._transport.is_closing() and not self._was_dropped

    def drop(self) -> None:
        self._was_dropped = not self.was_closed_by_client
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        limiter = self._limiter
        self._transport = cast(asyncio.Transport, transport)
        if len(limiter.admitted) >= (limit := limiter.server.settings.http.max_connections):
            self._refuse(limit)
            return
        limiter.admitted.add(self._transport)
        limiter.server.connections = len(limiter.admitted)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
        self._transport.set_write_buffer_limits(0)  # so that any byte that waits starts the clock
        self._inner = limiter.handler()
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def eof_received(self) -> bool | None:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._watch(None)
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._stop_timer()
        self._inner.resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_timer()
        self._limiter.admitted.discard(self._transport)
        self._limiter.refused.discard(self._transport)
        self._limiter.server.connections = len(self._limiter.admitted)
        self._inner.connection_lost(error)

    def _watch(self, unsent_before: int | None) -> None:
        unsent = self._transport.get_write_buffer_size()
        if unsent_before is None or unsent < unsent_before:
            self._timer = asyncio.get_running_loop().call_later(STALL_S, self._watch, unsent)
        else:
            log.warning("Dropped an HTTP client that had stopped reading for %g s.", STALL_S)
            self.drop()

    def _refuse(self, limit: int) -> None:
        """Closing with the request unread would reset the connection, and the client would never see why."""
        problem = Problem(
            "overloaded", f"{limit} connections are already open.", "Retry, or raise http.max_connections."
        )
        body = error_body(problem)
        head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
        self._transport.write(f"{head}Connection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        self._limiter.refused.add(self._transport)
        linger_s = LINGER_S if len(self._limiter.refused) <= MAX_LINGERING else 0
        self._timer = asyncio.get_running_loop().call_later(linger_s, self._transport.abort)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
