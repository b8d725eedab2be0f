"""How each channel is doing, as far as the disk tells."""

from msgspec.structs import replace

from ..channels.state import ChannelState
from ..errors import PerdureError
from ..messages.channels import ChannelHealth, Stranger
from ..paths import Home
from ..settings import Channel, Settings
from ..store import untold
from ..store.channel_log import ChannelLog, logged_channels

NOT_SET = "Messages wait for it, and the settings have no such channel."


def health(name: str, config: Channel, state: ChannelState, marks: int) -> ChannelHealth:
    """`marks` counts what has yet to reach its log."""
    strangers = [one for one in state.strangers.values() if one.sender not in config.allow]
    return ChannelHealth(
        name,
        config.kind,
        "stopped",
        backlog=len(state.outgoing) + marks,
        waiting_since=next((one.posted.time for one in state.outgoing.values()), None),
        questions=len(state.open),
        sent=state.sent,
        dropped=state.dropped,
        strangers=[Stranger(one.sender, one.name, one.chat, one.time) for one in strangers],
    )


def read_health(home: Home, settings: Settings) -> list[ChannelHealth]:
    """By name."""
    found = [read_one(home, name, config) for name, config in settings.channels.items()]
    return sorted([*found, *missing(home, settings)], key=lambda one: one.name)


def stored_names(home: Home) -> set[str]:
    """Of those that have a log or marks, whatever the settings say."""
    return {*logged_channels(home), *untold.channels(home)}


def missing(home: Home, settings: Settings) -> list[ChannelHealth]:
    """Those that have messages to send, and that the settings lack."""
    found = (read_one(home, name, Channel()) for name in stored_names(home).difference(settings.channels))
    return [replace(one, state="failing", reason=NOT_SET, strangers=[]) for one in found if one.backlog]


def read_one(home: Home, name: str, config: Channel) -> ChannelHealth:
    marks = len(untold.marks(home, name))
    try:
        return health(name, config, ChannelLog(home, name).state(), marks)
    except PerdureError as error:
        return replace(health(name, config, ChannelState(), marks), state="failing", reason=error.problem.message)
