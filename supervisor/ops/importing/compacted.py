"""The early history of a session that Hermes has compacted.

A compaction marks the session's rows `active = 0, compacted = 1` and then writes the new context as new rows: copies
of the first few messages, a summary, and copies of the last few. So one message may have a row for each compaction.
"""

from collections.abc import Hashable

from .messages import Line


def early_history(compacted: list[Line], active: list[Line]) -> list[Line]:
    """Each message once, up to where the active ones take over. A system prompt is no part of it."""
    once: dict[Hashable, Line] = {}
    for line in compacted:
        if line.role != "system":
            once.setdefault(_identity(line), line)
    still_active = set(map(_identity, active))
    while once and next(reversed(once)) in still_active:
        once.popitem()
    return list(once.values())


def _identity(line: Line) -> Hashable:
    """A copy keeps its time, but a tool's output may be shortened in it. Without a time, nothing shows a copy."""
    if not line.time:
        return id(line)
    return line.role, line.time, line.call_id or line.text, tuple((call.id, call.name) for call in line.calls)
