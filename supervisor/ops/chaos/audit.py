"""The promises, checked against the evidence. Pure: each check yields one line for each breach that it finds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile

from ....protocol.session import records as r
from ....protocol.session.fold import fold
from ....protocol.store.process_log import Line
from ....protocol.tracebacks import Tracebacks
from . import script
from .audit_calls import results_come_once
from .audit_chat import chat_is_heard_and_told
from .audit_checks import checks_decide, rightly_failed_checks
from .audit_clients import what_clients_saw
from .audit_detached import what_was_detached
from .audit_jobs import jobs_are_their_own
from .audit_network import pages_come_once
from .audit_parks import parks_end_once
from .audit_routines import routines_run_once
from .audit_rules import rules_hold
from .audit_undo import turns_are_undone
from .evidence import Evidence, Served
from .logs import (
    MAX_RESUMES,
    calls_of,
    conversation_in,
    given_up_turns,
    is_borne_out,
    link_gave_up,
    lost_epochs,
    of_kind,
)

QUOTED_CHARACTERS = 1500  # from the end of a crash's traceback


def audit(evidence: Evidence) -> list[str]:
    checks = (
        _turns_end,
        what_clients_saw,
        what_was_detached,
        routines_run_once,
        chat_is_heard_and_told,
        parks_end_once,
        checks_decide,
        _commands_run_once,
        results_come_once,
        pages_come_once,
        rules_hold,
        jobs_are_their_own,
        turns_are_undone,
        _facts_are_stored_once,
        _usage,
        _retries,
        _story_is_true,
        _processes,
    )
    return [*evidence.troubles, *(breach for check in checks for breach in check(evidence))]


def _turns_end(evidence: Evidence) -> Iterator[str]:
    yield from (f"log: {fault}" for fault in evidence.faults)
    for session, log in evidence.logs.items():
        endings = Counter(end.turn for end in of_kind(log, r.End))
        for user in of_kind(log, r.User):
            if endings[user.turn] != 1:
                yield f"P2: turn {user.turn} of {session} has {endings[user.turn]} endings"
        given_up = given_up_turns(log)
        may_fail = {"crash_loop": given_up, "check_failed": rightly_failed_checks(log)}
        for end in of_kind(log, r.End):
            if end.problem and end.turn not in may_fail.get(end.problem.type, ()):
                yield f"P2: turn {end.turn} of {session} failed: {end.problem.message}"
            elif end.outcome == "done" and end.turn in given_up:
                yield f"P2: turn {end.turn} of {session} went on after more than {MAX_RESUMES} resumes in a row"


def _commands_run_once(evidence: Evidence) -> Iterator[str]:
    made = {script.token_of(one.call.arguments): one for one in calls_of(evidence, "run")}
    for token, times in evidence.effects.items():
        if token not in made or not made[token].dispatch:
            yield f"P3: command {token} ran, and no log has its dispatch"
        elif times > 1:
            yield f"P3: {made[token].where} ran {times} times"
    lost = lost_epochs(evidence)
    for token, one in made.items():
        where, dispatch, result = one.where, one.dispatch, one.result
        if result is None:
            continue  # its turn has no ending, or the log a fault
        harmed = dispatch is not None and dispatch.epoch in lost
        if "job" in result.facts:
            continue  # it has only begun
        if script.is_download(one.call) and result.facts.get("exit_code"):
            continue  # whether it may fail depends on the proxy
        if result.status == "ok" and (not evidence.effects[token] or script.output(token) not in result.text):
            yield f"P3: {where} has a result that is not its own: {result.text!r}"
        elif result.status in ("denied", "error") and evidence.effects[token] and not harmed:
            yield f"P3: {where} ran, and the model was told {result.text!r}"
        elif result.status == "unknown" and not (harmed or one.abandoned or link_gave_up(evidence, one)):
            yield f"P3: {where} is unknown although its machine survived: {result.text!r}"


def _facts_are_stored_once(evidence: Evidence) -> Iterator[str]:
    stored = Counter(fact.text for fact in evidence.facts.facts)
    for one in calls_of(evidence, "remember"):
        times = stored.pop(script.fact(script.token_of(one.call.arguments)), 0)
        if times != bool(one.dispatch) and (times > 1 or not link_gave_up(evidence, one)):
            told = one.result and one.result.text
            yield f"memory: the fact of {one.where} is stored {times} times; its result is {told!r}"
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
        yield from _usage_of(session, log, children[session], ledger.pop(conversation_in(log), []))
    yield from (f"P4: the model served {conversation}, which has no log" for conversation in ledger)


def _usage_of(session: str, log: list[r.AnyRecord], children: list[r.AnyRecord], ledger: list[Served]) -> Iterator[str]:
    """The log's reports must be the ledger's, and whatever else the ledger has must be counted as unreported."""
    billed = Counter(one.usage for one in ledger if not one.refused)
    logged = _reports(log)
    if invented := logged - billed:
        yield f"P4: {session} has usage that the model never reported: {list(invented)}"
    if len(ledger) > (requests := len(of_kind(log, r.Request))):
        yield f"P4: {session} sent {len(ledger)} requests, and logged {requests}"
    totals = fold(log).usage
    reports = list((logged + _reports(children)).elements())
    due = sum(input for input, _ in reports), sum(output for _, output in reports)
    if (totals.input_tokens, totals.output_tokens, totals.total_tokens) != (*due, sum(due)):
        yield f"P4: {session} counts {totals}, and its requests and its children's add up to {due}"
    own = totals.unreported_rounds - sum(one.spent.unreported_rounds for one in of_kind(log, r.Result) if one.spent)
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


def _story_is_true(evidence: Evidence) -> Iterator[str]:
    """A kill may take a line from the process log. None may be wrong or come twice, nor may a prompt leak."""
    ends = {(id, end.turn): end.outcome for id, log in evidence.logs.items() for end in of_kind(log, r.End)}
    for line in evidence.process_log:
        if (
            line.event == "turn_ended"
            and ends.pop((line.session or "", line.turn or 0), None) != line.fields["outcome"]
        ):
            yield f"story: turn {line.turn} of {line.session} did not end like this, or not twice: {line.text}"
    told = "\n".join(line.text for line in evidence.process_log).encode() + b"".join(evidence.traces)
    firsts = (next(iter(of_kind(log, r.User)), None) for log in evidence.logs.values())
    for prompt in (user.content for user in firsts if user and user.content and user.content.encode() in told):
        yield f"story: the process log or a trace holds the prompt {prompt[:80]!r}"


def _processes(evidence: Evidence) -> Iterator[str]:
    for given_up in evidence.given_up:
        if not is_borne_out(evidence, *given_up):
            yield f"P6: a client was told {given_up.message!r}, which the supervisor's log does not bear out"
    for place, line in enumerate(evidence.process_log):
        unasked = line.worker == "supervisor" and " died: " in line.text
        if "Traceback" in line.text or (unasked and not any(how in line.text for how in ("SIGKILL", "not started"))):
            yield f"crash: {line.worker} (pid {line.pid}) wrote {_complaint(evidence.process_log[place:])!r}"
    yield from (f"leftover: {process} outlived `perdure down`" for process in evidence.leftovers)


def _complaint(lines: list[Line]) -> str:
    """The first line, with the rest of any traceback that it begins."""
    texts = (line.text for line in lines if line.worker == lines[0].worker)
    return ("\n".join(takewhile(Tracebacks().have, texts)) or lines[0].text)[-QUOTED_CHARACTERS:]
