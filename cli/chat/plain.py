"""A chat without a terminal to draw on: each line of stdin is one turn, shown as `run` shows it."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from ...protocol.client import Cursor, Perdure, Session
from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.text import decode_saved
from ...protocol.wire.frames import Ok
from ..common import has_terminal, say
from . import commands, waits
from .listener import Listener
from .options import Chat


class _Leave(Exception):
    """/detach, or the end of input during a wait."""


def converse(perdure: Perdure, chat: Chat) -> None:
    say(f"session {chat.session}", dim=True)
    try:
        with suppress(_Leave):
            PlainChat(perdure, chat).run()
    except KeyboardInterrupt:
        _take_leave(chat)
        raise
    _take_leave(chat)


class PlainChat:
    def __init__(self, perdure: Perdure, chat: Chat) -> None:
        self._perdure = perdure
        self._chat = chat
        self._unseen: Cursor | None = None  # after which prompts that were queued during a turn of ours begin

    def run(self) -> None:
        """A turn that is still open goes first, except that a script's commands need not sit out its wait."""
        park = self._chat.state().parked
        if park and waits.hint(park) and not has_terminal():
            say(waits.waiting(park), dim=True)
        elif self._chat.exists():
            self._watch()
        for line in filter(str.strip, _lines()):
            with _forgiving():
                self._take(line)
            if self._unseen and has_terminal():
                with _forgiving():
                    self._watch()

    def _take(self, line: str) -> None:
        command = commands.parse(line)
        if command is None:
            self._take_turn(line)
        elif command.prompt and not self._chat.state().has_work:
            self._take_turn(command.prompt)
        else:
            self._run_command(command, following=False)

    def _take_turn(self, prompt: str) -> None:
        m.check_prompt(prompt, [])
        if self._unseen or self._chat.state().has_work:
            self._watch()
        listener = self._listener()
        try:
            listener.take_turn(prompt, speaker=self._chat.speaker)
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
            raise _Leave
        try:
            if command := commands.parse(line):
                self._run_command(command, following=True)
            elif line.strip():
                self._session().steer(line.rstrip("\n"), speaker=self._chat.speaker)
        except PerdureError as error:
            say(str(error.problem))

    def _run_command(self, command: commands.Command, *, following: bool) -> None:
        """While a turn is followed, its events say what was queued or withdrawn."""
        if command == commands.DETACH:
            raise _Leave
        if command.name == "/help":
            say("\n".join(f"{usage:18}{summary}" for usage, summary in commands.help_rows()))
        elif command.prompt:
            with closing(self._session().stream(command.prompt, speaker=self._chat.speaker, queue=True)) as events:
                first = next(events)
            if not following:
                say(first.text or f"Turn {first.turn} has begun.")
        else:
            request = command.request(self._chat)
            self._session()
            info = self._perdure.request(request, m.SessionInfo)
            if action := command.action(info):
                self._perdure.request(action, Ok)
            if not (action and following):
                say(command.report(self._chat, info))

    def _listener(self) -> Listener:
        return Listener(self._perdure, self._session(), self._read_during_wait, yes=self._chat.yes)

    def _session(self) -> Session:
        """A new session is made only when there is something to put in it."""
        chat = self._chat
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
