"""Writes what the stack's processes print to the process log: bounded, with repeats collapsed and secrets masked."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ..protocol.messages.remarks import Remark
from ..protocol.paths import Home
from ..protocol.settings import Settings
from ..protocol.settings.config import secrets
from ..protocol.settings.redact import mask
from ..protocol.store import process_log
from ..protocol.store.process_log import Line
from ..protocol.text import clip
from ..protocol.tracebacks import Tracebacks
from ..protocol.wire.control import STRUCTURED

if TYPE_CHECKING:
    from .log_file import RotatingFile

MAX_TEXT_CHARACTERS = 16 * 1024
REPEATS_S = 1.0  # a count of repeats is written at most this often
LAST_WORDS_CHARACTERS = 200
LATE_S = 0.5  # a line that is less out of order than this gets the time of the one before

_decode = msgspec.json.Decoder(Remark).decode


class LogWriter:
    def __init__(self, home: Home, settings: Settings, echo: Callable[[Line], None] | None) -> None:
        self._home = home
        self._echo = echo
        self._latest: dict[str, Line] = {}
        self._time = 0.0  # of the last line
        self._repeats: dict[str, int] = {}
        self._tracebacks: dict[str, Tracebacks] = {}
        self.flush_at: float | None = None  # monotonic
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._limits = settings.logs
        self._secrets = secrets(settings, self._home)

    def say(self, level: str, text: str) -> None:
        self.tell(Remark(level, text))

    def tell(self, remark: Remark) -> None:
        self._add("supervisor", os.getpid(), remark)

    def collect(self, worker: str, pid: int, printed: bytes) -> None:
        text = printed.decode(errors="replace").rstrip("\r")
        if text.startswith(STRUCTURED):
            with suppress(ValueError, RecursionError):
                self._add(worker, pid, _decode(text[1:]))
                return
        if text:
            is_error = self._tracebacks.setdefault(worker, Tracebacks()).have(text)
            self._add(worker, pid, Remark("error" if is_error else "info", text))

    def last_words(self, worker: str, pid: int | None) -> str:
        """What a process that has ended last said, unless that was routine. Of a traceback, it is the exception."""
        self._tracebacks.pop(worker, None)
        line = self._latest.get(worker)
        if line is None or line.pid != pid or line.event or line.text.startswith(" "):
            return ""
        lines = mask(line.text, self._secrets).strip().split("\n")
        return lines[-1 if any(map(Tracebacks().have, lines)) else 0][:LAST_WORDS_CHARACTERS]

    def flush(self) -> None:
        repeats = self._repeats
        self._repeats = {}
        self.flush_at = None
        for worker, count in repeats.items():
            text = f"(the line before, {count} more {'time' if count == 1 else 'times'})"
            self._write(replace(self._latest[worker], time=time.time(), text=text))

    def _add(self, worker: str, pid: int, remark: Remark) -> None:
        about = remark.session, remark.turn, remark.routine, remark.event, remark.fields
        when = remark.time or time.time()
        self._time = self._time if 0 < self._time - when < LATE_S else when
        line = Line(self._time, worker, pid, remark.level, remark.text, *about)
        latest = self._latest.get(worker)
        if latest and not line.event and replace(latest, time=line.time) == line:
            self._repeats[worker] = self._repeats.get(worker, 0) + 1
            self.flush_at = self.flush_at or time.monotonic() + REPEATS_S
            return
        if worker in self._repeats:
            self.flush()
        self._latest[worker] = line
        self._write(line)

    def _write(self, line: Line) -> None:
        fields = {name: self._storable(one) if isinstance(one, str) else one for name, one in line.fields.items()}
        line = replace(line, text=self._storable(line.text), fields=fields)
        self._file.write(msgspec.json.encode(line).decode(), self._limits)
        if self._echo:
            with suppress(OSError):
                self._echo(line)

    def _storable(self, text: str) -> str:
        return clip(mask(text, self._secrets), MAX_TEXT_CHARACTERS)

    @cached_property
    def _file(self) -> "RotatingFile":
        """`logging` is slow to import, so it is left until the zygote has been started."""
        from .log_file import RotatingFile

        return RotatingFile(process_log.path(self._home), delay=True)
