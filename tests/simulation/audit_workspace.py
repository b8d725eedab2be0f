"""Calls that overlap, jobs, live output, snapshots and undo."""

import json
import re

from perdure.protocol.messages.events import Logged, Printed
from perdure.protocol.session import records as r

from .machines import LINES

OVERLAPPING = ("desk__look", "read_file", "fetch", "delegate")


def _calls(log):
    """Each record of a call that this session made, with that call."""
    replies = {record.seq: record for record in log if isinstance(record, r.Reply) and not log.is_copy}
    for record in log:
        if isinstance(record, r.CallRecord) and record.reply in replies:
            yield record, replies[record.reply].calls[record.index]


def _is_damaged(log):
    return any(isinstance(record, r.Damage) for record in log)


def calls_overlap_only_where_they_may(world, id, log):
    under_way, asking = {}, None
    ending = {record.turn: record.seq for record in reversed(log) if isinstance(record, r.Cancel)}
    for record, call in () if _is_damaged(log) or world.disk_failed or id in world.restored else _calls(log):
        if isinstance(record, r.Dispatch):
            under_way[record.reply, record.index] = call.name
            if len(under_way) > 1 and not set(under_way.values()) <= set(OVERLAPPING):
                yield f"P3: {list(under_way.values())} of {id} ran side by side"
            if len(under_way) > world.settings.limits.parallel:
                yield f"P3: {len(under_way)} calls of {id} ran at once"
        elif isinstance(record, r.Result):
            under_way.pop((record.reply, record.index), None)
        if record.seq > ending.get(record.turn, record.seq):
            asking = None
        elif asking and not isinstance(record, r.Answer):
            yield f"P6: record {record.seq} of {id} came while the question {asking.seq} was open"
        else:
            asking = record if isinstance(record, r.Question) else None


def jobs_keep_their_numbers(world, logs):
    started = {}
    for log in logs.values():
        for record, call in _calls(log):
            if isinstance(record, r.Result) and "job" in record.facts and call.name == "run":
                key = (log[0].parent or log[0]).uid, record.facts["job"]
                if key in started and not world.disk_failed:
                    yield f"P3: two jobs have the number {key}"
                started[key] = f"{log[0].uid}-{record.reply}-{record.index}"
    for id, log in logs.items():
        seen = []
        for record, call in _calls(log):
            if isinstance(record, r.Result) and "job" in record.facts and call.name != "run":
                job = started.get(((log[0].parent or log[0]).uid, record.facts["job"]))
                yield from _report_is_true(world, id, record.text, job, json.loads(call.arguments), call.name)
                seen += re.findall(r"\S+ line \d", record.text)
        if len(seen) != len(set(seen)) and not (log.state.rewound or world.disk_failed or _is_damaged(log)):
            yield f"P6: the model of {id} was given a job's output twice"


def _report_is_true(world, id, text, job, arguments, tool):
    if "was lost" in text and not (world.lost_guest or world.disk_failed):
        yield f"P3: a job of {id} is lost although its machine survived"
    if job and not world.disk_failed and not all(call == job for call in re.findall(r"(\S+) line \d", text)):
        yield f"P3: a job of {id} has output that is not its own"
    if tool == "wait" and "is running" in text and "seconds" not in arguments and "early" not in text:
        yield from [f"P9: a wait of {id} ended before its job"] * (id not in world.woken_by_hand)
    if "has ended" in text and job and f"line {LINES - 1}" not in text and "since" not in text and "line" in text:
        yield f"P3: the end of a job of {id} did not bring the end of its output"


def each_line_once(seen):
    """A line may be left out if that is said, but none is repeated or out of its place.

    A wait for a job begins where the model's last look ended.
    """
    lines = []
    for event in seen.events:
        if isinstance(event, Printed):
            is_first = not lines
            for line in event.text.splitlines():
                lines += [None] * int(line.split()[1]) if "left out" in line else [line]
            if is_first and event.call.name == "wait":
                lines = [None] * (event.cursor.lines - len(lines)) + lines
            if any(line and not line.endswith(f"line {n}") for n, line in enumerate(lines)):
                yield f"P6: a client of {seen.session} was shown the output {lines}"
        elif isinstance(event, Logged) and isinstance(event.record, r.Result):
            lines = []


def undos_finish_once(world, id, log):
    undo = None
    for record in () if _is_damaged(log) or log.is_copy else log:
        if undo and isinstance(record, r.User | r.Undo):
            yield f"P2: record {record.seq} of {id} came in the middle of an undo"
        if isinstance(record, r.Undone):
            if undo is None:
                yield f"P3: an undo of {id} ended twice"
            elif not record.problem:
                yield from _is_undone(world, id, log, undo)
            undo = None
        undo = record if isinstance(record, r.Undo) else undo
    if undo:
        yield f"P2: an undo of {id} never finished"


def _is_undone(world, id, log, undo):
    made = {
        f"{log[0].uid}-{record.reply}-{record.index}"
        for record, _ in _calls(log)
        if record.turn == undo.undoes and isinstance(record, r.Dispatch)
    }
    if left := made & world.workspaces.files.get(log[0].uid, set()):
        yield f"P3: turn {undo.undoes} of {id} was undone, and {left} are still there"
    others = {file for file in world.workspaces.made_in(undo.spans) if file.startswith(log[0].uid)} - made
    if others:
        yield f"P3: the undo of turn {undo.undoes} of {id} took back {others} too"
