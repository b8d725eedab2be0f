"""What a chat was started with: its stack, its session and the command's options."""

from contextlib import suppress
from typing import NamedTuple

from ...protocol.client.stack import Stack
from ...protocol.errors import PerdureError
from ...protocol.messages.events import Cursor
from ...protocol.session import records as r
from ...protocol.session.state import State
from ...protocol.store.reader import Log
from ...protocol.views import listing

REPLAYED_TURNS = 5
RECALLED_SESSIONS = 3
RECALLED_MESSAGES = 500


class Chat(NamedTuple):
    stack: Stack
    session: str
    workspace: str  # of the session, if it has to be created
    speaker: str | None
    yes: bool
    listed: tuple[str, ...] = ()  # the sessions that /resume last showed

    def exists(self) -> bool:
        return self.stack.home.session(self.session).is_dir()

    def state(self) -> State:
        """From the log, so it needs no stack. It is empty if there is no log to read."""
        with suppress(PerdureError):
            if self.exists():
                return Log(self.stack.home, self.session).state()
        return State()

    def session_workspace(self) -> str:
        start = self.state().start
        return start.workspace if start else self.workspace

    def latest_turn(self) -> int:
        """That no rewind has undone."""
        state = self.state()
        return next((turn for turn in range(state.turns, 0, -1) if state.is_active(turn)), 0)

    def replay_from(self) -> Cursor:
        """Before the last few turns. Only the newest segment is read, however long the session is."""
        log = Log(self.stack.home, self.session)
        state = log.state()
        users = [user for user in _said(log) if isinstance(user, r.User) and state.is_active(user.turn)]
        users = users[-REPLAYED_TURNS:] or ([state.turn.user] if state.turn else [])
        return Cursor(users[0].seq - 1 if users else state.seq)

    def earlier_messages(self) -> list[str]:
        """For the Up key, oldest first. A file of its own would keep masked secrets and deleted sessions."""
        home = self.stack.home
        recent = listing.page(home, limit=RECALLED_SESSIONS, workspace=self.workspace, children=False).sessions
        messages: list[str] = []
        for session in [*(listed.id for listed in reversed(recent) if listed.id != self.session), self.session]:
            with suppress(PerdureError):
                messages += (record.content for record in _said(Log(home, session)))
        return messages[-RECALLED_MESSAGES:]


def _said(log: Log) -> list[r.User | r.Steer]:
    return [entry for entry in log.scan(log.segments[-1]).entries if isinstance(entry, r.User | r.Steer)]
