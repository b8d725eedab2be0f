"""A chat without a terminal to draw on: each line of stdin is one turn, shown as `run` shows it."""

import codecs
import sys
from collections.abc import Iterator

from ...protocol.client import Perdure
from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.text import decode_saved
from ..common import has_terminal, say
from ..follow import Follower
from . import commands
from .options import Chat


def converse(perdure: Perdure, chat: Chat) -> None:
    """A script stops at the first line that fails, since those after it may count on it. A person goes on."""
    say(f"session {chat.session}", dim=True)
    if chat.exists():  # a turn that is still open goes first
        Follower(perdure, perdure.session(chat.session, create=False), yes=chat.yes).watch()
    for line in filter(str.strip, _lines()):
        try:
            command = commands.parse(line)
            if command == commands.DETACH:
                return
            if command:
                _run_command(perdure, chat, command)
            else:
                m.check_prompt(line, [])
                session = perdure.session(chat.session, workspace=chat.workspace, create=not chat.exists())
                Follower(perdure, session, yes=chat.yes).take_turn(line, speaker=chat.speaker)
        except (PerdureError, SystemExit, KeyboardInterrupt) as stop:  # the three ways in which `run` fails
            if not has_terminal():
                raise
            if isinstance(stop, PerdureError):
                say(str(stop.problem))


def _run_command(perdure: Perdure, chat: Chat, command: commands.Command) -> None:
    if command.name == "/help":
        say("\n".join(f"{usage:18}{summary}" for usage, summary in commands.help_rows()))
        return
    request = command.request(chat)
    perdure.session(chat.session, workspace=chat.workspace, create=not chat.exists())
    say(command.report(chat, perdure.request(request, m.SessionInfo)))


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
