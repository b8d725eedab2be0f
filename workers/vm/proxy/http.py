"""HTTP/1.1 on a blocking socket, and what a request to a proxy asks for. h11 does the parsing."""

import select
import socket
import ssl
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import h11

from ....protocol.rules.hosts import Host
from ..guest.processes import readable
from .gate import SILENCE_S

READ_BYTES = 256 * 1024
ABANDONED_S = 10.0  # of silence, after which a server is not waited for if its client has ended
MAX_HEAD_BYTES = 64 * 1024

Headers = list[tuple[bytes, bytes]]
E = TypeVar("E", h11.Request, h11.Response)

_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)
_OF_ONE_HOP = {b"connection", b"expect", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"upgrade"}


class Peer:
    """Its methods raise OSError and h11.ProtocolError."""

    def __init__(
        self, connection: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER], client: socket.socket | None = None
    ) -> None:
        """`role` is ours. `client` is the one that this connection is for, if it may leave."""
        self._client = client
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
        pieces: list[bytes] = []
        size = 0
        self.socket.setblocking(False)
        while size < READ_BYTES and pieces[-1:] != [b""]:
            try:
                pieces.append(self.socket.recv(READ_BYTES))
                size += len(pieces[-1])
            except (BlockingIOError, ssl.SSLWantReadError):
                if pieces:
                    break
                await_data(self.socket, self._client)
            except OSError:
                if pieces:  # the next read meets the end
                    break
                raise
        self.socket.settimeout(SILENCE_S)
        return b"".join(pieces)


def await_data(server: socket.socket, client: socket.socket | None) -> None:
    """Raises TimeoutError. Or a host that hangs would keep the places of all the requests that were given up."""
    poll = select.poll()
    poll.register(server, select.POLLIN)
    if client:
        poll.register(client, _HUNG_UP)
    if server.fileno() in dict(ready := poll.poll(SILENCE_S * 1000)):
        return
    if not (ready and readable([server], ABANDONED_S)):
        raise TimeoutError("it is silent")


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
