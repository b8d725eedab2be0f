"""What all sessions have spent today, and what is set aside for replies on their way, for the daily limits.

The logs are read only once such a limit needs them. What is dated in the coming days counts as today's: the clock was
ahead then or is behind now, and either way it has been spent.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.session.billing import DAY_S, DAYS_AHEAD, day_of
from ....protocol.session.state import State
from ....protocol.session.usage import Totals
from ....protocol.store.disk import Disk, write_whole
from ....protocol.store.reader import Log, session_ids

Spent = dict[tuple[int, str], Totals]  # by day and uid


class DailySpending:
    def __init__(self, home: Home, disk: Disk, now: Callable[[], float]) -> None:
        self.line = asyncio.Lock()  # of the requests that wait for `released`
        self.reserved = Totals()
        self._home = home
        self._disk = disk
        self._now = now
        self._days = range(0)  # that count
        self._spent: Spent = {}
        self._sum = Totals()
        self._reading: asyncio.Task[None] | None = None
        self._reservations: dict[object, tuple[Totals, str]] = {}
        self._released = asyncio.Event()

    async def load(self) -> None:
        """Suspends only to read the logs, which it does once a day."""
        while True:
            if (today := day_of(self._now())) != self._days.start or self._reading is None:
                self._begin_day(today)
            assert self._reading
            if self._reading.done():
                return self._reading.result()
            await asyncio.shield(self._reading)

    def spent(self) -> Totals:
        return self._sum

    def note(self, state: State) -> None:
        """Call after each record that may have cost something."""
        if self._reading:
            for key, usage in _spent_by(state).items():
                self._set(key, usage)

    def reserve(self, holder: object, cost: Totals, family: str = "") -> None:
        if cost.budget_tokens:
            self._reservations[holder] = cost, family
            self.reserved += cost

    def reserved_by(self, family: str) -> Totals:
        """For the replies of a session and its children."""
        return sum((cost for cost, whose in self._reservations.values() if whose == family), Totals())

    def release(self, holder: object) -> None:
        if reserved := self._reservations.pop(holder, None):
            self.reserved = _less(self.reserved, reserved[0]) if self._reservations else Totals()
            self._released.set()

    async def released(self) -> None:
        """For whoever is first in `line`."""
        self._released.clear()
        await self._released.wait()

    def keep(self, state: State) -> None:
        """Before a session is deleted, since that must not give today's spending back. It blocks."""
        disk = self._disk
        folder = self._home.spent
        today = day_of(self._now())
        with suppress(OSError):  # deleting is how a full disk is relieved, so it cannot depend on writing
            for name in disk.names(folder):
                if _day_in(name) < today:
                    disk.remove(folder / name)
            for (day, uid), usage in _spent_by(state).items():
                if day >= today:
                    disk.make_folder(folder)
                    write_whole(disk, folder / f"{day}-{uid}", msgspec.json.encode(usage))

    def _begin_day(self, today: int) -> None:
        """If the clock has gone back, however far, all that counted still does."""
        went_back = today < self._days.start
        self._days = range(today, self._days.stop if went_back else today + DAYS_AHEAD + 1)
        known = self._spent
        self._spent = {}
        self._sum = Totals()
        for key, usage in known.items():
            self._set(key, usage)
        self._reading = asyncio.ensure_future(self._read(today))

    def _set(self, key: tuple[int, str], usage: Totals) -> None:
        if key[0] >= self._days.start:
            if key[0] in self._days:
                self._sum = _less(self._sum + usage, self._spent.get(key, Totals()))
            self._spent[key] = usage

    async def _read(self, today: int) -> None:
        for key, usage in (await asyncio.to_thread(self._scan, today)).items():
            if key not in self._spent:  # what was noted meanwhile is newer
                self._set(key, usage)

    def _scan(self, today: int) -> Spent:
        """What cannot be read is not counted, since it must not stop every other session."""
        found: Spent = {}
        with suppress(OSError):
            for session in session_ids(self._home, self._disk):
                with suppress(PerdureError, OSError):
                    log = Log(self._home, session, self._disk)
                    if self._disk.modified(log.path(log.segments[-1])) >= today * DAY_S:
                        found |= _spent_by(log.state())
            for name in self._disk.names(self._home.spent):
                with suppress(ValueError):
                    usage = msgspec.json.decode(self._disk.read(self._home.spent / name), type=Totals)
                    found.setdefault((_day_in(name), name.partition("-")[2]), usage)
        return found


def _spent_by(state: State) -> Spent:
    return {(day, state.start.uid): usage for day, usage in state.days.items()} if state.start else {}


def _day_in(name: str) -> int:
    day = name.partition("-")[0]
    return int(day) if day.isdecimal() else 0


def _less(total: Totals, part: Totals) -> Totals:
    return Totals(budget_tokens=total.budget_tokens - part.budget_tokens, budget_usd=total.budget_usd - part.budget_usd)
