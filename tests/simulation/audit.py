"""The promises, checked against the logs, the model's ledger, the commands' effects and what the clients saw."""

import json
from collections import Counter
from itertools import pairwise

from msgspec.structs import astuple

from perdure.protocol.messages import loop as m
from perdure.protocol.messages.events import Ended, Logged, Said
from perdure.protocol.messages.snapshots import UndoTurn
from perdure.protocol.session import records as r
from perdure.protocol.session.fold import active, apply
from perdure.protocol.session.history import text_for_model
from perdure.protocol.session.state import State
from perdure.protocol.store import facts
from perdure.protocol.store.reader import Log, session_ids
from perdure.protocol.store.routine_log import logged_names
from perdure.protocol.store.verify import verify
from perdure.workers.loop.decide.retry import MAX_NUDGES

from .audit_chats import channels_hold
from .audit_routines import routines_hold, unfinished_runs
from .audit_rules import IN_MACHINE, rules_hold
from .audit_traces import ended_turns_have_traces
from .audit_waiting import (
    checks_tell_the_truth,
    is_first_and_watched,
    queued_prompts_begin_once,
    waits_end_once,
    withdrawn,
)
from .audit_workspace import (
    calls_overlap_only_where_they_may,
    each_line_once,
    jobs_keep_their_numbers,
    undos_finish_once,
)
from .disk import Disk

KEYED = m.SteerTurn | m.Compact | m.RewindSession | m.Configure | m.Withdraw | m.ForgetAnswer | UndoTurn


class Folded(list):
    """A log's entries, with its state and the usage after each record."""

    def __init__(self, entries):
        super().__init__(entries)
        self.state, self.usage_at = State(), {}
        self.is_copy = self[0].source.partition(":")[0] not in ("", "routine", "channel")  # a fork or an import
        for entry in self:
            apply(self.state, entry)
            self.usage_at[self.state.seq] = self.state.usage


def read_logs(world):
    disk = Disk(world.medium)
    return {id: Folded(Log(world.home, id, disk).entries()) for id in session_ids(world.home, disk)}


def audit(world, clients, owners, chatters):
    disk = Disk(world.medium)
    yield from _bring_back_what_was_pruned(world, owners)
    logs = read_logs(world)
    for id, log in logs.items():
        if not any(isinstance(entry, r.Damage) for entry in log) or not world.medium.zeroed:
            for fault in verify(world.home, id, disk):
                yield f"P2: {fault}"
        for check in _CHECKS:
            yield from check(world, id, log)
        yield from ended_turns_have_traces(world, id, log)
    yield from _facts_are_stored_once(world, logs, facts.read(world.home, disk))
    yield from _children_are_paid_for(logs)
    yield from jobs_keep_their_numbers(world, logs)
    yield from rules_hold(world, logs, clients)
    yield from routines_hold(world, logs, owners)
    if world.transport:
        yield from channels_hold(world, logs, clients, owners, chatters)
    for client in clients:
        yield from _acknowledged_once(world, client, logs)
        yield from queued_prompts_begin_once(client, logs[client.session])
        for seen in client.seen:
            yield from _each_event_once(seen, logs[seen.session])
            yield from each_line_once(seen)
            yield from _shown_text_is_kept(world, seen, logs[seen.session])


def unattended(world):
    """Before any client comes back. A power loss may take the marker of a turn that has one and has never waited."""
    disk = Disk(world.medium)
    for id in session_ids(world.home, disk):
        state = Log(world.home, id, disk).state()
        turn = state.open_turn
        if turn and (not world.lost_power or turn.user.unattended or turn.parked):
            yield f"P2: the last turn of {id} did not go on by itself"
        if state.undo:
            yield f"P2: an undo of {id} did not go on by itself"
        if state.inbox:
            yield f"P8: the queued prompts of {id} did not begin by themselves"
    yield from unfinished_runs(world)


def _bring_back_what_was_pruned(world, owners):
    """So that it is audited with the rest."""
    if world.settings.routines.keep_days:
        home = world.home
        world.medium.undelete(home.routine_logs)
        for name in logged_names(home, Disk(world.medium)):
            world.medium.undelete(home.routine_logs / name)
        of_runs = ("ses_", *(f"{owner.name}-" for owner in owners))  # with their helpers
        for id in world.medium.undelete(home.sessions, lambda id: id.startswith(of_runs)):
            yield f"P8: {id} was pruned, and was made again"


def _of(log, kind):
    return [record for record in log if isinstance(record, kind)]


def _acknowledged_once(world, client, logs):
    log = logs[client.session]
    said = Counter(record.content for record in _of(log, r.User | r.Steer) if not record.origin)
    yield from (f"P1: {content[:20]!r} is logged {count} times" for content, count in said.items() if count > 1)
    yield from (
        f"P1: {seen.prompt[:20]!r} is lost"
        for seen in client.seen
        if seen.events and seen.prompt and not said[seen.prompt] and seen.prompt not in withdrawn(log)
    )
    keys = Counter(getattr(record, "key", "") for record in log)
    for request, answer in client.done:
        if isinstance(request, m.CancelTurn):
            turns = [user.turn for user in _of(log, r.User) if user.key == request.turn_key]
            ends = [record for record in _of(log, r.Cancel | r.End) if record.turn in turns]
            if ends and world.true_time[ends[0].time] > client.acknowledged_at[request] + 0.001:
                yield f"P2: turn {turns} of {client.session} went on after its cancel was acknowledged"
        if isinstance(request, KEYED) and keys[request.key] != 1:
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
        if end.stop_reason == "end_turn" and any(one.schema for one in _of(log, r.User) if one.turn == end.turn):
            answers = [one for one in _of(log, r.Reply) if one.turn == end.turn and not isinstance(one, r.Check)]
            if not answers[-1].text.startswith('"'):
                yield f"turn {end.turn} of {id} is done, with an answer that does not fit its schema"
        told = (id, end.turn) in world.updates
        if told != (end.outcome == "done") and (
            told or (world.schedule.fault == "none" and not log.is_copy and log.state.request)
        ):
            yield f"turn {end.turn} of {id} is {end.outcome}, and the memory worker was {'' if told else 'not '}told"
        excused = world.disk_failed or world.medium.zeroed
        if end.problem and end.problem.type not in (
            "simulated",
            "invalid_reply",
            "context_overflow",
            "check_failed",
            "invalid_output",
            *["outage", "no key"] * is_first_and_watched(log, end),
            *["storage"] * excused,
            *["budget_exceeded"] * end.problem.message.startswith("The run has used"),
        ):
            yield f"P2: turn {end.turn} of {id} failed for no good reason: {end.problem}"


def _no_call_started_twice(world, id, log):
    replies = {reply.seq: reply for reply in _of(log, r.Reply) if reply.request or isinstance(reply, r.Check)}
    if log.is_copy:
        return
    lost = {(one.reply, one.index) for one in _of(log, r.Dispatch) if one.epoch in world.dead_hosts}
    for result in (result for result in _of(log, r.Result) if result.reply in replies):
        call, name = f"{log[0].uid}-{result.reply}-{result.index}", replies[result.reply].calls[result.index].name
        ran = world.effects[call]
        if ran > 1:
            yield f"P3: call {call} started {ran} times"
        said = result.text.partition("\n")[0] if world.disk_failed or world.lost_guest else result.text  # less notes
        own = said if "job" in result.facts else f"did {call}"
        if (name in (*IN_MACHINE, "fetch") or "__" in name) and result.status == "ok" and (ran, said) != (1, own):
            yield f"P3: call {call} has a result that is not its own"
        if ran and (result.status in ("denied", "error") or "not run" in result.text) and result.status != "unknown":
            yield f"P3: call {call} ran, and the model was told that it did not"
        may_be_unknown = world.lost_guest or world.disk_failed or (result.reply, result.index) in lost
        if result.status == "unknown" and not may_be_unknown:
            yield f"P3: call {call} is unknown although its machine, proxy or MCP host survived"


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
    settled = {record.request: record for record in _of(log, r.Reply | r.Summary | r.Miss) if record.request}
    sent = [one for one in world.sent if one.session == id]
    for one in sent:
        record = settled.get(one.request)
        if record and getattr(record, "reached", "") != "cut" and not one.refused and record.usage != one.usage:
            yield f"P4: request {one.request} of {id} cost {one.usage}, and the log has {record.usage}"
    logged = {request.seq for request in _of(log, r.Request)}
    if len({one.request for one in sent} & logged) != len(sent):
        yield f"P4: {id} sent a request that has no record of its own"
    usages = [record.usage for record in settled.values() if record.usage]
    unreported = sum(seq not in settled or getattr(settled[seq], "reached", "") == "cut" for seq in logged)
    rows = [(usage.input, usage.output, usage.total, 0) for usage in usages] + [(0, 0, 0, unreported)]
    rows += [astuple(result.spent)[:4] for result in _of(log, r.Result) if result.spent]
    if (due := tuple(map(sum, zip(*rows, strict=True)))) != astuple(log.state.usage)[:4]:
        yield f"P4: {id} has {log.state.usage} for {due}"


def _children_are_paid_for(logs):
    for log in logs.values():
        for result in _of(log, r.Result) if not log.is_copy else ():
            if (child := result.facts.get("session")) and result.spent != logs[child].state.usage:
                yield f"P4: {child} spent {logs[child].state.usage}, and its parent counts {result.spent}"


def _cancels_and_denials_hold(world, id, log):
    cancelled, verdicts = set(), {}
    for record in log:
        match record:
            case r.Cancel():
                cancelled.add(record.turn)
            case r.Question() if not record.relayed:
                verdicts[record.reply, record.index] = "unanswered"
            case r.Answer() if (record.reply, record.index) in verdicts:
                verdicts[record.reply, record.index] = record.verdict
            case r.Request() | r.Dispatch() if record.turn in cancelled:
                yield f"P2: turn {record.turn} of {id} went on after it was cancelled"
            case r.Dispatch() if not verdicts.get((record.reply, record.index), "allow").startswith("allow"):
                yield f"P3: a call of {id} was dispatched without permission"


def _restored_turns_do_nothing_more(world, id, log):
    if backup := world.restored.get(id):
        if any(user.queued and user.queued <= backup.seq < user.seq for user in _of(log, r.User)):
            yield f"P8: a prompt of {id} that was queued in a backup began after the restore"
        later = [record for record in log if record.seq > backup.seq and record.turn == backup.turns > 0]
        if _of(later, r.Request | r.Dispatch) or any(result.status != "unknown" for result in _of(later, r.Result)):
            yield f"P3: turn {backup.turns} of {id} went on after it was restored from a backup"


def _summaries_are_current(world, id, log):
    """A summary covers only messages that no rewind had undone by then."""
    for place, summary in enumerate(log):
        if isinstance(summary, r.Summary) and summary.request and not log.is_copy:
            present = {record.seq for record in active(log[:place])}
            if not present.issuperset(summary.covers):
                yield f"P1: summary {summary.seq} of {id} brings back what was rewound"


def _retries_are_identical(world, id, log):
    bodies = {one.request: one.body for one in world.sent if one.session == id}
    changing = [
        miss
        for miss in _of(log, r.Miss)
        if miss.remedy in ("shorten", "drop_images", "fall_back", "wait", "wait_for_key") or miss.nudge or miss.quirk
    ]
    marks = [
        record
        for record in _of(log, r.Reply | r.Summary | r.End | r.Request)
        if not isinstance(record, r.Request) or (record.purpose == "reply" and record.seq in bodies)
    ]
    for first, second in pairwise(sorted(marks + changing, key=lambda record: record.seq)):
        if isinstance(first, r.Request) and isinstance(second, r.Request) and bodies[first.seq] != bodies[second.seq]:
            yield f"P7: request {second.seq} of {id} is a retry of {first.seq} with other bytes"


def _lessons_are_kept(world, id, log):
    """No request is refused for a quirk that was logged before it, and a reply gets a bounded number of nudges."""
    learned, nudges = {}, 0
    for miss in _of(log, r.Miss):
        if miss.quirk and learned.setdefault(miss.quirk, miss.seq) < miss.request:
            yield f"P7: request {miss.request} of {id} was sent without a quirk that was known"
    for record in log:
        if isinstance(record, r.Reply | r.User | r.Summary) or getattr(record, "remedy", "") in (
            "fall_back",
            "wait",
            "wait_for_key",
            "none",
        ):
            nudges = 0
        if (nudges := nudges + bool(getattr(record, "nudge", ""))) > MAX_NUDGES:
            yield f"P2: turn {record.turn} of {id} was nudged {nudges} times in one round"


def _refusals_do_nothing_and_leave(world, id, log):
    refused = {reply.seq: reply.turn for reply in _of(log, r.Reply) if reply.stop == "refusal"}
    if any(dispatch.reply in refused for dispatch in _of(log, r.Dispatch)):
        yield f"P3: {id} ran a call of a reply that was a refusal"
    turns = {*refused.values(), *(miss.turn for miss in _of(log, r.Miss) if miss.rejected == "prompt")}
    later = [(one, request) for one in world.sent for request in _of(log, r.Request) if one.request == request.seq]
    for user in (user for user in _of(log, r.User) if user.turn in turns and user.content):
        text = json.dumps(text_for_model(user) if user.files else user.content).encode()[:-1]
        if any(one.session == id and request.turn > user.turn and text in one.body for one, request in later):
            yield f"P7: turn {user.turn} of {id} was refused, and its prompt was sent again later"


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
        if told and isinstance(told[0], r.Queued):  # what happens while it waits is not its own
            told = told[1:]
        first = next((user.seq for user in _of(log, r.User) if user.content == seen.prompt), 0)
        due = [record for record in due if told and first <= record.seq <= told[-1].seq]
    if [(record.seq, record.time) for record in told] != [(record.seq, record.time) for record in due]:
        yield f"P6: a client of {seen.session} got records {[one.seq for one in told]} for {[one.seq for one in due]}"
    for event in seen.events:
        if (meter := getattr(event, "meter", None)) and meter.usage != log.usage_at.get(event.cursor.seq):
            yield f"P4: a client was told {meter.usage}, which the log does not bear out"


def _shown_text_is_kept(world, seen, log):
    kept, shown, messages = [record.text for record in _of(log, r.Reply | r.Partial)], "", []
    for event in seen.events:
        if isinstance(event, Said) and event.lane == "text":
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


_CHECKS = (
    _every_turn_ended,
    _cancels_and_denials_hold,
    _no_call_started_twice,
    _restored_turns_do_nothing_more,
    _usage_is_counted,
    _summaries_are_current,
    _retries_are_identical,
    _lessons_are_kept,
    _refusals_do_nothing_and_leave,
    waits_end_once,
    checks_tell_the_truth,
    calls_overlap_only_where_they_may,
    undos_finish_once,
)
