"""A chat's side of a session: it follows every turn, whoever began it, and sends what is typed in order."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any

from msgspec.structs import replace

from ...protocol.client import AsyncPerdure, AsyncSession, Cursor, Event
from ...protocol.commands import list_queue
from ...protocol.errors import PerdureError
from ...protocol.messages.attached import Attached
from ...protocol.messages.events import Meter
from ...protocol.messages.loop import SessionInfo
from ...protocol.paths import new_key
from ...protocol.session import records as r
from ...protocol.session.usage import Totals
from ...protocol.text import one_line
from ...protocol.wire.frames import Message
from ...protocol.wire.link import M
from . import commands
from .mentions import read_mentions
from .options import Chat
from .restarts import RestartWatcher
from .view import View

MAX_UNSENT = 100
REFRESH_S = 2.0  # of the footer, while no event comes
CHECKING = "running the check"

Unsent = asyncio.Queue[str | commands.Command]


class Conversation:
    """One session of the chat. It is a `commands.Host`. What is still `unsent` when it ends goes to the next."""

    is_following = True

    def __init__(self, chat: Chat, view: View, changed: Callable[[], None], unsent: Unsent) -> None:
        model = chat.stack.settings.model
        self.workspace = chat.workspace
        self.turn = 0
        self.meter = Meter(Totals(), 0, model.context_tokens, model.name or model.provider)
        self.since: float | None = None  # when the open turn began
        self.doing = ""  # in the open turn
        self.waiting: r.Park | None = None
        self.queued: set[int] = set()  # the numbers of the prompts in the inbox
        self.sending = ""  # what is on its way to the loop, in a word
        self.cancelling = False
        self.question: r.Question | None = None
        self.question_rows = 0
        self.restarts = RestartWatcher(chat.stack.home, self.note)
        self.chat = chat
        self._view = view
        self._changed = changed
        self._perdure = AsyncPerdure(stack=chat.stack)
        self._session = AsyncSession(self._perdure, chat.session)
        self._unsent = unsent
        self._opening = asyncio.Lock()
        self._stale = asyncio.Event()  # the meter may have changed
        self._background: set[asyncio.Task[None]] = set()  # cancels and answers, which do not wait in that queue
        self._opened: asyncio.Future[tuple[SessionInfo, Cursor]] = asyncio.Future()
        self._beginning = ""  # the key of a turn that was sent, until its `user` record arrives
        self._withdrawn = False  # Ctrl-C came before the message that is being sent had left

    @property
    def busy(self) -> bool:
        """Whether there is a turn to cancel."""
        return self.since is not None or bool(self._beginning)

    async def run(self) -> Chat | None:
        """Returns at /detach, or with what /new or /resume chose, once all that was typed before is acknowledged."""
        works = self._send_all(), self._follow(), self._keep_current(), self.restarts.watch()
        tasks = [asyncio.create_task(work) for work in works]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return done.pop().result()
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

    def decide(self, verdict: r.Verdict, reason: str = "") -> None:
        if self.question:
            self._in_background(self._session.answer(self.question, verdict, reason))
        self.question = None

    async def request(self, message: Message, kind: type[M], worker: str = "loop") -> M:
        await self._open()
        return await self._perdure.request(message, kind, worker)

    async def enqueue(self, typed: str) -> None:
        files = await self._attach(typed)
        await self._open()
        await self._enqueue(typed, files)

    def note(self, text: str) -> None:
        self._view.note(text)
        self._changed()

    def table(self, rows: list[tuple[str, str]]) -> None:
        self._view.table(rows)

    def patch(self, text: str) -> None:
        self._view.patch(text)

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

    async def _send_all(self) -> Chat | None:
        if self.chat.exists():
            await self._open()
        else:
            self.note(f"New session {self.chat.session} in {one_line(self.workspace)}. /help lists the keys.")
        while True:
            typed = await self._unsent.get()
            self.sending = "summarising" if typed == commands.COMPACT else "sending"
            try:
                await self._showing_failure(self._say(typed) if isinstance(typed, str) else typed.run(self))
            except commands.Leave as leave:
                await asyncio.gather(*self._background)
                return leave.to
            self.sending = ""
            self._changed()

    async def _open(self) -> SessionInfo:
        """A new session is made only when there is something to put in it."""
        async with self._opening:
            if not self._opened.done():
                return await self._join()
        await self._perdure.start()  # now, so that a cancel cannot overtake the turn that it is meant for
        return await self._session.info()

    async def _join(self) -> SessionInfo:
        existed = self.chat.exists()
        await self._perdure.session(self.chat.session, workspace=self.chat.workspace, create=not existed)
        info = await self._session.info()
        self.turn = self.chat.latest_turn()
        self.meter = _meter_of(info)
        self.workspace = info.workspace
        self.queued = {prompt.number for prompt in info.queue}
        cursor = self.chat.replay_from()
        self._opened.set_result((info, cursor))
        if existed:
            self.note(f"Session {info.session} in {one_line(info.workspace)}. /help lists the keys.")
        if any(number <= cursor.seq for number in self.queued):  # the replay will not show them all
            self.note(list_queue(info.queue))
        return info

    async def _keep_current(self) -> None:
        """Few events have a meter, and none comes when the settings change or another client creates the session."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_S):  # `wait_for` can swallow the cancel that ends the chat
                    await self._stale.wait()
            self._stale.clear()
            with suppress(PerdureError):  # `_follow` or the next message meets the same failure
                if self._opened.done():
                    info = await self._session.info()
                    self.workspace = info.workspace
                    # A request in flight counts as unreported, so during a turn the usage is that of its events.
                    meter = replace(_meter_of(info), usage=self.meter.usage) if info.run else _meter_of(info)
                    if meter != self.meter:
                        self.meter = meter
                        self._changed()
                elif self.chat.exists():
                    await self._open()

    async def _attach(self, typed: str) -> list[Attached]:
        files, notes = await asyncio.to_thread(read_mentions, typed, self.workspace)
        for note in notes:
            self.note(note)
        return list(files.values())

    async def _say(self, content: str) -> None:
        """A turn may end, or another client begin one, between looking and sending."""
        self._withdrawn = False
        files = await self._attach(content)
        info = await self._open()
        begin = self._enqueue if info.queue else self._begin  # a new turn cannot pass those that are queued
        if self._withdrawn:
            self._view.note("The message was not sent. Up recalls it.")
            return
        try:
            await (self._steer if info.run else begin)(content, files)
        except PerdureError as error:
            if error.problem.type == "no_such_run":
                await begin(content, files)
            elif error.problem.type == "session_busy" and (await self._open()).run:
                await self._steer(content, files)
            else:
                raise

    async def _steer(self, content: str, files: list[Attached]) -> None:
        await self._session.steer(content, speaker=self.chat.speaker, files=files)

    async def _begin(self, content: str, files: list[Attached]) -> None:
        """Waits only for the acknowledgement: the turn's events come through `_follow`, like anyone's."""
        self._beginning = new_key()
        own = self._session.stream(content, key=self._beginning, speaker=self.chat.speaker, files=files)
        try:
            async with aclosing(own):
                await anext(own)
        except PerdureError:
            self._beginning = ""
            self.cancelling = False
            raise

    async def _enqueue(self, content: str, files: list[Attached]) -> None:
        async with aclosing(self._session.stream(content, speaker=self.chat.speaker, queue=True, files=files)) as own:
            await anext(own)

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
            self.meter = replace(self.meter, usage=event.meter.usage)
        if event.record and is_new:
            self._stale.set()
        if isinstance(event.record, r.EndsWait):
            self.waiting = None
        match event.record:
            case None if event.kind != "output":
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
            case r.Withdrawn(queued=number) | r.Steer(queued=number):
                self.queued.discard(number)
            case r.Rewind() if is_new:
                self.turn = self.chat.latest_turn()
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
        if self.chat.yes and not question.needs_person:
            self.decide("allow")
        else:
            self.question_rows = self._view.question(question)


def _meter_of(info: SessionInfo) -> Meter:
    """The loop's tells of the latest request. Between turns, a person wants to see the model of the next one."""
    meter = info.meter
    if (info.run and meter.model) or not info.model_name:
        return meter
    window = info.context_tokens or (meter.window if meter.model == info.model_name else 0)
    return replace(meter, model=info.model_name, window=window)
