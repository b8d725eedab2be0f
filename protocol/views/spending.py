"""What was used, by session, model and day, added up from the logs by the rules in `billing`."""

import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from ..errors import PerdureError, Problem
from ..paths import Home
from ..session.billing import DAY_S, charge
from ..session.records import Request
from ..session.usage import Totals
from ..store.reader import Log, session_ids
from .listing import places

Dimension = Literal["session", "model", "day"]
DIMENSIONS: tuple[Dimension, ...] = ("day", "session", "model")
CLOCK_SLACK_S = DAY_S  # a file may be dated by another clock than its records, or by one that was set back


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
    for session in _written_since(home, since) if sessions is None else sessions:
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


def _written_since(home: Home, day: str) -> list[str]:
    """The sessions that may have asked a model on that day or later, found without reading a log.

    A copy, an import or a restore can date a log after its records, so no session is ruled out for being too new.
    """
    if not day:
        return session_ids(home)
    earliest_s = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() - CLOCK_SLACK_S
    return [session for written_ns, session in places(home) if not 0 < written_ns < earliest_s * 1e9]  # 0: not known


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
