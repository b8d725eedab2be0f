"""Limits on tokens and money. They are checked before each request, against figures that come from the logs.

What a reply costs is known only once it has come. So the longest that it may be is set aside first, and a request
whose reply could not be paid for is capped.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from ....protocol.errors import PerdureError, Problem
from ....protocol.routines.receipt import RAISE_LIMIT
from ....protocol.routines.records import Unit
from ....protocol.session.records import Allowance, Request
from ....protocol.session.state import State
from ....protocol.session.usage import Totals, Usage
from ....protocol.settings import Limits

LONGEST_REPLY_TOKENS = 128_000  # what a reply with no cap is taken to reach at most
MODEST_REPLY_TOKENS = 16_384  # no cap is higher, since providers refuse one above their own or charge it to a rate
CROWDING = 4  # replies with no cap get at most this part of the day's remainder, so that many others can run
HELD_NOTICE = "Waiting for the replies of other turns, which may take what is left of the budget."
_UNLIMITED = 1e15
_NOTHING = Totals()

Price = Callable[[Usage], float | None]  # in dollars; None if it is unknown


def allowance(state: State, limits: Limits) -> Allowance:
    """What the session may spend in all."""
    given = state.turn.user.allowance if state.turn else None
    return given or Allowance(limits.session_tokens or None, limits.session_usd or None)


class Funded(NamedTuple):
    request: Request  # with its cost estimated, and its output capped where the budget needs that
    reply: Totals  # what its reply may cost at most, to be set aside until it has ended


class Day(NamedTuple):
    spent: Totals = Totals()  # by all sessions
    reserved: Totals = Totals()  # for the replies that are on their way


class Shared(NamedTuple):
    """A budget, with what has been spent of it and set aside from it. The children of a session draw on its own."""

    limit: Allowance
    spent: Totals
    reserved: Totals = Totals()


Budgets = dict[str, Shared]  # by what each is for: "session", "run" or "day"


def of_session(state: State, limits: Limits, by_children: Totals = _NOTHING, reserved: Totals = _NOTHING) -> Budgets:
    """Its own and, in a run of a routine, its turn's. `by_children` is what those that are still at work have spent."""
    budgets = {"session": Shared(allowance(state, limits), state.usage + by_children, reserved)}
    if (turn := state.open_turn) and turn.user.budget:
        budgets["run"] = Shared(turn.user.budget, turn.usage + by_children, reserved)
    return budgets


def fund(
    request: Request,
    state: State,
    limits: Limits,
    day: Day,
    price: Price,
    *,
    longest: int = 0,
    cap: int | None = None,
    family: Budgets | None = None,
) -> Funded | None:
    """Raises if the request is too dear. None if it must wait to see what the replies on their way cost.

    `longest` is the longest reply that the settings allow, or 0. A retry has the same bytes, so it brings its `cap`.
    """
    budgets = {
        **(family or of_session(state, limits)),
        "day": Shared(Allowance(limits.day_tokens or None, limits.day_usd or None), *day),
    }
    input_usd = price(Usage(input=request.estimate))
    if input_usd is None and any(one.limit.usd is not None for one in budgets.values()):
        raise PerdureError.of(unknown_price(request.model))
    request = replace(request, estimate_usd=input_usd or 0.0)
    if all(one.limit == Allowance() for one in budgets.values()):
        return Funded(request, Totals())
    token_usd = (price(Usage(output=1000)) or 0.0) / 1000
    left = free = _UNLIMITED
    held_by_others = 0.0
    for scope, (limit, spent, reserved) in budgets.items():
        _check(scope, limit, spent, request)
        room, unreserved = (_room(limit, used, request, token_usd) for used in (spent, spent + reserved))
        left = min(left, room)
        free = min(free, unreserved)
        held_by_others = max(held_by_others, room - unreserved)
    if cap is None:
        cap = _cap(left, held_by_others, longest)
    request = replace(request, max_output=cap)
    tokens = int(min(left, cap or left, longest or LONGEST_REPLY_TOKENS))
    if held_by_others and tokens > free:
        return None
    return Funded(request, Totals(budget_tokens=tokens, budget_usd=tokens * token_usd))


def unknown_price(model: str) -> Problem:
    message = f"A limit in dollars is set, and the price of the model {model!r} is unknown."
    return Problem("unknown_price", message, "Set model.input_usd and model.output_usd, or limit tokens instead.")


def _cap(left: float, held_by_others: float, longest: int) -> int:
    """In tokens of output, or 0 where the budget needs none."""
    if longest:
        return 0 if longest <= left else max(1, int(left))
    if LONGEST_REPLY_TOKENS + CROWDING * held_by_others <= left:
        return 0
    return max(1, int(min(left, MODEST_REPLY_TOKENS)))


def _check(scope: str, limit: Allowance, used: Totals, request: Request) -> None:
    """The request's input must fit."""
    about = "about " if used.unreported_rounds else ""
    if limit.tokens is not None and used.budget_tokens + request.estimate > limit.tokens:
        message = (
            f"The {scope} has used {about}{used.budget_tokens} of its {limit.tokens} tokens, "
            f"and the next request needs about {request.estimate}."
        )
        raise PerdureError("budget_exceeded", message, _hint(scope, "tokens"))
    if limit.usd is not None and used.budget_usd + request.estimate_usd > limit.usd:
        message = (
            f"The {scope} has used {about}${used.budget_usd:.4f} of its ${limit.usd:.4f}, "
            f"and the next request needs about ${request.estimate_usd:.4f}."
        )
        raise PerdureError("budget_exceeded", message, _hint(scope, "usd"))


def _hint(scope: str, unit: Unit) -> str:
    if scope == "run":
        return RAISE_LIMIT[unit]
    remedy = "Start a new session" if scope == "session" else "Wait for midnight UTC"
    return f"{remedy}, or raise limits.{scope}_{unit}."


def _room(limit: Allowance, used: Totals, request: Request, token_usd: float) -> float:
    """The tokens of output that the budget can pay for, after the request's input."""
    room = _UNLIMITED
    if limit.tokens is not None:
        room = min(room, limit.tokens - used.budget_tokens - request.estimate)
    if limit.usd is not None:
        left_usd = limit.usd - used.budget_usd - request.estimate_usd
        room = min(room, left_usd / token_usd if token_usd else math.copysign(room, left_usd))
    return room
