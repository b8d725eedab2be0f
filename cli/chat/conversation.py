"""A chat's side of a session: it follows every turn, whoever began it, and sends what is typed in order."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing

from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.messages.events import Cursor, Ended, Logged, Meter, Said
from ...protocol.paths import new_key
from ...protocol.session import records as r
from ...protocol.session.usage import Totals
from ...protocol.text import one_line
from ...protocol.wire.frames import Ok
from . import commands
from .options import Seat
from .restarts import Keeper
from .view import View

MAX_UNSENT = 100


class Conversation:
    def __init__(self, seat: Seat, view: View, changed: Callable[[], None]) -> None:
        self.turn, self.meter = 0, Meter(Totals(), 0, 0, "")
        self.since: float | None = None  # when the open turn began
        self.doing = ""  # in the open turn
        self.sending = ""  # what is on its way to the loop, in a word
        self.cancelling = False
        self.question: r.Question | None = None
        self.question_rows = 0
        self.keeper = Keeper(seat.stack, self._note)
        self._seat, self._view, self._changed, self._peer = seat, view, changed, self.keeper.peer
        self._unsent: asyncio.Queue[str | commands.Command] = asyncio.Queue(MAX_UNSENT)
        self._opened: asyncio.Future[tuple[m.SessionInfo, Cursor]] = asyncio.Future()
        self._beginning = ""  # the key of a turn that was sent, until its `user` record arrives
        self._withdrawn = False  # Ctrl-C came before the message that is being sent had left

    @property
    def busy(self) -> bool:
        """Whether there is a turn to cancel."""
        return self.since is not None or bool(self._beginning)

    async def run(self) -> None:
        """Returns at /detach, once all that was typed before it has been acknowledged."""
        tasks = [asyncio.create_task(work) for work in (self._send_all(), self._follow(), self.keeper.keep())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._peer.link.close()

    def send(self, typed: str | commands.Command) -> None:
        if self._unsent.full():
            raise PerdureError("overloaded", f"{MAX_UNSENT} lines are waiting to be sent.", "See `perdure status`.")
        self._unsent.put_nowait(typed)

    def cancel(self) -> None:
        self._withdrawn, self.cancelling = True, self.busy
        if self.busy:
            self._peer.hint(m.CancelTurn(self._seat.session, 0 if self._beginning else self.turn, self._beginning))

    def decide(self, verdict: r.Verdict) -> None:
        if self.question:
            self._peer.hint(m.Decide(self._seat.session, self.question.seq, verdict))
        self.question = None

    async def _send_all(self) -> None:
        if self._seat.exists():
            await self._open()
        else:
            self._note(f"New session {self._seat.session} in {one_line(self._seat.workspace)}. /help lists the keys.")
        while (typed := await self._unsent.get()) != commands.DETACH:
            self.sending = "summarising" if typed == commands.COMPACT else "sending"
            try:
                await (self._say(typed) if isinstance(typed, str) else self._obey(typed))
            except PerdureError as error:
                self._view.problem(error.problem)
            self.sending = ""
            self._changed()
        if len(self._peer.link) > 1:  # besides the following, a cancel or an answer is still on its way
            await self._peer.call(m.Describe(self._seat.session), m.SessionInfo)

    async def _open(self) -> m.SessionInfo:
        """A new session is made only when there is something to put in it."""
        if self._opened.done():
            return await self._peer.call(m.Describe(self._seat.session), m.SessionInfo)
        existed = self._seat.exists()
        info = await self._peer.call(self._seat.opening(), m.SessionInfo)
        self.turn, self.meter = info.turns, info.meter
        self._opened.set_result((info, self._seat.replay_from()))
        if existed:
            self._note(f"Session {info.session} in {one_line(info.workspace)}. /help lists the keys.")
        return info

    async def _say(self, content: str) -> None:
        """A turn may end, or another client begin one, between looking and sending."""
        self._withdrawn = False
        run = (await self._open()).run
        if self._withdrawn:
            self._view.note("The message was not sent. Up recalls it.")
            return
        try:
            await (self._steer(run, content) if run else self._begin(content))
        except PerdureError as error:
            if error.problem.type == "no_such_run":
                await self._begin(content)
            elif error.problem.type == "session_busy" and (run := (await self._open()).run):
                await self._steer(run, content)
            else:
                raise

    async def _steer(self, run: str, content: str) -> None:
        await self._peer.call(m.SteerTurn(self._seat.session, new_key(), run, content, [], self._seat.speaker), Ok)

    async def _begin(self, content: str) -> None:
        """Waits only for the acknowledgement: the turn's events come through `_follow`, like anyone's."""
        turn = self._seat.turn(content)
        self._beginning = turn.key
        try:
            async with aclosing(self._peer.stream(turn)) as events:
                await anext(events)
        except PerdureError:
            self._beginning, self.cancelling = "", False
            raise

    async def _obey(self, command: commands.Command) -> None:
        request = command.request(self._seat)
        await self._open()
        info = await self._peer.call(request, m.SessionInfo)
        self.meter = info.meter
        self._view.note(command.report(self._seat, info))

    async def _follow(self) -> None:
        info, cursor = await asyncio.shield(self._opened)
        first = True
        async with aclosing(self._peer.stream(m.Follow(info.session, cursor=cursor))) as events:
            async for event in events:
                if first and isinstance(event, Logged) and event.record.turn > 1:
                    self._view.note(f"For the turns before {event.record.turn}: perdure sessions show {info.session}")
                first = False
                if isinstance(event, Said | Logged | Ended):
                    self._view.show(event)
                    self._track(event, info)
                    self._changed()

    def _track(self, event: Said | Logged | Ended, opened: m.SessionInfo) -> None:
        if isinstance(event, Said):
            self.doing = "writing" if event.lane == "text" else "thinking"
            return
        is_new = event.cursor.seq > opened.seq
        if event.meter and is_new:
            self.meter = event.meter
        match event.record if isinstance(event, Logged) else event.end:
            case r.User() as user:
                self.turn, self.since = max(self.turn, user.turn), min(user.time, time.time())
                self._beginning = "" if user.key == self._beginning else self._beginning
            case r.Request() as request:
                self.doing = "summarising" if request.purpose == "summary" else "waiting for the model"
            case r.Miss(remedy="retry"):
                self.doing = "waiting to try again"
            case r.Question() as question if is_new or question == opened.question:
                self._ask(question)
            case r.Dispatch() if isinstance(event, Logged) and event.call:
                self.doing = f"calling {event.call.name}"
            case r.Answer() | r.Result():
                self.question = None
            case r.End():
                self.since, self.question, self.doing, self.cancelling = None, None, "", False

    def _ask(self, question: r.Question) -> None:
        self.question, self.doing = question, "waiting for permission"
        if self._seat.yes:
            self.decide("allow")
        else:
            self.question_rows = self._view.question(question)

    def _note(self, text: str) -> None:
        self._view.note(text)
        self._changed()
