"""Earlier turns, from a fork or an import, made into the first records of a new session. They cost it nothing."""

from collections.abc import Iterable
from typing import assert_never

from msgspec.structs import replace

from ....protocol.session import records as r
from ..model.context import UNKNOWN, unique_id


class _Past:
    def __init__(self, start: r.Start) -> None:
        self.records: list[r.AnyRecord] = [start]
        self._turn = 0
        self._open = False
        self._moved: dict[int, int] = {}  # each record's new `seq`, by its old one
        self._reply: r.Reply | None = None
        self._results: dict[int, r.Result] = {}  # of that reply, by index
        self._steers: list[r.Steer] = []
        self._ids: set[str] = set()

    def take(self, record: r.AnyRecord) -> None:
        match record:
            case r.User():
                self.end(r.End(outcome="done", stop_reason="end_turn"))
                self._turn = self._turn + 1
                self._open = True
                said = {name: getattr(record, name) for name in ("content", "speaker", "images", "files", "sent_as")}
                self._add(r.User(seq=record.seq, time=record.time, **said))
            case r.Summary():
                self._close_calls()
                covers = [self._moved[seq] for seq in record.covers if seq in self._moved]
                self._add(r.Summary(time=record.time, text=record.text, covers=covers))
            case r.Undone():
                self._add(record)
            case _ if not self._open:
                pass
            case r.Reply():
                self._close_calls()
                if not record.request:
                    self._add_steers()
                self._reply = replace(record, request=0, usage=None, calls=self._unique(record.calls))
                self._add(self._reply)
            case r.Result():
                if self._reply and record.reply == self._reply.seq:
                    self._results.setdefault(record.index, replace(record, spent=None))
            case r.Steer():
                self._steers.append(record)
            case r.Request():
                if record.purpose == "reply":
                    self._close_calls()
                    self._add_steers()
            case r.Partial():
                self._close_calls()
                self._add(replace(record, request=0))
            case r.End():
                self.end(record)
            case r.Start() | r.Change() | r.Notice() | r.Miss() | r.Question() | r.Answer() | r.Dispatch():
                pass
            case r.Queued() | r.Withdrawn() | r.Park() | r.Wake() | r.Briefing() | r.Snapshot() | r.Undo():
                pass
            case r.Cancel() | r.Resume() | r.Pardon() | r.Rewind() | r.Checkpoint():
                pass
            case _:
                assert_never(record)

    def end(self, ending: r.End) -> None:
        if self._open:
            self._close_calls()
            self._add_steers()
            self._add(replace(ending, time=ending.time or self.records[-1].time))
            self._open = False

    def _add_steers(self) -> None:
        for steer in self._steers:
            self._add(replace(steer, key="", reply_to="", queued=0))
        self._steers.clear()

    def _close_calls(self) -> None:
        reply = self._reply
        results = self._results
        self._reply = None
        self._results = {}
        if reply is None:
            return
        for index in range(len(reply.calls)):
            missing = r.Result(time=reply.time, reply=0, index=index, status="unknown", text=UNKNOWN)
            self._add(replace(results.get(index, missing), reply=self._moved[reply.seq]))

    def _unique(self, calls: list[r.Call]) -> list[r.Call]:
        unique = []
        for index, call in enumerate(calls):
            self._ids.add(id := unique_id(call.id, self._ids.__contains__, len(self.records) + 1, index))
            unique.append(replace(call, id=id))
        return unique

    def _add(self, record: r.AnyRecord) -> None:
        seq = len(self.records) + 1
        if isinstance(record, r.User | r.Steer | r.Reply):
            self._moved[record.seq] = seq
        self.records.append(replace(record, seq=seq, turn=self._turn if self._open else 0))


def first_records(start: r.Start, past: Iterable[r.AnyRecord]) -> list[r.AnyRecord]:
    made = _Past(start)
    for record in past:
        made.take(record)
    made.end(r.End(outcome="done", stop_reason="end_turn"))
    return made.records


def blobs_of(records: list[r.AnyRecord]) -> set[str]:
    names = {image.blob for record in records for image in getattr(record, "images", ())}
    return names | {record.blob for record in records if isinstance(record, r.Result) and record.blob}
