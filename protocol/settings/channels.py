"""What makes a channel's settings usable, and the addresses that lead to it.

An address is `NAME`, for the chat that the channel's `to` names, or `NAME:CHAT`. A chat is a Telegram chat's id or a
Matrix room's, and after a slash a topic's or a thread's.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import PerdureError
from . import Channel, ChannelKind, Settings

MAX_ADDRESSES = 8  # of one prompt or routine
MAX_CHAT_CHARACTERS = 512

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,39}")  # with a digest after it, it is still a session's id


class Ids(NamedTuple):
    """How a service spells one kind of id."""

    pattern: str
    advice: str

    def fits(self, value: str) -> bool:
        return len(value) <= MAX_CHAT_CHARACTERS and re.fullmatch(self.pattern, value, re.ASCII) is not None

    def check(self, value: str, where: str) -> None:
        if not self.fits(value):
            raise _invalid(f"{where} has {value[:80]!r}, which is no id.", self.advice)


USERS: dict[ChannelKind | None, Ids] = {
    "telegram": Ids(r"[1-9]\d{0,18}", "Give the user's number, not a @name. `perdure channel list` shows who wrote."),
    "matrix": Ids(r"@[^\s:]+:\S+", "Write it like @ada:example.com."),
}
CHATS: dict[ChannelKind | None, Ids] = {
    "telegram": Ids(r"-?[1-9]\d{0,18}(/[1-9]\d{0,18})?", "Give the chat's number. `/status` in that chat shows it."),
    "matrix": Ids(r"![^\s/]+(/\$\S+)?", "Give the room's id, like !abc:example.com. `!status` in that room shows it."),
}


class Address(NamedTuple):
    channel: str
    chat: str = ""

    @classmethod
    def of(cls, text: str) -> "Address":
        return cls(*text.split(":", 1))

    def __str__(self) -> str:
        return f"{self.channel}:{self.chat}" if self.chat else self.channel


def check_channel_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        hint = "Use 1 to 40 letters, digits, '_' or '-', not starting with '-'."
        raise PerdureError("invalid_request", f"{name[:80]!r} is not a valid name for a channel.", hint)
    return name


def check_channel(name: str, channel: Channel, table: str) -> None:
    """`table` says where it was written."""
    if not _NAME.fullmatch(name):
        raise _invalid(f"{table} has a name that no channel can have.", "Use up to 40 letters, digits, '_' or '-'.")
    if channel.kind is None:
        raise _invalid(f"{table} has no kind.", 'Add kind = "matrix", "telegram" or "apprise".')
    if channel.hears:
        _check_chat_service(channel, table)
    elif bool(channel.url) == bool(channel.token_file):
        raise _invalid(f"{table} needs its Apprise URL, in url or in token_file.", "Set exactly one of them.")
    elif stray := [key for key in ("token", "allow", "workspace", "to") if getattr(channel, key)]:
        hint = "Remove it. Such a channel only sends, and its URL says where to."
        raise _invalid(f"{table} has {stray[0]}, which an Apprise channel does not use.", hint)


def check_addresses(addresses: Sequence[str]) -> None:
    if len(addresses) > MAX_ADDRESSES or any(len(address) > MAX_CHAT_CHARACTERS + 41 for address in addresses):
        raise PerdureError("too_large", f"At most {MAX_ADDRESSES} chats can be notified, each by a channel's name.")
    for address in addresses:
        check_channel_name(Address.of(address).channel)


def check_reachable(settings: Settings, addresses: Sequence[str]) -> None:
    """Before work begins that is to report there."""
    check_addresses(addresses)
    for name, chat in map(Address.of, addresses):
        channel = find_channel(settings, name)
        if chat and not channel.hears:
            raise PerdureError("invalid_request", f"Channel {name!r} has no chats.", f"Name just {name}.")
        if chat:
            CHATS[channel.kind].check(chat, f"The address for channel {name!r}")
        elif channel.hears and not channel.to:
            hint = f"Set `to` under [channels.{name}] in config.toml, or name one, as in {name}:CHAT."
            raise PerdureError("invalid_request", f"Channel {name!r} has no chat for reports.", hint)


def find_channel(settings: Settings, name: str) -> Channel:
    if name not in settings.channels:
        raise no_such_channel(settings, name)
    return settings.channels[name]


def no_such_channel(settings: Settings, name: str) -> PerdureError:
    hint = f"There are: {', '.join(settings.channels)}." if settings.channels else "`perdure channel add` adds one."
    return PerdureError("no_such_channel", f"There is no channel {name[:80]!r}.", hint)


def _check_chat_service(channel: Channel, table: str) -> None:
    if bool(channel.token) == bool(channel.token_file):
        raise _invalid(f"{table} needs token or token_file.", "Set exactly one of them.")
    if (channel.url or channel.kind == "matrix") and not re.fullmatch(r"(?i)https?://[^\s/?#@]+[^\s?#]*", channel.url):
        raise _invalid(f"{table} needs its server's address in url.", 'Write it like url = "https://example.com".')
    for user in channel.allow:
        USERS[channel.kind].check(user, f"`allow` of {table}")
    if channel.to:
        CHATS[channel.kind].check(channel.to, f"`to` of {table}")
    elif channel.alerts:
        raise _invalid(f"{table} has alerts, and no chat to send them to.", "Set `to`, or remove `alerts`.")


def _invalid(message: str, hint: str) -> PerdureError:
    return PerdureError("invalid_settings", message, hint)
