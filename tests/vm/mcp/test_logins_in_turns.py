"""What a turn does about a server behind OAuth."""

import json
import shutil

import pytest
from starlette.responses import Response

from perdure.protocol.settings import Server
from tests.rig import calls, says, text_of, wait_for
from tests.vm.mcp.oauth_server import OAuthServer, log_in


@pytest.fixture
def server(stack):
    with OAuthServer() as server:
        stack.configure(f'[mcp.desk]\nurl = "{server.url}"\n')
        yield server


def count_once(request):
    """Or has a helper do it, or does nothing, as the prompt says."""
    last = request["messages"][-1]
    if last["role"] == "tool" or text_of(last) == "idle":
        return says(text_of(last))
    return calls("delegate", {"task": "count"}) if text_of(last) == "delegate" else calls("desk__count", {})


def parked(stack, session):
    return wait_for(lambda: (park := stack.state(session).parked) and park.login and park, "the wait for a login")


def test_a_token_is_refreshed_unseen_and_a_watched_turn_is_told_of_a_missing_login(stack, model, server):
    model.respond = count_once
    assert "Run `perdure mcp login desk`" in stack.cli("run", "idle").stderr
    assert stack.json("mcp", "list")[0]["state"] == "needs login"
    log_in(stack, "desk")
    assert stack.run("count")["text"] == "1"
    server.expire()
    assert stack.run("count")["text"] == "2" and server.refreshes == 1

    token = server.authorizations[-1].removeprefix("Bearer ")
    model.script(calls("run", {"command": f"cat {stack.home.logins}/*"}), says("done"))
    stack.run("peek")
    assert "refresh_token" in model.last_text() and token not in json.dumps(stack.records()) + stack.process_log()

    model.respond = count_once
    server.revoke()
    text = stack.run("count")["text"]
    assert "perdure mcp login desk" in text and "Nothing was run" in text and server.calls == 2


def test_an_unattended_turn_waits_for_a_login_through_a_restart_and_only_if_it_calls(stack, model, server):
    model.respond = count_once
    log_in(stack, "desk")
    assert stack.run("count")["text"] == "1"
    server.revoke()
    stack.cli("run", "--detach", "-s", "night", "count")
    assert parked(stack, "night").awaits == "login"
    status = stack.cli("status").stdout
    assert "a login: to the MCP server" in status and "perdure mcp login desk" in status

    stack.cli("down")
    for session, prompt in (("other", "idle"), ("boss", "delegate")):
        stack.cli("run", "--detach", "-s", session, prompt)
    assert stack.json("attach", "other")["text"] == "idle" and "desk__count" in json.dumps(model.requests[-1])
    assert "needs a login" in parked(stack, "boss").about
    stack.kill("loop", "vm")
    stack.cli("mcp", "logout", "desk")
    log_in(stack, "desk")
    assert {stack.json("attach", session)["text"][0] for session in ("night", "boss")} == {"2", "3"}
    assert server.calls == 3 and len(stack.records("night", "park")) == 1


def test_with_an_expired_login_and_no_known_tools_it_waits_at_once_until_the_server_is_disabled(stack, model, server):
    model.respond = count_once
    log_in(stack, "desk")
    server.revoke()
    stack.cli("run", "--detach", "-s", "a", "idle")
    assert parked(stack, "a") and not model.requests
    stack.configure(f'[mcp.desk]\nurl = "{server.url}"\ndisabled = true\n')
    assert stack.json("attach", "a")["text"] == "idle" and "desk__" not in json.dumps(model.requests)


def test_an_authorization_server_that_is_down_costs_the_call_and_not_the_login(stack, model, server):
    model.respond = count_once
    log_in(stack, "desk")
    stack.run("count")
    server.expire()
    server.faults["token"] = "fail"
    stack.cli("run", "--detach", "-s", "b", "count")
    assert "could not be renewed" in stack.json("attach", "b")["text"]
    server.faults.clear()
    assert stack.run("count")["text"] == "2"


def test_a_refusal_that_passes_ends_the_wait_with_no_new_login(stack, model, server):
    model.respond = count_once
    log_in(stack, "desk")
    stack.run("count")
    server.faults["mcp"] = Response(status_code=401)
    stack.cli("run", "--detach", "-s", "b", "count")
    parked(stack, "b")
    server.faults.clear()
    assert stack.json("attach", "b")["text"] == "2"


def test_a_token_that_its_server_repeats_is_masked(vm, stack, server):
    log_in(stack, "desk")
    shutil.copytree(stack.home.logins, vm.worker.home.logins)
    vm.keep(desk=Server(url=server.url))
    assert vm.names()
    assert vm.call("desk__echo", text=server.authorizations[-1]).text == "Bearer [masked: token]"
