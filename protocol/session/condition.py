"""How a session stands, in one word. Every list of sessions takes it from here."""

from typing import Literal, get_args

from ..errors import PerdureError
from .records import End, StopReason
from .state import State

# "unfinished" has not failed, and has no whole answer either. "idle" has no turn, or its last was rewound.
Condition = Literal["running", "waiting", "failed", "unfinished", "cancelled", "done", "idle", "unreadable"]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)
WENT_WRONG: tuple[Condition, ...] = ("failed", "unfinished")

SHORT_STOPS: dict[StopReason | None, str] = {
    "max_tokens": "cut off at the output limit",
    "max_turn_requests": "stopped at limits.max_rounds",
    "refusal": "refused by the model",
}


def named(typed: str) -> list[Condition]:
    """From such as "running,waiting"."""
    known = {str(one): one for one in CONDITIONS}
    try:
        return [known[name.strip().lower()] for name in typed.split(",") if name.strip()]
    except KeyError as error:
        message = f"{error.args[0][:80]!r} is not a state."
        raise PerdureError("invalid_request", message, f"Use {', '.join(CONDITIONS)}.") from None


def of_ending(end: End) -> Condition:
    return "unfinished" if end.outcome == "done" and end.stop_reason in SHORT_STOPS else end.outcome


def of_session(state: State) -> Condition:
    """As far as the log tells: a turn that is "running" also needs a stack."""
    if state.has_work:
        return "waiting" if state.parked or not (state.open_turn or state.undo) else "running"
    if state.turn and state.turn.end and state.is_active(state.turns):
        return of_ending(state.turn.end)
    return "idle"
