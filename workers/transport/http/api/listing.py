"""Finding sessions: by age, by state, by their words, and by whether they need anybody."""

import asyncio
import time
from itertools import islice
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.messages.channels import ChannelHealth
from .....protocol.messages.memory import FindSessions, SessionMatches
from .....protocol.messages.routines import Health
from .....protocol.paths import check_name
from .....protocol.session import condition
from .....protocol.views import listing
from .....protocol.views.listing import Listed
from ..server import SERVER
from .endpoints import Endpoints
from .stack import counted_once, most_pressing

MAX_PAGE_SESSIONS = 200
MAX_READ = 1000  # logs, for one page
MAX_SHOWN = 50  # in each list of what needs attention

Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE_SESSIONS)]

endpoints = Endpoints()


class Paging(Struct):
    limit: Limit = listing.PAGE_SESSIONS
    cursor: str = ""
    state: Annotated[str, Meta(description="Only those in these states, with commas between.")] = ""
    ids: Annotated[str, Meta(description="Only these sessions, likewise, on one page.")] = ""


class Search(Struct):
    text: str
    limit: Limit = listing.PAGE_SESSIONS


class Found(Struct):
    session: Listed
    turn: Annotated[int, Meta(description="Of the message that fits, or 0 if the title or the id does.")]
    excerpt: str


class Findings(Struct):
    found: list[Found]
    complete: Annotated[bool, Meta(description="False while the index is catching up with the logs.")]


class Attention(Struct):
    open: Annotated[list[Listed], Meta(description="The sessions with the most pressing open turns, in that order.")]
    failed: Annotated[list[Listed], Meta(description="Those whose last turn went wrong in the last three days.")]
    routines: Annotated[list[Health] | None, Meta(description="Those that have stopped by themselves, if known.")]
    channels: Annotated[list[ChannelHealth], Meta(description="Those that are failing.")]


@endpoints.on("GET", "/sessions")
async def list_sessions(request: web.Request, query: Paging) -> listing.Page:
    """List sessions, the last written first.

    With `state`, a page ends after 1,000 sessions have been looked at, so it may be short or empty and have a `cursor`.
    """
    home = request.app[SERVER].home
    if query.ids:
        ids = {check_name(id) for id in query.ids.split(",")}
        return listing.Page(await asyncio.to_thread(lambda: list(islice(listing.named(home, ids), query.limit))), None)
    states = condition.named(query.state)
    return await asyncio.to_thread(
        listing.page, home, limit=query.limit, cursor=query.cursor, states=states, max_read=MAX_READ
    )


@endpoints.on("GET", "/search")
async def search_sessions(request: web.Request, query: Search) -> Findings:
    """Find the sessions that have every word of `text` in their title and id, or in one message, command or path."""
    server = request.app[SERVER]
    answer = await server.ask_memory(FindSessions(query.text, query.limit), SessionMatches)
    matches = {match.session: match for match in answer.matches}
    sessions = await asyncio.to_thread(lambda: list(listing.named(server.home, matches)))
    return Findings([Found(one, matches[one.id].turn, matches[one.id].excerpt) for one in sessions], answer.complete)


@endpoints.on("GET", "/attention")
async def read_attention(request: web.Request) -> Attention:
    """What waits, has failed or has stopped. Each list has at most 50."""
    server = request.app[SERVER]
    activity, routines, channels = await asyncio.gather(server.activity(), server.routines(), server.channels())

    def open_sessions() -> list[Listed]:
        if activity is None:
            return listing.page(server.home, limit=MAX_SHOWN, children=False, states=("running", "waiting")).sessions
        ids = [turn.session for turn in most_pressing(counted_once(activity.turns), MAX_SHOWN)]
        return sorted(listing.named(server.home, ids), key=lambda one: ids.index(one.id))

    return Attention(
        await asyncio.to_thread(open_sessions),
        await asyncio.to_thread(lambda: list(islice(listing.recent_failures(server.home, time.time()), MAX_SHOWN))),
        [one for one in routines.routines if one.needs_attention][:MAX_SHOWN] if routines else None,
        [one for one in channels.channels if one.state == "failing"],
    )
