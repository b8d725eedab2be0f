"""A turn's events as the two kinds of text that a chat client shows.

`content` is the model's words, and an aside for what the user must not miss. Calls and retries go in
`reasoning_content`, which clients fold away.
"""

import re

from .....protocol.messages.events import Ended, Logged, Said, explain_refusal
from .....protocol.session import records as r
from .....protocol.session.tools import subject_of
from .....protocol.text import one_line
from .....protocol.wire.frames import Message
from .history import ASIDE

SUBJECT_CHARACTERS = 200
REFUSAL_CHARACTERS = 1200

Delta = dict[str, str]


class Narrator:
    def __init__(self, console: str) -> None:
        self._console = console  # the address of the session's page
        self._written: set[str] = set()
        self._parted: set[str] = set()  # the fields whose next text begins a paragraph

    def tell(self, event: Message) -> Delta:
        match event:
            case Said(lane="text"):
                retried = self._aside("The model was interrupted, and starts this answer again.") if event.anew else {}
                return {"content": retried.get("content", "") + self._write("content", event.text)["content"]}
            case Said():
                if event.anew:
                    self._parted.add("reasoning_content")
                return self._write("reasoning_content", event.text)
            case Logged():
                return self._record(event.record, event.call)
            case Ended(end=r.End(outcome="cancelled")):
                return self._aside("The turn was cancelled.")
            case Ended(end=r.End(stop_reason="refusal")):
                return self._aside(_refusal(event.end))
            case Ended(end=r.End(stop_reason="max_turn_requests")):
                return self._aside("The turn reached its limit of rounds. Send a message to go on.")
        return {}

    def _record(self, record: r.AnyRecord, call: r.Call | None) -> Delta:
        match record:
            case r.Reply():
                self._parted = {"content", "reasoning_content"}
            case r.Question():
                return self._aside(f"{_code(record.about)} needs your permission. [Open the console]({self._console})")
            case r.Answer(verdict="expired"):
                return self._aside("Nobody answered in time, so the call was not made.")
            case r.Dispatch() if call:
                return self._note(_code(call))
            case r.Result() if call and record.status != "ok":
                return self._note(f"{_code(call)}: {record.status}")
            case r.Miss() if record.remedy not in ("give_up", "none"):
                return self._note(f"Trying again: {_span(record.problem.message)}")
            case r.Notice():
                return self._note(_span(record.text, 1000))
            case r.Resume():
                return self._note("Resumed after a restart.")
        return {}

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


def whole_text(ended: Ended) -> str:
    """The answer to a request that is not streamed."""
    if ended.end.stop_reason != "refusal":
        return ended.text
    return f"{ended.text}\n\n{ASIDE}{_refusal(ended.end)}".lstrip()


def _refusal(end: r.End) -> str:
    return _span(explain_refusal(end), REFUSAL_CHARACTERS)


def _code(call: r.Call) -> str:
    return _span(f"{call.name} {subject_of(call)}")


def _span(text: str, limit: int = SUBJECT_CHARACTERS) -> str:
    """A Markdown code span that nothing in `text` can close."""
    text = one_line(text[:limit]).strip() + ("…" if len(text) > limit else "")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"
