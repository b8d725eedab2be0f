"""P8 for routines: what their owners were told, their logs and their runs' sessions all tell one story.

Nothing here comes from the routines' fold, schedules or decisions. A hole that a power loss left in a log excuses
records that are missing from it, and never a second turn.
"""

from collections import Counter, defaultdict
from itertools import takewhile
from math import inf

from perdure.protocol.messages import routines as m
from perdure.protocol.routines import records as rr
from perdure.protocol.session import records as r
from perdure.protocol.store.routine_log import RoutineLog, logged_names

from .disk import Disk
from .world import KEEP_S, NO_WORKSPACE

DAY_S = 86_400
FAILURES = 5  # in a row, which pause a routine
INSTANT_S = 0.001  # to which records round their times
PROMPT_S = 0.1  # within which a slot has its record, if nothing fails


class History(list):
    """A routine's entries, with the messages of its runs as the sessions have them."""

    def __init__(self, world, name, logs):
        segments = reversed(list(RoutineLog(world.home, name, Disk(world.medium)).newest_first()))
        super().__init__(entry for found in segments for entry in found.entries)
        self.name = name
        self.is_damaged = bool(self.of(r.Damage))
        self.messages = defaultdict(list)  # by the key of the run: each with its session's id and log
        for id, log in logs.items():
            for record in () if log.is_copy else log:
                if isinstance(record, r.User | r.Steer) and record.origin and record.origin.routine == name:
                    self.messages[record.key.rpartition(":")[2]].append((record, id, log))

    def of(self, kind):
        return [entry for entry in self if isinstance(entry, kind)]

    def ends_paused(self):
        since = takewhile(lambda entry: not _starts_afresh(entry), reversed(self))
        return any(isinstance(entry, rr.Paused) for entry in since)

    def moments(self):
        """Each record, with whether the routine was paused before it and the keys of the runs that were open."""
        paused = False
        open = set()
        for record in () if self.is_damaged else self:
            yield record, paused, open
            if isinstance(record, rr.Paused) or _starts_afresh(record):
                paused = isinstance(record, rr.Paused)
            elif isinstance(record, rr.Assigned) and not record.wakes:
                open = open | {record.key}
            elif isinstance(record, rr.Finished):
                open = open - {record.key}


def _starts_afresh(record):
    """A request lifts a pause. A file that goes away and comes back does not."""
    return isinstance(record, rr.Resumed | rr.Removed | rr.Armed) and bool(record.key)


def routines_hold(world, logs, owners):
    histories = {name: History(world, name, logs) for name in logged_names(world.home, Disk(world.medium))}
    for name, history in histories.items():
        for check in (runs_have_one_turn, _slots_have_one_record, _pauses_hold, _restore_pauses, _prunes_the_old):
            yield from (f"P8: routine {name} {fault}" for fault in check(world, history, logs))
    for owner in owners:
        if (history := histories.get(owner.name)) is None:
            yield f"P1: routine {owner.name} has no log"
            continue
        for check in (_acknowledged_once, _removal_holds, _limits_hold, _passes_have_a_reason):
            yield from (f"P8: routine {owner.name} {fault}" for fault in check(world, history, owner))
    yield from _asked_for_once(logs, histories)
    yield from _budgets_hold(world, logs)


def unfinished_runs(world):
    """Before any client comes back."""
    disk = Disk(world.medium)
    for name in logged_names(world.home, disk):
        if keys := list(RoutineLog(world.home, name, disk).state().open):
            yield f"P8: the runs {keys} of routine {name} did not finish by themselves"


def runs_have_one_turn(world, history, logs):
    triggered = Counter(record.key for record in history.of(rr.Triggered))
    finished = Counter(record.key for record in history.of(rr.Finished))
    sessions = {record.key: record.session for record in history.of(rr.Assigned)}
    yield from (f"owes the run {key} {count} times" for key, count in triggered.items() if count > 1)
    yield from (f"finished the run {key} {count} times" for key, count in finished.items() if count > 1)
    for key, messages in history.messages.items():
        if len(messages) > 1:
            yield f"began the run {key} {len(messages)} times"
        if not triggered[key] or sessions.get(key) != messages[0][1]:
            yield f"has a turn in {messages[0][1]} that its log does not know of"
    for key in triggered.keys() - finished.keys():
        if key in sessions or not (history.ends_paused() or history.of(rr.Capped)):
            yield f"never finished the run {key}"
    for record in history.of(rr.Finished):
        log = logs.get(sessions.get(record.key), [])
        faults = _receipt_is_true(world, history, record, log)
        yield from (f"says that the run {record.key} is {record.outcome}, {fault}" for fault in faults)


def _receipt_is_true(world, history, finished, log):
    if finished.outcome != "done" and not finished.reason:
        yield "and does not say why"
    if any(isinstance(entry, r.Damage) for entry in log):
        return
    if not (messages := history.messages.get(finished.key)):
        queued = {one.seq for one in log if isinstance(one, r.Queued) and one.prompt.key.endswith(finished.key)}
        was_withdrawn = any(isinstance(one, r.Withdrawn) and one.queued in queued for one in log)
        has_reason = {"skipped": True, "cancelled": was_withdrawn, "failed": finished.reason == NO_WORKSPACE}
        if not has_reason.get(finished.outcome):
            yield f"and it had no turn: {finished.reason}"
        return
    message = messages[0][0]
    if finished.outcome == "skipped":
        backup = world.restored.get(messages[0][1])
        if "restored" not in finished.reason or (backup and message.seq > backup.seq):
            yield "and it had a turn"
    elif (finished.turn, finished.woke) != (message.turn, isinstance(message, r.Steer)):
        yield f"in turn {finished.turn}, and its message is record {message.seq} of turn {message.turn}"
    elif not finished.woke:
        yield from _agrees_with_turn(world, finished, log[0].uid, [one for one in log if one.turn == message.turn])


def _agrees_with_turn(world, finished, uid, turn):
    end = next((record for record in turn if isinstance(record, r.End)), None)
    if end is None or world.true_time[end.time] > world.true_time[finished.time] + INSTANT_S:
        yield "before its turn has ended"
        return
    outcome = "failed" if end.outcome == "done" and end.stop_reason != "end_turn" else end.outcome
    if finished.outcome != outcome:
        yield f"and its turn is {outcome}"
    answers = [record.text for record in turn if type(record) is r.Reply]
    if finished.outcome == "done" and [finished.report] != answers[-1:]:
        yield f"with the report {finished.report!r}, which is not the model's answer"
    own = sum(record.usage.output for record in turn if getattr(record, "usage", None))
    helpers = sum(record.spent.output_tokens for record in turn if getattr(record, "spent", None))
    if finished.usage.output_tokens != own + helpers:
        yield f"at {finished.usage.output_tokens} tokens of output, and its turn took {own + helpers}"
    calls = {f"{uid}-{record.reply}-{record.index}" for record in turn if isinstance(record, r.Dispatch)}
    made = calls & world.workspaces.files.get(uid, set())
    guest = world.guests.get(uid)
    jobs = {f"{uid}-{record.reply}-{record.index}" for record in turn if "job" in getattr(record, "facts", {})}
    for job in jobs & guest.ended_at.keys() if guest and not world.disk_failed else ():
        if guest.ended_at[job] > world.true_time[finished.time] + PROMPT_S:
            yield f"and its job {job} ran on"
    if finished.changed is not None and not made <= set(finished.changed):
        yield f"with the changes {finished.changed}, and its turn made {made}"


def _slots_have_one_record(world, history, logs):
    """For intervals and single times. A schedule holds until the routine is removed or armed anew."""
    armed = None
    due = inf  # the first slot that has no record
    for record, paused, _ in history.moments():
        if isinstance(record, rr.Passed) or (isinstance(record, rr.Triggered) and record.trigger == "schedule"):
            last = getattr(record, "through", 0) or record.slot
            step_s = (armed and armed.schedule.every_s) or inf
            if record.slot != due or (last - due) % step_s or last > record.time + INSTANT_S:
                yield f"has record {record.seq} for the slots {record.slot} to {last}, where {due} was next"
            due = last + step_s
        elif isinstance(record, rr.Armed | rr.Removed) or (isinstance(record, rr.Resumed) and paused):
            if due < record.time - INSTANT_S:
                yield f"has no record of the slot {due}"
            if not isinstance(record, rr.Resumed):
                armed = record if isinstance(record, rr.Armed) else None
                due = _first_slot(armed, history)
    if due < world.now() - 1 and not history.ends_paused():
        yield f"has no record of the slot {due}"


def _first_slot(armed, history):
    if armed is None:
        return inf
    if armed.schedule.every_s:
        return int(armed.since) + armed.schedule.every_s
    has_run = any(record.seq < armed.seq for record in history.of(rr.Triggered))  # before the clock was set back
    return inf if has_run else armed.schedule.at or inf


def _pauses_hold(world, history, logs):
    """A pause holds back slots and deliveries, and not a run by hand."""
    triggers = {record.key: record.trigger for record in history.of(rr.Triggered)}
    begun = {record.key for record in history.of(rr.Assigned)}
    failures = 0
    for record, paused, _ in history.moments():
        is_slot = isinstance(record, rr.Triggered) and record.trigger == "schedule"
        if is_slot or (isinstance(record, rr.Assigned) and triggers.get(record.key) == "webhook"):
            if paused:
                yield f"began the run {record.key} while it was paused"
            elif failures >= FAILURES:
                yield f"began the run {record.key} after {failures} failures in a row"
        elif isinstance(record, rr.Paused) and record.by == "failures" and failures < FAILURES:
            yield f"was paused after only {failures} failures"
        elif _starts_afresh(record):
            failures = 0
        elif isinstance(record, rr.Finished) and record.key in begun and not record.woke:
            failures = {"done": 0, "failed": failures + 1}.get(record.outcome, failures)


def _restore_pauses(world, history, logs):
    if (backup := world.restored_routines.get(history.name)) is None or history.is_damaged:
        return
    later = [record for record in history if record.seq > backup.seq and not isinstance(record, r.Checkpoint)]
    if not any(isinstance(record, rr.Paused) and record.by == "restore" for record in later[:1]):
        yield "was not paused when it was restored from a backup"
    for record in later:
        if isinstance(record, rr.Assigned) and record.key in backup.queued:
            yield f"began the run {record.key}, which was queued in a backup, after it was restored"


def _prunes_the_old(world, history, logs):
    ended = {record.key: record.time for record in history.of(rr.Finished)}
    for pruned in history.of(rr.Pruned) if not world.clock_offset_s else ():
        for record in history.of(rr.Triggered):
            if record.seq <= pruned.through and ended.get(record.key, inf) > pruned.time - KEEP_S + INSTANT_S:
                yield f"pruned the run {record.key} before its time"


def _acknowledged_once(world, history, owner):
    deliveries = Counter(record.delivery for record in history.of(rr.Triggered))
    payloads = Counter(file.text for some in history.messages.values() for one, _, _ in some for file in one.files)
    keys = Counter(record.key for record in history.of(rr.Triggered | rr.Armed | rr.Paused | rr.Resumed | rr.Removed))
    for request, answer, _, _ in owner.told:
        if isinstance(request, m.Deliver):
            if (count := deliveries[request.delivery]) != 1:
                yield f"acknowledged the delivery {request.delivery}, and logged it {count} times"
            if payloads[request.payload] != len(history.messages.get(answer.key, ())):
                yield f"gave the payload of {request.delivery} to {payloads[request.payload]} turns"
        elif isinstance(request, m.SurveyRoutines):
            state = next((health.state for health in answer.routines if health.name == owner.name), "missing")
            if state == "missing" or (state == "broken" and not (world.disk_failed or owner.has_edited)):
                yield f"was surveyed as {state}"
        else:
            count = keys[answer.key if isinstance(request, m.RunRoutine) else request.key]
            may_repeat = isinstance(request, m.AddRoutine | m.RemoveRoutine)  # if the file had not yet been changed
            if not count or (count > 1 and not may_repeat):
                yield f"acknowledged {request}, and logged it {count} times"


def _removal_holds(world, history, owner):
    """From when it is acknowledged until the owner asks for the routine anew."""
    firsts = {}
    for one in owner.told:
        if isinstance(one.request, m.AddRoutine | m.RemoveRoutine):
            firsts.setdefault(one.request.key, one)
    for removal in (one for one in firsts.values() if isinstance(one.request, m.RemoveRoutine)):
        until = min((one.asked for one in firsts.values() if one.asked >= removal.answered), default=inf)
        for record in history.of(rr.Armed | rr.Triggered | rr.Assigned):
            if removal.answered + INSTANT_S < world.true_time[record.time] < until - INSTANT_S:
                yield f"went on at record {record.seq}, after it was removed"


def _limits_hold(world, history, owner):
    routine = owner.routine
    for record, _, open in history.moments():
        if isinstance(record, rr.Assigned) and not record.wakes and len(open) >= (routine.parallel or 1):
            yield f"began the run {record.key} while {sorted(open)} were open"
    days = Counter(time // DAY_S for time in {one.key: one.time for one in history.of(rr.Assigned)}.values())
    if routine.day_runs and max(days.values(), default=0) > routine.day_runs and not history.is_damaged:
        yield f"began {max(days.values())} runs in a day"
    for record in history.of(rr.Assigned):
        if routine.max_tokens and not 0 < (record.budget.tokens or 0) <= routine.max_tokens:
            yield f"gave the run {record.key} {record.budget}"


def _passes_have_a_reason(world, history, owner):
    has_day_limit = owner.routine.day_runs or owner.routine.day_tokens
    is_undisturbed = world.schedule.fault == "none" and not owner.has_edited
    owed = set()
    for record, paused, _ in history.moments():
        if isinstance(record, rr.Triggered):
            owed.add(record.key)
        elif isinstance(record, rr.Finished):
            owed.discard(record.key)
        elif isinstance(record, rr.Capped) and not has_day_limit:
            yield f"has no limit to reach: {record.reason}"
        elif isinstance(record, rr.Passed) and record.outcome == "skipped" and not (owed or paused or has_day_limit):
            yield f"skipped the slot {record.slot} with no run open"
        is_late = isinstance(record, rr.Passed | rr.Triggered) and record.time > record.slot + PROMPT_S
        if is_late and is_undisturbed and not paused:
            yield f"was late for the slot {record.slot}"


def _asked_for_once(logs, histories):
    """Each routine that a model made is of one call that was dispatched, and none of those is in a run."""
    made = Counter(key for one in histories.values() for key in {record.key for record in one.of(rr.Armed)})
    allowed = set()
    for id, log in logs.items():
        replies = {record.seq: record for record in log if isinstance(record, r.Reply) and not log.is_copy}
        runs = {record.turn for record in log if isinstance(record, r.User) and record.origin}
        for record in log:
            is_about_call = isinstance(record, r.Question | r.Dispatch | r.Result) and record.reply in replies
            if not is_about_call or replies[record.reply].calls[record.index].name != "schedule":
                continue
            call = f"{log[0].uid}-{record.reply}-{record.index}"
            if record.turn in runs and not isinstance(record, r.Result):
                yield f"P8: a run in {id} asked for a routine, and was not refused"
            elif isinstance(record, r.Dispatch):
                allowed.add(call)
            elif isinstance(record, r.Result) and record.status == "ok" and made[call] != 1:
                yield f"P8: call {call} of {id} made {made[call]} routines"
    for name, history in histories.items():
        if name.startswith("asked-") and {record.key for record in history.of(rr.Armed)} - {"", *allowed}:
            yield f"P3: routine {name} was made before its dispatch was durable"


def _budgets_hold(world, logs):
    """No request of a run or of its helpers is sent once what they have reported leaves no room for it."""
    for id, log in logs.items():
        for user in (one for one in log if isinstance(one, r.User) and one.origin and one.budget):
            family = [record for record in log if record.turn == user.turn and not isinstance(record, r.Damage)]
            for child in {record.facts.get("session") for record in family if isinstance(record, r.Result)}:
                family += logs.get(child, [])
            costs = [(world.true_time[one.time], one.usage) for one in family if isinstance(one, r.Reply) and one.usage]
            for request in (one for one in family if isinstance(one, r.Request)):
                sent = world.true_time[request.time] - INSTANT_S
                spent = sum(usage.input + usage.output for time, usage in costs if time < sent)
                if spent + request.estimate > user.budget.tokens:
                    yield f"P4: a run in {id} had spent {spent} of {user.budget.tokens} tokens, and went on"
