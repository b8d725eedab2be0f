"""What each record costs. The fold, the daily budget and `perdure usage` all count by these rules."""

from collections.abc import Iterable, Iterator

from .records import Entry, Miss, Reply, Request, Summary
from .usage import Totals

DAY_S = 86_400
DAYS_AHEAD = 7  # what a clock that was wildly ahead has dated later must not use up every day until then
MAX_UNSETTLED = 8  # a turn and a manual compaction have one each; the rest were cut off and never will be settled


def charge(unsettled: dict[int, Request], entry: Entry) -> tuple[Request, Totals] | None:
    """The request that `entry` is about and what it adds to the totals, if anything. Keeps `unsettled` up to date.

    A request is charged as one unreported round at its estimate. A refusal takes that back, and so does a
    complete report, which puts the real figures in its place.
    """
    if isinstance(entry, Request):
        unsettled[entry.seq] = entry
        if len(unsettled) > MAX_UNSETTLED:
            del unsettled[min(unsettled)]
        return entry, _unreported(entry, 1)
    if not isinstance(entry, Reply | Summary | Miss) or not entry.request:
        return None
    reached = entry.reached if isinstance(entry, Miss) else "finished"
    change = Totals.of(entry.usage) if entry.usage else Totals()
    request = unsettled.pop(entry.request, None)
    if request is None:  # its record was damaged, so it was never charged
        return Request(time=entry.time, model=""), change
    if reached == "refused" or (reached == "finished" and entry.usage):
        change += _unreported(request, -1)
    return request, change


def charges(entries: Iterable[Entry]) -> Iterator[tuple[Request, Totals]]:
    """Every charge in a log. What child sessions spent is in their own logs and not among these."""
    unsettled: dict[int, Request] = {}
    return filter(None, (charge(unsettled, entry) for entry in entries))


def day_of(time: float) -> int:
    return int(time // DAY_S)


def _unreported(request: Request, rounds: int) -> Totals:
    return Totals(
        unreported_rounds=rounds, budget_tokens=rounds * request.estimate, budget_usd=rounds * request.estimate_usd
    )
