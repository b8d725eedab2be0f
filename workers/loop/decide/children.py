"""What a parent does about the child sessions that it delegated to. A child's question is also put to the parent's
clients, one at a time, and whichever of the two is answered first settles both.
"""

from typing import NamedTuple

from msgspec.structs import replace

from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, State
from ....protocol.session.tools import census
from ..model.context import as_it_was
from . import permissions, waiting
from .calls import NOT_RUN, result_of

STALLED = "is waiting for its model"


class Child(NamedTuple):
    call: OpenCall  # of the parent's
    id: str
    state: State


class Move(NamedTuple):
    """It may be made only once the state of `child`, which it follows from, is durable."""

    child: Child
    records: list[r.AnyRecord]
    in_child: bool = False  # or else they are the parent's


def follow(parent: State, children: list[Child], now: float) -> Move | r.Park:
    """An answer is passed on first, and a question last, since nothing else happens while that is open."""
    for child in children:
        if relayed := child.call.open_question:
            asked = _question_of(child.state)
            if asked and asked.seq == relayed.relayed:
                return waiting.for_answer(relayed, now, child.id)
            return Move(child, [_as_settled(child.call, relayed, child.state)])
    for decide in (_answer, _result, _relay):
        if move := next(filter(None, (decide(parent, child) for child in children)), None):
            return move
    ids = [child.id for child in children]
    for child in children:
        if (park := child.state.parked) and park.login:
            return waiting.for_child(children[0].call, ids, f"{child.id} needs a login {park.about}", park.login)
    stalled = next((f"{child.id} {STALLED}" for child in children if _is_stalled(child.state)), "")
    return waiting.for_child(children[0].call, ids, stalled)


def has_news(parent: State, children: list[Child]) -> bool:
    """Whether `follow` would do anything but park the parent as it is."""
    step = follow(parent, children, parent.updated)
    return not (isinstance(step, r.Park) and parent.parked and step.about == parent.parked.about)


def _answer(parent: State, child: Child) -> Move | None:
    call = child.call
    turn = child.state.open_turn
    if (asked := _question_of(child.state)) is None:
        return None
    if call.question and (given := call.answer) and call.question.relayed == asked.seq:
        answer = permissions.answer(turn, asked.seq, given.verdict, given.reason, unasked=given.unasked)
        return Move(child, answer, in_child=True)
    for verdict in ("deny_always", "allow_always"):  # given since the child asked, as to a sibling
        rules = asked.stored_by(verdict)
        if rules and all(parent.standing.get(rule) == verdict for rule in rules):
            return Move(child, permissions.answer(turn, asked.seq, verdict), in_child=True)
    return None


def _result(parent: State, child: Child) -> Move | None:
    return None if child.state.open_turn else Move(child, [result(*child)])


def _relay(parent: State, child: Child) -> Move | None:
    if (asked := _question_of(child.state)) is None:
        return None
    return Move(child, [replace(asked, reply=child.call.reply, index=child.call.index, relayed=asked.seq)])


def result(call: OpenCall, id: str, child: State) -> r.Result:
    """What the parent's model is told of the session `id`, which has no open turn."""
    turn = child.turn
    if turn is None or turn.end is None:
        return result_of(call, "cancelled", NOT_RUN)
    end = turn.end
    said = as_it_was(turn.reply.text, child) if turn.reply else ""
    status: r.Status = "ok"
    parts = [end.refusal if end.stop_reason == "refusal" else said]
    if end.stop_reason != "end_turn":
        status = "cancelled" if end.outcome == "cancelled" else "error"
        parts.append(f"The helper did not finish: {end.problem or end.stop_reason}")
    parts.append(census(turn.calls, turn.screen))
    text = "\n\n".join(filter(None, parts))
    facts = {"session": id}
    return r.Result(reply=call.reply, index=call.index, status=status, text=text, facts=facts, spent=child.usage)


def _question_of(child: State) -> r.Question | None:
    turn = child.open_turn
    return turn.open_question if turn and not turn.cancelled else None


def _is_stalled(child: State) -> bool:
    """The parent's clients are told, or they would hear nothing for hours."""
    outage = child.open_turn and child.open_turn.round.outage
    return bool(outage and (outage.laps or outage.resting))


def _as_settled(call: OpenCall, relayed: r.Question, child: State) -> r.Answer:
    """The child's own answer. If it has none, as when it was cancelled, nobody answered in time."""
    given = child.turn.last_answer if child.turn else None
    verdict = given.verdict if given and given.question == relayed.relayed else "expired"
    return r.Answer(reply=call.reply, index=call.index, question=relayed.seq, verdict=verdict)
