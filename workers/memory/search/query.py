"""What a query asks for: words, people and days. Nothing in it is syntax."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from ....protocol.errors import PerdureError
from . import dates, english
from .words import runs, speaker_tag, stem, tag, words

MAX_CHARACTERS = 2000
MAX_TERMS = 32
MAX_NAMES = 4
WEAK = 0.3  # the weight of a word that frames the question or spells a date

_FRAMING = {stem(word) for word in english.FRAMING.split()}
_WHEN = re.compile(r"^\W*when\b|\bhow long\b|\b(?:what|which) (?:year|month|week|day|date)\b", re.IGNORECASE)
_NAME = re.compile(r"([^\W\d_]+)(['’]s\b)?")


class Name(NamedTuple):
    tag: str  # on what this person said
    term: str  # in what others said of them


class Query(NamedTuple):
    terms: dict[str, float]  # with their weights, in order
    pairs: list[tuple[str, str]]  # terms that stood side by side
    names: list[Name]
    spans: list[dates.Span]
    is_question: bool  # else it is keywords, and a hit must hold one
    asks_when: bool
    gist: str  # for the embedding model


def _related() -> dict[str, set[str]]:
    related: dict[str, set[str]] = {}
    for run in runs(english.SYNONYMS):
        for word in run:
            related.setdefault(stem(word), set()).update(map(stem, run))
    for kind, *things in runs(english.KINDS):
        related.setdefault(stem(kind), set()).update(map(stem, things))
    return related


RELATED = _related()


def check(text: str) -> None:
    if not any(words(text[:MAX_CHARACTERS])):
        raise PerdureError("invalid_request", "The query has no word to search for.", "Give a word or a number.")


def parse(text: str, now: float, is_indexed: Callable[[str], bool] | None) -> Query:
    """Without `is_indexed`, which tells whether any passage has a tag, no word is taken for a speaker's name."""
    check(text)
    text = " ".join(text[:MAX_CHARACTERS].split())
    spans, undated = dates.extract(text, now)
    names = _names(undated, is_indexed) if is_indexed else {}
    named = {name.term for name in names.values()}
    plain = {stem(word) for word in words(undated)}
    every = list(words(text))
    content = [stem(word) for word in every if word not in english.STOP_WORDS]
    chosen = [term for term in content if term not in named] or content or [stem(word) for word in every]
    terms = {term: WEAK if term in _FRAMING or term not in plain else 1.0 for term in chosen}
    terms = dict(list(terms.items())[:MAX_TERMS])
    pairs = [pair for pair in dict.fromkeys(pairwise(map(stem, every))) if pair[0] in terms and pair[1] in terms]
    # The parts of `is_open` are not the small words of a sentence.
    is_question = bool(content) and bool(names or spans or english.STOP_WORDS.intersection(text.lower().split()))
    # A message says "I", and holds a name mostly when it is said to that person, so a name would mislead the model.
    gist = _NAME.sub(lambda found: ("my" if found[2] else "I") if found[1] in names else found[0], undated)
    return Query(terms, pairs, list(names.values()), spans, is_question, bool(_WHEN.search(text)), gist)


def _names(text: str, is_indexed: Callable[[str], bool]) -> dict[str, Name]:
    """A speaker's whole name counts in any case; a part of one, or one that is also a small word, with a capital."""
    names: dict[str, Name] = {}
    for found in list(_NAME.finditer(text))[: 2 * MAX_TERMS]:
        word = "".join(list(words(found[1]))[-1:])
        capital = found[1][0].isupper()
        if word in english.STOP_WORDS and not (capital and found.start() and len(word) > 2):
            continue
        candidate = tag("n", word) if capital else speaker_tag(word)
        if len(names) < MAX_NAMES and is_indexed(candidate):
            names[found[1]] = Name(candidate, stem(word))
    return names
