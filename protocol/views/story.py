"""What the process log tells of each record: what happened, to what, how long it took and what it cost.

Process logs get pasted and shipped, so a remark never holds a prompt, an answer or an output.
"""

from typing import NamedTuple, assert_never

from ..errors import PerdureError, Problem
from ..messages.remarks import Event, Fields, Level, Remark
from ..routines import records as routine_records
from ..routines.schedule import rfc3339
from ..routines.state import RoutineState
from ..session import records as r
from ..session.condition import SHORT_STOPS
from ..session.state import State, Turn
from ..session.tools import CHECK, TOOLS, arguments_of, subject_of
from ..session.usage import Usage
from ..settings.channels import Address
from ..settings.redact import conceal
from ..text import counted, span
from .wording import awaited_in_short, brief, clock_time, describe_spent

CONCEALED_CHARACTERS = 1000  # of a subject, which is cut much shorter afterwards

_FACTS: tuple[str, ...] = ("exit_code", "job", "session")  # of a result
_REMEDIES: dict[r.Remedy, str] = {
    "refresh": "reading the key again",
    "drop_images": "again without images",
    "compact": "again after a summary",
    "shorten": "again for a shorter reply",
    "fall_back": "on to the next model",
    "wait_for_key": "again once there is a key",
}


class _Told(NamedTuple):
    event: Event
    text: str
    fields: Fields = {}
    level: Level = "info"


def of_session(session: str, state: State, record: r.AnyRecord) -> Remark | None:
    """`state` has yet to take `record` in."""
    if (told := _tell(state, record)) is None:
        return None
    turn = state.open_turn if record.turn else None
    prompt = record.prompt if isinstance(record, r.Queued) else record
    origin = getattr(prompt, "origin", None) or (turn.user.origin if turn else None)
    routine = origin.routine if origin else None
    return Remark(told.level, told.text, session, record.turn or None, routine, told.event, told.fields, record.time)


def of_routine(name: str, state: RoutineState, record: routine_records.AnyRecord) -> Remark | None:
    """Likewise."""
    if (told := _tell_of_routine(record)) is None:
        return None
    run = state.open.get(record.key) if isinstance(record, routine_records.Finished) else None
    session = getattr(run.assigned if run else record, "session", None)
    return Remark(told.level, f"{name}: {told.text}", session, None, name, told.event, told.fields, record.time)


def _tell(state: State, record: r.AnyRecord) -> _Told | None:
    turn = state.open_turn
    match record:
        case r.User():
            origin = _origin(state, record)
            how = ", after waiting in the queue" * bool(record.queued)
            return _Told("turn_started", f"from {origin}{how}", {"origin": origin, "unattended": record.unattended})
        case r.Reply() | r.Summary() | r.Miss():
            request = state.unsettled.get(record.request)
            return _request_ended(request, record) if request else None
        case r.Dispatch() | r.Result() | r.Question() | r.Answer():
            return _about_call(state, turn, record) if turn else None
        case r.Park():
            return _parked(record)
        case r.Wake():
            return _Told("woken", "early, by a person" if record.early else "its wait is over", {"early": record.early})
        case r.Steer():
            origin = _origin(state, record)
            return _Told("steered", f"by {origin}", {"origin": origin})
        case r.Resume():
            return _Told("resumed", f"by a new loop worker, from the log{_cut_off(state)}")
        case r.Notice():
            return _Told("notice", brief(record.text))
        case r.End():
            return _turn_ended(turn, record) if turn else None
        case r.Queued():
            origin = _origin(state, record.prompt)
            return _Told("queued", f"prompt {record.seq}, from {origin}", {"number": record.seq, "origin": origin})
        case r.Withdrawn():
            return _Told("withdrawn", f"prompt {record.queued}. {record.reason}", {"number": record.queued})
        case r.Undone():
            return _undone(record)
        case r.Rewind():
            return _Told("rewound", f"to turn {record.to_turn}", {"to_turn": record.to_turn})
        case r.Start() | r.Change() | r.Briefing() | r.Request() | r.Partial() | r.Snapshot() | r.Undo():
            return None
        case r.Cancel() | r.Pardon() | r.Checkpoint():
            return None
        case _:
            assert_never(record)


def _origin(state: State, said: r.User | r.Steer) -> str:
    if said.origin:
        return f"routine {said.origin.routine} ({said.origin.trigger})"
    if said.reply_to:
        return f"channel {Address.of(said.reply_to).channel}"
    if state.start and state.start.parent:
        return f"session {state.start.parent.session}"
    return "a client, detached" if isinstance(said, r.User) and said.unattended else "a client"


def _parked(park: r.Park) -> _Told:
    helpers = f" {', '.join([park.child, *park.others])}" if park.awaits == "child" else ""
    until = f" until {clock_time(park.until, park.time)}" if park.until else ""
    fields: Fields = {"awaits": park.awaits, "until": park.until or None}
    # A question and a retry have warned already.
    level: Level = "warning" if park.awaits in ("key", "login") else "info"
    return _Told("parked", f"waiting for {awaited_in_short(park)}{helpers}{until}", fields, level)


def _cut_off(state: State) -> str:
    """A request that a kill has cut off has no record of its end."""
    request = state.request
    is_open = request and request.seq in state.unsettled and request.turn == state.turns
    return f"; its last request to {request.model} was cut off" if request and is_open else ""


def _request_ended(request: r.Request, record: r.Reply | r.Summary | r.Miss) -> _Told:
    seconds = _seconds(request, record)
    fields: Fields = {"model": request.model, "purpose": request.purpose, "seconds": seconds, **_used(record.usage)}
    asked = f"{request.model}{' for a summary' * (request.purpose == 'summary')}, {_took(seconds)}"
    if not isinstance(record, r.Miss):
        usage = record.usage
        tokens = f"{usage.input:,} tokens in, {usage.output:,} out" if usage else "tokens unknown"
        return _Told("request_ended", f"{asked}, {tokens}", fields)
    fields["problem"] = record.problem.type
    failed = f"{asked}: {_cause(record.problem)}"
    if record.remedy in ("give_up", "none"):
        return _Told("request_ended", failed, fields, "info" if record.remedy == "none" else "warning")
    wait_s = round(max(0.0, record.retry_at - record.time), 3)
    remedy = _REMEDIES.get(record.remedy) or f"again in {_took(wait_s)}"
    return _Told("retry", f"{failed}; {remedy}", fields | {"remedy": record.remedy, "wait_s": wait_s}, "warning")


def _used(usage: Usage | None) -> Fields:
    if usage is None:
        return dict.fromkeys(("input_tokens", "output_tokens", "cost_usd"))
    return {"input_tokens": usage.input, "output_tokens": usage.output, "cost_usd": usage.usd}


def _about_call(state: State, turn: Turn, record: r.Dispatch | r.Result | r.Question | r.Answer) -> _Told | None:
    if (open_call := turn.open_call(record)) is None:
        return None
    question = record if isinstance(record, r.Question) else open_call.question
    call = question.about if question and isinstance(record, r.Question | r.Answer) else open_call.call
    is_offered = call.name in TOOLS or any(tool.name == call.name for tool in state.tools)  # or it could be any words
    tool = CHECK if turn.check else brief(call.name) if is_offered else "unknown_tool"
    subject = _subject(call)
    fields: Fields = {"tool": tool, "subject": subject}
    what = f"{tool} {subject}".strip()
    match record:
        case r.Dispatch():
            return _Told("call_started", what, fields | {"backend": record.backend})
        case r.Question():
            return _Told("question", f"{what}: needs permission", fields | {"expires": record.expires}, "warning")
        case r.Answer():
            return _Told("answered", f"{what}: {record.verdict}", fields | {"verdict": record.verdict})
        case r.Result():
            seconds = _seconds(open_call.dispatch, record) if open_call.dispatch else None
            facts: Fields = {name: record.facts[name] for name in _FACTS if name in record.facts}
            outcome = record.status if facts.get("exit_code") is None else f"exit {facts['exit_code']}"
            outcome += "".join(f", {name} {facts[name]}" for name in ("job", "session") if name in facts)
            text = f"{what}: {outcome}, {'not run' if seconds is None else _took(seconds)}"
            fields |= {"status": record.status, "seconds": seconds, **facts}
            return _Told("call_ended", text, fields, "warning" if record.status == "unknown" else "info")


def _subject(call: r.Call) -> str:
    """The first line of a command, or a path. Arguments that are words, or that nobody has checked, are left out."""
    tool = TOOLS.get(call.name)
    if tool is None or tool.takes_words or not _is_valid(call):
        return ""
    first, more, _ = subject_of(call).strip().partition("\n")
    return brief(conceal(first[:CONCEALED_CHARACTERS])) + " …" * bool(more)


def _is_valid(call: r.Call) -> bool:
    try:
        arguments_of(call)
    except PerdureError:
        return False
    return True


def _turn_ended(turn: Turn, end: r.End) -> _Told:
    usage = turn.usage
    seconds = _seconds(turn.user, end)
    is_exact = not usage.unreported_rounds
    fields: Fields = {
        "outcome": end.outcome,
        "stop_reason": end.stop_reason,
        "problem": end.problem.type if end.problem else None,
        "seconds": seconds,
        "calls": sum(turn.calls.values()),
        "input_tokens": usage.input_tokens if is_exact else None,
        "output_tokens": usage.output_tokens if is_exact else None,
        "cost_usd": usage.cost_usd if is_exact else None,
        "budget_tokens": usage.budget_tokens,
        "budget_usd": usage.budget_usd,
    }
    spent = f"{_took(seconds)}, {describe_spent(usage)}"
    if end.problem:
        return _Told("turn_ended", f"failed after {spent}: {_cause(end.problem)}", fields, "error")
    if end.stop_reason in SHORT_STOPS:
        return _Told("turn_ended", f"{SHORT_STOPS[end.stop_reason]} after {spent}", fields, "warning")
    return _Told("turn_ended", f"{end.outcome} after {spent}", fields)


def _undone(undone: r.Undone) -> _Told:
    what = f"{'redo' if undone.redo else 'undo'} of turn {undone.undoes}"
    fields: Fields = {"undoes": undone.undoes, "redo": undone.redo, "files": len(undone.files)}
    if undone.problem:
        return _Told("undone", f"{what} failed: {_cause(undone.problem)}", fields, "warning")
    return _Told("undone", f"{what}: {counted(len(undone.files), 'file')}", fields)


def _tell_of_routine(record: routine_records.AnyRecord) -> _Told | None:
    match record:
        case routine_records.Triggered():
            slot = rfc3339(record.slot)
            by = {"schedule": f"its slot {slot}", "manual": "hand"}.get(record.trigger)
            by = by or brief(f"the delivery {record.delivery} {record.event}").strip()
            fields: Fields = {"trigger": record.trigger, "slot": slot, "delivery": brief(record.delivery)}
            return _Told("triggered", f"by {by}", fields | {"key": record.key})
        case routine_records.Assigned():
            return _Told("run_started", f"in session {record.session}", {"key": record.key})
        case routine_records.Finished():
            # A turn has told of its own ending, and its reason may quote it.
            why = f". {brief(record.reason)}" if record.reason and not record.turn else ""
            level: Level = "warning" if record.outcome == "failed" else "info"
            return _Told("run_ended", f"{record.outcome}{why}", {"outcome": record.outcome, "key": record.key}, level)
        case routine_records.Passed():
            slot = rfc3339(record.slot)
            text = f"{record.outcome} {slot}. {record.reason}"
            level = "warning" if record.outcome == "missed" else "info"
            return _Told("slot_passed", text, {"outcome": record.outcome, "slot": slot}, level)
        case routine_records.Capped():
            return _Told("routine_stopped", f"no more runs today. {record.reason}", {"by": "limit"}, "warning")
        case routine_records.Paused():
            by = {"hand": "by hand", "failures": "after too many failures", "restore": "after a restore"}[record.by]
            level = "info" if record.by == "hand" else "warning"
            return _Told("routine_stopped", f"paused {by}", {"by": record.by}, level)
        case routine_records.Removed():
            return _Told("routine_stopped", "removed", {"by": "removal"})
        case routine_records.Resumed():
            return _Told("routine_resumed", "resumed")
        case routine_records.Armed() | routine_records.Handed() | routine_records.Pruned() | r.Checkpoint():
            return None
        case _:
            assert_never(record)


def _cause(problem: Problem) -> str:
    """Without a server's or a check's own words, which follow a colon and may repeat what they were given."""
    if problem.type == "check_failed":
        return "The check did not pass"
    is_all_ours = problem.type in ("model_unreachable", "storage")
    return brief(problem.message if is_all_ours else problem.message.partition(": ")[0]).rstrip(".")


def _seconds(first: r.Record, last: r.Record) -> float:
    return round(max(0.0, last.time - first.time), 3)


def _took(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else span(seconds)
