"""Reading, creating and driving sessions."""

import asyncio
import json
from contextlib import aclosing
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct

from .....protocol.errors import PerdureError, Problem
from .....protocol.messages import loop
from .....protocol.messages.events import Ended, Logged
from .....protocol.messages.loop import picture_type
from .....protocol.paths import Home, new_key, new_session_id
from .....protocol.rules.judgement import check_rules
from .....protocol.session import condition
from .....protocol.session import records as r
from .....protocol.session.checkpoint import fold_log
from .....protocol.session.condition import Condition
from .....protocol.session.output import schema_text
from .....protocol.session.usage import Totals
from .....protocol.store.reader import Log
from .....protocol.views.transcript import Message, transcript
from .....protocol.wire.frames import Ok
from .. import sse
from ..bodies import invalid, read_label, read_picture
from ..server import SERVER, derived_id, derived_key
from .endpoints import Endpoints

KEY = "Idempotency-Key"

Number = Annotated[int, Meta(ge=1, le=2**53)]
Label = Annotated[str, Meta(max_length=loop.MAX_LABEL_CHARACTERS)]

endpoints = Endpoints()


class Body(Struct, forbid_unknown_fields=True):
    """A misspelt `expected_revision` must not pass for none."""


class Detail(Struct):
    messages: bool = True


class Session(Struct, kw_only=True):
    id: str
    title: str
    chat: str
    parent: str
    workspace: str
    turns: int
    revision: str
    usage: Totals
    run: str | None  # of the open turn
    question: r.Question | None  # that is waiting for an answer
    messages: list[Message]
    waiting: r.Park | None  # what the open turn waits for
    queue: list[loop.QueuedPrompt]
    standing: dict[str, r.Verdict]  # the answers for always, by their rules
    state: Condition
    plan: list[r.Task]
    seq: int  # of the last record that all this takes into account
    rules: r.Rules  # its own


class Queue(Struct):
    prompts: list[loop.QueuedPrompt]


class NewSession(Body):
    id: str | None = None
    title: Label = ""
    system: str | None = None
    workspace: Annotated[str, Meta(description="A folder under http.workspace_roots.")] = ""
    model: Annotated[Label, Meta(description="A name under [models].")] = ""
    rules: Annotated[r.Rules | None, Meta(description="They hold beside those of the settings.")] = None


class TextFile(Body):
    name: Annotated[str, Meta(description="What the model and the transcript call it, such as `notes.txt`.")]
    text: str


class Words(Body):
    content: str
    images: Annotated[list[str], Meta(description="Base64 `data:` URLs.")] = []
    files: Annotated[list[TextFile], Meta(description="Text files, which the model is sent after `content`.")] = []
    speaker: Label | None = None

    def attachments(self) -> list[r.Attachment]:
        return [r.Attachment(file.name, file.text) for file in self.files]

    def pictures(self) -> list[loop.Picture]:
        pictures = [read_picture(url) for url in self.images]
        loop.check_prompt(self.content, pictures, self.attachments())
        return pictures


class Prompt(Words):
    expected_revision: Label | None = None
    wait: Annotated[bool, Meta(description="Answer when the turn has ended, not when it has begun.")] = False
    queue: Annotated[bool, Meta(description="If the session is busy, wait for the turns before this one.")] = False
    until: Annotated[str | None, Meta(description="Go on until this command succeeds in the machine.")] = None
    detach: Annotated[bool, Meta(description="Nobody will watch the turn, so its questions stay open for days.")] = (
        False
    )
    allow_all: Annotated[bool, Meta(description="Allow each call that the mode would ask about.")] = False
    notify: Annotated[list[str], Meta(description="The channels that get its questions and its report.")] = []
    schema: Annotated[dict[str, Any] | None, Meta(description="A JSON Schema that the answer must fit.")] = None

    def turn(self, session: str, key: str) -> loop.Turn:
        """With a schema, it blocks."""
        if self.queue and self.expected_revision is not None:
            raise invalid("`queue` and `expected_revision` exclude each other: earlier turns change the history.")
        if self.until is not None:
            loop.check_command(self.until)
        return loop.Turn(
            session=session,
            key=key,
            content=self.content,
            pictures=self.pictures(),
            files=self.attachments(),
            speaker=self.speaker,
            expected_revision=self.expected_revision,
            queue=self.queue,
            unattended=self.detach,
            allow_all=self.allow_all,
            check=self.until or "",
            notify=self.notify,
            schema="" if self.schema is None else schema_text(self.schema),
        )


class Steering(Words):
    run: Annotated[Label | None, Meta(description="Refuse unless this is the open turn's.")] = None


class Cancelling(Body):
    turn: Annotated[Number | None, Meta(description="By default, the open one.")] = None


class Decision(Body):
    question: Annotated[Number, Meta(description="The `seq` of the question.")]
    verdict: Literal["allow", "allow_always", "deny", "deny_always"]
    reason: Annotated[str, Meta(description="The model is told it with a denial.")] = ""


class Waking(Body):
    park: Annotated[Number | None, Meta(description="The `seq` of the wait to end. By default, the present one.")] = (
        None
    )


class Withdrawal(Body):
    number: Annotated[Number, Meta(description="Of the queued prompt.")]


class Outcome(Struct):
    outcome: Literal["done", "cancelled", "failed"]
    stop_reason: r.StopReason | None
    problem: Problem | None
    text: str
    usage: Totals
    turn_usage: Totals
    calls: dict[str, int]
    revision: str
    refusal: str  # why the provider refused the turn, which has then left the model's context
    output: Annotated[Any, Meta(description="With a `schema`, the answer as a value that fits it.")]

    @classmethod
    def of(cls, ended: Ended) -> "Outcome":
        how = ended.end.outcome, ended.end.stop_reason, ended.end.problem
        counts = ended.usage, ended.turn_usage, ended.calls
        return cls(*how, ended.text, *counts, ended.revision, ended.end.refusal, json.loads(ended.output or "null"))


class Started(Struct):
    session: str
    turn: Annotated[int, Meta(description="0 while the prompt is queued.")]
    run: str
    key: str
    result: Outcome | None = None
    queued: Annotated[int | None, Meta(description="The prompt's number, while it is queued.")] = None


class Woken(Struct):
    waiting: r.Park | None  # what the turn was waiting for


class Accepted(Struct):
    ok: bool = True


@endpoints.on("POST", "/sessions", status=201, header=KEY)
async def create_session(request: web.Request, body: NewSession) -> Session:
    """Create a session."""
    server = request.app[SERVER]
    key = read_label(request, KEY)
    session = body.id
    if session is None:
        session = derived_id("api", key) if key else new_session_id()
    key = derived_key(key or new_key(), "open")
    workspace = body.workspace and server.workspace(body.workspace)
    if body.model and body.model not in server.settings.models:
        raise PerdureError("no_such_model", f"There is no [models.{body.model[:80]}].", "See /api/choices.")
    if body.rules:
        check_rules(body.rules)
    await server.open(loop.Open(session, key, workspace, exclusive=True, system=body.system, title=body.title))
    if body.model or body.rules:
        choices = loop.Configure(session, derived_key(key, "model"), model=body.model or None, rules=body.rules)
        await server.ask(choices, loop.SessionInfo)
    return await asyncio.to_thread(_read, server.home, session, messages=True)


@endpoints.on("GET", "/sessions/{session}")
async def read_session(request: web.Request, session: str, query: Detail) -> Session:
    """Read a session: its messages and their revision come from one read of the log."""
    return await asyncio.to_thread(_read, request.app[SERVER].home, session, messages=query.messages)


@endpoints.on("POST", "/sessions/{session}/prompt", header=KEY)
async def prompt(request: web.Request, session: str, body: Prompt) -> Started:
    """Start a turn or queue a prompt, or join the one that the key started.

    The message is on disk when this answers. The turn goes on whether or not anybody follows it. A repeat tells what
    has become of the prompt by then; if it was withdrawn, that is the error `withdrawn`.
    """
    key = read_label(request, KEY) or new_key()
    turn = await asyncio.to_thread(body.turn, session, key) if body.schema else body.turn(session, key)
    event, events = await sse.begin(request.app[SERVER], turn)
    async with aclosing(events):
        if isinstance(event, Logged) and isinstance(event.record, r.Queued):
            loop.require_check(body.until, event.record.prompt)
            if not body.wait:
                return Started(session, 0, "", key, queued=event.record.seq)
            event = await anext(events)
        user = event.record if isinstance(event, Logged) and isinstance(event.record, r.User) else r.User(content="")
        loop.require_check(body.until, user)
        loop.require_schema(turn.schema, user)
        while body.wait and not isinstance(event, Ended):
            event = await anext(events)
    if isinstance(event, Ended):
        return Started(session, event.end.turn, user.run, key, Outcome.of(event))
    return Started(session, user.turn, user.run, key)


@endpoints.on("GET", "/sessions/{session}/queue")
async def read_queue(request: web.Request, session: str) -> Queue:
    """List the queued prompts, in the order in which they will begin."""
    return Queue((await asyncio.to_thread(_read, request.app[SERVER].home, session, messages=False)).queue)


@endpoints.on("POST", "/sessions/{session}/withdraw", header=KEY)
async def withdraw(request: web.Request, session: str, body: Withdrawal) -> Accepted:
    """Take a prompt out of the queue. One that has begun or is gone is the error `not_queued`."""
    key = derived_key(read_label(request, KEY) or new_key(), "withdraw", str(body.number))
    await request.app[SERVER].ask(loop.Withdraw(session, key, body.number), Ok)
    return Accepted()


@endpoints.on("POST", "/sessions/{session}/steer", header=KEY)
async def steer(request: web.Request, session: str, body: Steering) -> Accepted:
    """Add words to the open turn. The model reads them at its next round."""
    server = request.app[SERVER]
    key = derived_key(read_label(request, KEY) or new_key(), "steer")
    run = body.run or (await server.ask(loop.Describe(session), loop.SessionInfo)).run
    steering = loop.SteerTurn(session, key, run, body.content, body.pictures(), body.speaker, body.attachments())
    await server.ask(steering, Ok)
    return Accepted()


@endpoints.on("POST", "/sessions/{session}/cancel")
async def cancel(request: web.Request, session: str, body: Cancelling) -> Accepted:
    """Stop a turn. One that has already ended is left as it is."""
    server = request.app[SERVER]
    if turn := body.turn or (await server.ask(loop.Describe(session), loop.SessionInfo)).turns:
        await server.ask(loop.CancelTurn(session, turn), Ok)
    return Accepted()


@endpoints.on("POST", "/sessions/{session}/answer")
async def answer(request: web.Request, session: str, body: Decision) -> Accepted:
    """Answer a permission question. The first answer wins; the `answer` event says which that was."""
    await request.app[SERVER].ask(loop.Decide(session, body.question, body.verdict, body.reason), Ok)
    return Accepted()


@endpoints.on("POST", "/sessions/{session}/wake")
async def wake(request: web.Request, session: str, body: Waking) -> Woken:
    """Have a waiting turn go on now: try its model again, or cut its `wait` short.

    `waiting` is the wait that this ended, or null if there was none. A wait for a helper passes it on to the helper.
    A wait for permission is the error `needs_answer`.
    """
    server = request.app[SERVER]
    park = (await server.ask(loop.Describe(session), loop.SessionInfo)).waiting
    if park is None or body.park not in (None, park.seq):
        return Woken(None)
    await server.ask(loop.WakeTurn(session, park.seq), Ok)
    return Woken(park)


@endpoints.on("GET", "/sessions/{session}/blobs/{name}", media="*/*")
async def read_blob(request: web.Request, session: str, name: str) -> web.Response:
    """Read an image, or the whole of a long output."""
    data = await asyncio.to_thread(_blob, request.app[SERVER].home, session, name)
    # Its bytes decide, not the type that a tool claimed: nothing is served as a type that can hold a script.
    return web.Response(body=data, content_type=picture_type(data) or "text/plain")


def _read(home: Home, session: str, *, messages: bool) -> Session:
    log = Log(home, session)
    entries = list(log.entries()) if messages else []
    state = fold_log(entries) if messages else log.state()
    start = state.start
    turn = state.open_turn
    return Session(
        id=session,
        title=state.title,
        chat=start.chat if start else "",
        parent=start.parent.session if start and start.parent else "",
        workspace=start.workspace if start else "",
        turns=state.turns,
        revision=state.revision(session),
        usage=state.usage,
        run=turn.user.run if turn else None,
        question=turn.open_question if turn else None,
        messages=transcript(entries),
        waiting=state.parked,
        queue=[loop.QueuedPrompt.of(queued) for queued in state.inbox],
        standing=state.standing,
        state=condition.of_session(state),
        plan=state.history.plan,
        seq=state.seq,
        rules=state.rules,
    )


def _blob(home: Home, session: str, name: str) -> bytes:
    try:
        return Log(home, session).blob(name)
    except PerdureError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            raise PerdureError("not_found", f"Session {session!r} has no blob {name}.") from error
        raise
