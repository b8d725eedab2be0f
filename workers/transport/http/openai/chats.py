"""What the endpoint keeps between the requests of a chat: outlines of its sessions, and what became of each answer.

Regenerate sends the same request again, with no key. If the user has had the answer, or stopped it, they want another.
If a kill took it from them, they want that one, and its commands must not run twice. A receipt tells the two apart: the
file `delivered` in the session's folder, with the key of the last turn whose answer is no longer owed.

It is written after the answer and never synced, so every crash errs the same way. An answer may be shown a second
time, which costs one more click.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from aiohttp import web

from .....protocol.errors import PerdureError
from .....protocol.messages.loop import CancelTurn, Turn
from .....protocol.wire.frames import Ok
from ..connections import Connection
from ..server import HttpServer
from .outline import Outline, OutlineReader
from .request import Chat

UNKEYED = "unkeyed:"  # begins the key of a turn whose client gave none
MAX_OUTLINES = 64  # of the sessions last asked for. Any other is read from its start

log = logging.getLogger(__name__)


class Chats:
    def __init__(self, server: HttpServer) -> None:
        self.server = server
        self._reader = lru_cache(MAX_OUTLINES)(partial(OutlineReader, server.home))
        self._waiting: Counter[str] = Counter()  # requests, by the session whose turn they await
        self._settling: dict[asyncio.Task[None], str] = {}  # each with its chat's id

    def outline(self, chat: Chat, session: str) -> Outline:
        """It blocks. Without a chat id there is no next message, so nothing is kept."""
        reader = self._reader(session) if chat.id else OutlineReader(self.server.home, session)
        return reader.read()

    def has_receipt(self, session: str, key: str) -> bool:
        """It blocks."""
        try:
            return self._receipt(session).read_bytes() == key.encode()
        except OSError:
            return False

    def is_awaited(self, session: str) -> bool:
        return session in self._waiting

    async def settled(self, chat: Chat) -> None:
        """A request may come right behind the last answer or Stop, and must find its receipt."""
        if tasks := [task for task, id in self._settling.items() if id == chat.id]:
            await asyncio.wait(tasks)

    @contextmanager
    def delivery(self, chat: Chat, turn: Turn, connection: Connection) -> Iterator["Delivery"]:
        """Around a request's wait for its turn. A connection that this worker drops stops nothing."""
        delivery = Delivery(self, chat, turn)
        self._waiting[turn.session] += 1
        try:
            yield delivery
        finally:
            self._waiting -= Counter([turn.session])
            pressed_stop = chat.stops_by_leaving and connection.was_closed_by_client and not delivery.is_confirmed
            if pressed_stop and turn.key.startswith(UNKEYED) and not self.is_awaited(turn.session):
                self.settle(chat, self._stop(turn))

    def settle(self, chat: Chat, work: Coroutine[Any, Any, None]) -> None:
        """In a task of its own, since a request's is cancelled when its client leaves."""
        task = asyncio.create_task(work)
        self._settling[task] = chat.id
        task.add_done_callback(self._settling.pop)

    async def write_receipt(self, turn: Turn) -> None:
        try:
            await asyncio.to_thread(self._receipt(turn.session).write_text, turn.key)
        except FileNotFoundError:
            pass  # the session has been deleted
        except OSError as error:
            words = "Could not note that an answer was delivered, so Regenerate may repeat it: %s."
            log.warning(words, error.strerror, extra={"session": turn.session})

    async def _stop(self, turn: Turn) -> None:
        await self.write_receipt(turn)
        try:
            await self.server.ask(CancelTurn(turn.session, turn_key=turn.key), Ok)
        except PerdureError as error:
            words = "Could not stop the turn that its client left, so the chat's next message will. %s"
            log.warning(words, error.problem.message, extra={"session": turn.session})

    def _receipt(self, session: str) -> Path:
        return self.server.home.session(session) / "delivered"


class Delivery:
    """One turn's answer on its way to one request."""

    def __init__(self, chats: Chats, chat: Chat, turn: Turn) -> None:
        self._chats = chats
        self.chat = chat
        self.turn = turn
        self.is_confirmed = False

    async def prepare(self) -> None:
        """Once the turn has ended. Its records are read now, so the next message does not wait for a long turn's."""
        if self.chat.id:
            with suppress(PerdureError, OSError):  # the next message will say so
                await asyncio.to_thread(self._chats.outline, self.chat, self.turn.session)

    async def confirm(self) -> None:
        """Once the last byte has been sent."""
        self.is_confirmed = True
        if self.chat.id and self.turn.key.startswith(UNKEYED):
            self._chats.settle(self.chat, self._chats.write_receipt(self.turn))
            await self._chats.settled(self.chat)


CHATS = web.AppKey("chats", Chats)
