"""The `schedule` tool, with which a model asks for a routine."""

import subprocess

import pytest

from tests.rig import calls, says, wait_for
from tests.rig.clock import settable_clock
from tests.transport.http.web import Web

TOMORROW = {"prompt": "Look at the build again.", "at": "in 1d"}


def test_it_needs_a_person_in_every_mode_and_then_prompts_the_same_session(routines, stack, model):
    set_clock = settable_clock(stack)
    stack.configure('[tools]\nallow = ["schedule"]')
    model.script(calls("schedule", TOMORROW), says("I will."), says("It is green now."))
    stack.cli("run", "--detach", "--yes", "-s", "a", "Look at this again tomorrow.")
    question = wait_for(lambda: stack.state().turn.open_question)
    assert question.needs_person and question.rules == [] and "once, on " in question.reason
    assert routines.list() == []
    stack.cli("answer", "a", "always")
    stack.kill("loop")
    wait_for(lambda: stack.state().turn.end)
    (info,) = routines.list()
    assert not info.routine.allow_all and not stack.state().standing
    set_clock(86400 + 60)
    (run,) = routines.settled(info.name)
    assert (run.session, run.turn, run.outcome) == ("a", 2, "done")
    assert model.last_text().startswith("Look at the build again.") and info.name in str(model.requests[-1])


def test_with_nobody_to_ask_no_routine_is_made(routines, stack, model):
    model.script(calls("schedule", TOMORROW), says("ok"))
    stack.run("Tomorrow.", "--yes")
    assert stack.records(kind="result")[0]["status"] == "denied" and routines.list() == []


def test_a_run_cannot_make_routines_and_its_helper_is_not_offered_the_tool(routines, stack, model):
    model.script(calls("schedule", TOMORROW), calls("delegate", {"task": "Schedule it."}, id="2"), says("ok"))
    routines.add(allow_all=True)
    assert routines.run_now().outcome == "done" and "cannot make routines" in model.last_text(1)
    assert "schedule" not in [tool["function"]["name"] for tool in model.requests[2]["tools"]]
    assert len(routines.list()) == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "exactly one of"),
        ({"at": "2020-01-01 00:00"}, "has passed"),
        ({"at": "next week"}, "'in 2h'"),
        ({"every": "5s"}, "60 s or more"),
        ({"cron": "@daily", "tz": "Mars"}, "not a time zone"),
    ],
)
def test_a_call_that_could_make_no_routine_asks_nobody(talk, arguments, words):
    talk.model.script(calls("schedule", {"prompt": "Go.", **arguments}), says("ok"))
    talk.turn()
    assert words in talk.model.last_text() and not talk.stack.records(talk.session, "question")


def test_a_session_has_a_bounded_number_and_is_not_made_again_once_deleted(routines, stack, model):
    model.script(*[calls("schedule", {"prompt": str(n), "every": "1d"}, id=f"c{n}") for n in range(11)], says("ok"))
    session = routines.perdure.session("a", workspace=stack.workspace)
    session.run("Go.", on_question=lambda question: True)
    assert "already has 10 routines" in model.last_text() and len(routines.list()) == 10
    session.delete()
    assert "no session 'a'" in routines.run_now(routines.list()[0].name).reason


def test_a_chat_lists_and_removes_the_routines_of_its_session(routines, stack):
    routines.add("mine", session="a")
    routines.add("other")
    stack.spawn("chat", "-s", "a", stdin=subprocess.PIPE).communicate(b"/unschedule other\n")
    shown = stack.cli("chat", "-s", "a", input=b"/routines\n/unschedule mine\n")
    assert "every hour: Check the build." in shown.stdout + shown.stderr and "other" not in shown.stdout + shown.stderr
    assert [info.name for info in routines.list()] == ["other"]


def test_an_openai_clients_next_message_follows_a_run_that_it_never_saw(routines, stack, model):
    web = Web(stack, model).start()
    model.script(says("Hello."), says("The build broke."), says("Yes."))
    history = [{"role": "user", "content": "Hi."}]

    def send():
        body = {"model": "perdure", "messages": history}
        return web.request("/v1/chat/completions", body, X_OpenWebUI_Chat_Id="c").headers["X-Perdure-Session"]

    session = send()
    routines.add(session=session, workspace=None)
    routines.run_now()
    for answer in ("Hello.", "Yes."):
        history += [{"role": "assistant", "content": answer}, {"role": "user", "content": "Any news?"}]
        assert send() == session and "The build broke." in str(model.requests[-1])


def test_a_late_answer_gets_the_time_that_was_asked_about(routines, stack, model):
    set_clock = settable_clock(stack)
    model.script(calls("schedule", {"prompt": "Go.", "at": "tomorrow 09:00"}), says("ok"))
    stack.cli("run", "--detach", "-s", "a", "Tomorrow at nine.")
    question = wait_for(lambda: stack.state().turn.open_question)
    set_clock(3 * 86400)
    stack.cli("answer", "a", "allow")
    (info,) = wait_for(routines.list)
    assert info.when in question.reason and routines.settled(info.name)[0].outcome == "done"
