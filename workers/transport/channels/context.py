"""What the tasks of one channel share, and how each of them outlasts a service that fails."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, TypeVar

from ....protocol.channels import records as r
from ....protocol.channels.state import ChannelState
from ....protocol.errors import PerdureError
from ....protocol.messages.channels import News
from ....protocol.paths import Home
from ....protocol.settings import Channel, Settings
from ....protocol.store.disk import Disk
from ....protocol.wire.peer import Peer
from ...open_log import OpenLog
from .decide import messages
from .interface import Service, ServiceError

FIRST_DELAY_S = 0.5
MAX_DELAY_S = 15.0  # between two tries, unless the service names a time

S = TypeVar("S", bound=Service, covariant=True)
OpenChannel = OpenLog[ChannelState, r.AnyRecord]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Host:
    """All that channels know of the outside, apart from their services. A simulation passes in its own."""

    home: Home
    disk: Disk
    loop: Peer
    settings: Callable[[], Settings]
    now: Callable[[], float]  # the time of day
    spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"]
    secrets: set[str] = field(default_factory=set)


class Troubles:
    """What is wrong with a channel now, by the task or the chat that has it. The process log hears of each change."""

    def __init__(self, channel: str) -> None:
        self.reasons: dict[str, str] = {}
        self._channel = channel

    def note(self, where: str, error: PerdureError) -> None:
        reason = f"{error.problem.message} {error.problem.hint}".strip()
        if reason not in self.reasons.values():
            log.warning("channel %s: %s", self._channel, reason)
        self.reasons[where] = reason

    def clear(self, where: str) -> None:
        if self.reasons.pop(where, None) and not self.reasons:
            log.info("channel %s works again", self._channel)


@dataclass(frozen=True)
class Context(Generic[S]):
    name: str
    config: Channel
    service: S
    host: Host
    log: OpenChannel
    troubles: Troubles

    @property
    def state(self) -> ChannelState:
        return self.log.state

    def post(self, news: News) -> None:
        """Unless it has been."""
        operator = messages.Operator(self.host.settings().http, self.host.home.profile)
        self.log.extend(messages.posts(self.state, news, self.service.traits, operator, self.host.now()))

    async def keep(self, where: str, step: Callable[[], Awaitable[None]]) -> NoReturn:
        """Take the step again and again, more slowly while it fails. Raises only if the log cannot be written."""
        delay_s = FIRST_DELAY_S
        while True:
            try:
                await step()
            except PerdureError as error:
                if self.log.problem:
                    raise
                self.troubles.note(where, error)
                await asyncio.sleep(max(delay_s, error.wait_s if isinstance(error, ServiceError) else 0))
                delay_s = min(2 * delay_s, MAX_DELAY_S)
            else:
                self.troubles.clear(where)
                delay_s = FIRST_DELAY_S
