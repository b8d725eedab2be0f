"""One channel's table in config.toml. The file's other lines and comments stay, and it is saved as private UTF-8."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from msgspec.structs import asdict, replace

from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.settings import Channel, config, toml_file
from ...protocol.settings.channels import check_channel
from ...protocol.store.disk import LocalDisk, write_whole

_disk = LocalDisk()


def token_file(home: Home, name: str) -> Path:
    return home.channels / f"{name}.token"


def write(home: Home, name: str, channel: Channel, secret: str = "") -> None:
    """At the file's end, in place of any that it had."""
    from tomli_w import dumps

    check_channel(name, channel, f"Channel {name!r}")
    if channel.token_file == str(token_file(home, name)):  # so that it still holds once the home has moved
        channel = replace(channel, token_file=str(token_file(home, name).relative_to(home.root)))
    table = dumps({"channels": {name: {key: value for key, value in asdict(channel).items() if value}}})
    text = f"{_without(home, name).rstrip()}\n\n{table}".lstrip()
    toml_file.parse(home.config, text.encode(), "invalid_settings")
    if secret:
        _save(token_file(home, name), f"{secret}\n")
    _save(home.config, text)


def remove(home: Home, name: str) -> None:
    _save(home.config, _without(home, name))


def _without(home: Home, name: str) -> str:
    """Only a parser can tell where a table ends, so lines are cut only if all else then reads as it did."""
    text, tables = config.read(home.config)
    if name not in tables.get("channels", {}):
        return text
    del tables["channels"][name]
    for rest in _cuts(text.splitlines(keepends=True)):
        with suppress(tomllib.TOMLDecodeError):
            if {"channels": {}, **tomllib.loads(rest)} == tables:
                return rest
    raise PerdureError("invalid_settings", f"[channels.{name}] is no table of its own.", f"Edit {home.config}.")


def _cuts(lines: list[str]) -> Iterator[str]:
    """The text without each stretch from a channel's heading to a later heading, or to the comments above that."""
    headings = [number for number, line in enumerate(lines) if line.lstrip().startswith("[")]
    for first, end in combinations([*headings, len(lines)], 2):
        if "channels" in lines[first]:
            while lines[end - 1].strip()[:1] in ("", "#"):
                end -= 1
            yield "".join(lines[:first] + lines[end:]).rstrip("\n") + "\n"


def _save(path: Path, text: str) -> None:
    try:
        _disk.make_folder(path.parent)
        write_whole(_disk, Path(os.path.realpath(path)), text.encode())
    except OSError as error:
        raise PerdureError("storage", f"Could not write {path}: {error.strerror}.") from error
