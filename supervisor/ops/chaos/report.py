"""What a trial did and found, in figures. They show that the promises were put to the test, not only that they held."""

import time
from collections import Counter
from collections.abc import Iterable
from statistics import median

from msgspec import Struct

from ....protocol.paths import WORKERS
from ....protocol.routines.records import Finished
from ....protocol.session import records as r
from ....protocol.session.billing import charges
from ....protocol.session.tools import has_succeeded
from ....protocol.session.usage import Totals
from . import script
from .audit_calls import overlaps
from .audit_chat import LABEL, repeats
from .audit_checks import checks_of
from .audit_jobs import looks_at_jobs
from .audit_parks import waits_of
from .audit_routines import slots_of
from .evidence import Arrival, Delivery, Evidence, Owned
from .logs import calls_of, of_kind, records
from .recovery import under_fire
from .trial import Trial

_EVENTS: dict[str, type[r.Record]] = {
    "resumes": r.Resume,
    "partials": r.Partial,
    "steers": r.Steer,
    "questions": r.Question,
    "compactions": r.Summary,
    "briefings": r.Briefing,
    "snapshots": r.Snapshot,
}


class Times(Struct, frozen=True):
    kills: int
    median_ms: float
    longest_ms: float


class Report(Struct, frozen=True):
    seed: int
    seconds: float
    signals: dict[str, dict[str, int]]  # by name, then by role
    turns: dict[str, int]  # by outcome, those of child sessions included
    clients: dict[str, int]  # turns, by kind of client
    events: dict[str, int]
    clients_given_up: int  # rightly, after five deaths in a row on one request
    calls: dict[str, int]
    outcomes: dict[str, int]
    requests: dict[str, int]
    tokens: dict[str, int]
    cold_start_ms: float
    recovery: Times | None
    busy_recovery: Times | None
    breaches: list[str]
    home: str | None  # if it is kept
    detached: dict[str, int]  # prompts, by what became of them
    answers: dict[str, int]  # to the questions of unattended turns, by where they were given
    parks: dict[str, int]  # by what they waited for
    park_endings: dict[str, int]
    parks_put_away: int  # that were seen to have a marker of their own
    outages: int  # laps that outlasted `limits.max_retries`
    checks: dict[str, int]
    replacement_ms: dict[str, float]  # from the signal to a supervisor to the repeated request, with no client's help
    overlaps: dict[str, int]  # calls that were dispatched while another of their reply had no result, by tool
    jobs: dict[str, int]  # by their state at the end; a session keeps only its latest
    job_calls: dict[str, int]
    live_output: dict[str, int]
    undos: dict[str, int]
    network: dict[str, int]
    rules: dict[str, int]
    runs: dict[str, int]  # of routines, by outcome
    slots: dict[str, int]  # by what became of them
    deliveries: dict[str, int]  # that were acknowledged, by signature
    redeliveries: dict[str, int]
    routine_requests: dict[str, int]
    chat: dict[str, int]  # messages and presses that were heard, of which it keeps 10,000, and messages that were sent
    chat_prompts: dict[str, int]  # by what became of them
    chat_answers: dict[str, int]  # by how they were given
    chat_sends: dict[str, int]  # that arrived, each a part of a message


def report_of(trial: Trial, seed: int, breaches: list[str], home: str | None) -> Report:
    evidence = trial.evidence
    signals: dict[str, dict[str, int]] = {}
    for (name, role), count in sorted(trial.killer.counts.items(), key=lambda item: (item[0][0], -item[1])):
        signals.setdefault(name, {})[role] = count
    totals = sum((change for log in evidence.logs.values() for _, change in charges(log)), Totals())
    keys = {one.key for one in evidence.detached}
    detached = ["detached" for user in records(evidence, r.User) if user.key in keys]
    refused = sum(served.refused for served in evidence.served)
    waits = [wait for log in evidence.logs.values() for wait in waits_of(log)]
    checked = [check.result for log in evidence.logs.values() for check in checks_of(log) if check.result]
    routines = list(evidence.routines.values())
    deliveries = [delivery for owned in routines for delivery in owned.deliveries if delivery.acknowledgements]
    return Report(
        seed=seed,
        seconds=round(time.monotonic() - trial.began, 1),
        signals=signals,
        turns=_count(
            f"failed with {end.problem.type}" if end.problem else end.outcome for end in records(evidence, r.End)
        ),
        clients=_count([seen.kind for seen in evidence.seen] + detached),
        events={name: len(records(evidence, kind)) for name, kind in _EVENTS.items()},
        clients_given_up=len(evidence.given_up),
        calls=_count(call.name for reply in records(evidence, r.Reply) if reply.request for call in reply.calls),
        outcomes=_count(result.status for result in records(evidence, r.Result)),
        requests={"in the ledger": len(evidence.served), "refused": refused, "unreported": totals.unreported_rounds},
        tokens={
            "in the ledger": sum(sum(served.usage) for served in evidence.served if not served.refused),
            "reported": totals.input_tokens + totals.output_tokens,
        },
        cold_start_ms=round(1000 * trial.cold_start_s, 1),
        recovery=_times(trial.recoveries_s),
        busy_recovery=_times(under_fire(trial.killer.loop_kills, evidence.served)),
        breaches=breaches,
        home=home,
        detached=_fates(evidence),
        answers=_count(f"at {decided.at}" for decided in evidence.decided.values()),
        parks=_count(wait.park.awaits for wait in waits),
        park_endings=_count(wait.how_it_ended for wait in waits),
        parks_put_away=len(evidence.put_away),
        outages=sum(miss.remedy == "wait" for miss in records(evidence, r.Miss)),
        checks=_count("passed" if has_succeeded(result) else "did not pass" for result in checked),
        replacement_ms={name: round(1000 * seconds, 1) for name, seconds in trial.replacements_s.items()},
        overlaps=_count(call.name for log in evidence.logs.values() for call in overlaps(log)),
        jobs=_count(job.state for jobs in evidence.jobs.values() for job in jobs),
        job_calls=_job_calls(evidence),
        live_output={
            "lines": sum(len(lines) for seen in evidence.seen for lines in seen.printed.values()),
            "reconnections": sum(seen.reconnections for seen in evidence.seen),
        },
        undos=_undos(evidence),
        network=_network(evidence),
        rules={
            "calls denied": sum("rule" in result.facts for result in records(evidence, r.Result)),
            "standing answers": sum(answer.verdict == "allow_always" for answer in records(evidence, r.Answer)),
            "taken back": len(evidence.forgotten),
        },
        runs=_count(finished.outcome for owned in routines for finished in of_kind(owned.log, Finished)),
        slots=_count(outcome for owned in routines for _, outcome in slots_of(owned)),
        deliveries=_count(delivery.signature for delivery in deliveries),
        redeliveries=_redeliveries(deliveries),
        routine_requests=_routine_requests(routines),
        chat={
            "heard": len(evidence.chat.state.heard),
            "sent": evidence.chat.state.sent,
            "labelled repeats": len(repeats(evidence.chat.arrivals)),
        },
        chat_prompts=_chat_prompts(evidence),
        chat_answers=_count(given.way for given in evidence.chat.answers.values()),
        chat_sends=_chat_sends(evidence.chat.arrivals),
    )


def _job_calls(evidence: Evidence) -> dict[str, int]:
    looks = Counter("stops" if one.arguments.get("stop") else one.call.name for one in looks_at_jobs(evidence))
    return {
        "starts": sum("job" in one.result.facts for one in calls_of(evidence, "run") if one.result),
        "waits": looks["wait"],
        "looks": looks["job"],
        "stops": looks["stops"],
        "lists": sum(not one.arguments for one in calls_of(evidence, "job") if one.dispatch),
    }


def _undos(evidence: Evidence) -> dict[str, int]:
    undone = [review for review in evidence.reviews if review.undone is not None]
    return {
        "diffs": len(evidence.reviews),
        "undos": len(undone),
        "after an edit by hand": sum(bool(review.edited) for review in undone),
        "with the client gone": sum(review.report is None for review in undone),
    }


def _network(evidence: Evidence) -> dict[str, int]:
    results = [(one.call, one.result) for one in calls_of(evidence, "fetch", "run", script.SERVER_TOOL) if one.result]
    served = [call for call, result in results if call.name == script.SERVER_TOOL and result.status == "ok"]
    fetched = [call for call, result in results if call.name == "fetch" and result.status == "ok"]
    downloaded = [call for call, result in results if script.is_download(call) and has_succeeded(result)]
    whole = {script.token_of(call.arguments) for call in fetched + downloaded + served}
    return {
        "fetched": len(fetched),
        "downloaded": len(downloaded),
        "through an MCP server": len(served),
        "with every worker killed": sum(
            one.token in whole and one.struck >= set(WORKERS) for one in evidence.downloads
        ),
        "with the proxy hit": sum("proxy" in one.struck for one in evidence.downloads),
        "batches of traces": len(evidence.traces),
        "refused": sum("refused" in result.facts.get("network", ()) for _, result in results),
    }


def _fates(evidence: Evidence) -> dict[str, int]:
    return {
        "begun at once": sum(one.acknowledged and not one.queued for one in evidence.detached),
        "begun from the queue": sum(bool(user.queued) for user in records(evidence, r.User) if not user.reply_to),
        "withdrawn": len(records(evidence, r.Withdrawn)),
    }


def _redeliveries(deliveries: list[Delivery]) -> dict[str, int]:
    return {
        "for want of an answer": sum(bool(one.unanswered) for one in deliveries),
        "stored and not acknowledged": sum(all(ack.is_repeat for ack in one.acknowledgements) for one in deliveries),
        "acknowledged again": sum(len(one.acknowledgements) > 1 for one in deliveries),
    }


def _routine_requests(routines: list[Owned]) -> dict[str, int]:
    return {
        "runs by hand": sum(len(owned.by_hand) for owned in routines),
        "pauses and resumes": sum(len(owned.switches) for owned in routines),
        "removals": sum(bool(owned.removed) for owned in routines),
    }


def _chat_prompts(evidence: Evidence) -> dict[str, int]:
    users = [user for user in records(evidence, r.User) if user.reply_to]
    return {
        "begun at once": sum(not user.queued for user in users),
        "begun from the queue": sum(bool(user.queued) for user in users),
        "joined a turn": sum(bool(steer.reply_to) for steer in records(evidence, r.Steer)),
        "in a new session": sum(user.turn == 1 for user in users),
        "of a stranger": len(evidence.chat.intrusions),
    }


def _chat_sends(arrivals: list[Arrival]) -> dict[str, int]:
    return {
        "in all": len(arrivals),
        "later parts": sum(script.is_only_words(one.text.removeprefix(LABEL)) for one in arrivals),
        "edits": sum(bool(one.replaces) for one in arrivals),
        "with the label": sum(one.text.startswith(LABEL) for one in arrivals),
    }


def _count(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _times(seconds: list[float]) -> Times | None:
    return Times(len(seconds), round(1000 * median(seconds), 1), round(1000 * max(seconds), 1)) if seconds else None
