"""`run --detach`, `--queue` and `--until`, `queue`, and the same in the Python client."""

import signal

import pytest

from perdure.protocol.client import Perdure, PerdureError
from perdure.protocol.messages.loop import MAX_QUEUED
from perdure.protocol.store import markers
from perdure.protocol.store.verify import verify
from tests.rig import Hold, calls, says, text_of, wait_for


@pytest.fixture
def hold(stack, model):
    """Session `a` is in its first turn until this is released."""
    hold = Hold()
    model.respond = lambda _: says(hold, "first") if model.last_text() == "one" else says(f"after {model.last_text()}")
    stack.cli("run", "--detach", "-s", "a", "one")
    hold.wait_until_reached()
    return hold


def queue(stack, prompt):
    return stack.json("run", "--detach", "--queue", "-s", "a", prompt)


def prompts(stack):
    wait_for(lambda: not markers.sessions(stack.home), "all work to end")
    assert not verify(stack.home, "a")
    return [user["content"] for user in stack.records("a", "user")]


def test_queued_prompts_begin_in_order_after_a_crash_less_those_withdrawn(stack, hold):
    numbers = [queue(stack, prompt)["queued"] for prompt in ("two", "three", "four")]
    assert [one["number"] for one in stack.json("queue", "list")] == numbers
    assert "no queued prompt 999" in stack.cli("queue", "withdraw", "a", numbers[0], 999, code=1).stderr
    stack.cli("queue", "withdraw", "a", numbers[1])
    assert "--queue" in stack.run("five", code=1)["error"]["hint"]
    stack.kill("all")
    assert "three" not in (listed := stack.cli("queue", "list", "a").stdout) and "four" in listed
    hold.release()
    stack.cli("up")
    assert prompts(stack) == ["one", "two", "four"]


def test_a_client_that_queues_gets_its_own_turn_through_a_crash(stack, hold):
    waiting = stack.start("two", "--queue")
    wait_for(lambda: stack.records("a", "queued"))
    stack.kill("loop")
    hold.release()
    result = stack.result(waiting)
    assert (result["turn"], result["text"]) == (2, "after two")


@pytest.mark.parametrize(("how", "code"), [("interrupt", 130), ("withdraw", 1)])
def test_a_client_hears_that_its_prompt_has_left_the_queue(stack, hold, how, code):
    waiting = stack.spawn("run", "--queue", "-s", "a", "two")
    wait_for(lambda: stack.records("a", "queued"))
    if how == "interrupt":
        waiting.send_signal(signal.SIGINT)
    else:
        stack.cli("queue", "withdraw", "a", "--all")
    assert "the queue" in stack.finish(waiting, code).stderr
    hold.release()
    assert prompts(stack) == ["one"]


def test_a_flood_is_refused_at_its_bound_and_a_repeat_is_not_queued_twice(stack, hold):
    with Perdure(environ=stack.env) as perdure:
        session = perdure.session("a")
        sent = [session.submit(f"p{number}", queue=True, key=f"k{number}") for number in range(MAX_QUEUED)]
        assert session.submit("p0", queue=True, key="k0") == sent[0]
        with pytest.raises(PerdureError, match=f"already has {MAX_QUEUED} queued"):
            session.submit("too many", queue=True)
        assert len(session.info().queue) == perdure.open_turns()[0].queued == MAX_QUEUED
        hold.release()
        assert session.run("joined by its key", key="k7").text == "after p7"
    assert prompts(stack)[1:] == [f"p{number}" for number in range(MAX_QUEUED)]


def test_a_later_prompts_model_is_not_an_earlier_ones(stack, model, hold):
    stack.configure(f'[models.cheap]\nbase_url = "{model.url}"\nname = "cheap"\nprobe = false\n')
    queue(stack, "two")
    stack.cli("run", "--detach", "--queue", "--model", "cheap", "-s", "a", "three")
    hold.release()
    assert len(prompts(stack)) == 3 and [one["model"] for one in model.requests] == ["scripted", "scripted", "cheap"]


def test_a_queued_prompt_waits_for_a_place_too(stack, model):
    stack.set(limits_max_turns=1)
    model.script(says(hold := Hold(), "first"), says("second"))
    stack.cli("run", "--detach", "-s", "other", "one")
    assert queue(stack, "two")["turn"] is None and "a place" in stack.cli("status").stdout
    hold.release()
    assert prompts(stack) == ["two"]


def test_attach_tells_of_an_earlier_turn_of_the_queue_that_failed(stack, model):
    model.script(says(hold := Hold(), "first"), says("later"))
    stack.cli("run", "--detach", "-s", "a", "--until", "false", "one")
    queue(stack, "two")
    watching = stack.spawn("attach", "a")
    assert "Queued as" in stack.cli("sessions", "show", "a").stdout
    hold.release()
    for shown in (stack.finish(watching), stack.cli("attach", "a")):
        assert shown.stderr.count("Turn 1 did not finish. The check `false` failed") == 1


def test_down_with_cancel_empties_the_queue(stack, hold):
    queue(stack, "two")
    stack.cli("down", "--cancel")
    assert prompts(stack) == ["one"]


def test_a_restore_withdraws_what_was_queued(stack, hold):
    queue(stack, "two")
    archive = stack.cli("backup", stack.root).stdout.strip()
    stack.cli("down")
    stack.home.root.rename(stack.root / "lost")
    stack.cli("restore", archive)
    stack.cli("up")
    assert prompts(stack) == ["one"] and "backup" in stack.records("a", "withdrawn")[0]["reason"]


def test_a_detached_turn_with_yes_asks_nothing_and_prints_its_session(stack, model):
    stack.set(tools_approval="ask")
    model.script(calls("run", {"command": "touch ran"}), says("ok"))
    session = stack.cli("run", "--detach", "--yes", "go").stdout.strip()
    assert stack.json("attach", session)["text"] == "ok" and (stack.workspace / "ran").exists()


def test_a_failed_check_goes_back_to_the_model_and_a_running_one_survives_a_kill(stack, model):
    check = "echo x >> checks; test -e fixed || { echo not-$((6 * 7)); exit 3; }; until [ -e go ]; do sleep 0.02; done"
    model.script(says("Done."), calls("run", {"command": "touch fixed"}), says("Now it is."))
    client = stack.start("go", "--until", check)
    wait_for(lambda: (path := stack.workspace / "checks").exists() and path.read_text() == "x\nx\n")
    stack.kill("all")
    (stack.workspace / "go").touch()
    result = stack.result(client)
    assert (result["text"], result["call_counts"]) == ("Now it is.", {"check": 2, "run": 1})
    assert "not-42" in model.last_text(1) and (stack.workspace / "checks").read_text() == "x\nx\n"
    assert stack.json("sessions", "report", "a")["calls"] == {"check": 2, "run": 1}
    stack.cli("sessions", "fork", "a", "b")
    stack.run("more", session="b")
    assert [text_of(message) for message in model.requests[-1]["messages"][-2:]] == ["Now it is.", "more"]


def test_a_check_that_keeps_failing_ends_the_turn_with_its_last_line(stack, model):
    error = stack.run("go", "--until", "echo 2 tests failed; false", code=1)["error"]
    assert error["type"] == "check_failed" and "2 tests failed" in error["message"] and len(model.requests) == 3


@pytest.mark.parametrize("check", ["", "  ", "x" * 20_000])
def test_a_check_that_is_no_command_begins_nothing(stack, check):
    assert "check" in stack.run("go", "--until", check, code=1)["error"]["message"]
    assert not stack.home.session("a").exists()
