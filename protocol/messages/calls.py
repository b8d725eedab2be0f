"""A tool call on its way from the loop to the worker that runs it, and its outcome on the way back."""

from typing import Any

from msgspec import Struct

from ..session.records import Diff, Status
from ..wire.frames import Message
from .loop import Picture


class Invocation(Struct, frozen=True):
    id: str  # "<session uid>-<seq of the reply>-<index>": the only thing that says whether two calls are the same
    session: str
    turn: int
    workspace: str
    name: str
    arguments: dict[str, Any]  # already checked against the schema, for a built-in tool
    environment: dict[str, str] = {}  # of the terminal that asked, less any credential; empty if none did


class Outcome(Message, frozen=True):
    """A tool that failed has the status "error"; a Failure is for a request that could not be served at all."""

    status: Status
    text: str
    pictures: list[Picture] = []
    overflow: bytes = b""  # the output, where `text` holds only its head and tail
    diff: Diff | None = None
    facts: dict[str, Any] = {}
