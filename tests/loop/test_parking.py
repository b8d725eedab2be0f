"""Turns that wait, on real processes: for a time, a person, a model, a key or a child."""

import resource
import shutil
import time
from contextlib import closing

import psutil
import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.messages import loop as m
from perdure.protocol.session import records as r
from perdure.protocol.store import markers
from perdure.protocol.store.verify import verify
from tests.rig import Hold, ScriptedModel, Talk, calls, fails, says, text_of, wait_for
from tests.rig.clock import settable_clock
from tests.rig.stack import API_KEY
from tests.supervisor.holding import finish_command, hold_in_command

DAY_S = 86400


def detach(stack, prompt="go", *options, session="a"):
    return stack.json("run", "--detach", "-s", session, *options, prompt)


def put_away(stack, session="a"):
    """What the session waits for, once only its marker is left of it."""
    wait_for(lambda: session in markers.marked(stack.home).parked, "the turn to be put away")
    return stack.state(session).parked


def ending(stack, session="a"):
    end = wait_for(lambda: stack.state(session).turn.end, "the turn to end")
    assert not verify(stack.home, session)
    return end.problem.type if end.problem else end.outcome


def waits(seconds):
    def respond(request):
        return calls("wait", {"seconds": seconds}) if text_of(request["messages"][-1]) == "go" else says("awake")

    return respond


def test_a_wait_outlasts_its_stack_and_ends_once_and_not_early(stack, model):
    model.respond = waits(3)
    detach(stack)
    park = put_away(stack)
    stack.cli("down")
    stack.cli("up")
    assert ending(stack) == "done" and len(model.requests) == 2 and model.last_text().startswith("Waited ")
    assert stack.records("a", "result")[0]["time"] >= park.until - 0.005 and not stack.records("a", "resume")
    wait_for(lambda: not markers.sessions(stack.home), "the marker to go")


def test_a_new_loop_leaves_the_log_of_a_parked_turn_unread_and_holds_nothing_for_it(stack, model):
    stack.set(limits_max_turns=1)
    model.respond = waits(DAY_S)
    for session in "abc":
        detach(stack, session=session)
        put_away(stack, session)
    held = [file.path for file in psutil.Process(stack.pids()["loop"]).open_files()]
    assert not [path for path in held if path.startswith(str(stack.home.sessions))]
    detach(stack, session="removed")
    put_away(stack, "removed")
    shutil.rmtree(stack.home.session("removed"))
    log = stack.home.session("b") / "0.jsonl"
    log.rename(away := stack.root / "away")  # a loop that looked would drop its marker
    stack.kill("loop")
    assert stack.run("other work", session="d")["text"] == "awake"
    turns = {turn["session"]: turn for turn in stack.json("status")["turns"]}
    assert sorted(turns) == ["a", "b", "c"] and turns["b"]["waiting"]["awaits"] == "time"
    away.rename(log)
    wait_for(lambda: "removed" not in markers.sessions(stack.home), "the stale marker to go")
    stack.cli("steer", "a", "It is green.")
    assert "a set time" in stack.cli("wake", "b").stderr
    stack.cli("cancel", "c")
    assert [ending(stack, session) for session in "abc"] == ["done", "done", "cancelled"]
    assert "ended early" in stack.records("b", "result")[0]["text"]


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(("seconds", "jump_s"), [(3, -DAY_S), (DAY_S, DAY_S)])
def test_a_wait_ends_when_either_clock_says_so(stack, model, seconds, jump_s, killed):
    set_clock = settable_clock(stack)
    model.respond = waits(seconds)
    detach(stack)
    wait_for(lambda: stack.records("a", "park"))
    began = time.monotonic()
    set_clock(jump_s)
    if killed:
        stack.kill("loop")
    assert ending(stack) == "done" and (jump_s > 0 or time.monotonic() - began > 1)


def test_an_on_demand_stack_stays_for_a_parked_turn_and_no_longer(stack, model):
    stack.set(supervisor_idle_s=0.3)
    model.respond = waits(3)
    detach(stack)
    assert ending(stack) == "done"
    wait_for(lambda: not stack.processes(), "the stack to leave")


def test_an_outage_is_shown_waited_out_and_tried_again_when_told(stack, model):
    stack.set(limits_max_retries=0)
    model.script(fails(429, "Slow down.", {"Retry-After": "9000"}), says("back"))
    detach(stack)
    park = put_away(stack)
    assert (park.awaits, round(park.until - park.time)) == ("model", 9000)
    shown = stack.cli("status").stdout
    assert "Slow down." in shown and "perdure wake" in shown
    stack.cli("wake", "a")
    assert ending(stack) == "done" and model.bodies[0] == model.bodies[1]


def test_patience_runs_out_with_the_servers_words(stack, model):
    stack.set(limits_max_retries=0, limits_patience_s=0.3)
    model.script(calls("run", {"command": "true"}), fails(503, "Overloaded."))
    error = stack.run("go", code=1)["error"]
    assert "Overloaded." in error["message"] and "limits.patience_s" in error["hint"] and len(model.requests) > 2


def test_the_first_model_is_gone_back_to_when_its_fallback_fails(stack, model):
    with closing(ScriptedModel()) as spare:
        stack.configure(f'[model]\nfallback = ["spare"]\n[models.spare]\nbase_url = "{spare.url}"\nprobe = false\n')
        stack.set(limits_max_retries=0)
        model.script(fails(503, "Overloaded."), says("first"))
        spare.script(calls("run", {"command": "true"}), fails(402, "Insufficient Balance"))
        assert stack.run("go")["text"] == "first" and len(spare.requests) == 2


@pytest.mark.parametrize("lacks", ["model_api_key", "everything"])
def test_a_turn_waits_for_a_stack_that_has_its_key(stack, model, lacks):
    answers = [says("done"), says(Hold())]
    model.respond = lambda _: answers.pop() if "Authorization" in model.headers[-1] else fails(401, "No key.")
    detach(stack)
    wait_for(lambda: model.requests)
    stack.cli("down")
    whole = dict(stack.env)
    stack.set(**dict.fromkeys([lacks] if lacks != "everything" else ["model_api_key", "model_base_url", "model_name"]))
    stack.cli("memory", "search", "anything")
    assert put_away(stack).awaits == "key" and len(model.requests) == 1
    assert "A key is missing" in stack.cli("status").stdout
    stack.cli("down")
    stack.env = whole
    stack.cli("up")
    assert ending(stack) == "done"


def test_a_key_that_is_put_into_the_settings_wakes_the_turn(stack, model):
    stack.set(model_api_key=None)
    model.respond = lambda _: says("done") if "Authorization" in model.headers[-1] else fails(401, "No key.")
    detach(stack)
    assert put_away(stack).awaits == "key"
    stack.configure(f'[model]\napi_key = "{API_KEY}"\n')
    assert ending(stack) == "done"


def test_a_key_that_comes_while_the_turn_runs_is_used_when_the_server_asks_for_one(stack, model):
    stack.set(model_api_key=None)
    client = hold_in_command(stack, model)
    model.respond = lambda _: says("Done.") if "Authorization" in model.headers[-1] else fails(401, "No key.")
    stack.configure(f'[model]\napi_key = "{API_KEY}"\n')
    wait_for(lambda: stack.status() and "applying config.toml" in stack.process_log())
    finish_command(stack, model, client)


def test_a_stray_file_among_the_markers_is_removed_and_nothing_else(stack, model):
    model.respond = waits(DAY_S)
    detach(stack)
    put_away(stack)
    for name in (".parked", "...parked", "a b"):
        (stack.home.open_turns / name).touch()
    stack.kill("loop")
    wait_for(lambda: [path.name for path in stack.home.open_turns.iterdir()] == ["a.parked"])
    assert stack.json("status")["open_turns"] == ["a"] and stack.state().parked


def test_a_steer_that_waits_for_a_place_is_not_lost_to_two_kills(stack, model):
    stack.set(limits_max_turns=1)
    hold = Hold()
    model.respond = lambda request: says(hold, "ok") if model.last_text() == "busy" else waits(DAY_S)(request)
    detach(stack, session="z")
    put_away(stack, "z")
    detach(stack, "busy")
    stack.cli("steer", "z", "It is green.")
    for _ in range(2):
        stack.kill("loop")
        Talk(stack, "z")
    hold.release()
    assert ending(stack, "z") == "done"


def test_an_unattended_question_is_shown_while_the_stack_is_down_and_denied_with_a_reason(stack, model):
    stack.set(tools_approval="ask", tools_question_s=0.1)
    model.script(calls("run", {"command": "touch ran"}), says("ok"))
    detach(stack)
    put_away(stack)
    assert "perdure answer" in stack.cli("wake", "a", code=1).stderr
    stack.cli("down")
    assert "touch ran" in stack.cli("status", code=3).stdout
    assert "Denied: run touch ran" in stack.cli("answer", "a", "deny", "Use", "the script.").stderr
    assert ending(stack) == "done" and "Use the script." in model.last_text()
    assert "no open question" in stack.cli("answer", "a", "allow", code=1).stderr
    assert not (stack.workspace / "ran").exists()


def test_an_answer_that_comes_after_the_expiry_says_so(stack, model):
    set_clock = settable_clock(stack)
    stack.set(tools_approval="ask")
    model.script(calls("run", {"command": "touch ran"}), says("ok"))
    detach(stack)
    put_away(stack)
    stack.cli("down")
    set_clock(8 * DAY_S)
    assert "it expired" in stack.cli("answer", "a", "allow", code=1).stderr
    assert ending(stack) == "done" and not (stack.workspace / "ran").exists()


@pytest.mark.parametrize("where", ["parent", "child"])
def test_a_childs_question_outlasts_the_stack_and_is_answered_at_either_end(stack, model, where):
    stack.set(tools_approval="auto", limits_max_turns=1)
    model.script(calls("delegate", {"task": "do it"}), calls("run", {"command": "echo x >> ran"}), says("ok"))
    detach(stack)
    wait_for(lambda: stack.records("a", "question"))
    child = put_away(stack).child
    put_away(stack, child)
    assert stack.cli("status").stdout.count("echo x >> ran") == 1
    stack.cli("down")
    stack.cli("answer", "a" if where == "parent" else child, "allow")
    assert ending(stack) == "done" and (stack.workspace / "ran").read_text() == "x\n"
    assert [answer["verdict"] for id in ("a", child) for answer in stack.records(id, "answer")] == ["allow"] * 2


def test_a_parent_tells_of_its_childs_outage_and_passes_try_now_on(stack, model):
    model.script(calls("delegate", {"task": "do it"}), fails(429, "Slow down.", {"Retry-After": "9000"}), says("ok"))
    client = stack.start("go")
    wait_for(lambda: model.requests and (park := stack.state().parked) and park.about)
    put_away(stack, put_away(stack).child)
    stack.cli("wake", "a")
    assert "is waiting for its model" in stack.finish(client).stderr


def test_turns_side_by_side_do_not_overspend_the_day(stack, model):
    stack.set(limits_day_tokens=50_000)
    hold = Hold()
    model.respond = lambda request: says(hold, "x", usage=(600, min(30_000, request["max_tokens"])))
    client = stack.client()
    talks = [Talk(stack, f"s{n}", client).start() for n in range(20)]
    wait_for(lambda: sum(turn.doing == "budget" for turn in talks[0].ask(m.Survey()).turns) == 18)
    hold.release()
    ends = [talk.finish() for talk in talks]
    assert 45_000 < sum(end.usage.budget_tokens for end in ends) <= 50_000
    assert {end.end.problem and end.end.problem.type for end in ends} == {None, "budget_exceeded"}


@pytest.mark.parametrize("jumps", [[-2 * DAY_S], [2 * DAY_S, 0], [-400 * DAY_S]])
def test_a_clock_that_jumps_lifts_no_budget(stack, model, jumps):
    set_clock = settable_clock(stack)
    stack.set(limits_day_tokens=10_000)
    model.script(says("ok", usage=(500, 9500)))
    talk = Talk(stack)
    assert talk.turn().text == "ok"
    for jump_s in jumps:
        set_clock(jump_s)
        ended = talk.turn()
    assert ended.end.problem.type == "budget_exceeded"


def test_few_descriptors_refuse_turns_and_cost_idle_or_waiting_sessions_nothing(stack, model):
    hold = Hold()
    model.respond = lambda request: says(hold, "ok") if model.last_text() == "run" else waits(DAY_S)(request)
    client = stack.client()
    loop = psutil.Process(stack.pids()["loop"])
    loop.rlimit(resource.RLIMIT_NOFILE, (96, 96))
    for number in range(100):
        talk = Talk(stack, f"waits{number}", client).start()
        talk.until(lambda: talk.records(r.Park))  # noqa: B023
    talks = [Talk(stack, f"runs{number}", client).start("run") for number in range(40)]
    hold.release()
    outcomes = [getattr(talk.finish(), "problem", None) for talk in talks]
    assert {problem and problem.type for problem in outcomes} == {None, "overloaded"}
    assert stack.pids()["loop"] == loop.pid


def test_more_clients_than_descriptors_are_refused_and_the_loop_lives(stack):
    Talk(stack)
    loop = psutil.Process(stack.pids()["loop"])
    loop.rlimit(resource.RLIMIT_NOFILE, (96, 96))
    refusals = []
    for _ in range(120):
        try:
            stack.client().call(m.Describe("a"), m.SessionInfo)
        except PerdureError as error:
            refusals.append(error.problem.type)
    assert set(refusals) == {"overloaded"} and len(refusals) < 100 and stack.pids()["loop"] == loop.pid
