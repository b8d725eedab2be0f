"""P8 and P9, and the turns that have a check."""

from collections import Counter
from itertools import takewhile

from perdure.protocol.session import records as r

from .world import DOWNTIME_S

LATE_S = 0.5  # for a restart
CROWDED_S = 5.0  # for the only place, which other turns keep through their commands
UNANCHORED_S = 1.1  # until its marker is written, a new loop has only the time of day to go by


def withdrawn(log):
    gone = {record.queued for record in log if isinstance(record, r.Withdrawn)}
    return [record.prompt.content for record in log if isinstance(record, r.Queued) and record.seq in gone]


def is_first_and_watched(log, end):
    """Whether the turn may fail for want of a model."""
    turn = [record for record in log if getattr(record, "turn", 0) == end.turn]
    before = takewhile(lambda record: getattr(record, "remedy", "") != "give_up", turn)
    replied_or_resumed = any(isinstance(record, r.Reply | r.Resume) for record in before)
    return not (log[0].parent or getattr(turn[0], "unattended", False) or replied_or_resumed)


def queued_prompts_begin_once(client, log):
    users = [record for record in log if isinstance(record, r.User)]
    joined = [record.content for record in log if isinstance(record, r.Steer) and record.queued]
    fates = Counter([*(user.content for user in users), *joined, *withdrawn(log)])
    queued = [record.prompt.content for record in log if isinstance(record, r.Queued)]
    damaged = any(isinstance(record, r.Damage) for record in log)  # then a turn may have lost its first record
    for prompt in {*client.detached, *queued}:
        if fates[prompt] > 1 or not (fates[prompt] or damaged):
            yield f"P8: {prompt[:20]!r} began or was withdrawn {fates[prompt]} times"
    if (order := [user.queued for user in users if user.queued]) != sorted(order):
        yield f"P8: the prompts of {client.session} began in the order {order}"


def waits_end_once(world, id, log):
    park = None
    for record in log:
        if isinstance(record, r.Damage):
            return
        if isinstance(record, r.Wake) and park is None:
            yield f"P9: record {record.seq} of {id} wakes a turn that is not parked"
        if park and record.turn and isinstance(record, r.Park | r.Request | r.Dispatch | r.Resume):
            yield f"P9: turn {record.turn} of {id} went on, at record {record.seq}, while it was parked"
        if park and isinstance(record, r.Wake | r.Answer | r.Result | r.Cancel | r.End):
            yield from _on_time(world, id, park, record)
            park = None
        park = record if isinstance(record, r.Park) else park


def _on_time(world, id, park, ending):
    fault = world.schedule.fault
    length_s = max(0.0, park.until - park.time)  # the clock may have jumped past its end before it was logged
    took_s = world.true_time[ending.time] - world.true_time[park.time]
    timed_out = (
        getattr(ending, "verdict", "") == "expired"
        or getattr(ending, "text", "").startswith("Waited")
        or (isinstance(ending, r.Wake) and not ending.early and not (park.job or park.login))
    )
    if timed_out and not park.child and took_s < length_s - 0.005 and fault != "clock_ahead":
        yield f"P9: the wait of record {park.seq} of {id} ended after {took_s:.3f} of {length_s:.3f} s"
    late_s = LATE_S + DOWNTIME_S * fault.startswith("reboot") + UNANCHORED_S * (fault == "clock_back_again")
    late_s += CROWDED_S * (world.settings.limits.max_turns == 1)
    if park.until and took_s > length_s + late_s and not world.disk_failed:
        yield f"P9: the wait of record {park.seq} of {id} took {took_s:.3f} s for {length_s:.3f}"


def checks_tell_the_truth(world, id, log):
    """A turn with a check is done only if the last thing that it did was to pass it."""
    has_check = passed = False
    check = None
    for record in log:
        if isinstance(record, r.User):
            has_check = bool(record.check)
        if isinstance(record, r.Reply):
            check, passed = record if isinstance(record, r.Check) else None, False
        elif isinstance(record, r.Result) and check:
            passed = record.facts.get("exit_code") == 0 and world.effects[f"{log[0].uid}-{check.seq}-0"] == 1
        elif isinstance(record, r.Damage):  # a power loss can take the check's result and leave the end after it
            has_check = False
        elif isinstance(record, r.End) and has_check and record.stop_reason == "end_turn" and not passed:
            yield f"P2: turn {record.turn} of {id} is done, and its check has not passed"
