"""Requests to the memory worker."""

from typing import Literal

from msgspec import Struct

from ..wire.frames import Message
from .calls import Invocation

MAX_HITS = 1000


class SessionUpdated(Message, frozen=True):
    """A hint that may repeat or be lost: a turn finished, or (turn 0) the log changed in another way. -> Ok"""

    session: str
    turn: int


class TurnEnded(Message, frozen=True):
    """A hint to export a turn's trace, whatever its outcome. It stays open until that is sent or given up. -> Ok"""

    session: str
    turn: int
    not_before: float = 0.0  # a turn that ended earlier has been told of already


class Consult(Message, frozen=True):
    """Run `remember`, `forget`, `recall` or `skill`. The call's id is its key. -> Outcome"""

    call: Invocation


class SearchMemory(Message, frozen=True):
    """The operator's search, which unlike `recall` knows who spoke. -> MemoryNotice..., Hits"""

    query: str
    limit: int = 10
    speaker: str | None = None
    session: str | None = None
    workspace: str | None = None


class MemoryNotice(Message, frozen=True):
    """Why an answer is slow or may be incomplete."""

    text: str


class Hit(Struct, frozen=True):
    """A message, a command that was called for, or a file that was changed or was to be."""

    session: str
    turn: int
    role: Literal["user", "assistant", "command", "file"]
    speaker: str | None
    time: float
    text: str  # one message, or the passage that matched if it is long; or the command; or the file's path
    before: str  # the end of the message before it
    after: str  # the start of the message after it
    score: float  # comparable within one search only
    outcome: str = ""  # of a command or a change, such as "exit 0", "changed" or "denied, so not done"
    exit_code: int | None = None

    @property
    def label(self) -> str:
        return f"{self.role} ({self.outcome})" if self.outcome else self.role


class Hits(Message, frozen=True):
    hits: list[Hit]
    complete: bool = True  # false if the index had not caught up with the logs


class FindSessions(Message, frozen=True):
    """Those that have every word, in their id and title or in one message, command or path. -> SessionMatches"""

    text: str
    limit: int


class Match(Struct, frozen=True):
    session: str
    turn: int = 0  # of the message
    excerpt: str = ""


class SessionMatches(Message, frozen=True):
    matches: list[Match]
    complete: bool  # as in `Hits`


class Reindex(Message, frozen=True):
    """Build the index anew from the logs. -> MemoryNotice..., Indexed"""


class Indexed(Message, frozen=True):
    sessions: int
    passages: int


class SurveyMirror(Message, frozen=True):
    """How the mirroring to Honcho is doing. -> MirrorHealth"""


class Refused(Struct, frozen=True):
    """A message that Honcho would not take, or not all of."""

    session: str
    turn: int
    reason: str


class MirrorHealth(Message, frozen=True):
    state: Literal["off", "level", "sending", "failing"]
    problem: str = ""  # why it is failing
    failing_sessions: int = 0  # whose last try failed
    refused: int = 0
    latest_refused: list[Refused] = []  # newest first


class AddFact(Message, frozen=True):
    """-> FactChanged"""

    key: str
    text: str
    workspace: str  # "" for every workspace


class ForgetFact(Message, frozen=True):
    """-> FactChanged"""

    key: str
    id: str


class TrustFact(Message, frozen=True):
    """Let a held fact reach the model. -> FactChanged"""

    key: str
    id: str


class FactChanged(Message, frozen=True):
    id: str
    effect: str
