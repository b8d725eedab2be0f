"""What is left of a routine's limits for the day."""

from ..session.records import Allowance
from .routine import Caps
from .state import RoutineState


def day_limit(state: RoutineState, caps: Caps, now: float) -> str:
    """Why no run may begin today, or ""."""
    today = state.day_at(now)
    if caps.day_runs is not None and today.runs >= caps.day_runs:
        return f"It has had its runs for today (UTC): day_runs is {caps.day_runs}."
    left = left_of_day(state, caps, now, with_open_runs=False)
    too_little = "Too little is left for today (UTC): it has used" + (" about" if today.usage.unreported_rounds else "")
    if caps.day.usd is not None and (left.usd == 0 or today.spent.get("usd") == caps.day.usd):
        return f"{too_little} ${today.usage.budget_usd:.4f}, and day_usd is {caps.day.usd:g}."
    if caps.day.tokens is not None and (left.tokens == 0 or today.spent.get("tokens") == caps.day.tokens):
        return f"{too_little} {today.usage.budget_tokens} tokens, and day_tokens is {caps.day.tokens}."
    return ""


def left_of_day(state: RoutineState, caps: Caps, now: float, *, with_open_runs: bool) -> Allowance:
    used = state.day_at(now).usage
    held = [run.assigned.budget for run in state.open.values()] if with_open_runs else []
    tokens = used.budget_tokens + sum(budget.tokens or 0 for budget in held)
    usd = used.budget_usd + sum(budget.usd or 0 for budget in held)
    return Allowance(
        None if caps.day.tokens is None else max(0, caps.day.tokens - tokens),
        None if caps.day.usd is None else max(0.0, round(caps.day.usd - usd, 10)),
    )
