"""Limits on tokens and money. They are checked before each request, against figures that come from the logs."""

from collections.abc import Callable

from msgspec.structs import replace

from ....protocol.errors import PerdureError
from ....protocol.session.records import Allowance, Request
from ....protocol.session.state import State
from ....protocol.session.usage import Totals, Usage
from ....protocol.settings import Limits

PLENTY_TOKENS = 8192  # no cap is asked for from here up, since providers refuse one above their own

Price = Callable[[Usage], float | None]  # in dollars; None if it is unknown


def allowance(state: State, limits: Limits) -> Allowance:
    """What the session may spend in all: its parent's remainder if it has a parent, else the settings' limit."""
    given = state.turn.user.allowance if state.turn else None
    return given or Allowance(limits.session_tokens or None, limits.session_usd or None)


def remainder(state: State, limits: Limits) -> Allowance:
    whole = allowance(state, limits)
    used = state.usage
    return Allowance(
        None if whole.tokens is None else whole.tokens - used.budget_tokens,
        None if whole.usd is None else whole.usd - used.budget_usd,
    )


def fund(request: Request, state: State, limits: Limits, today: Totals, price: Price) -> Request:
    """The request with its cost estimated, and its output capped where little is left. Raises if it is too dear."""
    budgets = {
        "session": (allowance(state, limits), state.usage),
        "day": (Allowance(limits.day_tokens or None, limits.day_usd or None), today),
    }
    input_usd = price(Usage(input=request.estimate))
    if input_usd is None and any(limit.usd is not None for limit, _ in budgets.values()):
        message = f"A limit in dollars is set, and the price of the model {request.model!r} is unknown."
        hint = "Set model.input_usd and model.output_usd, or limit tokens instead."
        raise PerdureError("unknown_price", message, hint)
    request = replace(request, estimate_usd=input_usd or 0.0)
    for scope, (limit, used) in budgets.items():
        if limit != Allowance():
            _check(scope, limit, used, request)
            room = _output_room(limit, used, request, price)
            if room < (request.max_output or PLENTY_TOKENS):
                request = replace(request, max_output=room)
    return request


def _check(scope: str, limit: Allowance, used: Totals, request: Request) -> None:
    """`scope` is "session" or "day". The request's input must fit."""
    hint = "Start a new session" if scope == "session" else "Wait for midnight UTC"
    if limit.tokens is not None and used.budget_tokens + request.estimate > limit.tokens:
        message = (
            f"The {scope} has used {used.budget_tokens} of its {limit.tokens} tokens, "
            f"and the next request needs about {request.estimate}."
        )
        raise PerdureError("budget_exceeded", message, f"{hint}, or raise limits.{scope}_tokens.")
    if limit.usd is not None and used.budget_usd + request.estimate_usd > limit.usd:
        message = (
            f"The {scope} has used ${used.budget_usd:.4f} of its ${limit.usd:.4f}, "
            f"and the next request needs about ${request.estimate_usd:.4f}."
        )
        raise PerdureError("budget_exceeded", message, f"{hint}, or raise limits.{scope}_usd.")


def _output_room(limit: Allowance, used: Totals, request: Request, price: Price) -> int:
    """The output that the budget can still pay for, up to PLENTY_TOKENS."""
    usd_per_token = (price(Usage(output=1000)) or 0.0) / 1000
    room: float = PLENTY_TOKENS
    if limit.tokens is not None:
        room = min(room, limit.tokens - used.budget_tokens - request.estimate)
    if limit.usd is not None and usd_per_token:
        room = min(room, (limit.usd - used.budget_usd - request.estimate_usd) / usd_per_token)
    return max(1, int(room))
