"""Showing a turn in a plain terminal or a pipe: its words on stdout, and all else on stderr."""

import os
import signal
import sys
import termios
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Literal, Unpack

from msgspec.structs import asdict

from ..protocol.client import Client, Cursor, Event, Perdure, Session, TurnFailed, TurnResult
from ..protocol.client.session import TurnOptions
from ..protocol.errors import PerdureError
from ..protocol.paths import new_key
from ..protocol.session.records import Question, Result, User
from ..protocol.session.tools import CHECK
from ..protocol.text import one_line, printable
from ..protocol.views.diffs import proposal
from ..protocol.views.wording import brief, clock_time, describe_call
from . import answers
from .common import emit_json, has_terminal, json_text, say

MATCHED_CHARACTERS = 200  # of the output that was shown, to find its end in the result
_MARKS = {"dispatch": "> ", "result": "  "}

Form = Literal["text", "json", "events"]


class Follower:
    """`yes` allows each call that the mode asks about. `form` is what stdout gets."""

    def __init__(self, perdure: Perdure, session: Session, *, yes: bool, form: Form = "text") -> None:
        self._connection = perdure.connection()
        self._session = session
        self._yes = yes
        self._form = form
        self._has_schema = False  # then the words are not printed, but only the JSON that was accepted
        self._mid_line = False
        self._printed: str | None = None  # the end of the running command's output, if any was shown
        self._has_pending = False  # its unfinished line is on the screen
        self._is_watching = False  # turns that others began
        self._asking: Question | None = None  # on the terminal

    def take_turn(self, prompt: str, **options: Unpack[TurnOptions]) -> None:
        """Ctrl-C cancels the turn. Unless the model finished, it raises what ends the command."""
        key = options["key"] = options.get("key") or new_key()
        options["on_question"] = self._ask_or_deny
        interrupted = False

        def cancel() -> None:
            nonlocal interrupted
            interrupted = True
            with suppress(PerdureError):  # the turn's own request meets the same failure
                self._session.cancel(key=key)

        with _first_interrupt(self._connection, cancel):
            try:
                end = self._show(self._session.stream(prompt, **options))
            except PerdureError as error:
                if not (interrupted and error.problem.type == "withdrawn"):
                    raise
                say("The prompt was taken out of the queue.")
                raise KeyboardInterrupt from None
        self.conclude(end, interrupted=interrupted)

    def watch(self, after: Cursor | None = None) -> Event | None:
        """Until no turn is open or queued. Returns the last turn's end."""
        self._is_watching = True
        return self._show(self._session.follow(after, on_question=self._ask))

    def conclude(self, end: Event | None, *, interrupted: bool = False) -> None:
        if end is None or (result := end.result) is None:
            return
        if self._form == "json":
            emit_json(self._fields(result))
        elif self._form == "text" and self._has_schema and result.stop_reason == "end_turn":
            emit_json(result.output)
        if result.stop_reason == "end_turn" and CHECK in result.call_counts:
            say("The check passed.", dim=True)
        if result.calls:
            say(result.calls, dim=True)
        if end.text and not result.error:
            say(end.text)
        if interrupted:
            raise KeyboardInterrupt
        if result.error:
            raise TurnFailed(result.error, result)
        if result.stop_reason != "end_turn":
            raise SystemExit(1)

    def _fields(self, result: TurnResult) -> dict[str, object]:
        left_out = {"text", "stop_reason"} if result.error else {"error"}
        if not result.refusal:
            left_out.add("refusal")
        if not (self._has_schema and result.stop_reason == "end_turn"):
            left_out.add("output")
        return {name: value for name, value in asdict(result).items() if name not in left_out}

    def _show(self, events: Iterable[Event]) -> Event | None:
        end = None
        try:
            with suppress(TurnFailed):  # `conclude` raises it, once the result is printed
                for event in events:
                    if end and end.text and event.kind == "user":
                        self._say(f"Turn {end.turn} did not finish. {end.text}", dim=False)
                    end = event if event.result else end
                    self._show_event(event)
        finally:
            self._stop_asking()
            self._erase_pending()
            self._end_line()
        return end

    def _show_event(self, event: Event) -> None:
        if event.kind in ("answer", "result"):
            self._stop_asking()
        self._erase_pending()
        if isinstance(event.record, User):
            self._has_schema = bool(event.record.schema)
        if self._form == "events":
            self._emit(event)
            return
        match event.kind:
            case "text" | "restart" if self._form == "json" or self._has_schema:
                pass
            case "text":
                # A pipe gets the text as it is; a terminal must not be driven by it.
                _write(printable(event.text) if sys.stdout.isatty() else event.text)
                self._mid_line = not event.text.endswith("\n")
            case "restart":
                self._say(event.text)
            case "output":
                self._show_output(event)
            case "result" if self._printed is not None and isinstance(event.record, Result):
                self._finish_output(event.record, self._printed)
                self._printed = None
            case "result" if event.call and isinstance(event.record, Result) and "rule" in event.record.facts:
                # It had neither a question nor a dispatch, so nothing has named it yet.
                self._say(f"Not run: {describe_call(event.call)}\n  {event.text}")
            case "reply":
                self._end_line()
            case "resume" if self._mid_line and sys.stdout.isatty():
                pass  # not worth breaking the line for: the text simply goes on
            case "thought" | "question" | "answer" | "end":
                pass
            case kind:
                if event.text:
                    self._say(_MARKS.get(kind, "") + event.text, break_line=sys.stdout.isatty())

    def _emit(self, event: Event) -> None:
        more: dict[str, object] = {
            "record": event.record,
            "call": event.call,
            "meter": event.meter,
            "pending": event.pending,
            "result": event.result and self._fields(event.result),
        }
        fields = {"kind": event.kind, "turn": event.turn, "text": event.text}
        emit_event(self._session.id, fields | {name: value for name, value in more.items() if value})

    def _show_output(self, event: Event) -> None:
        """An unfinished line is shown only where it can be drawn again."""
        self._printed = ((self._printed or "") + event.text)[-MATCHED_CHARACTERS:]
        self._say_lines(event.text)
        if event.pending and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            self._end_line()
            self._has_pending = True
            # With wrapping off, so that it takes one row however long it is.
            print(f"\x1b[?7l  | {one_line(event.pending)}\x1b[?7h", end="", file=sys.stderr, flush=True)

    def _finish_output(self, result: Result, printed: str) -> None:
        """A command's last lines, which often matter most, come only with its result."""
        lines = lines_after(printed, result.text)
        if result.status == "ok":
            self._say_lines("\n".join(lines))
        else:
            self._say_lines("\n".join(lines[:-1]))
            self._say(f"  {result.status}: {brief(''.join(lines[-1:]))}")

    def _say_lines(self, text: str) -> None:
        if text:
            self._say("\n".join(f"  | {line}" for line in text.removesuffix("\n").split("\n")))

    def _erase_pending(self) -> None:
        if self._has_pending:
            self._has_pending = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _ask_or_deny(self, question: Question) -> bool | None:
        if has_terminal() or (self._yes and not question.needs_person):
            return self._ask(question)
        remedy = f"{question.reason} With --detach, the turn waits for an answer." if question.needs_person else ""
        self._say(f"Denied {question.about.name}, as there is no terminal to ask. {remedy or '--yes allows it.'}")
        self._session.answer(question, False, unasked=True)
        return None

    def _ask(self, question: Question) -> bool | None:
        """The answer is read while the turn is followed, since another client may give one first."""
        if self._yes and not question.needs_person:
            return True
        quoted = "".join(f"\n  | {line}" for line in proposal(question))
        self._say(question.reason + quoted, dim=False)
        if has_terminal():
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question cannot be its answer
            print(f"Allow? {answers.choices(question)}: ", end="", file=sys.stderr, flush=True)
            self._asking = question
            self._connection.add_reader(0, lambda: self._read_answer(question))
        else:
            self._leave_open(question)
        return None

    def _read_answer(self, question: Question) -> None:
        line = os.read(0, 4096)
        typed = line.decode(errors="replace").strip()
        if not (answer := answers.read(typed or "no")):
            print(f"Answer {answers.choices(question)}: ", end="", file=sys.stderr, flush=True)
            return
        self._asking = None
        self._connection.remove_reader(0)
        if not line and self._is_watching:  # Ctrl-D, from someone who only looked in
            print(file=sys.stderr)
            self._leave_open(question)
            return
        with suppress(PerdureError):  # the turn's own request meets the same failure
            self._session.answer(question, *answer)

    def _leave_open(self, question: Question) -> None:
        until = clock_time(question.expires, time.time())
        self._say(f"Waiting until {until} for `perdure answer {self._session.id} allow` or `deny`.", dim=False)

    def _stop_asking(self) -> None:
        if self._asking:
            self._asking = None
            self._connection.remove_reader(0)
            print(file=sys.stderr)

    def _say(self, text: str, *, dim: bool = True, break_line: bool = True) -> None:
        if break_line:
            self._end_line()
        say(text, dim=dim)

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            _write("\n")


def emit_event(session: str, fields: Mapping[str, object]) -> None:
    _write(json_text({"session": session, **fields}) + "\n")


def _write(text: str) -> None:
    """If the reader has gone, the turn is still followed, since the exit code is to say how it ended."""
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _first_interrupt(client: Client, action: Callable[[], None]) -> Iterator[None]:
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


def lines_after(printed: str, text: str) -> list[str]:
    """Those of a result that follow the lines that were shown. Only its last, if these were cut out of it."""
    text = text.removesuffix("\n") + "\n"
    if printed not in text:
        return ["[...]", text.split("\n")[-2]]
    return (text.rpartition(printed)[2] if printed else text).split("\n")[:-1]
