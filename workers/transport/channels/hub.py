"""All channels of the home on the real disk, clock and services: started and stopped as the settings say."""

import asyncio
import time
from contextlib import suppress

from ....protocol.errors import PerdureError
from ....protocol.messages.channels import ChannelHealth, ChannelTried, TryChannel
from ....protocol.settings import Channel
from ....protocol.settings import config as configuration
from ....protocol.settings.channels import find_channel
from ....protocol.settings.redact import worth_masking
from ....protocol.store.disk import LocalDisk
from ....protocol.wire import control
from ...runtime import Worker
from .context import Host
from .decide import messages
from .runner import ChannelRunner
from .services import service_for

LOOK_S = 5.0  # at the other workers
FINISH_S = 1.0  # for the sends that are on their way when the worker is asked to stop


class Hub:
    def __init__(self, worker: Worker, began: float) -> None:
        """`began` is when the worker first had a channel, by the monotonic clock."""
        self._worker = worker
        loop = worker.peer("loop")
        self._host = Host(worker.home, LocalDisk(), loop, lambda: worker.settings, time.time, worker.spawn)
        self._channels: dict[str, ChannelRunner] = {}  # removed ones too, so that a log never has two writers
        self._configs: dict[str, Channel] = {}
        self._apply(began)
        worker.on_settings.append(lambda: self._apply(time.monotonic()))
        worker.spawn(self._watch_workers())

    def survey(self) -> list[ChannelHealth]:
        return [self._channels[name].health(config) for name, config in self._configs.items()]

    async def try_channel(self, request: TryChannel) -> ChannelTried:
        """With a service of its own, so that it reads the token as that is now."""
        config = find_channel(self._worker.settings, request.name)
        return await self._channels[request.name].try_out(config, service_for(config, time.monotonic()), request)

    async def finish_sends(self) -> None:
        """A send that is cut off has to be repeated, and labelled."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FINISH_S):
                for channel in self._channels.values():
                    await channel.sending.acquire()

    def _apply(self, began: float) -> None:
        settings = self._worker.settings
        self._host.secrets.update(worth_masking(configuration.secrets(settings, self._host.home)))
        for name in self._configs.keys() - settings.channels.keys():
            self._channels[name].stop()
        for name, config in settings.channels.items():
            if name not in self._channels:
                self._channels[name] = ChannelRunner(name, self._host)
            if config != self._configs.get(name):
                self._channels[name].start(config, service_for(config, began))
        self._configs = settings.channels

    async def _watch_workers(self) -> None:
        """Only the supervisor knows that one keeps dying, and it has no log that outlasts it."""
        while True:
            if alerted := [self._channels[name] for name, config in self._configs.items() if config.alerts]:
                with suppress(PerdureError):  # the supervisor is frozen, or a channel's log cannot be written
                    status = await asyncio.to_thread(control.ask, self._host.home, control.Inspect())
                    for worker in status.workers if status else ():
                        failing = worker.name, worker.failures, worker.since, worker.last_exit
                        if news := messages.of_worker(*failing, self._host.now()):
                            for channel in alerted:
                                await channel.alert(news)
            await asyncio.sleep(LOOK_S)
