"""Requests to the memory worker."""

from ..frames import Message
from .calls import Invocation


class SessionUpdated(Message, frozen=True):
    """A hint that may repeat or be lost: a turn finished, or (turn 0) the log changed in another way. -> Ok"""

    session: str
    turn: int


class Consult(Message, frozen=True):
    """Run `remember`, `forget`, `recall` or `skill`. The call's id is its key. -> Outcome"""

    call: Invocation
