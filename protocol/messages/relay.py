"""Between `perdure acp` and the transport worker, which remembers nothing: each request brings all that it needs."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ..settings import Approval, Backend
from ..wire.frames import Message
from .events import Cursor


class Dialect(Struct, frozen=True, omit_defaults=True):
    """What matters of a client's `initialize`."""

    version: int = 1  # as it is answered
    v2: bool = False  # real version 2; Buzz asks for that number and speaks version 1
    goose: bool = False  # usage goes out as goose's notification
    notices: bool = False

    @property
    def has_commands(self) -> bool:
        """Buzz's harness passes on what anyone in a room writes, who must not thereby change the approval mode."""
        return self.v2 or self.version == 1


class Prompt(Struct, frozen=True, omit_defaults=True):
    """A turn that this client began, and has not yet seen end."""

    turn: int
    seq: int  # of its `user` record
    id: bytes = b""  # of the JSON-RPC request that waits for that end, if one does
    cancelled: bool = False


class Place(Struct, frozen=True, omit_defaults=True):
    """Where one client stands in one session. The relay keeps it; only the transport moves it."""

    session: str
    uid: str
    workspace: str
    cursor: Cursor
    attached: bool = False  # whether the client is to be told what happens in the session
    turn: int = 0  # the one that is open at the cursor
    message: int = 0  # the `seq` that names the agent's current message
    prompt: Prompt | None = None
    question: str = ""  # the JSON-RPC id of the open permission request
    replay_to: int = 0  # the last `seq` of a replay that is under way
    output: str = ""  # the last finished lines of the running command, since each update must bring all that it shows


class Lines(Message, frozen=True):
    """ACP frames with the place that they lead to. They travel together, so each frame is written exactly once."""

    data: bytes = b""
    place: Place | None = None
    served: bool = False  # the Ask is done with, and goes on as a Watch


class Located(Message, frozen=True):
    """Ask again with this place. The detour fixes which turn and which session are meant before anything is done."""

    place: Place


class Placed(Message, frozen=True, kw_only=True):
    dialect: Dialect
    place: Place | None = None

    def after(self, answer: Message) -> Self:
        return replace(self, place=answer.place) if isinstance(answer, Lines) and answer.place else self


class Ask(Placed, frozen=True):
    """A request or notification of the client. -> Lines, or Located. The relay answers a Failure in JSON-RPC."""

    key: str
    id: bytes  # as JSON; empty for a notification
    method: str
    params: bytes  # likewise
    approval: Approval | None = None
    backend: Backend | None = None
    environment: dict[str, str] = {}  # with a prompt: the relay's, and so the editor's
    deny: list[str] = []
    ask: list[str] = []


class Watch(Placed, frozen=True):
    """-> Lines for all that happens in the session after `place`"""


class Choose(Message, frozen=True):
    """The client's response to the permission request `question`. -> Ok"""

    question: str
    result: bytes  # as JSON; empty if the response was an error
