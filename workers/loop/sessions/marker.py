"""One session's file in `sessions/.open/`, from which a new loop knows that it has work left."""

import asyncio
from contextlib import suppress

import msgspec

from ....protocol.paths import Home
from ....protocol.session.records import Park
from ....protocol.store import markers
from ....protocol.store.disk import Disk, write_whole
from ....protocol.store.markers import Parked


class Marker:
    def __init__(self, disk: Disk, home: Home, session: str, park: Park | None) -> None:
        """`park` is what the log says. It blocks."""
        self.path = home.open_turns / session
        self.is_set = False  # as that of a session that runs
        self.is_durable = False  # or will be before the log is next written
        self._disk = disk
        self._parked_path = markers.parked_path(home, session)
        self._sets = 0
        found = markers.read_parked(home, session, disk) if park else None
        self.parked = found if found and found.park == park else None  # what the file says, while that is true
        if self.parked:
            self._remove_running()

    def set(self) -> None:
        """Before each record of a session that has work. The file is not synced, which outlasts any kill."""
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
        self.is_durable = False
        self.parked = None
        self._disk.remove(self._parked_path)

    def sync(self) -> None:
        """It blocks."""
        self._disk.sync_folder(self.path.parent)

    async def park(self, parked: Parked) -> None:
        """One at a time. If it fails, the marker stays as it is, and a new loop reads the log instead."""
        sets = self._sets
        await asyncio.to_thread(write_whole, self._disk, self._parked_path, msgspec.json.encode(parked))
        if sets == self._sets:
            self.parked = parked
            self._remove_running()
        else:
            self._disk.remove(self._parked_path)

    def remove(self) -> None:
        self._remove_running()
        with suppress(OSError):
            self._disk.remove(self._parked_path)

    def _remove_running(self) -> None:
        self.is_set = False
        with suppress(OSError):  # a stale marker only makes the next loop look at this session
            self._disk.remove(self.path)
