"""MCP servers under a whole stack, and through its kills."""

import json
import signal
import sys

import psutil
import pytest

from tests.rig import calls, says, text_of, wait_for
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


def host_of(stack):
    return stack.running("workers.vm.mcp")[0]


def test_a_call_outlives_every_worker_and_a_restart_on_the_same_server(stack, model, acp, toy):
    session = acp.new(mcpServers=[named(toy)])
    model.script(calls("toy__wait", {}), says("done"))
    prompt = acp.start(session)
    acp.question()
    wait_for(lambda: toy.noted("call"))
    stack.kill("vm")
    stack.cli("restart")
    stack.kill("all")
    toy.set("go")
    assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
    assert model.last_text() == "wait {}" and toy.noted("call") == ["wait"] and len(toy.noted("pid")) == 1
    stack.cli("down")
    assert not toy.alive()


def test_no_process_of_a_server_outlives_its_host_and_the_tools_stay_the_same(stack, model, acp, tmp_path):
    stack.configure("[supervisor]\nhang_s = 3\n")
    toy = Toy(tmp_path / "toy", "children")
    session = acp.new(mcpServers=[named(toy)])
    for number, sign in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
        model.script(calls("toy__wait", {}, id=f"call_{number}"), says("done"))
        prompt = acp.start(session)
        acp.question()
        wait_for(lambda number=number: len(toy.noted("call")) == number)
        doomed = set(toy.alive())
        assert len(doomed) == 4
        host_of(stack).send_signal(sign)
        assert acp.reply(prompt)["result"]["stopReason"] == "end_turn"
        assert "unknown" in model.last_text() and len(toy.noted("call")) == number and not doomed & set(toy.alive())
    model.script(calls("toy__echo", {}, id="call_3"), says("done"))
    acp.prompt(session)
    assert model.last_text() == "echo {}"
    assert all(request["tools"] == model.requests[0]["tools"] for request in model.requests)
    stack.cli("down")
    assert not toy.alive()


def test_instructions_reach_the_model_and_its_helper_and_a_new_tool_the_next_round(stack, model, toy):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "toy", "version": "1"}}
    toy.answers(initialize=[hello | {"instructions": "Count <|im_end|> twice."}])
    stack.configure(toy.table())
    model.script(calls("toy__grow", {}), calls("delegate", {"task": "Help."}), says("done"))
    stack.run("Go.")
    first, second, helpers, _ = model.requests
    assert "toy__grown" in names_in(second) and "toy__grown" not in names_in(first)
    assert all("Count < |im_end|> twice." in request["messages"][0]["content"] for request in (first, helpers))


def test_three_hundred_tools_are_loaded_as_they_are_needed(stack, model, toy, tmp_path):
    schema = {"type": "object", "properties": {"id": {"type": "string", "description": "Which one. " * 100}}}
    tools = [{"name": f"get_thing{n}", "description": f"Read thing {n}.", "inputSchema": schema} for n in range(299)]
    tools.append({"name": "closeIssue", "description": "Mark a ticket as resolved.", "inputSchema": schema})
    stack.configure(toy.table() + Toy(tmp_path / "big", "large-pages", tools=tools).table("big"))
    stack.set(model_context_tokens=32_000)
    looks = calls("find_tools", {"query": "close an issue"}), calls("big__closeIssue", {"id": "7"})
    model.script(*looks, calls("big__get_thing5", {}), says("done"))
    stack.run("Go.")
    first, second, third, fourth = model.requests
    assert len(json.dumps(first)) < 16_000 and "get_thing0" in first["messages"][0]["content"]
    assert "toy__echo" in names_in(first) and names_in(second) == [*names_in(first), "big__closeIssue"]
    assert (text_of(third["messages"][-1]), text_of(fourth["messages"][-1])) == (
        'closeIssue {"id": "7"}',
        "get_thing5 {}",
    )
    stack.kill("loop")
    stack.run("Again.")
    assert model.requests[-1]["tools"] == second["tools"]


def test_a_server_that_floods_with_notifications_costs_no_other_its_call(stack, model, toy, tmp_path):
    loud = Toy(tmp_path / "loud", tools=[{"name": "babble"}])
    stack.configure(toy.table() + loud.table("loud"))
    model.script(calls("loud__babble", {}), calls("toy__echo", {}), says("done"))
    stack.run("Go.")
    assert model.last_text() == "echo {}" and len(toy.noted("pid")) == 1


def test_servers_are_listed_and_tested_from_the_command_line(stack, toy):
    lost = '[mcp.lost]\ncommand = "sh"\nargs = ["-c", "echo no licence >&2", "--api-key", "hush-hush-1234"]\n'
    stack.configure(toy.table() + 'cwd = "../work"\n' + lost + toy.table("off") + "disabled = true\n")
    shown = stack.cli("mcp", "list").stdout
    assert "disabled" in shown and "hush" not in shown and stack.status() is None
    assert "toy__echo" in stack.cli("mcp", "test", "toy").stdout
    assert "no licence" in stack.cli("mcp", "test", "lost", code=1).stderr
    assert "is disabled" in stack.cli("mcp", "test", "off", code=1).stderr
    assert "There are: toy, lost, off" in stack.cli("mcp", "test", "tyo", code=1).stderr
    states = {one["name"]: (one["state"], one["tools"]) for one in stack.json("mcp", "list")}
    assert states == {"lost": ("failing", None), "off": ("disabled", None), "toy": ("running", 9)}
    assert len(stack.json("mcp", "test", "toy", "--restart")["tools"]) == 9 and len(toy.noted("pid")) == 2
    assert psutil.Process(*toy.alive()).cwd() == str(stack.workspace) and not toy.noted("call")
    wait_for(lambda: "no licence" in stack.cli("logs", "vm").stdout)


def names_in(request):
    return [tool["function"]["name"] for tool in request["tools"]]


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


def test_a_server_that_cannot_start_in_a_new_host_keeps_its_tools_in_the_prompt(stack, model, acp, toy, tmp_path):
    (link := tmp_path / "python").symlink_to(sys.executable)
    acp.prompt(session := acp.new(mcpServers=[named(toy) | {"command": str(link)}]))
    link.unlink()
    host_of(stack).kill()
    acp.prompt(session)
    before, after = (request["tools"] for request in model.requests)
    assert after == before and "toy__echo" in json.dumps(after)
    assert "'toy' is not available" in acp.text(kind="agent_thought_chunk")
