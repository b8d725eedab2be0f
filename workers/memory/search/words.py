"""Text to terms, in the same way for a message and a query.

A term holds only letters, digits and marks, so none is FTS5 syntax, and FTS5 has only to split at spaces.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b

from Stemmer import Stemmer

from . import english

MAX_TERM_CHARACTERS = 64

# Thai and Lao, Tibetan, Myanmar, Khmer, kana, Han and Hangul: no spaces, or none before a particle.
_UNSPACED = (
    "\u0e01-\u0eff\u0f40-\u0fbc\u1000-\u1049\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3"
    "\U00020000-\U000323af"
)
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0981-\u0df3])"  # `\w` leaves out the vowel signs of India's scripts
_WORD = rf"([{_UNSPACED}]+)|({_LETTER}+(?:(?:[-.]|_+|::){_LETTER}+)*)"  # slow to compile, so not done at the start
_PART = re.compile(r"[-_.:]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ACCENT = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u200b-\u200d]")
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ς": "σ"})
_CLITIC = re.compile(r"(?<=\w)['’](?:s|t|d|m|re|ve|ll)\b", re.IGNORECASE)
_WONT = re.compile(r"\bwon['’]t\b", re.IGNORECASE)  # which is no form of "win"
_LANGUAGE = re.compile(r"\b([A-Za-z])(\+\+|#)")
_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")


def runs(table: str) -> list[list[str]]:
    return [run.split() for run in table.split(",")]


_BASE = {form: run[0] for run in runs(english.IRREGULAR) for form in run}


def stem(word: str) -> str:
    # A stemmer cannot be shared between threads, and costs next to nothing to make.
    base = _BASE.get(word) or _BASE.get(word.removesuffix("s"), word)
    return str(Stemmer("english", 0).stemWord(base))[:MAX_TERM_CHARACTERS]


def words(text: str, *, indexing: bool = False) -> Iterator[str]:
    """Without case and accents. An identifier gives its parts and their join, so any spelling of it finds any other."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))
    text = _CLITIC.sub("", _WONT.sub("will", text))
    text = _LANGUAGE.sub(lambda found: found[1] + ("sharp" if found[2] == "#" else "pp"), text)
    for unspaced, word in re.findall(_WORD, text):
        if unspaced:
            yield from (unspaced[at : at + 2] for at in range(len(unspaced) - 1))
            if indexing or len(unspaced) == 1:
                yield from unspaced
        else:
            parts = [part.casefold().translate(_PLAIN) for part in _PART.split(word)]
            yield from parts
            if len(parts) > 1:
                yield "".join(parts)


def terms(text: str) -> str:
    """A text's terms in order, with spaces between."""
    chunks = (_cached(chunk) if len(chunk) <= MAX_TERM_CHARACTERS else _terms(chunk) for chunk in text.split())
    return " ".join(filter(None, chunks))


def tag(kind: str, value: str) -> str:
    """A term that no text gives, by which FTS5 itself narrows a search to a workspace, speaker or name."""
    return f"§{kind}{blake2b(value.encode(errors='replace'), digest_size=8).hexdigest()}"


def speaker_tag(speaker: str) -> str:
    return tag("s", " ".join(words(speaker)) or speaker)


def content_terms(text: str) -> set[str]:
    return {stem(word) for word in words(text) if word not in english.STOP_WORDS}


def split_questions(text: str) -> tuple[str, str]:
    """What a text tells, and what it asks."""
    if "?" not in text and "？" not in text:
        return text, ""
    told: list[str] = []
    asked: list[str] = []
    for sentence in _SENTENCE.split(text):
        (asked if sentence.rstrip("! ").endswith(("?", "？")) else told).append(sentence)
    return " ".join(told), " ".join(asked)


def _terms(chunk: str) -> str:
    return " ".join(map(stem, words(chunk, indexing=True)))


_cached = lru_cache(maxsize=4096)(_terms)
