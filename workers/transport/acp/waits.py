"""How a client hears of a wait: as words for its user, and as `_meta` for its code."""

from datetime import UTC, datetime

from ....protocol.messages.relay import Dialect
from ....protocol.session import records as r
from ....protocol.session.tools import Delegate, Wait, uses
from ....protocol.wire.jsonrpc import Json

WAKE = "_perdure/session/wake"
YEAR_10000 = 253_402_300_800  # a setting can put the end of a wait beyond any date


def meta(park: r.Park | None) -> Json:
    if park is None:
        return {"perdure": {"waiting": None}}
    waiting = {
        "for": park.awaits,
        "since": _timestamp(park.since),
        "until": _timestamp(park.until) if 0 < park.until < YEAR_10000 else None,
        "about": park.about,
        "child": park.child or None,
        "others": park.others,
        "job": park.job or None,
    }
    return {"perdure": {"waiting": waiting}}


def with_hint(words: str, park: r.Park, session: str, dialect: Dialect) -> str:
    """An editor has no button for an extension, so its user is given the command."""
    can_wake = park.awaits in ("time", "model", "job")
    ways = f"{'/wake, or ' * dialect.has_commands}`perdure wake {session}`"
    return f"{words} To go on now: {ways}." if can_wake else words


def may_end_a_wait(record: r.AnyRecord, call: r.Call | None) -> bool:
    """A place does not hold whether its turn is parked, so a client may hear that a wait is over when none began."""
    if isinstance(record, r.Result):
        return call is not None and (uses(call, Wait) or uses(call, Delegate))
    return isinstance(record, r.Wake | r.Answer)


def _timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
