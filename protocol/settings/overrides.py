"""What `model.headers` and `model.body` may hold. Both are checked when the settings are read."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

MAX_HEADER_CHARACTERS = 8 * 1024
MAX_BODY_BYTES = 16 * 1024  # every turn logs it
MAX_BODY_DEPTH = 16

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_HEADERS = ("content-length", "content-type", "content-encoding", "transfer-encoding", "connection")

_REMOVE = "Remove it."
_OUTPUT = "Set model.max_output_tokens instead, so that budgets can lower it."
_STATELESS = "Remove it: the session's log holds the conversation, and the provider is asked to keep none of it."
# The fields of all three formats, each with what to do instead.
_OWN_FIELDS = {
    "model": "Set model.name instead.",
    **dict.fromkeys(("messages", "input", "prompt", "stream", "stream_options", "n"), _REMOVE),
    "truncation": "Remove it: Perdure summarises a long context, and a cut would go unnoticed.",
    **dict.fromkeys(("system", "instructions"), "Put standing instructions in the workspace's AGENTS.md."),
    **dict.fromkeys(("tools", "functions"), "Add tools with an [mcp.NAME] table."),
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), _OUTPUT),
    **dict.fromkeys(("store", "previous_response_id", "conversation", "background"), _STATELESS),
}


def header_faults(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What is wrong, and what to do about it. A value is never quoted, since it may be a key."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            yield "has a name that no header can have", 'Write each as Name = "value", with no colon or space in Name.'
        elif name.lower() in _OWN_HEADERS:
            yield f"sets {name}, which Perdure must set itself", _REMOVE
        elif "\n" in value or "\r" in value:
            yield f"has a line break in {name}", "Put the value on one line."
        elif not (value.isascii() and value.isprintable()):
            yield f"has a character in {name} that is not printable ASCII", "Type the value again."
        elif len(value) > MAX_HEADER_CHARACTERS:
            yield f"has over {MAX_HEADER_CHARACTERS} characters in {name}", "Shorten it."


def body_faults(body: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in body.items():
        if name in _OWN_FIELDS:
            yield f"sets `{name}`, which Perdure must set itself", _OWN_FIELDS[name]
        elif not _is_json(value, MAX_BODY_DEPTH):
            hint = f"Put a date in quotes. Numbers must fit 64 bits, and tables nest at most {MAX_BODY_DEPTH} deep."
            yield f"has a value in `{name[:80]}` that cannot be sent as JSON", hint
    if len(msgspec.json.encode(body)) > MAX_BODY_BYTES:
        yield f"is over {MAX_BODY_BYTES >> 10} KiB", "Shorten it."


def _is_json(value: Any, depth: int) -> bool:
    match value:
        case dict():
            return depth > 0 and all(_is_json(item, depth - 1) for item in value.values())
        case list():
            return depth > 0 and all(_is_json(item, depth - 1) for item in value)
        case float():
            return math.isfinite(value)
        case int():
            return -(2**63) <= value < 2**63
        case _:
            return value is None or isinstance(value, str)
