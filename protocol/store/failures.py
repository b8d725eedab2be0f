"""Which sessions may have failed lately, known without reading every log.

Each has an empty file, `sessions/.failed/<day>/<session>`, made before the turn's `end` is written. It is only a hint:
readers ask the session's log. It is not synced, so a power loss can take the last few.
"""

from contextlib import suppress

from ..paths import Home, is_name
from ..session.billing import day_of
from .disk import Disk, LocalDisk

RECENT_DAYS = 3  # a weekend


def note(home: Home, disk: Disk, session: str, now: float) -> None:
    """It blocks."""
    today = home.failures / str(day_of(now))
    with suppress(OSError):
        try:
            disk.open(today / session).close()
        except FileNotFoundError:
            disk.make_folder(home.failures)
            for day in set(disk.names(home.failures)).difference(_recent_days(now)):
                disk.remove(home.failures / day)
            disk.make_folder(today)
            disk.open(today / session).close()


def sessions(home: Home, now: float) -> set[str]:
    names = (name for day in _recent_days(now) for name in LocalDisk().names(home.failures / day))
    return set(filter(is_name, names))


def _recent_days(now: float) -> list[str]:
    return [str(day_of(now) - back) for back in range(RECENT_DAYS + 1)]
