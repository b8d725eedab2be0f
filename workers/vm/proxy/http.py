"""HTTP/1.1 on a blocking socket, and what a request to a proxy asks for. h11 does the parsing."""

import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import h11

from ....protocol.rules.hosts import Host

READ_BYTES = 256 * 1024
TLS_RECORD_BYTES = 16 * 1024
MAX_HEAD_BYTES = 64 * 1024

Headers = list[tuple[bytes, bytes]]
E = TypeVar("E", h11.Request, h11.Response)

_OF_ONE_HOP = {b"connection", b"expect", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade"}


class Peer:
    """Its methods raise OSError and h11.ProtocolError."""

    def __init__(self, connection: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        """`role` is ours."""
        self.socket = connection
        self.http = h11.Connection(role, MAX_HEAD_BYTES)

    def head(self, kind: type[E]) -> E:
        while not isinstance(event := self._next(), kind):
            if not isinstance(event, h11.InformationalResponse):
                raise ConnectionError("it closed the connection")
        return event

    def body(self) -> Iterator[bytes]:
        while isinstance(event := self._next(), h11.Data):
            yield event.data

    def send(self, event: h11.Event) -> None:
        for data in self.http.send_with_data_passthrough(event) or ():
            self.socket.sendall(data)

    def send_body(self, pieces: Iterable[bytes]) -> None:
        for piece in filter(None, pieces):
            self.send(h11.Data(piece))
        self.send(h11.EndOfMessage())

    def goes_on(self) -> bool:
        """Get ready for another exchange, if the connection allows one."""
        if self.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            return False
        self.http.start_next_cycle()
        return True

    def _next(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self._read())
        return event

    def _read(self) -> bytes:
        """TLS gives 16 KiB at a time. Taking all that has arrived spares every later step most of its turns."""
        data = self.socket.recv(READ_BYTES)
        if not isinstance(self.socket, ssl.SSLSocket):
            return data
        pieces = [data]
        timeout_s = self.socket.gettimeout()
        self.socket.setblocking(False)
        with suppress(ssl.SSLWantReadError):
            while pieces[-1] and len(pieces) < READ_BYTES // TLS_RECORD_BYTES:
                pieces.append(self.socket.recv(TLS_RECORD_BYTES))
        self.socket.settimeout(timeout_s)
        return b"".join(pieces)


class Wanted(NamedTuple):
    host: Host
    path: str  # with its query; "" for a tunnel


def wanted_by(request: h11.Request, tunnel: Host | None = None) -> Wanted:
    """Raises ValueError, with a sentence. The Host header must agree, or an allowed host could front for another."""
    target = request.target.decode("ascii")
    try:
        if request.method == b"CONNECT" and not tunnel:
            return Wanted(Host.of_authority(target, 443), "")
        if tunnel and not target.startswith("/"):
            raise ValueError("is not a path")
        if not tunnel and not target.lower().startswith("http://"):
            raise ValueError("is not an http:// URL, and a proxy is asked for any other with CONNECT")
        host = tunnel or Host.of_url(target)
    except ValueError as error:
        raise ValueError(f"The request's target {error}.") from None
    for named in header_values(request.headers, b"host"):
        if _host_in(named, 443 if tunnel else 80) != host:
            raise ValueError(f"A request to {host} names another host in its Host header.")
    path = target if tunnel else target[len("http://") + len(urlsplit(target).netloc) :]
    return Wanted(host, path if path.startswith("/") else f"/{path}")


def header_values(headers: Iterable[tuple[bytes, bytes]], name: bytes) -> list[str]:
    return [value.decode("latin-1") for one, value in headers if one.lower() == name]


def passed_on(message: h11.Request | h11.Response) -> Headers:
    """Its headers for the next hop. A message with two lengths keeps the one that h11 goes by."""
    dropped = _OF_ONE_HOP | ({b"content-length"} if header_values(message.headers, b"transfer-encoding") else set())
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def _host_in(header: str, default_port: int) -> Host | None:
    try:
        return Host.of_authority(header, default_port)
    except ValueError:
        return None
