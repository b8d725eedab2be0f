"""What was probably meant, when a path or the text of an edit is not found."""

from __future__ import annotations

import difflib
import heapq
import os
import re
import unicodedata
from itertools import islice

MAX_NAMES = 20_000  # looked at
MAX_COMPARED_LINES = 20_000
MAX_WORDS = 200
SHOWN_LINES = 30
SHOWN_LINE_CHARACTERS = 500
_NOT_SEARCHED = {".git", ".venv", "node_modules", "__pycache__"}


def missing(workspace: str, path: str, target: str) -> str:
    """Says that `path`, which leads to `target`, does not exist, and which paths are like it."""
    found = [_respelt(target), *_namesakes(workspace, target)]
    root = os.path.realpath(workspace) + "/"
    names = [name.removeprefix(root) + "/" * os.path.isdir(name) for name in dict.fromkeys(filter(None, found))][:3]
    if not names:
        return f"{path[:500]}: No such file or directory."
    return f"{path[:500]}: No such file or directory. Did you mean {' or '.join(names)}?{_unlike(names[0], path)}"


def nearest_text(text: str, old: str) -> str:
    """Sentences about the place in `text` that is most like `old`, or ""."""
    lines = text.split("\n")
    wanted = old.strip("\n").split("\n")
    if (first := _same_words(text, wanted)) is None and (first := _like_lines(lines, wanted)) is None:
        return ""
    first = max(0, first)
    there = "\n".join(lines[first : first + len(wanted)])
    return f" The nearest is at line {first + 1}.{_unlike(there, old)}\n{numbered(lines, first, first + len(wanted))}"


def numbered(lines: list[str], start: int, end: int) -> str:
    """Those from `start` up to `end`, counted from 0."""
    numbers = range(max(0, start), min(end, len(lines)))
    rows = [f"{n + 1}| {_shortened(lines[n])}" for n in numbers[:SHOWN_LINES]]
    return "\n".join(rows + [f"(and {len(numbers) - SHOWN_LINES} more lines)"] * (len(numbers) > SHOWN_LINES))


def without_last_word(text: str) -> str:
    """For text that is cut, since half of a secret would not be masked."""
    return text[:-200] + re.sub(r"[\w+/=.-]*\Z", "", text[-200:], count=1)


def _shortened(line: str) -> str:
    return line if len(line) <= SHOWN_LINE_CHARACTERS else f"{without_last_word(line[:SHOWN_LINE_CHARACTERS])}…"


def _respelt(target: str) -> str:
    """With each name that does not exist replaced by the most similar one beside it."""
    found = "/"
    for name in filter(None, target.split("/")):
        if not os.path.lexists(os.path.join(found, name)):
            try:
                known = {_plain(entry.name): entry.name for entry in islice(os.scandir(found), MAX_NAMES)}
            except OSError:
                return ""
            if not (close := difflib.get_close_matches(_plain(name), known, n=1, cutoff=0.7)):
                return ""
            name = known[close[0]]
        found = os.path.join(found, name)
    return "" if found == target else found


def _namesakes(workspace: str, target: str) -> list[str]:
    wanted = _plain(os.path.basename(target))
    found: list[str] = []
    left = MAX_NAMES
    for parent, folders, files in os.walk(os.path.realpath(workspace)):
        folders[:] = sorted(set(folders) - _NOT_SEARCHED)
        found += (os.path.join(parent, name) for name in (*folders, *sorted(files)) if _plain(name) == wanted)
        left -= len(folders) + len(files)
        if left < 0:
            break
    return [path for path in found if path != target]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _same_words(text: str, wanted: list[str]) -> int | None:
    """The line of a place that differs only in spaces, punctuation or case."""
    words = re.findall(r"\w+", "\n".join(wanted))[:MAX_WORDS]
    if not words or not (match := re.search(r"\W+".join(map(re.escape, words)), text, re.IGNORECASE)):
        return None
    return text.count("\n", 0, match.start()) - next(n for n, line in enumerate(wanted) if words[0] in line)


def _like_lines(lines: list[str], wanted: list[str]) -> int | None:
    stripped = [line.strip()[:200] for line in lines[:MAX_COMPARED_LINES]]
    anchors = sorted(enumerate(line.strip()[:200] for line in wanted), key=lambda one: -len(one[1]))[:3]
    places = [
        stripped.index(close) - offset
        for offset, anchor in anchors
        for close in difflib.get_close_matches(anchor, _sharing_words(anchor, stripped), n=2, cutoff=0.6)
    ]
    goal = {line.strip()[:200] for line in wanted}
    return max(places, key=lambda at: len(goal.intersection(stripped[max(0, at) : at + len(wanted)])), default=None)


def _sharing_words(anchor: str, lines: list[str]) -> list[str]:
    """A few, since difflib takes a millisecond for each."""
    words = set(re.findall(r"\w+", anchor))
    return heapq.nlargest(100, sorted(set(lines) - {""}), key=lambda line: len(words & set(re.findall(r"\w+", line))))


def _unlike(there: str, given: str) -> str:
    """Names the characters that look like others, or like nothing."""
    said = ""
    for whose, own, other in (("That has", there, given), ("You gave", given, there)):
        odd = sorted(character for character in set(own) - set(other) if _is_deceptive(character))
        if names := [f"U+{ord(one):04X} ({unicodedata.name(one, 'tab' if one == chr(9) else '?')})" for one in odd[:5]]:
            said += f" {whose} {', '.join(names)}."
    return said


def _is_deceptive(character: str) -> bool:
    return character == "\t" or (not character.isascii() and unicodedata.category(character)[0] in "ZCMP")
