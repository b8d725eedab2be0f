"""What a channel asks of its service. A service makes one attempt and says what failed; retries are the channel's."""

import asyncio
from abc import ABC, abstractmethod
from typing import Literal

from msgspec import Struct

from .....protocol.channels.records import Part, RemoteFile
from .....protocol.errors import PerdureError
from .....protocol.settings import Channel
from .....protocol.settings.config import token_of
from ..decide.commands import Incoming
from ..decide.messages import Manner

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

    manner: Manner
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


async def read_token(config: Channel) -> str:
    try:
        return await asyncio.to_thread(token_of, config)
    except PerdureError as error:
        raise ServiceError("service", error.problem.message, error.problem.hint) from error
