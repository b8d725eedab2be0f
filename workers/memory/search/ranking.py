"""How well a passage answers a query. No database is touched here.

An answer seldom repeats the question's words. They are in the message that it replies to, or elsewhere in the
sitting; the person is its speaker and the date is its time. So each word is credited by how near it is, and the sum is
scaled by how likely a passage of this kind is to be what was meant.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..index.database import ASKED, SITTING_BITS
from . import english
from .query import Query
from .words import stem

USUAL_TERMS = 25
MANY_TERMS = 80

_FIRST_PERSON = frozenset(english.FIRST_PERSON.split())
_TIME_TERMS = frozenset(map(stem, english.TIME_WORDS.split()))


class Weights(NamedTuple):
    """Round numbers, since a close fit would not carry over. The `ranking` benchmark turns each off in turn."""

    # What a word is worth by where it stands; 1 is in the passage's own statements.
    asking: float = 0.65  # in its own questions
    answering: float = 0.7  # in a question of the message before
    nearby: tuple[tuple[int, float], ...] = ((-1, 0.4), (1, 0.3), (-2, 0.3), (2, 0.25))
    sitting: float = 0.35  # anywhere in its sitting, on top of the above
    related: float = 0.55  # as a synonym or a longer or shorter form
    pair: float = 0.3  # beside its neighbour in the query
    date: float = 1.2  # a named day, as against a word that is as rare
    meaning: float = 0.9  # the nearest vector, as against the best match of words
    # Factors.
    other_speaker: float = 0.55  # not the person named; three times over if that person was not even there
    length: float = 0.2  # an exponent: short messages are mostly acknowledgements
    personal: float = 1.1  # tells of its speaker
    opening: float = 1.1  # news comes at the start of a sitting
    timely: float = 1.3  # places something in time, when the query asks when


class Clue(NamedTuple):
    """One term of the query, as the index knows it."""

    worth: float
    forms: dict[str, float]  # the term and its relatives, each with its share of the worth
    sittings: dict[int, float]  # the best share in each sitting that has one


class Evidence(NamedTuple):
    clues: dict[str, Clue]
    date_worth: float
    attended: set[int]  # the sittings in which a person named spoke
    meaning: Mapping[int, float]  # from 0 to 1, by passage


class Passage:
    __slots__ = ("asked", "asks", "id", "length", "tags", "tells", "terms", "time", "told")

    def __init__(self, id: int, time: float, terms: str, forms: Mapping[str, list[tuple[str, float]]]) -> None:
        tags, _, self.terms = terms.partition("\n")
        told, _, asked = self.terms.partition(ASKED)
        self.id = id
        self.time = time
        self.tags = tags.split()
        self.told = told.split()
        self.asked = asked.split()
        self.length = len(self.told) + len(self.asked)
        self.tells = _shares(self.told, forms)
        self.asks = _shares(self.asked, forms)


class Ranking:
    def __init__(self, query: Query, evidence: Evidence, weights: Weights) -> None:
        self._query = query
        self._evidence = evidence
        self._weights = weights
        self._passages: dict[int, Passage] = {}

    def best(self, candidates: Iterable[int], rows: Iterable[tuple[int, float, str]]) -> list[tuple[float, int]]:
        """Scores and ids, best first. `rows` are the id, time and terms of the candidates and their neighbours."""
        forms: dict[str, list[tuple[str, float]]] = {}
        for term, clue in self._evidence.clues.items():
            for form, share in clue.forms.items():
                forms.setdefault(form, []).append((term, share))
        self._passages = {row[0]: Passage(*row, forms) for row in rows}
        passages = [self._passages[id] for id in candidates if id in self._passages]
        matches = [self._match(passage) for passage in passages]
        meaning = self._weights.meaning * (max(matches, default=0.0) or 1.0)
        scored = [
            ((match + self._date(passage) + meaning * self._meaning(passage)) * self._prior(passage), passage)
            for match, passage in zip(matches, passages, strict=True)
        ]
        scored.sort(key=lambda item: (item[0], item[1].time), reverse=True)
        return [(score, passage.id) for score, passage in scored if score > 0]

    def _match(self, passage: Passage) -> float:
        if not (self._query.is_question or passage.tells or passage.asks):
            return 0.0
        missing: dict[str, float] = {}  # each sighting of a word makes up a part of what is still missing of it
        for shares, weight in self._sightings(passage):
            for term, share in shares.items():
                missing[term] = missing.get(term, 1.0) * (1 - weight * share)
        clues = self._evidence.clues
        sitting = passage.id >> SITTING_BITS
        near = sum(clues[term].worth * (1 - rest) for term, rest in missing.items())
        around = sum(clue.worth * clue.sittings.get(sitting, 0.0) for clue in clues.values())
        pairs = sum(
            min(clues[first].worth, clues[second].worth)
            for first, second in self._query.pairs
            if first in missing and second in missing and f" {first} {second} " in f" {passage.terms} "
        )
        return near + self._weights.sitting * around + self._weights.pair * pairs

    def _sightings(self, passage: Passage) -> Iterable[tuple[dict[str, float], float]]:
        weights = self._weights
        yield passage.tells, 1.0
        yield passage.asks, weights.asking if self._query.is_question else 1.0
        for step, weight in weights.nearby:
            if other := self._passages.get(passage.id + step):
                yield other.tells, weight
                yield other.asks, weights.answering if step == -1 and self._query.is_question else weight / 2

    def _date(self, passage: Passage) -> float:
        closeness = max((span.closeness(passage.time) for span in self._query.spans), default=0.0)
        return self._weights.date * self._evidence.date_worth * closeness

    def _meaning(self, passage: Passage) -> float:
        meaning = self._evidence.meaning
        own = meaning.get(passage.id, 0.0)
        if not (meaning and self._query.is_question):
            return own
        near = max((weight * meaning.get(passage.id + step, 0.0) for step, weight in self._weights.nearby), default=0.0)
        return own + (1 - own) * near

    def _prior(self, passage: Passage) -> float:
        weights = self._weights
        # A very long passage holds many words by chance.
        prior: float = min(1.0, MANY_TERMS / max(1, passage.length)) ** 0.25
        if not self._query.is_question:
            return prior
        prior *= (min(len(passage.told) + 3, 2 * USUAL_TERMS) / USUAL_TERMS) ** weights.length
        if not _FIRST_PERSON.isdisjoint(passage.told):
            prior *= weights.personal
        if passage.id % (1 << SITTING_BITS) < 3:
            prior *= weights.opening
        if self._query.asks_when and not _TIME_TERMS.isdisjoint(passage.told):
            prior *= weights.timely
        return float(prior * self._person(passage))

    def _person(self, passage: Passage) -> float:
        names = self._query.names
        other = self._weights.other_speaker
        if not names or names[0].tag in passage.tags:
            return 1.0
        if any(name.tag in passage.tags for name in names):
            return (1 + other) / 2  # the first name is usually the question's subject
        if passage.id >> SITTING_BITS in self._evidence.attended:
            return other  # here the name is said to the person, and tells nothing
        spoken_of = any(name.term in passage.told or name.term in passage.asked for name in names)
        return (1 + other) / 2 if spoken_of else other**3


def _shares(terms: list[str], forms: Mapping[str, list[tuple[str, float]]]) -> dict[str, float]:
    shares: dict[str, float] = {}
    for form in forms.keys() & terms:
        for term, share in forms[form]:
            shares[term] = max(share, shares.get(term, 0.0))
    return shares
