"""One msgpack map `{v, id, final, n, msg}` a frame, and the types that it is checked against: docs/wire-format.md."""

from typing import Any, ClassVar, Self

import msgpack
import msgspec
from msgspec import Struct

from ..errors import PerdureError, Problem

VERSION = 1
MAX_FRAME_BYTES = 64 * 1024 * 1024


class Message(Struct, frozen=True, omit_defaults=True, tag_field="type", tag=True):
    """What a frame carries. A process understands the subclasses that it has imported."""

    known: ClassVar[dict[str, type["Message"]]] = {}

    def __init_subclass__(cls) -> None:
        assert cls.__name__ not in cls.known, f"two messages are called {cls.__name__}"
        cls.known[cls.__name__] = cls

    def after(self, answer: "Message") -> Self:
        """This request as it is to be sent again, now that `answer` has arrived."""
        return self


class Ok(Message, frozen=True):
    pass


class Failure(Message, frozen=True):
    problem: Problem


class Working(Message, frozen=True):
    """The request is still open, and has not killed its worker."""


class Abandon(Message, frozen=True):
    """The caller wants no more answers to the request with this frame's id. What that set going goes on."""


class Frame(Struct, frozen=True):
    v: int
    id: int
    final: bool
    msg: Any  # plain values, until `message` has checked them
    n: int = 0  # an answer's place among the answers to its request

    def message(self) -> Message:
        if self.v != VERSION:
            problem = f"A frame of version {self.v} reached a process that speaks version {VERSION}."
            raise PerdureError("unsupported_version", problem, "Run `perdure restart` after an upgrade.")
        try:
            name = msgspec.convert(self.msg, _Tag).type
            if name in Message.known:
                return msgspec.convert(self.msg, Message.known[name], builtin_types=(bytes,))
        except (ValueError, RecursionError) as error:
            raise PerdureError("bad_frame", f"A message could not be read: {error}.") from error
        raise unknown_message(name)


class _Tag(Struct):
    type: str


def encode(id: int, message: Message, *, final: bool = True, n: int = 0) -> bytes:
    """The size is checked here because a receiver could only drop the connection, and every request on it."""
    name = type(message).__name__
    try:
        fields = msgspec.to_builtins(message, builtin_types=(bytes, bytearray, memoryview))
        data: bytes = msgpack.packb({"v": VERSION, "id": id, "final": final, "n": n, "msg": fields})
    except (ValueError, OverflowError) as error:
        raise PerdureError("invalid_request", f"The message {name} cannot be sent: {error}.") from error
    if len(data) > MAX_FRAME_BYTES:
        raise PerdureError("too_large", f"The message {name} has {len(data)} bytes, over the {MAX_FRAME_BYTES} limit.")
    return data


def decode(data: bytes) -> Frame:
    try:
        # A frame that is refused here gets no answer, so text that is not UTF-8 is no reason to.
        return msgspec.convert(msgpack.unpackb(data, strict_map_key=False, unicode_errors="replace"), Frame)
    except (ValueError, TypeError) as error:
        raise PerdureError("bad_frame", f"A frame could not be read: {error}.") from error


def unknown_message(name: str) -> PerdureError:
    problem = f"The message {name[:80]!r} is unknown to the process that received it."
    return PerdureError("unknown_message", problem, "Run `perdure restart` after an upgrade.")
