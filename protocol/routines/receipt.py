"""What came of a run, as its session's log tells it."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from ..session import records as r
from ..session.billing import charges
from ..session.usage import Totals
from .records import Finished, Unit

NOTHING_TO_REPORT = "NOTHING TO REPORT"
REPORT_CHARACTERS = 1000
# The hint with which a turn fails for its run's budget, and not for the session's or the home's.
RAISE_LIMIT: dict[Unit, str] = {
    "tokens": "Raise max_tokens or day_tokens in the routine's file.",
    "usd": "Raise max_usd or day_usd in the routine's file.",
}

_STOPS: dict[r.StopReason | None, str] = {
    "max_tokens": "Its reply reached the model's limit on output.",
    "max_turn_requests": "It reached limits.max_rounds.",
    "refusal": "The model refused to answer.",
}


def message_key(routine: str, key: str) -> str:
    """Of a run's message, in its session."""
    return f"routine:{routine}:{key}"


def of_turn(records: Sequence[r.AnyRecord]) -> list[r.AnyRecord]:
    """`records` begin with the one that the run's key leads to."""
    return [record for record in records if record.turn == records[0].turn != 0]


def spent_in(turn: Sequence[r.AnyRecord]) -> Totals:
    """Its helpers included."""
    helpers = [record.spent for record in turn if isinstance(record, r.Result) and record.spent]
    return sum([*(cost for _, cost in charges(turn)), *helpers], Totals())


def is_quiet(answer: str) -> bool:
    return re.fullmatch(rf"\W*{NOTHING_TO_REPORT}\W*", answer, re.IGNORECASE) is not None


def receipt(key: str, records: Sequence[r.AnyRecord]) -> Finished:
    """For a run that is over. Only a turn that ended with the model's answer is done."""
    first = records[0] if records else None
    if isinstance(first, r.Withdrawn):
        return Finished(key=key, outcome="cancelled", reason=first.reason)
    if isinstance(first, r.Steer):
        return Finished(key=key, outcome="done", turn=first.turn, woke=True)
    turn = of_turn(records)
    end = next((record for record in turn if isinstance(record, r.End)), None)
    finished = Finished(key=key, outcome="failed", turn=turn[0].turn if turn else 0, usage=spent_in(turn))
    if end is None:
        return replace(finished, reason="Its session's log is damaged where the turn ended.")
    if end.outcome == "cancelled":
        return replace(finished, outcome="cancelled", reason="Its turn was cancelled.")
    if end.problem:
        ran_out = next((unit for unit, hint in RAISE_LIMIT.items() if hint == end.problem.hint), None)
        return replace(finished, reason=end.problem.message, hint=end.problem.hint, ran_out=ran_out)
    if end.stop_reason in _STOPS:
        return replace(finished, reason=_STOPS[end.stop_reason])
    answer = next((one.text for one in reversed(turn) if type(one) is r.Reply), "").strip()
    if is_quiet(answer):
        return replace(finished, outcome="done", quiet=True)
    return replace(
        finished, outcome="done", report=answer[:REPORT_CHARACTERS] + "…" * (len(answer) > REPORT_CHARACTERS)
    )
