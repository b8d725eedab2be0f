"""Timestamps in the spellings that programs and people use. One without a zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from email.utils import parsedate_to_datetime

_LATEST_S = 1e11  # the year 5138. A larger number counts milli-, micro- or nanoseconds.
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?(e[+-]?[0-9]+)?", re.I)
_ABSENT = ("", "none", "null", "nan", "nat")
_COMPACT = re.compile(r"(20\d\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{6})?")  # as counts, these would be 1970 and 2611
# After an offset it adds nothing. JavaScript, Java and Go each write one.
_ZONE_NAME = re.compile(r"([+-]\d\d:?\d\d|Z) ?(?:\([^()]*\)|\[[^][]*\]|(?<= )[A-Z]{2,5})$")
_US_ZONES = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # RFC 5322's
_CLOCK = re.compile(
    r"T?(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d([.,]\d+)?))?\s*((?P<half>[ap])\.?m\b\.?)?"
    r"\s*(Z|UTC|GMT|(?P<zone>[ECMP][SD]T))?\s*((?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b)?",
    re.I,
)
_DAYS = ("%Y %m %d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%a %b %d %Y", "%A %B %d %Y", "%A %d %B %Y")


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


def _scaled(number: float) -> float:
    return next((number / unit for unit in (1, 1e3, 1e6, 1e9) if number / unit < _LATEST_S), number)


def _moment(text: str) -> datetime:
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC)
    clock = _CLOCK.search(text)
    if day := _day(f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text, text):
        with suppress(ValueError, OverflowError):
            return _at(day, clock) if clock else day
    with suppress(ValueError, OverflowError):
        if (moment := parsedate_to_datetime(text)).tzinfo:
            return moment
    raise ValueError(f"the timestamp {text[:60]!r} cannot be read; write it like 2024-03-09T14:30:00Z")


def _day(date: str, whole: str) -> datetime | None:
    words = " ".join(re.sub(r"[-/.,]|\b(?:on|at)\b|(?<=\d)(?:st|nd|rd|th)\b", " ", date).split())
    forms = (*_DAYS, "%a %d %b %Y", "%d %m %Y", *(() if "." in date else ("%m %d %Y",)))  # with dots, the day is first
    readings = set()
    for form in forms:
        with suppress(ValueError):
            readings.add(datetime.strptime(words, form).replace(tzinfo=UTC))
    if len(readings) > 1:
        raise ValueError(f"in the timestamp {whole[:60]!r} either number could be the month; write the year first")
    return next(iter(readings), None)


def _at(day: datetime, clock: re.Match[str]) -> datetime:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"].lower() == "p")
    hours = int(clock["hours"] or _US_ZONES.get((clock["zone"] or "").upper(), 0))
    offset = timedelta(hours=hours, minutes=int(clock["minutes"] or 0))
    zone = timezone(-offset if clock["sign"] == "-" else offset)
    seconds = float((clock["second"] or "0").replace(",", "."))
    return day.replace(hour=hour, minute=int(clock["minute"]), tzinfo=zone) + timedelta(seconds=seconds)
