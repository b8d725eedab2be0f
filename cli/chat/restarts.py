"""Notices each worker that was replaced. Every process holds a lock for its role, so nobody has to be asked."""

import asyncio
from collections.abc import Callable

from ...protocol import locks
from ...protocol.paths import WORKERS, Home

LOOK_S = 0.2


class RestartWatcher:
    def __init__(self, home: Home, tell: Callable[[str], None]) -> None:
        self.missing: list[str] = []  # the roles that have had no process for two looks
        self._home = home
        self._tell = tell
        self._seen = self._holders()
        self._settled = self._seen  # as they were when all were last there

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(LOOK_S)
            self._look()

    def _look(self) -> None:
        """Waits until things have settled, so that one crash is one line however many processes it took."""
        before = self._seen
        now = self._seen = self._holders()
        self.missing = [role for role in now if not now[role] and not before[role]]
        if now != before or not all(now.values()):
            return
        replaced = [role for role, pid in self._settled.items() if pid and pid != now[role]]
        self._settled = now
        if "supervisor" in replaced:
            self._tell("The stack restarted.")
        elif replaced:
            self._tell(f"The {replaced[0]} worker restarted." if len(replaced) == 1 else "The workers restarted.")

    def _holders(self) -> dict[str, int | None]:
        return {role: locks.holder(self._home.lock(role)) for role in ("supervisor", *WORKERS)}
