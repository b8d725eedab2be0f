"""Frames between the vm worker and a guest: one JSON object a line.

A request is `{id, op, ...}` and its one answer `{id, value}`. A serial port is a single stream for every vm worker
in turn, and may hold half a frame from a dead one. So a frame also *starts* with a newline: whatever came before it
ends there, is no JSON, and is dropped.
"""

from __future__ import annotations

import json
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

MAX_FRAME_BYTES = 32 * 1024 * 1024
READ_BYTES = 256 * 1024
REDIAL_S = 0.05  # a port with nobody on its other side reads as ended, and cannot be waited on


def encode(frame: dict[str, Any]) -> bytes:
    """A file name that is not UTF-8 holds lone surrogates, which go as JSON's own escapes."""
    return b"\n%s\n" % json.dumps(frame, ensure_ascii=False).encode("utf-8", "backslashreplace")


class Decoder:
    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, data: bytes) -> list[dict[str, Any] | None]:
        """The frames that `data` completes, with None for each stretch that is not one."""
        first, *rest = data.split(b"\n")
        self._line += first
        frames = []
        for part in rest:
            if self._line:
                frames.append(_parse(self._line))
            self._line = bytearray(part)
        if len(self._line) > MAX_FRAME_BYTES:
            frames.append(None)
            self._line = bytearray(b"!")  # keeps the rest of this line from passing for a frame
        return frames


class Stream:
    """It closes when the last call that may answer on it lets go, so no answer can reach a reused descriptor."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._writing = threading.Lock()

    def read(self) -> bytes:
        try:
            return os.read(self._file.fileno(), READ_BYTES)
        except OSError:
            return b""

    def answer(self, id: str, value: Any) -> None:
        data = memoryview(encode({"id": id, "value": value}))
        with self._writing, suppress(OSError):  # the vm worker has died, and the next one will ask again
            while data:
                data = data[os.write(self._file.fileno(), data) :]


class Server:
    """Answers requests by their `op`. Each is given the request and a function for its answer, and must not block."""

    def __init__(self, **ops: Callable[[dict[str, Any], Callable[[Any], None]], None]) -> None:
        self.ops = {"ping": lambda request, answer: answer(None), **ops}
        self.heard_at = time.monotonic()

    def listen(self, listener: socket.socket) -> NoReturn:
        while True:
            try:
                connection = open(listener.accept()[0].detach(), "r+b", buffering=0)  # noqa: SIM115 - see Stream
                threading.Thread(target=self._serve, args=(Stream(connection),), daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads, for now
                time.sleep(REDIAL_S)

    def serve_port(self, port: str) -> NoReturn:
        stream = Stream(open(port, "r+b", buffering=0))  # noqa: SIM115
        while True:
            self._serve(stream)
            time.sleep(REDIAL_S)

    def _serve(self, stream: Stream) -> None:
        decoder = Decoder()
        while data := stream.read():
            self.heard_at = time.monotonic()
            for request in filter(None, decoder.feed(data)):
                answer = partial(stream.answer, request["id"])
                if request.get("op") in self.ops:
                    self.ops[request["op"]](request, answer)
                else:  # from a newer vm worker
                    answer(None)


def _parse(line: bytearray) -> dict[str, Any] | None:
    try:
        frame = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return frame if isinstance(frame, dict) and isinstance(frame.get("id"), str) else None
