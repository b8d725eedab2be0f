"""A search: FTS5 narrows the index to a few hundred candidates with bounded work, and ranking.py orders them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import nlargest
from math import log
from typing import NamedTuple

from ....protocol.errors import no_such_session
from ....protocol.messages.memory import Hit
from ..index.database import SESSION_BITS, SITTING_BITS, Index, ids_of
from . import query as queries
from .query import Query
from .ranking import Clue, Evidence, Ranking, Weights
from .words import speaker_tag, tag

MAX_POSTINGS = 1000  # read for one term; a more common one counts through the passages that have other terms too
MAX_COMMON = 5  # such terms in a conjunction
MAX_SPOKEN = 5000  # passages read for a person named
MAX_FORMS = 6  # longer forms of one term
CANDIDATES = 100
WHOLE_SITTINGS = 3
CONTEXT_CHARACTERS = 300
WEAKEST = 0.1  # of the best score


class Scope(NamedTuple):
    """What a search may return. None narrows nothing."""

    workspace: str | None = None
    session: str | None = None
    speaker: str | None = None
    asker: tuple[str, int] | None = None  # the session and turn of a model that asks


class Search:
    """For the model, speakers have no part in the result: not even its order may depend on them."""

    def __init__(self, index: Index, text: str, scope: Scope, now: float, weights: Weights | None = None) -> None:
        self._index = index
        self._scope = scope
        self._weights = weights or Weights()
        self._tags = [] if scope.workspace is None else [tag("w", scope.workspace)]
        self._ids = (0, 2**63 - 1) if scope.session is None else ids_of(self._number(scope.session))
        self.query: Query = queries.parse(text, now, None if scope.asker else self._is_indexed)
        self._spoken = {id for name in self.query.names for id in self._postings([name.tag], MAX_SPOKEN)}
        self._size = index.value("SELECT count(*) FROM passages")
        self._rough: defaultdict[int, float] = defaultdict(float)  # a first score, by which candidates are chosen

    def sessions(self) -> list[int] | None:
        """The numbers of the sessions whose vectors are worth comparing, or None for all."""
        if 0 < len(self._spoken) < MAX_SPOKEN:
            return sorted({id >> SESSION_BITS for id in self._spoken})
        if self._scope.session is not None:
            return [self._ids[0] >> SESSION_BITS]
        inside = "SELECT number FROM sessions WHERE workspace = ?"
        return [number for (number,) in self._index.db.execute(inside, self._tags)] if self._tags else None

    def hits(self, limit: int, meaning: Mapping[int, float] | None = None) -> list[Hit]:
        clues = {term: clue for term, weight in self.query.terms.items() if (clue := self._clue(term, weight))}
        self._credit_conjunctions(clues)
        evidence = Evidence(clues, self._credit_dates(), {id >> SITTING_BITS for id in self._spoken}, meaning or {})
        candidates = self._candidates(CANDIDATES + 2 * limit, evidence)
        around = {id + step for id in candidates for step in range(-2, 3)}
        select = "SELECT passages.id, time, terms FROM json_each(?) JOIN passages ON passages.id = value"
        rows = self._index.db.execute(select, (json.dumps(sorted(around)),)).fetchall()
        return self._present(Ranking(self.query, evidence, self._weights).best(candidates, rows), limit)

    def _clue(self, term: str, weight: float) -> Clue | None:
        counts = {form: count for form in self._forms(term, weight) if (count := self._count(form))}
        if not counts:
            return None
        rarity = self._rarity(counts.get(term) or sum(counts.values()))
        forms = {
            form: 1.0 if form == term else self._weights.related * min(1.0, self._rarity(count) / rarity)
            for form, count in counts.items()
        }
        shares: dict[int, float] = {}
        for form in sorted(forms, key=forms.__getitem__):
            limit = MAX_POSTINGS if form == term else MAX_POSTINGS // len(forms)
            shares.update(dict.fromkeys(self._postings([form], limit), forms[form]))
        for id, share in shares.items():
            self._rough[id] += weight * rarity * share
        sittings = {id >> SITTING_BITS: share for id, share in sorted(shares.items(), key=lambda item: item[1])}
        # Where only some postings were read, only some sittings would gain.
        return Clue(weight * rarity, forms, sittings if counts.get(term, 0) <= MAX_POSTINGS else {})

    def _forms(self, term: str, weight: float) -> list[str]:
        """A term, its synonyms, and what the stemmer leaves apart: "photo" and "photograph", "injur" and "injuri"."""
        if weight < 1 or not self._weights.related:
            return [term]
        forms = [term, *sorted(queries.RELATED.get(term, ()))]
        if self.query.is_question and term.isalpha() and len(term) >= 5:
            longer = "SELECT term FROM vocabulary WHERE term > ? AND term < ? LIMIT ?"
            forms += [form for (form,) in self._index.db.execute(longer, (term + "a", term + "{", MAX_FORMS))]
            forms += [term[:length] for length in range(max(5, len(term) - 4), len(term))]
        return list(dict.fromkeys(forms))

    def _credit_conjunctions(self, clues: dict[str, Clue]) -> None:
        """Find the passages that have several common terms, wherever they lie in each term's postings."""
        common = nlargest(MAX_COMMON, (term for term in clues if not clues[term].sittings), lambda t: clues[t].worth)
        rare = nlargest(1, (term for term in clues if clues[term].sittings), lambda term: clues[term].worth)
        names = [name.tag for name in self.query.names[:1]]
        groups = [common[:count] for count in range(2, len(common) + 1)]
        groups += [[first, term] for first in rare + names for term in common]
        for group in groups:
            worth = sum(clues[term].worth for term in group if term in clues)
            for id in self._postings(group, MAX_POSTINGS // 4):
                self._rough[id] = max(self._rough[id], worth) + clues[group[-1]].worth / 4

    def _credit_dates(self) -> float:
        """What the days named are worth: more, the less was said around them."""
        during = "SELECT id, time FROM passages WHERE time BETWEEN ? AND ? ORDER BY abs(time - ?) LIMIT ?"
        closeness: dict[int, float] = {}
        count = 0
        for span in self.query.spans:
            count += self._index.value("SELECT count(*) FROM passages WHERE time BETWEEN ? AND ?", *span.reach)
            for id, time in self._index.db.execute(during, (*span.reach, span.start, MAX_POSTINGS)):
                closeness[id] = max(closeness.get(id, 0.0), span.closeness(time))
        worth = self._rarity(count) + 1
        for id, share in closeness.items():
            self._rough[id] += self._weights.date * worth * share
        return worth

    def _candidates(self, count: int, evidence: Evidence) -> set[int]:
        rough = self._rough
        spoken = self._spoken
        if spoken:
            unknown_before = min(spoken) if len(spoken) >= MAX_SPOKEN else 0
            for id in rough:
                if id > unknown_before and id not in spoken:
                    rough[id] *= self._weights.other_speaker ** (1 if id >> SITTING_BITS in evidence.attended else 2)
        best = nlargest(count, rough, rough.__getitem__)
        candidates = {*best, *evidence.meaning}
        if self.query.is_question:
            candidates.update(id + step for id in best[: count // 2] for step in (-2, -1, 1, 2))
            for sitting in list(dict.fromkeys(id >> SITTING_BITS for id in best))[:WHOLE_SITTINGS]:
                candidates.update(range(sitting << SITTING_BITS, (sitting + 1) << SITTING_BITS))
        return candidates

    def _present(self, ranked: Iterable[tuple[float, int]], limit: int) -> list[Hit]:
        """The best passage of each message. Whichever way a passage was found, its scope is checked here."""
        select = f"""SELECT name, workspace, seq, turn, role, speaker, time, text
            FROM passages JOIN sessions ON number = id >> {SESSION_BITS} WHERE id = ?"""
        hits: dict[tuple[str, int], Hit] = {}
        floor = 0.0
        for score, id in ranked:
            if len(hits) == limit or score < floor:
                break
            session, workspace, seq, turn, role, speaker, time, text = self._index.db.execute(select, (id,)).fetchone()
            if (session, seq) in hits or not self._admits(session, turn, workspace, speaker):
                continue
            floor = floor or (WEAKEST * score if self.query.is_question else 0.0)
            speaker = None if self._scope.asker else speaker
            context = neighbours(self._index, id >> SESSION_BITS, id - 1, id + 1)
            hits[session, seq] = Hit(session, turn, role, speaker, time, text, *context, round(score, 3))
        return list(hits.values())

    def _admits(self, session: str, turn: int, workspace: str, speaker: str | None) -> bool:
        scope = self._scope
        if scope.speaker is not None and (speaker is None or speaker_tag(speaker) != speaker_tag(scope.speaker)):
            return False
        return self._tags in ([], [workspace]) and scope.session in (None, session) and scope.asker != (session, turn)

    def _postings(self, terms: list[str], limit: int) -> list[int]:
        """The passages in scope that have all of `terms`, those indexed last first."""
        speaker = [] if self._scope.speaker is None else [speaker_tag(self._scope.speaker)]
        match = " ".join(f'"{term}"' for term in (*terms, *self._tags, *speaker))
        select = "SELECT rowid FROM postings(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC LIMIT ?"
        return [id for (id,) in self._index.db.execute(select, (match, *self._ids, limit))]

    def _is_indexed(self, term: str) -> bool:
        return bool(self._postings([term], 1))

    def _count(self, term: str) -> int:
        return self._index.value("SELECT coalesce(sum(doc), 0) FROM vocabulary WHERE term = ?", term)

    def _rarity(self, count: int) -> float:
        """BM25's inverse document frequency."""
        return log(1 + (max(0, self._size - count) + 0.5) / (count + 0.5))

    def _number(self, session: str) -> int:
        if not (number := self._index.value("SELECT coalesce(max(number), 0) FROM sessions WHERE name = ?", session)):
            raise no_such_session(session)
        return number


def neighbours(index: Index, session: int, up_to: int, on_from: int) -> tuple[str, str]:
    """The end of a session's last passage up to one id, and the start of its first from another."""
    first, last = ids_of(session)
    select = "SELECT text FROM passages WHERE id BETWEEN ? AND ? ORDER BY id {} LIMIT 1"
    (before,) = index.db.execute(select.format("DESC"), (first, up_to)).fetchone() or ("",)
    (after,) = index.db.execute(select.format("ASC"), (on_from, last)).fetchone() or ("",)
    return (
        before if len(before) <= CONTEXT_CHARACTERS else f"…{before[-CONTEXT_CHARACTERS:]}",
        after if len(after) <= CONTEXT_CHARACTERS else f"{after[:CONTEXT_CHARACTERS]}…",
    )
