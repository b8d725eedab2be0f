"""A change to a file, line by line."""

import difflib
import operator
from itertools import takewhile

from msgspec import Struct

from ..session.records import Diff
from ..text import printable

CONTEXT_LINES = 3
MAX_COMPARED_LINES = 2000  # from the first change to the last. difflib is quadratic, so more is shown as replaced whole
MAX_SHOWN_LINES = 2000


class Comparison(Struct):
    lines: list[str]  # each begins with "+", "-" or " ", or is "@" where unchanged lines are skipped
    added: int
    removed: int
    left_out: int  # lines past MAX_SHOWN_LINES


def compare(change: Diff) -> Comparison:
    before, after = changed_part(_split(change.old or ""), _split(change.new), CONTEXT_LINES)
    if max(len(before), len(after)) > MAX_COMPARED_LINES:
        lines = [f"-{line}" for line in before] + [f"+{line}" for line in after]
    else:
        # The first three lines name the two files and the first hunk.
        hunks = list(difflib.unified_diff(before, after, n=CONTEXT_LINES))[3:]
        lines = ["@" if line.startswith("@") else line for line in hunks]
    return Comparison(
        # A person approves these lines, so characters that reorder or hide text are spelled out.
        lines=[printable(line.removesuffix("\r")) for line in lines[:MAX_SHOWN_LINES]],
        added=sum(line.startswith("+") for line in lines),
        removed=sum(line.startswith("-") for line in lines),
        left_out=max(0, len(lines) - MAX_SHOWN_LINES),
    )


def _split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def changed_part(before: list[str], after: list[str], context: int = 0) -> tuple[list[str], list[str]]:
    """Both sides, without the beginning and the end that they share, except for `context` lines."""
    head = _count_shared(before, after)
    tail = _count_shared(before[head:][::-1], after[head:][::-1])
    start = max(0, head - context)
    dropped = max(0, tail - context)
    return before[start : len(before) - dropped], after[start : len(after) - dropped]


def _count_shared(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))
