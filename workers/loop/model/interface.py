"""What the loop asks of a model. Each provider's own format lives behind this, in `providers`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from ....protocol import settings
from ....protocol.errors import Problem
from ....protocol.messages.events import Lane
from ....protocol.messages.loop import ModelList, Picture
from ....protocol.session.records import Call, Rejected, Tool
from ....protocol.session.usage import Usage

Cause = Literal[
    "unreachable",  # nothing answered, so nothing was sent
    "transient",  # overload, a rate limit, a cut stream: the same request may work later
    "starting",  # the supervised server has been waited for, and is not ready yet
    "auth",
    "quota",  # no use in trying this model again soon
    "overflow",  # the input must shrink
    "output_cap",  # only the requested output is too large
    "image",
    "permanent",
]


class UserMessage(Struct, frozen=True):
    text: str
    pictures: Sequence[Picture] = ()


class ToolMessage(Struct, frozen=True):
    call: Call  # its id is unique in the request, and its arguments are a JSON object
    text: str  # never empty
    failed: bool = False
    pictures: Sequence[Picture] = ()


class AssistantMessage(Struct, frozen=True):
    """A reply with the result of each of its calls. It has text or calls. Another model's `opaque` is left out."""

    text: str
    results: Sequence[ToolMessage] = ()
    thought: str = ""
    opaque: dict[str, Any] | None = None


class Completion(Struct, frozen=True):
    text: str = ""
    thought: str = ""
    calls: list[Call] = []  # ids as the model gave them, "" for none
    stop: Literal["end_turn", "max_tokens", "refusal"] = "end_turn"
    usage: Usage | None = None
    opaque: dict[str, Any] | None = None
    refusal: str = ""  # the provider's reason, if `stop` is "refusal"
    odd_ending: str = ""  # a finish reason that is not known to mean a whole reply


class Fitted(NamedTuple):
    """An image as every provider takes it."""

    picture: Picture | None  # None if it cannot be sent
    note: str = ""  # why not, or that its size was changed


class Window(NamedTuple):
    tokens: int
    known: bool  # or else it is a guess, and only the server can say that a request is too large
    cheap: int  # where the price rises, if that is below `tokens` and the settings name no window; else `tokens`


@dataclass(eq=False)
class ModelError(Exception):
    cause: Cause
    problem: Problem  # as the user is told if the turn ends on it; it quotes the provider
    reached: Literal["refused", "cut", "finished"] = "refused"
    retry_after_s: float = 0.0
    limit: int = 0  # tokens, where the provider named them: the window for "overflow", the output for "output_cap"
    rejected: Rejected | None = None  # the part of the context that the provider would not take
    quirk: str = ""  # a change to the request that would meet the refusal
    nudge: str = ""  # what to tell the model of a reply that cannot be used
    missing_key: Literal["unset", "unreadable"] | None = None  # for "auth": there was no key to refuse


class Listener(Protocol):
    """Told of a reply as it streams. What it raises ends the request and passes through `Model.send`."""

    def said(self, lane: Lane, text: str) -> None:
        """The pieces of a lane are well-formed, and join to the completion's `text` or `thought`.

        The one exception is text that only a closing tag shows to have been thought.
        """

    def counted(self, usage: Usage) -> None:
        """The usage so far, priced, so that a request that is cut off or cancelled keeps it."""


class Model(Protocol):
    @property
    def name(self) -> str:
        """As `request` and `reply` records name it."""

    @property
    def secrets(self) -> Sequence[str]:
        """The keys that it has read so far."""

    @property
    def identity(self) -> str:
        """Its name and host, which is what a quirk belongs to."""

    @property
    def longest_reply(self) -> int:
        """In tokens, where the settings bound it, and otherwise 0."""

    @property
    def quirks(self) -> Sequence[str]:
        """Those with which a request of this process has succeeded, in any session."""

    def encode(self, message: UserMessage | AssistantMessage) -> bytes:
        """One exchange as its part of a body. Pure, so the loop keeps the bytes and a long context costs a join."""

    def body(self, system: str, tools: Sequence[Tool], parts: Sequence[bytes], max_output_tokens: int = 0) -> bytes:
        """Pure. `parts` starts with a user message; `max_output_tokens`, if set, is a cap below the configured one."""

    async def window(self) -> Window:
        """From the settings, else the server, else a default. Never raises, and suspends only to ask the server."""

    def forget_window(self) -> None:
        """Ask the server again before the next request."""

    async def offered(self) -> ModelList:
        """What its server lists. Raises PerdureError only if the key cannot be read."""

    async def priced(self) -> bool:
        """Whether the price is known. Await it before each request: a price can change by the hour."""

    def price(self, usage: Usage) -> float | None: ...

    async def read_key(self) -> None:
        """So that `secrets` has it. A failure is left for `send` to report."""

    def forget_key(self) -> None:
        """Read the credentials again before the next request."""

    async def send(self, body: bytes, listener: Listener, quirks: Sequence[str] = ()) -> Completion:
        """One attempt, with no retry of its own. Raises ModelError. Cancelling it closes the connection."""


class Models(Protocol):
    def get(self, config: settings.Model) -> Model:
        """The same object for the same settings. Raises PerdureError if they cannot be used."""
