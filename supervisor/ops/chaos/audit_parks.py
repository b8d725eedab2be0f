"""The part of the audit for P9: each park ends once, a timed one not before its time, and no outage fails a turn."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass

from ....protocol.session import records as r
from .evidence import Evidence

Records = list[r.AnyRecord]

SLACK_S = 0.01  # records and timers round their times
_ENDINGS = (r.Wake, r.Answer, r.Result, r.Cancel, r.End)
_WORK = (r.User, r.Request, r.Reply, r.Miss, r.Summary, r.Question, r.Dispatch, r.Park)
_OWN_ENDING = {"time": r.Result, "permission": r.Answer, "model": r.Wake, "key": r.Wake, "child": r.Wake, "job": r.Wake}


@dataclass
class Wait:
    """A park, with what the log has of it."""

    park: r.Park
    due: float  # by the call or the miss that led to it, and not by the park's own word; 0 if it is not timed
    steered: bool = False
    ending: r.AnyRecord | None = None  # the first record after it that a parked turn does not have

    @property
    def is_cut_short(self) -> bool:
        return isinstance(self.ending, r.Wake | r.Result) and self.ending.time < self.due - SLACK_S

    @property
    def how_it_ended(self) -> str:
        if self.is_cut_short:
            return "steer" if self.steered else "early wake"
        return type(self.ending).__name__.lower() if self.ending else "nothing"


def waits_of(log: Records) -> list[Wait]:
    waits: list[Wait] = []
    calls: list[r.Call] = []
    due = 0.0
    waiting = for_job = (0, 0)  # the last call of `wait`, and the last that parked for a job
    for record in log:
        if waits and waits[-1].ending is None:
            waits[-1].steered |= isinstance(record, r.Steer) and waits[-1].park.awaits in ("time", "job")
            waits[-1].ending = record if isinstance(record, _ENDINGS + _WORK) else None
        match record:
            case r.Reply():
                calls = record.calls
            case r.Dispatch(index=index) if calls[index].name == "wait":
                waiting = record.reply, index
                due = record.time + json.loads(calls[index].arguments).get("seconds", math.inf)
            case r.Result(reply=reply, index=index) if (reply, index) == for_job and " is running." in record.text:
                waits[-1].due = due  # since its job gave it no reason to end
            case r.Miss():
                due = record.retry_at
            case r.Park():
                for_job = waiting if record.job else for_job
                waits.append(Wait(record, due if record.awaits in ("time", "model") else 0.0))
            case _:
                pass
    return waits


def parks_end_once(evidence: Evidence) -> Iterator[str]:
    waits = {session: waits_of(log) for session, log in evidence.logs.items()}
    # A wake of a parent is passed on to whatever wait its child is in by then.
    parks = (wait.park for id in waits for wait in waits[id] if (id, wait.park.seq) in evidence.woken)
    hurried = {child for park in parks for child in (park.child, *park.others)}
    for session, log in evidence.logs.items():
        # A message from a chat has the model tried at once, and is queued by the next record.
        by_chat = {record.seq - 1 for record in log if isinstance(record, r.Queued) and record.prompt.reply_to}
        for wait in waits[session]:
            woken = evidence.woken.get((session, wait.park.seq))
            is_retried = wait.park.awaits == "model" and wait.ending is not None and wait.ending.seq in by_chat
            if fault := _fault(wait, woken, may_be_woken=woken is not None or session in hurried or is_retried):
                yield f"P9: the wait for {wait.park.awaits} at record {wait.park.seq} of {session} {fault}"
        endings = {wait.ending.seq for wait in waits[session] if wait.ending}
        for record in log:
            if isinstance(record, r.Wake) and record.seq not in endings:
                yield f"P9: record {record.seq} of {session} wakes a turn that was not parked"
            elif isinstance(record, r.Miss) and record.remedy == "give_up":
                yield f"P9: an outage failed turn {record.turn} of {session}: {record.problem.message}"


def _fault(wait: Wait, woken: float | None, *, may_be_woken: bool) -> str:
    """`woken` is when a request to end this very park was acknowledged."""
    ending = wait.ending
    if ending is None:
        return "never ended"
    if not _can_end(wait, ending):
        return f"was followed by the {type(ending).__name__.lower()} at {ending.seq}, which cannot end it"
    if wait.is_cut_short and not (wait.steered or may_be_woken):
        when = "while its job ran" if wait.park.job else f"{wait.due - ending.time:.3f} s early"
        return f"ended {when}, and nobody asked for that"
    if woken is not None and not wait.park.child and ending.time > woken + SLACK_S:
        return "went on after a wake was acknowledged"
    return ""


def _can_end(wait: Wait, record: r.AnyRecord) -> bool:
    park = wait.park
    if wait.steered and isinstance(record, r.Result):
        return True
    if isinstance(record, r.End):
        return record.outcome == "failed"
    is_news_of_child = bool(park.child) and isinstance(record, r.Wake)
    return is_news_of_child or isinstance(record, (r.Cancel, _OWN_ENDING[park.awaits]))
