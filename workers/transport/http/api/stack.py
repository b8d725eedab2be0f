"""The stack as a whole: its workers, what it has used, and what it has printed."""

import asyncio
import heapq
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.messages.loop import OpenTurn
from .....protocol.paths import Home
from .....protocol.session.records import Awaited
from .....protocol.session.usage import Totals
from .....protocol.store import process_log
from .....protocol.views.spending import Row, spending
from .....protocol.views.wording import AWAITED
from .....protocol.wire.control import Mode, WorkerStatus
from ..server import SERVER
from .endpoints import Endpoints

TOP_SESSIONS = 10

# What needs a person comes first, and what waits on purpose last. None stands for a turn that runs.
_ORDER: list[Awaited | None] = ["permission", "key", "model", None, "child", "job", "time"]

endpoints = Endpoints()


class Selection(Struct):
    turns: Annotated[int, Meta(ge=0, description="List only so many turns, the most pressing first. 0 for all.")] = 0


class Waits(Struct):
    awaits: Awaited
    words: str  # what follows "waiting for"
    turns: int


class Overview(Struct):
    time: float
    mode: Mode
    since: float
    workers: list[WorkerStatus]
    turns: list[OpenTurn] | None  # None while the loop does not answer
    # These count every open turn, listed or not.
    open_turns: int
    waits: list[Waits]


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


class LogFilter(Struct):
    limit: Annotated[int, Meta(ge=1, le=2000)] = 200
    worker: str = ""
    session: str = ""
    text: str = ""
    problems: Annotated[bool, Meta(description="Only warnings and errors.")] = False

    def admits(self, line: process_log.Line) -> bool:
        return (
            self.worker in ("", line.worker)
            and self.session in ("", line.session)
            and (not self.problems or line.level in ("warning", "error", "critical"))
            and self.text.lower() in f"{line.text} {line.session or ''}".lower()
        )


class Lines(Struct):
    lines: list[process_log.Line]


@endpoints.on("GET", "/status")
async def read_status(request: web.Request, query: Selection) -> Overview:
    """The workers and the open turns, with what each waits for."""
    server = request.app[SERVER]
    status, activity = await asyncio.gather(server.status(), server.activity())
    turns = activity.turns if activity else []
    listed = heapq.nsmallest(query.turns, turns, key=_urgency) if query.turns else turns
    counts = Counter(turn.waiting.awaits for turn in turns if turn.waiting)
    return Overview(
        time=time.time(),
        mode=status.mode,
        since=status.since,
        workers=status.workers,
        turns=listed if activity else None,
        open_turns=len(turns),
        waits=[Waits(awaits, AWAITED[awaits], counts[awaits]) for awaits in _ORDER if awaits and counts[awaits]],
    )


@endpoints.on("GET", "/usage")
async def read_usage(request: web.Request, query: Period) -> UsageReport:
    """Tokens and cost by day, model and session, added up from the logs."""
    today = datetime.now(UTC).date()
    days = [str(today - timedelta(back)) for back in reversed(range(query.days))]
    return await asyncio.to_thread(_usage, request.app[SERVER].home, days)


@endpoints.on("GET", "/logs")
async def read_logs(request: web.Request, query: LogFilter) -> Lines:
    """The last lines that the workers printed, oldest first."""
    return Lines(await asyncio.to_thread(list, process_log.read(request.app[SERVER].home, query.admits, query.limit)))


def _urgency(turn: OpenTurn) -> tuple[int, float]:
    park = turn.waiting
    return _ORDER.index(park.awaits if park else None), park.until if park and park.until else turn.since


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
