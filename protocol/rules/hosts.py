"""Hosts as people list them, and which addresses count as private."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_PORTS = {"http": 80, "https": 443}

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

_HOST = re.compile(r"(\[[0-9a-fA-F:.]+\]|[^\s:/@\[\]]+)(?::([0-9]{1,5}))?")
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")  # a resolver reads 2130706433 and 0x7f.1 as addresses
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_IPV6_UNICAST = ipaddress.ip_network("2000::/3")


class Host(NamedTuple):
    """One host, or as a pattern also `*.domain` or `*`."""

    name: str  # in lower-case ASCII; an address has its shortest form
    port: int = 0  # 0 for any

    @classmethod
    def parse(cls, text: str) -> "Host":
        """Raises ValueError, whose message completes "it ..."."""
        if not (found := _HOST.fullmatch(f"[{text}]" if address_of(text) and ":" in text else text)):
            raise ValueError("is not of the form host, *.domain or host:port, with no scheme or path")
        if found[2] and not 0 < int(found[2]) < 65536:
            raise ValueError("has a port that is not from 1 to 65535")
        return cls(_name(found[1]), int(found[2] or 0))

    @classmethod
    def of_url(cls, url: str) -> "Host":
        """Raises ValueError likewise."""
        try:
            parts = urlsplit(url)
        except ValueError:
            raise ValueError("is not a URL") from None
        if parts.scheme not in DEFAULT_PORTS or not parts.netloc:
            raise ValueError("does not begin with http:// or https:// and a host")
        if "@" in parts.netloc:
            raise ValueError("has a user or a password before its host")
        return cls.of_authority(parts.netloc, DEFAULT_PORTS[parts.scheme])

    @classmethod
    def of_authority(cls, text: str, default_port: int) -> "Host":
        host = cls.parse(text)
        if host.is_wildcard:
            raise ValueError("has a * in its host")
        return cls(host.name, host.port or default_port)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_wildcard(self) -> bool:
        return self.name.startswith("*")

    @property
    def is_loopback(self) -> bool:
        address = address_of(self.name)
        return address.is_loopback if address else self.name == "localhost"

    def covers(self, other: "Host") -> bool:
        """`*.domain` covers the names below the domain, and not the domain itself."""
        by_wildcard = self.is_wildcard and other.name.endswith(self.name[1:])
        return self.port in (0, other.port) and (by_wildcard or self.name == other.name)


class Access(NamedTuple):
    """The hosts that may be reached."""

    listed: tuple[Host, ...] = ()  # in the settings
    granted: tuple[Host, ...] = ()  # by a person

    @classmethod
    def of(cls, listed: Iterable[str], granted: Iterable[str] = ()) -> "Access":
        return cls(tuple(map(Host.parse, listed)), tuple(map(Host.parse, granted)))

    def allows(self, host: Host) -> bool:
        return any(pattern.covers(host) for pattern in (*self.listed, *self.granted))

    def seems_to_allow(self, host: Host) -> bool:
        """As far as can be said without resolving its name."""
        address = address_of(host.name)
        is_private = host.is_loopback or (address is not None and not is_public(address))
        return self.allows_private(host) if is_private else self.allows(host)

    def allows_private(self, host: Host) -> bool:
        """Whoever owns a name can point it anywhere, and a person who allows one cannot see where."""
        is_evident = host.is_loopback or address_of(host.name)
        patterns = (*self.listed, *self.granted) if is_evident else self.listed
        return any(pattern.covers(host) and not pattern.is_wildcard for pattern in patterns)


def address_of(name: str) -> Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def is_public(address: Address) -> bool:
    """An IPv6 address that carries an IPv4 one is judged by that."""
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if carried := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(carried)
        return address in _IPV6_UNICAST and address.is_global
    return address.is_global and not address.is_multicast


def _name(written: str) -> str:
    if address := address_of(written.strip("[]")):
        return str(address)
    if written == "*":
        return written
    bare = written.removeprefix("*.")
    if "*" in bare:
        raise ValueError("has a * elsewhere than at the start of *.domain")
    with suppress(UnicodeError):
        name = bare.encode("idna").decode().lower().removesuffix(".")
        if _NAME.fullmatch(name) and len(name) <= 253 and not _NUMBER.fullmatch(name):
            return written.removesuffix(bare) + name
    raise ValueError("is neither a host's name nor an address")
