"""Routines, their runs and their coming slots."""

import asyncio
import os
import time
from contextlib import suppress
from datetime import datetime
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from .....protocol.errors import PerdureError
from .....protocol.messages import routines as m
from .....protocol.paths import is_name, new_key
from .....protocol.routines.routine import Routine, check_routine_name
from .....protocol.settings import Approval, Backend
from .....protocol.views import routines as views
from .....protocol.views.routines import RoutineInfo
from .....protocol.views.runs import Run
from .....protocol.wire.frames import Ok
from ..bodies import read_label
from ..server import SERVER, HttpServer, derived_key
from .endpoints import Endpoints
from .sessions import KEY, Body

Count = Annotated[int, Meta(ge=0, le=2**53)]
Moment = Annotated[datetime, Meta(tz=True)]  # RFC 3339, or seconds since 1970

endpoints = Endpoints()


class NewRoutine(Body):
    """The keys of a routine's file. Give one of `cron`, `every`, `at` and `webhook`."""

    name: str
    prompt: str
    cron: str = ""
    every: str = ""
    at: Annotated[str, Meta(description="ISO 8601, `in 2h` or `tomorrow 09:00`.")] = ""
    tz: Annotated[str, Meta(description="By default the stack's.")] = ""
    webhook: bool = False
    events: tuple[str, ...] = ()
    secret: Annotated[str, Meta(description="Of the webhook. By default one is generated.")] = ""
    parallel: Count | None = None
    workspace: Annotated[str, Meta(description="Under http.workspace_roots. By default, as for a session.")] = ""
    session: str = ""
    model: str = ""
    until: str = ""
    notify: tuple[str, ...] = ()
    max_tokens: Count | None = None
    max_usd: float | None = None
    day_tokens: Count | None = None
    day_usd: float | None = None
    day_runs: Count | None = None
    allow_all: bool = False
    approval: Approval | None = None
    backend: Backend | None = None
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()


class Resuming(Body):
    discard: Annotated[bool, Meta(description="The deliveries that are queued.")] = False


class RunFilter(Struct):
    limit: Annotated[int, Meta(ge=1, le=views.MAX_RUNS)] = 200
    since: Annotated[Moment | None, Meta(description="Leave out those that had ended by then.")] = None


class SlotFilter(Struct):
    count: Annotated[int, Meta(ge=1, le=views.MAX_SLOTS)] = 3
    after: Annotated[Moment | None, Meta(description="By default, now.")] = None


class RoutineList(Struct):
    routines: list[RoutineInfo]


class RunList(Struct):
    runs: list[Run]


class SlotList(Struct):
    slots: list[datetime]


class WebhookSecret(Struct):
    secret: str


@endpoints.on("GET", "/routines")
async def list_routines(request: web.Request) -> RoutineList:
    """List the routines by name, the broken ones too."""
    server = request.app[SERVER]
    return RoutineList(await asyncio.to_thread(views.describe_all, server.home, server.settings.routines, time.time()))


@endpoints.on("POST", "/routines", status=201, header=KEY)
async def add_routine(request: web.Request, body: NewRoutine) -> RoutineInfo:
    """Add a routine."""
    server = request.app[SERVER]
    fields = asdict(body)
    name = check_routine_name(fields.pop("name"))
    secret = fields.pop("secret")
    has_session = is_name(body.session) and server.home.session(body.session).exists()
    named = "" if has_session and not body.workspace else server.workspace(body.workspace)
    fresh = "" if named or has_session else server.fresh_workspace(name)
    routine = Routine(**{**fields, "workspace": named or fresh})
    try:
        await server.ask(m.AddRoutine(name, _key(request, "add"), routine, secret), m.Added)
    except PerdureError as error:
        if fresh and error.problem.type != "unavailable":  # so nothing was made
            os.rmdir(fresh)
        raise
    info = await _describe(server, name)
    if fresh and info.routine and info.routine.workspace != fresh:  # a repeat
        with suppress(OSError):
            os.rmdir(fresh)
    return info


@endpoints.on("GET", "/routines/{name}")
async def read_routine(request: web.Request, name: str) -> RoutineInfo:
    """Read a routine: its state, limits and spending of today, its open runs and the last that ended."""
    return await _describe(request.app[SERVER], name)


@endpoints.on("DELETE", "/routines/{name}", header=KEY)
async def remove_routine(request: web.Request, name: str) -> RoutineInfo:
    """Remove a routine. Open runs go on, and its runs stay listed."""
    await request.app[SERVER].ask(m.RemoveRoutine(name, _key(request, "remove")), Ok)
    return await _describe(request.app[SERVER], name)


@endpoints.on("POST", "/routines/{name}/run", header=KEY)
async def run_routine(request: web.Request, name: str) -> Run:
    """Start a run now, also of a paused routine."""
    server = request.app[SERVER]
    accepted = await server.ask(m.RunRoutine(name, _key(request, "run")), m.Accepted)
    return await asyncio.to_thread(views.find_run, server.home, name, accepted.key)


@endpoints.on("POST", "/routines/{name}/pause")
async def pause_routine(request: web.Request, name: str) -> RoutineInfo:
    """Pause a routine. Open runs go on, slots are skipped, and deliveries queue."""
    await request.app[SERVER].ask(m.PauseRoutine(name, new_key()), Ok)
    return await _describe(request.app[SERVER], name)


@endpoints.on("POST", "/routines/{name}/resume")
async def resume_routine(request: web.Request, name: str, body: Resuming) -> RoutineInfo:
    """Resume a routine, from its next slot on."""
    await request.app[SERVER].ask(m.ResumeRoutine(name, new_key(), body.discard), Ok)
    return await _describe(request.app[SERVER], name)


@endpoints.on("GET", "/routines/{name}/next")
async def list_slots(request: web.Request, name: str, query: SlotFilter) -> SlotList:
    """List a routine's coming slots."""
    after = query.after.timestamp() if query.after else None
    home = request.app[SERVER].home
    schedule, slots = await asyncio.to_thread(views.coming_slots, home, name, time.time(), after, query.count)
    return SlotList([schedule.local(slot) for slot in slots])


@endpoints.on("GET", "/routines/{name}/secret")
async def read_secret(request: web.Request, name: str) -> WebhookSecret:
    """Read the secret with which a webhook's deliveries are signed."""
    return WebhookSecret(await asyncio.to_thread(views.webhook_secret, request.app[SERVER].home, name))


@endpoints.on("GET", "/routines/{name}/runs")
async def list_runs(request: web.Request, name: str, query: RunFilter) -> RunList:
    """List a routine's newest runs and the slots that had none, oldest first."""
    return await _runs(request.app[SERVER], name, query)


@endpoints.on("GET", "/runs")
async def list_all_runs(request: web.Request, query: RunFilter) -> RunList:
    """List the newest runs of every routine, oldest first."""
    return await _runs(request.app[SERVER], None, query)


async def _describe(server: HttpServer, name: str) -> RoutineInfo:
    return await asyncio.to_thread(views.describe, server.home, name, server.settings.routines, time.time())


async def _runs(server: HttpServer, name: str | None, query: RunFilter) -> RunList:
    since = query.since.timestamp() if query.since else 0.0
    return RunList(await asyncio.to_thread(views.list_runs, server.home, name, time.time(), query.limit, since))


def _key(request: web.Request, step: str) -> str:
    return derived_key(read_label(request, KEY) or new_key(), step)
