"""`plan`, `task` and `delegate`."""

import os
from dataclasses import replace

import pytest

from perdure.protocol.client import Perdure
from perdure.protocol.messages import loop as m
from perdure.protocol.session import records as r
from perdure.protocol.store.reader import session_ids
from perdure.protocol.store.verify import verify
from tests.rig import Answer, Talk, calls, says, text_of, wait_for
from tests.rig.acting import results_of, sh, until_there_is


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


def with_helpers(model, count, work):
    """The parent delegates the tasks "0", "1" and so on in one reply. `work(task)` is a helper's first answer."""

    def respond(request):
        task, is_later = text_of(request["messages"][1]), request["messages"][-1]["role"] == "tool"
        if task != "go":
            return says(f"answer {task}") if is_later else work(task)
        return says("done") if is_later else Answer(calls=[("c", "delegate", {"task": str(n)}) for n in range(count)])

    model.respond = respond


def test_helpers_work_side_by_side_up_to_the_limit_and_answer_in_order_once_through_a_kill(stack, model):
    stack.set(limits_parallel=3)
    with_helpers(model, 4, lambda task: calls(*sh(f"echo {task} >> ran; {until_there_is(f'go{task}')}")))
    (ran := stack.workspace / "ran").touch()
    turn = stack.start("go")
    wait_for(lambda: len(ran.read_text().split()) == 3 and stack.state().parked)
    assert len(stack.records(kind="dispatch")) == 3
    stack.kill("all")
    for done, task in enumerate("2310", 1):
        (stack.workspace / f"go{task}").touch()
        wait_for(lambda done=done: len(stack.records(kind="result")) == done)
    assert stack.result(turn)["usage"]["total_tokens"] == 10 * 15 and sorted(ran.read_text().split()) == list("0123")
    answers = [f"answer {n}" for n in range(4)]
    assert [text[:8] for text in results_of(model.requests[-1])] == answers
    assert [one["content"][:8] for one in stack.json("sessions", "show", "a")["messages"][2:6]] == answers
    stack.cli("sessions", "delete", "a")
    assert stack.json("sessions", "list") == []


def test_the_questions_of_several_helpers_are_put_one_at_a_time(stack, model):
    stack.set(tools_approval="auto")
    with_helpers(model, 3, lambda task: calls(*sh(f"touch {task}")))
    with Perdure(environ=stack.env) as perdure:
        session = perdure.session("a", workspace=stack.workspace)
        session.run("go", on_question=lambda question: "touch 1" not in question.about.arguments)
    asked = [record["kind"] for record in stack.records() if record["kind"] in ("question", "answer")]
    assert asked == ["question", "answer"] * 3 and sorted(os.listdir(stack.workspace)) == ["0", "2"]


def test_helpers_spend_one_budget_between_them(stack, model):
    stack.set(limits_session_tokens=30_000, model_max_output_tokens=5000)
    dear = calls("plan", {"tasks": []}, usage=(1500, 5000, 6500))
    helpers = Answer(calls=[("c", "delegate", {"task": "spend"})] * 4)

    def respond(request):
        most = request.get("max_tokens") or request["max_completion_tokens"]
        return replace(dear, usage=(1500, most, 1500 + most)) if len(model.requests) > 1 else helpers

    model.respond = respond
    ended = stack.run("go", code=1)
    assert ended["error"]["type"] == "budget_exceeded" and 25_000 < ended["usage"]["total_tokens"] < 31_000
