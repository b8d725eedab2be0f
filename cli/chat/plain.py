"""A chat without a terminal to draw on: each line of stdin is one turn, shown as `run` shows it."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NoReturn

from ...protocol.client import Cursor, Perdure, Session
from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.messages.attached import Attached
from ...protocol.text import decode_saved, one_line, printable
from ...protocol.wire.frames import Message
from ...protocol.wire.link import M
from ..common import has_terminal, say
from . import commands, waits
from .listener import Listener
from .mentions import read_mentions
from .options import Chat


def converse(perdure: Perdure, chat: Chat) -> None:
    lines = filter(str.strip, _lines())
    while True:
        say(f"session {chat.session}", dim=True)
        try:
            PlainChat(perdure, chat).run(lines)
        except commands.Leave as leave:
            if leave.to is None:
                _take_leave(chat)
                return
            for line in waits.left_for_another(chat):
                say(line, dim=True)
            chat = leave.to
        except KeyboardInterrupt:
            _take_leave(chat)
            raise


class PlainChat:
    """One session of the chat. It is a `commands.Host`."""

    def __init__(self, perdure: Perdure, chat: Chat) -> None:
        self.chat = chat
        self.is_following = False
        self._perdure = perdure
        self._unseen: Cursor | None = None  # after which prompts that were queued during a turn of ours begin

    def run(self, lines: Iterator[str]) -> NoReturn:
        """A turn that is still open goes first, except that a script's commands need not sit out its wait."""
        park = self.chat.state().parked
        if park and waits.hint(park) and not has_terminal():
            say(waits.waiting(park), dim=True)
        elif self.chat.exists():
            self._watch()
        for line in lines:
            with _forgiving():
                self._take(line)
            if self._unseen and has_terminal():
                with _forgiving():
                    self._watch()
        raise commands.Leave

    async def request(self, message: Message, kind: type[M], worker: str = "loop") -> M:
        self._session()
        return self._perdure.request(message, kind, worker)

    async def enqueue(self, typed: str) -> None:
        if not self.is_following and not self.chat.state().has_work:
            self._take_turn(typed)
            return
        files = self._attach(typed)
        with closing(self._session().stream(typed, speaker=self.chat.speaker, queue=True, files=files)) as events:
            first = next(events)
        if not self.is_following:
            say(first.text or f"Turn {first.turn} has begun.")

    def note(self, text: str) -> None:
        say(text)

    def patch(self, text: str) -> None:
        print(printable(text), end="", flush=True)

    def table(self, rows: list[tuple[str, str]]) -> None:
        margin = 2 + max(len(name) for name, _ in rows)
        say("\n".join(name.ljust(margin) + text for name, text in rows))

    def _take(self, line: str) -> None:
        if command := commands.parse(line):
            self._run_command(command, following=False)
        else:
            self._take_turn(line)

    def _attach(self, typed: str) -> list[Attached]:
        files, notes = read_mentions(typed, self.chat.session_workspace())
        for note in notes:
            say(note)
        if files:
            say(one_line(f"Attached {', '.join(files)}."), dim=True)
        return list(files.values())

    def _take_turn(self, prompt: str) -> None:
        m.check_prompt(prompt, [])
        if self._unseen or self.chat.state().has_work:
            self._watch()
        files = self._attach(prompt)
        listener = self._listener()
        try:
            listener.take_turn(prompt, speaker=self.chat.speaker, files=files)
        finally:
            listener.stop_listening()
            self._unseen = listener.cursor if listener.saw_queued else None

    def _watch(self) -> None:
        listener = self._listener()
        after = self._unseen
        self._unseen = None
        try:
            listener.watch(after)
        finally:
            listener.stop_listening()

    def _read_during_wait(self) -> None:
        if not (line := decode_saved(sys.stdin.buffer.readline())):
            raise commands.Leave
        try:
            if command := commands.parse(line):
                self._run_command(command, following=True)
            elif line.strip():
                self._session().steer(line.rstrip("\n"), speaker=self.chat.speaker, files=self._attach(line))
        except PerdureError as error:
            say(str(error.problem))

    def _run_command(self, command: commands.Command, *, following: bool) -> None:
        self.is_following = following
        with suppress(StopIteration):
            command.run(self).send(None)  # nothing here suspends, so one step takes it to its end

    def _listener(self) -> Listener:
        return Listener(self._perdure, self._session(), self._read_during_wait, yes=self.chat.yes)

    def _session(self) -> Session:
        """A new session is made only when there is something to put in it."""
        chat = self.chat
        return self._perdure.session(chat.session, workspace=chat.workspace, create=not chat.exists())


@contextmanager
def _forgiving() -> Iterator[None]:
    """A script stops at the first line that fails, since those after it may count on it. A person goes on."""
    try:
        yield
    except (PerdureError, SystemExit, KeyboardInterrupt) as stop:  # the three ways in which `run` fails
        if not has_terminal():
            raise
        if isinstance(stop, PerdureError):
            say(str(stop.problem))


def _take_leave(chat: Chat) -> None:
    for line in waits.left_behind(chat.state()):
        say(line, dim=True)


def _lines() -> Iterator[str]:
    """Each as soon as it is whole. A line over the limit arrives cut, but still too long to be accepted."""
    while sys.stdin:
        if has_terminal():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (data := sys.stdin.buffer.readline(m.MAX_PROMPT_BYTES + 8)):
            return
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # its lines do not end where `readline` stops
            yield from decode_saved(data + sys.stdin.buffer.read()).split("\n")
        else:
            yield from decode_saved(data).split("\n")
