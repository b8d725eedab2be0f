"""The process log."""

import asyncio
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.store import process_log
from .....protocol.store.process_log import Filter, Line, Place
from ..server import SERVER
from .endpoints import Endpoints

_PLACE = r"^([0-9]{1,20}\.[0-9]{1,18})?$"

endpoints = Endpoints()


class LogFilter(Struct):
    limit: Annotated[int, Meta(ge=1, le=2000)] = 200
    worker: Annotated[str, Meta(description="With the supervisor's lines about it.")] = ""
    session: str = ""
    routine: str = ""
    event: Annotated[str, Meta(description="Any of these, with commas between.")] = ""
    text: str = ""
    problems: Annotated[bool, Meta(description="Only warnings and errors.")] = False
    after: Annotated[str, Meta(pattern=_PLACE, description="An answer's `end`, for what has come since.")] = ""
    before: Annotated[str, Meta(pattern=_PLACE, description="An answer's `earlier`.")] = ""


class Lines(Struct):
    lines: list[Line]
    earlier: Annotated[str | None, Meta(description="Null unless `limit` has left lines out.")]
    end: str


@endpoints.on("GET", "/logs")
async def read_logs(request: web.Request, query: LogFilter) -> Lines:
    """The last lines of the process log, oldest first."""
    wanted = Filter(
        workers=[query.worker] if query.worker else (),
        events=process_log.events_named(query.event),
        session=query.session,
        routine=query.routine,
        level="warning" if query.problems else "debug",
        text=query.text,
    )
    after, before = (Place(*map(int, text.split("."))) if text else None for text in (query.after, query.before))
    home = request.app[SERVER].home
    page = await asyncio.to_thread(process_log.page, home, wanted, query.limit, after=after, before=before)
    return Lines(page.lines, page.earlier and "{}.{}".format(*page.earlier), "{}.{}".format(*page.end))
