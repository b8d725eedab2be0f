"""`read_file`, `write_file` and `edit_file`.

Each gives back a stamp of what the model now knows the file to be. The loop keeps the stamps in the session's log, and
sends them with later calls, so that a file which has changed since is not overwritten.
"""

from __future__ import annotations

import codecs
import errno
import hashlib
import io
import os
import re
import stat
import time
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from . import suggestions
from .text_file import DOUBT, EMPTY, SNIFF_BYTES, TextFile, encoding_of, errors_for, has_stray_bytes, shown
from .tool import Context, Refusal, Result, ok, packed, tool

MAX_READ_CHARACTERS = 50_000  # in one result
MAX_FILE_BYTES = 16 * 1024 * 1024  # to edit, or to read without naming lines
MAX_IMAGE_BYTES = 8 * 1024 * 1024  # as in a prompt; the loop scales it for the provider
MAX_DIFF_CHARACTERS = 200_000  # of each side
CONTEXT_LINES = 2
SHOWN_EDITS = 3

_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}


class _Stamp(NamedTuple):
    """What the model knows of a file. The digest alone says that it knows all, as of one that was attached."""

    digest: str = ""
    unread: str = ""  # the first line that it has not seen
    encoding: str = ""  # if it named one
    garbled: str = ""  # set if it was shown U+FFFD for some bytes

    def __str__(self) -> str:
        return ":".join(self).rstrip(":")


class _Found(NamedTuple):
    """A file as it is now."""

    data: bytes  # one byte more than MAX_FILE_BYTES at most
    status: os.stat_result
    digest: str
    seen: _Stamp  # empty unless the model has seen this very content
    is_stale: bool  # it has seen another


class Change(NamedTuple):
    """What a call is about to do to a file."""

    target: str
    found: _Found | None
    file: TextFile
    text: str
    places: list[tuple[int, int]] = []  # of an edit's replacements

    @property
    def is_of_text(self) -> bool:
        """Whether `file` has all that is replaced."""
        return not self.found or not self.found.data or bool(self.file.text)


@tool
def read_file(
    context: Context, path: str, offset: int | None = None, limit: int | None = None, encoding: str = ""
) -> Result:
    if (offset or 0) < 0 or (limit or 0) < 0:
        raise Refusal("offset is a line number counted from 1, and limit a number of lines. Neither can be negative.")
    target = locate(context.workspace, path)
    with _open_existing(context, target, path) as file:
        found = _look_at(context, target, file)
        size = found.status.st_size
        for mime, magic in _IMAGES.items():
            if re.match(magic, found.data):
                _check_size(size, path, MAX_IMAGE_BYTES, "Scale it down first.")
                picture = {"mime": mime, "data": packed(found.data)}
                about = f"{path} is an image ({mime}, {size} bytes)."
                return ok(about, picture=picture, facts={"bytes": size}, stamps={target: found.digest})
        named = _codec(encoding) if encoding else found.seen.encoding
        codec = encoding_of(found.data[:SNIFF_BYTES], path, named)
        if size > MAX_FILE_BYTES and not (offset or limit):
            raise Refusal(f"{path} is too large to read whole ({size} bytes). Give offset and limit, or use run.")
        file.seek(0)
        try:
            text, follows = _lines(context, io.TextIOWrapper(file, codec, errors_for(codec)), offset or 1, limit)
        except UnicodeError as error:
            raise Refusal(f"{path} cannot be read as {codec}: {error}.") from None
    stamp = _Stamp(found.digest, _unread(found.seen, offset or 1, follows), named, "?" * has_stray_bytes(text))
    if codec == "cp1252" and not named:
        text += DOUBT.format(how="as Windows-1252")
    elif stamp.garbled:
        text += DOUBT.format(how=f"as {codec}, with U+FFFD for each byte that does not fit")
    return ok(shown(text), facts={"bytes": size}, stamps={target: str(stamp)})


@tool
def write_file(context: Context, path: str, content: str) -> Result:
    target, found, file, text, _ = plan_write(context, path, content)
    data = file.encoded(text)
    stamp = (found.seen if found else _Stamp())._replace(digest=_digest(data, _replace(target, path, data, found)))
    kept = f", keeping {file.form}" if file.form else ""
    old = found and (file.text or found.data[: 4 * MAX_DIFF_CHARACTERS + 1].decode("utf-8", "replace"))
    report = f"Wrote {len(data)} bytes to {path}{kept}.{_other_links(found)}"
    return ok(report, diff=_diff(old, text), facts={"bytes": len(data)}, stamps={target: str(stamp)})


def plan_write(context: Context, path: str, content: str) -> Change:
    target = locate(context.workspace, path)
    if path.endswith("/"):
        raise Refusal(f"{path} names a folder. Give the path of a file.")
    context.check_workspace()
    found = None
    with suppress(FileNotFoundError), _open(target, path) as opened:
        found = _look_at(context, target, opened)
    _check_as_shown(context, path, target, found)
    if found and found.is_stale:
        raise Refusal(f"{path} has changed since you last read it, so it was not overwritten. Read it again first.")
    if found and found.seen.unread:
        raise Refusal(
            f"You have not read {path} from line {found.seen.unread} on, so it was not overwritten. Read the rest, "
            "or use edit_file, or remove the file with run."
        )
    file = TextFile(b"", path, [])
    if found and len(found.data) <= MAX_FILE_BYTES:
        with suppress(Refusal):  # it is no text, so it has no form to keep
            file = TextFile(found.data, path, context.secret_marks, found.seen.encoding)
    text = file.rewritten(content, saw_stray_bytes=any(stamp.endswith("?") for stamp in context.stamps.values()))
    return Change(target, found, file, text)


@tool
def edit_file(context: Context, path: str, old: str, new: str, all: bool = False) -> Result:
    target, found, file, text, places = plan_edit(context, path, old, new, all)
    assert found
    data = file.encoded(text)
    stamp = found.seen._replace(digest=_digest(data, _replace(target, path, data, found)))
    report = f"Edited {path}{f' in {len(places)} places' if all else ''}.{_other_links(found)}"
    if found.is_stale:  # its stamp stays, since the model has still not seen the rest
        report += " It had also changed since you last read it."
    return ok(
        "\n".join([report, *_edited_lines(text, places)]),
        diff=_diff(file.text, text) or _diff(old, new),
        facts={"bytes": len(data)},
        stamps={} if found.is_stale else {target: str(stamp)},
    )


def plan_edit(context: Context, path: str, old: str, new: str, all: bool = False) -> Change:
    if not old:
        raise Refusal("old is empty. Give the text to replace, or use write_file.")
    target = locate(context.workspace, path)
    with _open_existing(context, target, path) as opened:
        found = _look_at(context, target, opened)
    _check_as_shown(context, path, target, found)
    _check_size(len(found.data), path, MAX_FILE_BYTES, "Change it with run.")
    file = TextFile(found.data, path, context.secret_marks, found.seen.encoding)
    text, places = file.edited(old, new, everywhere=all)
    if text == file.text:
        raise Refusal(f"old and new are the same, so nothing changed in {path}.")
    return Change(target, found, file, text, places)


def _check_as_shown(context: Context, path: str, target: str, found: _Found | None) -> None:
    """A permission is for the change that the person saw, and may come days after that."""
    context.found_digest = hashlib.sha256(os.fsencode(f"{target}\0{found and found.digest}")).hexdigest()[:16]
    if context.shown_digest not in ("", context.found_digest):
        raise Refusal(
            f"{path} has changed since the user was shown this change, so nothing was written. Read it again."
        )


def claims_workspace(workspace: str, path: str) -> bool:
    """Whether `path` reads as one inside the workspace. Such a path is never let out of it."""
    return not path.startswith(("/", "~/")) or _within(path, workspace)


def locate(workspace: str, path: str) -> str:
    if not path or "\0" in path:
        raise Refusal("The path is empty or holds a NUL character.")
    target = os.path.realpath(os.path.expanduser(path) if path.startswith("~/") else os.path.join(workspace, path))
    if claims_workspace(workspace, path) and not _within(target, os.path.realpath(workspace)):
        remedy = "Use a path inside it, or name a file elsewhere by its own absolute path."
        raise Refusal(f"{path} leads outside the workspace {workspace}, by '..' or a link. {remedy}")
    return target


def _within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _open(target: str, path: str) -> BinaryIO:
    mode = os.stat(target).st_mode
    if stat.S_ISDIR(mode):
        raise Refusal(f"{path} is a folder, not a file. List it with run.")
    if not stat.S_ISREG(mode):  # opening a pipe or a device could block for ever
        raise Refusal(f"{path} is not a regular file.")
    return open(os.open(target, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")


def _open_existing(context: Context, target: str, path: str) -> BinaryIO:
    try:
        return _open(target, path)
    except FileNotFoundError:
        context.check_workspace()
        raise Refusal(suggestions.missing(context.workspace, path, target)) from None


def _look_at(context: Context, target: str, file: BinaryIO) -> _Found:
    status = os.fstat(file.fileno())
    data = file.read(MAX_FILE_BYTES + 1)
    digest = _digest(data, status)
    seen = _Stamp(*context.stamps.get(target, "").split(":")[: len(_Stamp._fields)])
    if seen.digest == digest:
        return _Found(data, status, digest, seen, is_stale=False)
    return _Found(data, status, digest, _Stamp(), is_stale=bool(seen.digest))


def _digest(data: bytes, status: os.stat_result) -> str:
    """By content, so that a file which was only touched, or copied into a VM, is still the same."""
    identity = data if status.st_size <= MAX_FILE_BYTES else b"%d %d" % (status.st_size, status.st_mtime_ns)
    return hashlib.sha256(identity).hexdigest()[:16]


def _unread(seen: _Stamp, first: int, follows: int) -> str:
    """After a read from the line `first` up to `follows`."""
    if seen.digest and not seen.unread:
        return ""
    before = int(seen.unread or 1)
    if first > before:
        return str(before)
    return str(max(before, follows)) if follows else ""


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise Refusal(f"There is no encoding {name[:50]!r}. Name one such as gbk, shift_jis or cp1251.") from None
    codec = codecs.lookup(name).name
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(codec, codec)  # a mark overrules it


def _check_size(size: int, path: str, limit: int, remedy: str) -> None:
    if size > limit:
        raise Refusal(f"{path} is too large: the limit is {limit} bytes. {remedy}")


def _lines(context: Context, file: io.TextIOWrapper, first: int, limit: int | None) -> tuple[str, int]:
    """And the first line that follows them or is cut, or 0."""
    deadline = time.monotonic() + context.limit_s
    number = 1
    room = most = min(context.room, MAX_READ_CHARACTERS)
    pieces: list[str] = []
    follows = 0
    while piece := file.readline(most):
        if context.interrupted.is_set or time.monotonic() > deadline:
            raise Refusal(f"The read was stopped at line {number}.")
        if number >= first:
            if len(piece) > room or (limit and number >= first + limit):
                follows = number
                if number == first:
                    pieces = [suggestions.without_last_word("".join(pieces))]
                    pieces.append(f"\n[line {number} is cut here: see the rest of it with run]")
                else:
                    pieces.append(f"[more follows: read on with offset {number}]")
                break
            pieces.append(piece)
            room -= len(piece)
        number += piece.endswith("\n")
    if first == 1:
        return "".join(pieces).removeprefix("\ufeff") or EMPTY, follows
    return "".join(pieces) or f"[there is no line {first}]", follows


def _edited_lines(text: str, places: list[tuple[int, int]]) -> list[str]:
    lines = shown(text).removesuffix("\n").split("\n")
    excerpts = []
    done = 0
    for start, end in places[:SHOWN_EDITS]:
        first, last = (shown(text[:place]).count("\n") for place in (start, max(start, end - 1)))
        excerpts.append(suggestions.numbered(lines, max(done, first - CONTEXT_LINES), last + 1 + CONTEXT_LINES))
        done = last + 1 + CONTEXT_LINES
    return list(filter(None, excerpts))


def _other_links(found: _Found | None) -> str:
    """They are not written through: package managers link the files of their caches into projects."""
    return " Its other hard links keep the old content." if found and found.status.st_nlink > 1 else ""


def _replace(target: str, path: str, data: bytes, found: _Found | None) -> os.stat_result:
    """A full disk or a kill leaves the old content, never a part of the new."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if found and not os.access(target, os.W_OK):
        code = errno.EROFS if os.statvfs(target).f_flag & os.ST_RDONLY else errno.EACCES
        raise OSError(code, os.strerror(code))
    draft = os.path.join(os.path.dirname(target), f".perdure-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            if found:
                _copy_attributes(target, found.status, file.fileno())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            written = os.fstat(file.fileno())
        if found and os.stat(target).st_ctime_ns != found.status.st_ctime_ns:
            raise Refusal(f"{path} was changed at this very moment, so it was not overwritten. Read it again.")
        os.rename(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)
    return written


def _copy_attributes(source: str, status: os.stat_result, fd: int) -> None:
    with suppress(OSError):
        os.fchown(fd, status.st_uid, status.st_gid)
    os.fchmod(fd, stat.S_IMODE(status.st_mode))
    with suppress(OSError, AttributeError):  # access control lists are among these, where the system has any
        for name in os.listxattr(source):
            os.setxattr(fd, name, os.getxattr(source, name))


def _diff(old: str | None, new: str) -> dict[str, str | None] | None:
    return {"old": old, "new": new} if max(len(old or ""), len(new)) <= MAX_DIFF_CHARACTERS else None
