"""One channel: opens its log, runs its tasks, and does both again after the disk has failed or its settings changed."""

import asyncio
import logging
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from ....protocol.channels import records as r
from ....protocol.channels.state import after_restore
from ....protocol.errors import PerdureError, storage_error
from ....protocol.messages.channels import ChannelHealth, ChannelTried, News, TryChannel
from ....protocol.settings import Channel
from ....protocol.settings.channels import check_reachable
from ....protocol.store import untold
from ....protocol.store.channel_log import ChannelLog
from ....protocol.views import channels as views
from ...open_log import OpenLog
from .activity import Activity
from .collector import Collector
from .context import Context, Host, OpenChannel, Troubles
from .inbox import Inbox
from .interface import ChatService, Sending, Service
from .sender import Sender

REOPEN_S = 2.0
KEPT_SEGMENTS = 3  # of its log

log = logging.getLogger(__name__)


class ChannelRunner:
    def __init__(self, name: str, host: Host) -> None:
        self.name = name
        self.sending = asyncio.Lock()  # held from a try to the sync of its outcome
        self._host = host
        self._log: OpenChannel | None = None
        self._opening: asyncio.Future[OpenChannel] | None = None
        self._context: Context[Service] | None = None
        self._inbox: Inbox | None = None
        self._troubles = Troubles(name)
        self._running: asyncio.Task[None] | None = None
        self._one_run = asyncio.Lock()  # the tasks under the old settings end before the new ones begin

    def start(self, config: Channel, service: Service) -> None:
        self.stop()
        self._running = self._host.spawn(self._run(config, service))

    def stop(self) -> None:
        if self._running:
            self._running.cancel()
        self._context = self._inbox = None
        self._troubles = Troubles(self.name)

    def health(self, config: Channel) -> ChannelHealth:
        """Until the log is open, its figures are read from the disk."""
        context = self._context
        if context:
            marks = len(untold.marks(self._host.home, self.name, self._host.disk))
            found = replace(views.health(self.name, config, context.state, marks), account=context.service.account)
        else:
            found = views.read_one(self._host.home, self.name, config)
        if reasons := list(dict.fromkeys(self._troubles.reasons.values())):
            return replace(found, state="failing", reason=" ".join(reasons[:3]))
        is_up = context and (self._inbox is None or self._inbox.has_listened)
        return replace(found, state="up" if is_up else "starting")

    async def alert(self, news: News) -> None:
        if context := self._context:
            context.post(news)
            await context.log.synced()

    async def try_out(self, config: Channel, service: Service, request: TryChannel) -> ChannelTried:
        """The message passes the backlog, and is not kept if it fails: whoever asked is waiting for the reason."""
        try:
            await service.connect()
            if request.send:
                check_reachable(self._host.settings(), [self.name])
                text = f"This is a test of the channel {self.name}. Perdure can reach you here."
                await service.send(Sending(config.to, request.key, [r.Block(text)]))
        finally:
            await service.close()
        return ChannelTried(service.account, config.to if request.send else "")

    async def _run(self, config: Channel, service: Service) -> None:
        async with self._one_run:
            try:
                while True:
                    try:
                        context = Context(self.name, config, service, self._host, await self._open(), self._troubles)
                        self._troubles.clear("log")
                        await self._serve(context)
                    except PerdureError as error:
                        self._troubles.note("log", error)
                        await asyncio.sleep(REOPEN_S)
            finally:
                await service.close()

    async def _serve(self, context: Context[Service]) -> None:
        """Until the log fails."""
        activity = Activity(context)
        work = [Collector(context, activity).run(), Sender(context, self.sending).run(), _prune(context.log)]
        if isinstance(context.service, ChatService):
            self._inbox = Inbox(cast(Context[ChatService], context), activity)
            work.append(self._inbox.run())
        self._context = context
        tasks = [asyncio.create_task(one) for one in work]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._context = None
            activity.stop()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _open(self) -> OpenChannel:
        """A thread cannot be stopped, so an opening that was begun under the old settings is waited for."""
        if self._log is None or self._log.is_outdated:
            self._opening = self._opening or asyncio.ensure_future(self._open_anew())
            try:
                self._log = await asyncio.shield(self._opening)
            finally:
                if self._opening.done():
                    self._opening = None
        self._log.extend(after_restore(self._log.state, self._log.restore))
        await self._log.synced()
        return self._log

    async def _open_anew(self) -> OpenChannel:
        host = self._host

        def take_over() -> OpenChannel:
            return OpenLog(ChannelLog(host.home, self.name, host.disk), host.now, host.secrets, self._logged)

        if self._log:
            await self._log.abandon()
        try:
            return await asyncio.to_thread(take_over)
        except OSError as error:
            raise storage_error(f"open the log of channel {self.name!r}", error) from error

    def _logged(self, record: r.AnyRecord) -> None:
        match record:
            case r.Ignored():
                log.warning("channel %s ignores %s, who is not in `allow`", self.name, record.sender)
            case r.Handled() if record.skipped:
                log.warning("channel %s skipped a message: %s", self.name, record.skipped)
            case r.Heard():
                asks = type(record.action).__name__.lower()
                about = {"event": "message_heard", "fields": {"channel": self.name, "action": asks}}
                session = getattr(record.action, "session", None)
                log.info("from channel %s: %s", self.name, asks, extra=about | {"session": session})
            case _:
                pass


async def _prune(opened: OpenChannel) -> None:
    """The sessions have all that was said, so the log keeps only its latest segments."""
    stored = opened.stored
    while True:
        await opened.changed()
        with suppress(OSError):
            while len(stored.segments) > KEPT_SEGMENTS:
                stored.disk.remove(stored.path(stored.segments[0]))
                del stored.segments[0]
