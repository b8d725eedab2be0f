"""The two lines around the input: what the turn is doing, and what the session has used."""

import time

from ...protocol.messages.events import Meter
from ...protocol.text import one_line, span
from .conversation import Conversation

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPIN_S = 0.125
WIDE_COLUMNS = 60


def activity(conversation: Conversation, width: int) -> str:
    """Empty while nothing is going on."""
    missing = conversation.restarts.missing
    if missing and (conversation.busy or conversation.sending):
        parts = ["waiting for the " + ("stack" if "supervisor" in missing else f"{missing[0]} worker")]
    elif conversation.cancelling:
        parts = ["cancelling", "Ctrl-C again leaves"]
    elif conversation.since is not None:
        parts = [
            one_line(conversation.doing or "working"),
            span(time.time() - conversation.since),
            "Ctrl-C cancels",
            "type to steer",
        ]
    elif conversation.sending:
        parts = [conversation.sending]
    else:
        return ""
    return f"{_SPINNER[int(time.monotonic() / SPIN_S) % len(_SPINNER)]} {fit(parts, width - 2)}"


def footer(session: str, turn: int, meter: Meter, width: int) -> str:
    window = f" of {_tokens(meter.window)}" if width >= WIDE_COLUMNS else ""
    fill = f"{meter.fill / meter.window:.0%}{window}" if meter.window else _tokens(meter.fill)
    return fit([f"turn {turn}", f"context {fill}", _cost(meter), one_line(meter.model), session], width)


def fit(parts: list[str], width: int) -> str:
    """As many of the parts as there is room for."""
    parts = list(filter(None, parts))
    while len(parts) > 1 and len(" · ".join(parts)) >= width:
        parts.pop()
    return " · ".join(parts)


def _cost(meter: Meter) -> str:
    """An unknown price is no zero, and a round that went unreported makes any sum a lower bound."""
    usage = meter.usage
    more = "+" if usage.unreported_rounds else ""
    if usage.cost_usd is None:
        return "cost unknown"
    return f"${usage.cost_usd:,.{4 if 0 < usage.cost_usd < 0.1 else 2}f}{more}"


def _tokens(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.3g}M"
    return f"{count / 1e3:.{2 if count < 10_000 else 3}g}k" if count >= 1000 else str(count)
