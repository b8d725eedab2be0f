"""Reading one turn out of a log of any length. Turns and `seq`s only rise, so its first line is found by bisection."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path

from ....protocol.paths import Home
from ....protocol.session import records as r
from ....protocol.store.codec import scan
from ....protocol.store.reader import Log
from .spans import Source, Span, spans_of

Rank = Callable[[r.AnyRecord], int]  # 0 for a record that has none


def read_spans(home: Home, session: str, turn: int, providers: Mapping[str, str]) -> list[Span]:
    """Raises `no_such_session` or OSError. Damaged records are passed over."""
    log = Log(home, session)
    start = next(_records(log.path(log.segments[0])), None)
    if not isinstance(start, r.Start):
        return []
    source = Source(session, start, providers, _parent_turn(home, start) if turn == 1 else 0)
    records = _records_from(log, lambda record: record.turn, turn)
    return spans_of(source, takewhile(lambda record: record.turn == turn, records))


def _parent_turn(home: Home, start: r.Start) -> int:
    if start.parent is None:
        return 0
    reply = int(start.key.split("-")[-2])  # the key is the id of the call: <uid>-<reply>-<index>
    found = next(_records_from(Log(home, start.parent.session), lambda record: record.seq, reply), None)
    return found.turn if found else 0


def _records_from(log: Log, rank: Rank, least: int) -> Iterator[r.AnyRecord]:
    """Those whose rank is `least` or more, one in memory at a time."""

    def next_rank(path: Path, offset: int = 0) -> int:
        return next(filter(None, map(rank, _records(path, offset))), least)

    paths = [log.path(segment) for segment in log.segments]
    first = next((index for index in reversed(range(len(paths))) if next_rank(paths[index]) < least), 0)
    offset = bisect_left(range(os.path.getsize(paths[first])), least, key=lambda at: next_rank(paths[first], at))
    for path in paths[first:]:
        yield from (record for record in _records(path, offset) if rank(record) >= least)
        offset = 0


def _records(path: Path, offset: int = 0) -> Iterator[r.AnyRecord]:
    """Of the lines that begin at `offset` or later."""
    with open(path, "rb") as file:
        if offset:
            file.seek(offset - 1)
            file.readline()
        for line in file:
            yield from (entry for entry in scan(line).entries if not isinstance(entry, r.Damage))
