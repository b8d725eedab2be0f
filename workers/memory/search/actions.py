"""Finding commands and files, and giving them their place among the messages.

A message answers a question without repeating its words, so messages are ranked. A command or a path either is the
one that was meant or is not, so an action must have every word that was asked for, and the latest comes first.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ....protocol.messages.memory import Hit
from ..index.actions import LAST_SECOND, Role, first_id_at
from ..index.database import Index
from . import dates, english
from .candidates import MAX_POSTINGS, Scope, neighbours
from .query import MAX_CHARACTERS, MAX_TERMS
from .words import tag, terms

ROLES: tuple[Role, ...] = ("command", "file")
EVER = dates.Span(0, LAST_SECOND)

_CUES: dict[str, Role] = dict.fromkeys(english.RUNNING.split(), "command")
_CUES |= dict.fromkeys(english.CHANGING.split(), "file")
_FRAME = english.STOP_WORDS.union(_CUES, english.AROUND_ACTIONS.split())
_PIECE = re.compile(r"`([^`]+)`|([^\s`]+)")
_PATH = re.compile(r".*\w/.*|\.\w.*|.*\w\.[A-Za-z]\w*")


class Action(NamedTuple):
    id: int
    session: str
    number: int  # the session's
    turn: int
    time: float
    passage: int  # the last before it
    role: Role
    text: str
    outcome: str
    exit_code: int | None


class Piece(NamedTuple):
    """A word of the query, or all that is between two backticks."""

    text: str
    is_quoted: bool

    @property
    def is_code(self) -> bool:
        return self.is_quoted or bool(_PATH.fullmatch(self.text))

    @property
    def is_frame(self) -> bool:
        return not self.is_quoted and self.text.casefold() in _FRAME


class Reading(NamedTuple):
    """One way to take a query."""

    pieces: list[Piece]
    spans: list[dates.Span]


class ActionSearch:
    def __init__(self, index: Index, text: str, scope: Scope, now: float, *, is_question: bool) -> None:
        self._index = index
        self._scope = scope
        self._is_question = is_question
        self._pieces = _pieces(text)
        self._spans, undated = dates.extract(" ".join(text[:MAX_CHARACTERS].split()), now)
        self._undated = _pieces(undated)
        plain = [piece.text.casefold() for piece in self._pieces if not piece.is_quoted]
        # "What did we write about the deploy?" asks for a message.
        self._cue = None if "about" in plain else next(filter(None, map(_CUES.get, plain)), None)

    def among(self, messages: list[Hit], limit: int) -> list[Hit]:
        """Either kind also takes the room that the other leaves. An action has the score of the message beside it."""
        found = self._in_order(next(filter(None, map(self._matches, self._readings())), []))
        if not found or self._scope.speaker is not None:
            return messages
        leads = found[0].role == self._cue or all(piece.is_code for piece in self._pieces)
        if leads:
            share = (limit + 1) // 2
        elif not self._is_question or any(piece.is_code for piece in self._pieces):
            share = limit // 4
        else:
            share = 0
        found = found[: max(share, limit - len(messages))]
        messages = messages[: limit - len(found)]
        score = messages[0 if leads else -1].score if messages else 1.0
        actions = [self._hit(action, score) for action in found]
        return actions + messages if leads else messages + actions

    def _readings(self) -> Iterator[Reading]:
        """The strictest first. What looks like a date may be a part of a command, and so may a word like "run"."""
        named = [piece for piece in self._pieces if not piece.is_frame]
        undated = [piece for piece in self._undated if not piece.is_frame]
        if named or not self._is_question:
            yield Reading(named or self._pieces, [EVER])
        if undated and self._spans:
            yield Reading(undated, self._spans)
        if code := [piece for piece in undated if piece.is_code]:
            yield Reading(code, self._spans or [EVER])
        if self._cue and not undated and any(piece.text.casefold() in english.LISTS for piece in self._undated):
            yield Reading([], self._spans or [EVER])

    def _matches(self, reading: Reading) -> list[Action]:
        wanted = list(filter(None, (_condition(piece.text) for piece in reading.pieces)))
        if reading.pieces and not wanted:
            return []
        scope = self._scope
        if scope.workspace is not None:
            wanted.append(f'"{tag("w", scope.workspace)}"')
        if scope.session is not None:
            number = self._index.value("SELECT number FROM sessions WHERE name = ?", scope.session)
            wanted.append(f'"{tag("i", str(number))}"')
        # Each role apart, or the commands that only read a file could crowd out its changes.
        roles = ROLES if reading.pieces else [self._cue]
        matches = [" AND ".join([*wanted, f'"{tag("k", str(role))}"']) for role in roles]
        found = (action for match in matches for span in reading.spans for action in latest(self._index, match, span))
        return [action for action in found if (action.session, action.turn) != scope.asker]

    def _in_order(self, actions: list[Action]) -> list[Action]:
        """The role that was asked about, the very words, each session before any again, and then the latest."""
        named = [place for place, piece in enumerate(self._pieces) if not piece.is_frame] or [0]
        phrase = " ".join(piece.text for piece in self._pieces[named[0] : named[-1] + 1]).casefold()
        distinct = {(one.session, one.turn, one.text, one.outcome): one for one in sorted(actions)}
        seen: Counter[tuple[str, bool, bool]] = Counter()
        ranked = []
        for action in sorted(distinct.values(), reverse=True):
            fit = action.role != (self._cue or "file"), phrase not in action.text.casefold()
            seen[action.session, *fit] += 1
            ranked.append(((*fit, seen[action.session, *fit], -action.id), action))
        return [action for _, action in sorted(ranked)]

    def _hit(self, action: Action, score: float) -> Hit:
        before, after = neighbours(self._index, action.number, action.passage, action.passage + 1)
        where = action.session, action.turn, action.role, None, action.time
        return Hit(*where, action.text, before, after, score, action.outcome, action.exit_code)


def latest(index: Index, match: str, span: dates.Span = EVER) -> list[Action]:
    """Those that fit an FTS5 query, newest first."""
    select = """SELECT id, name, number, turn, time, passage, role, text,
            outcome || iif(undone, '; the turn was undone later', ''), exit_code
        FROM action_postings(?) AS found CROSS JOIN actions ON id = found.rowid CROSS JOIN sessions ON number = session
        WHERE found.rowid >= ? AND found.rowid < ? ORDER BY found.rowid DESC LIMIT ?"""
    return [Action(*row) for row in index.db.execute(select, (match, *map(first_id_at, span), MAX_POSTINGS))]


def _pieces(text: str) -> list[Piece]:
    found = _PIECE.findall(text[:MAX_CHARACTERS])
    pieces = (Piece(quoted or word.strip("\"'“”‘’()?!,:;").rstrip("."), bool(quoted)) for quoted, word in found)
    return [piece for piece in pieces if piece.text][:MAX_TERMS]


def _condition(text: str) -> str:
    """A file in a workspace is kept by its path from there, and a tag stands for its absolute path."""
    every = " AND ".join(f'"{term}"' for term in terms(text).split()[:MAX_TERMS])
    if every and text.startswith("/"):
        return f'("{tag("p", posixpath.normpath(text))}" OR ({every}))'
    return every
