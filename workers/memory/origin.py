"""Where the words of a fact came from. A page that says "remember this" must not write the next session's prompt."""

import re
from collections.abc import Iterator

from ...protocol.errors import PerdureError
from ...protocol.session import records as r
from ...protocol.store.facts import MAX_FACT_CHARACTERS, Origin
from ...protocol.store.reader import Log
from .search.words import content_terms, terms

_OWN_TOOLS = ("remember", "forget", "plan", "task")  # whose results only repeat the model
_ADDRESS = re.compile(r"\w[-\w]*(?:[./@:]+[-\w]+)+|\b(?=\w*\d)(?=\w*[^\W\d])\w{6,}")  # URL, path, mailbox or token


def origin_of(text: str, log: Log) -> Origin:
    """A tool, if half of the words or any address are in its output and in nothing that the user wrote."""
    text = text[: 2 * MAX_FACT_CHARACTERS]
    words, addresses = content_terms(text), set(_ADDRESS.findall(text.casefold()))
    users: set[str] = set()
    tools: set[str] = set()
    try:
        for from_user, source in _sources(log):
            folded = source.casefold()
            seen = users if from_user else tools
            seen.update(address for address in addresses if address in folded)
            seen.update(words.intersection(terms(source).split()))
    except PerdureError:
        return "tool"  # nothing vouches for it
    foreign = tools - users
    return "tool" if foreign & addresses or 2 * len(foreign & words) >= max(1, len(words)) else "conversation"


def _sources(log: Log) -> Iterator[tuple[bool, str]]:
    """Each text that the model was given, and whether a person wrote it."""
    delegated = False
    calls: list[r.Call] = []
    for entry in log.entries():
        match entry:
            case r.Start():
                delegated = entry.parent is not None
            case r.User() | r.Steer():
                yield not delegated, entry.content
            case r.Reply():
                calls = entry.calls
            case r.Result() if not any(call.name in _OWN_TOOLS for call in calls[entry.index : entry.index + 1]):
                yield False, entry.text
