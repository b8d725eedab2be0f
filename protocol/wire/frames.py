"""The wire: one msgpack map `{v, id, final, n, msg}` a frame. docs/wire-format.md has the rules."""

from functools import cache
from typing import ClassVar, Self

import msgspec
from msgspec import Raw, Struct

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
    msg: Raw
    n: int = 0  # an answer's place among the answers to its request

    def message(self) -> Message:
        if self.v != VERSION:
            problem = f"A frame of version {self.v} reached a process that speaks version {VERSION}."
            raise PerdureError("unsupported_version", problem, "Run `perdure restart` after an upgrade.")
        try:
            name = _decode_tag(self.msg).type
            if name in Message.known:
                return _decoder(name).decode(self.msg)
        except (ValueError, RecursionError) as error:
            raise PerdureError("bad_frame", f"A message could not be read: {error}.") from error
        raise unknown_message(name)


class _Tag(Struct):
    type: str


_encode = msgspec.msgpack.Encoder().encode
_decode_frame = msgspec.msgpack.Decoder(Frame).decode
_decode_tag = msgspec.msgpack.Decoder(_Tag).decode


@cache
def _decoder(name: str) -> "msgspec.msgpack.Decoder[Message]":
    return msgspec.msgpack.Decoder(Message.known[name])


def encode(id: int, message: Message, *, final: bool = True, n: int = 0) -> bytes:
    """The size is checked here because a receiver could only drop the connection, and every request on it."""
    name = type(message).__name__
    try:
        data = _encode({"v": VERSION, "id": id, "final": final, "n": n, "msg": message})
    except (UnicodeEncodeError, OverflowError) as error:
        raise PerdureError("invalid_request", f"A {name} message cannot be sent: {error}.") from error
    if len(data) > MAX_FRAME_BYTES:
        raise PerdureError("too_large", f"A {name} message of {len(data)} bytes is over the {MAX_FRAME_BYTES} limit.")
    return data


def decode(data: bytes) -> Frame:
    try:
        return _decode_frame(data)
    except (ValueError, RecursionError) as error:
        raise PerdureError("bad_frame", f"A frame could not be read: {error}.") from error


def unknown_message(name: str) -> PerdureError:
    problem = f"The message {name[:80]!r} is unknown to the process that received it."
    return PerdureError("unknown_message", problem, "Run `perdure restart` after an upgrade.")
