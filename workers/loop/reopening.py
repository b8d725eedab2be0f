"""Sessions whose log could not be written or opened: when each is tried again, and whether its turn has failed."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass

from ...protocol.errors import Problem
from ...protocol.session import records as r
from .sessions.session import Session

FIRST_DELAY_S = 0.05
MAX_DELAY_S = 5.0

log = logging.getLogger(__name__)


@dataclass
class _Trouble:
    problem: Problem
    failed_turn: int = 0
    delay_s: float = 0.0
    retry: asyncio.TimerHandle | None = None


class Reopening:
    """It keeps trying for as long as the disk fails, since an open turn must get its ending."""

    def __init__(self, reopen: Callable[[str], None]) -> None:
        self._reopen = reopen
        self._troubles: dict[str, _Trouble] = {}

    def later(self, id: str, problem: Problem, *, told_turn: int = 0) -> None:
        """`told_turn` is the turn whose clients have heard that it failed, if any."""
        if id not in self._troubles:
            log.error("%s", problem.message, extra={"session": id})
        trouble = self._troubles.setdefault(id, _Trouble(problem))
        trouble.failed_turn = told_turn or trouble.failed_turn
        trouble.delay_s = min(max(2 * trouble.delay_s, FIRST_DELAY_S), MAX_DELAY_S)
        if trouble.retry:
            trouble.retry.cancel()
        trouble.retry = asyncio.get_running_loop().call_later(trouble.delay_s, self._reopen, id)

    def opened(self, session: Session) -> None:
        """A turn also fails if its reply could not be stored: each new try would be paid for, and lost likewise."""
        state = session.state
        if not state.has_work:
            self.forget(session.id)
        elif (trouble := self._troubles.get(session.id)) and state.request and state.request.seq in state.unsettled:
            trouble.failed_turn = max(trouble.failed_turn, state.request.turn)

    def failure(self, session: Session) -> Problem | None:
        """What the session's open turn must end with. One that nobody was watching simply goes on."""
        trouble = self._troubles.get(session.id)
        return trouble.problem if trouble and trouble.failed_turn == session.state.turns else None

    def durable(self, session: Session, record: r.AnyRecord) -> None:
        if session.problem:
            return  # the record was on its way when something else failed
        if session.id in self._troubles and (isinstance(record, r.End) or not self.failure(session)):
            del self._troubles[session.id]  # its retry stays, since a client that opens it looks for no child's news

    def forget(self, id: str) -> None:
        if (trouble := self._troubles.pop(id, None)) and trouble.retry:
            trouble.retry.cancel()
