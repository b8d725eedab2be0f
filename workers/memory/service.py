"""The memory worker's requests."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ...protocol.frames import Ok
from ...protocol.messages.memory import SessionUpdated
from ..runtime import Worker
from ..server import Caller, Handlers


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    async def updated(message: SessionUpdated, caller: Caller) -> Ok:
        return Ok()

    yield {SessionUpdated: updated}
