"""A reply while it arrives: what the two formats have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from ....protocol.messages.events import Lane
from ....protocol.records import Call
from ....protocol.text import well_formed
from ....protocol.usage import Usage
from ..model import Completion, Listener, ModelError
from . import failures
from .events import DONE, Events
from .loose import Json, count, dumps, loads, mappings, storable

MAX_REPLY_CHARS = 4 * 1024 * 1024  # text, thought, calls and the provider's own fields together
MAX_PARTS = 1024  # calls, or content blocks
MAX_NAME_CHARS = 4096  # of a call's id or name

Stop = Literal["end_turn", "max_tokens", "refusal"]


@dataclass(slots=True)
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    fields: Json = field(default_factory=dict)


class Draft(ABC):
    """Fed an answer's bytes, it tells the listener as they come and makes the completion. It raises ModelError."""

    def __init__(self, origin: str, listener: Listener, price: Callable[[Usage], float | None]) -> None:
        self.size = 0  # grows exactly when the reply makes progress
        self.stop: Stop | None = None  # set once the reply is whole, though its usage may still follow
        self.closed = False  # the server has said that nothing follows
        self._origin = origin
        self._listener = listener
        self._price = price
        self._events = Events()
        self._recognised = False
        self._said: dict[Lane, list[str]] = {"text": [], "thought": []}
        self._halves: dict[Lane, str] = {}
        self._calls: list[DraftCall] = []
        self._counters: dict[str, int] = {}
        self._usage: Usage | None = None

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
        if self.stop is None and not (self._recognised and (self.closed or self._events.plain)):
            raise failures.cut("The model's answer ended before the reply was complete.")
        for lane in list(self._halves):
            self._say(lane, "", last=True)
        text, thought = ("".join(pieces) for pieces in self._said.values())
        calls = [self._finish(call) for call in self._calls if call.name or call.arguments]
        return Completion(text, thought, calls, self.stop or "end_turn", self._usage, self._opaque(self._own_fields()))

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
            raise failures.too_many(MAX_PARTS)
        self._grow(1)
        parts.append(part)

    def _say(self, lane: Lane, text: str, *, last: bool = False) -> None:
        self._grow(len(text))
        if self._halves or not text.isascii():
            text = self._halves.pop(lane, "") + text
            if not last and "\ud800" <= text[-1:] <= "\udbff":  # its other half may open the next piece
                text, self._halves[lane] = text[:-1], text[-1]
            text = well_formed(text)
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
        if usage != self._usage:
            self._usage = usage
            self._listener.counted(usage)


def _unquoted(arguments: str) -> str:
    """Some servers encode the arguments twice."""
    if arguments.startswith('"{'):
        with suppress(ValueError):
            return str(loads(arguments))
    return arguments
