"""One session's file in `sessions/.open/`, from which a new loop knows that it has work left."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from ....protocol.paths import Home
from ....protocol.session.state import State
from ....protocol.store import markers
from ....protocol.store.disk import Disk, write_whole
from ....protocol.store.markers import Parked


class Marker:
    def __init__(self, disk: Disk, home: Home, session: str, state: State) -> None:
        """It blocks."""
        self.path = home.open_turns / session
        self.is_set = False  # as that of a session that runs
        self._disk = disk
        self._parked_path = markers.parked_path(home, session)
        self._sets = 0
        self._is_durable = False  # or will be before the log is next written
        found = markers.read_parked(home, session, disk) if state.parked else None
        self.found = found if found and found.park == state.parked else None  # it knows when that wait is due
        self.is_parked = self.found is not None and self.found.seq == state.seq
        if self.is_parked:
            self._remove_running()

    def adopt(self) -> None:
        """The file was there when this loop started, and its folder has been synced since."""
        self.is_set = self._is_durable = True

    def set(self) -> None:
        """Before each record of a session that has work. The file is not synced, which outlasts any kill.

        A parked marker stays beside it, since the record that ends the wait may yet be lost.
        """
        self._sets += 1
        if self.is_set:
            return
        try:
            self._disk.open(self.path).close()
        except FileNotFoundError:
            self._disk.make_folder(self.path.parent)
            self._disk.sync_folder(self.path.parent.parent)
            self._disk.open(self.path).close()
        self.is_set = True
        self._is_durable = self.is_parked = False

    def syncs_needed(self) -> list[Callable[[], None]]:
        """What the log's writer must call before its next line, for the marker to outlast a power loss."""
        was_durable = self._is_durable
        self._is_durable = True
        return [] if was_durable else [self.sync]

    def sync(self) -> None:
        """It blocks."""
        self._disk.sync_folder(self.path.parent)

    async def park(self, parked: Parked) -> None:
        """One at a time. If it fails, the marker stays as it is, and a new loop reads the log instead."""
        sets = self._sets
        await asyncio.to_thread(write_whole, self._disk, self._parked_path, msgspec.json.encode(parked))
        if sets == self._sets:
            self.is_parked = True
            self._remove_running()
        elif not self.is_set:  # the turn has ended meanwhile
            self.remove()

    def remove(self) -> None:
        with suppress(OSError):  # the other then stays too, and has the next loop look at this session
            self._disk.remove(self._parked_path)
            self._remove_running()

    def _remove_running(self) -> None:
        self.is_set = False
        with suppress(OSError):  # a stale marker only makes the next loop look at this session
            self._disk.remove(self.path)
