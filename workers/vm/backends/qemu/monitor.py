"""The few things that are asked of QEMU itself, over QMP."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from .....protocol.errors import PerdureError
from .....protocol.paths import new_key, socket_address
from ...interface import Lost

ANSWER_S = 600.0  # saving or loading gigabytes of memory is one command
TAG = "perdure"  # of the one snapshot inside a saved disk


class Monitor:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def execute(self, command: str, **arguments: Any) -> Any:
        request = {"execute": command, "arguments": arguments, "id": new_key()}
        self._writer.write(json.dumps(request).encode() + b"\n")
        try:
            async with asyncio.timeout(ANSWER_S):
                while (answer := json.loads(await self._reader.readline())).get("id") != request["id"]:
                    pass  # the greeting, an event, or an answer to an earlier vm worker
        except (OSError, ValueError) as error:
            raise Lost("died") from error
        if "error" in answer:
            raise _refusal(command, answer["error"]["desc"])
        return answer["return"]

    async def save(self) -> None:
        """Pause, and write memory and devices into the disk. The disk's file is then at rest until `resume`."""
        await self.execute("stop")
        if said := await self._human(f"savevm {TAG}"):  # its refusals arrive as successes with a text
            raise _refusal("save the VM", said)

    async def resume(self) -> None:
        """The disk's own snapshot is dropped, so that the next one has its space."""
        await self._human(f"delvm {TAG}")
        await self.execute("cont")

    async def _human(self, line: str) -> str:
        return str(await self.execute("human-monitor-command", **{"command-line": line})).strip()


@asynccontextmanager
async def monitor(path: Path) -> AsyncIterator[Monitor]:
    """QEMU answers only once it has loaded its snapshot."""
    try:
        reader, writer = await asyncio.open_unix_connection(socket_address(path))
    except OSError as error:
        raise Lost("died") from error
    try:
        await (opened := Monitor(reader, writer)).execute("qmp_capabilities")
        yield opened
    finally:
        writer.close()


def _refusal(what: str, why: str) -> PerdureError:
    return PerdureError("machine_failed", f"QEMU could not {what}: {why}", "Check that the disk has free space.")
