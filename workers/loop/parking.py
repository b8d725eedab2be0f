"""The parked turns, and when each is due. Each costs a timer and a few hundred bytes.

A wait ends when either clock says so. The monotonic one is never set back, so no wait outlasts its length. The time
of day goes on through a suspend and a reboot, so none is missed.
"""

import asyncio
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ...protocol.messages.loop import OpenTurn
from ...protocol.paths import is_name
from ...protocol.session.records import Park
from ...protocol.store import markers
from ...protocol.store.markers import Parked
from .sessions.session import Session
from .world import World

CLOCK_LOOK_S = 1.0  # how soon a jump of the time of day is noticed
JUMP_S = 0.05
READ_AT_ONCE = 256  # markers
READ_AFTER_S = 0.05  # the turns that were running come first


class Parking:
    """`on_due` is told each session whose time has come, or that must be looked at for another reason."""

    def __init__(self, world: World, on_due: Callable[[str], None]) -> None:
        self._world = world
        self._on_due = on_due
        self._loop = asyncio.get_running_loop()
        self._parked: dict[str, Parked] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: set[str] = set()
        self._watch: asyncio.TimerHandle | None = None
        self._unread: set[str] = set()  # whose markers are still to be read
        self._read = asyncio.Event()

    def __len__(self) -> int:
        return len(self._parked) + len(self._unread)

    def __contains__(self, id: str) -> bool:
        return id in self._parked

    def __getitem__(self, id: str) -> Parked:
        return self._parked[id]

    def load(self, ids: list[str]) -> None:
        """Take over what an earlier loop parked, in the background."""
        self._unread = set(ids)
        self._world.spawn(self._read_markers(ids))

    def track(self, session: Session, *, just_opened: bool = False) -> None:
        """Make this agree with the session's state."""
        id = session.id
        turn = session.state.open_turn
        known = self._parked.get(id)
        self._unread.discard(id)
        if turn is None or turn.parked is None:
            self.forget(id)
        elif known and known.park == turn.parked:
            self._parked[id] = replace(known, queued=len(session.state.inbox))
        else:
            parked = (just_opened and session.marker.found) or Parked(turn.parked, turn.user.time, 0)
            self._add(id, replace(parked, queued=len(session.state.inbox)), inherited=just_opened)

    def forget(self, id: str) -> None:
        self._parked.pop(id, None)
        self._due.discard(id)
        if timer := self._timers.pop(id, None):
            timer.cancel()

    def is_due(self, id: str) -> bool:
        return id in self._due

    def settings_changed(self) -> None:
        for id in [id for id, parked in self._parked.items() if parked.park.awaits == "key"]:
            self._fall_due(id)

    async def survey(self) -> Iterator[OpenTurn]:
        await self._read.wait()
        return (parked.as_open_turn(id) for id, parked in self._parked.items())

    def _add(self, id: str, parked: Parked, *, inherited: bool) -> None:
        self.forget(id)
        park = parked.park
        due = self._due_by_the_day(park)
        if parked.due and parked.boot == self._world.boot and (parked.boot or not inherited):
            due = min(due, parked.due)
        self._parked[id] = replace(parked, boot=self._world.boot, due=due)
        if (inherited and park.awaits == "key") or (park.until and due <= self._loop.time()):
            self._fall_due(id)  # this stack may have the key
        elif park.until:
            self._timers[id] = self._loop.call_at(due, self._fall_due, id)
            self._watch_clock()

    def _due_by_the_day(self, park: Park) -> float:
        return self._loop.time() + park.until - max(self._world.now(), park.time) if park.until else 0.0

    def _fall_due(self, id: str) -> None:
        if timer := self._timers.pop(id, None):
            timer.cancel()
        self._due.add(id)
        self._on_due(id)

    def _watch_clock(self) -> None:
        if self._timers and not self._watch:
            self._watch = self._loop.call_later(CLOCK_LOOK_S, self._look_at_clock, self._offset())

    def _look_at_clock(self, offset: float) -> None:
        self._watch = None
        if self._offset() > offset + JUMP_S:
            for id in list(self._timers):
                self._add(id, self._parked[id], inherited=False)
        self._watch_clock()

    def _offset(self) -> float:
        return self._world.now() - self._loop.time()

    async def _read_markers(self, ids: list[str]) -> None:
        world = self._world

        def read(some: list[str]) -> dict[str, Parked | None]:
            return {id: markers.read_parked(world.home, id, world.disk) for id in some if is_name(id)}

        await asyncio.sleep(READ_AFTER_S if ids else 0)
        for start in range(0, len(ids), READ_AT_ONCE):
            for id, parked in (await asyncio.to_thread(read, ids[start : start + READ_AT_ONCE])).items():
                if parked and id in self._unread:  # or else the session has been opened, and knows better
                    self._add(id, parked, inherited=True)
                if parked is None or parked.park.child:  # whose news an earlier loop may not have passed on
                    self._on_due(id)
                self._unread.discard(id)
        self._unread = set()
        self._read.set()
