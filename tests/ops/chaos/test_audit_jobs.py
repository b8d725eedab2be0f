"""The audit is shown evidence of sound jobs, then the same with one thing wrong."""

import json
from collections import Counter

import pytest
from msgspec.structs import replace

from perdure.protocol.messages.jobs import Job
from perdure.protocol.session import records as r
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.evidence import Evidence
from perdure.workers.loop.decide.jobs import listed

from .spoiling import DONE, NOTHING, change, is_found, log_of, swap

LINES, CODE = script.printed("e1x0"), script.exit_code("e1x0")
FIRST = Job(1, "s", script.command("e1x0", 1), 4.0, "ended", exit_code=CODE, ending=f"exit code {CODE}")
SECOND = Job(2, "s", script.command("e1x1", 1), 6.0, "stopped")
PARK = r.Park(awaits="job", since=12.0, job=1)
CALLS = [
    ("run", {"command": FIRST.command, "background": True}),
    ("run", {"command": SECOND.command, "background": True}),
    ("job", {"number": 1}),
    ("job", {"number": 2, "stop": True}),
    ("wait", {"job": 1}),
    ("job", {}),
]


def result(index, *lines, **facts):
    return r.Result(reply=3, index=index, status="ok", text="\n".join(lines), facts=facts)


def ended(*lines, exit_code=CODE):
    return result(4, "Job 1 has ended.", *lines, job=1, exit_code=exit_code)


@pytest.fixture
def evidence():
    """Two jobs start. One is looked at and waited for, the other is stopped, and both are listed."""
    turn = {
        2: r.User(content=script.prompt("c1", 1)),
        3: r.Reply(calls=[r.Call("id", name, json.dumps(arguments)) for name, arguments in CALLS]),
        4: r.Dispatch(reply=3, index=0, epoch="first"),
        5: result(0, "Started job 1.", job=1),
        6: r.Dispatch(reply=3, index=1, epoch="first"),
        7: result(1, "Started job 2.", job=2),
        8: r.Dispatch(reply=3, index=2),
        9: result(2, "Job 1 is running.", *LINES[:2], job=1),
        10: r.Dispatch(reply=3, index=3),
        11: result(3, "Job 2 was stopped.", "[no output]", job=2),
        12: r.Dispatch(reply=3, index=4),
        13: PARK,
        14: r.Wake(),
        15: NOTHING,
        16: NOTHING,
        17: ended(*LINES[2:]),
        18: r.Dispatch(reply=3, index=5),
        19: result(5, listed([FIRST, SECOND]).text),
        20: DONE,
    }
    return Evidence(logs={"s": log_of(turn)}, effects=Counter(e1x0=1, e1x1=1), jobs={"s": [FIRST, SECOND]})


def in_the_end(*jobs):
    return lambda evidence: evidence.jobs.update(s=list(jobs))


def wake_twice(evidence):
    swap(evidence, 15, PARK)
    swap(evidence, 16, r.Wake())


def wake_early(evidence):
    swap(evidence, 17, result(4, "Job 1 is running.", "[no output since you last looked]", job=1))


def lose(evidence):
    swap(evidence, 17, result(4, "Job 1 was lost: its machine died.", LINES[2], job=1))


FLAWS = {
    "a command that started twice": ("P3", "ran 2 times", lambda e: e.effects.update(["e1x0"])),
    "a job that never ran": ("job", "never ran", lambda e: e.effects.pop("e1x0")),
    "a number given twice": ("job", "another job has", lambda e: change(e, 7, facts={"job": 1})),
    "a job with two numbers": ("job", "as [1, 3]", in_the_end(FIRST, SECOND, replace(FIRST, number=3))),
    "a job that was forgotten": ("job", "as []", in_the_end(FIRST)),
    "a list with a wrong number": (
        "job",
        "lists command e1x1 as job 1",
        lambda e: change(e, 19, text=listed([replace(SECOND, number=1)]).text),
    ),
    "a job that cannot be found": ("job", "no job 1", lambda e: change(e, 9, text="There is no job 1.")),
    "the state of another job": ("job", "was told 'Job 2", lambda e: change(e, 9, text="Job 2 is running.")),
    "another exit code": ("job", "not its own", lambda e: swap(e, 17, ended(*LINES[2:], exit_code=9))),
    "a line given twice": ("job", "the output of", lambda e: swap(e, 17, ended(*LINES[1:]))),
    "an end without the last line": ("job", "the output of", lambda e: swap(e, 17, ended(*LINES[2:-1]))),
    "a job lost on a machine that lived": ("job", "machine survived", lose),
    "a job lost unseen": ("job", "machine survived", in_the_end(replace(FIRST, state="lost"), SECOND)),
    "a stop that nobody asked for": ("job", "nobody asked", in_the_end(replace(FIRST, state="stopped"), SECOND)),
    "a stop that was ignored": ("job", "did not stop", lambda e: change(e, 11, text="Job 2 is running.")),
    "a wait that woke twice": ("job", "woke 2 times", wake_twice),
    "a wait that ended before its job": ("P9", "while its job ran", wake_early),
    "a result for a turn that is still parked": ("P9", "cannot end it", lambda e: swap(e, 14, NOTHING)),
}


def test_jobs_that_kept_every_promise_pass(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_a_breach_of_its_own_promise(evidence, flaw):
    promise, words, spoil = FLAWS[flaw]
    spoil(evidence)
    assert is_found(evidence, promise, words)


def test_a_job_is_rightly_lost_only_with_the_machine_that_was_struck(evidence):
    lose(evidence)
    evidence.struck_epochs = {"second"}
    assert audit(evidence)
    evidence.struck_epochs = {"first"}
    assert audit(evidence) == []


def test_the_end_of_a_routines_run_may_stop_its_job_and_nothing_earlier_may(evidence):
    change(evidence, 2, origin=r.Origin("tick", "schedule", 1.0))
    in_the_end(replace(FIRST, state="stopped"), SECOND)(evidence)
    assert audit(evidence) == []
    change(evidence, 9, text="Job 1 was stopped.")
    assert is_found(evidence, "job", "nobody asked")


def test_a_wait_for_a_job_may_end_before_it_for_a_steer_or_at_its_own_time(evidence):
    wake_early(evidence)
    swap(evidence, 14, r.Steer(content="Hurry."))
    assert audit(evidence) == []
    swap(evidence, 14, r.Wake())
    calls = evidence.logs["s"][2].calls
    calls[4] = r.Call("id", "wait", '{"job": 1, "seconds": 2}')
    assert audit(evidence) == []
    calls[4] = r.Call("id", "wait", '{"job": 1, "seconds": 3}')
    assert audit(evidence)
