"""Lets the turns that may be killing the loop go on a group at a time. `decide/recovery.py` has the reasons."""

import asyncio
from collections import Counter


class Trials:
    def __init__(self) -> None:
        self.inherited = 0  # the turns that were running when this loop started
        self._groups: Counter[int] = Counter()  # how many are on trial, by the size of group that each allows
        self._next = asyncio.Lock()
        self._left = asyncio.Event()

    async def enter(self, group: int) -> None:
        async with self._next:
            while self._groups.total() >= min([group, *+self._groups]):
                self._left.clear()
                await self._left.wait()
            self._groups[group] += 1

    def leave(self, group: int) -> None:
        self._groups[group] -= 1
        self._left.set()
