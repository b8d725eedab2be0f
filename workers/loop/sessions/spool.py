"""The text of the reply that is streaming, or the output of the command that is running, in the session's marker.

It is written and never synced. That outlasts any kill, and costs a streamed chunk one system call.
"""

from contextlib import suppress
from io import StringIO
from pathlib import Path

import msgspec

from ....protocol.messages.calls import Output
from ....protocol.messages.events import Lane
from ....protocol.store.disk import Disk, File

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(tuple[int, Lane, str]).decode
_decode_output = msgspec.json.Decoder(tuple[int, Output]).decode


class Stream:
    """The text of one request so far."""

    def __init__(self, request: int) -> None:
        self.request = request
        self._lanes: dict[Lane, StringIO] = {"text": StringIO(newline=""), "thought": StringIO(newline="")}

    def add(self, lane: Lane, text: str) -> None:
        self._lanes[lane].write(text)

    def size(self, lane: Lane) -> int:
        return self._lanes[lane].tell()

    def read(self, lane: Lane, start: int = 0) -> str:
        buffer = self._lanes[lane]
        buffer.seek(min(start, buffer.tell()))
        return buffer.read()


class Spool:
    def __init__(self, disk: Disk, path: Path) -> None:
        self._disk = disk
        self._path = path
        self._file: File | None = None
        self._request = 0  # whose text the file holds

    def write(self, request: int, lane: Lane, text: str) -> None:
        """An earlier request's text is in the log by the time that a later one streams."""
        self._file = self._file or self._disk.open(self._path)
        if request != self._request:
            self._file.truncate(0)
            self._request = request
        self._file.write(_encode((request, lane, text)) + b"\n")

    def recover(self, request: int) -> Stream:
        stream = Stream(request)
        with suppress(FileNotFoundError, ValueError):  # a line that was cut short had not been shown
            for line in self._disk.read(self._path).split(b"\n"):
                written_for, lane, text = _decode(line)
                if written_for == request:
                    stream.add(lane, text)
        return stream

    def write_output(self, dispatch: int, output: Output) -> None:
        self._file = self._file or self._disk.open(self._path)
        self._request = dispatch
        self._file.truncate(0)
        self._file.write(_encode((dispatch, output)))

    def recover_output(self, dispatch: int) -> Output:
        with suppress(OSError, ValueError):
            written_for, output = _decode_output(self._disk.read(self._path))
            if written_for == dispatch:
                return output
        return Output()

    def close(self) -> None:
        file = self._file
        self._file = None
        if file:
            file.close()
