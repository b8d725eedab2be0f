"""`perdure.channels`."""

import builtins

from ..messages.channels import ChannelHealth, ChannelSurvey, ChannelTried, SurveyChannels, TryChannel
from ..paths import new_key
from ..settings.channels import find_channel
from ..views.channels import read_health
from .api import AsyncPerdure
from .arguments import check_types
from .sync import blocking


class AsyncChannels:
    def __init__(self, perdure: AsyncPerdure) -> None:
        self._perdure = perdure

    async def list(self) -> builtins.list[ChannelHealth]:
        """By name, with the state and the backlog of each. It starts no stack; without one, each is "stopped"."""
        perdure = self._perdure
        status = await perdure.status()
        if status and any(worker.name == "transport" and worker.state == "running" for worker in status.workers):
            return (await perdure.request(SurveyChannels(), ChannelSurvey, "transport")).channels
        return await perdure._wire.run_blocking(lambda: read_health(perdure.home, perdure.stack.settings))

    async def test(self, name: str, *, send: bool = True) -> ChannelTried:
        """Log in, and send a message to its chat for reports. If that fails, the error says why."""
        check_types(str, name=name)
        perdure = self._perdure
        if await perdure.status() is None:  # which also has a running stack read config.toml again
            await perdure._wire.run_blocking(perdure.stack.reread_settings)
            find_channel(perdure.stack.settings, name)
        return await perdure.request(TryChannel(name, new_key(), send), ChannelTried, "transport")


class Channels:
    def __init__(self, inner: AsyncChannels) -> None:
        self._inner = inner

    list = blocking(AsyncChannels.list)
    test = blocking(AsyncChannels.test)
