"""What the transport asks the loop for its channels, and what clients ask the transport about them."""

from typing import Literal

from msgspec import Struct

from ..channels.records import Asking, Block, QuestionId
from ..session.records import Verdict
from ..settings import ChannelKind
from ..wire.frames import Message

# "stopped" is what a reader of the disk says, when no transport worker answers.
ChannelCondition = Literal["starting", "up", "failing", "stopped"]


class News(Struct, frozen=True, omit_defaults=True):
    """What one record has to tell one chat."""

    key: str  # from the record's place in its log
    chat: str  # "" for the channel's `to`
    blocks: list[Block] = []
    session: str = ""
    asks: Asking | None = None
    settles: list[QuestionId] = []
    verdict: Verdict | None = None  # with which it settles them. None if their turn went on without an answer


class CollectNews(Message, frozen=True):
    """To the loop. -> NewsBatch, once there is any

    `stored` has the marks of the last batch, which is now durable in the channel's log. Until then it is given again.
    """

    channel: str
    stored: list[str] = []


class NewsBatch(Message, frozen=True):
    news: list[News]
    marks: list[str]


class Stranger(Struct, frozen=True):
    id: str
    name: str
    chat: str
    time: float


class ChannelHealth(Struct, frozen=True):
    name: str
    kind: ChannelKind | None  # None if messages wait for a channel that the settings lack
    state: ChannelCondition
    reason: str = ""  # why it is failing
    account: str = ""  # the bot's name at the service
    backlog: int = 0  # messages that have yet to be sent
    waiting_since: float | None = None  # of the oldest in its log
    questions: int = 0  # that are open in its chats
    sent: int = 0
    dropped: int = 0
    strangers: list[Stranger] = []  # the latest who wrote and are not in `allow`, newest last


class SurveyChannels(Message, frozen=True):
    """To the transport. -> ChannelSurvey"""


class ChannelSurvey(Message, frozen=True):
    channels: list[ChannelHealth]


class TryChannel(Message, frozen=True):
    """To the transport: log in, and with `send`, send a message now, ahead of any backlog. -> ChannelTried"""

    name: str
    key: str
    send: bool = True


class ChannelTried(Message, frozen=True):
    account: str
    chat: str  # that the message went to; "" for a channel that only sends
