"""Deletes the runs that are older than `routines.keep_days`: first their sessions, then their place in the log."""

import asyncio
import logging
from collections.abc import Iterable
from itertools import takewhile
from math import inf

from ....protocol.errors import PerdureError
from ....protocol.routines.records import Pruned
from ....protocol.session.billing import DAY_S
from ....protocol.session.records import Damage
from ....protocol.store import untold
from ....protocol.store.routine_log import RoutineLog
from ....protocol.views.runs import Run, logged_runs
from .. import deletion
from ..decide.routines import session_of
from ..sessions.cache import SessionCache
from ..world import World
from .runner import Runner

APART_S = 3600.0  # two passes over all routines

log = logging.getLogger(__name__)


class Pruning:
    def __init__(self, world: World, sessions: SessionCache) -> None:
        self._world = world
        self._sessions = sessions
        self._pass: asyncio.Task[None] | None = None
        self._last = 0.0, 0.0  # when the last pass began, and with which setting

    def consider(self, runners: Iterable[Runner]) -> None:
        keep_s = self._world.settings().routines.keep_days * DAY_S
        now = self._world.now()
        began, kept_s = self._last
        is_due = keep_s != kept_s or abs(now - began) > min(APART_S, keep_s)
        if keep_s and is_due and (self._pass is None or self._pass.done()):
            self._last = now, keep_s
            self._pass = self._world.spawn(self._prune_all(list(runners), now - keep_s))

    async def _prune_all(self, runners: list[Runner], before: float) -> None:
        for runner in runners:
            await runner.until_loaded()
            try:
                if runner.log:
                    await self._prune(runner, before)
            except PerdureError as error:
                log.warning("routine %s was not pruned: %s", runner.name, error)

    async def _prune(self, runner: Runner, before: float) -> None:
        """A routine's newest run with a session stays, however old, until the routine is removed."""
        world = self._world
        async with runner.loaded() as opened:
            await opened.synced()
        seq = opened.state.seq
        stored = RoutineLog(world.home, runner.name, world.disk)
        known = await runner.on_disk("read the log", lambda: logged_runs(stored, opened.state.pruned))
        newest = max((run.seq for run in known if run.session), default=inf) if opened.state.armed else inf
        unreported = await runner.on_disk("read the marks", lambda: untold.sessions(world.home, world.disk))
        candidates = takewhile(lambda run: run.seq < newest and run.session not in unreported, known)
        old = list(takewhile(lambda run: run.ended is not None and run.ended < before, candidates))
        for run in old:
            await self._delete_session(runner.name, run)
        if old == known:
            await runner.delete_log(seq)
        if old and runner.log is opened:
            opened.extend([Pruned(through=old[-1].seq)])
            await opened.synced()
            await runner.on_disk("prune the log", lambda: _drop_segments(stored, old[-1].seq))

    async def _delete_session(self, name: str, run: Run) -> None:
        """Only one that was made for this run, and that nobody has gone on with."""
        if run.session is None or run.session != session_of(name, run.key):
            return
        try:
            async with self._sessions.use(run.session) as session:
                uid = session.start.uid
                is_untouched = session.state.turns <= 1 and not session.state.has_work
            if is_untouched:
                await deletion.delete(self._world, self._sessions, run.session, uid)
        except PerdureError as error:
            if error.problem.type == "storage":
                raise


def _drop_segments(log: RoutineLog, through: int) -> None:
    """Oldest first, for as long as one holds nothing later. The newest always stays."""
    for segment in log.segments[:-1]:
        if any(not isinstance(entry, Damage) and entry.seq > through for entry in log.scan(segment).entries):
            return
        log.disk.remove(log.path(segment))
