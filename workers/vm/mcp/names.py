"""What the model calls a server's tool. An alias depends on the two names alone, so no other tool can move it."""

import hashlib
import re

SEPARATOR = "__"  # in no built-in tool's name
MAX_NAME = 64
MAX_PREFIX = 48

_SERVER = re.compile(r"[A-Za-z](?:_?[A-Za-z0-9-])*")  # cannot hold the separator, nor end in half of it
_ODD = re.compile(r"[^A-Za-z0-9_-]")
_ARGUMENT = re.compile(r"[A-Za-z0-9_.-]{1,64}")  # Anthropic refuses any other name of a parameter


def prefix(server: str) -> str:
    if len(server) <= MAX_PREFIX and _SERVER.fullmatch(server):
        return server
    words = re.findall(r"[A-Za-z0-9]+", server)
    if not words or words[0][0].isdigit():  # Gemini wants a letter first
        words.insert(0, "mcp")
    return f"{'-'.join(words)[:20]}-{_digest(server)}"


def alias(server: str, tool: str) -> str:
    start = prefix(server) + SEPARATOR
    room = MAX_NAME - len(start)
    return start + (tool if len(tool) <= room and not _ODD.search(tool) else _respelled(tool, room))


def prefix_of(tool: str) -> str:
    """Of an alias. "" for the name of a built-in tool."""
    return tool.partition(SEPARATOR)[0] if SEPARATOR in tool else ""


def argument_alias(name: str) -> str:
    return name if _ARGUMENT.fullmatch(name) else _respelled(name, MAX_NAME)


def _respelled(name: str, room: int) -> str:
    suffix = f"_{_digest(name)}"
    return _ODD.sub("_", name)[: room - len(suffix)] + suffix


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:8]
