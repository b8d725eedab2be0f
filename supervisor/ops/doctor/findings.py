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
    return Finding(check, "failed", problem.message, problem.hint or remedy)
