"""The days that a query names, as spans of UTC time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

DAY_S = 86400.0
MAX_SPANS = 12
YEARS_BACK = 6  # in which a date without a year is looked for

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SEASONS = {"spring": 3, "summer": 6, "fall": 9, "autumn": 9, "winter": 0}  # northern; the month each begins with
_PARTS = {  # of a month: the days before it, and its length
    "first week": (0, 7), "second week": (7, 7), "third week": (14, 7), "last week": (23, 8),
    "first half": (0, 15), "second half": (15, 16), "early": (0, 10), "beginning": (0, 10), "start": (0, 10),
    "mid": (10, 10), "middle": (10, 10), "late": (20, 11), "end": (20, 11),
}  # fmt: skip
_RECENT = {  # days back from today's start, and length
    "today": (0, 1), "yesterday": (1, 1), "this week": (7, 8), "last week": (14, 14), "this month": (31, 32),
    "last month": (62, 62),
}  # fmt: skip

_MONTH = (
    "(?P<month>january|february|march|april|may|june|july|august|september|october|november|december"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\b\.?"
)
_DAY = r"(?P<day>[0-3]?[0-9])(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)[0-9]{2})\b"
_THEN_YEAR = rf"(?:,? ?(?:of )?{_YEAR})"
_PART = rf"(?P<part>{'|'.join(_PARTS)})(?:end)?(?: of |[ -])"
# The most exact first. A day and month in digits alone are ambiguous, but for ISO 8601's.
_FORMS = (
    rf"{_YEAR}-(?P<month>[01][0-9])(?:-(?P<day>[0-3][0-9]))?\b",
    rf"{_DAY} ?(?:of )?{_MONTH}{_THEN_YEAR}?",
    rf"{_MONTH} {_DAY}{_THEN_YEAR}?",
    rf"{_PART}{_MONTH}{_THEN_YEAR}?",
    rf"{_MONTH}{_THEN_YEAR}",
    rf"(?:in|during|of|since|last|this|between|and) {_MONTH}",
    rf"(?P<season>{'|'.join(_SEASONS)}){_THEN_YEAR}",
    rf"(?:in|during|of) {_YEAR}",
    rf"(?P<recent>{'|'.join(_RECENT)})\b",
)


class Span(NamedTuple):
    start: float
    end: float

    @property
    def reach(self) -> tuple[float, float]:
        """People speak of an event in the days after it, and less often in the days before."""
        return self.start - 7 * DAY_S, self.end + min(12 * DAY_S + (self.end - self.start) / 2, 30 * DAY_S)

    def closeness(self, time: float) -> float:
        earliest, latest = self.reach
        if time < self.start:
            return max(0.0, 0.5 * (time - earliest) / (self.start - earliest))
        return 1.0 if time < self.end else max(0.0, 0.85 * (latest - time) / (latest - self.end))


def extract(query: str, now: float) -> tuple[list[Span], str]:
    """The spans that `query` names, and the rest of it."""
    spans: list[Span] = []
    for form in _FORMS:
        for found in list(re.finditer(rf"\b{form}", query, re.IGNORECASE | re.ASCII)):
            fields = {name: value.lower() for name, value in found.groupdict().items() if value}
            if "recent" in fields and spans:
                continue  # "last week" beside a date is not counted from today
            if named := list(_spans(fields, now, spans)):
                spans += named
                query = query.replace(found[0], " ", 1)
    return spans[:MAX_SPANS], query


def _spans(fields: dict[str, str], now: float, others: list[Span]) -> Iterator[Span]:
    if "recent" in fields:
        back, length = _RECENT[fields["recent"]]
        start = (now // DAY_S - back) * DAY_S
        yield Span(start, start + length * DAY_S)
        return
    latest = datetime.fromtimestamp(others[0].start if others else now, UTC).year
    years = [int(fields["year"])] if "year" in fields else range(latest, latest - (1 if others else YEARS_BACK), -1)
    for year in years:
        with suppress(ValueError):  # 31 June
            yield _span(year, fields)


def _span(year: int, fields: dict[str, str]) -> Span:
    if "season" in fields:
        month = _SEASONS[fields["season"]]
        return Span(_first_of(year, month), _first_of(year, month + 3))
    if "month" not in fields:
        return Span(_first_of(year, 1), _first_of(year, 13))
    month = int(fields["month"]) if fields["month"].isdigit() else _MONTHS.index(fields["month"][:3]) + 1
    start = datetime(year, month, int(fields.get("day", 1)), tzinfo=UTC).timestamp()
    if "day" in fields:
        return Span(start, start + DAY_S)
    if "part" in fields:
        before, length = _PARTS[fields["part"]]
        return Span(start + before * DAY_S, start + (before + length) * DAY_S)
    return Span(start, _first_of(year, month + 1))


def _first_of(year: int, month: int) -> float:
    return datetime(year + (month - 1) // 12, (month - 1) % 12 + 1, 1, tzinfo=UTC).timestamp()
