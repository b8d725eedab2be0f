"""Writes what the stack's processes print to the journal: bounded, with repeats collapsed and secrets masked."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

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

MAX_TEXT_CHARACTERS = 16 * 1024
REPEATS_S = 1.0  # a count of repeats is written at most this often


class _Structured(msgspec.Struct):
    level: str
    text: str
    session: str | None = None
    turn: int | None = None


class Collector:
    """A journal that cannot be written loses lines and stops nothing."""

    def __init__(self, home: Home, settings: Settings, echo: Callable[[Line], None] | None) -> None:
        self._home, self._echo = home, echo
        self._fd: int | None = None
        self._latest: dict[str, Line] = {}
        self._repeats: dict[str, int] = {}
        self.flush_at: float | None = None  # monotonic
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._limits, self._secrets = settings.logs, secrets(settings, self._home)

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
        repeats, self._repeats, self.flush_at = self._repeats, {}, None
        for worker, count in repeats.items():
            text = f"(the line before, {count} more time{'s' * (count > 1)})"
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
        try:
            os.write(self._file(), msgspec.json.encode(line) + b"\n")
        except OSError:
            self._close()

    def _file(self) -> int:
        if self._fd is not None:
            stat = os.fstat(self._fd)
            if stat.st_nlink and stat.st_size < self._limits.max_bytes:
                return self._fd
            self._close()
            if stat.st_nlink:
                self._rotate()
        self._home.logs.mkdir(mode=0o700, exist_ok=True)
        self._fd = fd = os.open(process_log.path(self._home), os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        if (size := os.fstat(fd).st_size) and os.pread(fd, 1, size - 1) != b"\n":
            os.write(fd, b"\n")
        return fd

    def _rotate(self) -> None:
        for age in range(self._limits.keep, 0, -1):
            with suppress(FileNotFoundError):
                process_log.path(self._home, age - 1).replace(process_log.path(self._home, age))

    def _close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
        self._fd = None
