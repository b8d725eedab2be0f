"""The hosts that a session's machine and its `fetch` calls have asked the proxy for."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

MAX_NAMED = 5  # in a note for the model
MAX_IN_FACTS = 100

Outcome = Literal["reached", "refused", "failed"]


class Visit(Struct, frozen=True):
    """All the connections to one host that had one outcome."""

    host: str  # with its port
    outcome: Outcome
    why: str = ""  # of the latest. It is "" for a host that is merely not allowed
    last: float = 0.0


def facts_of(visits: list[Visit], most: int | None = MAX_IN_FACTS) -> dict[str, dict[str, list[str]]]:
    """For a result, and so for the report and the activity file."""
    return {"network": by_outcome(visits[:most])} if visits else {}


def by_outcome(visits: Iterable[Visit]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for visit in visits:
        found.setdefault(visit.outcome, []).append(visit.host)
    return found


def notes_on(visits: list[Visit]) -> list[str]:
    """For the model, since most programs say no more than that a proxy gave an error."""
    notes = [visit.why for visit in visits if visit.why][:MAX_NAMED]
    if blocked := [visit.host for visit in visits if visit.outcome == "refused" and not visit.why]:
        names = ", ".join(f'"{host}"' for host in blocked[:MAX_NAMED])
        notes.append(
            f"The network is closed to {names}{' and others' * (len(blocked) > MAX_NAMED)}. If a command needs that, "
            f"run it with hosts: [{names}], and the user is asked. machine.allow_hosts allows a host "
            "for good."
        )
    return notes
