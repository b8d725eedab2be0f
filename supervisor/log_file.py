"""The process log's file, which `logging` rotates."""

import logging
import os
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from ..protocol.settings import Logs


class RotatingFile(RotatingFileHandler):
    """A log that cannot be written loses lines and stops nothing."""

    def write(self, line: str, limits: Logs) -> None:
        self.maxBytes = limits.max_bytes
        self.backupCount = limits.keep
        self.handle(logging.makeLogRecord({"msg": line}))

    def shouldRollover(self, record: logging.LogRecord) -> int:
        if self.stream and not os.fstat(self.stream.fileno()).st_nlink:
            self.close()  # it was deleted, and the next write makes another
        return super().shouldRollover(record)

    def handleError(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            self.close()

    def _open(self) -> TextIOWrapper:
        """Only its owner may read it, and a last line that was cut short is ended so that it spoils no other."""
        Path(self.baseFilename).parent.mkdir(mode=0o700, exist_ok=True)
        fd = os.open(self.baseFilename, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        stream = open(fd, "a", encoding="utf-8")  # noqa: SIM115
        if (size := os.fstat(fd).st_size) and os.pread(fd, 1, size - 1) != b"\n":
            stream.write("\n")
        return stream
