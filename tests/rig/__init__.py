"""What the tests share: a real stack in a throwaway home, and a scripted model, which is the only stand-in."""

from .model import Answer, Hold, ScriptedModel, calls, fails, says, text_of
from .stack import Stack
from .talk import Talk
from .waiting import PATIENCE_S, need, wait_for

__all__ = [
    "PATIENCE_S",
    "Answer",
    "Hold",
    "ScriptedModel",
    "Stack",
    "Talk",
    "calls",
    "fails",
    "need",
    "says",
    "text_of",
    "wait_for",
]
