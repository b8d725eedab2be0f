"""What a new loop decides about a turn that an earlier one left open.

It goes on with the next steps, like any turn. Two things can stand in the way: the turn may be what kills the loop,
and its log may be a backup, which is not the whole past.
"""

from datetime import UTC, datetime

from ....protocol.session import records as r
from ....protocol.session.state import MAX_STRIKES, Turn

SUSPECT_STRIKES = 2
RESTORED_UNKNOWN = (
    "The outcome of this call is unknown: the session was restored from a backup that was taken before its result. "
    "It may have taken effect, and so may later calls that this history lacks. Check before you repeat any."
)


def is_suspect(turn: Turn) -> bool:
    """Suspects resume one at a time, so that a turn that kills the loop takes no other down with it."""
    return SUSPECT_STRIKES <= turn.strikes < MAX_STRIKES


def clear_strikes(turn: Turn) -> list[r.AnyRecord]:
    """The loop has lived on, or is being stopped on purpose. A turn that was given up stays so."""
    return [r.Pardon()] if turn.end is None and 0 < turn.strikes <= MAX_STRIKES else []


def after_restore(turn: Turn, taken: float) -> list[r.AnyRecord]:
    """Cancel the turn. Even a call without a dispatch may have run since the backup was `taken`."""
    if turn.cancelled and not turn.open_calls:
        return []
    when = f"{datetime.fromtimestamp(taken, UTC):%Y-%m-%d %H:%M:%S} UTC"
    notice = f"Restored from a backup of {when}. What this turn did after that is not known."
    records: list[r.AnyRecord] = [] if notice in turn.notices else [r.Notice(text=notice)]
    for call in turn.open_calls:
        records.append(r.Result(reply=call.reply, index=call.index, status="unknown", text=RESTORED_UNKNOWN))
    return records if turn.cancelled else [*records, r.Cancel()]
