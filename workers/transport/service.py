"""What the transport worker serves: ACP for the relays, and HTTP if a port is set."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..runtime import Worker
from ..server import Handlers
from .acp.agent import Agent
from .http import serve_http


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    async with serve_http(worker) as web:
        yield {**Agent(worker).handlers(), **web}
