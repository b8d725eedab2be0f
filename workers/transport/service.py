"""What the transport worker serves: ACP for the relays, HTTP if a port is set, and any channels."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ..runtime import Worker
from ..server import Handlers
from .acp.agent import Agent
from .channels import serve_channels
from .http import serve_http


@asynccontextmanager
async def serve(worker: Worker) -> AsyncIterator[Handlers]:
    async with serve_http(worker) as web, serve_channels(worker) as channels:
        yield {**Agent(worker).handlers(), **web, **channels}
