"""Times on the command line: the types of the options that take one."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import click
from click.types import FuncParamType

from ..protocol.dates import parse_date
from ..protocol.text import UNITS_S, duration_s

_EXAMPLES = "10m, 1h30m, '2 days ago', yesterday, 14:30, '2025-03-09 14:30', 2025-03-09T14:30:00Z or @1741530600"
_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}

_JOURNALCTL_UNITS_S = UNITS_S | {
    "ms msec": 0.001,
    "m": 60,
    "M month months": 30.44 * 86400,
    "y year years": 365.25 * 86400,
}


def moment(typed: str, now: float) -> float | None:
    """Seconds since 1970 for a time as journalctl and docker take one, or None. Without a zone it is local."""
    text = " ".join(typed.split())
    if text.lower() == "now":
        return now
    if re.fullmatch(r"(@[0-9]{1,11}|[0-9]{9,11})(\.[0-9]+)?", text):
        return float(text.lstrip("@"))
    duration = re.sub(r"(?i)^-| ago$", "", re.sub(r"(?i)^an? ", "1 ", text))
    if (ago_s := duration_s(duration, _JOURNALCTL_UNITS_S)) is not None:
        return now - ago_s
    with suppress(ValueError, OverflowError):
        return _dated(text, now).timestamp()
    return None


def _dated(text: str, now: float) -> datetime:
    # dateutil reads a zone only after a time of day.
    text = re.sub(r"(?i)^([a-z]+|\d+[-/]\d+[-/]\d+) ?(?=z|utc|gmt|[+-])", r"\1 00:00 ", text)
    relative = re.fullmatch(r"(?i)(today|yesterday|tomorrow|(?=\d+:))(.*)", text)
    if not relative:
        return parse_date(text)
    clock = parse_date(f"2000-01-01 {relative[2]}").timetz()
    today = datetime.fromtimestamp(now, clock.tzinfo).date()
    return datetime.combine(today - timedelta(days=_DAYS_AGO[relative[1].lower() or "today"]), clock)


def _moment(typed: str) -> float:
    if (seconds := moment(typed, time.time())) is None:
        raise click.BadParameter(f"{typed!r} is not a time. Write it like {_EXAMPLES}.")
    return seconds


def _age(typed: str) -> float:
    """It has no bare "m": whoever means months by it would prune nearly everything."""
    if (seconds := duration_s(typed.strip(), UNITS_S)) is None:
        raise click.BadParameter(
            f"{typed!r} is not an age. Write a number and one of s, min, h, d, w or y, such as 30d."
        )
    return seconds


def _day(typed: str) -> str:
    text = typed.lower()
    with suppress(ValueError, OverflowError):
        if text not in _DAYS_AGO and not text.endswith("d"):
            return date.fromisoformat(typed.replace("/", "-")).isoformat()
        days_ago = _DAYS_AGO[text] if text in _DAYS_AGO else abs(int(text[:-1]))
        return (datetime.now(UTC).date() - timedelta(days=days_ago)).isoformat()
    raise click.BadParameter(f"{typed!r} is not a day. Write 2025-03-09, today, yesterday or 7d.")


MOMENT = FuncParamType(_moment)  # in seconds since 1970
AGE = FuncParamType(_age)  # in seconds
DAY = FuncParamType(_day)  # in UTC, as YYYY-MM-DD
