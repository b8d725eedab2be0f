"""10,000 parked turns against an empty home, and 1,000 open turns through three quick kills of the loop."""

import asyncio
import os
import signal
import time
from contextlib import aclosing, closing
from statistics import median
from typing import NamedTuple

import psutil

from perdure.protocol import locks
from perdure.protocol.messages import loop as m
from perdure.protocol.paths import new_key
from perdure.protocol.store import markers
from perdure.protocol.wire.peer import Peer

from .agents import Perdure, prompt
from .figures import cpu_s, judge, judge_all, memory, scaled, show, timed_ms
from .model import PATIENCE_S, InstantModel
from .recovery import recovery_ms
from .turns import first_turn

PARKED, OPEN, RUNS, IDLE_S = scaled(10_000), scaled(1000), scaled(5, 3), scaled(20, 5)
AT_ONCE = 32  # prompts on their way to the loop
WEEK_S = 7 * 86400
DUE, DUE_APART_S, DUE_AFTER_S = 20, 0.1, 6
KILLS, KILLS_APART_S = 3, 2.0  # a loop that lived for 3 s would clear the turns' strikes
QUIET_S = 2.0  # longer than the loop keeps a session that nobody uses
MOST_MB, MOST_IDLE_PERCENT, MOST_TIMES, MOST_LATE_MS, MOST_RESUME_S = 20, 0.5, 2.0, 100, 5.0


class Footprint(NamedTuple):
    loop_mb: float
    stack_mb: float
    descriptors: int
    session_files: int  # of those, the ones in a parked session's folder
    idle_percent: float


def until(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def detach(stack, name, count, apart_s=0.0):
    """Begin an unattended turn in each of `count` new sessions, and follow none of them."""

    async def send(loop, numbers):
        for number in numbers:
            session = f"{name}-{number}"
            await loop.call(m.Open(session, new_key(), str(stack.workspace)), m.SessionInfo)
            async with aclosing(loop.stream(m.Turn(session, new_key(), prompt(number), unattended=True))) as events:
                await anext(events)
            await asyncio.sleep(apart_s)

    async def send_all():
        loop, numbers = Peer.at(stack.home, "loop"), iter(range(count))
        with closing(loop.link):
            await asyncio.gather(*(send(loop, numbers) for _ in range(1 if apart_s else AT_ONCE)))

    asyncio.run(send_all())


def survey(stack):
    async def ask():
        loop = Peer.at(stack.home, "loop")
        with closing(loop.link):
            return await loop.call(m.Survey(), m.Activity)

    return asyncio.run(ask())


def until_none_runs(stack):
    until(lambda: not markers.marked(stack.home).running, "every turn to end or to be put away")


def footprint(perdure, idle_s=IDLE_S):
    """Once the stack has come to rest. It asks the loop nothing, since a survey of the turns itself takes memory."""
    loop, processes = psutil.Process(perdure.stack.pids()["loop"]), perdure.processes()

    def busy_percent(seconds):
        before_s = cpu_s(processes)
        time.sleep(seconds)
        return 100 * (cpu_s(processes) - before_s) / seconds

    until(lambda: busy_percent(QUIET_S) < 5, "the stack to come to rest")
    idle_percent = busy_percent(idle_s)
    files = [file.path for process in processes for file in process.open_files()]
    return Footprint(
        memory([loop]).pss,
        memory(processes).pss,
        sum(process.num_fds() for process in processes),
        sum("/parked-" in path for path in files),
        idle_percent,
    )


def compare(title, full, empty):
    print(f"\n{title}")
    judge(f"the loop's PSS, over {empty.loop_mb:.1f} MB when empty", full.loop_mb - empty.loop_mb, MOST_MB, " MB", 1)
    judge(f"the stack's, over {empty.stack_mb:.1f} MB", full.stack_mb - empty.stack_mb, MOST_MB, " MB", 1)
    judge("descriptors on the files of parked sessions", full.session_files, 0, digits=0)
    show("descriptors of any kind", full.descriptors, f"when empty: {empty.descriptors}")
    what = f"idle for {IDLE_S} s, share of a core ({empty.idle_percent:.2f}% when empty)"
    judge(what, full.idle_percent, MOST_IDLE_PERCENT, "%")


def park(model, stack):
    model.script_wait(WEEK_S)
    began = time.monotonic()
    detach(stack, "parked", PARKED)
    until_none_runs(stack)
    show("making the sessions and parking their turns", f"{time.monotonic() - began:.1f} s")
    model.script()


def lateness_ms(model, stack):
    """From the time that each of a few turns is due, by its own record, to its next request."""
    model.script_wait(DUE_AFTER_S)
    detach(stack, "due", DUE, DUE_APART_S)
    until_none_runs(stack)
    model.script()
    offset_s = time.time() - time.monotonic()
    due = sorted(markers.read_parked(stack.home, f"due-{number}").park.until - offset_s for number in range(DUE))
    assert time.monotonic() < due[0], "a turn was due before all were put away"
    return [1000 * (model.arrival(number)[0] - at) for number, at in enumerate(due, 1)]


def start_and_recovery_ms(model, perdure):
    model.script()
    times = timed_ms(first_turn, perdure), recovery_ms(model, perdure)
    perdure.stop()
    return times


def at_rest(model, empty, full):
    """One stack is up at a time, since two would share the pages of their libraries."""
    first_turn(empty)
    baseline = footprint(empty)
    empty_late = lateness_ms(model, empty.stack)
    empty.stop()
    first_turn(full)
    park(model, full.stack)
    compare("In the stack that parked them:", footprint(full), baseline)
    full.stop()
    first_turn(full)
    compare("In a fresh stack:", footprint(full), baseline)
    late = lateness_ms(model, full.stack)
    print()
    show(
        "a turn's due time to its next request, median",
        f"{median(late):.0f} ms",
        f"when empty: {median(empty_late):.0f} ms",
    )
    judge(f"the worst of {DUE} ({max(empty_late):.0f} ms when empty)", max(late), MOST_LATE_MS, " ms", 0)
    waiting = sum(bool(turn.waiting) for turn in survey(full.stack).turns)
    judge_all("turns that the fresh loop has as parked", waiting, PARKED)
    full.stop()


def starts(model, empty, full):
    """The two take turns, so that a change in the machine's load falls on both."""
    runs = [(*start_and_recovery_ms(model, empty), *start_and_recovery_ms(model, full)) for _ in range(RUNS)]
    empty_start, empty_recovery, full_start, full_recovery = map(median, zip(*runs, strict=True))
    for what, full_ms, empty_ms in (
        ("spawn to first finished turn, stack down", full_start, empty_start),
        ("kill of the loop to the repeated request", full_recovery, empty_recovery),
    ):
        show(what, f"{full_ms:.0f} ms", f"when empty: {empty_ms:.0f} ms; medians of {RUNS}")
        judge("that time / the empty home's", full_ms / empty_ms, MOST_TIMES)


def quick_kills(model, stack):
    print(f"\n{OPEN:,} open turns, whose answers the model holds back, and {KILLS} kills, {KILLS_APART_S:g} s apart.")
    stack.cli("up")
    model.script(gap_s=0.01, pieces=1, held=True)
    detach(stack, "open", OPEN)
    model.arrival(OPEN)
    for _ in range(KILLS):
        time.sleep(KILLS_APART_S)
        loop = locks.holder(stack.home.lock("loop"))
        assert loop, "no loop had started by the time of the next kill"
        model.script(gap_s=0.01, pieces=1, held=True)
        killed = time.monotonic()
        os.kill(loop, signal.SIGKILL)
    model.arrival(OPEN)
    model.release()
    until_none_runs(stack)
    resumed, _ = model.arrival(model.requests())  # not number OPEN: a few were on their way from the last loop
    resumes = sum(len(stack.records(f"open-{number}", "resume")) for number in range(OPEN))
    show("resumes that were logged", f"{resumes:,}", f"{KILLS * OPEN:,} if every loop came to every turn")
    judge("last kill of the loop to the last repeated request", resumed - killed, MOST_RESUME_S, " s")
    judge_all("turns that then ended well", int(survey(stack).counts.get("turns_done", 0)), OPEN)


def main() -> None:
    print(f"{PARKED:,} turns, each parked for a week by the `wait` tool, against a home with none.")
    with closing(InstantModel()) as model:
        with closing(Perdure(model.url)) as empty, closing(Perdure(model.url)) as full:
            at_rest(model, empty, full)
            starts(model, empty, full)
        with closing(Perdure(model.url)) as perdure:
            quick_kills(model, perdure.stack)
