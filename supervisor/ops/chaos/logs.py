"""What the parts of the audit share: the calls in the logs, and the failures that the kills excuse."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from ....protocol.session import records as r
from . import script
from .evidence import GIVING_UP, Evidence

MAX_RESUMES = 5  # with no progress, after which a turn rightly fails with `crash_loop`
LAG_S = 5.0  # by which the supervisor's line about a death may trail a client's knowing of it
FROZE = "froze and was killed"  # under a short `hang_s`, a starved guest is taken for a stopped one

R = TypeVar("R", bound=r.Record)


class LoggedCall(NamedTuple):
    """A call, with what the log has of it."""

    session: str
    where: str
    call: r.Call
    abandoned: bool  # its turn was given up, and so did not wait for a call that may be the poison
    dispatch: r.Dispatch | None
    result: r.Result | None
    made: float  # the time of its reply

    @property
    def arguments(self) -> Any:
        return json.loads(self.call.arguments)


def records(evidence: Evidence, kind: type[R]) -> list[R]:
    return [record for log in evidence.logs.values() for record in of_kind(log, kind)]


def of_kind(log: Iterable[r.Record], kind: type[R]) -> list[R]:
    return [record for record in log if isinstance(record, kind)]


def conversation_in(log: Iterable[r.AnyRecord]) -> str:
    """That of a delivery is named in its payload."""
    prompts = (user.files[0].text if user.files else user.content for user in of_kind(log, r.User))
    return script.conversation_of(next(prompts, ""))


def calls_of(evidence: Evidence, *names: str) -> Iterator[LoggedCall]:
    for session, log in evidence.logs.items():
        dispatches = {(record.reply, record.index): record for record in of_kind(log, r.Dispatch)}
        results = {(record.reply, record.index): record for record in of_kind(log, r.Result)}
        given_up = given_up_turns(log)
        for reply in of_kind(log, r.Reply):
            for index, call in enumerate(reply.calls):
                if call.name in names and not isinstance(reply, r.Check):
                    where = f"call {index} of record {reply.seq} in {session}"
                    place = (reply.seq, index)
                    abandoned = reply.turn in given_up
                    dispatch, result = dispatches.get(place), results.get(place)
                    yield LoggedCall(session, where, call, abandoned, dispatch, result, reply.time)


def given_up_turns(log: Iterable[r.AnyRecord]) -> set[int]:
    """The turns that were resumed alone too often in a row. Each fails with `crash_loop`, unless it is cancelled."""
    turns = set()
    resumes = 0
    for record in log:
        if type(record) in (r.User, r.Reply, r.Result, r.Summary, r.Park, r.Pardon):
            resumes = 0
        elif isinstance(record, r.Resume) and record.group <= 1 and (resumes := resumes + 1) > MAX_RESUMES:
            turns.add(record.turn)
    return turns


def lost_epochs(evidence: Evidence) -> set[str]:
    """Whichever call or job meets a frozen guest first is the only one to be told so."""
    frozen = {script.token_of(job.command) for jobs in evidence.jobs.values() for job in jobs if FROZE in job.ending}
    return evidence.struck_epochs | {
        one.dispatch.epoch
        for one in calls_of(evidence, "run", "read_file", "write_file")
        if one.dispatch and one.result and (FROZE in one.result.text or script.token_of(one.call.arguments) in frozen)
    }


def link_gave_up(evidence: Evidence, one: LoggedCall) -> bool:
    dispatch, result = one.dispatch, one.result
    return bool(dispatch and result and is_borne_out(evidence, result.text, dispatch.time, result.time))


def is_borne_out(evidence: Evidence, message: str, since: float, until: float) -> bool:
    """Whether `message` blames deaths of a worker, and it did die that often. It dies with each supervisor too."""
    if not (claim := GIVING_UP.search(message)):
        return False
    lines = (
        line.text
        for line in evidence.process_log
        if line.worker == "supervisor" and since <= line.time <= until + LAG_S
    )
    return sum(bool(re.match(rf"{claim[1]} \(pid \w+\) died|starting in ", text)) for text in lines) >= int(claim[2])
