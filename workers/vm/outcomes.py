"""A call as a guest is asked it, and the guest's answer as an Outcome, with nothing in it taken on trust."""

import os
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from ...protocol.errors import PerdureError
from ...protocol.messages.calls import MAX_OUTPUT_LINES, Invocation, Outcome, Output
from ...protocol.messages.loop import Picture
from ...protocol.messages.vm import Previewed
from ...protocol.session.records import Diff, Status
from ...protocol.text import one_line, well_formed
from .guest import files, output, preview
from .interface import Ending, Lost, Progress

DEFAULT_LIMIT_S = 120.0
MAX_LIMIT_S = 24 * 3600.0
TYPING_S = 0.05  # more for each character to type

_Count = Annotated[int, Meta(ge=-(2**53), le=2**53)]
_Side = Annotated[str, Meta(max_length=files.MAX_DIFF_CHARACTERS)]
_Shown = Annotated[str, Meta(max_length=preview.MAX_CHARACTERS)]
_Short = Annotated[str, Meta(max_length=200)]
_Path = Annotated[str, Meta(max_length=4096)]
_Line = Annotated[str, Meta(max_length=output.WATCHED_LINE_CHARACTERS + 1)]
T = TypeVar("T")


class _Facts(Struct, omit_defaults=True):
    exit_code: _Count | None = None
    seconds: Annotated[float, Meta(ge=0, le=2 * MAX_LIMIT_S)] | None = None
    bytes: _Count | None = None
    width: _Count | None = None
    height: _Count | None = None


class _Picture(Struct):
    mime: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: Annotated[bytes, Meta(max_length=files.MAX_IMAGE_BYTES)]


class _Diff(Struct):
    old: _Side | None
    new: _Side


class _Answer(Struct):
    status: Status
    text: Annotated[str, Meta(max_length=2 * files.MAX_READ_CHARACTERS)]
    overflow: Annotated[bytes, Meta(max_length=4 * output.KEPT_BYTES)] = b""
    picture: _Picture | None = None
    diff: _Diff | None = None
    facts: _Facts = msgspec.field(default_factory=_Facts)
    stamps: Annotated[dict[_Path, _Short], Meta(max_length=1)] = {}


class _Change(Struct):
    old: _Shown | None
    new: _Shown
    line: Annotated[int, Meta(ge=1, le=2**53)]


class _Preview(Struct):
    note: Annotated[str, Meta(max_length=10_000)]
    digest: _Short
    diff: _Change | None = None


class _Ending(Struct):
    stopped: bool = False
    words: _Short = ""
    code: _Count | None = None


class _Watched(Struct):
    first: Annotated[int, Meta(ge=0, le=2**53)]
    lines: Annotated[list[_Line], Meta(max_length=MAX_OUTPUT_LINES)]
    pending: _Line
    version: _Count
    ending: _Ending | None


def limit_of(call: Invocation) -> float:
    limit_s = float(call.arguments.get("timeout_s") or DEFAULT_LIMIT_S)
    if limit_s < 0:
        raise PerdureError("invalid_arguments", "timeout_s cannot be negative.", "Nothing was run.")
    return min(limit_s + TYPING_S * len(call.arguments.get("text", "")), MAX_LIMIT_S)


def outcome_of(call: Invocation, value: Any) -> Outcome:
    """A path in the outcome is the call's own: clients open it on the host."""
    answer = _checked(value, _Answer)
    facts = msgspec.to_builtins(answer.facts)
    diff = None
    if "path" in call.arguments:
        facts["path"] = call.arguments["path"]
        diff = _diff(call, answer.diff.old, answer.diff.new) if answer.diff else None
    pictures = [Picture(answer.picture.mime, answer.picture.data)] if answer.picture else []
    stamps = {well_formed(path): well_formed(stamp) for path, stamp in answer.stamps.items()}
    return Outcome(answer.status, well_formed(answer.text), pictures, answer.overflow, diff, facts, stamps)


def preview_of(call: Invocation, value: Any) -> Previewed:
    if value is None:
        return Previewed(note="The machine could not say what the file has now.")
    seen = _checked(value, _Preview)
    diff = _diff(call, seen.diff.old, seen.diff.new, seen.diff.line) if seen.diff else None
    return Previewed(diff, one_line(well_formed(seen.note)), well_formed(seen.digest))


def _diff(call: Invocation, old: str | None, new: str, line: int = 1) -> Diff:
    path = call.arguments["path"]
    path = os.path.expanduser(path) if path.startswith("~/") else os.path.join(call.workspace, path)
    return Diff(os.path.normpath(path), old and well_formed(old), well_formed(new), line)


def progress_of(value: Any) -> Progress | None:
    if value is None:
        return None
    seen = _checked(value, _Watched)
    more = Output(seen.first, list(map(well_formed, seen.lines)), well_formed(seen.pending))
    ending = Ending(seen.ending.stopped, well_formed(seen.ending.words), seen.ending.code) if seen.ending else None
    return Progress(more, seen.version, ending)


def path_of(value: Any) -> str:
    return well_formed(value[:4096]) if isinstance(value, str) else ""


def _checked(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except ValueError as error:
        raise Lost("sent nonsense") from error
