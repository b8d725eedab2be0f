"""The one place where the proxy connects to anything: it decides, resolves, connects, and enters the visit.

A name is resolved once, and the connection goes to the very addresses that were judged. Otherwise whoever owns the
name could answer the second look-up with a private one.
"""

import base64
import os
import socket
import ssl
from collections.abc import Callable
from functools import cache
from http.client import HTTPException, HTTPResponse
from typing import NamedTuple

from yarl import URL

from ....protocol.errors import PerdureError
from ....protocol.messages.visits import Outcome, Visit
from ....protocol.paths import Home
from ....protocol.rules.hosts import Access, Host, address_of, is_public
from ....protocol.store import visits
from ...route import Route, authorities

CONNECT_S = 10.0  # for each address
MAX_ADDRESSES = 4  # that are tried
SILENCE_S = 3600.0  # after which a connection is closed

Resolver = Callable[[str], list[str]]


class Stopped(Exception):
    """A request goes no further. `why` is a sentence, or "" for a host that is merely not allowed."""

    def __init__(self, outcome: Outcome, why: str = "") -> None:
        self.outcome = outcome
        self.why = why


class Way(NamedTuple):
    """A connection to a host, or to the user's own proxy for it."""

    socket: socket.socket
    proxy_headers: list[tuple[bytes, bytes]] | None = None  # if requests go to that proxy, and not through a tunnel


class Gate:
    def __init__(self, home: Home, uid: str, access: Callable[[], Access | None]) -> None:
        """`access` gives None for a machine that has the whole network anyway."""
        self.access = access
        self._home = home
        self._uid = uid

    def connect(self, host: Host, *, is_plain_http: bool = False) -> Way:
        """Raises Stopped, and leaves it to the caller to `enter` the visit."""
        try:
            via = Route(URL(f"{'http' if is_plain_http else 'https'}://{host}")).proxy(os.environ)
            if via is None:
                return Way(_connect(addresses(host, self.access(), _resolve), host.port))
            addresses(host, self.access(), _resolve_if_possible)
            return _through(via, host, is_plain_http)
        except (OSError, HTTPException, PerdureError, ValueError) as error:
            raise unreachable(host, error) from error

    def enter(self, host: Host, stopped: Stopped | None = None) -> Visit:
        outcome, why = (stopped.outcome, stopped.why) if stopped else ("reached", "")
        return visits.enter(self._home, self._uid, str(host), outcome, why)


def addresses(host: Host, access: Access | None, resolve: Resolver) -> list[str]:
    """Raises Stopped. A name that is not allowed is not even looked up, since that would carry data out."""
    if access is not None and not access.allows(host):
        raise Stopped("refused")
    found = [host.name] if address_of(host.name) else resolve(host.name)
    private = [one for one in found if not ((address := address_of(one)) and is_public(address))]
    if private and access is not None and not access.allows_private(host):
        why = (
            f"{host} has the private address {private[0]}, and is reached only if machine.allow_hosts lists that name."
        )
        raise Stopped("refused", why)
    return found


def secured(way: socket.socket, host: Host) -> ssl.SSLSocket:
    """Raises Stopped."""
    try:
        way.settimeout(CONNECT_S)
        secure = _trusted().wrap_socket(way, server_hostname=host.name)
    except (OSError, PerdureError) as error:
        way.close()
        raise unreachable(host, error) from error
    secure.settimeout(SILENCE_S)
    return secure


def unreachable(host: Host, error: Exception) -> Stopped:
    if isinstance(error, ssl.SSLCertVerificationError):
        return Stopped("failed", f"The certificate of {host} is not trusted: {error.verify_message.rstrip('.')}.")
    reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return Stopped("failed", f"{host} could not be reached: {reason[:300].rstrip('.')}.")


@cache
def _trusted() -> ssl.SSLContext:
    return authorities(os.environ)


def _resolve(name: str) -> list[str]:
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _resolve_if_possible(name: str) -> list[str]:
    """Behind a company's proxy, often only that can resolve a name."""
    try:
        return _resolve(name)
    except socket.gaierror:
        return []


def _connect(found: list[str], port: int) -> socket.socket:
    """The last of a name's addresses is among those tried, since one family's often all come first and all fail."""
    failure: OSError = ConnectionError("it has no address")
    for address in list(dict.fromkeys([*found[:1], *found[::-1]]))[:MAX_ADDRESSES]:
        try:
            connection = socket.create_connection((address, port), CONNECT_S)
        except OSError as error:
            failure = error
            continue
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(SILENCE_S)
        return connection
    raise failure


def _through(via: URL, host: Host, is_plain_http: bool) -> Way:
    if via.scheme != "http":
        raise ConnectionError("the stack's own proxy has an https:// address, and only http:// is supported")
    credentials = base64.b64encode(f"{via.user}:{via.password or ''}".encode())
    headers = [(b"Proxy-Authorization", b"Basic " + credentials)] if via.user else []
    try:
        connection = _connect(_resolve(via.raw_host or ""), via.port or 80)
    except OSError as error:
        raise ConnectionError(f"the stack's own proxy does not answer ({error.strerror or error})") from error
    if is_plain_http:
        return Way(connection, headers)
    lines = [f"CONNECT {host} HTTP/1.1".encode(), f"Host: {host}".encode(), *map(b": ".join, headers)]
    connection.sendall(b"\r\n".join([*lines, b"", b""]))
    response = HTTPResponse(connection, method="CONNECT")
    response.fp.close()
    with connection.makefile("rb", buffering=0) as response.fp:  # type: ignore[assignment]
        response.begin()  # unbuffered, since the host may speak first
    if response.status != 200:
        connection.close()
        raise ConnectionError(f"the stack's own proxy answered {response.status}")
    return Way(connection)
