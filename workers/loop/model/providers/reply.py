"""A reply while it arrives: what the formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sized
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import msgspec

from .....protocol.messages.events import Lane
from .....protocol.session.records import Call
from .....protocol.session.usage import Usage
from .....protocol.text import well_formed
from ..interface import Completion, Listener, ModelError
from . import failures
from .loose_json import Json, count, dumps, loads, mappings, storable
from .sse import DONE, Events
from .thinking_tags import ThinkingTags, split_unopened

MAX_REPLY_CHARS = 4 * 1024 * 1024  # text, thought, calls and the provider's own fields together
MAX_PARTS = 1024  # calls, or content blocks
MAX_NAME_CHARS = 4096  # of a call's id or name

Stop = Literal["end_turn", "max_tokens", "refusal"]

# Finish reasons, from all formats and servers. One that is not here may mean anything, so its reply is not used.
_CALLING = ("tool_calls", "tool_call", "tool_use", "function_call")
_STOPS: dict[str, Stop] = {
    **dict.fromkeys(_CALLING, "end_turn"),
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "eos", "eos_token", "end", "done", "normal"), "end_turn"),
    **dict.fromkeys(("complete", "completed", "finished"), "end_turn"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_length"), "max_tokens"),
    "model_context_window_exceeded": "max_tokens",
    **dict.fromkeys(("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"), "refusal"),
    **dict.fromkeys(("safety", "recitation", "prohibited_content", "blocklist", "spii"), "refusal"),
}


@dataclass(slots=True)
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    fields: Json = field(default_factory=dict)


class Draft(ABC):
    """Fed an answer's bytes, it tells the listener as they come and makes the completion. It raises ModelError."""

    ends_with_stop: ClassVar[bool] = False  # whether the format has no other way to say that a reply is whole

    def __init__(self, origin: str, listener: Listener, price: Callable[[Usage], float | None]) -> None:
        self.size = 0  # grows exactly when the reply makes progress
        self.stop: Stop | None = None  # set once the reply is whole, though its usage may still follow
        self.closed = False  # the server has said that nothing follows
        self.usage: Usage | None = None
        self._origin = origin
        self._listener = listener
        self._price = price
        self._events = Events()
        self._recognised = False
        self._reason = ""  # that `stop` was taken from
        self._refusal: list[str] = []  # the part of the text in which the model itself refuses
        self._explanation = ""  # the provider's, of a refusal
        self._tags = ThinkingTags()
        self._said: dict[Lane, list[str]] = {"text": [], "thought": []}
        self._halves: dict[Lane, str] = {}
        self._calls: list[DraftCall] = []
        self._counters: dict[str, int] = {}

    @abstractmethod
    def _take(self, event: Json) -> None: ...

    @abstractmethod
    def _own_fields(self) -> Json:
        """What the provider wants back with this reply."""

    def feed(self, chunk: bytes) -> None:
        for event in self._events.feed(chunk):
            self._dispatch(event)

    def end(self) -> None:
        """The body is over. What is left of it can add to a whole reply, and cannot spoil it."""
        try:
            events = list(self._events.end())
        except ModelError:
            if self.stop is None:
                raise
            return
        for event in events:
            self._dispatch(event)

    def completion(self) -> Completion:
        if not self._recognised and not self._events.is_stream():
            raise failures.not_a_completion(self._events.head)
        closed = self._recognised and (self.closed or self._events.plain) and not self.ends_with_stop
        if self.stop is None and not closed:
            raise failures.cut("The model's answer ended before the reply was complete.")
        for lane in list(self._halves):
            self._say(lane, "", last=True)
        self._tell(self._tags.end())
        text, thought = ("".join(pieces) for pieces in self._said.values())
        if not thought.strip():
            unopened, text = split_unopened(text)
            thought += unopened
        calls = [self._finish(call) for call in self._calls if call.name or call.arguments]
        stop = "refusal" if self._refusal else self.stop or "end_turn"
        opaque = self._opaque(self._own_fields())
        refusal = self._why_refused() if stop == "refusal" else ""
        return Completion(text, thought, calls, stop, self.usage, opaque, refusal, self._odd_ending(calls))

    def _end_with(self, reason: str) -> None:
        """Some servers send a second reason after the real one."""
        if self.stop is None or _STOPS.get(_word_of(self._reason)) == "end_turn":
            self._reason = reason
            self.stop = _STOPS.get(_word_of(reason), "end_turn")

    def _odd_ending(self, calls: Sized) -> str:
        if _word_of(self._reason) in _CALLING and not calls:
            return f"{failures.quote(self._reason)}, with no call"
        return "" if not self._reason or _word_of(self._reason) in _STOPS else failures.quote(self._reason)

    def _why_refused(self) -> str:
        if explanation := self._explanation or "".join(self._refusal):
            return failures.quote(explanation)
        return f"The provider ended the reply with the reason `{failures.quote(self._reason)}`."

    def _dispatch(self, event: Any) -> None:
        if type(event) is dict:
            self._take(event)
        elif event is DONE:
            self.closed = True
        else:
            for item in mappings(event):  # Gemini wraps its errors in a list
                self._take(item)

    def _finish(self, call: DraftCall) -> Call:
        # A call with no parameters comes with no arguments; so does one that was cut before them, which must not run.
        arguments = well_formed(_unquoted("".join(call.arguments)))
        if not arguments.strip() and self.stop != "max_tokens":
            arguments = "{}"
        id, name = (well_formed(text[:MAX_NAME_CHARS]) for text in (call.id, call.name))
        return Call(id, name, arguments, self._opaque(call.fields))

    def _opaque(self, fields: Json) -> Json | None:
        return {"origin": self._origin, "fields": storable(fields)} if fields else None

    def _grow(self, chars: int) -> None:
        self.size += chars
        if self.size > MAX_REPLY_CHARS:
            raise failures.too_large("reply", MAX_REPLY_CHARS)

    def _keep(self, value: Any) -> Any:
        """Count a JSON value towards the reply's size."""
        value = storable(value)
        self._grow(len(dumps(value)))
        return value

    def _append(self, parts: list[Any], part: Any) -> None:
        if len(parts) >= MAX_PARTS:
            raise failures.too_many(MAX_PARTS, "calls or blocks")
        self._grow(1)
        parts.append(part)

    def _say(self, lane: Lane, text: str, *, last: bool = False) -> None:
        self._grow(len(text))
        if self._halves or not text.isascii():
            text = self._halves.pop(lane, "") + text
            if not last and "\ud800" <= text[-1:] <= "\udbff":  # its other half may open the next piece
                text, self._halves[lane] = text[:-1], text[-1]
            text = well_formed(text)
        self._tell(self._tags.feed(text) if lane == "text" and not self._tags.answering else [(lane, text)])

    def _tell(self, pieces: list[tuple[Lane, str]]) -> None:
        for lane, text in pieces:
            if text:
                self._said[lane].append(text)
                self._listener.said(lane, text)

    def _count(self, **counters: Any) -> dict[str, int]:
        """The latest value of each counter wins; one that is absent or absurd keeps its earlier value."""
        self._counters.update({name: n for name, value in counters.items() if (n := count(value)) is not None})
        return self._counters

    def _report(self, usage: Usage) -> None:
        if not (usage.input or usage.output or usage.total):
            return  # no request is free of tokens: this server does not count them
        usd = self._price(usage)
        usage = usage if usd is None else msgspec.structs.replace(usage, usd=usd)
        if usage != self.usage:
            self.usage = usage
            self._listener.counted(usage)


def _word_of(reason: str) -> str:
    """Gemini adds its own after a colon, as in `content_filter: RECITATION`."""
    return reason[:64].partition(":")[0].strip().lower()


def _unquoted(arguments: str) -> str:
    """Some servers encode the arguments twice."""
    if arguments.startswith('"{'):
        with suppress(ValueError):
            return str(loads(arguments))
    return arguments
