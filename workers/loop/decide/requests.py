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
    day: budget.Day = budget.Day()
    longest_reply: int = 0  # in tokens, where the settings bound it
    family: budget.Budgets | None = None  # for a child whose parent has a budget


class ForReply(Struct, frozen=True):
    request: r.Request
    reserve: Totals = Totals()  # from the day's budget, until the reply has come


class ForSummary(Struct, frozen=True):
    request: r.Request
    plan: compaction.Plan
    max_output: int  # tokens; 0 leaves it to the settings
    needed: bool  # the context does not fit the window without it
    reserve: Totals = Totals()


def next_request(
    session: str, state: State, turn: Turn, limits: Limits, seen: Observed
) -> ForReply | ForSummary | None:
    """Raises PerdureError if the context cannot be made to fit, or a budget is spent.

    None while the replies of other sessions hold what is left of the day's budget.
    """
    window = seen.window
    most = min(window.tokens, turn.window_limit or window.tokens)
    tokens = compaction.size(state, turn)
    # Where no summary can keep the context under the dearer tier, one must still keep it in the window.
    for size in sorted({min(most, window.cheap), most}):
        if plan := compaction.in_turn(session, state, turn, size):
            return _for_summary(plan, _summary_output(turn, plan), state, limits, seen, needed=tokens >= most)
    refusal = _refused_at(state, turn, tokens)
    if refusal or (window.known and tokens > window.tokens):
        raise PerdureError.of(compaction.overflow(state, turn, most, refusal))
    request = _request("reply", window.cheap if tokens <= window.cheap else window.tokens, tokens, state, seen)
    longest = _least(seen.longest_reply, turn.output_limit)
    cap = turn.round.max_output if turn.round.asked and not turn.round.cap_is_stale else None
    funded = budget.fund(request, state, limits, seen.day, seen.price, longest=longest, cap=cap, family=seen.family)
    return funded and ForReply(funded.request, funded.reply)


def manual_summary(
    session: str, state: State, last: int, window: int, limits: Limits, seen: Observed
) -> ForSummary | None:
    """The next piece of a compaction that a person asked for, of the exchanges up to `last`."""
    plan = compaction.by_hand(session, state, last, window)
    return _for_summary(plan, plan.max_output_tokens, state, limits, seen, needed=False)


def reply_output(turn: Turn) -> int:
    """The cap on a reply, or 0. It is the round's and not the request's, so that a retry has the same bytes."""
    return _least(turn.output_limit, turn.round.max_output)


def quirks_of(state: State, identity: str) -> list[str]:
    return [quirk.name for quirk in state.quirks if quirk.model == identity]


def _for_summary(
    plan: compaction.Plan, output: int, state: State, limits: Limits, seen: Observed, *, needed: bool
) -> ForSummary | None:
    request = _request("summary", seen.window.cheap, _input_of(plan), state, seen)
    longest = _least(seen.longest_reply, output)
    funded = budget.fund(request, state, limits, seen.day, seen.price, longest=longest, family=seen.family)
    return funded and ForSummary(funded.request, plan, _least(output, funded.request.max_output), needed, funded.reply)


def _request(purpose: Literal["reply", "summary"], window: int, tokens: int, state: State, seen: Observed) -> r.Request:
    quirks = _quirks_to_adopt(state, seen)
    return r.Request(model=seen.model, purpose=purpose, window=window, estimate=tokens, quirks=quirks)


def _least(*caps: int) -> int:
    """0 is no cap."""
    return min(filter(None, caps), default=0)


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
