"""A change to a file, line by line."""

import difflib
import io
import operator
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from msgspec import Struct

from ..session.records import Diff, Question
from ..text import one_line, printable
from .wording import whole_call

CONTEXT_LINES = 3
MAX_COMPARED_LINES = 150  # at a time, since difflib's time grows with their square at least
MAX_SPLITS = 16  # of a longer stretch. What is still too long is shown as replaced whole
MAX_SPLIT_LINES = 100_000
MAX_SHOWN_LINES = 2000
NO_NEWLINE = "\\ No newline at end of file"


class Comparison(Struct):
    lines: list[str]  # each begins with "+", "-" or " ", is "@" where unchanged lines are skipped, or is NO_NEWLINE
    added: int
    removed: int
    left_out: int  # lines past MAX_SHOWN_LINES
    starts: list[int] = []  # the number in the old file of the first line, and of the one after each "@"


def compare(change: Diff, *, whole: bool = False) -> Comparison:
    lines = shown_patch(change)
    starts = [int(line.split()[1].partition(",")[0][1:]) for line in lines if line.startswith("@")]
    lines = ["@" if line.startswith("@") else line for line in lines[1:]]
    return Comparison(
        lines=lines if whole else lines[:MAX_SHOWN_LINES],
        added=sum(line.startswith("+") for line in lines),
        removed=sum(line.startswith("-") for line in lines),
        left_out=0 if whole else max(0, len(lines) - MAX_SHOWN_LINES),
        starts=starts,
    )


def proposal(question: Question) -> list[str]:
    """All that an answer would allow, in lines fit for a terminal: the call, or its path and the change."""
    if (change := question.diff) is None:
        return printable(whole_call(question.about)).split("\n")
    return [one_line(f"{question.about.name} {change.path}"), *shown_patch(change)]


def shown_patch(change: Diff) -> list[str]:
    """A person approves these lines, so characters that reorder or hide text are spelled out.

    So is a carriage return at a line's end, unless every line on both sides has one.
    """
    sides = (change.old or "") + change.new
    ending = "\r" * (sides.count("\r\n") == sides.count("\n"))
    return [printable(line.removesuffix(ending)) for line in patch(change)]


def patch(change: Diff) -> Iterator[str]:
    """The hunks of a unified diff, without their newlines."""
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (change.old or "", change.new))
    marked = list(_marked(before, after, MAX_SPLITS))
    old_line = new_line = change.line
    done = 0
    for start, end in _hunks(marked):
        hunk = marked[start:end]
        old_line += start - done
        new_line += start - done
        old_count, new_count = (sum(line[0] != sign for line in hunk) for sign in "+-")
        yield f"@@ -{old_line - (not old_count)},{old_count} +{new_line - (not new_count)},{new_count} @@"
        for line in hunk:
            yield from [line[:-1]] if line.endswith("\n") else [line, NO_NEWLINE]
        old_line += old_count
        new_line += new_count
        done = end


def _hunks(marked: list[str]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for place in (place for place, line in enumerate(marked) if line[0] != " "):
        start = max(0, place - CONTEXT_LINES)
        if found and start <= found[-1][1]:
            start = found.pop()[0]
        found.append((start, place + 1 + CONTEXT_LINES))
    return found


def _marked(before: list[str], after: list[str], splits: int) -> Iterator[str]:
    """Every line of both sides, after its sign. A long stretch is split at a line that each side has once."""
    head = _count_shared(before, after)
    tail = _count_shared(before[head:][::-1], after[head:][::-1])
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    yield from _signed(" ", before[:head])
    if max(len(old), len(new)) <= MAX_COMPARED_LINES:
        for tag, old_from, old_to, new_from, new_to in difflib.SequenceMatcher(None, old, new).get_opcodes():
            yield from _signed(" " if tag == "equal" else "-", old[old_from:old_to])
            yield from _signed("+", [] if tag == "equal" else new[new_from:new_to])
    elif splits and len(old) + len(new) <= MAX_SPLIT_LINES and (anchor := _anchor(old, new)):
        yield from _marked(old[: old.index(anchor)], new[: new.index(anchor)], splits - 1)
        yield from _marked(old[old.index(anchor) :], new[new.index(anchor) :], splits - 1)
    else:
        yield from _signed("-", old) + _signed("+", new)
    yield from _signed(" ", before[len(before) - tail :])


def _anchor(old: list[str], new: list[str]) -> str:
    in_new = Counter(new)
    shared = [line for line, count in Counter(old).items() if count == in_new[line] == 1]
    return shared[len(shared) // 2] if shared else ""


def _signed(sign: str, lines: list[str]) -> list[str]:
    return [sign + line for line in lines]


def _count_shared(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))
