"""What the sessions have used."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.paths import Home
from .....protocol.session.usage import Totals
from .....protocol.views.spending import Row, spending
from ..server import SERVER
from .endpoints import Endpoints

TOP_SESSIONS = 10

endpoints = Endpoints()


class Period(Struct):
    days: Annotated[int, Meta(ge=1, le=366, description="UTC days, ending with today.")] = 30


class Used(Struct):
    name: str
    requests: int = 0
    usage: Totals = Totals()


class UsageReport(Struct):
    total: Used
    days: list[Used]
    models: list[Used]
    sessions: list[Used]  # those that used most
    unreadable: list[str]


@endpoints.on("GET", "/usage")
async def read_usage(request: web.Request, query: Period) -> UsageReport:
    """Tokens and cost by day, model and session, added up from the logs."""
    today = datetime.now(UTC).date()
    days = [str(today - timedelta(back)) for back in reversed(range(query.days))]
    return await asyncio.to_thread(_usage, request.app[SERVER].home, days)


def _usage(home: Home, days: list[str]) -> UsageReport:
    spent = spending(home, since=days[0], until=days[-1])
    by_day = {used.name: used for used in _sums(spent.rows, "day")}
    return UsageReport(
        Used("total", spent.total.requests, spent.total.usage),
        [by_day.get(day, Used(day)) for day in days],
        _sums(spent.rows, "model"),
        _sums(spent.rows, "session")[:TOP_SESSIONS],
        sorted(spent.unreadable),
    )


def _sums(rows: list[Row], dimension: str) -> list[Used]:
    """The largest first."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[getattr(row, dimension)].append(row)
    sums = [
        Used(name, sum(row.requests for row in group), sum((row.usage for row in group), Totals()))
        for name, group in groups.items()
    ]
    return sorted(sums, key=lambda used: -used.usage.input_tokens - used.usage.output_tokens)
