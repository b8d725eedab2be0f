"""What a check says."""

from typing import Literal

from msgspec import Struct

from ....protocol.errors import Problem

Verdict = Literal["ok", "warning", "failed", "skipped"]


class Finding(Struct, frozen=True):
    check: str
    status: Verdict
    message: str
    remedy: str = ""  # for every warning and failure


def failed(check: str, problem: Problem, remedy: str = "Correct that, and run `perdure doctor`.") -> Finding:
    """`remedy` is for a problem that brings no hint of its own."""
    hint = "If it is only slow, raise --timeout." if problem.type == "timeout" else problem.hint
    return Finding(check, "failed", problem.message, hint or remedy)
