"""Changes to a request that a server asks for by refusing it. Without them it would refuse that session for ever.

A quirk's name is logged with the refusal, so names here are part of the log's format.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .loose_json import Json, dumps, loads, mapping, mappings
from .openai import NO_REASONING, NO_SIGNATURE, THOUGHT_FIELDS

Change = Callable[[Json], object]


class Quirk(NamedTuple):
    refusal: str  # searched in the server's words, in lower case
    change: Change


def amend(body: bytes, names: Sequence[str]) -> bytes:
    """A server that needs no change costs nothing."""
    if not names:
        return body
    request = loads(body)
    for name, quirk in QUIRKS.items():
        if name in names:
            quirk.change(request)
    return dumps(request)


def asked_for(refusal: str, body: bytes, names: Sequence[str]) -> str:
    """The quirk that would have `body` sent differently, after it was refused in these words with `names`; or ""."""
    asked = (name for name, quirk in QUIRKS.items() if name not in names and re.search(quirk.refusal, refusal.lower()))
    return next((name for name in asked if loads(amend(body, [*names, name])) != loads(amend(body, names))), "")


def _drop(field: str, inner: str = "") -> Change:
    def drop(request: Json) -> None:
        if inner:
            mapping(request.get(field)).pop(inner, None)
        if not inner or request.get(field) == {}:
            request.pop(field, None)

    return drop


def _rename_cap(request: Json) -> None:
    if "max_tokens" in request:
        request["max_completion_tokens"] = request.pop("max_tokens")


def _think_adaptively(request: Json) -> None:
    if "thinking" in request:
        request["thinking"] = {"type": "adaptive", "display": "summarized"}


def _each_reply(change: Change) -> Change:
    return lambda request: [change(one) for one in mappings(request.get("messages")) if one["role"] == "assistant"]


def _drop_reasoning(reply: Json) -> None:
    for name in (*THOUGHT_FIELDS, "reasoning_details"):
        reply.pop(name, None)


def _sign(reply: Json) -> None:
    for call in reply.get("tool_calls", [])[:1]:
        call.update(NO_SIGNATURE | call)


def _unwanted(field: str) -> str:
    words = r"(?:unsupported|not (?:supported|permitted|allowed)|extra_forbidden|unknown|unrecognized|unexpected)"
    return rf"{field}.{{0,60}}{words}|{words}.{{0,60}}{field}"


QUIRKS = {
    "no_stream_options": Quirk(r"stream_options|include_usage", _drop("stream_options")),
    "max_completion_tokens": Quirk(r"use .?max_completion_tokens", _rename_cap),
    "adaptive_thinking": Quirk(r"thinking\.type\.enabled", _think_adaptively),
    "no_thinking_display": Quirk(_unwanted(r"\bdisplay\b"), _drop("thinking", "display")),
    "no_cache_control": Quirk(_unwanted("cache_control"), _drop("cache_control")),
    "no_reasoning_summary": Quirk(r"reasoning[. ]summar", _drop("reasoning", "summary")),
    "no_include": Quirk(r"encrypted content is not supported|" + _unwanted(r"\binclude\b"), _drop("include")),
    # Some servers refuse the reasoning that they sent. Others want it even on a reply that another model made.
    "no_reasoning": Quirk(_unwanted(r"\breasoning(?:_content|_text|_details)?\b"), _each_reply(_drop_reasoning)),
    "empty_reasoning": Quirk(
        r"reasoning_content.{0,60}(?:passed back|is missing)|missing .?reasoning_content",
        _each_reply(lambda reply: reply.update(NO_REASONING | reply)),
    ),
    "placeholder_signature": Quirk(r"missing a .?thought_signature", _each_reply(_sign)),
}
