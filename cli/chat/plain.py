"""A chat without a terminal to draw on: each line of stdin is one turn, shown as `run` shows it."""

import codecs
import sys
from collections.abc import Iterator

from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.text import decode_saved
from ...protocol.wire.blocking import Client
from ..common import has_terminal, say
from ..follow import Follower
from ..run import conclude, take_turn
from . import commands
from .options import Seat


def converse(seat: Seat) -> None:
    """A script stops at the first line that fails, since those after it may count on it. A person goes on."""
    client = Client(seat.stack.home, "loop", seat.stack.tend)
    say(f"session {seat.session}", dim=True)
    if seat.exists():  # a turn that is still open goes first
        follower = Follower(client, seat.session, quiet=False, standing="allow" if seat.yes else None)
        follower.follow(m.Follow(seat.session, "idle"))
    for line in filter(str.strip, _lines()):
        try:
            if (command := commands.parse(line)) == commands.DETACH:
                return
            _obey(client, seat, command) if command else _say(client, seat, line)
        except (PerdureError, SystemExit, KeyboardInterrupt) as stop:  # the three ways in which `run` fails
            if not has_terminal():
                raise
            if isinstance(stop, PerdureError):
                say(str(stop.problem))


def _say(client: Client, seat: Seat, content: str) -> None:
    m.check_prompt(content, [])
    client.call(seat.opening(), m.SessionInfo)
    ended, interrupted = take_turn(client, seat.turn(content), yes=seat.yes, quiet=False)
    conclude(ended, as_json=False, interrupted=interrupted)


def _obey(client: Client, seat: Seat, command: commands.Command) -> None:
    if command.name == "/help":
        say("\n".join(f"{usage:18}{summary}" for usage, summary in commands.help_rows()))
        return
    request = command.request(seat)
    client.call(seat.opening(), m.SessionInfo)
    say(command.report(seat, client.call(request, m.SessionInfo)))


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
