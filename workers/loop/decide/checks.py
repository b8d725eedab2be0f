"""A turn with a check is done only once that command succeeds. It runs whenever the model has finished."""

import json

from ....protocol.errors import Problem
from ....protocol.session import records as r
from ....protocol.session.state import State, Turn
from ....protocol.session.tools import CHECK, Run, has_succeeded
from ....protocol.views.wording import BRIEF_CHARACTERS, brief
from ..model.context import unique_id

MAX_TRIES = 3  # with no call of the model's between them
CHECK_S = 3600


def after_answer(state: State, turn: Turn) -> r.Check | r.End | None:
    """The model has finished, or the check has. None sends the check's failure to the model."""
    assert turn.reply
    result = turn.check_result
    if not turn.user.check:
        return r.End(outcome="done", stop_reason=turn.reply.stop)
    if result is None:
        return _check(state, turn)
    if has_succeeded(result):
        return r.End(outcome="done", stop_reason="end_turn")
    if result.status == "denied" and (rule := result.facts.get("rule")):
        return _failed(turn, f"was not run: the rule `{brief(rule)}` denies it.", "Change the check or the rule.")
    if result.status == "denied":
        return _failed(turn, "was not run: nobody allowed it.", "Answer its question in time, or use --yes.")
    if turn.checks >= MAX_TRIES:
        ending = " ".join(result.text[-BRIEF_CHARACTERS:].split())
        why = f"failed {turn.checks} times, and the model made no call between them. It ended: {ending}"
        return _failed(turn, why, "Tell the model what else to try, or correct the check.")
    return _check(state, turn) if result.status == "unknown" else None


def _check(state: State, turn: Turn) -> r.Check:
    id = unique_id(CHECK, state.call_ids.__contains__, state.seq + 1, 0)
    arguments = json.dumps({"command": turn.user.check, "timeout_s": CHECK_S}, ensure_ascii=False)
    return r.Check(calls=[r.Call(id, Run.tool_name, arguments)])


def _failed(turn: Turn, why: str, hint: str) -> r.End:
    return r.End(outcome="failed", problem=Problem("check_failed", f"The check `{brief(turn.user.check)}` {why}", hint))
