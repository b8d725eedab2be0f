"""Timestamps in the spellings that programs and people use. In an import, one without a zone is in UTC."""

import re
from datetime import UTC, datetime

from ....protocol.dates import parse_date

_LATEST_S = 1e11  # the year 5138. A larger number counts milli-, micro- or nanoseconds.
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]*)?(e[+-]?[0-9]+)?", re.I)
_ABSENT = ("", "none", "null", "nan", "nat")
_COMPACT = re.compile(r"(20\d\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{6})?")  # as counts, these would be 1970 and 2611
# After an offset it adds nothing. JavaScript, Java and Go each write one.
_ZONE_NAME = re.compile(r"([+-]\d\d:?\d\d|Z) ?(?:\([^()]*\)|\[[^][]*\]|(?<= )[A-Z]{2,5})$")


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
    try:
        moment = datetime.fromisoformat(text)  # the usual spelling, and far quicker
    except ValueError:
        moment = parse_date(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)
