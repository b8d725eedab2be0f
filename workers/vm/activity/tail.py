"""One session's log as lines of activity: the model's words, and each call with its result."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.session.records import Call, Damage, Dispatch, End, Entry, Reply, Result, User
from ....protocol.session.tools import CHECK, TOOLS, arguments_of
from ....protocol.store.reader import Log
from ....protocol.text import clip
from ....protocol.views.calls import CallPairing

MAX_FIELD_CHARACTERS = 10_000  # the session log has the rest

Line = dict[str, Any]  # an activity record, with `time` in place of `at`


class Tail:
    def __init__(self, home: Home, session: str, seq: int, segment: int) -> None:
        """It gives what follows record `seq`, which is in `segment` or a later one."""
        self.session = session
        self.seq = seq
        self.segment = max(0, segment - 1)  # a result's reply may lie before it
        self.prompt: User | None = None
        self.outcome = "unfinished"  # of the last turn
        self._home = home
        self._offset = 0
        self._pairing = CallPairing()

    def read(self) -> list[Line]:
        lines = []
        for entry in self._entries():
            if not isinstance(entry, Damage):
                line = self._take(entry)
                if entry.seq > self.seq:
                    self.seq = entry.seq
                    lines += [line | {"seq": entry.seq, "time": entry.time}] if line else []
        return lines

    def in_flight(self) -> list[Line]:
        """The calls that a machine was given and has not answered."""
        waiting = self._pairing.waiting.values()
        return [
            self._line(one.call, one.dispatch, "unknown") for one in waiting if one.dispatch and one.dispatch.backend
        ]

    def _entries(self) -> Iterator[Entry]:
        log = Log(self._home, self.session)
        for segment in (number for number in log.segments if number >= self.segment):
            found = log.scan(segment, offset := self._offset if segment == self.segment else 0)
            if offset and any(isinstance(entry, Damage) for entry in found.entries):
                found = log.scan(segment)  # the writer took back a write that failed, so the offset means nothing
            self.segment = segment
            self._offset = found.end
            yield from found.entries

    def _take(self, entry: Entry) -> Line | None:
        """History that was forked or imported has no requests, and did not happen here."""
        paired = self._pairing.take(entry)
        if isinstance(entry, User):
            self.prompt = entry
            self.outcome = "unfinished"
        elif isinstance(entry, End):
            self.outcome = entry.outcome
        elif isinstance(entry, Reply) and entry.request and entry.text.strip():
            return {"kind": "note", "by": self.session, "turn": entry.turn, "text": entry.text}
        elif isinstance(entry, Result) and paired and paired.is_check and paired.dispatch:
            return entry.facts | self._line(paired.call, entry, entry.status) | {"kind": CHECK}
        elif isinstance(entry, Result) and paired and paired.reply.request:
            return entry.facts | self._line(paired.call, entry, entry.status)
        return None

    def _line(self, call: Call, record: Dispatch | Result, result: str) -> Line:
        """The one hook: no tool is named here, so none can be forgotten."""
        fields: Line = {"name": call.name[:200], "arguments": call.arguments}
        if call.name in TOOLS:
            with suppress(PerdureError):
                fields = arguments_of(call)
        fields = {name: clip(it, MAX_FIELD_CHARACTERS) if isinstance(it, str) else it for name, it in fields.items()}
        # A name that the model made up must not pass for `note` or `end`. Those of MCP tools hold "__".
        kind = call.name[:200] if call.name in TOOLS or "__" in call.name else "unknown_tool"
        call_id = f"{self.session}:{record.reply}:{record.index}"
        return fields | {"kind": kind, "by": self.session, "turn": record.turn, "call": call_id, "result": result}
