"""The sign of work in progress: a chat is shown "typing" for as long as its session's turn runs and does not wait."""

import asyncio
from contextlib import suppress

from ....protocol.errors import PerdureError
from ....protocol.messages.loop import Describe, SessionInfo
from .context import Context
from .interface import ChatService, Service

RENEW_S = 4.0  # Telegram shows it for five
MAX_CHATS = 64  # at once


class Activity:
    def __init__(self, context: Context[Service]) -> None:
        self._context = context
        self._shown: dict[tuple[str, str], tuple[asyncio.Task[None], asyncio.Event]] = {}

    def look(self, session: str, chat: str) -> None:
        """The session may have begun or stopped working. A report's chat, which has no name, is shown nothing."""
        service = self._context.service
        if (session, chat) in self._shown:
            self._shown[session, chat][1].set()
        elif session and chat and isinstance(service, ChatService) and len(self._shown) < MAX_CHATS:
            changed = asyncio.Event()
            self._shown[session, chat] = self._context.host.spawn(self._show(service, session, chat, changed)), changed

    def stop(self) -> None:
        for task, _ in self._shown.values():
            task.cancel()

    async def _show(self, service: ChatService, session: str, chat: str, changed: asyncio.Event) -> None:
        is_shown = False
        with suppress(PerdureError):  # it is only a sign
            while True:
                changed.clear()
                info = await self._context.host.loop.call(Describe(session), SessionInfo)
                is_working = bool(info.run and not info.waiting and not info.question)
                if is_working or is_shown:
                    await service.show_typing(chat, is_shown := is_working)
                if not (is_working or changed.is_set()):
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(RENEW_S):
                        await changed.wait()
        del self._shown[session, chat]
