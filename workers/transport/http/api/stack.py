"""The stack as a whole: its workers, its open turns, and what its settings offer."""

import asyncio
import glob
import heapq
import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Annotated, get_args

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.messages.loop import OpenTurn
from .....protocol.messages.remarks import Event
from .....protocol.session.records import Awaited
from .....protocol.text import well_formed
from .....protocol.views.wording import AWAITED
from .....protocol.wire.control import Mode, WorkerStatus
from ..server import SERVER
from .endpoints import Endpoints

MAX_FOLDERS = 200

# What needs a person comes first, and what waits on purpose last. None stands for a turn that runs.
_ORDER: list[Awaited | None] = ["permission", "key", "login", "model", None, "child", "job", "time"]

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
    # These count the open turns, listed or not. A helper's question is one wait, though its parent waits too.
    open_turns: int
    waits: list[Waits]
    running: int


class Choices(Struct):
    models: Annotated[dict[str, str], Meta(description='Each name under [models], and "", with its model.')]
    workspace: Annotated[str, Meta(description="That a session gets if it names none. Empty for a fresh folder.")]
    workspaces: Annotated[list[str], Meta(description="http.workspace_roots, and the first folders in them.")]
    channels: list[str]
    events: Annotated[list[str], Meta(description="Of the process log.")]


@endpoints.on("GET", "/status")
async def read_status(request: web.Request, query: Selection) -> Overview:
    """The workers and the open turns, with what each waits for."""
    server = request.app[SERVER]
    status, activity = await asyncio.gather(server.status(), server.activity())
    turns = activity.turns if activity else []
    listed = most_pressing(turns, query.turns) if query.turns else turns
    counts = Counter(turn.waiting.awaits for turn in counted_once(turns) if turn.waiting)
    return Overview(
        time=time.time(),
        mode=status.mode,
        since=status.since,
        workers=status.workers,
        turns=listed if activity else None,
        open_turns=len(turns),
        waits=[Waits(awaits, AWAITED[awaits], counts[awaits]) for awaits in _ORDER if awaits and counts[awaits]],
        running=sum(not turn.waiting for turn in turns),
    )


@endpoints.on("GET", "/choices")
async def read_choices(request: web.Request) -> Choices:
    """What a form can offer for a new session, a new routine or a filter."""
    settings = request.app[SERVER].settings
    models = {name: model.name for name, model in {"": settings.model, **settings.models}.items()}
    workspaces = await asyncio.to_thread(_folders, settings.http.workspace_roots)
    return Choices(models, settings.http.workspace, workspaces, sorted(settings.channels), list(get_args(Event)))


def counted_once(turns: list[OpenTurn]) -> list[OpenTurn]:
    """Without a helper whose question its parent is asking too."""
    relayed = {turn.waiting.child for turn in turns if turn.waiting and turn.waiting.awaits == "permission"}
    return [turn for turn in turns if turn.session not in relayed]


def most_pressing(turns: list[OpenTurn], count: int) -> list[OpenTurn]:
    return heapq.nsmallest(count, turns, key=_urgency)


def _folders(roots: Sequence[str]) -> list[str]:
    inside = (folder for root in roots for folder in glob.iglob(f"{glob.escape(root)}/*/"))
    return [*roots, *sorted(well_formed(folder.rstrip("/")) for folder in islice(inside, MAX_FOLDERS))]


def _urgency(turn: OpenTurn) -> tuple[int, float]:
    park = turn.waiting
    return _ORDER.index(park.awaits if park else None), park.until if park and park.until else turn.since
