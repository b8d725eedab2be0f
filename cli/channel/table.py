"""One channel's table in config.toml, and the file with its token."""

import os
from itertools import count
from pathlib import Path

from msgspec.structs import asdict, replace

from ...protocol.paths import Home
from ...protocol.settings import Channel, config
from ...protocol.settings.channels import check_channel
from .. import config_file


def new_token_file(home: Home, name: str) -> Path:
    """One that is there already may be the token of a channel that has been renamed."""
    paths = (home.channels / (f"{name}.{number}.token" if number > 1 else f"{name}.token") for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def keeps_token(home: Home, channel: Channel) -> bool:
    """Whether its token's file is the home's, and not one of the user's."""
    return Path(channel.token_file).parent == home.channels


def write(home: Home, name: str, channel: Channel, secret: str = "") -> None:
    """At the file's end, in place of any that it had."""
    check_channel(name, channel, f"Channel {name!r}")
    token_file = Path(channel.token_file)
    if keeps_token(home, channel):  # so that it still holds once the home has moved
        channel = replace(channel, token_file=str(token_file.relative_to(home.root)))
    table = {key: value for key, value in asdict(channel).items() if value}
    with config_file.editing(home):
        text = config_file.with_tables(home, _without(home, name), "channels", {name: table})
        if secret:
            config_file.save(token_file, f"{secret}\n")
        config_file.save(home.config, text)


def remove(home: Home, name: str) -> None:
    with config_file.editing(home):
        config_file.save(home.config, _without(home, name))


def _without(home: Home, name: str) -> str:
    text, tables = config.read(home.config)
    return config_file.without_table(home, text, ("channels", name)) if name in tables.get("channels", {}) else text
