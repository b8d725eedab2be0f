"""What a new loop decides about a turn that an earlier one left open.

It goes on with the next steps, like any turn. Two things can stand in the way: the turn may be what kills the loop,
and its log may be a backup, which is not the whole past.

A resume is a strike until the loop has lived on. After a few in a row every open turn is a suspect, and at most one is
guilty. So suspects are tried in groups, and a death halves the group that was on trial. Only a turn that was tried
alone can be given up, and the innocent are back after one trial for each death.
"""

from datetime import UTC, datetime

from ....protocol.session import records as r
from ....protocol.session.state import MAX_STRIKES, State, Turn

SUSPECT_STRIKES = 3
RESTORED_UNKNOWN = (
    "The outcome of this call is unknown: the session was restored from a backup that was taken before its result. "
    "It may have taken effect, and so may later calls that this history lacks. Check before you repeat any."
)


def is_suspect(turn: Turn) -> bool:
    return turn.strikes >= SUSPECT_STRIKES


def group_of(turn: Turn, open_turns: int) -> int:
    """The most suspects that may be on trial with this one, itself included. 0 if it needs no trial."""
    if not is_suspect(turn) or turn.strikes >= MAX_STRIKES:
        return 0
    return ((turn.group or open_turns) + 1) // 2 or 1


def clear_strikes(turn: Turn) -> list[r.AnyRecord]:
    """The loop has lived on, or is being stopped on purpose. A turn that was given up stays so."""
    return [r.Pardon()] if turn.end is None and 0 < turn.strikes <= MAX_STRIKES else []


def after_restore(state: State, seq: int, taken: float) -> list[r.AnyRecord]:
    """The backup ended at `seq`. What it had yet to do may have been done since, even a call without a dispatch."""
    restored = f"Restored from a backup of {datetime.fromtimestamp(taken, UTC):%Y-%m-%d %H:%M:%S} UTC."
    reason = f"{restored} This prompt may have had its turn since."
    records: list[r.AnyRecord] = [r.Withdrawn(queued=one.seq, reason=reason) for one in state.inbox if one.seq <= seq]
    turn = state.open_turn
    if turn is None or turn.user.seq > seq or (turn.cancelled and not turn.open_calls):
        return records
    notice = f"{restored} What this turn did after that is not known."
    if notice not in turn.notices:
        records.append(r.Notice(text=notice))
    for call in turn.open_calls:
        records.append(r.Result(reply=call.reply, index=call.index, status="unknown", text=RESTORED_UNKNOWN))
    return records if turn.cancelled else [*records, r.Cancel()]
