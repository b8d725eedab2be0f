"""One connection from a machine: plain HTTP requests, or a tunnel.

A tunnel's bytes are passed on unread, unless it is TLS to one of a secret's hosts. Then the proxy ends the TLS itself,
and the requests inside get the secret in place of its placeholder. Nothing else ever does, so it never travels in the
clear.
"""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import h11

from ....protocol.messages.visits import notes_on
from ....protocol.rules.hosts import Host
from ..guest.processes import readable
from .gate import SILENCE_S, Gate, Stopped, Way, secured, unreachable
from .http import READ_BYTES, Headers, Peer, Wanted, await_data, header_values, passed_on, wanted_by
from .secrets import Secrets, scrub, scrubbed

_TLS_HANDSHAKE = b"\x16"


class Relay:
    def __init__(self, client: socket.socket, gate: Gate, secrets: Secrets) -> None:
        client.settimeout(SILENCE_S)
        self._client = Peer(client, h11.SERVER)
        self._gate = gate
        self._secrets = secrets
        self._tunnel: Host | None = None  # whose TLS ends here
        self._way: Way | None = None
        self._server: tuple[Host, Peer] | None = None  # that the last request went to, if it can take another

    def serve(self, target: str) -> None:
        """`target` is the host that a forwarded port stands for, or "" where the client knows that this is a proxy."""
        try:
            with suppress(OSError, ValueError, h11.ProtocolError):  # one side has gone, or has broken off in nonsense
                if target:
                    self._forward(Host.of_authority(target, 443))
                else:
                    self._serve_requests()
        finally:
            self._client.socket.close()
            self._hang_up()

    def _forward(self, host: Host) -> None:
        try:
            way = self._connect(host, is_plain_http=False)
        except Stopped as stopped:
            self._gate.enter(host, stopped)
        else:
            self._carry(host, way.socket, b"")

    def _serve_requests(self) -> None:
        while True:
            try:
                request = self._client.head(h11.Request)
                wanted = wanted_by(request, self._tunnel)
            except h11.RemoteProtocolError as error:
                return self._refuse(error.error_status_hint, "The request is not valid HTTP/1.1.")
            except ValueError as error:
                if self._tunnel:
                    self._gate.enter(self._tunnel, Stopped("refused", str(error)))
                return self._refuse(421 if self._tunnel else 400, str(error))
            try:
                if not wanted.path:
                    return self._open_tunnel(wanted.host)
                self._exchange(request, wanted)
            except Stopped as stopped:
                (why,) = notes_on([self._gate.enter(wanted.host, stopped)])
                return self._refuse(403 if stopped.outcome == "refused" else 502, why)
            if not self._client.goes_on():
                return None

    def _open_tunnel(self, host: Host) -> None:
        way = self._connect(host, is_plain_http=False)
        for _ in self._client.body():
            pass
        self._client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
        self._carry(host, way.socket, self._client.http.trailing_data[0])

    def _carry(self, host: Host, server: socket.socket, early: bytes) -> None:
        client = self._client.socket
        if early or not self._secrets.are_for(host) or not _begins_tls(client, server):
            server.sendall(early)
            _copy_both_ways(client, server)
            return
        client = self._secrets.authority.context_for(host.name).wrap_socket(client, server_side=True)
        self._client = Peer(client, h11.SERVER)
        self._tunnel = host
        self._serve_requests()
        client.setblocking(False)
        client.unwrap()  # which says that the end is no cut

    def _exchange(self, request: h11.Request, wanted: Wanted) -> None:
        host = wanted.host
        headers = passed_on(request)
        if not header_values(headers, b"host"):
            headers.insert(0, (b"Host", str(host).encode()))
        server = self._server_for(host)
        hidden: list[bytes] = []
        if self._tunnel:
            headers, hidden = self._secrets.fill_in(host, headers)
        response = self._ask(server, request.method, wanted, headers)
        if response.status_code == 401:
            self._secrets.doubt(host)
        headers = [(scrub(name, hidden), scrub(value, hidden)) for name, value in passed_on(response)]
        reason = scrub(response.reason, hidden)
        self._client.send(h11.Response(status_code=response.status_code, headers=headers, reason=reason))
        self._client.send_body(scrubbed(server.body(), hidden))
        if server.goes_on():
            self._server = host, server
        else:
            self._hang_up()

    def _ask(self, server: Peer, method: bytes, wanted: Wanted, headers: Headers) -> h11.Response:
        """A server may answer before it has read the whole body, and then stop reading."""
        assert self._way
        target = wanted.path
        if self._way.proxy_headers is not None:
            target = f"http://{wanted.host}{target}"
            headers = headers + self._way.proxy_headers
        if self._client.http.they_are_waiting_for_100_continue:
            self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        with suppress(BrokenPipeError, ConnectionResetError):
            server.send(h11.Request(method=method, target=target, headers=headers))
            server.send_body(self._client.body())
        try:
            return server.head(h11.Response)
        except h11.ProtocolError as error:  # whose words quote the server's, and so perhaps a secret
            raise unreachable(wanted.host, ConnectionError("it gave no valid HTTP response")) from error
        except OSError as error:
            raise unreachable(wanted.host, error) from error

    def _server_for(self, host: Host) -> Peer:
        """Each request is judged anew, also on a connection that is open."""
        if (access := self._gate.access()) is not None and not access.allows(host):
            raise Stopped("refused")
        last, self._server = self._server, None
        if last and last[0] == host and not readable([last[1].socket], 0):  # or else it has been closed
            return last[1]
        way = self._way
        if last or way is None:  # or else it is the one that the tunnel was opened with, and still unused
            way = self._connect(host, is_plain_http=self._tunnel is None)
        if self._tunnel:
            way = self._way = Way(secured(way.socket, host))
        return Peer(way.socket, h11.CLIENT, self._client.socket)

    def _connect(self, host: Host, *, is_plain_http: bool) -> Way:
        self._hang_up()
        self._way = self._gate.connect(host, is_plain_http=is_plain_http)
        self._gate.enter(host)
        return self._way

    def _hang_up(self) -> None:
        if self._way:
            self._way.socket.close()
        self._way = None

    def _refuse(self, status: int, why: str) -> None:
        body = f"Perdure's proxy: {why}\n".encode()
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(body))), ("Connection", "close")]
        self._client.send(h11.Response(status_code=status, headers=headers, reason="Stopped by Perdure's proxy"))
        self._client.send_body([body])


def _begins_tls(client: socket.socket, server: socket.socket) -> bool:
    """In some protocols the server speaks first."""
    is_first = client.fileno() in readable([client, server], SILENCE_S)
    return is_first and client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE


def _copy_both_ways(client: socket.socket, server: socket.socket) -> None:
    """A client may be silent for as long as a download takes, so only the server's silence ends a tunnel."""
    client.settimeout(None)
    upload = threading.Thread(target=_copy, args=(client, server), daemon=True)
    upload.start()
    _copy(server, client, lambda: await_data(server, client))
    upload.join(SILENCE_S)
    client.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, sink: socket.socket, wait: Callable[[], None] = lambda: None) -> None:
    buffer = memoryview(bytearray(READ_BYTES))
    try:
        while True:
            wait()
            if not (count := source.recv_into(buffer)):
                break
            sink.sendall(buffer[:count])
        sink.shutdown(socket.SHUT_WR)
    except BrokenPipeError:  # the sink wants no more, but may yet say why
        with suppress(OSError):
            source.shutdown(socket.SHUT_RD)
    except OSError:
        for one in (source, sink):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
