"""A session as people read it: every active message, whatever compaction took from the model's context."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from ..messages.events import explain_refusal
from ..session import records as r
from ..session.fold import active


class Message(Struct):
    role: Literal["user", "assistant", "tool", "error"]
    content: str
    turn: int
    seq: int
    time: float
    partial: bool = False
    steer: bool = False
    speaker: str | None = None
    thought: str = ""
    images: list[r.Image] = []
    calls: list[r.Call] = []  # that an assistant message makes; for a tool message, the one that it answers
    result: r.Result | None = None


def transcript(entries: Iterable[r.Entry]) -> list[Message]:
    """A round shows at most one partial, the longest, and none if its reply begins with that."""
    messages: list[Message] = []
    partial: Message | None = None  # of the current round
    reply: r.Reply | None = None
    for record in active(entries):
        at = record.turn, record.seq, record.time
        match record:
            case r.User() | r.Steer():
                steer = isinstance(record, r.Steer)
                partial = partial if steer else None
                messages.append(
                    Message("user", record.content, *at, steer=steer, speaker=record.speaker, images=record.images)
                )
            case r.Partial() if len(record.text) > len(partial.content if partial else ""):
                if partial is None:
                    messages.append(partial := Message("assistant", "", *at, partial=True))
                partial.content, partial.thought = record.text, record.thought
            case r.Reply():
                if partial and record.text.startswith(partial.content):
                    messages.remove(partial)
                partial, reply = None, record
                messages.append(
                    Message(
                        "assistant", reply.text, *at, speaker=reply.speaker, thought=reply.thought, calls=reply.calls
                    )
                )
            case r.Result():
                calls = reply.calls[record.index : record.index + 1] if reply and reply.seq == record.reply else []
                messages.append(Message("tool", record.text, *at, images=record.images, calls=calls, result=record))
            case r.End() if record.problem or record.refusal:
                messages.append(Message("error", str(record.problem or explain_refusal(record) or record.refusal), *at))
    return messages
