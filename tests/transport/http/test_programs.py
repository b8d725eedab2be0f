"""Schemas, a session's rules and MCP servers, in the session API."""

from contextlib import closing

from tests.rig import Stack, calls, says
from tests.vm.mcp.toys import Toy

from .web import Web


def test_an_answer_is_held_to_its_schema_and_a_bad_schema_reaches_no_model(web):
    path = web.session()
    refused = web.request(f"{path}/prompt", {"content": "Count.", "schema": {"type": "integr"}})
    assert refused.refusal == (400, "invalid_schema") and not web.model.requests
    web.model.script(says("Seven."), says("7"))
    started = web.ok(f"{path}/prompt", {"content": "Count.", "schema": {"type": "integer"}, "wait": True})
    assert (started["turn"], started["result"]["output"]) == (1, 7)
    assert list(web.stream(f"{path}/events?until=idle"))[-1].data["output"] == 7


def test_a_session_is_made_with_rules_or_not_at_all(web):
    refused = web.request("/api/sessions", {"id": "misruled", "rules": {"deny": ["rm *"]}})
    assert refused.refusal == (400, "invalid_request") and web.request("/api/sessions/misruled").status == 404
    path = web.session(rules={"deny": ["run rm *"]})
    web.model.script(calls("run", {"command": "rm x"}), says("No."))
    web.ok(f"{path}/prompt", {"content": "Go.", "wait": True})
    assert "the session's rules" in web.model.last_text() and web.ok(path)["rules"] == {"deny": ["run rm *"]}


def test_servers_are_listed_and_tested(model, tmp_path):
    with closing(Stack(model.url)) as stack:
        stack.configure(Toy(tmp_path / "toy").table() + '[mcp.lost]\ncommand = "no-such-program"\n')
        web = Web(stack, model).start()
        assert len(web.ok("/api/mcp/toy/test", {})["tools"]) == 9
        assert web.request("/api/mcp/lost/test", {}).refusal == (502, "mcp_unavailable")
        assert web.request("/api/mcp/none/test", {}).refusal == (404, "no_such_server")
        assert [one["state"] for one in web.ok("/api/mcp")["servers"]] == ["failing", "running"]
