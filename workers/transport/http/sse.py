"""Server-sent events: the one way that a response streams."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from aiohttp import web

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import Turn
from ....protocol.text import escape_line_breaks
from ....protocol.wire.frames import Message
from .bodies import error_body
from .server import ASK_S, SERVER, HttpServer, loop_unavailable

KEEP_ALIVE_S = 10.0


def event(json: bytes, name: str = "", id: str = "") -> bytes:
    head = (f"id: {id}\n" if id else "") + (f"event: {name}\n" if name else "")
    return b"%sdata: %s\n\n" % (head.encode(), escape_line_breaks(json))


async def stream(
    request: web.Request, events: AsyncGenerator[bytes, None], headers: dict[str, str], error_name: str = ""
) -> web.StreamResponse:
    """A PerdureError from `events` becomes the last event, since the status has long been sent."""
    server = request.app[SERVER]
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no", **headers})
    keeping = asyncio.create_task(_keep_alive(response))
    server.streams += 1
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            try:
                async with aclosing(events):
                    async for data in events:
                        await response.write(data)
            except PerdureError as error:
                await response.write(event(error_body(error.problem), error_name))
    finally:
        server.streams -= 1
        keeping.cancel()
    return response


async def begin(server: HttpServer, turn: Turn) -> tuple[Message, AsyncGenerator[Message, None]]:
    """A turn's first event, and the rest, to be closed. Until the first, a refusal can still be an HTTP status."""
    events = server.loop.stream(turn)
    try:
        async with asyncio.timeout(ASK_S):
            return await anext(events), events
    except TimeoutError:
        raise loop_unavailable(ASK_S) from None


async def _keep_alive(response: web.StreamResponse) -> None:
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            await response.write(b": keep-alive\n\n")
