"""The part of the audit for checks: one runs once for each dispatch, and its turn is done only if it passed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....protocol.session import records as r
from ....protocol.session.tools import has_succeeded
from . import script
from .evidence import Evidence

Records = list[r.AnyRecord]

MAX_TRIES = 3  # after which a turn rightly fails with `check_failed`, as when kills took two of them


class LoggedCheck(NamedTuple):
    turn: int
    dispatched: bool
    result: r.Result | None

    @property
    def has_passed(self) -> bool:
        return self.result is not None and has_succeeded(self.result)


def checks_of(log: Records) -> list[LoggedCheck]:
    dispatched = {record.reply for record in log if isinstance(record, r.Dispatch)}
    results = {record.reply: record for record in log if isinstance(record, r.Result)}
    checks = [record for record in log if isinstance(record, r.Check)]
    return [LoggedCheck(check.turn, check.seq in dispatched, results.get(check.seq)) for check in checks]


def rightly_failed_checks(log: Records) -> set[int]:
    """The turns whose last check was denied, or did not pass at the last try."""
    checks = checks_of(log)
    tries = Counter(check.turn for check in checks)
    return {
        turn
        for turn, last in {check.turn: check for check in checks}.items()
        if last.result and (last.result.status == "denied" or (tries[turn] >= MAX_TRIES and not last.has_passed))
    }


def checks_decide(evidence: Evidence) -> Iterator[str]:
    for session, log in evidence.logs.items():
        turns: dict[int, list[LoggedCheck]] = defaultdict(list)
        for check in checks_of(log):
            turns[check.turn].append(check)
        done = {record.turn for record in log if isinstance(record, r.End) and record.outcome == "done"}
        for user in log:
            if isinstance(user, r.User) and user.check:
                checks = turns[user.turn]
                runs = evidence.check_runs[script.check_token(user.content)]
                dispatches = sum(check.dispatched for check in checks)
                if runs > dispatches:
                    yield f"P3: the check of turn {user.turn} of {session} ran {runs} times for {dispatches} dispatches"
                if user.turn in done and not (checks and checks[-1].has_passed and runs > 1):
                    yield f"check: turn {user.turn} of {session} is done, and its check has not passed"
