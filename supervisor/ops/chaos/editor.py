"""A client on a real `perdure acp` relay, in any of its three dialects. It keeps one connection throughout."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

from .clients import STUCK_S, Watcher
from .evidence import Seen, Trouble

Json = dict[str, Any]

_HELLOS: dict[str, Json] = {
    "acp v1": {"protocolVersion": 1, "clientCapabilities": {}},
    "acp v2": {"protocolVersion": 2, "info": {"name": "perdure-chaos", "version": "1"}},
    "acp buzz": {"protocolVersion": 2, "clientCapabilities": {}},
}
_INVALID_PARAMS = -32602


class Editor(Watcher):
    _seen: Seen | None = None  # the turn that is running
    _run = _message = ""  # the ids of that turn, and of the message that is streaming

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        self._ids = count(1)
        self._answers: dict[int, Json] = {}
        self._heard = asyncio.Condition()
        async with self._folder.command("acp") as self._relay:
            self._reader = asyncio.create_task(self._read())
            try:
                async with asyncio.timeout(STUCK_S):
                    await self._call("initialize", _HELLOS[self.kind])
                    opened = await self._call("session/new", {"cwd": str(self._folder.workspace), "mcpServers": []})
                self.session = opened["sessionId"]
                yield
            finally:
                self._reader.cancel()

    async def _prompt(self, seen: Seen) -> None:
        self._seen = seen
        self._message = ""
        answer = await self._ask("session/prompt", {"sessionId": self.session, "prompt": _blocks(seen.prompt)})
        if "error" in answer:
            seen.ending = answer["error"]["message"]
        elif self.kind != "acp v2":
            seen.ending = answer["result"]["stopReason"]
        while not seen.ending:
            await self._next_frame()

    async def _set_approval(self, *, ask: bool) -> None:
        choice = {"configId": "approval", "type": "id", "value": "ask" if ask else "allow"}
        await self._call("session/set_config_option", {"sessionId": self.session, **choice})

    async def _steer(self, words: str) -> bool:
        params = {"sessionId": self.session, "expectedRunId": self._run, "prompt": _blocks(words)}
        answer = await self._ask("_goose/unstable/session/steer", params)
        if "error" in answer and answer["error"]["code"] != _INVALID_PARAMS:
            raise Trouble(f"a steer got {answer['error']}")
        return "result" in answer

    async def _cancel(self, seen: Seen) -> None:
        await self._call("session/cancel", {"sessionId": self.session})

    async def _call(self, method: str, params: Json) -> Any:
        answer = await self._ask(method, params)
        if "error" in answer:
            raise Trouble(f"{method} got {answer['error']}")
        return answer["result"]

    async def _ask(self, method: str, params: Json) -> Json:
        self._send(id=(id := next(self._ids)), method=method, params=params)
        while id not in self._answers:
            await self._next_frame()
        return self._answers[id]

    def _send(self, **frame: object) -> None:
        assert self._relay.stdin
        self._relay.stdin.write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")

    async def _next_frame(self) -> None:
        if self._reader.done():
            self._reader.result()
        async with self._heard:
            await self._heard.wait()

    async def _read(self) -> None:
        assert self._relay.stdout and self._relay.stderr
        try:
            while line := await self._relay.stdout.readline():
                self._take(json.loads(line))
                await self._wake()
            last_words = (await self._relay.stderr.read()).decode(errors="replace")
            raise Trouble(f"the relay closed the connection: {last_words[-1000:]}")
        except ValueError as error:
            raise Trouble(f"the relay wrote what is not protocol: {error}") from error
        finally:
            await self._wake()

    async def _wake(self) -> None:
        async with self._heard:
            self._heard.notify_all()

    def _take(self, frame: Json) -> None:
        if "method" not in frame:
            if self._answers.setdefault(frame["id"], frame) is not frame:
                raise Trouble(f"request {frame['id']} was answered twice")
        elif self._seen and frame["method"] == "session/request_permission":
            verdict = self._verdict(self._seen, int(frame["id"].rstrip("+").partition(":")[2]))
            self._send(id=frame["id"], result={"outcome": {"outcome": "selected", "optionId": verdict}})
        elif self._seen and "update" in frame["params"]:
            self._update(self._seen, frame["params"]["update"])

    def _update(self, seen: Seen, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "messageId": id, "content": {"text": text}}:
                if not id.startswith("notice"):
                    seen.messages.append((seen.messages.pop() if id == self._message else "") + text)
                self._message = id
            case {"toolCallId": id, "status": status}:
                seen.events.append(f"{id} {status if status in ('pending', 'in_progress') else 'over'}")
            case {"accumulatedInputTokens": input, "accumulatedOutputTokens": output}:
                seen.usage.append((input, output))
            case {"_meta": {"goose": {"activeRunId": run}}}:
                seen.events.append("begun" if run else "ended")
                self._run = run or self._run
                self._begun.set()
            case {"state": "idle", "stopReason": reason}:
                seen.ending = update["error"]["message"] if "error" in update else reason
            case _:
                pass


def _blocks(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
