"""`read_file`, `write_file` and `edit_file`."""

from __future__ import annotations

import codecs
import errno
import io
import os
import re
import stat
import time
from contextlib import suppress
from typing import BinaryIO

from .tool import Context, Refusal, Result, ok, packed, tool

MAX_READ_CHARACTERS = 50_000  # in one result
MAX_FILE_BYTES = 16 * 1024 * 1024  # to edit, or to read without naming lines
MAX_IMAGE_BYTES = 8 * 1024 * 1024  # as in a prompt; the loop scales it for the provider
MAX_DIFF_CHARACTERS = 200_000  # of each side
SNIFF_BYTES = 256 * 1024

_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
_MARKS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@tool
def read_file(context: Context, path: str, offset: int | None = None, limit: int | None = None) -> Result:
    if (offset or 0) < 0 or (limit or 0) < 0:
        raise Refusal("offset is a line number counted from 1, and limit a number of lines. Neither can be negative.")
    with _open(locate(context.workspace, path), path) as file:
        size, start = os.fstat(file.fileno()).st_size, file.read(SNIFF_BYTES)
        facts = {"bytes": size}
        file.seek(0)
        for mime, magic in _IMAGES.items():
            if re.match(magic, start):
                picture = {"mime": mime, "data": packed(_whole(file, path, MAX_IMAGE_BYTES, "Scale it down first."))}
                return ok(f"{path} is an image ({mime}, {size} bytes).", picture=picture, facts=facts)
        encoding = _encoding(start, path)
        if size > MAX_FILE_BYTES and not (offset or limit):
            raise Refusal(f"{path} is too large to read whole ({size} bytes). Give offset and limit, or use run.")
        return ok(_lines(context, io.TextIOWrapper(file, encoding, "replace"), offset or 1, limit), facts=facts)


@tool
def write_file(context: Context, path: str, content: str) -> Result:
    target = locate(context.workspace, path)
    data = content.encode()
    if path.endswith("/"):
        raise Refusal(f"{path} names a folder. Give the path of a file.")
    context.check_workspace()
    old = None
    with suppress(FileNotFoundError), _open(target, path) as file:
        old = file.read(4 * MAX_DIFF_CHARACTERS + 1).decode("utf-8", "replace")
    _replace(target, data)
    return ok(f"Wrote {len(data)} bytes to {path}.", diff=_diff(old, content), facts={"bytes": len(data)})


@tool
def edit_file(context: Context, path: str, old: str, new: str) -> Result:
    """Every byte outside the match stays as it is: encoding, mark and line endings included."""
    if not old:
        raise Refusal("old is empty. Give the text to replace, or use write_file.")
    target = locate(context.workspace, path)
    with _open(target, path) as file:
        data = _whole(file, path, MAX_FILE_BYTES, "Change it with run.")
    encoding = _encoding(data[:SNIFF_BYTES], path)
    errors = "surrogatepass" if encoding in _MARKS.values() else "surrogateescape"
    try:
        before = data.decode(encoding, errors)
        after = _substitute(before, old, new, path)
        data = after.encode(encoding, errors)
    except UnicodeError as error:
        raise Refusal(f"{path} is saved as {encoding}, and the edit cannot be: {error}. Nothing changed.") from None
    _replace(target, data)
    return ok(f"Edited {path}.", diff=_diff(before, after) or _diff(old, new), facts={"bytes": len(data)})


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


def _whole(file: BinaryIO, path: str, limit: int, remedy: str) -> bytes:
    if len(data := file.read(limit + 1)) > limit:
        raise Refusal(f"{path} is too large: the limit is {limit} bytes. {remedy}")
    return data


def _encoding(start: bytes, path: str) -> str:
    """Windows-1252 is assumed only where nothing beyond ASCII reads as UTF-8."""
    encoding = _MARKS.get(start[:2], "utf-8")
    text = codecs.getincrementaldecoder(encoding)("replace").decode(start, final=len(start) < SNIFF_BYTES)
    if "\0" in text or (encoding != "utf-8" and "\ufffd" in text):
        raise Refusal(f"{path} is a binary file, not text. Look into it with run (file, xxd, strings).")
    mangled = b"\xef\xbf\xbd" not in start and "\ufffd" in text and text.replace("\ufffd", "").isascii()
    return "cp1252" if mangled else encoding


def _lines(context: Context, file: io.TextIOWrapper, first: int, limit: int | None) -> str:
    deadline = time.monotonic() + context.limit_s
    number = 1
    room = MAX_READ_CHARACTERS
    shown = []
    while piece := file.readline(MAX_READ_CHARACTERS):
        if context.interrupted.is_set or time.monotonic() > deadline:
            raise Refusal(f"The read was stopped at line {number}.")
        if number >= first:
            if len(piece) > room or (limit and number >= first + limit):
                cut = f"\n[line {number} is cut here: see the rest of it with run]"
                shown.append(cut if number == first else f"[more follows: read on with offset {number}]")
                break
            shown.append(piece)
            room -= len(piece)
        number += piece.endswith("\n")
    return "".join(shown).lstrip("\ufeff") or ("[the file is empty]" if first == 1 else f"[there is no line {first}]")


def _substitute(text: str, old: str, new: str, path: str) -> str:
    """The model sees every line ending as a newline, so a newline in `old` matches any of them."""
    pattern = re.compile("(?:\r\n|\r(?!\n)|(?<!\r)\n)".join(map(re.escape, re.split("\r\n|\r|\n", old))))
    if not (match := pattern.search(text)):
        raise Refusal(f"The text old was not found in {path}. Read the file, and copy the text exactly.")
    if pattern.search(text, match.start() + 1):
        times = max(2, sum(1 for _ in pattern.finditer(text)))
        raise Refusal(f"The text old occurs {times} times in {path}. Add lines around it so that it occurs once.")
    endings = re.compile("\r\n|\r|\n")
    ending = endings.search(text, match.start()) or endings.search(text)
    return text[: match.start()] + (endings.sub(ending[0], new) if ending else new) + text[match.end() :]


def _replace(target: str, data: bytes) -> None:
    """A full disk or a kill leaves the old content, never a part of the new."""
    os.makedirs(os.path.dirname(target), exist_ok=True)
    before = os.stat(target) if os.path.exists(target) else None
    if before and not os.access(target, os.W_OK):
        code = errno.EROFS if os.statvfs(target).f_flag & os.ST_RDONLY else errno.EACCES
        raise OSError(code, os.strerror(code))
    draft = os.path.join(os.path.dirname(target), f".perdure-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            if before:
                with suppress(OSError):
                    os.fchown(file.fileno(), before.st_uid, before.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(before.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, target)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _diff(old: str | None, new: str) -> dict[str, str | None] | None:
    return {"old": old, "new": new} if max(len(old or ""), len(new)) <= MAX_DIFF_CHARACTERS else None
