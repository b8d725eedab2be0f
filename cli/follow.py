"""Following a turn in a plain terminal or a pipe: its words on stdout, and all else on stderr."""

import os
import signal
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..protocol.messages.events import Ended, Logged, Said
from ..protocol.messages.loop import Decide, Describe, SessionInfo
from ..protocol.session import records as r
from ..protocol.text import printable
from ..protocol.views.wording import RESTARTED, describe, whole_call
from ..protocol.wire.blocking import Client
from ..protocol.wire.frames import Message
from .common import has_terminal, say

_ANSWERS: dict[str, r.Verdict] = {"y": "allow", "a": "allow_always"}


class Follower:
    """`standing` answers every permission question; without it, the terminal is asked if there is one."""

    def __init__(self, client: Client, session: str, *, quiet: bool, standing: r.Verdict | None) -> None:
        self._client, self._session, self._quiet, self._standing = client, session, quiet, standing
        self._mid_line = False
        self._question = 0  # that the terminal is being asked

    def follow(self, request: Message) -> Ended | None:
        """Returns the last turn's ending."""
        ended = None
        try:
            for event in self._client.stream(request):
                match event:
                    case Said(lane="text"):
                        self._print(event)
                    case Logged():
                        self._logged(event)
                    case Ended():
                        ended = event
        finally:
            self._stop_asking()
            self._end_line()
        return ended

    def _print(self, said: Said) -> None:
        if self._quiet:
            return
        if said.anew:
            self._say(RESTARTED)
        if said.text:
            # A pipe gets the text as it is; a terminal must not be driven by it.
            _write(printable(said.text) if sys.stdout.isatty() else said.text)
            self._mid_line = not said.text.endswith("\n")

    def _logged(self, event: Logged) -> None:
        record = event.record
        if isinstance(record, r.Reply):
            self._end_line()
        elif isinstance(record, r.Question):
            self._ask(record)
        elif isinstance(record, r.Answer | r.Result):
            self._stop_asking()
        # A resume in mid-line is not worth breaking the line for: the text simply goes on.
        if (line := _aside(event)) and not (self._mid_line and sys.stdout.isatty() and isinstance(record, r.Resume)):
            self._say(line, break_line=sys.stdout.isatty())

    def _ask(self, question: r.Question) -> None:
        if self._client.call(Describe(self._session), SessionInfo).question != question:
            return  # answered before this client came to it
        if self._standing:
            if self._standing == "deny":
                self._say(f"Denied {question.about.name}, as there is no terminal to ask. --yes allows every call.")
            self._decide(question.seq, self._standing)
            return
        quoted = "".join(f"\n  | {line}" for line in whole_call(question.about).split("\n"))
        self._say(question.reason + quoted, dim=False)
        if has_terminal():
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question cannot be its answer
            print("Allow? [y]es, [a]lways in this session, [N]o: ", end="", file=sys.stderr, flush=True)
            self._question = question.seq
            self._client.add_reader(0, self._read_answer)

    def _read_answer(self) -> None:
        typed = os.read(0, 4096).decode(errors="replace").strip().lower()
        question, self._question = self._question, 0
        self._client.remove_reader(0)
        self._decide(question, _ANSWERS.get(typed[:1], "deny") if typed in ("y", "yes", "a", "always") else "deny")

    def _stop_asking(self) -> None:
        if self._question:
            self._question = 0
            self._client.remove_reader(0)
            print(file=sys.stderr)

    def _decide(self, question: int, verdict: r.Verdict) -> None:
        self._client.link.send(Decide(self._session, question, verdict), lambda answer, final: None)

    def _say(self, text: str, *, dim: bool = True, break_line: bool = True) -> None:
        if break_line:
            self._end_line()
        say(text, dim=dim)

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            _write("\n")


def _write(text: str) -> None:
    """If the reader has gone, the turn is still followed, since the exit code is to say how it ended."""
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def first_interrupt(client: Client, action: Callable[[], None]) -> Iterator[None]:
    """The first Ctrl-C runs `action` between two of the client's events. A second raises KeyboardInterrupt."""
    pressed, press = os.pipe()

    def on_signal(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.write(press, b"!")

    def on_pressed() -> None:
        client.remove_reader(pressed)
        action()

    client.add_reader(pressed, on_pressed)
    before = signal.signal(signal.SIGINT, on_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
        client.remove_reader(pressed)
        os.close(pressed)
        os.close(press)


def _aside(event: Logged) -> str:
    if isinstance(event.record, r.Question | r.Answer) or not (words := describe(event)):
        return ""
    return {r.Dispatch: "> ", r.Result: "  "}.get(type(event.record), "") + words
