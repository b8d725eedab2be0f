"""The open turns: beginning them, finding those that an earlier loop left, and ending those whose log failed."""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from ...protocol.errors import PerdureError, Problem
from ...protocol.messages.memory import SessionUpdated
from ...protocol.messages.vm import Release
from ...protocol.paths import is_name
from ...protocol.session import records as r
from .decide import models, recovery
from .driver import Driver
from .sessions.cache import SessionCache
from .sessions.session import Session, refuse_if_busy
from .tools.delegation import Delegation
from .world import World

AFTER_TURN_S = 0.02  # what follows a turn waits this long, so that its client hears first
FIRST_REOPEN_S = 0.05
MAX_REOPEN_S = 5.0

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, world: World) -> None:
        self.sessions = SessionCache(world, self._on_durable, self._resume)
        self.drivers: dict[str, Driver] = {}
        self._world = world
        self._delegation = Delegation(world, self.sessions, self.begin, self.cancel)
        self._suspects = asyncio.Lock()
        self._reopening: set[str] = set()
        self._ended: list[tuple[Session, r.End]] = []
        self._paused = False

    def recover(self) -> None:
        """Opening a session resumes its turn, so all that a new loop does is open the marked ones."""
        world = self._world
        with suppress(OSError):
            for name in world.disk.names(world.home.staging):
                world.disk.remove(world.home.staging / name)
        for id in sorted(filter(is_name, world.disk.names(world.home.open_turns))):
            self._reopen(id, 0.0)

    def begin(self, session: Session, user: r.User) -> None:
        refuse_if_busy(session)
        if len(self.drivers) >= (most := self._world.settings().limits.max_turns):
            message = f"{most} turns are already running."
            raise PerdureError("overloaded", message, "Try again when some have ended, or raise limits.max_turns.")
        chosen = user.models or models.choose(self._world.settings(), session.state.model)
        session.append(replace(user, run=f"run_{self._world.token()}", models=chosen))
        if session.state.request is None:
            session.extend(r.Notice(text=text) for text in session.start.notices)
        self._start(session, None, resumed=False)

    def cancel(self, session: Session) -> None:
        turn = session.state.open_turn
        if turn and not turn.cancelled:
            session.append(r.Cancel())
            self.drivers[session.id].interrupt()

    async def pause(self, drain_s: float) -> None:
        """The worker is stopping on purpose: let replies that are on their way arrive, and hold it against no turn."""
        self._paused = True
        for driver in self.drivers.values():
            driver.paused = True
        deadline = asyncio.get_running_loop().time() + drain_s
        while any(driver.doing == "model" for driver in self.drivers.values()):
            if asyncio.get_running_loop().time() >= deadline:
                break
            await asyncio.sleep(0.01)
        await asyncio.gather(*map(_clear_strikes, list(self.drivers.values())))
        self._after_turns()

    def _resume(self, session: Session, failure: Problem | None) -> None:
        self._start(session, failure, resumed=True)

    def _start(self, session: Session, failure: Problem | None, *, resumed: bool) -> None:
        assert session.state.open_turn
        driver = Driver(self._world, session, session.state.open_turn, self._delegation, failure)
        driver.paused = self._paused
        self.drivers[session.id] = driver
        self.sessions.hold(session)
        self._world.spawn(self._drive(driver, resumed=resumed))

    async def _drive(self, driver: Driver, *, resumed: bool) -> None:
        session = driver.session
        try:
            if resumed:
                await driver.resume(self._suspects)
            await driver.drive()
        except PerdureError as error:
            if session.id not in self._reopening:
                log.error("%s", error, extra=driver.about)
            self._reopen(session.id, FIRST_REOPEN_S)
        driver.doing = "nothing"
        if driver.turn.end or session.problem:
            if self.drivers.get(session.id) is driver:
                del self.drivers[session.id]
            self.sessions.release(session)

    def _reopen(self, id: str, delay_s: float) -> None:
        if id not in self._reopening:
            self._reopening.add(id)
            self._world.spawn(self._open_until_ended(id, delay_s))

    async def _open_until_ended(self, id: str, delay_s: float) -> None:
        """Keep trying for as long as the disk fails, since an open turn must get its ending."""
        while True:
            await asyncio.sleep(delay_s)
            try:
                async with self.sessions.use(id) as session:
                    if (driver := self.drivers.get(id)) and driver.is_ending:
                        await session.until(lambda: driver.turn.end)
                        await session.synced()
                    session.check()
                    if not session.state.open_turn:
                        self._world.memory.hint(SessionUpdated(id, 0))
                    break
            except PerdureError as error:
                if error.problem.type != "storage":
                    log.warning("cannot resume: %s", error, extra={"session": id})
                    with suppress(OSError):
                        self._world.disk.remove(self._world.home.open_turns / id)
                    break
            delay_s = min(max(2 * delay_s, FIRST_REOPEN_S), MAX_REOPEN_S)
        self._reopening.remove(id)

    def _on_durable(self, session: Session, record: r.AnyRecord) -> None:
        world = self._world
        state = session.state
        world.metrics.logged(record)
        if isinstance(record, r.Reply | r.Miss | r.Summary):
            world.day.note(state)
        elif isinstance(record, r.Result):
            world.vm.hint(Release(session.owner, session.id, session.call_id(record.reply, record.index)))
        elif isinstance(record, r.End):
            if not self._ended:
                asyncio.get_running_loop().call_later(AFTER_TURN_S, self._after_turns)
            self._ended.append((session, record))
            if state.call_ids:
                world.vm.hint(Release(session.owner, session.id))

    def _after_turns(self) -> None:
        """The marker outlasts the hint, so a loop that is killed before sending it leaves its successor a reason to."""
        ended = self._ended
        self._ended = []
        for session, end in ended:
            if end.outcome == "done":
                self._world.memory.hint(SessionUpdated(session.id, end.turn))
            session.unmark()


async def _clear_strikes(driver: Driver) -> None:
    with suppress(PerdureError):
        driver.session.extend(recovery.clear_strikes(driver.turn))
        await driver.session.synced()
