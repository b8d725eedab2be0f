"""A turn's events as the two kinds of text that a chat client shows.

`content` is the model's words, and an aside for what the user must not miss. Calls and retries go in
`reasoning_content`, which clients fold away. For a program that asked for JSON, `content` is the checked value alone.
"""

import re

from .....protocol.errors import Problem
from .....protocol.messages.events import Ended, Logged, Said
from .....protocol.session import records as r
from .....protocol.text import one_line
from .....protocol.views.wording import RESTARTED, describe, describe_call
from .....protocol.wire.frames import Message
from .history import ASIDE

SPAN_CHARACTERS = 1200
LONG_WAIT_S = 60.0  # a shorter one is told of with the calls and retries

Delta = dict[str, str]


class Deltas:
    def __init__(self, console: str) -> None:
        self._console = console  # the address of the session's page
        self._written: set[str] = set()
        self._parted: set[str] = set()  # the fields whose next text begins a paragraph
        self._wait_told = 0.0  # when the last wait that had an aside began. An outage is many waits with one beginning

    def tell(self, event: Message) -> Delta:
        if isinstance(event, Said):
            return self._said(event)
        if isinstance(event, Logged):
            return self._logged(event)
        if isinstance(event, Ended) and event.end.stop_reason in ("cancelled", "max_turn_requests", "refusal"):
            return self._aside(_why_it_stopped(event))
        return {}

    def whole(self, ended: Ended) -> Delta:
        """The answer to a request that is not streamed."""
        if ended.end.stop_reason != "refusal":
            return {"content": ended.text}
        return {"content": f"{ended.text}\n\n{ASIDE}{_why_it_stopped(ended)}".lstrip()}

    def problem(self, ended: Ended) -> Problem | None:
        """What the client gets in place of an ending, if anything."""
        return ended.end.problem

    def _said(self, said: Said) -> Delta:
        if said.lane == "thought":
            if said.anew:
                self._parted.add("reasoning_content")
            return self._write("reasoning_content", said.text)
        restart = self._aside(RESTARTED)["content"] if said.anew else ""
        return {"content": restart + self._write("content", said.text)["content"]}

    def _logged(self, event: Logged) -> Delta:
        if isinstance(event.record, r.Reply):
            self._parted = {"content", "reasoning_content"}
        if isinstance(event.record, r.Queued | r.Withdrawn):  # of another client's prompt
            return {}
        if not (words := describe(event)):
            return {}
        if isinstance(event.record, r.Park) and _is_long(event.record) and event.record.since != self._wait_told:
            self._wait_told = event.record.since
            return self._aside(f"{_span(words)} [Open the console]({self._console})")
        if isinstance(event.record, r.Question):
            call = describe_call(event.record.about)
            return self._aside(f"{words.replace(call, _span(call), 1)} [Open the console]({self._console})")
        if isinstance(event.record, r.Answer):
            return self._aside(words)
        return self._note(_span(words))

    def _aside(self, text: str) -> Delta:
        return self._paragraph("content", ASIDE + text)

    def _note(self, text: str) -> Delta:
        return self._paragraph("reasoning_content", text)

    def _paragraph(self, field: str, text: str) -> Delta:
        self._parted.add(field)
        delta = self._write(field, text)
        self._parted.add(field)
        return delta

    def _write(self, field: str, text: str) -> Delta:
        gap = "\n\n" if field in self._parted and field in self._written else ""
        self._parted.discard(field)
        self._written.add(field)
        return {field: gap + text}


class JsonDeltas(Deltas):
    """Any of the model's words may belong to an attempt that the schema refuses, so none is shown as it comes."""

    def tell(self, event: Message) -> Delta:
        if isinstance(event, Ended):
            return self.whole(event) if event.output or event.end.stop_reason == "refusal" else {}
        if isinstance(event, Said) and event.lane == "text":
            return {}
        return super().tell(event)

    def whole(self, ended: Ended) -> Delta:
        if ended.end.stop_reason == "refusal":
            return {"content": "", "refusal": describe(ended)}
        return {"content": ended.output}

    def problem(self, ended: Ended) -> Problem | None:
        """No finish reason says that a turn was cancelled, and `stop` would promise a value."""
        if ended.end.stop_reason == "cancelled":
            return Problem("cancelled", "The turn was cancelled before it had an answer.", "Send the request again.")
        return ended.end.problem

    def _aside(self, text: str) -> Delta:
        return self._note(text)


def _is_long(park: r.Park) -> bool:
    return park.awaits == "key" or park.until - park.since >= LONG_WAIT_S


def _why_it_stopped(ended: Ended) -> str:
    """Only a refusal quotes anybody."""
    return _span(describe(ended)) if ended.end.stop_reason == "refusal" else describe(ended)


def _span(text: str) -> str:
    """A Markdown code span that nothing in `text` can close."""
    text = one_line(text[:SPAN_CHARACTERS]).strip() + ("…" if len(text) > SPAN_CHARACTERS else "")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"
