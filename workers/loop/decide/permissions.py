"""Whether a call is denied, asked about or dispatched: an answer to it, else a standing answer, else the mode."""

from ....protocol.messages.vm import Prepared
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, State, Turn
from ....protocol.session.tools import NEVER_ASKED, Delegate, uses
from ....protocol.settings import APPROVALS, BACKENDS, Approval, Backend, Settings
from .calls import result_of

DENIED = {
    "deny": "The user denied this call. It was not run.",
    "deny_always": "The user denied this tool for the whole session. The call was not run.",
    "expired": "Nobody answered the request for permission in time. The call was not run.",
}


def approval_of(state: State, turn: Turn, settings: Settings) -> Approval:
    """A client may be stricter than the stack, and never looser."""
    own = state.approval or settings.tools.approval
    return max(own, turn.user.approval or own, key=APPROVALS.index)


def backend_of(turn: Turn, settings: Settings) -> Backend:
    """Likewise; and a turn stays on the kind of machine that it began on."""
    own = settings.machine.backend
    return turn.backend or max(own, turn.user.backend or own, key=BACKENDS.index)


def denied(state: State, call: OpenCall) -> r.Result | None:
    verdict = _verdict_on(state, call)
    if verdict not in DENIED:
        return None
    reason = f"\nThe user's reason: {call.answer.reason}" if call.answer and call.answer.reason else ""
    return result_of(call, "denied", DENIED[verdict] + reason)


def admit(
    state: State, turn: Turn, call: OpenCall, prepared: Prepared, settings: Settings, now: float
) -> list[r.AnyRecord]:
    """The dispatch of a call that is not denied, or else the question that must come first.

    A question waits for the reads before it: they have their dispatches, and their machine would not wait with them.
    """
    records: list[r.AnyRecord] = []
    if prepared.notice and prepared.notice not in turn.notices and not turn.backend:
        records.append(r.Notice(text=prepared.notice))
    reason = _reason_to_ask(call, approval_of(state, turn, settings), prepared)
    if reason and _verdict_on(state, call) is None and not turn.user.allow_all:
        reading = any(one.dispatch and not uses(one.call, Delegate) for one in turn.open_calls)
        return records if reading else [*records, _question(turn, call, reason, settings, now)]
    dispatch = r.Dispatch(
        reply=call.reply, index=call.index, epoch=prepared.epoch, backend=prepared.backend, screen=prepared.screen
    )
    return [*records, dispatch]


def answer(turn: Turn | None, question: int, verdict: r.Verdict, reason: str = "") -> list[r.AnyRecord]:
    """The first answer wins, and a later one changes nothing."""
    return [
        r.Answer(reply=call.reply, index=call.index, question=question, verdict=verdict, reason=reason)
        for call in (turn.open_calls if turn else ())
        if call.open_question and call.open_question.seq == question
    ]


def _verdict_on(state: State, call: OpenCall) -> r.Verdict | None:
    return call.answer.verdict if call.answer else state.standing.get(call.call.name)


def _reason_to_ask(call: OpenCall, approval: Approval, prepared: Prepared) -> str:
    if approval == "ask" and call.call.name not in NEVER_ASKED:
        return prepared.ask or "The approval mode is `ask`."
    return prepared.ask if approval == "auto" else ""


def _question(turn: Turn, call: OpenCall, reason: str, settings: Settings, now: float) -> r.Question:
    open_s = settings.tools.unattended_s if turn.user.unattended else settings.tools.question_s
    return r.Question(
        reply=call.reply, index=call.index, about=call.call, reason=reason, expires=round(now + open_s, 3)
    )
