"""What is asked of the model next: a summary if the context is too full, and otherwise a reply."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from ....protocol.errors import PerdureError
from ....protocol.session import records as r
from ....protocol.session.state import State, Turn
from ....protocol.session.usage import Totals, estimate_tokens
from ....protocol.settings import Limits
from ..model.interface import Window
from . import budget, compaction


class Observed(NamedTuple):
    """What a request depends on that the session's log does not hold."""

    model: str
    identity: str  # the model's name and host
    window: Window
    price: budget.Price
    quirks: Sequence[str] = ()  # that other sessions have learned
    spent_today: Totals = Totals()  # by all sessions


class ForReply(Struct, frozen=True):
    request: r.Request


class ForSummary(Struct, frozen=True):
    request: r.Request
    plan: compaction.Plan
    max_output: int  # tokens; 0 leaves it to the settings
    needed: bool  # the context does not fit the window without it


def next_request(session: str, state: State, turn: Turn, limits: Limits, seen: Observed) -> ForReply | ForSummary:
    """Raises PerdureError if the context cannot be made to fit, or a budget is spent."""
    window = seen.window
    most = min(window.tokens, turn.window_limit or window.tokens)
    tokens = compaction.size(state, turn)
    # Where no summary can keep the context under the dearer tier, one must still keep it in the window.
    for size in sorted({min(most, window.cheap), most}):
        if plan := compaction.in_turn(session, state, turn, size):
            request = _request("summary", window.cheap, _input_of(plan), state, limits, seen)
            return ForSummary(request, plan, _summary_output(turn, plan), needed=tokens >= most)
    refusal = _refused_at(state, turn, tokens)
    if refusal or (window.known and tokens > window.tokens):
        raise PerdureError.of(compaction.overflow(state, turn, most, refusal))
    size = window.cheap if tokens <= window.cheap else window.tokens
    return ForReply(_request("reply", size, tokens, state, limits, seen))


def manual_summary(session: str, state: State, last: int, window: int, limits: Limits, seen: Observed) -> ForSummary:
    """The next piece of a compaction that a person asked for, of the exchanges up to `last`."""
    plan = compaction.by_hand(session, state, last, window)
    request = _request("summary", seen.window.cheap, _input_of(plan), state, limits, seen)
    return ForSummary(request, plan, plan.max_output_tokens, needed=False)


def reply_output(turn: Turn) -> int:
    """The cap on a reply, or 0. It is the round's and not the request's, so that a retry has the same bytes."""
    return min(filter(None, (turn.output_limit, turn.round.max_output)), default=0)


def quirks_of(state: State, identity: str) -> list[str]:
    return [quirk.name for quirk in state.quirks if quirk.model == identity]


def _request(
    purpose: Literal["reply", "summary"], window: int, tokens: int, state: State, limits: Limits, seen: Observed
) -> r.Request:
    quirks = _quirks_to_adopt(state, seen)
    request = r.Request(model=seen.model, purpose=purpose, window=window, estimate=tokens, quirks=quirks)
    return budget.fund(request, state, limits, seen.spent_today, seen.price)


def _quirks_to_adopt(state: State, seen: Observed) -> list[r.Quirk]:
    """What other sessions have learned spares this one a refusal. Not within a round, whose retries must not differ."""
    if state.open_turn and state.open_turn.round.asked:
        return []
    return [r.Quirk(seen.identity, name) for name in seen.quirks if name not in quirks_of(state, seen.identity)]


def _input_of(plan: compaction.Plan) -> int:
    return min(plan.tokens, plan.room) + estimate_tokens(compaction.SYSTEM)


def _summary_output(turn: Turn, plan: compaction.Plan) -> int:
    if any(miss.problem.type == compaction.UNUSABLE for miss in turn.round.misses):
        return turn.output_limit  # the model may need more room, to think in
    return min(plan.max_output_tokens, turn.output_limit or plan.max_output_tokens)


def _refused_at(state: State, turn: Turn, tokens: int) -> str:
    """The server's words, if it has just refused a request that was no larger."""
    if not (turn.round.misses and state.request):
        return ""
    miss = turn.round.misses[-1]
    just_refused = miss.remedy == "compact" and miss.request == state.request.seq
    return miss.problem.message if just_refused and tokens >= state.request.estimate else ""
