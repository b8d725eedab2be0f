"""What the loop asks of a model. Each provider's own format lives behind this, in `providers`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ...protocol.errors import Problem
from ...protocol.messages.events import Lane
from ...protocol.messages.loop import Picture
from ...protocol.records import Call, Tool
from ...protocol.usage import Usage

Cause = Literal[
    "unreachable",  # nothing answered, so nothing was sent
    "transient",  # overload, a rate limit, a cut stream: the same request may work later
    "auth",
    "quota",  # no use in trying this model again soon
    "overflow",  # the input must shrink
    "output_cap",  # only the requested output is too large
    "image",
    "permanent",
]


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True, slots=True)
class ToolMessage:
    call: Call  # its id is unique in the request, and its arguments are a JSON object
    text: str  # never empty
    failed: bool = False
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """A reply with the result of each of its calls. It has text or calls. Another model's `opaque` is left out."""

    text: str
    results: Sequence[ToolMessage] = ()
    thought: str = ""
    opaque: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Completion:
    text: str = ""
    thought: str = ""
    calls: list[Call] = field(default_factory=list)  # ids as the model gave them, "" for none
    stop: Literal["end_turn", "max_tokens", "refusal"] = "end_turn"
    usage: Usage | None = None
    opaque: dict[str, Any] | None = None


@dataclass(eq=False)
class ModelError(Exception):
    cause: Cause
    problem: Problem  # as the user is told if the turn ends on it; it quotes the provider
    reached: Literal["refused", "cut", "finished"] = "refused"
    retry_after_s: float = 0.0
    limit: int = 0  # tokens, where the provider named them: the window for "overflow", the output for "output_cap"


class Listener(Protocol):
    """Told of a reply as it streams. What it raises ends the request and passes through `Model.send`."""

    def said(self, lane: Lane, text: str) -> None:
        """The pieces of a lane are well-formed, and join to exactly the completion's `text` or `thought`."""

    def counted(self, usage: Usage) -> None:
        """The usage so far, priced, so that a request that is cut off or cancelled keeps it."""


class Model(Protocol):
    @property
    def name(self) -> str:
        """As `request` and `reply` records name it."""

    @property
    def secrets(self) -> Sequence[str]:
        """The keys that it has read so far."""

    def encode(self, message: UserMessage | AssistantMessage) -> bytes:
        """One exchange as its part of a body. Pure, so the loop keeps the bytes and a long context costs a join."""

    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int = 0) -> bytes:
        """Pure. `parts` starts with a user message; `max_output_tokens`, if set, is a cap below the configured one."""

    async def window(self) -> int:
        """From the settings, else the server, else a default. Never raises, and suspends only to ask the server."""

    async def priced(self) -> bool:
        """Whether the price is known. Await it before `price`, which may need a table loaded."""

    def price(self, usage: Usage) -> float | None: ...

    async def read_key(self) -> None:
        """So that `secrets` has it. A failure is left for `send` to report."""

    def forget_key(self) -> None:
        """Read the credentials again before the next request."""

    async def send(self, body: bytes, listener: Listener) -> Completion:
        """One attempt, with no retry of its own. Raises ModelError. Cancelling it closes the connection."""


class Models(Protocol):
    def get(self, choice: str) -> Model:
        """The model of `[models.<choice>]`, or of `[model]` for "", as the settings now stand.

        The same object is returned until its settings change. An unknown choice is a PerdureError.
        """
