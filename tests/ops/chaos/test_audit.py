"""The audit is shown evidence of a sound turn, then the same with one thing wrong."""

from collections import Counter

import pytest
from msgspec.structs import replace

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Usage
from perdure.protocol.store.facts import Fact, Ledger, Receipt
from perdure.protocol.store.process_log import Line
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.evidence import Evidence, GivenUp, Seen, Served
from perdure.supervisor.ops.chaos.recovery import under_fire

from .spoiling import change, swap

PROMPT = script.prompt("c1", 1)
STEER = script.steer(PROMPT)
FACT = Fact("f1", script.fact("e1x1"), "conversation", 0.0)
GAVE_UP = "The transport worker died 5 times in a row on this request."


@pytest.fixture
def evidence():
    """A reply is cut off and reworded; then come a command, a fact, a steer and the last reply."""
    calls = [r.Call("a", "run", script.command("e1x0", 0)), r.Call("b", "remember", FACT.text)]
    turn = [
        r.User(content=PROMPT),
        r.Request(model="m"),
        r.Partial(request=3, text="One two"),
        r.Resume(),
        r.Request(model="m"),
        r.Reply(request=6, text="One three.", calls=calls, usage=Usage(100, 11, 111)),
        r.Dispatch(reply=7, index=0, epoch="first"),
        r.Result(reply=7, index=0, status="ok", text=script.output("e1x0")),
        r.Dispatch(reply=7, index=1),
        r.Result(reply=7, index=1, status="ok", text="Remembered."),
        r.Steer(content=STEER),
        r.Request(model="m"),
        r.Reply(request=13, text="Done.", usage=Usage(200, 12, 212)),
        r.End(outcome="done", stop_reason="end_turn"),
    ]
    log = [r.Start(seq=1, format=1, uid="u", workspace="/w", system="", tools=[])]
    log += [replace(record, seq=seq, time=float(seq), turn=1) for seq, record in enumerate(turn, 2)]
    events = ["begun", "a pending", "b pending", "a in_progress", "a over", "b in_progress", "b over", "ended"]
    shown, told = ["One tw", "One three.", "Done."], [(100, 11), (300, 23)]
    lines = {"e1x0": script.printed("e1x0")[:2]}
    return Evidence(
        served=[
            Served("c1", (1, 1), "same", 3.0, (100, 10)),
            Served("c1", (1, 1), "same", 6.0, (100, 11), finished=True),
            Served("c1", (1, 2), "next", 13.0, (200, 12), (STEER,), finished=True),
        ],
        seen=[Seen("acp buzz", "s", 1, PROMPT, shown, events, told, steers=[STEER], ending="end_turn", printed=lines)],
        logs={"s": log},
        effects=Counter(e1x0=1),
        facts=Ledger((FACT,), (Receipt("k", "f1", "stored"),)),
    )


def said(text, time=5.0, worker="supervisor"):
    return Line(time, worker, 1, "error", text)


def ended(outcome):
    return Line(15.0, "loop", 1, "info", outcome, "s", 1, None, "turn_ended", {"outcome": outcome})


FLAWS = {
    "a lost steer": ("P1", lambda e: swap(e, 12, r.Notice(text=""))),
    "a lost prompt": ("P1", lambda e: e.seen.append(Seen("run", "s", 2, "Task [c1.2]", ending="end_turn"))),
    "a doubled message": ("P1", lambda e: swap(e, 5, r.Steer(content=STEER))),
    "a steer that the model never read": ("P1", lambda e: setattr(e.served[2], "steers", ())),
    "an answer that nobody gave": ("P1", lambda e: swap(e, 5, r.Answer(reply=0, index=0, question=1, verdict="allow"))),
    "a check that was dropped": ("P1", lambda e: setattr(e.seen[0], "check", "make test")),
    "a turn with no ending": ("P2", lambda e: e.logs["s"].pop()),
    "a turn with two endings": ("P2", lambda e: e.logs["s"].append(replace(e.logs["s"][-1], seq=16))),
    "a crash loop with one resume": ("P2", lambda e: change(e, 15, problem=Problem("crash_loop", "It died."))),
    "a cancel that was ignored": ("P2", lambda e: setattr(e.seen[0], "cancelled", 9.0)),
    "a doubled effect": ("P3", lambda e: e.effects.update(["e1x0"])),
    "an effect of a reply that was never logged": ("P3", lambda e: e.effects.update(["e0x0"])),
    "a result with no effect": ("P3", lambda e: e.effects.clear()),
    "the result of another call": ("P3", lambda e: change(e, 9, text=script.output("e7x0"))),
    "a denied call that ran": ("P3", lambda e: change(e, 9, status="denied")),
    "an unknown outcome on a machine that lived": ("P3", lambda e: change(e, 9, status="unknown")),
    "wrong usage in the log": ("P4", lambda e: setattr(e.served[2], "usage", (200, 13))),
    "a wrong total": ("P4", lambda e: change(e, 14, usage=Usage(200, 12, 213))),
    "wrong usage told to a client": ("P4", lambda e: e.seen[0].usage.append((400, 33))),
    "a request that was never logged": ("P4", lambda e: e.served.append(Served("c1", None, "x", 1.0, refused=True))),
    "a cut request counted as nothing": (
        "P4",
        lambda e: swap(e, 5, r.Miss(request=3, problem=Problem("x", "x"), remedy="retry", reached="refused")),
    ),
    "shown text that was not kept": ("P5", lambda e: change(e, 4, text="One")),
    "a message shown twice": ("P5", lambda e: e.seen[0].messages.append("Done.")),
    "a reply that was not shown": ("P6", lambda e: e.seen[0].messages.pop()),
    "a repeated event": ("P6", lambda e: e.seen[0].events.insert(4, "a over")),
    "a lost event": ("P6", lambda e: e.seen[0].events.remove("a over")),
    "a question put twice": ("P6", lambda e: e.seen[0].verdicts.extend([(8, "allow")] * 2)),
    "a line of output shown twice": ("P6", lambda e: e.seen[0].printed["e1x0"].append("e1x0:1")),
    "output out of order": ("P6", lambda e: e.seen[0].printed["e1x0"].reverse()),
    "a line of output that was skipped": ("P6", lambda e: e.seen[0].printed["e1x0"].pop(0)),
    "a wrong ending": ("P6", lambda e: setattr(e.seen[0], "ending", "cancelled")),
    "a request given up for no reason": ("P6", lambda e: e.given_up.append(GivenUp(GAVE_UP, 2.0, 9.0))),
    "a retry with other bytes": ("P7", lambda e: setattr(e.served[1], "digest", "other")),
    "a lost fact": ("memory", lambda e: setattr(e, "facts", Ledger())),
    "a doubled fact": ("memory", lambda e: setattr(e, "facts", Ledger((FACT, replace(FACT, id="f2"))))),
    "a fact that only its twin kept out": (
        "memory",
        lambda e: setattr(e, "facts", Ledger((FACT,), (Receipt("k2", "f1", "duplicate"),))),
    ),
    "a fault in a log": ("log", lambda e: e.faults.append("0.jsonl, offset 9: bad checksum")),
    "an ending that is told wrongly": ("story", lambda e: e.process_log.append(ended("failed"))),
    "an ending that is told twice": ("story", lambda e: e.process_log.extend([ended("done")] * 2)),
    "a prompt in a trace": ("story", lambda e: e.traces.append(PROMPT.encode())),
    "a traceback": ("crash", lambda e: e.process_log.append(said("Traceback (most recent call last):", worker="vm"))),
    "a worker that died by itself": ("crash", lambda e: e.process_log.append(said("vm (pid 4) died: SIGABRT; again"))),
    "a process that is left": ("leftover", lambda e: e.leftovers.append("pid 4")),
}


def test_a_turn_that_kept_every_promise_passes(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_a_breach_of_its_own_promise(evidence, flaw):
    promise, spoil = FLAWS[flaw]
    spoil(evidence)
    assert promise in {breach.partition(":")[0] for breach in audit(evidence)}


def test_a_traceback_is_quoted_with_its_place_and_its_exception(evidence):
    lines = ["Traceback (most recent call last):", '  File "a.py", line 3', "KeyError: 1", "Started the proxy."]
    evidence.process_log = [said(text, worker="vm") for text in lines]
    evidence.process_log.insert(2, said("loop is ready"))
    (breach,) = audit(evidence)
    assert breach.endswith(repr("\n".join(lines[:3])))


def test_an_unknown_outcome_is_right_only_on_the_machine_that_was_struck(evidence):
    change(evidence, 9, status="unknown")
    evidence.struck_epochs = {"second"}
    assert audit(evidence)
    evidence.struck_epochs = {"first"}
    assert audit(evidence) == []


def test_a_request_is_rightly_given_up_only_after_as_many_deaths_as_it_claims(evidence):
    evidence.given_up.append(GivenUp(GAVE_UP, 2.0, 9.0))
    death = "transport (pid 4) died: SIGKILL; starting it again now"
    evidence.process_log = [said(death, 1.0), said(death.replace("transport", "vm")), *[said(death)] * 4]
    assert audit(evidence)
    evidence.process_log.append(said(death))
    assert audit(evidence) == []


@pytest.mark.parametrize(
    ("resumes", "outcome", "breaches"),
    [(5, "failed", 1), (6, "failed", 0), (6, "cancelled", 0), (5, "done", 0), (6, "done", 1)],
)
def test_a_turn_is_given_up_after_more_than_five_resumes_in_a_row(evidence, resumes, outcome, breaches):
    end = r.End(outcome=outcome, problem=Problem("crash_loop", "It died.") if outcome == "failed" else None)
    turn = [r.User(content=script.prompt("c1", 2)), *[r.Resume()] * resumes, end]
    evidence.logs["s"] += [replace(record, seq=seq, turn=2) for seq, record in enumerate(turn, 16)]
    assert len(audit(evidence)) == breaches


@pytest.mark.parametrize("innocent", [r.Resume(group=2), r.Park(awaits="key", since=0.0)])
def test_a_resume_in_a_group_or_before_a_park_does_not_count_towards_giving_up(evidence, innocent):
    end = r.End(outcome="failed", problem=Problem("crash_loop", "It died."))
    turn = [r.User(content=script.prompt("c1", 2)), *[r.Resume()] * 5, innocent, end]
    if isinstance(innocent, r.Park):
        turn.insert(-1, r.Resume())
    evidence.logs["s"] += [replace(record, seq=seq, turn=2) for seq, record in enumerate(turn, 16)]
    assert audit(evidence) == ["P2: turn 2 of s failed: It died."]


def test_a_recovery_is_timed_from_the_kill_that_cut_the_request(evidence):
    assert under_fire([1.0, 5.5, 12.0], evidence.served) == [0.5]
    assert under_fire([1.0, 12.0], evidence.served) == []
