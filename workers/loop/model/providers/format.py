"""A request's format, and the spelling rules that all formats enforce."""

import re
import zlib
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Iterator, Sequence

from .....protocol import settings
from .....protocol.messages.loop import Picture
from .....protocol.session.records import Call, Tool
from .....protocol.session.usage import Usage
from ..interface import AssistantMessage, UserMessage
from .loose_json import Json, count, dumps, mapping
from .reply import Draft

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")  # refused in a request without tools, such as a summary's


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

    def was_cut(self, usage: Usage, body: bytes, window: int) -> bool:
        """Whether a reply to `body` ran out of room, where the format's servers are known not to say so."""
        return False

    def _with_extras(self, fields: Json, tools: Sequence[Tool]) -> Json:
        extras = {name: value for name, value in self._config.body.items() if tools or name not in _ABOUT_TOOLS}
        return _merged(fields, extras)

    def _baseline(self, system: str, tools: Sequence[Tool]) -> bytes:
        """Most sessions share one baseline, and comparing it is cheaper than encoding it."""
        if self._last is None or self._last[:2] != (system, tools):
            self._last = (system, tools[:], self._encode_baseline(system, tools))
        return self._last[2]

    def _own(self, opaque: Json | None) -> Json:
        """Two servers can give a model the same name, and neither accepts the other's signatures."""
        return mapping(opaque.get("fields")) if opaque and opaque.get("origin") == self._origin else {}


def _merged(ours: Json, theirs: Json) -> Json:
    """A list or table of the user's adds to ours, unless the table is of another `type`."""
    merged = ours | theirs
    for name in ours.keys() & theirs.keys():
        old = ours[name]
        new = theirs[name]
        if isinstance(old, dict) and isinstance(new, dict) and new.get("type") in (None, old.get("type")):
            merged[name] = _merged(old, new)
        elif isinstance(old, list) and isinstance(new, list):
            merged[name] = [*old, *(item for item in new if item not in old)]
    return merged


def arranged(
    message: AssistantMessage, outline: list[Json], *, text: str, call: str
) -> Iterator[tuple[Json, str | Call]]:
    """A reply in the order in which it came: each entry of its outline, with its text, its call or else "".

    `text` and `call` are the format's names for those entries. What the outline has no place for comes last.
    """
    words = message.text
    calls = [result.call for result in message.results]
    texts = sum(entry.get("type") == text for entry in outline)
    for entry in outline:
        if entry.get("type") == text:
            texts -= 1
            length = (count(entry.get("length")) or 0) if texts else len(words)
            if words[:length].strip():
                yield entry, words[:length]
            words = words[length:]
        elif entry.get("type") != call:
            yield entry, ""
        elif calls:
            yield entry, calls.pop(0)
    if words.strip():
        yield {}, words
    yield from (({}, one) for one in calls)


def is_jwt(key: str) -> bool:
    """How a token of Microsoft Entra is told from a key of Azure's, which goes in another header."""
    return key.startswith("eyJ") and key.count(".") == 2


def safe_name(name: str, limit: int = 64) -> str:
    """An id or tool name in the letters that providers accept. Names that differed still do."""
    if 0 < len(name) <= limit and not _UNSAFE.search(name):
        return name
    return f"{_UNSAFE.sub('_', name)[: limit - 9]}_{zlib.crc32(name.encode()):08x}"


def base64(picture: Picture) -> str:
    return b64encode(picture.data).decode()


def data_url(picture: Picture) -> str:
    return f"data:{picture.mime};base64,{base64(picture)}"


def members(fields: Json) -> bytes:
    """An object's members without its braces, each followed by a comma."""
    return dumps(fields)[1:-1] + b"," if fields else b""


def join(head: bytes, parts: Sequence[bytes], tail: bytes) -> bytes:
    """`head`, the parts with commas between, and `tail`, in one copy of a context that may be megabytes."""
    pieces = list(parts) or [b""]
    pieces[0] = head + pieces[0]
    pieces[-1] += tail
    return b",".join(pieces)
