"""What a channel asks of its service. A service makes one attempt and says what failed; retries are the channel's."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from msgspec import Struct

from ....protocol.channels.records import Part, RemoteFile
from ....protocol.errors import PerdureError
from ....protocol.text import one_line

MAX_NAME_CHARACTERS = 64
SPARE_UNITS = 500  # for a question's last lines

# What is at fault: the service, with its address and token; this one chat; or this one message or file.
Fault = Literal["service", "chat", "message"]


class ServiceError(PerdureError):
    """Its words never hold the token."""

    def __init__(
        self, fault: Fault, message: str, hint: str = "", *, wait_s: float = 0, is_unsure: bool = False
    ) -> None:
        super().__init__("channel_failed", message, hint)
        self.fault = fault
        self.wait_s = wait_s  # that the service asks for
        self.is_unsure = is_unsure  # the request may have had its effect


class Traits(NamedTuple):
    """In what services differ."""

    part_units: int  # of UTF-16. It takes SPARE_UNITS more, and a label
    keeps_keys_s: float = 0.0  # for how long it takes a second send with the same key for the first
    sign: str = ""  # that begins a command there; "" if it only sends
    quick_answer: str = ""  # the way to answer without typing


class Incoming(Struct, frozen=True, kw_only=True):
    """One event of a service, as any service would have it."""

    key: str  # the same whenever it is given again
    sender: str
    name: str = ""
    chat: str
    time: float = 0.0  # by the service's clock
    text: str = ""
    files: list[RemoteFile] = []
    about: list[str] = []  # the ids of the messages that it replies or reacts to, the nearest first
    reaction: str = ""
    button: tuple[str, Literal["allow", "deny"]] | None = None  # with the key of the message that asked
    press: str = ""  # the service's id for that
    unreadable: str = ""  # why it cannot be a prompt
    is_invitation: bool = False

    @property
    def is_reply(self) -> bool:
        """Every message of a thread is about that thread's first."""
        return any(not self.chat.endswith(f"/{id}") for id in self.about)

    @property
    def who(self) -> str:
        return one_line(self.name[:MAX_NAME_CHARACTERS]) or self.sender


class Sending(Struct, frozen=True):
    chat: str
    key: str  # the same for each try of one part
    blocks: Part
    is_plain: bool = False  # without markup
    question: str = ""  # the key that its buttons are to bring back
    may_allow: bool = True
    replaces: str = ""  # the id of the message to edit


class Batch(Struct, frozen=True):
    incoming: list[Incoming]
    cursor: str
    is_first: bool = False  # it says where the channel's history ends, so it must be kept even if nothing came


class Service(ABC):
    """Methods raise ServiceError."""

    traits: Traits
    account = ""  # the bot's name, once it is connected
    login = ""  # names the session at the service to which its keys belong

    @abstractmethod
    async def connect(self) -> None:
        """Read the token and see that it works, unless nothing has failed since that was last done."""

    @abstractmethod
    async def send(self, sending: Sending) -> str:
        """Returns the id of the message, which no other of this channel has; or "" if it has none."""

    @abstractmethod
    async def close(self) -> None: ...


class ChatService(Service):
    """One that people can write to."""

    @abstractmethod
    async def receive(self, cursor: str, wait_s: float) -> Batch:
        """What has come since the batch that gave `cursor`. The service may now forget that batch."""

    @abstractmethod
    async def download(self, file: RemoteFile) -> bytes:
        """Of one that is too large for a prompt, just enough to tell."""

    @abstractmethod
    async def show_typing(self, chat: str, is_typing: bool) -> None: ...

    async def acknowledge(self, press: str, words: str) -> None:
        """For a service that has buttons."""
