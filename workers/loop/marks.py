"""The marks of the records that channels have yet to hear of.

A mark is durable before its record is written, and goes once the transport has stored what the record tells. So a
crash can leave a mark without a record, which is cleared away, and never a record without its mark.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from ...protocol.paths import Home
from ...protocol.store import untold
from ...protocol.store.disk import Disk
from ...protocol.store.untold import Mark


class Marks:
    """Methods that touch the disk raise OSError."""

    def __init__(self, home: Home, disk: Disk) -> None:
        self.added: Counter[str] = Counter()  # by this loop, for each channel
        self._home = home
        self._disk = disk
        self._news: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._rooted: set[str] = set()  # the channels whose folders are known to outlast a power loss

    def add(self, channel: str, mark: Mark) -> Callable[[], None]:
        """Returns the sync that must come before the record is written."""
        path = untold.path_of(self._home, channel, mark)
        try:
            self._disk.open(path).close()
        except FileNotFoundError:
            self._rooted.discard(channel)
            self._disk.make_folder(self._home.untold)
            self._disk.make_folder(path.parent)
            self._disk.open(path).close()
        self.added[channel] += 1
        self._news[channel].set()
        self._news[channel].clear()
        return partial(self.sync, channel)

    def of(self, channel: str) -> list[Mark]:
        return untold.marks(self._home, channel, self._disk)

    def remove(self, channel: str, marks: Iterable[Mark]) -> None:
        for mark in marks:
            self._disk.remove(untold.path_of(self._home, channel, mark))

    def sync(self, channel: str) -> None:
        """It blocks."""
        self._disk.sync_folder(self._home.untold / channel)
        if channel not in self._rooted:
            self._disk.sync_folder(self._home.untold)
            self._disk.sync_folder(self._home.sessions)
            self._rooted.add(channel)

    async def more_than(self, channel: str, added: int) -> None:
        while self.added[channel] == added:
            await self._news[channel].wait()
