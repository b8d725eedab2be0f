"""The parked turns, and when each is due. Each costs a timer and a few hundred bytes.

A wait ends when either clock says so. The monotonic one is never set back, so no wait outlasts its length. The time
of day goes on through a suspend and a reboot, so none is missed.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextvars import copy_context
from math import inf

from msgspec.structs import replace

from ...protocol.messages.jobs import AwaitJob
from ...protocol.messages.loop import OpenTurn
from ...protocol.messages.vm import AwaitLogin
from ...protocol.store import markers
from ...protocol.store.markers import Parked
from ...protocol.store.reader import session_ids
from ...protocol.wire.link import Pending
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
        self._context = copy_context()  # or each timer would make a copy
        self._parked: dict[str, Parked] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._due: set[str] = set()
        self._awaited: dict[str, Pending] = {}  # the open request for each job or login that is waited for
        self._watch: asyncio.TimerHandle | None = None
        self._unread: set[str] = set()  # whose markers are still to be read
        self._read = asyncio.Event()

    def __len__(self) -> int:
        return len(self._parked) + len(self._unread)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parked)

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
        elif just_opened:
            parked = session.marker.found or Parked(turn.parked, turn.user.time, 0)
            self._inherit(id, replace(parked, queued=len(session.state.inbox)))
        else:
            self._add(id, Parked(turn.parked, turn.user.time, len(session.state.inbox)))
        if (request := _awaiting(session)) and id not in self._awaited and id not in self._due:
            self._awaited[id] = self._world.vm.link.send(request, lambda answer, final: self._has_come(id))

    def forget(self, id: str) -> None:
        if awaited := self._awaited.pop(id, None):
            self._world.vm.link.abandon(awaited)
        self._unschedule(id)

    def _unschedule(self, id: str) -> None:
        self._parked.pop(id, None)
        self._due.discard(id)
        if timer := self._timers.pop(id, None):
            timer.cancel()

    def is_due(self, id: str) -> bool:
        return id in self._due

    def try_key(self, id: str) -> None:
        """For a turn that waits for one, since the settings have changed."""
        if id in self._parked and self._parked[id].park.awaits == "key":
            self._fall_due(id)

    async def survey(self) -> Iterator[OpenTurn]:
        await self._read.wait()
        return (parked.as_open_turn(id) for id, parked in self._parked.items())

    def _inherit(self, id: str, parked: Parked) -> None:
        same_clock = bool(parked.boot) and parked.boot == self._world.boot
        self._add(id, parked, latest=parked.due if same_clock else inf)
        self.try_key(id)

    def _add(self, id: str, parked: Parked, latest: float = inf) -> None:
        """`latest` is when it is due by the monotonic clock, if that is known."""
        if id not in self._parked or self._parked[id].park != parked.park:
            self.forget(id)
        self._unschedule(id)
        park = parked.park
        left_s = park.until - max(self._world.now(), park.time)
        due = min(latest, self._loop.time() + left_s) if park.until else 0.0
        self._parked[id] = replace(parked, boot=self._world.boot, due=due)
        if park.until and due <= self._loop.time():
            self._fall_due(id)
        elif park.until:
            self._timers[id] = self._loop.call_at(due, self._fall_due, id, context=self._context)
            self._watch_clock()

    def _has_come(self, id: str) -> None:
        self._awaited.pop(id, None)
        self._fall_due(id)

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
                self._add(id, self._parked[id], latest=self._parked[id].due)
        self._watch_clock()

    def _offset(self) -> float:
        return self._world.now() - self._loop.time()

    async def _read_markers(self, ids: list[str]) -> None:
        if ids:
            await asyncio.sleep(READ_AFTER_S)
            stored = set(await asyncio.to_thread(session_ids, self._world.home, self._world.disk))
            for start in range(0, len(ids), READ_AT_ONCE):
                some = ids[start : start + READ_AT_ONCE]
                for id, parked in zip(some, await asyncio.to_thread(self._read_some, some), strict=True):
                    self._take_over(id, parked if id in stored else None)  # people remove sessions by hand
        self._read.set()

    def _read_some(self, ids: list[str]) -> list[Parked | None]:
        return [markers.read_parked(self._world.home, id, self._world.disk) for id in ids]

    def _take_over(self, id: str, parked: Parked | None) -> None:
        if parked and id in self._unread:  # or else the session has been opened, and knows better
            self._inherit(id, parked)
        if parked is None or parked.park.child or parked.park.job or parked.park.login:  # for an open session only
            self._on_due(id)
        self._unread.discard(id)


def _awaiting(session: Session) -> AwaitJob | AwaitLogin | None:
    """The request whose answer ends the wait, where it is the vm worker that knows."""
    park = session.state.parked
    if park and park.job:
        return AwaitJob(session.owner.uid, park.job)
    return AwaitLogin(session.owner, park.login) if park and park.awaits == "login" and park.login else None
