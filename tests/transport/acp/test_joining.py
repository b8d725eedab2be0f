"""Each state of an open turn, in each dialect: for the client that began it, and for one that loads or resumes it."""

import pytest

from tests.rig import Answer, calls, fails, says, text_of
from tests.rig.stack import API_KEY

from .client import V2
from .test_commands import during_a_turn
from .test_projects import DIALECTS, gate, shown
from .test_v2 import states
from .test_waits import AN_HOUR, told, waiting, waits

JOB = calls("run", {"command": "echo up; sleep 600", "background": True})
OUTAGE = fails(429, "slow down", {"Retry-After": "600"})
SCRIPTS = {
    "time": [AN_HOUR],
    "job": [JOB, calls("wait", {"job": 1})],
    "model": [OUTAGE],
    "child": [calls("delegate", {"task": "t"}), OUTAGE],
}


def joiners(connect, hello, session, **options):
    """One that asks for a replay, and one that does not."""
    replayed, resumed = connect(hello, **options), connect(hello, **options)
    replayed.load(session, "session/resume" if hello is V2 else "session/load", replayFrom={"type": "start"})
    resumed.load(session, "session/resume")
    return replayed, resumed


def statuses(acp):
    """Of the calls, none of which may be updated before it was announced."""
    known = {}
    for update in acp.updates():
        if id := update.get("toolCallId"):
            assert id in known or update.get("status") == "pending", update
            known[id] = update.get("status") or known[id]
    return known


@DIALECTS
@pytest.mark.parametrize("awaited", SCRIPTS)
def test_a_wait_and_the_queue_behind_it_are_told_to_all_and_so_is_their_end(connect, model, hello, awaited):
    model.script(*SCRIPTS[awaited], says("next"))
    first = connect(hello)
    first.start(session := first.new())
    waiting(first, awaited)
    first.until(lambda: awaited != "child" or (waits(first)[-1] or {}).get("about"))  # the helper has begun to wait too
    during_a_turn(editor := connect(), session, "/queue *later*")
    others = joiners(connect, hello, session)
    for acp in others:
        assert waits(acp) == waits(first)[-1:] and told(acp).count("Waiting ") == told(acp).count("Queued as") == 1
        assert ("*later*" if hello is V2 else "\\*later\\*") in told(acp)
        assert states(acp) == ["running"] * (hello is V2)
        assert awaited != "job" or acp.until(lambda: shown(acp) == "```\nup\n```")  # noqa: B023
    first.notify("session/cancel", {"sessionId": session})
    for acp in (first, *others):
        acp.until(lambda: acp.text().endswith("next"))  # noqa: B023
        assert waits(acp)[-1] is None and "in_progress" not in statuses(acp).values()
    if awaited == "job":
        during_a_turn(editor, session, "/stop 1")


@DIALECTS
def test_a_wait_for_a_key_requires_action_until_the_key_is_there(connect, own_stack, hello):
    own_stack.set(model_api_key=None, model_api_key_file=(key := own_stack.root / "key"))
    own_stack.run("go", "--detach")
    (first := connect(hello, own_stack)).load("a", "session/resume")
    waiting(first, "key")
    clients = joiners(connect, hello, "a", on=own_stack)
    for acp in clients:
        acp.until(lambda: "Waiting for a key since" in told(acp))  # noqa: B023
        assert hello is not V2 or acp.until(lambda: states(acp)[-1] == "requires_action")  # noqa: B023
    key.write_text(API_KEY)
    own_stack.cli("wake", "a")
    for acp in clients:
        assert acp.until(acp.text) == "ok" and waits(acp)[-1] is None
        assert hello is not V2 or states(acp)[-1] == "running"


@DIALECTS
def test_a_running_command_is_announced_before_its_output(connect, model, tmp_path, hello):
    commands = {"over": "true", "running": f"echo early; {gate(tmp_path / 'go')}", "next": "true"}
    model.script(Answer(calls=[(id, "run", {"command": command}) for id, command in commands.items()]), says("done"))
    first = connect(hello)
    first.start(session := first.new())
    first.until(lambda: "early" in shown(first))
    replayed, resumed = joiners(connect, hello, session)
    for acp, over in ((replayed, {"over": "completed"}), (resumed, {})):
        acp.until(lambda: "early" in shown(acp))  # noqa: B023
        assert statuses(acp) == {**over, "running": "in_progress", "next": "pending"}
    (tmp_path / "go").touch()
    assert resumed.until(resumed.text) == "done" and set(statuses(resumed).values()) == {"completed"}


@DIALECTS
def test_calls_that_overlap_are_all_in_progress_for_one_who_joins(connect, model, hello):
    both = Answer(calls=[(id, "delegate", {"task": id}) for id in "ab"])
    model.respond = lambda request: both if text_of(request["messages"][-1]).endswith("go") else AN_HOUR
    first = connect(hello)
    first.start(session := first.new())
    waiting(first, "child")
    for acp in (first, *joiners(connect, hello, session)):
        assert statuses(acp) == {"a": "in_progress", "b": "in_progress"}
    first.call("session/close", {"sessionId": session})
