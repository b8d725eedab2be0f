"""Finding sessions: every word must occur in the title, or in one message, command or path. Nothing is ranked."""

from collections.abc import Iterator
from itertools import chain, islice

from ....protocol.messages.memory import Match
from ..index.database import SESSION_BITS, Index, ids_of
from .actions import latest
from .query import MAX_CHARACTERS, MAX_TERMS
from .words import terms

EXCERPT_CHARACTERS = 160


def find(index: Index, text: str, limit: int) -> list[Match]:
    """Those whose title or id fits come first, then those with a message that does, and then those with an action."""
    text = text[:MAX_CHARACTERS]
    matches = {match.session: match for match in _by_label(index, text, limit)}
    wanted = " ".join(f'"{term}"' for term in terms(text).split()[:MAX_TERMS])
    for match in chain(islice(_by_message(index, wanted, text), limit), _by_action(index, wanted, text)):
        matches.setdefault(match.session, match)
    return list(matches.values())[:limit]


def _by_label(index: Index, text: str, limit: int) -> list[Match]:
    parts = text.casefold().split()[:MAX_TERMS] or [""]
    fits = " AND ".join(["instr(label, ?)"] * len(parts))
    select = f"SELECT name FROM sessions WHERE {fits} ORDER BY number DESC LIMIT ?"
    return [Match(name) for (name,) in index.db.execute(select, (*parts, limit))]


def _by_message(index: Index, wanted: str, text: str) -> Iterator[Match]:
    """The last message of each session that fits, in those that were indexed last first."""
    last = "SELECT rowid FROM postings(?) WHERE rowid < ? ORDER BY rowid DESC LIMIT 1"
    select = f"SELECT name, turn, text FROM passages JOIN sessions ON number = id >> {SESSION_BITS} WHERE id = ?"
    below = 2**63 - 1
    while wanted and (found := index.db.execute(last, (wanted, below)).fetchone()):
        session, turn, passage = index.db.execute(select, found).fetchone()
        yield Match(session, turn, _excerpt(passage, text))
        below = ids_of(found[0] >> SESSION_BITS)[0]


def _by_action(index: Index, wanted: str, text: str) -> Iterator[Match]:
    for action in latest(index, wanted) if wanted else ():
        yield Match(action.session, action.turn, f"{action.role} ({action.outcome}): {_excerpt(action.text, text)}")


def _excerpt(passage: str, text: str) -> str:
    passage = " ".join(passage.split())
    place = max(passage.lower().find(word) for word in text.lower().split())
    start = max(0, place - EXCERPT_CHARACTERS // 4)
    end = start + EXCERPT_CHARACTERS
    return "…" * (start > 0) + passage[start:end] + "…" * (end < len(passage))
