"""A request's format, and the spelling rules that both formats enforce."""

import re
import zlib
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Sequence

from ....protocol import settings
from ....protocol.messages.loop import Picture
from ....protocol.records import Tool
from ..model import AssistantMessage, UserMessage
from .draft import Draft
from .loose import Json, dumps, mapping

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


class Format(ABC):
    """Pure: the same settings and messages give the same bytes."""

    path: str
    draft: type[Draft]

    def __init__(self, config: settings.Model, origin: str) -> None:
        self._config = config
        self._origin = origin
        self._last: tuple[str, Sequence[Tool], bytes] | None = None

    @abstractmethod
    def headers(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    def encode(self, message: UserMessage | AssistantMessage) -> bytes: ...

    @abstractmethod
    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int) -> bytes: ...

    @abstractmethod
    def _encode_baseline(self, system: str, tools: Sequence[Tool]) -> bytes: ...

    def _baseline(self, system: str, tools: Sequence[Tool]) -> bytes:
        """Most sessions share one baseline, and comparing it is cheaper than encoding it."""
        if self._last is None or self._last[:2] != (system, tools):
            self._last = (system, tools[:], self._encode_baseline(system, tools))
        return self._last[2]

    def _own(self, opaque: Json | None) -> Json:
        """Two servers can give a model the same name, and neither accepts the other's signatures."""
        return mapping(opaque.get("fields")) if opaque and opaque.get("origin") == self._origin else {}


def safe_name(name: str, limit: int = 64) -> str:
    """An id or tool name in the letters that providers accept. Names that differed still do."""
    if 0 < len(name) <= limit and not _UNSAFE.search(name):
        return name
    return f"{_UNSAFE.sub('_', name)[: limit - 9]}_{zlib.crc32(name.encode()):08x}"


def base64(picture: Picture) -> str:
    return b64encode(picture.data).decode()


def members(fields: Json) -> bytes:
    """An object's members without its braces, each followed by a comma."""
    return dumps(fields)[1:-1] + b"," if fields else b""


def join(head: bytes, parts: Sequence[bytes], tail: bytes) -> bytes:
    """`head`, the parts with commas between, and `tail`, in one copy of a context that may be megabytes."""
    pieces = list(parts) or [b""]
    pieces[0] = head + pieces[0]
    pieces[-1] += tail
    return b",".join(pieces)
