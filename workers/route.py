"""The way to a server: its address, the proxy in between, and the authorities that may vouch for it."""

import ipaddress
import os
import ssl
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from yarl import URL

from ..protocol.errors import PerdureError

CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class Route(Struct, frozen=True):
    base: URL
    socket: Path | None = None

    @classmethod
    def to(cls, base_url: str) -> "Route":
        if base_url.startswith("unix://"):
            return cls(URL("http://localhost/v1"), Path(base_url.removeprefix("unix://")))
        if (url := _http_url(base_url)) is None:
            hint = "Set it to an address such as https://api.openai.com/v1 or unix:///path/to/socket."
            raise PerdureError("invalid_settings", "`model.base_url` is not the address of a server.", hint)
        return cls(url)

    def __str__(self) -> str:
        """Without a password or a query, which may be secret."""
        return f"unix://{self.socket}" if self.socket else str(self.base.with_user(None).with_query(None))

    @property
    def origin(self) -> str:
        return "unix" if self.socket else self.base.host_port_subcomponent or ""

    @property
    def on_this_host(self) -> bool:
        host = (self.base.host or "").rstrip(".")
        address = _address(host)
        return (address.is_loopback or address.is_unspecified) if address else host.split(".")[-1] == "localhost"

    def url(self, path: str) -> URL:
        """`path` under the base, or with a leading slash beside its `/v1`."""
        base = self.base.path.rstrip("/")
        path, _, query = path.partition("?")
        path = base.removesuffix("/v1") + path if path.startswith("/") else f"{base}/{path}"
        return self.base.with_path(path, keep_query=True).extend_query(query)

    def proxy(self, environ: Mapping[str, str]) -> URL | None:
        """As curl chooses it, but never for this host: a proxy has a loopback of its own."""
        exempt = _variable(environ, "no_proxy").replace(",", " ").split()
        if self.on_this_host or any(_covers(entry.lower(), self.base) for entry in exempt):
            return None
        for name in (f"{self.base.scheme}_proxy", "all_proxy"):
            if value := _variable(environ, name):
                if url := _http_url(value if "://" in value else f"http://{value}"):
                    return url
                hint = f"Set it to an http:// or https:// proxy, or add {self.base.host} to NO_PROXY."
                raise PerdureError("invalid_settings", f"{name.upper()} is not the address of an HTTP proxy.", hint)
        return None


def authorities(environ: Mapping[str, str]) -> ssl.SSLContext:
    """The system's authorities and those that the environment names. Reads the disk."""
    named = {name: environ[name] for name in CA_VARIABLES if environ.get(name)}
    context = ssl.create_default_context()
    for name, value in named.items():
        try:
            if name == "SSL_CERT_DIR" or os.path.isdir(value):
                context.load_verify_locations(capath=value)
            else:
                context.load_verify_locations(cafile=value)
        except OSError as error:
            message = f"Could not read certificates from {name} ({value!r}): {error.strerror or error}."
            raise PerdureError("invalid_settings", message, "Point it at a PEM file, or unset it.") from error
    return context


def _http_url(text: str) -> URL | None:
    try:
        url = URL(text.strip())
        return url if url.scheme in ("http", "https") and url.host and url.port else None
    except ValueError:
        return None


def _variable(environ: Mapping[str, str], name: str) -> str:
    return environ.get(name, environ.get(name.upper(), "")).strip()


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _covers(entry: str, url: URL) -> bool:
    """Whether an entry of NO_PROXY (`*`, a domain, an address or a network, perhaps with a port) names this host."""
    host = (url.host or "").rstrip(".")
    if entry.count(":") == 1 or "]:" in entry:
        entry = entry.removesuffix(f":{url.port}")
    if entry == "*":
        return True
    if address := _address(host):
        try:
            return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
        except ValueError:
            return False
    return f".{host}".endswith("." + entry.lstrip("*.").rstrip("."))
