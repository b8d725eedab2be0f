"""`/v1/models` and `/v1/chat/completions`."""

import logging
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import web

from .....protocol.errors import PerdureError
from .....protocol.messages.events import Ended, Logged
from .....protocol.messages.loop import require_schema
from .....protocol.paths import new_key
from .....protocol.session.records import Notice, Question, User
from .....protocol.session.usage import Totals
from .....protocol.wire.frames import Message
from .. import sse
from ..bodies import error_response, json_response
from ..connections import Connection
from ..server import SERVER, HttpServer
from .answer import MODEL, Answer, outcome
from .background import background_answer
from .chats import CHATS, Delivery
from .deltas import Delta, Deltas, JsonDeltas
from .find_session import place
from .request import Chat, read_chat

log = logging.getLogger(__name__)
routes = web.RouteTableDef()


@routes.get("/v1/models")
async def list_models(request: web.Request) -> web.Response:
    return json_response({"object": "list", "data": list(_models(request.app[SERVER]).values())})


@routes.get("/v1/models/{name:.+}")
async def read_model(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in (models := _models(request.app[SERVER])):
        raise _no_such_model(name)
    return json_response(models[name])


@routes.post("/v1/chat/completions")
async def complete(request: web.Request) -> web.StreamResponse:
    server = request.app[SERVER]
    chats = request.app[CHATS]
    connection = Connection.of(request.transport)
    chat = await read_chat(request)
    if (text := background_answer(chat)) is not None:
        return _respond_at_once(chat, text)
    turn = await place(chats, chat, _chosen_model(server, chat.model))
    with chats.delivery(chat, turn, connection) as delivery:
        first, events = await sse.begin(server, turn)
        async with aclosing(events):
            return await _respond(request, delivery, first, events)


def _respond_at_once(chat: Chat, text: str) -> web.Response:
    answer = Answer(chat, new_key(), time.time())
    if chat.stream:
        body = answer.chunk({"role": "assistant", "content": text}) + answer.closing("stop", None)
        return web.Response(body=body, content_type="text/event-stream")
    return json_response(answer.whole({"content": text}, "stop", Totals()))


async def _respond(
    request: web.Request, delivery: Delivery, first: Message, rest: AsyncGenerator[Message, None]
) -> web.StreamResponse:
    chat = delivery.chat
    session = delivery.turn.session
    opening = first.record if isinstance(first, Logged) else None
    if isinstance(opening, User):
        require_schema(chat.schema, opening)
    answer = Answer(chat, f"{session}-{opening.turn if opening else 0}", opening.time if opening else time.time())
    headers = {"X-Perdure-Session": session}
    console = f"http://127.0.0.1:{request.get_extra_info('sockname', ('', 0))[1]}/#/sessions/{session}"
    deltas = JsonDeltas(console) if chat.schema else Deltas(console)
    if chat.stream:
        return await sse.stream(request, _chunks(answer, deltas, delivery, first, rest), headers)
    ended, notices = await _await_ending(session, console, first, rest)
    await delivery.prepare()
    if problem := deltas.problem(ended):
        response = error_response(problem, final=True)
    else:
        response = json_response(answer.whole(deltas.whole(ended) | notices, *outcome(ended)))
    response.headers.update(headers)
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write_eof()
        await delivery.confirm()
    return response


async def _await_ending(
    session: str, console: str, event: Message, rest: AsyncGenerator[Message, None]
) -> tuple[Ended, Delta]:
    """With the turn's notices, for a request that is not streamed."""
    deltas = Deltas(console)
    notices = ""
    while not isinstance(event, Ended):
        if isinstance(event, Logged) and isinstance(event.record, Notice):
            notices += deltas.tell(event)["reasoning_content"]
        if isinstance(event, Logged) and isinstance(event.record, Question):
            about = {"session": session, "turn": event.record.turn}
            log.warning("A request that is not streamed waits for a permission at %s", console, extra=about)
        event = await anext(rest)
    return event, {"reasoning_content": notices} if notices else {}


async def _chunks(
    answer: Answer, deltas: Deltas, delivery: Delivery, event: Message, rest: AsyncGenerator[Message, None]
) -> AsyncGenerator[bytes, None]:
    yield answer.chunk({"role": "assistant", "content": ""})
    while True:
        if delta := deltas.tell(event):
            yield answer.chunk(delta)
        if isinstance(event, Ended):
            break
        event = await anext(rest)
    await delivery.prepare()
    if problem := deltas.problem(event):
        raise PerdureError.of(problem)
    yield answer.closing(*outcome(event))
    await delivery.confirm()  # reached only once that has been written


def _models(server: HttpServer) -> dict[str, dict[str, Any]]:
    names = [MODEL, *(f"{MODEL}/{name}" for name in server.settings.models)]
    return {name: {"id": name, "object": "model", "created": 0, "owned_by": "perdure"} for name in names}


def _chosen_model(server: HttpServer, name: str) -> str | None:
    """None leaves the session's as it is: many clients send a fixed name, such as one of OpenAI's."""
    if name in _models(server):
        return name.removeprefix(MODEL).removeprefix("/")
    if name.startswith(f"{MODEL}/"):
        raise _no_such_model(name)
    return None


def _no_such_model(name: str) -> PerdureError:
    return PerdureError("no_such_model", f"There is no model {name[:80]!r}.", "See /v1/models.")
