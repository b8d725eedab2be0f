"""A stand-in for Telegram's Bot API on loopback, with one group chat. It keeps all that the bot sends there.

As in the real one, an update is given until an offset confirms it, and a send has no key.
"""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from random import Random
from typing import Any

from aiohttp import web

from .evidence import Arrival, Chat
from .script import BOT_TOKEN, GROUP, Member

SEND_S = 0.05  # between the arrival of a send and its response: long enough for a kill to land there
DROPPED, BAD_GATEWAY = 0.04, 0.02  # the shares of sends that arrive, and get no response or a gateway's error
THROTTLED = 0.02  # and of those that are refused with a request to wait

Json = dict[str, Any]


class Telegram:
    def __init__(self, chat: Chat, seed: int) -> None:
        self.url = ""
        self.unconfirmed: list[Json] = []
        self._chat = chat
        self._random = Random(f"{seed} telegram")
        self._updates = count(1)
        self._messages = count(1)
        self._texts: dict[int, str] = {}  # of the bot's messages, as they stand
        self._updated = asyncio.Event()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_post(f"/bot{BOT_TOKEN}/{{method}}", self._call)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            await web.SockSite(runner, listener).start()
            try:
                yield
            finally:
                await runner.cleanup()

    def write(self, user: Member, text: str) -> None:
        self._add({"message": {**_message(next(self._messages)), "from": user._asdict(), "text": text}})

    def press(self, user: Member, question: Arrival, button: str) -> None:
        press = {"id": str(next(self._messages)), "from": user._asdict(), "data": question.buttons[button]}
        self._add({"callback_query": {**press, "message": _message(question.message)}})

    def _add(self, update: Json) -> None:
        self.unconfirmed.append({"update_id": next(self._updates), **update})
        self._updated.set()
        self._updated.clear()

    async def _call(self, request: web.Request) -> web.Response:
        try:
            asked = await request.json()
        except (ConnectionError, web.RequestPayloadError):
            return web.Response(status=400)  # its sender died half way
        match request.match_info["method"]:
            case "getMe":
                return _ok({"id": int(BOT_TOKEN.partition(":")[0]), "username": "chaos_bot"})
            case "getUpdates":
                return _ok(await self._poll(asked.get("offset", 0), asked["timeout"]))
            case "sendMessage" | "editMessageText":
                return await self._send(request, asked)
            case _:
                return _ok(True)

    async def _poll(self, offset: int, wait_s: float) -> list[Json]:
        self.unconfirmed = [update for update in self.unconfirmed if update["update_id"] >= offset]
        if not self.unconfirmed:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._updated.wait(), wait_s)
        return self.unconfirmed

    async def _send(self, request: web.Request, asked: Json) -> web.Response:
        text, edited = asked["text"], asked.get("message_id")
        if asked["chat_id"] != GROUP:
            return _error(400, "Bad Request: chat not found")
        if self._random.random() < THROTTLED:
            return _error(429, "Too Many Requests", retry_after=1)
        if self._texts.get(edited or 0) == text:
            return _error(400, "Bad Request: message is not modified")
        id = edited or next(self._messages)
        rows = asked.get("reply_markup", {}).get("inline_keyboard", [])
        buttons = {button["text"].lower(): button["callback_data"] for row in rows for button in row}
        self._chat.arrivals.append(Arrival(id, text, buttons, self._texts.get(id, "")))
        self._texts[id] = text
        await asyncio.sleep(SEND_S)
        draw = self._random.random()
        if draw < BAD_GATEWAY:
            return _error(502, f"No answer for {request.path}")  # which has the token, and must reach no log
        if draw < BAD_GATEWAY + DROPPED and request.transport:
            request.transport.abort()
        return _ok(_message(id))


def _message(id: int) -> Json:
    return {"message_id": id, "chat": {"id": GROUP}, "date": int(time.time())}


def _ok(result: object) -> web.Response:
    return web.json_response({"ok": True, "result": result})


def _error(status: int, description: str, **parameters: int) -> web.Response:
    return web.json_response({"ok": False, "description": description, "parameters": parameters}, status=status)
