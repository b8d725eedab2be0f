"""An OpenAI-compatible server on loopback that plays the script, and keeps a ledger of every request."""

import asyncio
import json
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from hashlib import blake2b
from random import Random
from typing import Any

from aiohttp import web

from .evidence import Served
from .script import Answer, Script, Site, is_nudge, last_results, may_wait, undo_notes

WINDOW = 3000  # tokens: small, so that sessions are compacted every few turns
# Runs use this table of [models]. Each is a new session, whose prompt has every fact that was remembered so far.
FOR_RUNS, RUN_WINDOW = "runs", 30_000
PIECES, PIECE_S = 4, 0.03  # a reply takes long enough for a kill to land inside it
MAX_RETRIES = 1  # the trial's `limits.max_retries`: few, so that an outage soon outlasts them
OUTAGES = 0.04  # the share of rounds that get a 503 more often than that
REFUSED = 0.01  # the share of other requests that get one
EMPTY = 0.03  # and of those that get an empty reply, unless the last one did
NAME = "scripted"
QUIRKY = "c1"  # the conversation whose requests are refused until they are amended


class Model:
    def __init__(self, seed: int, ledger: list[Served]) -> None:
        self.url = ""
        self.flowing = asyncio.Event()  # while it is clear, answers wait
        self.flowing.set()
        self.finished = 0
        self._seed = seed
        self._script: Script
        self._ledger = ledger
        self._refusals: Counter[str] = Counter()  # by round, or by the digest of a summary's request

    @asynccontextmanager
    async def serving(self, site: Site) -> AsyncIterator[None]:
        self._script = Script(self._seed, site)
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_get("/v1/models", self._list)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            await web.SockSite(runner, listener).start()
            try:
                yield
            finally:
                await runner.cleanup()

    async def _list(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": NAME}]})

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            body = await request.read()
        except (ConnectionError, web.RequestPayloadError):
            return web.Response(status=400)  # its sender died half way
        serial = len(self._ledger)
        asked = json.loads(body)
        chance = Random(f"{self._seed} served {serial}")
        answer = self._script.answer(asked, serial)
        usage = len(body) // 4, chance.randint(10, 99)
        served = Served(answer.conversation, answer.place, blake2b(body).hexdigest(), time.time(), usage, answer.steers)
        served.nudged = is_nudge(asked["messages"][-1])
        served.results = last_results(asked["messages"])
        served.undo_notes = undo_notes(asked["messages"])
        self._ledger.append(served)
        if "stream_options" in asked and answer.conversation == QUIRKY:
            served.refused = True
            served.place = None  # so its retry may differ
            return web.json_response({"error": {"message": "Unrecognized argument: stream_options"}}, status=400)
        if answer.place and not served.nudged and chance.random() < EMPTY:
            answer = answer._replace(text="", calls=[])
        if self.flowing.is_set() and self._refuses(answer, served.digest, chance):
            served.refused = True
            return web.json_response({"error": {"message": "Busy."}}, status=503, headers={"Retry-After": "0"})
        await self.flowing.wait()
        with suppress(ConnectionError):
            await response.prepare(request)
            for piece in _pieces(answer.text):
                await response.write(_event({"choices": [{"index": 0, "delta": {"content": piece}}]}))
                await asyncio.sleep(PIECE_S)
            await response.write_eof(_ending(answer, usage))
            served.finished = True
            self.finished += 1
        return response

    def _refuses(self, answer: Answer, digest: str, chance: Random) -> bool:
        round = f"{answer.conversation} {answer.place or digest}"
        if may_wait(answer) and Random(f"{self._seed} outage {round}").random() < OUTAGES:
            refuses = self._refusals[round] <= MAX_RETRIES
        else:
            refuses = self._refusals[round] < MAX_RETRIES and chance.random() < REFUSED
        if refuses:
            self._refusals[round] += 1
        return refuses


def _pieces(text: str) -> Iterator[str]:
    size = -(-len(text) // PIECES) or 1
    return (text[start : start + size] for start in range(0, len(text), size))


def _ending(answer: Answer, usage: tuple[int, int]) -> bytes:
    """Call ids repeat from reply to reply, as those of some real models do."""
    calls = [
        {"index": index, "id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(answer.calls)
    ]
    delta, reason = ({"tool_calls": calls}, "tool_calls") if calls else ({}, "stop")
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    last = _event({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})
    return last + _event({"choices": [], "usage": counts}) + b"data: [DONE]\n\n"


def _event(chunk: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(chunk)}\n\n".encode()
