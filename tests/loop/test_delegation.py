"""`plan`, `task` and `delegate`."""

import pytest

from perdure.protocol.messages import loop as m
from perdure.protocol.session import records as r
from perdure.protocol.store.reader import session_ids
from perdure.protocol.store.verify import verify
from tests.rig import Talk, calls, says, text_of, wait_for


def delegating(model, command, usage=(10, 5, 15)):
    def respond(request):
        last = request["messages"][-1]
        is_child = "delegate" not in [tool["function"]["name"] for tool in request["tools"]]
        if last["role"] == "tool":
            return says(f"{'child' if is_child else 'parent'} saw {text_of(last)}")
        return calls("run", {"command": command}, usage=usage) if is_child else calls("delegate", {"task": "do it"})

    model.respond = respond


def child_of(talk):
    return talk.records(r.Result)[0].facts["session"]


def test_a_plan_is_kept_across_turns_and_restarts(talk):
    talk.model.script(calls("plan", {"tasks": ["write", "test"]}), says("ok"))
    talk.turn()
    talk.stack.kill("loop")
    talk.model.script(calls("task", {"number": "2", "status": "completed"}), says("ok"))
    talk.turn()
    assert talk.records(r.Result)[0].plan == [r.Task("write"), r.Task("test", "completed")]


@pytest.mark.parametrize("victim", ["loop", "all"])
def test_a_delegated_task_is_done_once_and_paid_for_once_through_a_kill(talk, victim):
    ran, go = (talk.stack.workspace / f"{name}-{victim}" for name in ("ran", "go"))
    delegating(talk.model, f"echo once >> {ran}; until [ -e {go} ]; do sleep 0.01; done; echo 42")
    before = len(session_ids(talk.stack.home))
    talk.start()
    wait_for(ran.exists)
    talk.stack.kill(victim)
    go.touch()
    ended = talk.finish()
    assert ended.text.startswith("parent saw child saw 42") and "Calls it made: run 1." in ended.text
    assert (ran.read_text(), ended.usage.total_tokens, len(session_ids(talk.stack.home))) == ("once\n", 60, before + 1)
    assert not verify(talk.stack.home, child_of(talk))


def test_a_child_asks_through_its_parent(talk):
    delegating(talk.model, "echo allowed")
    talk.start(approval="ask")
    for count in (1, 2):
        question = talk.until(lambda: talk.records(r.Question)[count - 1 :])[0]  # noqa: B023
        talk.stack.kill("loop")
        talk.ask(m.Decide(talk.session, question.seq, "allow"))
    assert "allowed" in talk.finish().text
    assert [question.about.name for question in talk.records(r.Question)] == ["delegate", "run"]


def test_a_child_is_cancelled_with_its_parent(talk):
    delegating(talk.model, "touch sleeping; sleep 600")
    talk.start()
    wait_for((talk.stack.workspace / "sleeping").exists)
    talk.cancel()
    assert talk.finish().usage.total_tokens == 30
    assert talk.stack.state(child_of(talk)).turn.end.outcome == "cancelled"


def test_a_child_spends_from_its_parents_budget(stack, model):
    stack.set(limits_session_tokens=10_000)
    delegating(model, "true", usage=(9_900, 5, 9_905))
    talk = Talk(stack)
    assert talk.turn().end.problem.type == stack.state(child_of(talk)).turn.end.problem.type == "budget_exceeded"
    assert len(model.requests) == 2
