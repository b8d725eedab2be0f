"""Timestamps in the spellings that programs and people use. In an import, one without a zone is in UTC."""

import re
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

_LATEST_S = 1e11  # the year 5138. A larger number counts milli-, micro- or nanoseconds.
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?(e[+-]?[0-9]+)?", re.I)
_ABSENT = ("", "none", "null", "nan", "nat")
_COMPACT = re.compile(r"(20\d\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{6})?")  # as counts, these would be 1970 and 2611
# After an offset it adds nothing. JavaScript, Java and Go each write one.
_ZONE_NAME = re.compile(r"([+-]\d\d:?\d\d|Z) ?(?:\([^()]*\)|\[[^][]*\]|(?<= )[A-Z]{2,5})$")
_ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # RFC 5322's
_ZONE_HOURS |= dict.fromkeys(("Z", "UT", "UTC", "GMT"), 0)
_KNOWN_ZONE = re.compile(rf"(?<![a-z])({'|'.join(_ZONE_HOURS)})\b( ?[+-])?", re.I)
_YEAR_FIRST = re.compile(r"(?<![\d+.,-])\d{4}([-/. ]+\d\d?[-/. ]+\d|\d{4})")
_DOTTED = re.compile(r"(?<![\d.])\d\d?\. ?\d\d?\. ?\d{4}")  # with dots, the day is first


def seconds_of(value: object) -> float:
    """Seconds since 1970, or 0 for a timestamp that is absent. Raises ValueError with the reason."""
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()
    if text.lower() in _ABSENT:
        return 0.0
    if compact := _COMPACT.fullmatch(text):
        text = "T".join(filter(None, compact.groups()))
    is_count = _NUMBER.fullmatch(text) and not compact
    seconds = _scaled(float(text)) if is_count else _moment(_ZONE_NAME.sub(r"\1", text)).timestamp()
    if not 0 <= seconds < _LATEST_S:
        raise ValueError(f"the timestamp {text[:60]!r} is out of range")
    return round(seconds, 6)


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
        raise ValueError(f"in the timestamp {text[:60]!r} either number could be the month; write the year first")
    return moment


def _zone(name: str | None, offset_s: int | None) -> timezone | None:
    """Left to itself, dateutil ignores a name that it does not know."""
    if name and name not in _ZONE_HOURS:
        raise ValueError(name)
    if offset_s is not None:
        return timezone(timedelta(seconds=offset_s))
    return timezone(timedelta(hours=_ZONE_HOURS[name])) if name else None


def _scaled(number: float) -> float:
    return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if number / unit < _LATEST_S), number)


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)  # the usual spelling, and far quicker
    except ValueError:
        moment = parse_date(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)
