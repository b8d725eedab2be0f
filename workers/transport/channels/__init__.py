"""Channels: chats in which a person is told of work and answers, and services that are only told.

Each channel has a log of its own, and three tasks that share it:

    service ──▶ inbox.py      logs a message as `heard`, and has the loop carry it out under the message's key
    loop    ──▶ collector.py  logs what the sessions have to tell as `posted`
    service ◀── sender.py     sends what was posted, a part at a time, and logs each try and its outcome

Whoever gives something is told that it has arrived only after the sync, and gives it again otherwise. So each of the
three can be killed at any point, and a service that is down holds up nothing but its own messages.

Only this file is imported by a stack that has no channel.
"""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from ....protocol.messages.channels import ChannelSurvey, ChannelTried, SurveyChannels, TryChannel
from ....protocol.settings.channels import find_channel
from ...runtime import Worker
from ...server import Caller, Handlers

if TYPE_CHECKING:
    from .hub import Hub


@asynccontextmanager
async def serve_channels(worker: Worker) -> AsyncIterator[Handlers]:
    loading: asyncio.Task[Hub] | None = None

    async def load(began: float) -> "Hub":
        module = await asyncio.to_thread(importlib.import_module, f"{__package__}.hub")
        hub: Hub = module.Hub(worker, began)
        return hub

    def load_if_needed() -> None:
        nonlocal loading
        if worker.settings.channels and loading is None:
            loading = worker.spawn(load(time.monotonic()))

    async def survey(request: SurveyChannels, caller: Caller) -> ChannelSurvey:
        from ....protocol.views.channels import missing

        found = (await asyncio.shield(loading)).survey() if loading else []
        found += await asyncio.to_thread(missing, worker.home, worker.settings)
        return ChannelSurvey(sorted(found, key=lambda one: one.name))

    async def try_channel(request: TryChannel, caller: Caller) -> ChannelTried:
        find_channel(worker.settings, request.name)
        assert loading
        return await (await asyncio.shield(loading)).try_channel(request)

    load_if_needed()
    worker.on_settings.append(load_if_needed)
    yield {SurveyChannels: survey, TryChannel: try_channel}
    if loading and loading.done():
        await loading.result().finish_sends()
