"""`/v1/models` and `/v1/chat/completions`."""

import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from aiohttp import web

from .....protocol.errors import PerdureError
from .....protocol.messages.events import Ended, Logged
from .....protocol.paths import new_key
from .....protocol.session.records import Notice, Question
from .....protocol.session.usage import Totals
from .....protocol.wire.frames import Message
from .. import sse
from ..bodies import error_response, json_response
from ..server import SERVER, HttpServer
from .background import background_answer
from .deltas import Delta, Deltas, whole_text
from .find_session import place
from .request import Chat, read_chat

MODEL = "perdure"  # and "perdure/NAME" for each name under [models]
DONE = b"data: [DONE]\n\n"

_FINISH_REASONS = {"max_tokens": "length", "max_turn_requests": "length", "refusal": "content_filter"}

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
    chat = await read_chat(request)
    if (text := background_answer(chat)) is not None:
        answer = Answer(chat, new_key(), time.time())
        if chat.stream:
            body = answer.chunk({"role": "assistant", "content": text}) + answer.closing("stop", None)
            return web.Response(body=body, content_type="text/event-stream")
        return json_response(answer.whole(text, "stop", Totals()))
    turn = await place(server, chat, _chosen_model(server, chat.model))
    server.waiting[turn.session] += 1
    try:
        first, events = await sse.begin(server, turn)
        async with aclosing(events):
            return await _respond(request, chat, turn.session, first, events)
    finally:
        server.waiting -= Counter([turn.session])


class Answer:
    """OpenAI's shapes for one completion."""

    def __init__(self, chat: Chat, id: str, created: float) -> None:
        self._chat = chat
        self._head = {"id": f"chatcmpl-{id}", "created": int(created), "model": chat.model or MODEL}

    def whole(self, text: str, finish: str, usage: Totals | None, notices: str = "") -> dict[str, Any]:
        message = {"role": "assistant", "content": text} | ({"reasoning_content": notices} if notices else {})
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**self._head, "object": "chat.completion", "choices": [choice], **_usage(usage)}

    def chunk(self, delta: Delta, finish: str | None = None, usage: Totals | None = None) -> bytes:
        return self._event([{"index": 0, "delta": delta, "finish_reason": finish}], usage)

    def closing(self, finish: str, usage: Totals | None) -> bytes:
        """A client that did not ask for a chunk without choices may trip over one."""
        if usage and self._chat.usage_chunk:
            return self.chunk({}, finish) + self._event([], usage) + DONE
        return self.chunk({}, finish, usage) + DONE

    def _event(self, choices: list[Any], usage: Totals | None) -> bytes:
        chunk = {**self._head, "object": "chat.completion.chunk", "choices": choices, **_usage(usage)}
        return sse.event(msgspec.json.encode(chunk))


async def _respond(
    request: web.Request, chat: Chat, session: str, first: Message, rest: AsyncGenerator[Message, None]
) -> web.StreamResponse:
    opening = first.record if isinstance(first, Logged) else None
    answer = Answer(chat, f"{session}-{opening.turn if opening else 0}", opening.time if opening else time.time())
    headers = {"X-Perdure-Session": session}
    console = f"http://127.0.0.1:{request.get_extra_info('sockname', ('', 0))[1]}/#/sessions/{session}"
    if chat.stream:
        return await sse.stream(request, _chunks(answer, Deltas(console), first, rest), headers)
    event = first
    deltas = Deltas(console)
    notices = ""
    while not isinstance(event, Ended):
        if isinstance(event, Logged) and isinstance(event.record, Notice):
            notices += deltas.tell(event)["reasoning_content"]
        if isinstance(event, Logged) and isinstance(event.record, Question):
            about = {"session": session, "turn": event.record.turn}
            log.warning("A request that is not streamed waits for a permission at %s", console, extra=about)
        event = await anext(rest)
    if event.end.problem:
        response = error_response(event.end.problem, final=True)
    else:
        response = json_response(answer.whole(whole_text(event), *_outcome(event), notices))
    response.headers.update(headers)
    return response


async def _chunks(
    answer: Answer, deltas: Deltas, event: Message, rest: AsyncGenerator[Message, None]
) -> AsyncGenerator[bytes, None]:
    yield answer.chunk({"role": "assistant", "content": ""})
    while True:
        if delta := deltas.tell(event):
            yield answer.chunk(delta)
        if isinstance(event, Ended):
            break
        event = await anext(rest)
    if event.end.problem:
        raise PerdureError.of(event.end.problem)
    yield answer.closing(*_outcome(event))


def _outcome(ended: Ended) -> tuple[str, Totals | None]:
    """Usage that nobody reported is left out, since zero would be a claim."""
    usage = ended.turn_usage
    reported = usage.input_tokens or usage.output_tokens
    return _FINISH_REASONS.get(ended.end.stop_reason or "", "stop"), usage if reported else None


def _usage(usage: Totals | None) -> dict[str, Any]:
    if usage is None:
        return {}
    # The format requires a total, so the sum stands in where the provider gave none.
    total = usage.input_tokens + usage.output_tokens if usage.total_tokens is None else usage.total_tokens
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": total}
    return {"usage": {**counts, "prompt_tokens_details": {"cached_tokens": usage.cached_tokens}}}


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
