"""Lets the turns that may be killing the loop go on a group at a time. `decide/recovery.py` has the reasons."""

import asyncio


class Suspects:
    def __init__(self) -> None:
        self.inherited = 0  # the turns that were running when this loop started
        self._on_trial: list[int] = []  # for each suspect, the size of group that it allows
        self._next = asyncio.Lock()
        self._left = asyncio.Event()

    async def enter(self, group: int) -> None:
        async with self._next:
            while len(self._on_trial) >= min([group, *self._on_trial]):
                self._left.clear()
                await self._left.wait()
            self._on_trial.append(group)

    def leave(self, group: int) -> None:
        self._on_trial.remove(group)
        self._left.set()
