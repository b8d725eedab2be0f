"""What was used, by session, model and day, added up from the logs by the rules in `billing`."""

import time
from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct

from ..errors import PerdureError, Problem
from ..paths import Home
from ..session.billing import charge
from ..session.records import Request
from ..session.usage import Totals
from ..store.reader import Log, session_ids

Dimension = Literal["session", "model", "day"]
DIMENSIONS: tuple[Dimension, ...] = ("day", "session", "model")


class Row(Struct, frozen=True):
    """A dimension that was not asked for is empty."""

    day: str = ""  # YYYY-MM-DD in UTC, of the moment that a request was sent
    session: str = ""
    model: str = ""
    requests: int = 0
    usage: Totals = Totals()


class Spending(Struct, frozen=True):
    rows: list[Row]
    total: Row
    unreadable: dict[str, Problem]  # sessions that are in no row


def spending(
    home: Home,
    by: Collection[Dimension] = DIMENSIONS,
    since: str = "",
    until: str = "",
    sessions: Iterable[str] | None = None,
) -> Spending:
    """`since` and `until` are days, both included. A child session has rows of its own, so nothing counts twice."""
    sums: dict[tuple[str, ...], Row] = {}
    unreadable: dict[str, Problem] = {}
    for session in session_ids(home) if sessions is None else sessions:
        try:
            rows = _rows_of(Log(home, session))
        except PerdureError as error:
            if error.problem.type != "no_such_session":
                unreadable[session] = error.problem
            continue
        except OSError as error:
            unreadable[session] = Problem("storage", f"Could not read {home.session(session)}: {error.strerror}.")
            continue
        for row in rows:
            if since <= row.day <= (until or row.day):
                day, named, model = (getattr(row, name) if name in by else "" for name in DIMENSIONS)
                sums[day, named, model] = _add(sums.get((day, named, model)) or Row(day, named, model), row)
    total = Row()
    for row in sums.values():
        total = _add(total, row)
    return Spending([sums[key] for key in sorted(sums)], total, unreadable)


def _rows_of(log: Log) -> list[Row]:
    rows: dict[tuple[str, str], Row] = {}
    unsettled: dict[int, Request] = {}
    for entry in log.entries():
        if charged := charge(unsettled, entry):
            request, change = charged
            day = time.strftime("%Y-%m-%d", time.gmtime(request.time))
            row = rows.get((day, request.model)) or Row(day, log.session, request.model)
            rows[day, request.model] = _add(row, Row(requests=int(entry is request), usage=change))
    return list(rows.values())


def _add(row: Row, more: Row) -> Row:
    return Row(row.day, row.session, row.model, row.requests + more.requests, row.usage + more.usage)
