"""A session's events as a stream. An event's id is the loop's cursor, so any transport can go on from it."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.messages.events import Cursor, Ended, Event, Logged, Printed, Said, Shown
from .....protocol.messages.loop import Describe, Follow, SessionInfo
from .....protocol.paths import Home
from .....protocol.session import records as r
from .....protocol.session.tools import subject_of
from .....protocol.store.reader import Log
from .....protocol.text import printable
from .. import sse
from ..bodies import invalid, read_label
from ..server import SERVER, HttpServer
from .display import display_of
from .endpoints import Endpoints
from .sessions import Outcome

RETRY_MS = 500  # how soon an EventSource comes back

_ID = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,10}){4}(?:\.[0-9]{1,15})?")
_INTERNAL = ("opaque", "history", "tools", "models", "topics")  # large, or for the provider's eyes only

endpoints = Endpoints()


class Span(Struct):
    turns: Annotated[int, Meta(ge=0, description="Without Last-Event-ID, replay only so many turns. 0 for all.")] = 0
    until: Annotated[Literal["now", "idle", "ever"], Meta(description="`idle` ends once no work is left.")] = "ever"
    display: Annotated[bool, Meta(description="Add to each event a `display`, with what a page shows of it.")] = False
    output: Annotated[bool, Meta(description="Also send what a running command prints.")] = False
    before: Annotated[int, Meta(ge=0, description="End before this turn, and count `turns` back from it.")] = 0


class Asked(Struct):
    question: Annotated[dict[str, Any] | None, Meta(description="As its `record` event has it, with a `display`.")]


@endpoints.on("GET", "/sessions/{session}/events", media="text/event-stream", header="Last-Event-ID")
async def follow(request: web.Request, session: str, query: Span) -> web.StreamResponse:
    """Follow a session, from its beginning or from after Last-Event-ID.

    `said` is more of the model's words, `record` a record that is on disk, `ended` the end of a turn, and `error`
    the end of the stream. Each event comes once, through any restart.

    `output` is more of a running command's output: `text` has finished lines to append, and `pending` the unfinished
    one, in place of the last. `reply` and `index` name the call. It is not replayed, and the `result` replaces it.

    A `display` leaves out what is empty. It has `words`, the event as every front end words it; `text` and `thought`,
    the record's Markdown as lists of nodes, each a string or `{tag, children, attributes}`; `calls`, a `{kind, brief}`
    for each call of a reply; `proposal`, what a question would allow; `diff`, the change that a question proposes
    or a result made, as `{lines, added, removed, left_out}`; and for a `park`, `awaited` and `advice`: what the turn
    waits for, and what to do about it.
    """
    server = request.app[SERVER]
    last = read_label(request, "Last-Event-ID")
    info = await server.ask(Describe(session), SessionInfo)
    if last:
        cursor = _cursor(last, info)
    elif 0 < query.turns < info.turns:
        before = query.before or info.turns + 1
        cursor = await asyncio.to_thread(_turns_back, server.home, session, query.turns, before)
    else:
        cursor = Cursor()
    events = _events(server, Follow(session, query.until, cursor=cursor, output=query.output), query)
    return await sse.stream(request, events, {}, "error")


@endpoints.on("GET", "/sessions/{session}/question")
async def read_question(request: web.Request, session: str) -> Asked:
    """Read the question that waits for an answer, if there is one."""
    question = (await request.app[SERVER].ask(Describe(session), SessionInfo)).question
    if question is None:
        return Asked(None)
    event = Logged(Cursor(question.seq), question)
    return Asked(_record(event) | {"display": await display_of(event)})


async def _events(server: HttpServer, follow: Follow, span: Span) -> AsyncGenerator[bytes, None]:
    yield b"retry: %d\n\n" % RETRY_MS
    async with aclosing(server.loop.stream(follow)) as events:
        async for event in events:
            if isinstance(event, Logged) and 0 < span.before <= event.record.turn:
                return
            if isinstance(event, Event) and (shown := _show(event)):
                name, data = shown
                if span.display:
                    data["display"] = await display_of(event)
                yield sse.event(msgspec.json.encode(data), name, _id(event.cursor))


def _show(event: Event) -> tuple[str, dict[str, Any]] | None:
    match event:
        case Said():
            return "said", {"turn": event.turn, "text": event.text, "lane": event.lane, "anew": event.anew}
        case Printed():
            about = {"turn": event.turn, "reply": event.reply, "index": event.index}
            return "output", about | {"text": event.text, "pending": event.pending}
        case Logged():
            return "record", _record(event)
        case Ended(end=end):
            closing = {"turn": end.turn, "time": end.time, "census": event.census, "meter": event.meter}
            return "ended", msgspec.structs.asdict(Outcome.of(event)) | closing
        case _:
            return None


def _record(event: Logged) -> dict[str, Any]:
    record = event.record
    shown = {name: value for name, value in msgspec.to_builtins(record).items() if name not in _INTERNAL}
    if isinstance(record, r.Reply):
        shown["calls"] = [_call(call) for call in record.calls]
    elif isinstance(record, r.Question):
        shown["about"] = _call(record.about)
    elif isinstance(record, r.User | r.Steer):
        shown |= _file_names(record)
    elif isinstance(record, r.Queued):
        shown["prompt"] |= _file_names(record.prompt)
    more = {"call": event.call and _call(event.call), "meter": event.meter}
    return shown | {name: value for name, value in more.items() if value}


def _file_names(said: r.User | r.Steer) -> dict[str, list[str]]:
    return {"files": [file.name for file in said.files]} if said.files else {}


def _call(call: r.Call) -> dict[str, str]:
    """The subject is what a person approves, so characters that reorder or hide text are spelled out."""
    return {"id": call.id, "name": call.name, "arguments": call.arguments, "subject": printable(subject_of(call))}


def _id(cursor: Cursor) -> str:
    id = f"{cursor.seq}.{cursor.text.characters}.{cursor.text.crc}.{cursor.thought.characters}.{cursor.thought.crc}"
    return f"{id}.{cursor.lines}" if cursor.lines else id


def _cursor(id: str, info: SessionInfo) -> Cursor:
    numbers = [int(number) for number in id.split(".")] if _ID.fullmatch(id) else []
    if not numbers or numbers[0] > info.seq:
        hint = "Send the id of the last event that arrived, or none to start again."
        raise invalid(f"{id[:80]!r} is not the id of an event of session {info.session!r}.", hint)
    return Cursor(numbers[0], Shown(*numbers[1:3]), Shown(*numbers[3:5]), *numbers[5:])


def _turns_back(home: Home, session: str, turns: int, before: int) -> Cursor:
    """Just ahead of the last so many active turns that come before `before`. No earlier segment is read."""
    log = Log(home, session)
    kept = before - 1  # the last turn that no rewind has undone, going back
    for segment in reversed(log.segments):
        for entry in reversed(log.scan(segment).entries):
            if isinstance(entry, r.Rewind):
                kept = min(kept, entry.to_turn)
            elif isinstance(entry, r.User) and entry.turn <= kept and not (turns := turns - 1):
                return Cursor(entry.seq - 1)
    return Cursor()
