"""What all sessions have spent today, for the daily limits. The logs are read only once such a limit needs them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ....protocol.errors import PerdureError
from ....protocol.paths import Home
from ....protocol.session.billing import DAY_S, day_of
from ....protocol.session.state import State
from ....protocol.session.usage import Totals
from ....protocol.store.disk import Disk, write_whole
from ....protocol.store.reader import Log, session_ids


class DailySpending:
    def __init__(self, home: Home, disk: Disk, now: Callable[[], float]) -> None:
        self._home = home
        self._disk = disk
        self._now = now
        self._day = 0
        self._by_uid: dict[str, Totals] = {}
        self._sum = Totals()
        self._reading: asyncio.Task[None] | None = None

    async def load(self) -> None:
        self._reading = self._reading or asyncio.ensure_future(self._read())
        await asyncio.shield(self._reading)

    def spent(self) -> Totals:
        if (today := day_of(self._now())) != self._day:
            self._day = today
            self._by_uid = {}
            self._sum = Totals()
        return self._sum

    def note(self, state: State) -> None:
        """Call after each record that may have cost something."""
        if self._reading and state.start and state.day == day_of(self._now()):
            self._set(state.start.uid, state.day_usage)

    def keep(self, state: State) -> None:
        """Before a session is deleted, since that must not give today's spending back. It blocks."""
        disk = self._disk
        folder = self._home.spent
        today = day_of(self._now())
        with suppress(OSError):  # deleting is how a full disk is relieved, so it cannot depend on writing
            for name in disk.names(folder):
                if not name.startswith(f"{today}-"):
                    disk.remove(folder / name)
            if state.start and state.day == today:
                disk.make_folder(folder)
                write_whole(disk, folder / f"{today}-{state.start.uid}", msgspec.json.encode(state.day_usage))

    def _set(self, uid: str, usage: Totals) -> None:
        total = self.spent()
        old = self._by_uid.get(uid, Totals())
        self._by_uid[uid] = usage
        tokens = usage.budget_tokens - old.budget_tokens
        usd = usage.budget_usd - old.budget_usd
        self._sum = total + Totals(budget_tokens=tokens, budget_usd=usd)

    async def _read(self) -> None:
        found = await asyncio.to_thread(self._scan, today := day_of(self._now()))
        for uid, usage in found.items():
            if uid not in self._by_uid and today == day_of(self._now()):  # what was noted meanwhile is newer
                self._set(uid, usage)

    def _scan(self, today: int) -> dict[str, Totals]:
        """By uid. What cannot be read is not counted, since it must not stop every other session."""
        found: dict[str, Totals] = {}
        with suppress(OSError):
            for session in session_ids(self._home, self._disk):
                with suppress(PerdureError, OSError):
                    log = Log(self._home, session, self._disk)
                    if self._disk.modified(log.path(log.segments[-1])) < today * DAY_S:
                        continue
                    if (state := log.state()).start and state.day == today:
                        found[state.start.uid] = state.day_usage
            for name in self._disk.names(self._home.spent):
                day, _, uid = name.partition("-")
                if day == str(today):
                    with suppress(ValueError):
                        found.setdefault(
                            uid, msgspec.json.decode(self._disk.read(self._home.spent / name), type=Totals)
                        )
        return found
