"""All that is known of a channel apart from its settings, and the fold that gives it from the log.

As with a session, any sequence of entries folds, and no clock, disk or setting has a say.
"""

from typing import assert_never

from msgspec import Struct

from ..session.fold import remember
from ..session.records import Checkpoint, Verdict
from . import records as r

VERSION = 1  # raise it when a field here changes, or the same records come to fold into another state
# Of each of these, the oldest gives way.
MAX_HEARD = 10_000  # keys. Only what the service gave at once can come again
MAX_POSTED = 2000  # likewise, with what the loop gave
MAX_CHATS = 10_000  # in which somebody has begun a new session
MAX_MESSAGES = 5000  # to which a reply continues their session
MAX_OPEN = 5000  # questions
MAX_SETTLED = 500
MAX_STRANGERS = 10


class Outgoing(Struct, omit_defaults=True):
    posted: r.Posted
    sent: int = 0  # parts
    tried: r.Tried | None = None  # the latest
    unconfirmed: int = 0  # tries of the next part that may have arrived
    first_unconfirmed: r.Tried | None = None

    @property
    def chat(self) -> str:
        return self.tried.chat if self.tried else ""

    @property
    def is_at_last_part(self) -> bool:
        return self.sent == len(self.posted.parts) - 1


class Question(Struct, omit_defaults=True):
    """One that was put in a chat."""

    key: str
    asks: r.Asking
    code: str
    to: str  # the chat that it was posted for
    last: r.Part  # for as long as it is open
    chat: str = ""  # these three are of its last part, once that is known to have arrived
    message: str = ""
    shown: float = 0.0  # when the try that brought it began
    answer: r.Answer | None = None  # the first that was given here
    verdict: Verdict | None = None  # once it is settled; None if its turn ended first


class ChannelState(Struct, omit_defaults=True):
    seq: int = 0
    cursor: str = ""
    heard: dict[str, int] = {}  # each key with its `seq`, oldest first
    unhandled: r.Heard | None = None  # they are carried out one at a time
    sessions: dict[str, str] = {}  # by chat, where it is no longer the first
    strangers: dict[str, r.Ignored] = {}
    posted: dict[str, int] = {}
    outgoing: dict[str, Outgoing] = {}  # oldest first
    backoff: r.Refused | None = None  # the latest with which the service asked for a wait
    messages: dict[str, str] = {}  # the session of each that was sent
    open: dict[str, Question] = {}
    settled: dict[str, Question] = {}
    sent: int = 0  # messages
    dropped: int = 0

    def question(self, key: str) -> Question | None:
        return self.open.get(key) or self.settled.get(key)

    def questions(self) -> list[Question]:
        return [*self.open.values(), *self.settled.values()]

    def has_posted(self, key: str) -> bool:
        return key in self.posted or key in self.outgoing


def after_restore(state: ChannelState, restore: tuple[int, float] | None) -> list[r.AnyRecord]:
    """Unless that has been logged."""
    return [r.Restored(seq=state.seq + 1)] if restore and state.seq <= restore[0] else []


def apply(state: ChannelState, record: r.AnyRecord) -> None:
    state.seq = record.seq
    match record:
        case r.Heard():
            _hear(state, record)
        case r.Handled():
            state.unhandled = None
        case r.Ignored():
            state.strangers.pop(record.sender, None)
            remember(state.strangers, record.sender, record, MAX_STRANGERS)
        case r.Reached():
            state.cursor = record.cursor
        case r.Posted():
            _post(state, record)
        case r.Tried() | r.Refused() | r.Sent() | r.Dropped():
            if outgoing := state.outgoing.get(record.key):
                _advance(state, outgoing, record)
        case r.Restored():
            state.cursor = ""
            state.unhandled = None
            state.outgoing = {}
            state.open = {}
        case Checkpoint():
            pass
        case _:
            assert_never(record)


def _hear(state: ChannelState, heard: r.Heard) -> None:
    remember(state.heard, heard.key, heard.seq, MAX_HEARD)
    state.unhandled = heard
    if heard.new_session:
        state.sessions.pop(heard.chat, None)
        remember(state.sessions, heard.chat, heard.new_session, MAX_CHATS)
    if isinstance(heard.action, r.Answer) and (question := state.open.get(heard.action.question)):
        question.answer = question.answer or heard.action


def _post(state: ChannelState, posted: r.Posted) -> None:
    remember(state.posted, posted.key, posted.seq, MAX_POSTED)
    state.outgoing[posted.key] = Outgoing(posted)
    if posted.key in state.open:  # it is posted anew
        state.open[posted.key].last = posted.parts[-1]
    elif posted.asks and posted.key not in state.settled:
        asked = Question(posted.key, posted.asks, posted.code, posted.chat, posted.parts[-1])
        remember(state.open, posted.key, asked, MAX_OPEN)
    if question := state.open.pop(posted.settles, None):
        question.last = []
        question.verdict = posted.verdict
        remember(state.settled, question.key, question, MAX_SETTLED)


def _advance(state: ChannelState, outgoing: Outgoing, record: r.Tried | r.Refused | r.Sent | r.Dropped) -> None:
    match record:
        case r.Tried():
            outgoing.tried = record
            outgoing.unconfirmed += 1
            outgoing.first_unconfirmed = outgoing.first_unconfirmed or record
            state.backoff = None
        case r.Refused():
            outgoing.unconfirmed = max(0, outgoing.unconfirmed - 1)
            if not outgoing.unconfirmed:
                outgoing.first_unconfirmed = None
            state.backoff = record if record.wait_s else None
        case r.Sent():
            if record.message and outgoing.posted.session:
                remember(state.messages, record.message, outgoing.posted.session, MAX_MESSAGES)
            if outgoing.is_at_last_part and outgoing.tried and (question := state.question(record.key)):
                question.chat = outgoing.chat
                question.message = record.message
                question.shown = outgoing.tried.time
            if outgoing.is_at_last_part:
                del state.outgoing[record.key]
                state.sent += 1
            outgoing.sent += 1
            outgoing.unconfirmed = 0
            outgoing.first_unconfirmed = None
        case r.Dropped():
            del state.outgoing[record.key]
            state.dropped += 1
        case _:
            assert_never(record)
