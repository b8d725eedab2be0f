"""One channel's table in config.toml. All else in that file stays as it was written."""

import os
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
    text = "\n".join(filter(None, (_without(home, name), table)))
    toml_file.parse(home.config, text.encode(), "invalid_settings")
    if secret:
        _save(token_file(home, name), f"{secret}\n")
    _save(home.config, text)


def remove(home: Home, name: str) -> None:
    """With its token, if that is in the home."""
    _save(home.config, _without(home, name))
    _disk.remove(token_file(home, name))


def _without(home: Home, name: str) -> str:
    """Comments that follow the table's last key are kept, since they may be about what comes next."""
    text, tables = config.read(home.config)
    lines = text.split("\n")
    if name in tables.get("channels", {}):
        starts = toml_file.lines_of(text)
        first = starts.get(("channels", name), 1) - 1
        others = [line - 1 for path, line in starts.items() if path[:2] != ("channels", name)]
        end = min((line for line in others if line > first), default=len(lines))
        while end > first and lines[end - 1].strip()[:1] in ("", "#"):
            end -= 1
        if not lines[first].lstrip().startswith("["):
            raise PerdureError("invalid_settings", f"[channels.{name}] is no table of its own.", f"Edit {home.config}.")
        del lines[first:end]
    rest = "\n".join(lines).rstrip("\n")
    return rest and f"{rest}\n"


def _save(path: Path, text: str) -> None:
    try:
        _disk.make_folder(path.parent)
        write_whole(_disk, Path(os.path.realpath(path)), text.encode())
    except OSError as error:
        raise PerdureError("storage", f"Could not write {path}: {error.strerror}.") from error
