"""Takes what the sessions have to tell from the loop, into the channel's log."""

from ....protocol.messages.channels import CollectNews, NewsBatch
from .activity import Activity
from .context import Context
from .decide import messages
from .interface import Service


class Collector:
    def __init__(self, context: Context[Service], activity: Activity) -> None:
        self._context = context
        self._activity = activity
        self._stored: list[str] = []  # the marks of the last batch

    async def run(self) -> None:
        await self._context.keep("loop", self._collect)

    async def _collect(self) -> None:
        """While the log is full, the news stays in the sessions' logs."""
        context = self._context
        while messages.is_full(context.state):
            await context.log.changed()
        context.troubles.clear("loop")  # or it would stand until there is news
        batch = await context.host.loop.call(CollectNews(context.name, self._stored), NewsBatch)
        for news in batch.news:
            context.post(news)
            await context.log.synced()  # one by one, or a power loss could take an earlier one and leave a later
        self._stored = batch.marks
        for news in batch.news:
            self._activity.look(news.session, news.chat)
