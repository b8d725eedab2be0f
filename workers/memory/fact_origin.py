"""Where the words of a fact came from. A page that says "remember this" must not write the next session's prompt."""

import re
from collections.abc import Iterator

from ...protocol.errors import PerdureError
from ...protocol.session import records as r
from ...protocol.session.tools import TOOLS
from ...protocol.store.facts import MAX_FACT_CHARACTERS, Origin
from ...protocol.store.reader import Log
from ...protocol.views.calls import CallPairing
from .search.words import content_terms, terms

_ADDRESS = re.compile(r"\w[-\w]*(?:[./@:]+[-\w]+)+|\b(?=\w*\d)(?=\w*[^\W\d])\w{6,}")  # URL, path, mailbox or token


def origin_of(text: str, log: Log) -> Origin:
    """A tool, if half of the words or any address are in its output and in nothing that the user wrote."""
    text = text[: 2 * MAX_FACT_CHARACTERS]
    words = content_terms(text)
    addresses = set(_ADDRESS.findall(text.casefold()))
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
    pairing = CallPairing()
    for entry in log.entries():
        paired = pairing.take(entry)
        if isinstance(entry, r.Start):
            delegated = entry.parent is not None
        elif isinstance(entry, r.User | r.Steer):
            yield not delegated, entry.content
        elif isinstance(entry, r.Result):
            tool = TOOLS.get(paired.call.name) if paired else None
            if not (tool and tool.echoes):
                yield False, entry.text
