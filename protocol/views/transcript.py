"""A session as people read it: every active message, whatever compaction took from the model's context."""

from collections.abc import Iterable
from typing import Literal, assert_never

from msgspec import Struct

from ..session import records as r
from ..session.fold import active
from .calls import CallPairing
from .wording import describe_end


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
    check: bool = False  # the call is the turn's check, and not the model's
    files: list[str] = []  # the names of the attached text files
    stop: r.StopReason = "end_turn"  # of a reply
    ending: str = ""  # on the last message of a turn that stopped early without an error: why it did


def transcript(entries: Iterable[r.Entry]) -> list[Message]:
    """A round shows at most one partial, the longest, and none if its reply begins with that."""
    messages: list[Message] = []
    pairing = CallPairing()
    partial: Message | None = None  # of the current round
    for record in active(entries):
        at = record.turn, record.seq, record.time
        paired = pairing.take(record)
        match record:
            case r.User():
                partial = None
                messages.append(_said(record))
            case r.Steer():
                messages.append(_said(record))
            case r.Partial():
                if partial is None and record.text:
                    messages.append(partial := Message("assistant", "", *at, partial=True))
                if partial and len(record.text) > len(partial.content):
                    partial.content = record.text
                    partial.thought = record.thought
            case r.Reply():
                if partial and record.text.startswith(partial.content):
                    messages.remove(partial)
                partial = None
                reply = Message("assistant", record.text, *at, speaker=record.speaker, thought=record.thought)
                reply.calls = record.calls
                reply.stop = record.stop
                reply.check = isinstance(record, r.Check)
                messages.append(reply)
            case r.Result():
                calls = [paired.call] if paired else []
                result = Message("tool", record.text, *at, images=record.images, calls=calls, result=record)
                messages.insert(_place_of(record, messages), result)
            case r.End():
                if record.problem or record.refusal:
                    messages.append(Message("error", describe_end(record) or record.refusal, *at))
                elif messages and messages[-1].turn == record.turn and (ending := describe_end(record)):
                    messages[-1].ending = ending
            case r.Start() | r.Change() | r.Notice() | r.Request() | r.Miss() | r.Summary() | r.Question():
                pass
            case r.Queued() | r.Withdrawn() | r.Park() | r.Wake() | r.Briefing() | r.Snapshot() | r.Undo() | r.Undone():
                pass
            case r.Answer() | r.Dispatch() | r.Cancel() | r.Resume() | r.Pardon() | r.Rewind() | r.Checkpoint():
                pass
            case _:
                assert_never(record)
    return messages


def _said(record: r.User | r.Steer) -> Message:
    message = Message("user", record.content, record.turn, record.seq, record.time, speaker=record.speaker)
    message.steer = isinstance(record, r.Steer)
    message.images = record.images
    message.files = [file.name for file in record.files]
    return message


def _place_of(result: r.Result, messages: list[Message]) -> int:
    """Calls that overlap end in any order, and are shown in that of their reply."""
    place = len(messages)
    while (
        place and (later := messages[place - 1].result) and later.reply == result.reply and later.index > result.index
    ):
        place -= 1
    return place
