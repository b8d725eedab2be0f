"""The lines around the input: what the turn is doing, and what the session has used."""

import time

from msgspec.structs import replace

from ...protocol.messages.events import Meter
from ...protocol.session.records import Park
from ...protocol.text import one_line, span
from ...protocol.views.wording import UNKNOWN, describe_cost
from . import waits
from .conversation import Conversation
from .render import hang, paint

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
SPIN_S = 0.125
WIDE_COLUMNS = 60


def activity(conversation: Conversation, width: int) -> list[str]:
    """No rows while nothing is going on."""
    spinner = f"{_SPINNER[int(time.monotonic() / SPIN_S) % len(_SPINNER)]} "
    queued = f"{len(conversation.queued)} queued" if conversation.queued else ""
    missing = conversation.restarts.missing
    if missing and (conversation.busy or conversation.sending):
        parts = ["waiting for the " + ("stack" if "supervisor" in missing else f"{missing[0]} worker")]
    elif conversation.cancelling:
        parts = ["cancelling", "Ctrl-C again leaves"]
    elif park := conversation.waiting:
        left = f"{span(park.until - time.time())} left" if park.until else ""
        parts = [left, queued, waits.hint(park), "Ctrl-C cancels", "type to steer"]
        return [*wait_rows(park, spinner, width), paint(f"  {fit(parts, width - 2)}", "dim")]
    elif conversation.since is not None:
        parts = [
            one_line(conversation.doing or "working"),
            span(time.time() - conversation.since),
            queued,
            "Ctrl-C cancels",
            "type to steer",
        ]
    elif conversation.sending:
        parts = [conversation.sending]
    elif queued:  # for a place among the running turns
        parts = [queued]
    else:
        return []
    return [paint(spinner + fit(parts, width - 2), "dim")]


def wait_rows(park: Park, mark: str, width: int) -> list[str]:
    """Wrapped, so that a narrow terminal still has the times. The reason is in the lines above."""
    return hang(mark, waits.waiting(replace(park, about="")), width - 1, "dim")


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
    cost = describe_cost(meter.usage)
    return f"cost {cost}" if cost == UNKNOWN else cost


def _tokens(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:.3g}M"
    return f"{count / 1e3:.{2 if count < 10_000 else 3}g}k" if count >= 1000 else str(count)
