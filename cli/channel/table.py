"""One channel's table in config.toml. The file's other lines and comments stay, and it is saved as private UTF-8."""

import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, count
from pathlib import Path

from msgspec.structs import asdict, replace

from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.settings import Channel, config, toml_file
from ...protocol.settings.channels import check_channel
from ...protocol.store.disk import LocalDisk, write_whole

_disk = LocalDisk()


def new_token_file(home: Home, name: str) -> Path:
    """One that is there already may be the token of a channel that has been renamed."""
    paths = (home.channels / (f"{name}.{number}.token" if number > 1 else f"{name}.token") for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def keeps_token(home: Home, channel: Channel) -> bool:
    """Whether its token's file is the home's, and not one of the user's."""
    return Path(channel.token_file).parent == home.channels


def write(home: Home, name: str, channel: Channel, secret: str = "") -> None:
    """At the file's end, in place of any that it had."""
    from tomli_w import dumps

    check_channel(name, channel, f"Channel {name!r}")
    token_file = Path(channel.token_file)
    if keeps_token(home, channel):  # so that it still holds once the home has moved
        channel = replace(channel, token_file=str(token_file.relative_to(home.root)))
    table = dumps({"channels": {name: {key: value for key, value in asdict(channel).items() if value}}})
    text = f"{_without(home, name).rstrip()}\n\n{table}".lstrip()
    try:
        toml_file.parse(home.config, text.encode(), "invalid_settings")
    except PerdureError as error:
        if not isinstance(error.__cause__, tomllib.TOMLDecodeError):
            raise
        message = f"{home.config} has its channels as one inline table, to which nothing can be added."
        raise PerdureError("invalid_settings", message, "Write each as [channels.NAME].") from error
    if secret:
        _save(token_file, f"{secret}\n")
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
    """The text without each stretch from a channel's heading to a later one or its comments, shortest first."""
    headings = [number for number, line in enumerate(lines) if line.lstrip().startswith("[")]
    for first, end in sorted(combinations([*headings, len(lines)], 2), key=lambda pair: pair[1] - pair[0]):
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
