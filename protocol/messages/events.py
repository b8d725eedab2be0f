"""What a follower of a session is sent: its records as they become durable, and text as it streams."""

from typing import Literal

from msgspec import Struct

from ..session.records import AnyRecord, Call, End
from ..session.usage import Totals
from ..wire.frames import Message

Lane = Literal["text", "thought"]
LANES: tuple[Lane, ...] = ("thought", "text")


class Shown(Struct, frozen=True, array_like=True):
    """How much of a reply a follower has seen, and the CRC-32 of that."""

    characters: int = 0
    crc: int = 0


class Cursor(Struct, frozen=True, array_like=True):
    """Where a follower stands: the last record that it was sent, and what it has seen of the reply to come."""

    seq: int = 0
    text: Shown = Shown()
    thought: Shown = Shown()
    lines: int = 0  # of the running command's output


class Meter(Struct, frozen=True):
    usage: Totals  # of the whole session
    fill: int  # tokens in the context
    window: int
    model: str


class Event(Message, frozen=True):
    cursor: Cursor  # after this event


class Said(Event, frozen=True):
    """More of the model's words. All of them come this way, so a client prints no `reply` or `partial` record."""

    turn: int
    text: str
    lane: Lane = "text"
    anew: bool = False  # a retry did not repeat what was shown: give a one-line notice and start a new message


class Printed(Event, frozen=True):
    """More of a running command's output, for a follower that asked for it. The `result` record has the last word."""

    turn: int
    reply: int
    index: int
    call: Call
    text: str  # finished lines, to add to those so far
    pending: str = ""  # the unfinished one, in place of the last that was sent


class Logged(Event, frozen=True):
    """A record is durable. Neither `start` nor `checkpoint` is sent, and `end` comes as `Ended`."""

    record: AnyRecord
    call: Call | None = None  # the one that the record is about
    meter: Meter | None = None  # with each record that ends a request, once the turn has had usage reported


class Ended(Event, frozen=True):
    session: str
    end: End
    text: str  # the turn's last reply
    usage: Totals
    turn_usage: Totals
    calls: dict[str, int]
    census: str  # "Calls it made: ...", if the turn used a machine
    revision: str
    meter: Meter | None = None
    output: str = ""  # the answer's JSON, if the turn has a schema and the model finished
