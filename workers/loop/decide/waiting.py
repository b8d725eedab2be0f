"""How a turn begins and ends a wait. Whatever it waits for, it parks: one record says so, and one record ends it.

Nothing here asks whether the time has come. The scheduler knows that, by a clock that does not jump.
"""

from msgspec.structs import replace

from ....protocol.messages.jobs import Job
from ....protocol.session import records as r
from ....protocol.session.state import OpenCall, Turn
from ....protocol.session.tools import Wait, arguments_of
from ....protocol.text import fine_span
from ....protocol.views.wording import brief, describe_call, login_problem
from . import permissions
from .calls import result_of

MAX_WAIT_S = 30 * 86400


def for_time(turn: Turn, call: OpenCall, now: float) -> r.Park | r.Result | None:
    """For a call of `wait` that has its dispatch. None if it names a job, which must first be looked at."""
    assert call.dispatch
    if not (arguments := arguments_of(call.call)):
        return result_of(call, "error", f"{Wait.tool_name} needs seconds, a job or both. No time has passed.")
    seconds = arguments.get("seconds", MAX_WAIT_S)
    if not 0 < seconds <= MAX_WAIT_S:
        message = f"{Wait.tool_name} takes more than 0 and at most {MAX_WAIT_S} seconds, not {seconds}."
        return result_of(call, "error", f"{message} No time has passed.")
    if "job" in arguments:
        return None
    if turn.unread:
        return _cut_short(call, now, "a message arrived")
    return _park("time", call.dispatch.time, call.dispatch.time + seconds, now)


def for_job(call: OpenCall, job: Job, now: float) -> r.Park:
    assert call.dispatch
    about = brief(job.command)
    if seconds := arguments_of(call.call).get("seconds"):
        return replace(_park("job", call.dispatch.time, call.dispatch.time + seconds, now, about), job=job.number)
    return r.Park(awaits="job", since=call.dispatch.time, about=about, job=job.number)


def for_answer(question: r.Question, now: float, child: str = "") -> r.Park:
    return _park("permission", question.time, question.expires, now, describe_call(question.about), child)


def for_model(turn: Turn, miss: r.Miss, now: float) -> r.Park:
    awaits: r.Awaited = "key" if miss.remedy == "wait_for_key" else "model"
    since = turn.round.outage.since if turn.round.outage else miss.time
    until = miss.retry_at and min(miss.retry_at, now + miss.retry_at - miss.time)
    return r.Park(awaits=awaits, since=since, until=round(until, 3), about=brief(miss.problem.message))


def for_key(why: str, now: float) -> r.Park:
    """This stack lacks the key or the whole model, as when it was started from a shell without those variables."""
    return r.Park(awaits="key", since=round(now, 3), about=brief(why))


def for_login(login: r.Login, now: float) -> r.Park:
    about = brief(f"to the MCP server {login.server!r}, as {login.reason}")
    return r.Park(awaits="login", since=round(now, 3), about=about, login=login)


def for_child(call: OpenCall, children: list[str], about: str, login: r.Login | None = None) -> r.Park:
    assert call.dispatch
    first, others = children[0], children[1:]
    return r.Park(awaits="child", since=call.dispatch.time, about=about, child=first, others=others, login=login)


def without_login(turn: Turn, call: OpenCall, login: r.Login, now: float) -> list[r.AnyRecord]:
    """A person who is watching is told at once. Like a question, the wait comes after the reads that have begun."""
    if not turn.user.unattended:
        return [result_of(call, "error", f"{login_problem(login)} Nothing was run.")]
    return [] if permissions.is_reading(turn) else [for_login(login, now)]


def is_interrupted(turn: Turn) -> bool:
    """Whether a parked turn has a reason to go on that its log already holds."""
    return bool(turn.parked and turn.parked.awaits in ("time", "job") and turn.unread)


def end(turn: Turn, now: float, *, early: bool = False) -> list[r.AnyRecord]:
    """What is logged when a parked turn's time has come, or `early` when a person will not wait for it."""
    assert turn.parked
    if turn.parked.awaits == "permission" and turn.open_question:
        return permissions.answer(turn, turn.open_question.seq, "expired")
    if turn.parked.awaits != "time" or not turn.open_calls:
        return [r.Wake(early=early)]
    call = next((call for call in turn.open_calls if call.dispatch), turn.open_calls[0])
    if early:
        return [_cut_short(call, now, "the user ended it")]
    return [result_of(call, "ok", f"Waited {fine_span(max(now, turn.parked.until) - turn.parked.since)}.")]


def _cut_short(call: OpenCall, now: float, why: str) -> r.Result:
    waited_s = max(0, now - call.dispatch.time) if call.dispatch else 0
    return result_of(call, "ok", f"The wait ended early, after {fine_span(waited_s)}: {why}.")


def _park(awaits: r.Awaited, since: float, until: float, now: float, about: str = "", child: str = "") -> r.Park:
    """If the clock has been set back since, the wait still gets no more than its length."""
    return r.Park(awaits=awaits, since=since, until=round(min(until, now + until - since), 3), about=about, child=child)
