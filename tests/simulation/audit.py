"""The promises, checked against the logs, the model's ledger, the commands' effects and what the clients saw."""

import json
from collections import Counter
from itertools import pairwise

from perdure.protocol import facts
from perdure.protocol import records as r
from perdure.protocol.fold import apply
from perdure.protocol.log import Log, session_ids
from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Ended, Logged, Said
from perdure.protocol.state import State
from perdure.protocol.verify import verify

from .disk import Disk


class Folded(list):
    """A log's entries, with its state and the usage after each record."""

    def __init__(self, entries):
        super().__init__(entries)
        self.state, self.usage_at = State(), {}
        for entry in self:
            apply(self.state, entry)
            self.usage_at[self.state.seq] = self.state.usage


def audit(world, clients):
    disk = Disk(world.medium)
    logs = {id: Folded(Log(world.home, id, disk).entries()) for id in session_ids(world.home, disk)}
    for id, log in logs.items():
        if not any(isinstance(entry, r.Damage) for entry in log) or not world.medium.zeroed:
            for fault in verify(world.home, id, disk):
                yield f"P2: {fault}"
        for check in (_every_turn_ended, _no_call_started_twice, _usage_is_counted, _retries_are_identical):
            yield from check(world, id, log)
    yield from _facts_are_stored_once(world, logs, facts.read(world.home, disk))
    for client in clients:
        yield from _acknowledged_once(client, logs)
        for seen in client.seen:
            yield from _each_event_once(seen, logs[seen.session])
            yield from _shown_text_is_kept(world, seen, logs[seen.session])


def unattended(world):
    """Before any client comes back to open a session."""
    disk = Disk(world.medium)
    for id in session_ids(world.home, disk):
        if Log(world.home, id, disk).state().open_turn:
            yield f"P2: the last turn of {id} did not go on by itself"


def _of(log, kind):
    return [record for record in log if isinstance(record, kind)]


def _acknowledged_once(client, logs):
    log = logs[client.session]
    said = Counter(record.content for record in _of(log, r.User | r.Steer))
    yield from (f"P1: {content[:20]!r} is logged {count} times" for content, count in said.items() if count > 1)
    yield from (
        f"P1: {seen.prompt[:20]!r} is lost"
        for seen in client.seen
        if seen.events and seen.prompt and not said[seen.prompt]
    )
    keys = Counter(getattr(record, "key", "") for record in log)
    for request, answer in client.done:
        if isinstance(request, m.SteerTurn | m.Compact | m.RewindSession | m.Configure) and keys[request.key] != 1:
            yield f"P1: {request} was acknowledged, and is logged {keys[request.key]} times"
        if isinstance(request, m.Open | m.ForkSession) and (
            answer.session not in logs or logs[answer.session][0].uid != answer.uid
        ):
            yield f"P1: the session of {request} is lost"
        if (
            isinstance(request, m.DeleteSession)
            and request.session in logs
            and logs[request.session][0].uid == request.uid
        ):
            yield f"P1: {request} was acknowledged, and the session is back"


def _every_turn_ended(world, id, log):
    if log.state.open_turn:
        yield f"P2: the last turn of {id} never ended"
    for end in _of(log, r.End):
        told = (id, end.turn) in world.updates
        if told != (end.outcome == "done") and (
            told or (world.schedule.fault == "none" and not log[0].source and log.state.request)
        ):
            yield f"turn {end.turn} of {id} is {end.outcome}, and the memory worker was {'' if told else 'not '}told"
        excused = world.disk_failed or world.medium.zeroed
        if end.problem and end.problem.type not in ("simulated", "context_overflow", *["storage"] * excused):
            yield f"P2: turn {end.turn} of {id} failed for no good reason: {end.problem}"


def _no_call_started_twice(world, id, log):
    replies = {reply.seq: reply for reply in _of(log, r.Reply) if reply.request}
    for result in (result for result in _of(log, r.Result) if result.reply in replies):
        call, name = f"{log[0].uid}-{result.reply}-{result.index}", replies[result.reply].calls[result.index].name
        ran = world.effects[call]
        if ran > 1:
            yield f"P3: call {call} started {ran} times"
        if name == "run" and result.status == "ok" and (ran, result.text) != (1, f"did {call}"):
            yield f"P3: call {call} has a result that is not its own"
        if ran and (result.status in ("denied", "error") or "not run" in result.text) and result.status != "unknown":
            yield f"P3: call {call} ran, and the model was told that it did not"
        if result.status == "unknown" and not (world.lost_guest or world.disk_failed):
            yield f"P3: call {call} is unknown although its machine survived"


def _facts_are_stored_once(world, logs, ledger):
    stored = Counter(fact.text for fact in ledger.facts)
    yield from (f"P1: the fact {text!r} is stored {count} times" for text, count in stored.items() if count > 1)
    for log in logs.values():
        replies = {reply.seq: reply for reply in _of(log, r.Reply)}
        for result in (result for result in _of(log, r.Result) if result.status == "ok" and result.reply in replies):
            call = replies[result.reply].calls[result.index]
            if call.name == "remember" and not stored[json.loads(call.arguments)["text"]]:
                yield f"P1: {call.arguments} was remembered, and is lost"


def _usage_is_counted(world, id, log):
    settled = {record.request: record for record in _of(log, r.Reply | r.Summary | r.Miss)}
    sent = [one for one in world.sent if one.session == id]
    unreported = 0
    for one in sent:
        record = settled.get(one.request)
        if record is None or getattr(record, "reached", "") == "cut":
            unreported += 1
        elif not one.refused and record.usage != one.usage:
            yield f"P4: request {one.request} of {id} cost {one.usage}, and the log has {record.usage}"
    totals = log.state.usage
    children = [result.spent for result in _of(log, r.Result) if result.spent]
    tokens = sum(record.usage.input for record in settled.values() if record.usage)
    if totals.unreported_rounds < unreported or totals.input_tokens != tokens + sum(c.input_tokens for c in children):
        yield f"P4: {id} has {totals}, for {tokens} tokens and {unreported} requests that were cut off"
    if len({one.request for one in sent}) != len(sent):
        yield f"P4: {id} sent two requests under one record"


def _retries_are_identical(world, id, log):
    bodies = {one.request: one.body for one in world.sent if one.session == id}
    marks = [
        record
        for record in _of(log, r.Reply | r.Summary | r.End | r.Request)
        if not isinstance(record, r.Request) or (record.purpose == "reply" and record.seq in bodies)
    ]
    for first, second in pairwise(marks):
        if isinstance(first, r.Request) and isinstance(second, r.Request) and bodies[first.seq] != bodies[second.seq]:
            yield f"P7: request {second.seq} of {id} is a retry of {first.seq} with other bytes"


def _each_event_once(seen, log):
    told = [
        event.record if isinstance(event, Logged) else event.end
        for event in seen.events
        if isinstance(event, Logged | Ended)
    ]
    state = log.state
    due = [record for record in log if not isinstance(record, r.Start | r.Checkpoint | r.Damage)]
    if seen.prompt is None:
        due = [record for record in due if state.is_active(record.turn)]
    else:
        due = [record for record in due if told and told[0].seq <= record.seq <= told[-1].seq]
    if [(record.seq, record.time) for record in told] != [(record.seq, record.time) for record in due]:
        yield f"P6: a client of {seen.session} got records {[one.seq for one in told]} for {[one.seq for one in due]}"
    for event in seen.events:
        if (meter := getattr(event, "meter", None)) and meter.usage != log.usage_at.get(event.cursor.seq):
            yield f"P4: a client was told {meter.usage}, which the log does not bear out"


def _shown_text_is_kept(world, seen, log):
    kept, shown, messages = [record.text for record in _of(log, r.Reply | r.Partial)], "", []
    for event in seen.events:
        if isinstance(event, Said):
            messages.append(shown := event.text if event.anew else shown + event.text)
        elif isinstance(event, Logged) and isinstance(event.record, r.Reply):
            if shown != event.record.text:
                yield f"P6: a client was shown {shown!r} for the reply {event.record.text!r}"
            shown = ""
        elif isinstance(event, Ended):
            shown = ""
    for text in messages if not world.lost_power else ():
        if not any(whole.startswith(text) for whole in kept):
            yield f"P5: {text!r} was shown, and is not in the log"
