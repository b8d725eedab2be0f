"""Which sessions run, and when.

A session with work is in one of three places: it has a driver, its turn is parked, or it stands in line for one of
the `limits.max_turns` places. Whatever changes a session calls `attend`, which reads the state and moves it to where
it belongs. Whatever concerns a session that may not be open (a marker, a timer, a child's news, a failed write)
calls `_visit`, which opens it and does the same.
"""

import asyncio
import logging
from contextlib import suppress

from msgspec.structs import replace

from ...protocol.errors import PerdureError, Problem
from ...protocol.messages.loop import OpenTurn
from ...protocol.messages.memory import SessionUpdated, TurnEnded
from ...protocol.messages.vm import Release
from ...protocol.session import records as r
from ...protocol.store import markers
from . import changes
from .decide import inbox, models, recovery, waiting
from .decide.steps import early_ending, next_steps
from .driver import Driver
from .parking import Parking
from .reopening import Reopening
from .routines.service import Routines
from .sessions.cache import SessionCache
from .sessions.session import Session, refuse_if_busy
from .suspects import Suspects
from .tools.delegation import Delegation
from .world import World

AFTER_TURN_S = 0.02  # what follows a turn waits this long, so that its client hears first
UNTOLD_S = 1.0  # a loop that went on writing for this long after a turn had told of its end
LINGER_S = 1.0  # a shorter wait is not worth a marker of its own and a new reading of the log
MAX_PARKED = 100_000
VISITS = 256  # at once, so that the turns that are open get their syncs before more are opened
TURN_DESCRIPTORS = 3  # its log, its spool and its connection to the model

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, world: World) -> None:
        self.sessions = SessionCache(world, self)
        self.drivers: dict[str, Driver] = {}
        self.routines = Routines(world, self.sessions, self)
        self._world = world
        self._parking = Parking(world, self._visit)
        self._reopening = Reopening(self._visit)
        self._delegation = Delegation(world, self.sessions, self)
        self._suspects = Suspects()
        self._line: dict[str, Session | None] = {}  # first come first; one that is open is kept so
        self._visiting = 0
        self._inherited: set[str] = set()  # marked as running by an earlier loop, and not yet opened
        self._undoing: set[Session] = set()
        self._putting_away: set[str] = set()
        self._ended: list[tuple[Session, r.End]] = []
        self._paused = False

    def recover(self) -> None:
        """A new loop only visits the marked sessions, the parked ones when their time comes, and the routines."""
        home = self._world.home
        disk = self._world.disk
        marked = markers.marked(home, disk)
        with suppress(OSError):
            for name in disk.names(home.staging):
                disk.remove(home.staging / name)
            for name in marked.strays:
                disk.remove(home.open_turns / name)
        self._inherited = set(marked.running)
        self._suspects.inherited = len(marked.running)
        self._parking.load(marked.parked)
        self._line = dict.fromkeys(sorted(marked.running))
        self._advance_line()
        self._world.spawn(self.routines.watch())

    def submit(self, session: Session, prompt: r.User, *, queue: bool, model: str | None = None) -> None:
        """Begin a turn. Where that cannot be done now, the prompt goes into the inbox, or is refused.

        `model` is for this turn, in place of the session's.
        """
        model = session.state.model if model is None else model
        if len(self._parking) >= MAX_PARKED:
            raise PerdureError("overloaded", f"{MAX_PARKED} turns are already waiting.", "See `perdure status`.")
        if queue and (session.state.has_work or not self._has_place()):
            session.append(inbox.enqueue(session.id, session.state, prompt, model))
            self.attend(session)
            return
        refuse_if_busy(session)
        if not self._has_place():
            limit = "limits.max_turns" if self._places() == self._world.settings().limits.max_turns else "`ulimit -Hn`"
            hint = f"Try again when some have ended, queue the prompt, or raise {limit}."
            raise PerdureError("overloaded", f"{self._places()} turns are already running.", hint)
        self.begin(session, replace(prompt, models=models.choose(self._world.settings(), model)))

    def begin(self, session: Session, prompt: r.User) -> None:
        """Whether or not there is a place. A child takes the one that its parent is about to leave."""
        chosen = prompt.models or models.choose(self._world.settings(), session.state.model)
        environment = {} if prompt.environment == session.state.environment else prompt.environment
        session.append(replace(prompt, run=f"run_{self._world.token()}", models=chosen, environment=environment))
        self._start(session)

    def cancel(self, session: Session) -> None:
        turn = session.state.open_turn
        if turn and not turn.cancelled:
            session.append(r.Cancel())
            if driver := self.drivers.get(session.id):
                driver.interrupt()
            self.attend(session)

    def attend(self, session: Session) -> None:
        """Call after anything that may have given the session something to do."""
        state = session.state
        if session.id in self.drivers or session.problem or self._paused:
            return  # a driver comes here when it stops, and a broken session when it has been opened again
        if (steers := inbox.joining(state)) and self._is_asleep(session):
            session.extend(steers)
        self._parking.track(session)
        if self._is_asleep(session):
            assert state.open_turn
            if not self._parking.is_due(session.id):
                self._put_away(session)
                return
            session.extend(waiting.end(state.open_turn, self._world.now()))
            self._parking.track(session)
        if state.undo:
            if session not in self._undoing:
                self._undoing.add(session)
                self.sessions.hold(session)
                self._world.spawn(self._undo(session))
        elif state.has_work and not (self._has_place() or self.is_ending(session)):
            if self._line.get(session.id) is not session:
                self.sessions.hold(session)
                self._line[session.id] = session
        elif state.open_turn:
            self._start(session)
        elif state.inbox:
            self.begin(session, inbox.next_prompt(state, self._world.settings()))

    def is_ending(self, session: Session) -> bool:
        if driver := self.drivers.get(session.id):
            return driver.is_ending
        turn = session.state.open_turn
        return bool(turn and early_ending(turn, self._world.settings().limits, self._reopening.failure(session)))

    def settings_changed(self) -> None:
        for id in list(self._parking):
            self._parking.try_key(id)
        self.routines.settings_changed()
        self._advance_line()

    async def survey(self) -> list[OpenTurn]:
        turns = {turn.session: turn for turn in await self._parking.survey()}
        doing = {session: "place" for session in self._line.values() if session and not session.state.parked}
        doing |= {driver.session: driver.doing for driver in self.drivers.values()}
        for session, what in doing.items():
            if turn := session.state.open_turn:
                turns[session.id] = OpenTurn(
                    session.id,
                    turn.user.turn,
                    turn.user.time,
                    what,
                    queued=len(session.state.inbox),
                    running_since=turn.woken or turn.user.time,
                )
        return list(turns.values())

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

    # What a session tells its `Observer`.

    def opened(self, session: Session) -> None:
        if session.id in self._inherited:
            state = session.state
            self._trace(session.id, state.turns - 1 if state.open_turn else state.turns, state.updated - UNTOLD_S)
            if session.was_interrupted:
                session.marker.adopt()
        self._inherited.discard(session.id)
        self._reopening.opened(session)
        if session.restore:
            session.extend(recovery.after_restore(session.state, *session.restore))
        self._parking.track(session, just_opened=True)
        self.attend(session)

    def durable(self, session: Session, record: r.AnyRecord) -> None:
        world = self._world
        world.metrics.logged(record)
        self._reopening.durable(session, record)
        self.routines.durable(session.id, record)
        if (parent := session.start.parent) and self._may_be_news(parent.session, record):
            self._visit(parent.session)
        if isinstance(record, r.Result):
            world.vm.hint(Release(session.owner, session.id, session.call_id(record.reply, record.index)))
        elif isinstance(record, r.Withdrawn | r.Undone):
            session.unmark()
        elif isinstance(record, r.End):
            if not self._ended:
                asyncio.get_running_loop().call_later(AFTER_TURN_S, self._after_turns)
            self._ended.append((session, record))
            if session.state.call_ids:
                world.vm.hint(Release(session.owner, session.id))

    def broken(self, session: Session, problem: Problem) -> None:
        if driver := self.drivers.pop(session.id, None):
            driver.interrupt()
        self._reopening.later(session.id, problem, told_turn=session.state.turns if session.followers else 0)

    def _may_be_news(self, parent: str, record: r.AnyRecord) -> bool:
        """A child's reply or dispatch is, if its parent has been saying that it waits for its model or a login."""
        if isinstance(record, r.Park):
            return record.login is not None
        if isinstance(record, r.Reply | r.Dispatch):
            return parent in self._parking and bool(self._parking[parent].park.about)
        return isinstance(record, r.Question | r.Answer | r.Miss | r.End)

    def _places(self) -> int:
        """Turns get half of the descriptors, since clients need theirs."""
        return min(self._world.settings().limits.max_turns, self._world.file_limit() // 2 // TURN_DESCRIPTORS)

    def _has_place(self) -> bool:
        return len(self.drivers) < self._places()

    def _is_asleep(self, session: Session) -> bool:
        turn = session.state.open_turn
        if turn is None or turn.parked is None:
            return False
        world = self._world
        return not next_steps(session.state, turn, world.settings(), world.now(), self._reopening.failure(session))

    def _start(self, session: Session) -> None:
        assert session.state.open_turn
        failure = self._reopening.failure(session)
        turn = session.state.open_turn
        driver = Driver(self._world, session, turn, self._delegation, self.routines, self._suspects, failure)
        driver.paused = self._paused
        self.drivers[session.id] = driver
        self.sessions.hold(session)
        self._world.spawn(self._drive(driver))

    async def _drive(self, driver: Driver) -> None:
        session = driver.session
        with suppress(PerdureError):  # the log has failed, and `broken` has seen to that
            with session.driven():
                await driver.drive()
            if self._paused and session.state.open_turn:
                return
            if self.drivers.get(session.id) is driver:
                del self.drivers[session.id]
            self._advance_line()  # those who were waiting for a place come before this session's next prompt
            self.attend(session)
            if driver.settings is not self._world.settings():
                self._parking.try_key(session.id)
        self.sessions.release(session)
        self._advance_line()

    async def _undo(self, session: Session) -> None:
        with suppress(PerdureError):  # the log has failed, and `broken` has seen to that
            await changes.finish_undo(self._world, session)
        self._undoing.remove(session)
        with suppress(PerdureError):
            self.attend(session)
        self.sessions.release(session)

    def _visit(self, id: str) -> None:
        self._line.setdefault(id, None)
        asyncio.get_running_loop().call_soon(self._advance_line)

    def _advance_line(self) -> None:
        """Visits share the line with those who wait for a place, or turns that fall due together would all be open."""
        while self._line and self._visiting < min(VISITS, self._places() - len(self.drivers)) and not self._paused:
            held = self._line.pop(id := next(iter(self._line)))
            if held:  # it takes the place at once, and is still visited, in case that was asked for while it stood here
                with suppress(PerdureError):
                    self.attend(held)
                self.sessions.release(held)
            self._visiting += 1
            self._world.spawn(self._open_and_attend(id))

    async def _open_and_attend(self, id: str) -> None:
        world = self._world
        try:
            async with self.sessions.use(id) as session:
                await self._delegation.wake_on_news(session)
                self.attend(session)
                if not session.state.has_work:  # the marker may have outlasted a turn whose end was not told
                    world.memory.hint(SessionUpdated(id, 0))
        except PerdureError as error:
            if error.problem.type == "storage":
                self._reopening.later(id, error.problem)
            else:
                log.warning("cannot resume: %s", error, extra={"session": id})
                self._parking.forget(id)
                self._reopening.forget(id)
                with suppress(OSError):
                    world.disk.remove(world.home.open_turns / id)
                    world.disk.remove(markers.parked_path(world.home, id))
        self._visiting -= 1
        self._advance_line()

    def _put_away(self, session: Session) -> None:
        if session.id not in self._putting_away and not session.marker.is_parked:
            self._putting_away.add(session.id)
            self.sessions.hold(session)
            self._world.spawn(self._mark_as_parked(session))

    async def _mark_as_parked(self, session: Session) -> None:
        delay_s = _linger_s(session.state.parked)
        with suppress(OSError):
            while self._is_asleep(session) and not (session.marker.is_parked or session.problem):
                seq = session.state.seq
                await asyncio.sleep(delay_s)
                delay_s = AFTER_TURN_S  # it lingers once, since only the marker tells a new loop when the wait is due
                if seq == session.state.seq == session.durable and session.id in self._parking and not session.problem:
                    await session.marker.park(replace(self._parking[session.id], seq=seq))
        self._putting_away.remove(session.id)
        self.sessions.release(session)
        if session.marker.is_parked:
            self.sessions.evict(session.id)

    def _after_turns(self) -> None:
        """The marker outlasts the hint, so a loop that is killed before sending it leaves its successor a reason to."""
        ended = self._ended
        self._ended = []
        for session, end in ended:
            if end.outcome == "done":
                self._world.memory.hint(SessionUpdated(session.id, end.turn))
            self._trace(session.id, end.turn)
            session.unmark()

    def _trace(self, id: str, turn: int, not_before: float = 0.0) -> None:
        if turn and self._world.settings().traces.endpoint:
            self._world.memory.hint(TurnEnded(id, turn, not_before))


def _linger_s(park: r.Park | None) -> float:
    """A wait that is known to be long is put away as soon as its clients have heard of it."""
    is_long = park and park.awaits in ("time", "model") and park.until > park.time + LINGER_S
    return AFTER_TURN_S if is_long else LINGER_S


async def _clear_strikes(driver: Driver) -> None:
    with suppress(PerdureError):
        driver.session.extend(recovery.clear_strikes(driver.turn))
        await driver.session.synced()
