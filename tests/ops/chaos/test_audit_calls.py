"""The audit is shown evidence of a reply whose calls overlap, then the same with one thing wrong."""

import json

import pytest

from perdure.protocol.session import records as r
from perdure.protocol.session.usage import Totals, Usage
from perdure.supervisor.ops.chaos import script
from perdure.supervisor.ops.chaos.audit import audit
from perdure.supervisor.ops.chaos.evidence import Evidence, Served

from .spoiling import DONE, NOTHING, change, is_found, log_of, swap

TASK = script.prompt("c1-0-0", 1)
CALLS = [r.Call("a", "delegate", json.dumps({"task": TASK})), r.Call("b", "read_file", '{"path": "page1"}')]
REPLY, ANSWER, PAGE = "[c1.1.1] Two at once.", "[c1-0-0.1.1] Done.", script.PAGES["page1"]


def sent(*results):
    """The ledger's view of a request with these results, each the id of a call and a text."""
    calls = [{"id": call.id, "function": {"arguments": call.arguments}} for call in CALLS]
    tools = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results]
    return script.last_results([{"role": "assistant", "content": REPLY, "tool_calls": calls}, *tools])


def spent(times):
    return Totals(input_tokens=50 * times, output_tokens=5 * times, total_tokens=55 * times)


@pytest.fixture
def evidence():
    """The second call has its result first."""
    parent = {
        2: r.User(content=script.prompt("c1", 1)),
        3: r.Reply(text=REPLY, calls=CALLS),
        4: r.Dispatch(reply=3, index=0),
        5: r.Dispatch(reply=3, index=1, epoch="first"),
        6: r.Result(reply=3, index=1, status="ok", text=PAGE),
        7: r.Result(reply=3, index=0, status="ok", text=ANSWER, spent=spent(1)),
        8: NOTHING,
        9: r.Request(model="m"),
        10: r.Reply(request=9, text="Done.", usage=Usage(100, 10, 110)),
        11: DONE,
    }
    child = {
        2: r.User(content=TASK),
        3: r.Request(model="m"),
        4: r.Reply(request=3, text=ANSWER, usage=Usage(50, 5, 55)),
        5: DONE,
    }
    return Evidence(
        served=[
            Served("c1-0-0", (1, 1), "child", 5.0, (50, 5)),
            Served("c1", (1, 2), "parent", 9.0, (100, 10), results=sent(("a", ANSWER), ("b", PAGE))),
        ],
        logs={"s": log_of(parent), "child": log_of(child, parent=r.Parent("s", "u"))},
    )


def sending(*results):
    return lambda evidence: setattr(evidence.served[1], "results", sent(*results))


FLAWS = {
    "a doubled result": ("P3", "has 2 results", lambda e: swap(e, 8, e.logs["s"][5])),
    "a lost result": ("P3", "has 0 results", lambda e: swap(e, 6, NOTHING)),
    "the text of another file": ("P3", "not its own", lambda e: change(e, 6, text=script.PAGES["page2"])),
    "the answer of another child": ("P3", "not its own", lambda e: change(e, 7, text="[c1-0-2.1.1] Done.")),
    "a read lost on a machine that lived": ("P3", "not its own", lambda e: change(e, 6, status="unknown")),
    "a command beside another call": (
        "P3",
        "under way",
        lambda e: change(e, 3, calls=[CALLS[0], r.Call("b", "run", "{}")]),
    ),
    "results in the order of their ending": ("P3", "sent the results", sending(("b", PAGE), ("a", ANSWER))),
    "results under each other's ids": ("P3", "sent the results", sending(("b", ANSWER), ("a", PAGE))),
    "a result that was not sent": ("P3", "sent the results", sending(("a", ANSWER))),
    "a child that was counted twice": ("P4", "its children's", lambda e: change(e, 7, spent=spent(2))),
    "a child that was not counted": ("P4", "its children's", lambda e: change(e, 7, spent=None)),
}


def test_calls_that_overlap_and_keep_every_promise_pass(evidence):
    assert audit(evidence) == []


@pytest.mark.parametrize("flaw", FLAWS)
def test_each_flaw_is_a_breach_of_its_own_promise(evidence, flaw):
    promise, words, spoil = FLAWS[flaw]
    spoil(evidence)
    assert is_found(evidence, promise, words)


def test_a_read_may_be_lost_with_a_machine_that_was_struck(evidence):
    change(evidence, 6, status="unknown")
    evidence.struck_epochs = {"first"}
    assert audit(evidence) == []
