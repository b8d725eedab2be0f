"""When a routine runs. A slot is one of its times, in seconds since 1970, so slots are always compared in UTC.

cronsim keeps to Debian's cron where the clocks change. A fixed time in an hour that comes twice has one slot, and one
in an hour that is left out has its slot when that hour would have ended.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta, tzinfo
from itertools import count, takewhile

from msgspec import Struct

from ..dates import AmbiguousDate, parse_date
from ..text import UNITS_S, duration_s
from .routine import Routine, invalid

MAX_INTERVAL_S = 10 * 366 * 86400
LATE_S = 60.0  # a run that begins so long after its slot is called late
LAST_TIME = 32_503_680_000.0  # the year 3000

_NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNITS_S = UNITS_S | {"m": 60}
_CLOCK = re.compile(r"(?i)(today|tomorrow)? ?(?:at )?(\d\d?)(?=:| ?[ap]m)(?::(\d\d)(?::(\d\d))?)? ?([ap]m)?")
_CRON_HINT = "Give minute, hour, day, month and weekday, as in '30 2 * * *' or '0 9 * * mon-fri'; or @daily."
_TIME_HINT = "Write it like '2027-03-09 14:30' or 2027-03-09T14:30:00Z."


class Schedule(Struct, frozen=True, omit_defaults=True):
    """It has one of `cron`, `every_s` and `at`, or for a webhook none."""

    zone: str
    cron: str = ""
    every_s: int = 0
    at: float = 0.0

    @classmethod
    def of(cls, routine: Routine, zone: str) -> "Schedule":
        """`zone` is for a routine that names none, and is "" if the host's is unknown. Raises PerdureError."""
        zone = routine.tz or zone
        if routine.cron and not zone:
            raise invalid("The time zone of this computer cannot be made out.", "Name one, as in tz = 'Europe/Berlin'.")
        local = zone_named(zone or "UTC")
        return cls(
            zone=zone or "UTC",
            cron=routine.cron and _checked_cron(routine.cron),
            every_s=_interval_s(routine.every) if routine.every else 0,
            at=_dated(routine.at, local) if routine.at else 0.0,
        )

    def slots(self, after: float, anchor: float) -> Iterator[float]:
        """Those later than `after`. An interval counts from `anchor`."""
        if self.cron:
            yield from (slot for slot in self._cron_times(after) if slot > after)
        elif self.every_s:
            first = max(0, int(after - int(anchor)) // self.every_s) + 1
            yield from (float(int(anchor) + number * self.every_s) for number in count(first))
        elif self.at > after:
            yield self.at

    def latest(self, after: float, now: float, anchor: float, most: int) -> list[float]:
        """The last few up to `now`, oldest first. The search widens from there, since years may have passed."""
        reach_s = float(most)
        while True:
            start = max(after, now - reach_s)
            found = list(takewhile(lambda slot: slot <= now, self.slots(start, anchor)))[-most:]
            if len(found) == most or start == after:
                return found
            reach_s *= 4

    def local(self, slot: float) -> datetime:
        return datetime.fromtimestamp(slot, zone_named(self.zone))

    def in_words(self, slot: float) -> str:
        moment = self.local(slot)
        return f"{moment:%A} {moment.day} {moment:%B %Y at %H:%M}{f':{moment:%S}' * bool(moment.second)} {moment:%Z}"

    def __str__(self) -> str:
        if self.cron:
            from cronsim import CronSim

            words = CronSim(self.cron, datetime.fromtimestamp(0, UTC)).explain()
            return f"{words[0].lower()}{words[1:]} ({self.zone})"
        if self.every_s:
            return f"every {_in_units(self.every_s)}"
        return f"once, on {self.in_words(self.at)}" if self.at else "for each delivery"

    def _cron_times(self, after: float) -> Iterator[float]:
        """Begun inside an hour that comes twice, cronsim may first give a time that has passed."""
        from cronsim import CronSim

        return (moment.timestamp() for moment in CronSim(self.cron, self.local(after)))


def zone_named(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo, available_timezones

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError, RecursionError):  # it tries the name as a path, and as a module
        from difflib import get_close_matches

        places = sorted(one for one in available_timezones() if "/" in one or one == "UTC")
        known = {spelling.lower(): one for one in places for spelling in (one, *one.split("/"))}
        close = get_close_matches(name[:80].lower().replace(" ", "_"), known, n=1, cutoff=0.8)
        is_offset = any(map(str.isdigit, name))  # Etc/GMT+2 is two hours behind UTC, so it is never suggested
        hint = f"Did you mean {known[close[0]]}?" if close and not is_offset else "Name a place, as in Europe/Berlin."
        raise invalid(f"{name[:80]!r} is not a time zone.", hint) from None


def fixed(typed: str, zone: str, now: float) -> str:
    """A time as a file keeps it. It may be typed as "in 2h", "tomorrow 9:00" or "14:30", which is the next such."""
    local = zone_named(zone or "UTC")
    text = " ".join(typed.split())
    if (ahead_s := duration_s(re.sub(r"(?i)^(in |\+)", "", text), _UNITS_S)) is not None and not _has_months(text):
        moment = float(round(now + min(ahead_s, MAX_INTERVAL_S * 100)))
    elif clock := _CLOCK.fullmatch(text):
        moment = _next_such(clock, datetime.fromtimestamp(now, local))
    else:
        moment = _dated(text, local, f"{_TIME_HINT} 'tomorrow 09:00', 14:30 and 'in 2h' work too.")
    return datetime.fromtimestamp(moment, local).isoformat()


def rfc3339(slot: float) -> str:
    return datetime.fromtimestamp(slot, UTC).isoformat().replace("+00:00", "Z")


def _checked_cron(typed: str) -> str:
    from cronsim import CronSim, CronSimError

    line = _NAMED.get(typed.lower(), " ".join(typed.split()))
    line = re.sub(r"(?i)(?<![a-z])(sun|mon|tue|wed|thu|fri|sat)[a-z]*day", r"\1", line).replace("?", "*")
    said = f"The cron line {typed[:200]!r}"
    if line.startswith("@"):
        raise invalid(f"{said} is none of {', '.join(_NAMED)}.", "For an interval, use `every`.")
    if (fields := len(line.split())) != 5:  # cronsim takes a sixth for seconds, where others mean the year
        raise invalid(f"{said} has {fields} field{'s' * (fields != 1)}, and needs 5.", _CRON_HINT)
    for field, most in zip(line.split(), (60, 24), strict=False):
        if any(len(step) > 2 or int(step) > most for step in re.findall("/([0-9]+)", field)):
            raise invalid(f"{said} has a step above {most}, which cron cannot count.", "For an interval, use `every`.")
    try:
        next(CronSim(line, datetime.fromtimestamp(0, UTC)))
    except (CronSimError, ValueError) as error:
        why = f"is wrong, or never fires: {str(error)[:80].lower()}"
        raise invalid(f"{said} {why}.", _CRON_HINT) from None
    except StopIteration:
        raise invalid(f"{said} never fires.", "No date has that day, month and weekday.") from None
    return line


def _interval_s(typed: str) -> int:
    if _has_months(typed):
        raise invalid(f"The interval {typed[:80]!r} could mean minutes or months.", "Write 5m, or use cron: @monthly.")
    if (seconds := duration_s(typed, _UNITS_S)) is None:
        raise invalid(f"{typed[:80]!r} is not an interval.", "Write a number and a unit, such as 90s, 15m, 2h or 1d.")
    if not 1 <= seconds <= MAX_INTERVAL_S or round(seconds, 6) % 1:
        raise invalid(f"The interval {typed[:80]!r} cannot be kept.", "Use whole seconds, from 1s to 10y.")
    return round(seconds)


def _has_months(typed: str) -> bool:
    return bool(re.search(r"(?<![A-Za-z\d])\d+ ?M\b", typed[:200]))


def _dated(typed: str, local: tzinfo, hint: str = _TIME_HINT) -> float:
    try:
        moment = parse_date(typed[:200])
        seconds = moment.replace(tzinfo=moment.tzinfo or local).timestamp()
        if re.search(r"(?i)\d(:\d\d|\s?[ap]\.?m)", typed) and 0 < seconds < LAST_TIME:
            return float(round(seconds))
    except AmbiguousDate:
        raise invalid(f"In {typed[:80]!r} either number could be the month.", hint) from None
    except (ValueError, OverflowError):
        pass
    raise invalid(f"{typed[:80]!r} is not a date with a time of day.", hint)


def _next_such(clock: re.Match[str], present: datetime) -> float:
    day, hour, minute, second, half = (part.lower() for part in clock.groups(""))
    try:
        hours = int(hour) % 12 + 12 * (half == "pm") if half and int(hour) <= 12 else int(hour)
        of_day = time(hours, int(minute or 0), int(second or 0))
    except ValueError:
        raise invalid(f"{clock[0]!r} is not a time of day.", "Write it like 09:00 or 2:30pm.") from None
    is_tomorrow = day == "tomorrow" or (not day and of_day <= present.time())
    return datetime.combine(present.date() + timedelta(days=is_tomorrow), of_day, present.tzinfo).timestamp()


def _in_units(seconds: int) -> str:
    units = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}
    name, unit_s = next((name, unit_s) for name, unit_s in units.items() if seconds % unit_s == 0)
    return name if seconds == unit_s else f"{seconds // unit_s} {name}s"
