"""The promises, checked against the evidence. Pure: each check yields one line for each breach that it finds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from ....protocol.session import records as r
from ....protocol.session.fold import fold
from . import script
from .audit_checks import checks_decide, rightly_failed_checks
from .audit_clients import what_clients_saw
from .audit_detached import what_was_detached
from .audit_parks import parks_end_once
from .evidence import GIVING_UP, Evidence, Served

MAX_RESUMES = 5  # with no progress, after which a turn rightly fails with `crash_loop`
LAG_S = 5.0  # by which the supervisor's line about a death may trail a client's knowing of it
FROZE = "froze and was killed"  # under a short `hang_s`, a starved guest is taken for a stopped one

R = TypeVar("R", bound=r.Record)


class LoggedCall(NamedTuple):
    """A call, with what the log has of it."""

    where: str
    call: r.Call
    abandoned: bool  # its turn was given up, and so did not wait for a call that may be the poison
    dispatch: r.Dispatch | None
    result: r.Result | None


def audit(evidence: Evidence) -> list[str]:
    checks = (
        _turns_end,
        what_clients_saw,
        what_was_detached,
        parks_end_once,
        checks_decide,
        _commands_run_once,
        _facts_are_stored_once,
        _usage,
        _retries,
        _processes,
    )
    return [*evidence.troubles, *(breach for check in checks for breach in check(evidence))]


def records(evidence: Evidence, kind: type[R]) -> list[R]:
    return [record for log in evidence.logs.values() for record in _of(log, kind)]


def _of(log: Iterable[r.AnyRecord], kind: type[R]) -> list[R]:
    return [record for record in log if isinstance(record, kind)]


def _turns_end(evidence: Evidence) -> Iterator[str]:
    yield from (f"log: {fault}" for fault in evidence.faults)
    for session, log in evidence.logs.items():
        endings = Counter(end.turn for end in _of(log, r.End))
        for user in _of(log, r.User):
            if endings[user.turn] != 1:
                yield f"P2: turn {user.turn} of {session} has {endings[user.turn]} endings"
        given_up = _given_up(log)
        may_fail = {"crash_loop": given_up, "check_failed": rightly_failed_checks(log)}
        for end in _of(log, r.End):
            if end.problem and end.turn not in may_fail.get(end.problem.type, ()):
                yield f"P2: turn {end.turn} of {session} failed: {end.problem.message}"
            elif end.outcome == "done" and end.turn in given_up:
                yield f"P2: turn {end.turn} of {session} went on after more than {MAX_RESUMES} resumes in a row"


def _given_up(log: Iterable[r.AnyRecord]) -> set[int]:
    """The turns that were resumed alone too often in a row. Each fails with `crash_loop`, unless it is cancelled."""
    turns = set()
    resumes = 0
    for record in log:
        if type(record) in (r.User, r.Reply, r.Result, r.Summary, r.Park, r.Pardon):
            resumes = 0
        elif isinstance(record, r.Resume) and record.group <= 1 and (resumes := resumes + 1) > MAX_RESUMES:
            turns.add(record.turn)
    return turns


def _calls(evidence: Evidence, name: str) -> Iterator[LoggedCall]:
    for session, log in evidence.logs.items():
        dispatches = {(record.reply, record.index): record for record in _of(log, r.Dispatch)}
        results = {(record.reply, record.index): record for record in _of(log, r.Result)}
        given_up = _given_up(log)
        for reply in _of(log, r.Reply):
            for index, call in enumerate(reply.calls):
                if call.name == name and not isinstance(reply, r.Check):
                    where = f"call {index} of record {reply.seq} in {session}"
                    place = (reply.seq, index)
                    yield LoggedCall(where, call, reply.turn in given_up, dispatches.get(place), results.get(place))


def _commands_run_once(evidence: Evidence) -> Iterator[str]:
    made = {script.token_of(one.call.arguments): one for one in _calls(evidence, "run")}
    for token, times in evidence.effects.items():
        if token not in made or not made[token].dispatch:
            yield f"P3: command {token} ran, and no log has its dispatch"
        elif times > 1:
            yield f"P3: {made[token].where} ran {times} times"
    lost = _lost_epochs(evidence, made.values())
    for token, (where, _, abandoned, dispatch, result) in made.items():
        if result is None:
            continue  # its turn has no ending, or the log a fault
        harmed = dispatch is not None and dispatch.epoch in lost
        if result.status == "ok" and (not evidence.effects[token] or script.output(token) not in result.text):
            yield f"P3: {where} has a result that is not its own: {result.text!r}"
        elif result.status in ("denied", "error") and evidence.effects[token] and not harmed:
            yield f"P3: {where} ran, and the model was told {result.text!r}"
        elif result.status == "unknown" and not (harmed or abandoned or _link_gave_up(evidence, dispatch, result)):
            yield f"P3: {where} is unknown although its machine survived: {result.text!r}"


def _lost_epochs(evidence: Evidence, made: Iterable[LoggedCall]) -> set[str]:
    frozen = {one.dispatch.epoch for one in made if one.dispatch and one.result and FROZE in one.result.text}
    return evidence.struck_epochs | frozen


def _link_gave_up(evidence: Evidence, dispatch: r.Dispatch | None, result: r.Result | None) -> bool:
    return bool(dispatch and result and _is_borne_out(evidence, result.text, dispatch.time, result.time))


def _is_borne_out(evidence: Evidence, message: str, since: float, until: float) -> bool:
    """Whether `message` blames deaths of a worker, and it did die that often. It dies with each supervisor too."""
    if not (claim := GIVING_UP.search(message)):
        return False
    lines = (
        line.text
        for line in evidence.process_log
        if line.worker == "supervisor" and since <= line.time <= until + LAG_S
    )
    return sum(bool(re.match(rf"{claim[1]} \(pid \w+\) died|starting in ", text)) for text in lines) >= int(claim[2])


def _facts_are_stored_once(evidence: Evidence) -> Iterator[str]:
    stored = Counter(fact.text for fact in evidence.facts.facts)
    for where, call, _, dispatch, result in _calls(evidence, "remember"):
        times = stored.pop(script.fact(script.token_of(call.arguments)), 0)
        if times != bool(dispatch) and (times > 1 or not _link_gave_up(evidence, dispatch, result)):
            yield f"memory: the fact of {where} is stored {times} times; its result is {result and result.text!r}"
    yield from (f"memory: no call asked for the fact {text!r}" for text in stored)
    yield from (f"memory: fact {one.id} was made twice" for one in evidence.facts.receipts if one.effect != "stored")
    yield from (f"memory: a line of the facts is damaged: {line[:80]!r}" for line in evidence.facts.damaged)


def _usage(evidence: Evidence) -> Iterator[str]:
    ledger: dict[str, list[Served]] = defaultdict(list)
    for served in evidence.served:
        ledger[served.conversation].append(served)
    children: dict[str, list[r.AnyRecord]] = defaultdict(list)
    for log in evidence.logs.values():
        if isinstance(log[0], r.Start) and log[0].parent:
            children[log[0].parent.session] += log
    for session, log in evidence.logs.items():
        conversation = next((script.conversation_of(user.content) for user in _of(log, r.User)), "")
        yield from _usage_of(session, log, children[session], ledger.pop(conversation, []))
    yield from (f"P4: the model served {conversation}, which has no log" for conversation in ledger)


def _usage_of(session: str, log: list[r.AnyRecord], children: list[r.AnyRecord], ledger: list[Served]) -> Iterator[str]:
    """The log's reports must be the ledger's, and whatever else the ledger has must be counted as unreported."""
    billed = Counter(one.usage for one in ledger if not one.refused)
    logged = _reports(log)
    if invented := logged - billed:
        yield f"P4: {session} has usage that the model never reported: {list(invented)}"
    if len(ledger) > (requests := len(_of(log, r.Request))):
        yield f"P4: {session} sent {len(ledger)} requests, and logged {requests}"
    totals = fold(log).usage
    reports = list((logged + _reports(children)).elements())
    due = sum(input for input, _ in reports), sum(output for _, output in reports)
    if (totals.input_tokens, totals.output_tokens, totals.total_tokens) != (*due, sum(due)):
        yield f"P4: {session} counts {totals}, and its requests and its children's add up to {due}"
    own = totals.unreported_rounds - sum(one.spent.unreported_rounds for one in _of(log, r.Result) if one.spent)
    if own < (missing := (billed - logged).total()):
        yield f"P4: {session} counts {own} unreported rounds, and lacks the usage of {missing}"


def _reports(log: list[r.AnyRecord]) -> Counter[tuple[int, int]]:
    reports = (record.usage for record in log if isinstance(record, r.Reply | r.Summary | r.Miss))
    return Counter((usage.input, usage.output) for usage in reports if usage)


def _retries(evidence: Evidence) -> Iterator[str]:
    digests: dict[tuple[str, int, int, bool], set[str]] = defaultdict(set)
    for served in evidence.served:
        if served.place:
            digests[served.conversation, *served.place, served.nudged].add(served.digest)
    for (conversation, turn, round, _), forms in digests.items():
        if len(forms) > 1:
            yield f"P7: round {round} of turn {turn} of {conversation} was asked for in {len(forms)} forms"


def _processes(evidence: Evidence) -> Iterator[str]:
    for given_up in evidence.given_up:
        if not _is_borne_out(evidence, *given_up):
            yield f"P6: a client was told {given_up.message!r}, which the supervisor's log does not bear out"
    for line in evidence.process_log:
        unasked = line.worker == "supervisor" and " died: " in line.text
        if "Traceback" in line.text or (unasked and not any(how in line.text for how in ("SIGKILL", "not started"))):
            yield f"crash: {line.worker} (pid {line.pid}) wrote {line.text[-300:]!r}"
    yield from (f"leftover: {process} outlived `perdure down`" for process in evidence.leftovers)
