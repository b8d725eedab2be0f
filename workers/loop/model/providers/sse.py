"""The bytes of an answer as JSON values: one for each server-sent event, or one for a plain body. No I/O."""

from collections.abc import Iterator
from typing import Any

from ..interface import ModelError
from . import failures
from .loose_json import loads, mapping

MAX_EVENT_BYTES = 16 * 1024 * 1024  # also of a plain body
MAX_EVENT_VALUES = 250_000  # each costs far more time than its byte or two, and no other session runs meanwhile
MAX_STREAM_BYTES = 128 * 1024 * 1024
DONE = object()

_MARK = b"\xef\xbb\xbf"


class Events:
    """Goes by the first byte and not by the content type, which servers omit or get wrong."""

    def __init__(self) -> None:
        self.head = b""  # to quote, if the answer turns out to be no completion
        self.plain: bool | None = None
        self._total = 0
        self._held = bytearray()  # an unfinished line, or all of a plain body
        self._data = bytearray()  # the lines of an event whose first line was not whole JSON
        self._after_cr = False
        self._failed = False  # the open event is named "error"

    def feed(self, chunk: bytes) -> Iterator[Any]:
        self._total += len(chunk)
        if self._total > MAX_STREAM_BYTES:
            raise failures.too_large("stream", MAX_STREAM_BYTES)
        if self.plain is None:
            chunk = self._sniff(chunk)
        if len(self.head) < failures.QUOTE_CHARS:
            self.head += chunk[: failures.QUOTE_CHARS - len(self.head)]
        if self.plain:
            self._hold(self._held, chunk)
        elif chunk:
            yield from self._read(self._lines(chunk))

    def end(self) -> Iterator[Any]:
        rest = bytes(self._held)
        if self.plain:
            yield self._parse(rest)
        else:
            yield from self._read([rest, b""])

    def is_stream(self) -> bool:
        """Whether what came so far is, or could be the start of, a stream of events."""
        return any(
            field.startswith(self.head[: len(field)]) for field in (b":", b"data:", b"event:", b"id:", b"retry:")
        )

    def _sniff(self, chunk: bytes) -> bytes:
        start = bytes(self._held) + chunk
        if _MARK.startswith(start) and start != _MARK:
            self._held[:] = start
            return b""
        self._held.clear()
        if start := start.removeprefix(_MARK).lstrip():  # blanks keep a slow plain answer alive
            self.plain = start[0] in b"{["
        return start

    def _lines(self, chunk: bytes) -> list[bytes]:
        """Split at CR, LF and CRLF, and never at what only Unicode calls a line break."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and chunk[-1] not in b"\r\n" else b""
        if lines and self._held:
            self._hold(self._held, lines[0])
            lines[0] = bytes(self._held)
            self._held.clear()
        if rest:
            self._hold(self._held, rest)
        return lines

    def _read(self, lines: list[bytes]) -> Iterator[Any]:
        for line in lines:
            if line.startswith(b"data:"):
                yield from self._payload(line[5:])
            elif not line:
                if self._data:
                    yield from self._flush()
                self._failed = False
            elif line.startswith(b"event:"):
                self._failed = line[6:].strip() == b"error"
            elif line.startswith(b"error:"):  # older llama.cpp
                self._failed = True
                yield from self._payload(line[6:])
            elif line.startswith(b"{"):  # a gateway's error, written into the stream as it is
                yield from self._payload(line)

    def _payload(self, data: bytes) -> Iterator[Any]:
        """A line that is whole goes out at once, since some servers leave out the blank line after it."""
        if not self._data and not self._failed:
            if len(data) < 12 and data.strip() == b"[DONE]":
                yield DONE
                return
            _check_values(data)
            try:
                value = loads(data)
            except ValueError:
                if not data.lstrip().startswith(b"{"):
                    return  # a keep-alive in words
            else:
                yield value
                return
        self._hold(self._data, data + b"\n")

    def _flush(self) -> Iterator[Any]:
        data = bytes(self._data)
        self._data.clear()
        if not self._failed:
            yield self._parse(data)
            return
        _check_values(data)
        error = failures.parse(data.removesuffix(b" [DONE]\n"))
        yield error if mapping(error).get("error") else {"error": error or "an error with no message"}

    @staticmethod
    def _parse(data: bytes) -> Any:
        _check_values(data)
        try:
            return loads(data)
        except ValueError:
            raise _broken(data) from None

    @staticmethod
    def _hold(buffer: bytearray, more: bytes) -> None:
        if len(buffer) + len(more) > MAX_EVENT_BYTES:
            raise failures.too_large("answer", MAX_EVENT_BYTES)
        buffer += more


def _check_values(data: bytes) -> None:
    if len(data) > MAX_EVENT_VALUES and sum(map(data.count, b",[{")) > MAX_EVENT_VALUES:
        raise failures.too_many(MAX_EVENT_VALUES, "values in one event")


def _broken(data: bytes) -> ModelError:
    """Reading past it could drop words from the middle of a reply or of a command."""
    return failures.cut(f"The model's answer broke off or is not valid JSON: {failures.quote(data)}")
