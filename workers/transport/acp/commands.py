"""Slash commands from an editor. One arrives as a prompt and is answered like one, but it leaves no turn in the log.

The client's place does not move until the command has had its effect. So if the transport dies before the answer, the
relay asks again with the same key from the same place: the command means the same turn, and makes no second change.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from ....protocol import commands as shared
from ....protocol.commands import Row
from ....protocol.errors import PerdureError
from ....protocol.messages.events import Logged
from ....protocol.messages.loop import check_prompt_size
from ....protocol.messages.relay import Ask, Dialect, Lines, Prompt
from ....protocol.session import records as r
from ....protocol.text import clip, counted, fenced, one_line, printable
from ....protocol.views.wording import advise_on_wait, describe_record, describe_usage
from ....protocol.wire import jsonrpc
from ....protocol.wire.frames import Message
from ....protocol.wire.jsonrpc import Json
from ....protocol.wire.link import M, expect
from ....protocol.wire.peer import Peer
from ...runtime import Worker
from . import content
from .params import Submit
from .stream import UpdateStream
from .updates import message_id

T = TypeVar("T")

# Other refusals are answered in words, because editors show an error as a failure of the agent.
_ERRORS = ("session_busy", "no_such_session")


def find(prompt: list[content.Block]) -> tuple[str, str] | None:
    """The name and the argument. Any other word after a slash may be a folder, so it is left to the model.

    So is a sentence that only begins like a command, such as "/status returns 500".
    """
    if not (prompt and isinstance(prompt[0], content.TextBlock)):
        return None
    found = shared.split("".join(block.text for block in prompt if isinstance(block, content.TextBlock)))
    if found is None or found[0] not in COMMANDS:
        return None
    return found if len(found[1].split()) < 2 or COMMANDS[found[0]].takes_words else None


def announce(session: str, dialect: Dialect) -> bytes:
    if not dialect.has_commands:
        return b""
    v2 = dialect.v2
    commands = []
    for name, row in COMMANDS.items():
        command: Json = {"name": name.removeprefix("/"), "description": row.summary}
        if row.argument:
            command["input"] = {"type": "text", "hint": row.argument} if v2 else {"hint": row.argument}
        commands.append({"type": "command", **command} if v2 else command)
    return jsonrpc.update(session, "available_commands_update", availableCommands=commands)


class Editor:
    """The `Host` of one command. It gathers the answer as Markdown."""

    is_following = False  # events come as notices, which an editor may fold away

    def __init__(self, worker: Worker, peers: dict[str, Peer], ask: Ask, params: Submit, stream: UpdateStream) -> None:
        self._worker = worker
        self._peers = peers
        self._ask = ask
        self._params = params
        self._stream = stream
        self._paragraphs: list[str] = []
        self._noted: set[str] = set()
        self._begun: r.User | None = None  # by /queue, in a session that was idle

    async def run(self, name: str, argument: str) -> Lines:
        place = self._stream.place
        key = f"command:{self._params.key(self._ask)}"
        worker = self._worker
        context = EditorContext(
            self, worker.home, worker.settings, place.session, key, place.cursor.seq, stream=self._stream
        )
        meta: Json = {}
        check_prompt_size(len(argument.encode()))
        try:
            await COMMANDS[name].run(context, name, argument)
        except PerdureError as error:
            if error.problem.type in _ERRORS:
                raise
            message = clip(error.problem.message.rstrip("."), jsonrpc.MAX_ERROR_CHARACTERS)
            self.note(one_line(f"{message}. {error.problem.hint}".strip()))
            meta = {"_meta": {"perdure": {"error": jsonrpc.error_object(error.problem)}}}
        self._stream.move(attached=True)
        return self._as_turn(self._begun) if self._begun else await self._answer(key, meta)

    async def request(self, message: Message, kind: type[M], worker: str = "loop") -> M:
        return await self._peers[worker].call(message, kind)

    async def enqueue(self, typed: str) -> None:
        attached = (block for block in self._params.prompt if not isinstance(block, content.TextBlock))
        prompt = replace(self._params, prompt=[content.TextBlock(typed), *attached])
        async with aclosing(self._peers["loop"].stream(replace(prompt.turn(self._ask), queue=True))) as events:
            record = expect(await anext(events), Logged).record
        place = self._stream.place
        if not isinstance(record, r.User):
            self.note(describe_record(record))
        elif place.prompt or record.seq <= place.cursor.seq:
            self.note(f"Turn {record.turn} has begun.")
        else:
            self._begun = record

    def note(self, text: str) -> None:
        self._noted.add(text)
        self._paragraphs.append(fenced(printable(text)) if "\n" in text else content.literal(text))

    def table(self, rows: list[tuple[str, str]]) -> None:
        self._paragraphs.append("\n".join(f"- {content.literal(f'{name}: {text}')}" for name, text in rows))

    def patch(self, text: str) -> None:
        if text:
            self._paragraphs.append(fenced(printable(text).removesuffix("\n"), "diff"))

    def _as_turn(self, user: r.User) -> Lines:
        """The request is now that turn's prompt, and a Watch tells the rest."""
        ask = self._ask
        self._stream.move(prompt=Prompt(user.turn, user.seq, b"" if ask.dialect.v2 else ask.id))
        accepted = jsonrpc.result(ask.id, {"messageId": message_id(user)}) if ask.dialect.v2 else b""
        return Lines(accepted, self._stream.place)

    async def _answer(self, key: str, meta: Json) -> Lines:
        """What the command caused comes before its result. A turn that is open keeps the session's state."""
        stream = self._stream
        session = stream.place.session
        version = stream.updates.version
        caused = await stream.catch_up(told=self._noted)
        is_idle = not (stream.place.turn or stream.place.prompt)
        words = "\n\n".join(self._paragraphs)
        # In a turn, a client that joins all chunks must not run this together with the model's words.
        block = content.text(words if is_idle else f"\n\n{words}\n\n")
        answer = jsonrpc.update(session, "agent_message_chunk", messageId=f"text_{key}", content=block)
        if is_idle:
            answer = version.state(session, "running") + answer + version.state(session, "idle", stopReason="end_turn")
        if not self._ask.dialect.v2:
            return Lines(
                caused + answer + jsonrpc.result(self._ask.id, {"stopReason": "end_turn", **meta}), stream.place
            )
        id = f"user_{key}"
        typed = [content.text(block.text) for block in self._params.prompt if isinstance(block, content.TextBlock)]
        accepted = jsonrpc.result(self._ask.id, {"messageId": id, **meta}) + version.user(session, id, typed)
        return Lines(accepted + caused + answer, stream.place)


@dataclass(frozen=True, kw_only=True)
class EditorContext(shared.Context):
    stream: UpdateStream

    async def read(self, reader: Callable[[], T]) -> T:
        return await asyncio.to_thread(reader)


async def _help(context: EditorContext, _: str) -> None:
    context.host.table([(row.usage(name), row.summary) for name, row in COMMANDS.items()])


async def _status(context: EditorContext, _: str) -> None:
    """What the chat has in its footer."""
    info = await context.info()
    state = f"Turn {info.turns} is running." if info.run else f"Idle, after {counted(info.turns, 'turn')}."
    window = info.context_tokens or info.meter.window
    rows = {
        "Session": info.session,
        "Workspace": info.workspace,
        "State": advise_on_wait(info.waiting, time.time()) if info.waiting else state,
        "Queued": counted(len(info.queue), "prompt"),
        "Model": info.model_name,
        "Approval": info.approval,
        "Context": f"about {info.meter.fill:,}{f' of {window:,}' if window else ''} tokens",
        "Spent": describe_usage(info.meter.usage),
    }
    context.host.table([(name, one_line(text)) for name, text in rows.items()])


async def _cancel(context: EditorContext, _: str) -> None:
    """The chat's takes whichever turn is open, which at a second try would be the next in the queue."""
    turn = await context.stream.finish_turn()
    context.host.note(f"Turn {turn} has ended." if turn else "No turn is running.")


COMMANDS: dict[str, Row[EditorContext]] = {
    "/help": Row(_help, "", "List the commands."),
    "/status": Row(_status, "", "Show the session's id and model, and what its turn waits for."),
    **shared.COMMANDS,
    "/cancel": Row(_cancel, "", shared.COMMANDS["/cancel"].summary),
}
