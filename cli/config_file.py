"""Adding and removing named tables in config.toml. Its other lines and comments stay, and it becomes private UTF-8."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import combinations
from pathlib import Path
from typing import Any

from ..protocol import locks
from ..protocol.errors import PerdureError
from ..protocol.paths import Home
from ..protocol.settings import toml_file
from ..protocol.store.disk import LocalDisk, write_whole

_disk = LocalDisk()


@contextmanager
def editing(home: Home) -> Iterator[None]:
    """From reading it to saving it, so that of two commands at once neither loses the other's table."""
    home.create()
    lock = locks.take(home.lock("config"), wait=True)
    assert lock is not None
    try:
        yield
    finally:
        os.close(lock)


def with_tables(home: Home, text: str, section: str, tables: dict[str, dict[str, Any]]) -> str:
    """At the end of the text."""
    from tomli_w import dumps

    text = f"{text.rstrip()}\n\n{dumps({section: tables})}".lstrip("\n")
    try:
        toml_file.parse(home.config, text.encode(), "invalid_settings")
    except PerdureError as error:
        if not isinstance(error.__cause__, tomllib.TOMLDecodeError):
            raise
        message = f"{home.config} has its {section} as one inline table, to which nothing can be added."
        raise PerdureError("invalid_settings", message, f"Write each as [{section}.NAME].") from error
    return text


def without_table(home: Home, text: str, place: tuple[str, ...]) -> str:
    """Only a parser can tell where a table ends, so lines are cut only if all else then reads as it did."""
    wanted = _without(tomllib.loads(text), place)
    for rest in _cuts(text.splitlines(keepends=True), place):
        with suppress(tomllib.TOMLDecodeError):
            if _without(tables := tomllib.loads(rest), place) == wanted and not _has(tables, place):
                return rest
    raise PerdureError("invalid_settings", f"[{'.'.join(place)}] is no table of its own.", f"Edit {home.config}.")


def _has(tables: dict[str, Any], place: tuple[str, ...]) -> bool:
    return place[0] in tables and (len(place) == 1 or _has(tables[place[0]], place[1:]))


def _without(tables: dict[str, Any], place: tuple[str, ...]) -> dict[str, Any]:
    """Also without the tables above it that are left empty."""
    rest = {name: value for name, value in tables.items() if name != place[0]}
    inner = tables.get(place[0], {}) if place[1:] else {}
    inner = _without(inner, place[1:]) if inner and isinstance(inner, dict) else inner
    return rest | {place[0]: inner} if inner else rest


def _cuts(lines: list[str], place: tuple[str, ...]) -> Iterator[str]:
    """The text without each stretch from a heading of the table to a later one or its comments, shortest first."""
    headings = [number for number, line in enumerate(lines) if line.lstrip().startswith("[")]
    own = {number for number in headings if _leads_to(lines[number], place)}
    for first, end in sorted(combinations([*headings, len(lines)], 2), key=lambda pair: pair[1] - pair[0]):
        if first in own:
            while lines[end - 1].strip()[:1] in ("", "#"):
                end -= 1
            if end < len(lines) and not lines[end].strip() and not "".join(lines[first - 1 : first]).strip():
                end += 1  # one of the two blank lines around it
            yield "".join(lines[:first] + lines[end:]).rstrip("\n") + "\n"


def _leads_to(heading: str, place: tuple[str, ...]) -> bool:
    """Whether it is the table's, or that of one above or below it."""
    try:
        return not _without(tomllib.loads(heading), place)
    except tomllib.TOMLDecodeError:  # a line of a list or a text
        return False


def save(path: Path, text: str) -> None:
    """With the line endings that the file had."""
    with suppress(OSError):
        if b"\r\n" in path.read_bytes():
            text = text.replace("\n", "\r\n")
    try:
        _disk.make_folder(path.parent)
        write_whole(_disk, Path(os.path.realpath(path)), text.encode())
    except OSError as error:
        raise PerdureError("storage", f"Could not write {path}: {error.strerror}.") from error
