"""One request's stream of frames: the loop's events go through `Updates` to the relay."""

import asyncio
import time
from collections.abc import AsyncIterator, Container
from contextlib import aclosing
from typing import Any

from msgspec.structs import replace

from ....protocol.messages.events import Cursor, Ended, Event, Logged, Said
from ....protocol.messages.loop import CancelTurn, Describe, Follow, SessionInfo, Until
from ....protocol.messages.relay import Dialect, Lines, Place
from ....protocol.session import records as r
from ....protocol.store.reader import Log
from ....protocol.views.wording import advise_on_wait, describe, describe_record
from ....protocol.wire import jsonrpc
from ....protocol.wire.frames import Message, Ok
from ....protocol.wire.peer import Peer
from ...runtime import Worker
from ...server import Caller
from .updates import Updates

BATCH_BYTES = 64 * 1024

Backlog = AsyncIterator[tuple[Message, bool]]


class UpdateStream:
    def __init__(self, worker: Worker, loop: Peer, caller: Caller, dialect: Dialect, place: Place) -> None:
        self.updates = Updates(dialect, place, lambda name: Log(worker.home, place.session).blob(name))
        self._worker = worker
        self._loop = loop
        self._caller = caller
        self._dialect = dialect
        self._unsent = b""  # told, and waiting to go with the events that are queued behind it

    @property
    def place(self) -> Place:
        return self.updates.place

    def move(self, **changes: Any) -> None:
        self.updates.place = replace(self.place, **changes)

    async def send(self, data: bytes, *, served: bool = False) -> None:
        await self._caller.send(self._lines(data, served=served))

    async def tell(self, event: Event) -> bytes:
        match event:
            case Logged(record=r.Change() as change) if (change.model, change.approval) != (None, None):
                return self.updates.tell(event) + (b"" if self.place.replay_to else await self._options(change))
            case Logged(record=r.User() | r.Steer() | r.Result() | r.Question() as record) if _is_heavy(record):
                return await asyncio.to_thread(self.updates.tell, event)
        return self.updates.tell(event)

    async def relay(self, events: Backlog) -> Lines:
        """Pass on the rest of a turn. Its last frames are returned, to be the final answer."""
        async for event, more in events:
            if isinstance(event, Ended):
                return self._lines(await self.tell(event))
            await self._pass_on(event, more)
        return self._lines(b"")

    async def follow(self, until: Until) -> None:
        follow = Follow(self.place.session, until, cursor=self.place.cursor, output=True)
        async with aclosing(self._loop.backlog(follow)) as events:
            async for event, more in events:
                await self._pass_on(event, more and until == "ever")
                if until == "idle" and not (self.place.prompt or self.place.turn):
                    return  # without waiting for a turn that another client has begun since

    async def catch_up(self, told: Container[str]) -> bytes:
        """The frames of what has happened, less the notices that were `told` already. None of them is sent here.

        It stops at a batch, and at a question, which the relay must see come and go. A Watch tells the rest.
        """
        data = b""
        question = self.place.question
        async with aclosing(self._loop.stream(Follow(self.place.session, "now", cursor=self.place.cursor))) as events:
            async for event in events:
                if not isinstance(event, Event) or len(data) >= BATCH_BYTES or question != self.place.question:
                    break
                frames = await self.tell(event)
                data += b"" if isinstance(event, Logged) and describe(event) in told else frames
        return data

    async def replay(self, info: SessionInfo) -> bytes:
        """Send the conversation so far, and return the last of it.

        If the client's own turn is open, that means as far as it had been told: the end must come live.
        """
        if not self.place.replay_to:
            last = self.place.cursor.seq if self.place.prompt else info.seq
            self.move(uid=info.uid, workspace=info.workspace, cursor=Cursor(), turn=0, replay_to=last)
        last = self.place.replay_to
        batch = bytearray()
        async with aclosing(self._loop.stream(Follow(info.session, "now", cursor=self.place.cursor))) as events:
            async for event in events:
                # Words come before the record that holds them.
                if not isinstance(event, Event) or event.cursor.seq + isinstance(event, Said) > last:
                    break
                batch += await self.tell(event)
                if len(batch) >= BATCH_BYTES:
                    await self.send(bytes(batch))
                    batch.clear()
        self.move(cursor=replace(self.place.cursor, seq=last), replay_to=0)
        return bytes(batch) + self.updates.version.replay_complete(info.session)

    def present(self, info: SessionInfo) -> bytes:
        """What a client that attaches needs to know of the present: the fill, the run, the queue and the wait."""
        updates = self.updates
        place = self.place
        data = updates.usage(info.meter) if info.meter.usage.input_tokens and not self._dialect.goose else b""
        if info.run and place.turn == info.turns:
            data += updates.run(info.run)
        for queued in info.queue:
            if queued.number <= place.cursor.seq:  # a later one will come live
                record = r.Queued(seq=queued.number, prompt=r.User(content=queued.content))
                data += updates.notice(describe_record(record), "info")
        data += updates.version.state(place.session, "running" if place.turn else "idle")  # unless a wait says more
        if (park := info.waiting) and park.seq <= place.cursor.seq:
            data += updates.waiting(park, advise_on_wait(park, time.time()))
        if info.question and info.question.seq <= place.cursor.seq:
            data += updates.ask(info.question)
        return data

    async def open_calls(self) -> bytes:
        """For a client that joins a turn without a replay, since it could not place an update of an unknown call."""
        frames: dict[str, bytes] = {}
        async with aclosing(self._loop.stream(Follow(self.place.session, "now"))) as events:
            async for event in events:
                if not isinstance(event, Event) or event.cursor.seq > self.place.cursor.seq:
                    break
                match event:
                    case Logged(record=r.Reply() as reply):
                        frames = {call.id: self.updates.announce(reply, call) for call in reply.calls}
                    case Logged(record=r.Dispatch() as dispatch, call=r.Call() as call) if call.id in frames:
                        frames[call.id] += self.updates.started(dispatch, call)
                    case Logged(record=r.Result(), call=r.Call() as call):
                        frames.pop(call.id, None)
                    case _:
                        pass
        return b"".join(frames.values())

    async def cancel_turn(self) -> int:
        """The one that the client knows of, never a later one. Returns its number, or 0."""
        if prompt := self.place.prompt:
            self.move(prompt=replace(prompt, cancelled=True))
        if turn := prompt.turn if prompt else self.place.turn:
            await self._loop.call(CancelTurn(self.place.session, turn), Ok)
        return turn

    async def finish_turn(self) -> int:
        """Likewise, and tell the client of its end."""
        if turn := await self.cancel_turn():
            await self.follow("idle")
        return turn

    async def _pass_on(self, event: Message, more: bool) -> None:
        """A question never waits: the relay must see it come and go, to take it back from the client."""
        question = self.place.question
        if isinstance(event, Event):
            self._unsent += await self.tell(event)
        if question != self.place.question or len(self._unsent) > (BATCH_BYTES if more else 0):
            await self.send(b"")

    def _lines(self, data: bytes, *, served: bool = False) -> Lines:
        data = self._unsent + data
        self._unsent = b""
        return Lines(data, self.place, served)

    async def _options(self, change: r.Change) -> bytes:
        info = await self._loop.call(Describe(self.place.session), SessionInfo)
        config = self.updates.version.config(info, self._worker.settings)
        data = jsonrpc.update(info.session, "config_option_update", **config)
        if change.approval and not self._dialect.v2:
            data += jsonrpc.update(info.session, "current_mode_update", currentModeId=info.approval)
        return data


def _is_heavy(record: r.User | r.Steer | r.Result | r.Question) -> bool:
    """Whether telling it reads blobs or compares files."""
    return bool(getattr(record, "images", None) or getattr(record, "diff", None))
