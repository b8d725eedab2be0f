"""A server that sends exactly the bytes it is given, and one attempt against it, all on the test's own event loop."""

import asyncio
import functools
import json
from contextlib import asynccontextmanager
from copy import deepcopy
from dataclasses import dataclass, field

from perdure.protocol import settings
from perdure.workers.loop.model.interface import ModelError, UserMessage
from perdure.workers.loop.model.providers import Providers
from perdure.workers.loop.model.providers.anthropic import MessageDraft
from perdure.workers.loop.model.providers.openai import ChatDraft
from perdure.workers.loop.model.providers.responses import ResponseDraft

DONE = "[DONE]"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"  # ends when it closes
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
_STREAMED = ("arguments", "content", "summary", "encrypted_content")
DRAFTS = {"openai": ChatDraft, "anthropic": MessageDraft, "responses": ResponseDraft}


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def sse(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def usage(**counters):
    return {"choices": [], "usage": counters}


def http(status, body=b"", **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\n{lines}Content-Length: {len(data)}\r\n\r\n".encode() + data


def ok(text="ok", **headers):
    counted = usage(prompt_tokens=10, completion_tokens=5, total_tokens=15)
    return http(200, sse(delta(content=text), delta("stop"), counted, DONE), **headers)


def message_events(*blocks, stop="end_turn", input_tokens=10):
    """Anthropic's events for these blocks, each in two pieces."""
    yield {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": input_tokens}}}
    for index, block in enumerate(blocks):
        start, deltas = block, []
        if block["type"] == "tool_use":
            start, text = block | {"input": {}}, json.dumps(block["input"])
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in (text[:3], text[3:])]
        elif (word := block["type"]) in ("text", "thinking"):
            start = {"type": word, word: ""}
            deltas = [{"type": f"{word}_delta", word: part} for part in (block[word][:3], block[word][3:])]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if word == "thinking" else []
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": piece} for piece in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def response_events(*items, status="completed", **fields):
    """The Responses API's events for these items, each streamed in two pieces."""
    yield {"type": "response.created", "response": {"status": "in_progress", "output": []}}
    for index, item in enumerate(items):
        begun = {key: type(value)() if key in _STREAMED else value for key, value in item.items()}
        yield {"type": "response.output_item.added", "output_index": index, "item": begun}
        kind = {"message": "output_text", "reasoning": "reasoning_summary_text"}.get(item["type"])
        text = item.get("arguments") or "".join(part["text"] for part in item.get("summary", item.get("content", ())))
        for piece in (text[:3], text[3:]):
            place = {"output_index": index, "item_id": item["id"]}
            yield {"type": f"response.{kind or 'function_call_arguments'}.delta", **place, "delta": piece}
        yield {"type": "response.output_item.done", "output_index": index, "item": deepcopy(item)}
    counts = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    response = {"status": status, "output": deepcopy(list(items)), "usage": counts, **fields}
    yield {"type": f"response.{status}", "response": response}


def reasoning_item(text="", id="rs_1", sealed="sealed"):
    summary = [{"type": "summary_text", "text": text}] if text else []
    return {"type": "reasoning", "id": id, "summary": summary} | ({"encrypted_content": sealed} if sealed else {})


def message_item(text, id="msg_1", **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content, **fields}


def call_item(name, arguments, id="1"):
    fields = {"name": name, "arguments": json.dumps(arguments)}
    return {"type": "function_call", "id": f"fc_{id}", "call_id": f"call_{id}", **fields}


@dataclass
class Ear:
    pieces: dict = field(default_factory=lambda: {"text": [], "thought": []})
    usages: list = field(default_factory=list)

    def said(self, lane, text):
        self.pieces[lane].append(text)

    def counted(self, usage):
        self.usages.append(usage)


def read(*chunks, provider="openai", ear=None, origin="here"):
    """What these bytes of a 200 answer come to: a completion or an error."""
    draft = DRAFTS[provider](origin, ear or Ear(), lambda usage: None)
    try:
        for data in chunks:
            draft.feed(data)
        draft.end()
        return draft.completion()
    except ModelError as error:
        return error


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    raw: bytes
    connection: int
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @property
    def json(self):
        return json.loads(self.raw)


class Peer:
    """`answer` is bytes, or a function of the request giving bytes, or a coroutine that writes and hangs up."""

    def __init__(self, answer):
        self.answer, self.requests, self.tasks = answer, [], []

    async def serve(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        connection = len(self.tasks)
        try:
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                raw = await reader.readexactly(int(headers.get("content-length", 0)))
                self.requests.append(request := Request(*first.split()[:2], headers, raw, connection, reader, writer))
                answer = self.answer(request) if callable(self.answer) else self.answer
                if not isinstance(answer, bytes):
                    return await answer
                writer.write(answer)
                if not answer or answer.startswith(STREAM):
                    return None
        except (OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            return None
        finally:
            writer.close()


@asynccontextmanager
async def serving(answer, *, socket=None, tls=None):
    peer = Peer(answer)
    if socket:
        server = await asyncio.start_unix_server(peer.serve, socket)
    else:
        server = await asyncio.start_server(peer.serve, "127.0.0.1", 0, ssl=tls, backlog=1024)
        peer.port = server.sockets[0].getsockname()[1]
        peer.url = f"{'https' if tls else 'http'}://127.0.0.1:{peer.port}/v1"
    try:
        yield peer
    finally:
        server.close()
        for task in peer.tasks:
            task.cancel()
        await asyncio.gather(*peer.tasks, return_exceptions=True)


def settings_for(url, provider="openai", **fields):
    """`provider` may also be "responses", so that it names any of the three formats."""
    format = {"provider": "openai", "api": provider} if provider == "responses" else {"provider": provider}
    return settings.Model(**{"base_url": url, "name": "m"} | format | fields)


def configured(url, environ=None, **fields):
    """A model to encode with."""
    return Providers(environ or {}).get(settings_for(url, **fields))


@asynccontextmanager
async def model_at(url, environ=None, **fields):
    providers = Providers(environ or {})
    try:
        yield providers.get(settings_for(url, **fields))
    finally:
        await providers.close()


async def attempt(model, ear=None, messages=None, tools=(), quirks=()):
    parts = [model.encode(message) for message in messages or [UserMessage("hi")]]
    try:
        return await model.send(model.body("You are brief.", tools, parts), ear or Ear(), quirks)
    except ModelError as error:
        return error


async def once(answer, ear=None, **fields):
    async with serving(answer) as peer, model_at(peer.url, **fields) as model:
        return await attempt(model, ear)
