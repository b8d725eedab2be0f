"""A moment as users of journalctl and docker write one. Without a zone it is in local time."""

import re
from datetime import date, datetime, time, timedelta

EXAMPLES = "10m, 1h30m, '2 days ago', yesterday, 14:30, '2025-03-09 14:30', 2025-03-09T14:30:00Z or @1741530600"

_UNITS = {
    0.001: "ms msec",
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hrs hour hours",
    86400: "d day days",
    7 * 86400: "w week weeks",
    30.44 * 86400: "M month months",
    365.25 * 86400: "y year years",
}
_SECONDS = {name: seconds for seconds, names in _UNITS.items() for name in names.split()}
_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}

_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([a-zA-Z]+) ?")
_EPOCH = re.compile(r"(?:@[0-9]{1,11}|[0-9]{9,11})(?:\.[0-9]+)?")
_DATED = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<day>today|yesterday|tomorrow|\d{4}[-/]\d\d?[-/]\d\d?)?[t ]?"
    r"(?P<clock>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?|(?<=t)\d\d)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)


def moment(typed: str, now: float) -> float | None:
    """Seconds since 1970, or None for what cannot be read."""
    text = " ".join(typed.split())
    if text.lower() == "now":
        return now
    if _EPOCH.fullmatch(text):
        return float(text.lstrip("@"))
    if (ago_s := _span(re.sub(r"(?i)^-| ago$", "", re.sub(r"(?i)^an? ", "1 ", text)))) is not None:
        return now - ago_s
    try:
        return _dated(text.lower(), now)
    except (ValueError, OverflowError):
        return None


def _span(text: str) -> float | None:
    """Only the case tells minutes from months, and only in `m` and `M`."""
    parts = [(number, _SECONDS.get(unit) or _SECONDS.get(unit.lower(), 0)) for number, unit in _PART.findall(text)]
    if not parts or _PART.sub("", text) or not all(unit_s for _, unit_s in parts):
        return None
    return sum(float(number) * unit_s for number, unit_s in parts)


def _dated(text: str, now: float) -> float | None:
    found = _DATED.fullmatch(text)
    if not found or not (found["day"] or found["clock"]):
        return None
    zone = "Z" if found["zone"] in ("z", "utc", "gmt") else found["zone"] or ""
    clock = time.fromisoformat(re.sub(r"^(?=\d:)", "0", found["clock"] or "00") + zone)
    if (named := found["day"] or "today") in _DAYS_AGO:
        day = datetime.fromtimestamp(now, clock.tzinfo).date() - timedelta(days=_DAYS_AGO[named])
    else:
        day = date(*map(int, re.split("[-/]", named)))
    return datetime.combine(day, clock).timestamp()
