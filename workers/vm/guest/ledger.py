"""Which calls have been started, and what came of them. It is why asking twice runs once."""

from __future__ import annotations

from typing import Generic, TypeVar

MAX_RESULTS = 256  # a release is only a hint, so some never come
MAX_SPENT = 100_000  # a duplicate would have to arrive this many calls late

R = TypeVar("R")


class Ledger(Generic[R]):
    """An id moves one way, through running, finished and spent, and may skip any of them. No I/O and no locks."""

    def __init__(self, never_started: R, forgotten: R, max_results: int = MAX_RESULTS) -> None:
        self._max_results = max_results
        self._never_started = never_started
        self._forgotten = forgotten
        self._running: set[str] = set()
        self._results: dict[str, R] = {}
        self._spent: dict[str, None] = {}

    def admit(self, id: str) -> bool:
        """Whether to start the call: true at most once for an id."""
        if self._knows(id):
            return False
        self._running.add(id)
        return True

    def finish(self, id: str, result: R) -> None:
        if id in self._running:
            self._running.remove(id)
            self._results[id] = result
        if len(self._results) > self._max_results:
            self.release(next(iter(self._results)))

    def bar(self, id: str) -> None:
        """See that the call never starts, unless it has."""
        if self.admit(id):
            self.finish(id, self._never_started)

    def release(self, id: str) -> None:
        """Nobody needs the result any more. The id is still remembered."""
        self._running.discard(id)
        self._results.pop(id, None)
        self._spent[id] = None
        if len(self._spent) > MAX_SPENT:
            del self._spent[next(iter(self._spent))]

    def result(self, id: str) -> R | None:
        """None while the call runs."""
        return None if id in self._running else self._results.get(id, self._forgotten)

    def held(self) -> list[str]:
        """The calls that were admitted and not yet released."""
        return [*self._results, *sorted(self._running)]

    def _knows(self, id: str) -> bool:
        return id in self._running or id in self._results or id in self._spent
