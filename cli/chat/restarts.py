"""A chat's line to the loop: it brings a crashed stack back, and notices each worker that was replaced."""

import asyncio
from collections.abc import Callable

from ...protocol import locks
from ...protocol.paths import WORKERS
from ...protocol.wire.link import Link
from ...protocol.wire.peer import Peer
from ...protocol.wire.sockets import Dealer
from ...supervisor.ops.stack import Stack

LOOK_S = 0.2


class Keeper:
    """Each process holds a lock for its role, so who is alive is known without asking anyone."""

    def __init__(self, stack: Stack, tell: Callable[[str], None]) -> None:
        self.peer = Peer(Link("loop", self._dial))
        self.missing: list[str] = []  # the roles that have had no process for two looks
        self._stack, self._tell = stack, tell
        self._dealer: Dealer | None = None
        self._known = self._seen = self._holders()

    async def keep(self) -> None:
        """Raises if the stack was stopped on purpose, or stays silent."""
        while True:
            await asyncio.sleep(LOOK_S)
            if self._dealer and self.peer.link:
                await asyncio.to_thread(self._stack.tend, self._dealer.connected)
            self._look()

    def _look(self) -> None:
        """Waits until things have settled, so that one crash is one line however many processes it took."""
        before, now = self._seen, self._holders()
        self._seen, self.missing = now, [role for role in now if not now[role] and not before[role]]
        if now != before or not all(now.values()):
            return
        replaced = [role for role, pid in self._known.items() if pid and pid != now[role]]
        self._known = now
        if "supervisor" in replaced:
            self._tell("The stack restarted.")
        elif replaced:
            self._tell(f"The {replaced[0]} worker restarted." if len(replaced) == 1 else "The workers restarted.")

    def _holders(self) -> dict[str, int | None]:
        return {role: locks.holder(self._stack.home.lock(role)) for role in ("supervisor", *WORKERS)}

    def _dial(self, link: Link) -> Dealer:
        self._dealer = Dealer(self._stack.home.socket("loop"), asyncio.get_running_loop(), link)
        return self._dealer
