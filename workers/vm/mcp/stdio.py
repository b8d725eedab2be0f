"""The stdio transport. The `mcp` package's own buffers a line of any length and lets a server's children live on."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import types
from mcp.shared.message import SessionMessage

from ....protocol.settings import Server
from .process import GRACE_S, Process
from .results import MAX_MESSAGE_BYTES
from .server_output import ServerOutput

CHUNK_BYTES = 256 * 1024
EDGE_BYTES = 4096  # kept from each end of a line that is too long
RUNAWAY_SILENCE_S = 5.0
UNREADABLE = -32090  # the code of an error that stands in for an answer

Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]

# An answer that is too long or damaged cannot be parsed. Its id is searched for, or its call would hang.
_ID = rb'(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*"?(\d{1,18})"?'
_ID_FIRST = re.compile(rb"\s*\{\s*" + _ID + rb'\s*,(?!\s*"method")')
_ID_LAST = re.compile(_ID + rb'\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$')


class Stdio:
    def __init__(self, settings: Server, folder: Path, output: ServerOutput) -> None:
        self._settings = settings
        self._folder = folder
        self._output = output
        self._process = Process()
        self.trouble = ""  # why the connection broke, where that is known
        self.broken = asyncio.Event()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        to_client, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, from_client = anyio.create_memory_object_stream[SessionMessage]()
        with to_client, incoming, outgoing, from_client:
            async with anyio.create_task_group() as tasks:
                try:
                    await self._process.start(self._settings, self._folder)
                    tasks.start_soon(self._output.drain, self._process.stderr)
                    tasks.start_soon(self._write, from_client)
                    tasks.start_soon(self._read_while_it_lives, to_client)
                    yield incoming, outgoing
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._process.stop()
                    tasks.cancel_scope.cancel()

    async def _write(self, messages: MemoryObjectReceiveStream[SessionMessage]) -> None:
        async for each in messages:
            data = each.message.model_dump(by_alias=True, exclude_unset=True)
            await self._process.write(json.dumps(data).encode() + b"\n")

    async def _read_while_it_lives(self, client: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        async def give_up_after_exit() -> None:
            await self._process.exited.wait()
            tasks.cancel_scope.deadline = anyio.current_time() + 2 * GRACE_S  # its child may hold the pipe open

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(give_up_after_exit)
            await self._read(client)
            await self._process.wait(GRACE_S)
            tasks.cancel_scope.cancel()
        self.trouble = self.trouble or self._process.ending or "it closed its output"
        self.broken.set()
        client.close()

    async def _read(self, client: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
        while line := await self._line():
            message = await asyncio.to_thread(_parse, line) if len(line) > CHUNK_BYTES else _parse(line)
            if message is None:
                self._output.add_line(line)
                await asyncio.sleep(0)
            else:
                with suppress(anyio.BrokenResourceError):
                    await client.send(SessionMessage(message))

    async def _line(self) -> bytes:
        """The next line, or nothing at the end. One that is too long loses its middle, which makes it unreadable."""
        line = bytearray()
        while len(line) <= MAX_MESSAGE_BYTES:
            piece = await self._piece()
            line += piece
            if not piece or piece.endswith(b"\n"):
                return bytes(line)
        head = bytes(line[:EDGE_BYTES])
        tail = bytes(line[-EDGE_BYTES:])
        del line
        with suppress(TimeoutError):
            while piece := await asyncio.wait_for(self._piece(), RUNAWAY_SILENCE_S):
                tail = (tail + piece)[-EDGE_BYTES:]
                if piece.endswith(b"\n"):
                    return b"%s\n[... over %d bytes left out ...]\n%s" % (
                        head,
                        MAX_MESSAGE_BYTES - 2 * EDGE_BYTES,
                        tail,
                    )
        self.trouble = f"it wrote over {MAX_MESSAGE_BYTES} bytes and never ended the line"
        return b""

    async def _piece(self) -> bytes:
        try:
            return await self._process.stdout.readuntil(b"\n")
        except asyncio.LimitOverrunError as overrun:
            return await self._process.stdout.readexactly(overrun.consumed)
        except asyncio.IncompleteReadError as end:
            return end.partial


def _parse(line: bytes) -> types.JSONRPCMessage | None:
    """A line's message, even behind a stray byte or a banner. An answer that cannot be read becomes an error."""
    for start in dict.fromkeys((line.find(b"{"), line.rfind(b'{"jsonrpc"'))):
        if start >= 0:
            with suppress(ValueError, RecursionError):
                value: Any = json.loads(line[start:].decode("utf-8", "replace"))
                return types.jsonrpc_message_adapter.validate_python(value, by_name=False)
    if b'"jsonrpc"' in line and (found := _ID_FIRST.match(line) or _ID_LAST.search(line[-EDGE_BYTES:])):
        error = types.ErrorData(code=UNREADABLE, message=line.decode("utf-8", "replace"))
        return types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error)
    return None
