"""Thought that a model writes into its text, between tags, when its server does not take it out. No I/O."""

import re

from .....protocol.messages.events import Lane

TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # Gemini
    "<seed:think>": "</seed:think>",
    "<mm:think>": "</mm:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",  # gpt-oss
}
MAX_LEADING_BLANKS = 64
MAX_THOUGHTS = 16  # in a row

# At the start of a line or hard on the end of a sentence: anywhere else it is being talked about.
_UNOPENED = re.compile(r"^</think>(?=\s*$)|(?<=[.!?。])</think>", re.MULTILINE)

Piece = tuple[Lane, str]


class ThinkingTags:
    """Sorts streamed text into lanes. Only a tag that opens the reply counts: a later one is being talked about."""

    def __init__(self) -> None:
        self.answering = False  # the answer has begun, and all that follows is part of it
        self._closer = ""  # of the open tag
        self._opened = 0
        self._held = ""  # what may be the start of a tag

    def feed(self, text: str) -> list[Piece]:
        pieces: list[Piece] = []
        text = self._held + text
        self._held = ""
        while text and not self.answering:
            text = self._inside(text, pieces) if self._closer else self._before(text)
        return [*pieces, ("text", text)]

    def end(self) -> list[Piece]:
        held = self._held
        self._held = ""
        return [("thought" if self._closer else "text", held)]

    def _before(self, text: str) -> str:
        start = text.lstrip()
        if self._opened:
            text = start
        if self._opened < MAX_THOUGHTS and (opener := next((tag for tag in TAGS if start.startswith(tag)), "")):
            self._closer = TAGS[opener]
            self._opened += 1
            return start[len(opener) :]
        if len(text) - len(start) <= MAX_LEADING_BLANKS and any(tag.startswith(start) for tag in TAGS):
            self._held = text
            return ""
        self.answering = True
        return text

    def _inside(self, text: str, pieces: list[Piece]) -> str:
        thought, closed, rest = text.partition(self._closer)
        if closed:
            self._closer = ""
        else:
            begun = next((n for n in range(len(self._closer) - 1, 0, -1) if text.endswith(self._closer[:n])), 0)
            thought = text[: len(text) - begun]
            self._held = text[len(text) - begun :]
        pieces.append(("thought", thought))
        return rest


def split_unopened(text: str) -> tuple[str, str]:
    """The thought and the answer, where a chat template opened the tag itself and the reply holds only its end."""
    found = _UNOPENED.search(text) if "</think>" in text else None
    before = text[: found.start()] if found else ""
    if not found or "<think>" in before or before.count("`") % 2:
        return "", text
    return before, text[found.end() :].lstrip()
