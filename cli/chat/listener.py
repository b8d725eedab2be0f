"""How the plain chat follows turns: as `run` does, but a person's lines are read while the turn waits."""

from collections.abc import Callable

from ...protocol.client import Cursor, Event, Perdure, Session
from ...protocol.session import records as r
from ...protocol.views.wording import brief
from ..common import has_terminal
from ..follow import Follower
from . import waits


class Listener(Follower):
    """`read_line` is called when a line has been typed during a wait."""

    def __init__(self, perdure: Perdure, session: Session, read_line: Callable[[], None], *, yes: bool) -> None:
        super().__init__(perdure, session, yes=yes)
        self.cursor: Cursor | None = None  # of the last event shown
        self.saw_queued = False
        self._read_line = read_line
        self._listening = False

    def watch(self, after: Cursor | None = None) -> Event | None:
        if (end := super().watch(after)) and end.text:
            self._say(end.text, dim=False)
        return end

    def stop_listening(self) -> None:
        if self._listening:
            self._listening = False
            self._connection.remove_reader(0)

    def _show_event(self, event: Event) -> None:
        self.cursor = event.cursor
        if isinstance(event.record, r.EndsWait):
            self.stop_listening()
        super()._show_event(event)
        match event.record:
            case r.Park() as park if event.text and has_terminal():  # what is typed ahead of a short retry is a turn
                self._say(f"{waits.hint(park)}, /cancel stops the turn, and other words steer it.")
                self._listening = True
                self._connection.add_reader(0, self._read_line)
            case r.Queued():
                self.saw_queued = True
            case r.User() as user if user.queued:
                self._say(f"The queued prompt {user.queued} begins: {brief(user.content)}")
            case _:
                pass
