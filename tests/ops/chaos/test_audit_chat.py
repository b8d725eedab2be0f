"""The audit is shown evidence of a sound chat, then the same with one thing wrong."""

import json

import pytest
from msgspec.structs import replace

from perdure.protocol.channels import records as cr
from perdure.protocol.channels.state import Outgoing
from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.audit_chat import LABEL, repeats
from perdure.supervisor.ops.chaos.evidence import Arrival, Chat, Evidence, Given

from .spoiling import DONE, NOTHING, change, is_found, log_of, swap

ADDRESS = "chat:-1000"
FIRST, JOINING, QUEUED, RENEWING = "Task [t1.1]", "Task [t1.2]", "Task [t1.3]", "Task [t2.1]"
INTRUSION = "Task [t0.0]"
CALL = r.Call("a", "run", json.dumps({"command": "echo e1x0"}))
WAIT = r.Call("b", "wait", json.dumps({"seconds": 8}))
ASKS = "The agent asks for permission. A rule says so.\n\nrun echo e1x0"
HEADING = "Routine hook is done after 2s: 0 tokens, cost $0.0000."
TEXTS = {
    "question": f"{ASKS}\n\nIt is open until 12:00:00.\nPress a button, or send /allow 1f2e or /deny 1f2e REASON",
    "outcome": f"{ASKS}\n\nDenied by Ada.",
    "reply": "Denied by Ada: run echo e1x0",
    "wait": "[t1.1.1] kelp.\n\nWaiting since 12:00:08 until 12:00:16, as the model asked.",
    "answer": "[t1.2.1] otter.",
    "repeat": f"{LABEL}[t1.2.1] otter.",
    "report": f"{HEADING}\n1 file changed: effects\nperdure sessions diff hook-1 --turn 1\n\n[r0.1.1] amber",
    "second part": "birch cedar",
    "last part": "delta.",
    "next answer": "[t1.3.1] marsh.",
    "renewal": "Your next message begins a new session. The last one was s.",
    "answer in doubt": f"{LABEL}[t2.1.1] north.",  # whose first try never arrived
}


def prompt(content, **fields):
    return r.User(content=content, reply_to=ADDRESS, unattended=True, **fields)


@pytest.fixture
def evidence():
    """A command is denied, a message ends a wait and another is queued; then comes `/new`. A run reports meanwhile."""
    first = {
        2: prompt(FIRST),
        3: r.Reply(text="[t1.1.1] kelp.", calls=[CALL, WAIT]),
        4: r.Question(reply=3, index=0, about=CALL, reason="A rule says so.", expires=99.0),
        5: r.Answer(reply=3, index=0, question=4, verdict="deny"),
        6: r.Result(reply=3, index=0, status="denied", text="Denied."),
        7: r.Dispatch(reply=3, index=1),
        8: r.Park(awaits="time", since=7.0, until=15.0),
        9: r.Steer(content=JOINING, reply_to=ADDRESS),
        10: r.Result(reply=3, index=1, status="ok", text="A message arrived."),
        11: r.Queued(prompt=prompt(QUEUED)),
        12: r.Reply(text="[t1.2.1] otter."),
        13: DONE,
    }
    second = {14: prompt(QUEUED, queued=11), 15: r.Reply(text="[t1.3.1] marsh."), 16: DONE}
    run = r.User(content="Task [r0.1]", notify=["chat"], origin=r.Origin("hook", "webhook", 2.0))
    logs = {
        "s": log_of(first, second),
        "new": log_of({2: prompt(RENEWING), 3: r.Reply(text="[t2.1.1] north."), 4: DONE}),
        "hook-1": log_of({2: run, 3: r.Reply(text="[r0.1.1] amber birch cedar delta."), 4: DONE}),
    }
    arrivals = [Arrival(id, text, {}) for id, text in enumerate(TEXTS.values())]
    arrivals[1] = Arrival(0, TEXTS["outcome"], {}, replaces=TEXTS["question"])
    prompts = [FIRST, JOINING, QUEUED, RENEWING]
    return Evidence(logs=logs, chat=Chat(prompts, [INTRUSION], 1, {"e1x0": Given("deny", "command")}, arrivals))


def place_of(name):
    return list(TEXTS).index(name)


def lose(name):
    return lambda evidence: evidence.chat.arrivals.pop(place_of(name))


def add(text, after="answer in doubt"):
    return lambda evidence: evidence.chat.arrivals.insert(place_of(after) + 1, Arrival(99, text, {}))


def alter(name, **fields):
    def spoil(evidence):
        arrivals = evidence.chat.arrivals
        arrivals[place_of(name)] = arrivals[place_of(name)]._replace(**fields)

    return spoil


def reword(name, old, new):
    return alter(name, text=TEXTS[name].replace(old, new))


def move(name, before):
    return lambda evidence: evidence.chat.arrivals.insert(place_of(before), lose(name)(evidence))


def overtake(evidence):
    change(evidence, 9, content=QUEUED)
    change(evidence, 14, content=JOINING)


def renew_with(content):
    def spoil(evidence):
        evidence.logs["new"][1] = replace(evidence.logs["new"][1], content=content)

    return spoil


UNHEARD = {
    "a lost message": ("'Task [t1.4]' began or joined 0", lambda e: e.chat.prompts.append("Task [t1.4]")),
    "a message that stayed in the queue": ("'Task [t1.3]' began or joined 0", lambda e: swap(e, 14, NOTHING)),
    "a message that joined a turn and began one": ("began or joined 2", lambda e: change(e, 14, content=JOINING)),
    "a message that began turns in two sessions": ("began or joined 2", renew_with(QUEUED)),
    "a message that passed an earlier one": ("not taken in the order", overtake),
    "a stranger who was heard": ("a stranger wrote", renew_with(INTRUSION)),
    "a message that nobody wrote": ("nobody wrote", lambda e: e.chat.prompts.pop()),
    "a `/new` that was ignored": ("s went on after `/new`", lambda e: change(e, 14, content=RENEWING)),
    "a session that was forgotten": ("with no `/new` between", renew_with("Task [t1.4]")),
}
UNTOLD = {
    "a lost answer": ("answer of turn 2 of s did not arrive", lose("next answer")),
    "a lost question": ("question at record 4 of s did not arrive", lose("question")),
    "a lost outcome": ("outcome of question 4 of s did not arrive", lose("outcome")),
    "a command with no reply": ("outcome of question 4 of s did not arrive", lose("reply")),
    "a `/new` with no reply": ("reply to `/new` did not arrive", lose("renewal")),
    "a lost part": ("report of hook-1 did not arrive whole", lose("second part")),
    "parts out of order": ("report of hook-1 did not arrive whole", move("last part", before="second part")),
    "a part repeated without the label": ("report of hook-1 did not", add("birch cedar", after="second part")),
    "an answer that was cut": ("did not arrive whole", reword("next answer", " marsh.", "")),
    "a question about another call": ("question at record 4", reword("question", "e1x0", "e2x0")),
    "a wrong outcome": ("outcome of question 4", reword("outcome", "Denied", "Allowed")),
    "a report with wrong usage": ("report of hook-1", reword("report", "0 tokens", "5 tokens")),
    "a repeat without the label": ("again without the label", reword("repeat", LABEL, "")),
    "a notice repeated without the label": ("again without the label", add(TEXTS["wait"], after="wait")),
    "a repeat after later messages": ("the label: '[t1.2.1] otter.'", add(TEXTS["repeat"])),
    "answers out of order": ("turn 2 of s arrived before an earlier", move("next answer", before="answer")),
    "an outcome before its question": ("question 4 of s arrived before", move("outcome", before="question")),
    "an answer of no turn": ("do not bear out", add("[t1.4.1] inlet.")),
    "a notice of no wait": ("do not bear out", add("Waiting for the model since 12:00:00: Busy.")),
    "an edit of another message": ("took the place of another", alter("outcome", replaces=TEXTS["answer"])),
    "a mark that is left": ("mark session.s.16 is left", lambda e: e.chat.marks.append("session.s.16")),
    "a backlog": (
        "1 messages that were not sent",
        lambda e: e.chat.state.outgoing.update(k=Outgoing(cr.Posted(key="k", chat="", parts=[]))),
    ),
    "a message that was given up": ("1 messages that were given up", lambda e: setattr(e.chat.state, "dropped", 1)),
    "a question that stays open": ("1 open questions", lambda e: e.chat.state.open.update(k=None)),
    "a message that was only heard": (
        "not carried out",
        lambda e: setattr(e.chat.state, "unhandled", cr.Heard(key="k", chat="", action=cr.Say())),
    ),
    "the token in a log": ("token is in perdure.jsonl", lambda e: e.chat.token_in.append("perdure.jsonl")),
}


def test_a_chat_that_kept_every_promise_passes(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", UNHEARD)
def test_each_flaw_in_what_was_heard_is_a_breach(evidence, flaw):
    words, spoil = UNHEARD[flaw]
    spoil(evidence)
    assert is_found(evidence, "P8", words)


@pytest.mark.parametrize("flaw", UNTOLD)
def test_each_flaw_in_what_arrived_is_a_breach(evidence, flaw):
    words, spoil = UNTOLD[flaw]
    spoil(evidence)
    assert is_found(evidence, "P10", words)


def test_an_answer_other_than_the_one_that_the_person_gave_is_a_breach(evidence):
    change(evidence, 5, verdict="allow")
    assert is_found(evidence, "P1", "was answered with deny, and the log has allow")


def test_a_part_may_arrive_any_number_of_times_with_the_label(evidence):
    for _ in range(2):
        add(LABEL + TEXTS["second part"], after="second part")(evidence)
    assert audit(evidence) == []
    assert len(repeats(evidence.chat.arrivals)) == 3


def test_the_messages_of_two_sessions_may_arrive_in_any_order(evidence):
    move("answer in doubt", before="question")(evidence)
    assert audit(evidence) == []


def test_a_turn_that_failed_must_say_so_in_place_of_its_answer(evidence):
    change(evidence, 16, outcome="failed", problem=Problem("crash_loop", "It died."))
    assert is_found(evidence, "P10", "answer of turn 2 of s did not arrive")
    alter("next answer", text="The turn failed. It died.")(evidence)
    assert audit(evidence) == ["P2: turn 2 of s failed: It died."]


@pytest.mark.parametrize(("follower", "breaches"), [(r.Queued(prompt=prompt("Task [t2.2]")), 0), (NOTHING, 1)])
def test_a_wait_for_the_model_may_end_early_for_a_message_from_the_chat(follower, breaches):
    miss = r.Miss(request=0, problem=Problem("busy", "Busy."), remedy="wait", reached="refused", retry_at=60.0)
    park = r.Park(awaits="model", since=3.0, until=60.0)
    turn = {2: r.User(content=script.prompt("t2", 1)), 3: miss, 4: park, 5: r.Wake(early=True), 6: follower, 7: DONE}
    assert len(audit(Evidence(logs={"s": log_of(turn)}))) == breaches
