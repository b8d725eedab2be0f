"""Dates as people write them, with an error where one could mean two things."""

import re
from datetime import datetime, timedelta, timezone
from functools import partial

_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # RFC 5322's
_ZONE_HOURS |= dict.fromkeys(("Z", "UT", "UTC", "GMT"), 0)
_KNOWN_ZONE = re.compile(rf"(?<![a-z])({'|'.join(_ZONE_HOURS)})\b( ?[+-])?", re.I)
_YEAR_FIRST = re.compile(r"(?<![\d+.,-])\d{4}([-/. ]+\d\d?[-/. ]+\d|\d{4})")
_DOTTED = re.compile(r"(?<![\d.])\d\d?\. ?\d\d?\. ?\d{4}")  # with dots, the day is first


class AmbiguousDate(ValueError):
    pass


def parse_date(text: str) -> datetime:
    """A date with or without a time and a zone. Raises ValueError where dateutil alone would guess."""
    from dateutil.parser import parse

    # dateutil knows a zone by its capitals, also the M of P.M., and takes GMT+1 for an hour west, as POSIX does.
    plain = _KNOWN_ZONE.sub(lambda zone: zone[2] or zone[1].upper(), text).replace(".M", ".m")
    read = partial(parse, plain, default=datetime(2000, 1, 1), tzinfos=_zone, dayfirst=bool(_DOTTED.search(text)))
    try:
        moment = read()
        # A missing part would come from the default, and a missing century from today.
        is_whole = moment == read(default=datetime(2004, 3, 15)) and f"{moment.year:04}" in text
        is_ambiguous = not _YEAR_FIRST.search(text) and moment != read(dayfirst=True)
    except (ValueError, ArithmeticError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"the timestamp {text[:60]!r} cannot be read; write it like 2024-03-09T14:30:00Z")
    if is_ambiguous:
        raise AmbiguousDate(f"in the timestamp {text[:60]!r} either number could be the month; write the year first")
    return moment


def _zone(name: str | None, offset_s: int | None) -> timezone | None:
    """Left to itself, dateutil ignores a name that it does not know."""
    if name and name not in _ZONE_HOURS:
        raise ValueError(name)
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s))
    return timezone(timedelta(hours=_ZONE_HOURS[name])) if name else None
