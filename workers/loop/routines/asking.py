"""The `schedule` tool: a model asks for a routine that goes on in its own session, on the terms of its turn.

The routine's name and key derive from the call, so a resumed turn finds the one that it made.
"""

from hashlib import blake2b

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.routines.routine import Routine
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import Wait, arguments_of
from ....protocol.settings.channels import MAX_ADDRESSES
from ..model.context import as_it_was
from ..sessions.session import Session
from .service import Routines

MAX_OF_A_SESSION = 10  # routines that still have a slot to come
LEAST_INTERVAL_S = 60


async def question(routines: Routines, session: Session, turn: Turn, call: OpenCall, now: float) -> str:
    """What a person is asked to allow. Raises if there is nothing to ask about."""
    if turn.user.origin:
        hint = f"Use {Wait.tool_name} to go on later, or say in your answer what should be scheduled."
        raise PerdureError("invalid_request", "A run of a routine cannot make routines.", hint)
    routine = _routine(session, turn, call)
    _, schedule = await routines.check(routine, call.question.time if call.question else now)
    if 0 < schedule.every_s < LEAST_INTERVAL_S:
        raise PerdureError("invalid_arguments", f"The interval must be {LEAST_INTERVAL_S} s or more.")
    own = [one for one in routines.runners.values() if one.routine and one.routine.session == session.id]
    if sum(one.log is not None and any(one.log.state.coming()) for one in own) >= MAX_OF_A_SESSION:
        hint = "The user can take some away with `perdure routine remove`."
        raise PerdureError("too_many", f"This session already has {MAX_OF_A_SESSION} routines.", hint)
    return f"That would prompt this session {schedule}, with nobody watching."


async def make(routines: Routines, session: Session, turn: Turn, call: OpenCall) -> str:
    """One time is the one that the person was shown. If that has passed meanwhile, it runs now."""
    assert call.dispatch
    key = session.call_id(call.reply, call.index)
    name = f"asked-{blake2b(key.encode(), digest_size=5).hexdigest()}"
    routine = _routine(session, turn, call)
    since = call.question.time if routine.at and call.question else call.dispatch.time
    schedule = await routines.add(name, key, routine, since)
    return (
        f"Routine {name} will prompt this session {schedule}. "
        f"`perdure routine runs {name}` shows the user what came of it, and `perdure routine remove {name}` ends it."
    )


def _routine(session: Session, turn: Turn, call: OpenCall) -> Routine:
    """It names no workspace, so it never makes the session anew if that is deleted."""
    asked = Routine(**as_it_was(arguments_of(call.call), session.state))
    return replace(
        asked,
        tz=asked.tz or _zone_of(session),
        session=session.id,
        approval=turn.user.approval,
        backend=turn.user.backend,
        deny=tuple(turn.user.deny),
        ask=tuple(turn.user.ask),
        notify=tuple(dict.fromkeys([*turn.chats, *turn.user.notify]))[:MAX_ADDRESSES],
    )


def _zone_of(session: Session) -> str:
    """That of the terminal which asked, if it names a place."""
    zone = session.state.environment.get("TZ", "").removeprefix(":")
    return zone if zone[:1].isalpha() and "/" in zone and "," not in zone else ""
