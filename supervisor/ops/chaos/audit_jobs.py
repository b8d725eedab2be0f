"""The part of the audit for jobs: each keeps its number, and whoever looks at it gets its own state and output.

That its command starts once is checked with all commands, and how its wait ends with all parks.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ....protocol.session import records as r
from . import script
from .evidence import Evidence
from .logs import LoggedCall, calls_of, link_gave_up, lost_epochs, of_kind

_STATES = {"is running": "running", "has ended": "ended", "was stopped": "stopped", "was lost": "lost"}
_STATE = re.compile(rf"Job (\d+) ({'|'.join(_STATES)})")
_LISTED = re.compile(rf"^Job (\d+) .* echo (\w+) >> {script.EFFECTS}", re.MULTILINE)
_NOTES = ("[no output", "[The network is closed")  # the second is about any command of its machine


class Started(NamedTuple):
    token: str
    may_be_lost: bool
    may_be_stopped: bool


def jobs_are_their_own(evidence: Evidence) -> Iterator[str]:
    lost = lost_epochs(evidence)
    looks = looks_at_jobs(evidence)
    stops = {(_owner(evidence, one), _number(one)) for one in looks if one.arguments.get("stop")}
    jobs: dict[tuple[str, int], Started] = {}  # by the session that owns the machine, and by number
    for one in calls_of(evidence, "run"):
        if one.dispatch and one.result and "job" in one.result.facts:
            key = _owner(evidence, one), one.result.facts["job"]
            job = Started(script.token_of(one.call.arguments), one.dispatch.epoch in lost, key in stops)
            if jobs.setdefault(key, job) is not job:
                yield f"job: {one.where} got the number {key[1]}, which another job has"
    yield from _lists(evidence, jobs)
    yield from _looks(evidence, jobs, looks)
    for session, log in evidence.logs.items():
        yield from _waits(session, log)


def looks_at_jobs(evidence: Evidence) -> list[LoggedCall]:
    """The calls of `job` and `wait` that were dispatched, and name a job."""
    return [one for one in calls_of(evidence, "job", "wait") if one.dispatch and _number(one)]


def _lists(evidence: Evidence, jobs: dict[tuple[str, int], Started]) -> Iterator[str]:
    """A list may have a job whose number its session was never told, and may lack the oldest."""
    for one in calls_of(evidence, "job"):
        for number, token in _LISTED.findall(one.result.text if one.result else ""):
            if (job := jobs.get((_owner(evidence, one), int(number)))) and job.token != token:
                yield f"job: {one.where} lists command {token} as job {number}, which is {job.token}"
    for (session, number), job in jobs.items():
        listed = evidence.jobs.get(session)
        if listed is None or (listed and number < listed[0].number):
            continue
        if any(user.origin for user in of_kind(evidence.logs[session], r.User)):
            job = job._replace(may_be_stopped=True)  # the end of a routine's run stops its jobs
        found = [one for one in listed if script.token_of(one.command) == job.token]
        if (numbers := [one.number for one in found]) != [number]:
            yield f"job: job {number} of {session} is listed in the end as {numbers}"
        elif fault := _fault(evidence, job, found[0].state, found[0].exit_code):
            yield f"job: job {number} of {session} {fault}"


def _looks(evidence: Evidence, jobs: dict[tuple[str, int], Started], looks: list[LoggedCall]) -> Iterator[str]:
    shown: dict[Started, list[str]] = defaultdict(list)
    for one in looks:
        if one.result is None or one.result.status == "cancelled" or one.abandoned or link_gave_up(evidence, one):
            continue
        job = jobs.get((_owner(evidence, one), _number(one)))
        heading, *lines = one.result.text.split("\n")
        if not (job and (told := _STATE.match(heading)) and int(told[1]) == _number(one)):
            yield f"job: {one.where} was told {heading!r}"
            continue
        state = _STATES[told[2]]
        shown[job] += [line for line in lines if not line.startswith(_NOTES)]
        if fault := _fault(evidence, job, state, one.result.facts.get("exit_code")):
            yield f"job: {one.where} was told that its job {fault}"
        if state == "running" and one.arguments.get("stop"):
            yield f"job: {one.where} did not stop its job"
        if shown[job] != script.printed(job.token)[: None if state == "ended" else len(shown[job])]:
            yield f"job: up to {one.where}, the output of {job.token} was given as {shown[job]}"


def _fault(evidence: Evidence, job: Started, state: str, exit_code: int | None) -> str:
    if state == "lost" and not job.may_be_lost:
        return "was lost, although its machine survived"
    if state == "stopped" and not job.may_be_stopped:
        return "was stopped, and nobody asked for that"
    if state == "ended" and exit_code != script.exit_code(job.token):
        return f"ended with the exit code {exit_code}, which is not its own"
    if state == "ended" and not evidence.effects[job.token]:
        return "ended, and never ran"
    return ""


def _waits(session: str, log: list[r.AnyRecord]) -> Iterator[str]:
    """A park has the time of its call's dispatch."""
    parks = Counter((park.job, park.since) for park in of_kind(log, r.Park) if park.job)
    yield from (f"job: a wait for job {job} woke {n} times in {session}" for (job, _), n in parks.items() if n > 1)


def _number(one: LoggedCall) -> int:
    return int(one.arguments.get("job") or one.arguments.get("number") or 0)


def _owner(evidence: Evidence, one: LoggedCall) -> str:
    start = evidence.logs[one.session][0]
    return start.parent.session if isinstance(start, r.Start) and start.parent else one.session
