"""MCP servers under a whole stack, and through its kills."""

import json
import sys

import pytest

from tests.rig import calls, says, wait_for
from tests.rig.stack import API_KEY, PROGRAM
from tests.transport.acp.client import Client
from tests.vm.mcp.toys import Toy


@pytest.fixture
def acp(stack):
    stack.set(tools_approval="auto")
    with Client([PROGRAM, "acp"], stack.env, stack.workspace) as client:
        yield client


def named(toy, **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    return {"name": "toy", "command": sys.executable, "args": list(toy.args), "env": variables}


def test_a_clients_server_is_asked_about_and_its_call_survives_the_loop(stack, model, acp, toy):
    model.script(calls("toy__env", {}), calls("toy__wait", {}, id="call_2"), says("done"))
    session = acp.new(mcpServers=[named(toy, API_TOKEN="hush-hush-1234")])
    prompt = acp.start(session)
    acp.question(), acp.question()
    wait_for(lambda: "wait" in toy.noted("call"))
    stack.kill("loop")
    toy.set("go")
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert model.last_text() == "wait {}" and toy.noted("call") == ["env", "wait"]
    assert "PERDURE_MODEL" not in model.last_text(1) and API_KEY not in model.last_text(1)
    assert "hush-hush" not in json.dumps(stack.records(session)) + stack.process_log()
    acp.call("session/delete", {"sessionId": session})
    wait_for(lambda: not toy.alive() and not list((stack.home.machines / "mcp").iterdir()))


def test_no_process_of_a_server_outlives_a_kill_and_the_tools_stay_the_same(stack, model, acp, tmp_path):
    toy = Toy(tmp_path / "toy", "children")
    session = acp.new(mcpServers=[named(toy)])
    for number, victim in enumerate(("vm", "all"), 1):
        model.script(calls("toy__wait", {}, id=f"call_{number}"), says("done"))
        prompt = acp.start(session)
        acp.question()
        wait_for(lambda number=number: len(toy.noted("call")) == number)
        doomed = set(toy.alive())
        assert len(doomed) == 4
        stack.kill(victim)
        assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
        assert "unknown" in model.last_text() and len(toy.noted("call")) == number
        wait_for(lambda doomed=doomed: not doomed & set(toy.alive()))
    model.script(calls("toy__echo", {}, id="call_3"), says("done"))
    acp.prompt(session)
    assert model.last_text() == "echo {}"
    assert all(request["tools"] == model.requests[0]["tools"] for request in model.requests)
    stack.cli("down")
    wait_for(lambda: not toy.alive())


def test_a_configured_server_serves_a_command_and_a_broken_one_is_reported(stack, model, toy):
    stack.configure(
        f"[mcp.toy]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(toy.args)}\n"
        '[mcp.lost]\ncommand = "no-such-program"\n'
    )
    model.script(calls("toy__echo", {"word": "hi"}), says("done"))
    assert "no-such-program: No such file" in stack.cli("run", "go").stderr
    assert model.last_text() == 'echo {"word": "hi"}'


def test_a_server_on_a_transport_that_is_not_offered_costs_only_its_own_tools(model, acp):
    session = acp.new(mcpServers=[{"type": "sse", "name": "old", "url": "ftp://127.0.0.1/sse", "headers": []}])
    assert acp.prompt(session)["result"]["stopReason"] == "end_turn"
    assert "'old' is not available" in acp.text(kind="agent_thought_chunk")


def test_a_server_that_cannot_start_after_a_restart_keeps_its_tools_in_the_prompt(stack, model, acp, toy, tmp_path):
    (link := tmp_path / "python").symlink_to(sys.executable)
    acp.prompt(session := acp.new(mcpServers=[named(toy) | {"command": str(link)}]))
    link.unlink()
    stack.kill("vm")
    acp.prompt(session)
    before, after = (request["tools"] for request in model.requests)
    assert after == before and "toy__echo" in json.dumps(after)
    assert "'toy' is not available" in acp.text(kind="agent_thought_chunk")
