"""Short logs for table tests. A turn is written as its records, and numbered here as the loop would."""

import json

from msgspec.structs import replace

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.fold import apply
from perdure.protocol.session.state import State
from perdure.protocol.session.tools import TOOLS

PROBLEM = Problem("model_unavailable", "It is busy.")
START = r.Start(format=r.FORMAT, uid="u", workspace="/", system="", tools=[entry.tool for entry in TOOLS.values()])
USER = r.User(content="go")
REQUEST = r.Request(model="m")
DONE = r.End(outcome="done", stop_reason="end_turn")


def folded(*entries, start=START):
    """A record about a request, a call or a question that names none is about the latest."""
    state = State()
    for entry in (start, *entries):
        apply(state, entry if isinstance(entry, r.Damage) else numbered(state, entry))
    return state


def numbered(state, record):
    return replace(record, seq=state.seq + 1, **_references(state, record))


def _references(state, record):
    found = {"turn": state.turns + 1 if isinstance(record, r.User) else state.turns if state.open_turn else 0}
    if isinstance(record, r.Queued | r.Withdrawn):
        found["turn"] = 0
    if getattr(record, "request", None) == 0 and state.request:
        found["request"] = state.request.seq
    if getattr(record, "reply", None) == 0:
        found["reply"] = state.turn.caller.seq
    if getattr(record, "question", None) == 0 and state.turn.open_question:
        found["question"] = state.turn.open_question.seq
    return found


def call(tool="run", /, **arguments):
    return r.Call(tool, tool, json.dumps(arguments or {"command": "ls"}))


def calling(*calls):
    """A round whose reply makes these calls."""
    return [REQUEST, r.Reply(calls=list(calls))]


def saying(text="Done.", **fields):
    return [REQUEST, r.Reply(text=text, **fields)]


def miss(remedy="retry", problem=PROBLEM, **fields):
    return r.Miss(request=0, problem=problem, remedy=remedy, **fields)


def question(index=0, about=None, **fields):
    return r.Question(reply=0, index=index, about=about or call(), reason="Why not?", expires=600.0, **fields)


def parked(awaits, **fields):
    return r.Park(awaits=awaits, since=0.0, **fields)


def answer(verdict, index=0):
    return r.Answer(reply=0, index=index, question=0, verdict=verdict)


def dispatch(index=0, epoch="e", **fields):
    return r.Dispatch(reply=0, index=index, epoch=epoch, **fields)


def result(index=0, status="ok", text="out", **fields):
    return r.Result(reply=0, index=index, status=status, text=text, **fields)
