"""Reading a channel's log, in `channels/.logs/NAME/`."""

import msgspec

from ..channels.records import FORMAT, AnyRecord
from ..channels.state import VERSION, ChannelState, after_restore, apply
from ..paths import Home, check_name, is_name
from .disk import Disk, LocalDisk
from .restore_note import last_restore
from .state_log import Kind, StateLog

KIND = Kind[ChannelState, AnyRecord](FORMAT, VERSION, ChannelState, msgspec.json.Decoder(AnyRecord).decode, apply)


def logged_channels(home: Home, disk: Disk | None = None) -> list[str]:
    """Also those that the settings no longer have."""
    return list(filter(is_name, (disk or LocalDisk()).names(home.channel_logs)))


class ChannelLog(StateLog[ChannelState, AnyRecord]):
    def __init__(self, home: Home, name: str, disk: Disk | None = None) -> None:
        super().__init__(KIND, f"channel {name!r}", home.channel_logs / check_name(name, "name for a channel"), disk)

    def state(self) -> ChannelState:
        """For readers: with nothing to send after a restore, though no worker may have logged that yet."""
        state, _ = self.read()
        return KIND.fold(after_restore(state, last_restore(self)), state)
