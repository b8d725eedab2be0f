"""A chat's side of a session: it follows every turn, whoever began it, and sends what is typed in order."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing
from typing import Any

from ...protocol.client import AsyncPerdure, AsyncSession, Cursor, Event
from ...protocol.errors import PerdureError
from ...protocol.messages.events import Meter
from ...protocol.messages.loop import SessionInfo
from ...protocol.paths import new_key
from ...protocol.session import records as r
from ...protocol.session.usage import Totals
from ...protocol.text import one_line
from ...protocol.wire.frames import Ok
from . import commands, waits
from .options import Chat
from .restarts import RestartWatcher
from .view import View

MAX_UNSENT = 100
CHECKING = "running the check"


class Conversation:
    def __init__(self, chat: Chat, view: View, changed: Callable[[], None]) -> None:
        self.turn = 0
        self.meter = Meter(Totals(), 0, 0, "")
        self.since: float | None = None  # when the open turn began
        self.doing = ""  # in the open turn
        self.waiting: r.Park | None = None
        self.queued: set[int] = set()  # the numbers of the prompts in the inbox
        self.sending = ""  # what is on its way to the loop, in a word
        self.cancelling = False
        self.question: r.Question | None = None
        self.question_rows = 0
        self.restarts = RestartWatcher(chat.stack.home, self._note)
        self._chat = chat
        self._view = view
        self._changed = changed
        self._perdure = AsyncPerdure(stack=chat.stack)
        self._session = AsyncSession(self._perdure, chat.session)
        self._unsent: asyncio.Queue[str | commands.Command] = asyncio.Queue(MAX_UNSENT)
        self._background: set[asyncio.Task[None]] = set()  # cancels and answers, which do not wait in that queue
        self._opened: asyncio.Future[tuple[SessionInfo, Cursor]] = asyncio.Future()
        self._beginning = ""  # the key of a turn that was sent, until its `user` record arrives
        self._withdrawn = False  # Ctrl-C came before the message that is being sent had left

    @property
    def busy(self) -> bool:
        """Whether there is a turn to cancel."""
        return self.since is not None or bool(self._beginning)

    async def run(self) -> None:
        """Returns at /detach, once all that was typed before it has been acknowledged."""
        tasks = [asyncio.create_task(work) for work in (self._send_all(), self._follow(), self.restarts.watch())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            tasks += self._background
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await self._perdure.close()

    def send(self, typed: str | commands.Command) -> None:
        if self._unsent.full():
            raise PerdureError("overloaded", f"{MAX_UNSENT} lines are waiting to be sent.", "See `perdure status`.")
        self._unsent.put_nowait(typed)

    def cancel(self) -> None:
        self._withdrawn = True
        self.cancelling = self.busy
        if self._beginning:
            self._in_background(self._session.cancel(key=self._beginning))
        elif self.busy:
            self._in_background(self._session.cancel(self.turn))

    def decide(self, verdict: r.Verdict) -> None:
        if self.question:
            self._in_background(self._session.answer(self.question, verdict))
        self.question = None

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(self._showing_failure(work))
        self._background.add(task)
        task.add_done_callback(self._background.discard)

    async def _showing_failure(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except PerdureError as error:
            self._view.problem(error.problem)
            self._changed()

    async def _send_all(self) -> None:
        if self._chat.exists():
            await self._open()
        else:
            self._note(f"New session {self._chat.session} in {one_line(self._chat.workspace)}. /help lists the keys.")
        while (typed := await self._unsent.get()) != commands.DETACH:
            self.sending = "summarising" if typed == commands.COMPACT else "sending"
            await self._showing_failure(self._say(typed) if isinstance(typed, str) else self._run_command(typed))
            self.sending = ""
            self._changed()
        await asyncio.gather(*self._background)

    async def _open(self) -> SessionInfo:
        """A new session is made only when there is something to put in it."""
        if self._opened.done():
            await self._perdure.start()  # now, so that a cancel cannot overtake the turn that it is meant for
            return await self._session.info()
        existed = self._chat.exists()
        await self._perdure.session(self._chat.session, workspace=self._chat.workspace, create=not existed)
        info = await self._session.info()
        self.turn = info.turns
        self.meter = info.meter
        self.queued = {prompt.number for prompt in info.queue}
        cursor = self._chat.replay_from()
        self._opened.set_result((info, cursor))
        if existed:
            self._note(f"Session {info.session} in {one_line(info.workspace)}. /help lists the keys.")
        if any(number <= cursor.seq for number in self.queued):  # the replay will not show them all
            self._note(waits.list_queue(info.queue))
        return info

    async def _say(self, content: str) -> None:
        """A turn may end, or another client begin one, between looking and sending."""
        self._withdrawn = False
        info = await self._open()
        begin = self._enqueue if info.queue else self._begin  # a new turn cannot pass those that are queued
        if self._withdrawn:
            self._view.note("The message was not sent. Up recalls it.")
            return
        try:
            await (self._steer(content) if info.run else begin(content))
        except PerdureError as error:
            if error.problem.type == "no_such_run":
                await begin(content)
            elif error.problem.type == "session_busy" and (await self._open()).run:
                await self._steer(content)
            else:
                raise

    async def _steer(self, content: str) -> None:
        await self._session.steer(content, speaker=self._chat.speaker)

    async def _begin(self, content: str) -> None:
        """Waits only for the acknowledgement: the turn's events come through `_follow`, like anyone's."""
        self._beginning = new_key()
        try:
            async with aclosing(self._session.stream(content, key=self._beginning, speaker=self._chat.speaker)) as own:
                await anext(own)
        except PerdureError:
            self._beginning = ""
            self.cancelling = False
            raise

    async def _enqueue(self, content: str) -> None:
        async with aclosing(self._session.stream(content, speaker=self._chat.speaker, queue=True)) as own:
            await anext(own)

    async def _run_command(self, command: commands.Command) -> None:
        if command.prompt:
            await self._open()
            await self._enqueue(command.prompt)
            return
        request = command.request(self._chat)
        await self._open()
        info = await self._perdure.request(request, SessionInfo)
        self.meter = info.meter
        if action := command.action(info):
            await self._perdure.request(action, Ok)
        # What an action does comes through `_follow`, unless it is done to a helper.
        if not action or (command.name == "/wake" and info.waiting and info.waiting.child):
            self._view.note(command.report(self._chat, info))

    async def _follow(self) -> None:
        info, cursor = await asyncio.shield(self._opened)
        first = True
        async with aclosing(self._session.follow(cursor, until="ever")) as events:
            async for event in events:
                if first and event.record and event.turn > 1:
                    self._view.note(f"For the turns before {event.turn}: perdure sessions show {info.session}")
                first = False
                self._view.show(event)
                self._track(event, info)
                self._changed()

    def _track(self, event: Event, opened: SessionInfo) -> None:
        is_new = event.cursor.seq > opened.seq
        if event.meter and is_new:
            self.meter = event.meter
        if isinstance(event.record, r.EndsWait):
            self.waiting = None
        match event.record:
            case None:
                self.doing = "thinking" if event.kind.startswith("thought") else "writing"
            case r.User() as user:
                self.turn = max(self.turn, user.turn)
                self.since = min(user.time, time.time())
                self.queued.discard(user.queued)
                if user.key == self._beginning:
                    self._beginning = ""
            case r.Request() as request:
                self.doing = "summarising" if request.purpose == "summary" else "waiting for the model"
            case r.Park() as park:
                self.waiting = park
            case r.Queued() as queued if is_new:
                self.queued.add(queued.seq)
            case r.Withdrawn() as withdrawn:
                self.queued.discard(withdrawn.queued)
            case r.Check():
                self.doing = CHECKING
            case r.Question() as question if is_new or question == opened.question:
                self._ask(question)
            case r.Dispatch() if event.call and self.doing != CHECKING:
                self.doing = f"calling {event.call.name}"
            case r.Answer() as answer:
                if self.question and answer.verdict != "expired":
                    verdict = "allowed" if answer.verdict.startswith("allow") else "denied"
                    self._view.note(f"The call was {verdict} from another client.")
                elif self.question and self.question.relayed:  # no result here will say that it expired
                    self._view.note(event.text)
                self.question = None
            case r.Result():
                self.question = None
            case r.End():
                self.since = None
                self.question = None
                self.doing = ""
                self.cancelling = False
            case _:
                pass

    def _ask(self, question: r.Question) -> None:
        self.question = question
        if self._chat.yes:
            self.decide("allow")
        else:
            self.question_rows = self._view.question(question)

    def _note(self, text: str) -> None:
        self._view.note(text)
        self._changed()
