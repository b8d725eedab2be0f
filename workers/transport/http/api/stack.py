"""The stack as a whole: its workers, what it has used, and what it has printed."""

import asyncio
import heapq
import time
from collections import Counter
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.messages.loop import OpenTurn
from .....protocol.session.records import Awaited
from .....protocol.store import process_log
from .....protocol.views.wording import AWAITED
from .....protocol.wire.control import Mode, WorkerStatus
from ..server import SERVER
from .endpoints import Endpoints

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


@endpoints.on("GET", "/logs")
async def read_logs(request: web.Request, query: LogFilter) -> Lines:
    """The last lines that the workers printed, oldest first."""
    return Lines(await asyncio.to_thread(list, process_log.read(request.app[SERVER].home, query.admits, query.limit)))


def _urgency(turn: OpenTurn) -> tuple[int, float]:
    park = turn.waiting
    return _ORDER.index(park.awaits if park else None), park.until if park and park.until else turn.since
