"""What the sessions have used."""

import asyncio
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from .....protocol.errors import PerdureError
from .....protocol.paths import Home
from .....protocol.session.usage import Totals
from .....protocol.store.reader import Log
from .....protocol.views.spending import Row, spending
from ..bodies import invalid
from ..server import SERVER
from .endpoints import Endpoints

TOP_SESSIONS = 10
MAX_SESSIONS = 1000
MAX_DAYS = 366

endpoints = Endpoints()


class Period(Struct):
    days: Annotated[int, Meta(ge=1, le=MAX_DAYS, description="How many UTC days, unless `since` is given.")] = 30
    since: Annotated[date | None, Meta(description="The first UTC day, as YYYY-MM-DD.")] = None
    until: Annotated[date | None, Meta(description="The last UTC day. Today, unless given.")] = None
    limit: Annotated[int, Meta(ge=1, le=MAX_SESSIONS, description="How many sessions to list.")] = TOP_SESSIONS
    offset: Annotated[int, Meta(ge=0, description="How many of the dearest sessions to pass over.")] = 0


class Used(Struct):
    name: str
    requests: int = 0
    usage: Totals = Totals()
    title: str = ""  # of a session


class UsageReport(Struct):
    total: Used
    days: list[Used]
    models: list[Used]  # the dearest first
    sessions: list[Used]  # likewise, a page of them
    unreadable: list[str]
    session_count: int  # on all pages


@endpoints.on("GET", "/usage")
async def read_usage(request: web.Request, query: Period) -> UsageReport:
    """Tokens and cost by day, model and session, added up from the logs."""
    listed = slice(query.offset, query.offset + query.limit)
    return await asyncio.to_thread(_usage, request.app[SERVER].home, _days(query), listed)


def _days(period: Period) -> list[str]:
    last = period.until or datetime.now(UTC).date()
    first = period.since or date.fromordinal(max(1, last.toordinal() - period.days + 1))
    count = (last - first).days + 1
    if count < 1:
        raise invalid(f"The period begins on {first}, after its end on {last} (UTC).", "Give an earlier `since`.")
    if count > MAX_DAYS:
        message = f"The period from {first} to {last} has {count} days, and the limit is {MAX_DAYS}."
        raise invalid(message, "Give a later `since` or an earlier `until`.")
    return [str(first + timedelta(ahead)) for ahead in range(count)]


def _usage(home: Home, days: list[str], listed: slice) -> UsageReport:
    spent = spending(home, since=days[0], until=days[-1])
    by_day = {used.name: used for used in _sums(spent.rows, "day")}
    sessions = _sums(spent.rows, "session")
    return UsageReport(
        total=Used("total", spent.total.requests, spent.total.usage),
        days=[by_day.get(day, Used(day)) for day in days],
        models=_sums(spent.rows, "model"),
        sessions=[replace(used, title=_title(home, used.name)) for used in sessions[listed]],
        unreadable=sorted(spent.unreadable),
        session_count=len(sessions),
    )


def _sums(rows: list[Row], dimension: str) -> list[Used]:
    """The dearest first. What budgets count is the cost where that is known, and else the best figure for it."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[getattr(row, dimension)].append(row)
    sums = [
        Used(name, sum(row.requests for row in group), sum((row.usage for row in group), Totals()))
        for name, group in groups.items()
    ]
    return sorted(sums, key=lambda used: (-used.usage.budget_usd, -used.usage.budget_tokens, used.name))


def _title(home: Home, session: str) -> str:
    try:
        return Log(home, session).state(any_version=True).title
    except (PerdureError, OSError):  # deleted since it was counted
        return ""
