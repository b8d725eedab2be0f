"""The frame of `perdure.protocol.frames`, the first release's module, whose `msg` is still packed. See `moved`."""

import msgpack
import msgspec
from msgspec import Raw

from . import frames


class Frame(frames.Frame, frozen=True):
    msg: Raw

    def message(self) -> frames.Message:
        return frames.decode(msgspec.msgpack.encode(self)).message()


def decode(data: bytes) -> Frame:
    frame = frames.decode(data)
    return Frame(frame.v, frame.id, frame.final, Raw(msgpack.packb(frame.msg)), frame.n)
