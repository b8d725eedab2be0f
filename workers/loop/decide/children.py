"""What a parent does about the child session that it delegated to. A child's question is also put to the parent's
clients, and whichever of the two is answered first settles both.
"""

from msgspec import Struct

from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, State
from ....protocol.session.tools import census
from . import permissions, waiting
from .calls import NOT_RUN, result_of

STALLED = "is waiting for its model"


class Tell(Struct, frozen=True):
    """Log these in the child's session."""

    records: list[r.AnyRecord]


def follow(parent: State, call: OpenCall, id: str, child: State, now: float) -> list[r.AnyRecord] | Tell:
    """The parent's next records. `child` is the state of the session `id`, and must be durable."""
    asked = _question_of(child)
    relayed = call.open_question
    if relayed and (asked is None or asked.seq != relayed.relayed):
        return [_as_settled(call, relayed, child)]
    if child.open_turn is None:
        return [result(call, id, child)]
    if asked is None:
        return [waiting.for_child(call, id, f"{id} {STALLED}" if _is_stalled(child) else "")]
    if relayed:
        return [waiting.for_answer(relayed, now, id)]
    if call.question and call.answer and call.question.relayed == asked.seq:
        return Tell(permissions.answer(child.open_turn, asked.seq, call.answer.verdict, call.answer.reason))
    if standing := parent.standing.get(asked.about.name):
        return Tell(permissions.answer(child.open_turn, asked.seq, standing))
    return [
        r.Question(
            reply=call.reply,
            index=call.index,
            about=asked.about,
            reason=asked.reason,
            expires=asked.expires,
            relayed=asked.seq,
        )
    ]


def has_news(parent: State, child: State) -> bool:
    """Whether `follow` would do anything but park the parent as it is."""
    relayed = parent.open_turn and parent.open_turn.open_question
    asked = _question_of(child)
    if child.open_turn is None or asked or relayed:
        return not (asked and relayed and asked.seq == relayed.relayed)
    return _is_stalled(child) != bool(parent.parked and parent.parked.about)


def result(call: OpenCall, id: str, child: State) -> r.Result:
    """What the parent's model is told of the session `id`, which has no open turn."""
    turn = child.turn
    if turn is None or turn.end is None:
        return result_of(call, "cancelled", NOT_RUN)
    end = turn.end
    said = turn.reply.text if turn.reply else ""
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
