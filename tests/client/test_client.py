"""The Python client on a real stack. What both forms do is tried on both."""

import asyncio
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from perdure.protocol import locks
from perdure.protocol.client import AsyncPerdure, AsyncSession, Cursor, Perdure, PerdureError, Session, TurnFailed
from perdure.protocol.client.stack import Stack
from tests.rig import PATIENCE_S, Hold, calls, fails, says, text_of, wait_for
from tests.rig.pictures import picture

TOUCH = calls("run", {"command": "touch made"})


class Awaited:
    """An object of the async client, with each call run on one event loop."""

    def __init__(self, inner, runner):
        self._inner, self._runner = inner, runner

    def __getattr__(self, name):
        found = getattr(self._inner, name)
        return (lambda *args, **options: self._finish(found(*args, **options))) if callable(found) else found

    def _finish(self, work):
        if inspect.isasyncgen(work):
            return iter(lambda: self._runner.run(self._next(work)), None)
        result = self._runner.run(work)
        return Awaited(result, self._runner) if isinstance(result, AsyncSession) else result

    async def _next(self, events):
        return await anext(events, None)


@pytest.fixture(params=["sync", "async"])
def connect(request, stack, monkeypatch):
    monkeypatch.chdir(stack.workspace)
    made = []
    with asyncio.Runner() as runner:

        def connect(**options):
            options = {"environ": stack.env, **options}
            made.append(Perdure(**options) if request.param == "sync" else Awaited(AsyncPerdure(**options), runner))
            return made[-1]

        yield connect
        for perdure in made:
            perdure.close()


def until(events, kind):
    return next(event for event in events if event.kind == kind)


def refusal(action, *args, **options):
    with pytest.raises(PerdureError) as caught:
        action(*args, **options)
    return caught.value.problem.type


def test_both_forms_have_the_same_methods():
    def methods(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert methods(Session) == methods(AsyncSession)
    assert methods(Perdure) - {"connection"} == methods(AsyncPerdure) - {"join"}
    assert inspect.signature(Perdure.session).parameters == inspect.signature(AsyncPerdure.session).parameters


def test_a_result_has_the_fields_of_the_command_and_a_key_starts_one_turn(connect, stack, model):
    session = connect().session("a")
    result = session.run("one", key="k", speaker="Ada", images=[picture()])
    assert session.run("one", key="k") == result and len(model.requests) == 1
    assert (result.turn, result.text, result.usage.total_tokens) == (1, "ok", 15)
    assert stack.run("two").keys() <= set(result.__struct_fields__)
    assert (session.messages()[0].speaker, session.info().workspace) == ("Ada", str(stack.workspace))
    assert b"data:image/png" in model.bodies[0]


@pytest.mark.parametrize(("again", "shown"), [("half whole", "half whole"), ("other words", "half |other words")])
def test_a_stream_outlives_the_whole_stack_and_says_where_a_retry_differs(connect, stack, model, again, shown):
    model.script(says("half ", Hold()), says(again))
    events = connect().session("a").stream("go")
    first = until(events, "text")
    stack.kill("all")
    words = {"text": lambda event: event.text, "restart": lambda event: "|"}
    assert first.text + "".join(words[event.kind](event) for event in events if event.kind in words) == shown


@pytest.mark.parametrize(("verdict", "made"), [(True, True), ("allow_always", True), (False, False)])
def test_a_question_goes_to_the_callback_once(connect, stack, model, verdict, made):
    stack.set(tools_approval="ask")
    model.script(TOUCH, says("done"))
    asked = []
    session = connect().session("a")
    for _ in range(2):
        session.run("go", key="k", on_question=lambda question: asked.append(question.about.name) or verdict)
    assert (asked, (stack.workspace / "made").exists()) == (["run"], made)


def test_a_question_is_denied_unless_it_is_answered_where_it_is_seen(connect, stack, model):
    stack.set(tools_approval="ask")
    model.script(TOUCH, says("denied"), TOUCH, says("allowed"))
    session = connect().session("a")
    assert session.run("go").call_counts == {}
    events = session.stream("go")
    question = until(events, "question").record
    assert refusal(session.answer, question, "yes") == "invalid_request"
    session.answer(question, True)
    assert until(events, "end").result.call_counts == {"run": 1}


def test_a_client_that_is_stricter_than_the_stack_is_told_and_obeyed(connect, stack, model):
    model.script(TOUCH, says("done"))
    stack.cli("up")
    told = []
    perdure = connect(environ=stack.env | {"PERDURE_TOOLS_APPROVAL": "ask"}, notify=told.append)
    assert perdure.session("a").run("go").call_counts == {}
    assert len(told) == 1 and "tools.approval" in told[0]


def test_a_failed_turn_raises_with_its_result_and_bad_input_begins_none(connect, model):
    model.script(fails(402, "Out of credits."))
    perdure = connect()
    session = perdure.session("a")
    assert refusal(session.run, " ") == refusal(session.run, "look", images=[b"no image"]) == "invalid_request"
    assert refusal(perdure.session, "../a") == refusal(perdure.session, workspace="missing") == "invalid_request"
    assert refusal(perdure.session, "b", create=False) == "no_such_session"
    with pytest.raises(TypeError, match="expected_revison"):
        session.run("go", expected_revison="a:0:0:")
    with pytest.raises(TurnFailed) as failure:
        session.run("go")
    assert (failure.value.problem.type, failure.value.result.turn) == ("quota_exceeded", 1)


def test_a_turn_outlasts_a_timeout_and_is_steered_followed_and_cancelled_by_another_client(connect, stack, model):
    model.script(says("half", hold := Hold()))
    session = connect().session("a")
    assert refusal(connect(timeout_s=0.5).session("a").run, "go") == "timeout"
    hold.wait_until_reached()
    assert refusal(session.run, "another") == "session_busy"
    seen = until(session.follow(), "text")
    assert session.steer("also") == 1
    session.cancel()
    rest = list(session.follow(seen.cursor))
    assert ([event.kind for event in rest], rest[-1].result.stop_reason) == (
        ["steer", "cancel", "partial", "end"],
        "cancelled",
    )


def test_a_stop_ends_the_wait_and_the_next_request_starts_the_stack_again(connect, stack, model):
    model.script(says("half", Hold()), says("half whole"))
    perdure = connect()
    session = perdure.session("a")
    events = session.stream("go", key="k")
    until(events, "text")
    stack.cli("down")
    assert refusal(list, events) == "stack_down" and perdure.status() is None
    assert session.run("go", key="k").text == "half whole"


def test_a_client_compares_a_new_stack_with_the_settings_as_they_are_by_then(connect, stack, model):
    stack.set(tools_approval=None)
    stack.configure('[tools]\napproval = "ask"\n')
    session = connect().session("a")
    stack.cli("down")
    stack.configure('[tools]\napproval = "allow"\n')
    model.script(TOUCH, says("done"))
    assert session.run("go").call_counts == {"run": 1}


def test_only_a_minute_of_unbroken_waiting_makes_a_stack_stuck(stack, monkeypatch):
    stack.cli("up")
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("perdure.protocol.client.stack.time", clock)
    tended = Stack(stack.home, stack.env)
    for now in (1, *range(1000, 1061)):  # noqa: B007 - the clock reads it
        tended.tend(False)
    now += 1
    assert refusal(tended.tend, False) == "stack_stuck"


def test_sessions_are_listed_searched_forked_rewound_and_deleted(connect, model):
    perdure = connect()
    session = perdure.session("a", system="Be brief.", title="Animals")
    session.run("The zebra is striped.")
    session.run("two")
    assert text_of(model.requests[0]["messages"][0]).startswith("Be brief.\n\n")
    assert [(hit.session, hit.turn) for hit in perdure.search("zebra")][:1] == [("a", 1)]
    fork = session.fork("b", to_turn=1)
    assert fork.configure(approval="ask").approval == "ask" and fork.compact().turns == 1
    session.rewind(0)
    assert not session.messages() and [event.kind for event in session.follow(Cursor())] == ["rewind"]
    session.delete()
    assert [(listed.id, listed.title) for listed in perdure.sessions()] == [("b", "Animals")]


def test_sessions_are_listed_by_their_state(connect, model):
    perdure = connect()
    perdure.session("new")
    perdure.session("good").run("one")
    model.script(fails(400, "no"))
    with pytest.raises(TurnFailed):
        perdure.session("bad").run("two")
    assert [(one.id, one.state) for one in perdure.sessions(state="failed")] == [("bad", "failed")]
    assert {one.id for one in perdure.sessions(state="Done, idle")} == {"new", "good"}
    with pytest.raises(PerdureError, match="'faild' is not a state"):
        perdure.sessions(state="done,faild")


def test_the_process_log_is_read_by_session_event_and_level(connect, model):
    perdure = connect()
    assert perdure.logs() == [] and perdure.status() is None
    perdure.session("good").run("one")
    model.script(fails(400, "no"))
    with pytest.raises(TurnFailed):
        perdure.session("bad").run("two")
    wait_for(lambda: len(perdure.logs(event="turn_ended")) == 2)
    ends = perdure.logs(event="Turn-Ended, parked")
    assert [(line.session, line.fields["outcome"]) for line in ends] == [("good", "done"), ("bad", "failed")]
    assert perdure.logs(1, event="turn_ended") == perdure.logs(event="turn_ended", level="warning") == ends[1:]
    assert [line.event for line in perdure.logs(session="good")] == ["turn_started", "request_ended", "turn_ended"]
    assert perdure.logs(routine="nightly") == []
    assert refusal(perdure.logs, event="turn_end") == refusal(perdure.logs, level="loud") == "invalid_request"


def test_usage_is_added_up_between_two_days(connect):
    perdure = connect()
    for id in "aab":
        perdure.session(id).run("one")
    spent = perdure.usage()
    assert {row.session for row in spent.rows} == {"a", "b"}
    assert (spent.total.requests, spent.total.usage.total_tokens) == (3, 45)
    first, last = (date.fromisoformat(row.day) for row in (spent.rows[0], spent.rows[-1]))
    assert perdure.usage(since=first, until=last) == spent
    assert perdure.usage(since=last + timedelta(1)).rows == perdure.usage(until=first - timedelta(1)).rows == []
    with pytest.raises(TypeError, match="since must be"):
        perdure.usage(since="yesterday")


def test_the_stack_counts_a_process_as_a_client_until_its_last_one_closes(connect, stack):
    def is_in_use():
        code = (
            f"from perdure.protocol.locks import holder; exit(holder({str(stack.home.lock('clients'))!r}) is not None)"
        )
        return subprocess.run([sys.executable, "-Pc", code]).returncode == 1

    first, second = connect(), connect()
    first.start()
    second.start()
    first.close()
    locks.holder(stack.home.lock("clients"))
    assert is_in_use()
    second.close()
    assert not is_in_use()


def test_threads_share_one_client_and_one_can_cancel_anothers_turn(stack, model):
    model.respond = lambda request: says(Hold()) if text_of(request["messages"][-1]) == "wait" else says("ok")
    with Perdure(stack.home.root, environ=stack.env) as perdure, ThreadPoolExecutor(4) as threads:
        held = perdure.session("held")
        waiting = threads.submit(held.run, "wait")
        assert set(threads.map(lambda n: perdure.session(f"s{n}").run("go").text, range(12))) == {"ok"}
        wait_for(lambda: held.info().run)
        held.cancel()
        assert waiting.result().stop_reason == "cancelled"


def test_the_async_client_starts_one_stack_for_many_tasks_and_awaits_a_callback(stack, model):
    stack.set(tools_approval="ask")
    model.respond = lambda request: says("done") if request["messages"][-1]["role"] == "tool" else TOUCH

    async def allow(question):
        await asyncio.sleep(0)
        return True

    async def work(perdure):
        return await (await perdure.session(workspace=stack.workspace)).run("go", on_question=allow)

    async def main():
        async with AsyncPerdure(environ=stack.env) as perdure:
            return await asyncio.gather(*(work(perdure) for _ in range(4)))

    assert [result.call_counts for result in asyncio.run(main())] == [{"run": 1}] * 4
    with Perdure(environ=stack.env) as perdure, pytest.raises(TypeError, match="AsyncPerdure"):
        perdure.session(workspace=stack.workspace).run("go", on_question=allow)


def test_the_blocking_client_does_not_load_asyncio():
    code = "import sys; from perdure.protocol.client import Perdure; Perdure(); exit('asyncio' in sys.modules)"
    assert subprocess.run([sys.executable, "-Pc", code]).returncode == 0


def test_the_async_client_goes_from_one_event_loop_to_the_next(stack):
    perdure = AsyncPerdure(environ=stack.env, timeout_s=PATIENCE_S)
    session = asyncio.run(perdure.session("a", workspace=stack.workspace))
    assert [asyncio.run(session.run("go")).turn for _ in range(2)] == [1, 2]
    asyncio.run(perdure.close())


def test_a_forked_process_uses_its_parents_client_and_sends_back_a_failure(stack, model):
    model.script(says("first"), fails(400, "not today"), says("third"))
    program = """
import multiprocessing
from perdure.protocol.client import Perdure, TurnFailed
session = Perdure(timeout_s=float("inf")).session("a")
print(session.run("go").text)
def work():
    session.run("go")
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply(work)
    except TurnFailed as failure:
        print(failure.result.turn, failure.problem.type)
print(session.run("go").text)
"""
    options = {"env": stack.env, "cwd": stack.workspace, "text": True, "timeout": PATIENCE_S}
    assert subprocess.check_output([sys.executable, "-Pc", program], **options) == "first\n2 model_refused\nthird\n"


def test_a_wrong_type_is_named_and_so_is_a_workspace_that_a_session_does_not_have(connect, stack):
    told = []
    perdure = connect(notify=told.append)
    session = perdure.session("a", workspace=".")
    for name, options in (("key", {"key": 17}), ("images", {"images": ["a.png"]})):
        with pytest.raises(TypeError, match=f"{name} must be"):
            session.run("go", **options)
    with pytest.raises(TypeError, match="message must be str, not bytes"):
        session.run(b"go")
    perdure.session("a", workspace=stack.user_home)
    assert told == [f"Session 'a' exists, and works in {stack.workspace}, not in {stack.user_home}."]
