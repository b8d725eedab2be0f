"""Changes to a request that a server asked for by refusing it. Without them it would refuse that session for ever."""

import re
from collections.abc import Callable

from .loose import Json, dumps, loads, mapping
from .openai import NO_REASONING, NO_SIGNATURE, THOUGHT_FIELDS

MAX_SIGNATURES = 100_000

Change = Callable[[Json], object]


def _rename(old: str, new: str) -> Change:
    return lambda request: old in request and request.update({new: request.pop(old)})


def _each_reply(change: Change) -> Change:
    return lambda request: [change(message) for message in request["messages"] if message["role"] == "assistant"]


def _drop_reasoning(reply: Json) -> None:
    for name in (*THOUGHT_FIELDS, "reasoning_details"):
        reply.pop(name, None)


def _sign(reply: Json) -> None:
    for call in reply.get("tool_calls", [])[:1]:
        call.update(NO_SIGNATURE | call)


_UNWANTED = r"(?:unsupported|not (?:supported|permitted|allowed)|extra_forbidden|unknown|unrecognized|unexpected)"
_REASONING = r"\breasoning(?:_content|_text|_details)?\b"
_CHANGES: dict[str, Change] = {
    r"stream_options|include_usage": lambda request: request.pop("stream_options", None),
    r"use .?max_completion_tokens": _rename("max_tokens", "max_completion_tokens"),
    r"thinking\.type\.enabled": lambda request: "thinking" in request and request.update(thinking={"type": "adaptive"}),
    # Some servers refuse the reasoning that they sent. Others want it even on a reply that another model made.
    rf"{_REASONING}.{{0,60}}{_UNWANTED}|{_UNWANTED}.{{0,60}}{_REASONING}": _each_reply(_drop_reasoning),
    r"reasoning_content.{0,60}(?:passed back|is missing)|missing .?reasoning_content": _each_reply(
        lambda reply: reply.update(NO_REASONING | reply)
    ),
    r"missing a .?thought_signature": _each_reply(_sign),
}
_BAD_SIGNATURE = r"invalid .?(?:signature|data).? in .?(?:redacted_)?thinking"


class Amendments:
    """Kept in memory, so a new worker learns each again from one refusal. A server that needs none costs nothing."""

    def __init__(self) -> None:
        self._changes: dict[str, Change] = {}
        self._refused: dict[int, None] = {}  # hashes of signatures, oldest first

    def learn(self, refusal: str, body: bytes) -> bool:
        """Whether `body`, which was refused in these words, would now be sent differently."""
        refusal = refusal.lower()
        asked = {phrase: change for phrase, change in _CHANGES.items() if re.search(phrase, refusal)}
        self._changes |= asked
        # A signature holds for one account and, on newer models, one history. When one fails, those after it do too.
        if signed := re.search(_BAD_SIGNATURE, refusal):
            blocks = (block for message in loads(body)["messages"] for block in _blocks(message))
            hashes = [*self._refused, *filter(None, map(_signature, blocks))]
            self._refused = dict.fromkeys(hashes[-MAX_SIGNATURES:])
        return bool(asked or signed) and self.apply(body) != body

    def apply(self, body: bytes) -> bytes:
        if not (self._changes or self._refused):
            return body
        request = loads(body)
        for change in self._changes.values():
            change(request)
        if self._refused:
            self._drop_thinking(request)
        return dumps(request)

    def _drop_thinking(self, request: Json) -> None:
        may_think = True
        for message in request["messages"]:
            blocks = _blocks(message)
            kept = [block for block in blocks if _signature(block) not in self._refused]
            if len(kept) < len(blocks):
                message["content"], may_think = kept, False
            elif message["role"] == "user" and blocks and blocks[0]["type"] != "tool_result":
                may_think = True  # a new turn
        if not may_think and mapping(request.get("thinking")).get("type") == "enabled":
            del request["thinking"]  # rounds that do not begin with thinking must end without it


def _blocks(message: Json) -> list[Json]:
    return message["content"] if isinstance(message["content"], list) else []


def _signature(block: Json) -> int | None:
    signed = block["type"] in ("thinking", "redacted_thinking")
    return hash(("signed", str(block.get("signature") or block.get("data")))) if signed else None
