"""What the transport worker serves."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..runtime import Worker
from ..server import Handlers


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    yield {}
