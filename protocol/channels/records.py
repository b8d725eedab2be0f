"""What a channel's log holds. It is written like a session's, and docs/log-format.md describes both.

What comes in is `heard`, and then `handled`. What goes out is `posted`, and each of its parts is `tried` until it is
`sent`. The records of one message share its key.
"""

from hashlib import blake2b
from typing import Literal

from ..session.records import Checkpoint, Record, Value, Verdict

FORMAT = 1


def digest(*parts: object) -> str:
    """A key that derives from these alone, so that whoever makes it again makes the same."""
    return blake2b(repr(parts).encode(), digest_size=8).hexdigest()


class Block(Value, frozen=True):
    """A piece of a message. Only "markdown" is read as markup, so nothing else needs escaping."""

    text: str
    form: Literal["text", "markdown", "code"] = "text"


Part = list[Block]  # as much as the service takes at once


class QuestionId(Value, frozen=True):
    session: str
    uid: str
    seq: int


class Asking(Value, frozen=True):
    """A session's question, as a message puts it."""

    id: QuestionId
    about: str  # the call, in one line
    expires: float
    is_whole: bool = True  # if the call was too long to show, it cannot be allowed from here


class RemoteFile(Value, frozen=True):
    id: str  # by which the service gives it
    name: str
    size: int = 0  # as its sender claims


class Action(Value, frozen=True, tag_field="do", tag=str.lower):
    """What a message asks for, in terms that mean the same however often it is carried out."""


class Prompt(Action, frozen=True):
    session: str
    content: str
    speaker: str
    files: list[RemoteFile] = []
    is_own: bool = True  # the chat's session, which is made if it is missing


class Answer(Action, frozen=True):
    question: str  # the key of the message that asked
    verdict: Literal["allow", "deny"]
    by: str
    reason: str = ""
    typed_in: str = ""  # the chat, if it was a command


class Stop(Action, frozen=True):
    session: str
    turn: int = 0  # that was open when it was heard


class Status(Action, frozen=True):
    session: str


class Say(Action, frozen=True):
    """Only a reply, or with no text nothing at all."""

    text: str = ""


AnyAction = Prompt | Answer | Stop | Status | Say


class Heard(Record, frozen=True, kw_only=True):
    """Synced before it is carried out, and before the service is told that it has arrived."""

    key: str
    chat: str
    action: AnyAction
    new_session: str = ""  # that is the chat's from here on


class Handled(Record, frozen=True, kw_only=True):
    key: str
    skipped: str = ""  # why it had no effect


class Ignored(Record, frozen=True, kw_only=True):
    """Somebody who is not in `allow` wrote. What they wrote is not kept."""

    sender: str
    name: str
    chat: str


class Reached(Record, frozen=True, kw_only=True):
    """All before this place at the service has been heard."""

    cursor: str


class Posted(Record, frozen=True, kw_only=True):
    """A message is to be sent. One that `settles` a question takes the place of that question's last part."""

    key: str
    chat: str  # "" for the one that the settings name at the time
    parts: list[Part]
    session: str = ""  # that a reply to it continues
    asks: Asking | None = None
    code: str = ""  # by which a person names that question
    settles: str = ""  # the key of the message that asked
    verdict: Verdict | None = None


class Tried(Record, frozen=True, kw_only=True):
    """Synced before a part is sent. Unless `refused` or `sent` follows, it may have arrived."""

    key: str
    chat: str
    login: str = ""  # within which the service recognises a key


class Refused(Record, frozen=True, kw_only=True):
    """The latest try did not arrive."""

    key: str
    wait_s: float = 0.0  # that the service asked for


class Sent(Record, frozen=True, kw_only=True):
    key: str
    message: str = ""  # the service's id for that part


class Dropped(Record, frozen=True, kw_only=True):
    """The service will not take it, and the rest of the message is given up."""

    key: str
    reason: str


class Restored(Record, frozen=True, kw_only=True):
    """All before this is from a backup. What that had yet to do may have been done since, so none of it is."""


AnyRecord = Heard | Handled | Ignored | Reached | Posted | Tried | Refused | Sent | Dropped | Restored | Checkpoint
