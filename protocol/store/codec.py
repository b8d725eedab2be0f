"""Records as checksummed JSON Lines: bytes in, entries out, and no disk."""

import re
import zlib
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import msgspec

from ..session.records import AnyRecord, Damage, Record
from ..settings.redact import mask
from ..text import each_text, escape_line_breaks

# A line is its record's JSON with one more field at the end: the CRC-32 of all the bytes before that field.
_TRAILER = b',"crc":"%08x"}'
_TRAILER_BYTES = len(_TRAILER % 0)
_TURN = re.compile(rb'"turn":(\d{1,9})\b')  # for a damaged line, which no parser reads: its turn must still count

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(AnyRecord).decode

R = TypeVar("R", bound=Record)


class Scan(NamedTuple, Generic[R]):
    entries: list[R | Damage]
    end: int  # the offset at which the next record belongs
    torn: bytes  # what lies past `end`: the start of a line that was never finished
    unterminated: bool  # the last record is whole but for its newline


class Head(msgspec.Struct):
    """What the first record of a segment says in every format, however else a newer one may change that record."""

    format: int = 0
    workspace: str | None = None  # only a `start` record has one


def seal(json: bytes) -> bytes:
    """A JSON object as one line with a checksum."""
    body = escape_line_breaks(json[:-1])
    return body + _TRAILER % zlib.crc32(body) + b"\n"


def is_intact(line: bytes) -> bool:
    return line[-_TRAILER_BYTES:] == _TRAILER % zlib.crc32(line[:-_TRAILER_BYTES])


def encode(record: Record) -> bytes:
    return seal(_encode(record))


def sealed(record: R, secrets: set[str]) -> tuple[R, bytes]:
    """The record without any secret, and its line."""
    line = encode(record)
    if any(msgspec.json.encode(secret)[1:-1] in line for secret in secrets):
        masked = each_text(msgspec.to_builtins(record), lambda text: mask(text, secrets))
        record = msgspec.convert(masked, type(record))
        line = encode(record)
    return record, line


def read_head(line: bytes) -> Head:
    """Empty if the line is damaged."""
    line = _trim(line)
    try:
        return msgspec.json.decode(line, type=Head) if is_intact(line) else Head()
    except (ValueError, RecursionError):
        return Head()


def scan(data: bytes, offset: int = 0, seq: int | None = None) -> Scan[AnyRecord]:
    """Read `data`, which starts at `offset` in a session's segment and follows the record `seq`, if that is known."""
    return scan_with(_decode, data, offset, seq)


def scan_with(decode: Callable[[bytes], R], data: bytes, offset: int = 0, seq: int | None = None) -> Scan[R]:
    """Likewise, for a log of any kind of record."""
    entries: list[R | Damage] = []
    *lines, tail = data.split(b"\n")
    unterminated = is_intact(_trim(tail))
    end = offset + len(data) - (0 if unterminated else len(tail))
    if unterminated:
        lines.append(tail)
    for line in lines:
        if (hole := line.rfind(b"\0") + 1) and is_intact(_trim(line[hole:])):  # zeros took the newline before it
            entries.append(_read(decode, line[:hole], offset, seq))
            offset = offset + hole
            line = line[hole:]
        if trimmed := _trim(line):
            entry = _read(decode, trimmed, offset, seq)
            if not isinstance(entry, Damage):
                if seq is not None and entry.seq > seq + 1 and not (entries and isinstance(entries[-1], Damage)):
                    entries.append(Damage(offset, f"records {seq + 1} to {entry.seq - 1} are missing"))
                seq = entry.seq
            entries.append(entry)
        offset += len(line) + 1
    return Scan(entries, end, b"" if unterminated else tail, unterminated)


def _trim(line: bytes) -> bytes:
    """Without what an editor may have added."""
    return line.removeprefix(b"\xef\xbb\xbf").strip()


def _read(decode: Callable[[bytes], R], line: bytes, offset: int, seq: int | None) -> R | Damage:
    if not is_intact(line):
        turn = max(map(int, _TURN.findall(line)), default=0)
        return Damage(offset, "the checksum does not match", max(1, line.count(b'{"kind":')), turn)
    try:
        record = decode(line)
    except (ValueError, RecursionError) as error:
        return Damage(offset, f"the record is not one that this version knows: {error}", 1)
    if seq is not None and record.seq <= seq:
        return Damage(offset, f"record {record.seq} comes after record {seq}")
    return record
