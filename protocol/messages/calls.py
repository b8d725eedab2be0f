"""A tool call on its way from the loop to the worker that runs it, and its outcome on the way back."""

from collections.abc import Collection
from itertools import accumulate
from typing import Any

from msgspec import Struct

from ..session.records import Diff, Status
from ..settings.redact import mask, mask_cut, worth_masking
from ..wire.frames import Message
from .loop import Picture

MAX_OUTPUT_LINES = 1000
MAX_OUTPUT_CHARACTERS = 64 * 1024


class Invocation(Struct, frozen=True):
    id: str  # "<session uid>-<seq of the reply>-<index>": the only thing that says whether two calls are the same
    session: str
    turn: int
    workspace: str
    name: str
    arguments: dict[str, Any]  # already checked against the schema, for a built-in tool
    environment: dict[str, str] = {}  # of the terminal that asked, less any credential; empty if none did
    room: int = 0  # characters that its result may have; 0 for no limit but the tool's own
    stamps: dict[str, str] = {}  # of the files that the model has seen, for a tool that has a path
    secret_marks: list[tuple[int, int]] = []  # only where its arguments hold the placeholder of a secret
    hosts: list[str] = []  # that a person has allowed it
    standing_hosts: list[str] = []  # those of them that are allowed for the session, until that is taken back
    rules: list[str] = []  # for `fetch`: one that catches a redirect ends it
    digest: str = ""  # of its file when a person was shown the change
    dispatched: float = 0.0  # the hosts that its machine has asked for since then are named in its outcome


class Output(Message, frozen=True):
    """The end of what a command has printed so far. Lines keep their numbers, so pieces can overlap or be lost."""

    first: int = 0  # the number of the first of `lines`, counted from 0
    lines: list[str] = []
    pending: str = ""  # a last line that is unfinished, and may yet be redrawn

    @property
    def end(self) -> int:
        return self.first + len(self.lines)

    @property
    def text(self) -> str:
        return self.finished_lines() + (self.pending and f"{self.pending}\n")

    def followed_by(self, more: "Output") -> "Output":
        earlier = self.lines[: more.first - self.first] if self.first <= more.first <= self.end else []
        return Output(more.first - len(earlier), earlier + more.lines, more.pending).within(MAX_OUTPUT_CHARACTERS)

    def since(self, line: int) -> "Output":
        skipped = min(max(0, line - self.first), len(self.lines))
        return Output(self.first + skipped, self.lines[skipped:], self.pending)

    def within(self, characters: int) -> "Output":
        """As many of its last lines as fit."""
        sizes = accumulate(len(line) + 1 for line in reversed(self.lines[-MAX_OUTPUT_LINES:]))
        return self.since(self.end - sum(size <= characters for size in sizes))

    def masked(self, secrets: Collection[str]) -> "Output":
        """Line by line, so also each line of a secret that has several. A line that was too long ends in "…"."""
        parts = worth_masking(line for secret in secrets for line in secret.splitlines())
        lines = [mask_cut(line[:-1], parts) + "…" if line.endswith("…") else mask(line, parts) for line in self.lines]
        return Output(self.first, lines, mask_cut(self.pending.removesuffix("…"), parts))

    def finished_lines(self, since: int = 0) -> str:
        """Those from this number on, each with its newline."""
        gap = [f"[... {self.first - since} lines left out ...]"] * (self.first > since)
        return "".join(f"{line}\n" for line in (*gap, *self.since(since).lines))


class Outcome(Message, frozen=True):
    """A tool that failed has the status "error"; a Failure is for a request that could not be served at all."""

    status: Status
    text: str
    pictures: list[Picture] = []
    overflow: bytes = b""  # the output, where `text` holds only its head and tail
    diff: Diff | None = None
    facts: dict[str, Any] = {}
    stamps: dict[str, str] = {}
    cut_at: int = 0  # where `text` is only the beginning of `overflow`, the character at which that goes on
