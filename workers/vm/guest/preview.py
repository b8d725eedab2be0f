"""What `write_file` or `edit_file` would do, for the person who is asked. It comes from the code that would do it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from itertools import takewhile
from operator import eq
from typing import Any

from . import files
from .calls import Answer
from .text_file import without_stray_bytes
from .tool import Context, Refusal

MAX_CHARACTERS = 2_000_000  # of each side, once what they share is left out
CONTEXT_LINES = 3
NOT_FOUND = "-"  # the digest of a file that could not be looked at, which no file has

_PLANS: dict[str, Callable[..., files.Change]] = {"write_file": files.plan_write, "edit_file": files.plan_edit}


def preview(request: dict[str, Any], answer: Answer) -> None:
    try:
        threading.Thread(target=lambda: answer(_preview(request)), daemon=True).start()
    except RuntimeError:
        answer(None)


def _preview(request: dict[str, Any]) -> dict[str, Any]:
    context = Context(request)
    path = request["arguments"]["path"]
    try:
        change = _PLANS[request["name"]](context, **request["arguments"])
        change.file.encoded(change.text)
    except (Refusal, OSError) as error:
        why = str(error).partition("\n")[0] if isinstance(error, Refusal) else f"{error.strerror}."
        return {"note": f"As things are, it would fail: {why[:500]}", "digest": context.found_digest or NOT_FOUND}
    notes = []
    if change.target != os.path.normpath(os.path.join(os.path.realpath(context.workspace), os.path.expanduser(path))):
        notes.append(f"The path leads to {change.target}.")
    if change.found and not change.is_of_text:
        size = change.found.status.st_size
        notes.append(f"It replaces all {size} bytes of a file that is no text, or too large to show.")
    elif change.found and change.text == change.file.text:
        notes.append("The file has that very content already.")
    old, new, line = _around_change(without_stray_bytes(change.file.text), without_stray_bytes(change.text))
    if max(len(old), len(new)) > MAX_CHARACTERS:
        notes.append(f"The change is too large to show: {len(old)} characters from line {line} on become {len(new)}.")
        return {"note": " ".join(notes), "digest": context.found_digest}
    diff = {"old": old if change.found else None, "new": new, "line": line}
    return {"diff": diff, "note": " ".join(notes), "digest": context.found_digest}


def _around_change(old: str, new: str) -> tuple[str, str, int]:
    """Both whole, unless they are large. And the line at which they begin."""
    if max(len(old), len(new)) <= files.MAX_DIFF_CHARACTERS:
        return old, new, 1
    before, after = old.split("\n"), new.split("\n")
    head = sum(takewhile(bool, map(eq, before, after)))
    tail = sum(takewhile(bool, map(eq, before[head:][::-1], after[head:][::-1])))
    start, dropped = max(0, head - CONTEXT_LINES), max(0, tail - CONTEXT_LINES)
    old, new = ("\n".join(lines[start : len(lines) - dropped]) + "\n" * bool(dropped) for lines in (before, after))
    return old, new, start + 1
