"""Writes what the stack's processes print to the process log: bounded, with repeats collapsed and secrets masked."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ..protocol.paths import Home
from ..protocol.settings import Settings
from ..protocol.settings.config import secrets
from ..protocol.settings.redact import mask
from ..protocol.store import process_log
from ..protocol.store.process_log import Line
from ..protocol.text import clip
from ..protocol.wire.control import STRUCTURED

if TYPE_CHECKING:
    from .log_file import RotatingFile

MAX_TEXT_CHARACTERS = 16 * 1024
REPEATS_S = 1.0  # a count of repeats is written at most this often


class _Structured(msgspec.Struct):
    level: str
    text: str
    session: str | None = None
    turn: int | None = None


class LogWriter:
    def __init__(self, home: Home, settings: Settings, echo: Callable[[Line], None] | None) -> None:
        self._home = home
        self._echo = echo
        self._latest: dict[str, Line] = {}
        self._repeats: dict[str, int] = {}
        self.flush_at: float | None = None  # monotonic
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._limits = settings.logs
        self._secrets = secrets(settings, self._home)

    def say(self, level: str, text: str) -> None:
        self._add(Line(time.time(), "supervisor", os.getpid(), level, text))

    def collect(self, worker: str, pid: int, printed: bytes) -> None:
        said = _Structured("info", printed.decode(errors="replace").rstrip("\r"))
        if said.text.startswith(STRUCTURED):
            with suppress(ValueError, RecursionError):
                said = msgspec.json.decode(said.text[1:], type=_Structured)
        if said.text:
            self._add(Line(time.time(), worker, pid, said.level, said.text, said.session, said.turn))

    def flush(self) -> None:
        repeats = self._repeats
        self._repeats = {}
        self.flush_at = None
        for worker, count in repeats.items():
            text = f"(the line before, {count} more {'time' if count == 1 else 'times'})"
            self._write(replace(self._latest[worker], time=time.time(), text=text))

    def _add(self, line: Line) -> None:
        latest = self._latest.get(line.worker)
        if latest and replace(latest, time=line.time) == line:
            self._repeats[line.worker] = self._repeats.get(line.worker, 0) + 1
            self.flush_at = self.flush_at or time.monotonic() + REPEATS_S
            return
        if line.worker in self._repeats:
            self.flush()
        self._latest[line.worker] = line
        self._write(replace(line, text=clip(mask(line.text, self._secrets), MAX_TEXT_CHARACTERS)))

    def _write(self, line: Line) -> None:
        if self._echo:
            with suppress(OSError):
                self._echo(line)
        self._file.write(msgspec.json.encode(line).decode(), self._limits)

    @cached_property
    def _file(self) -> "RotatingFile":
        """`logging` is slow to import, so it is left until the zygote has been started."""
        from .log_file import RotatingFile

        return RotatingFile(process_log.path(self._home), delay=True)
