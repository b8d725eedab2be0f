"""Whatever a client sends or fails to read, it gets the right error, and nobody else notices."""

import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.rig import says, wait_for

from .client import STEER, V1, words
from .strategies import CHANGES, LINES


def requests(session, cwd):
    """A good request for each method that leaves the session usable."""
    about, setup = {"sessionId": session}, {"cwd": cwd, "mcpServers": []}
    return {
        "session/new": setup,
        "session/list": {},
        "session/load": about | setup,
        "session/resume": about | setup,
        "session/prompt": about | {"prompt": words("go")},
        "session/cancel": about,
        "session/close": about,
        "session/set_mode": about | {"modeId": "allow"},
        "session/set_config_option": about | {"configId": "model", "value": "(default)"},
        STEER: about | {"expectedRunId": "run_0", "prompt": words("go")},
    }


def test_each_mistake_gets_its_code_and_the_connection_lives(connect, stack):
    acp = connect()
    good = requests(session := acp.new(), acp.cwd)
    stdio = {"name": "a", "command": "x", "args": [], "env": []}
    mistakes = [
        ("session/new", {"cwd": "relative"}, -32602),
        ("session/new", {"cwd": f"{acp.cwd}/missing"}, -32602),
        ("session/new", {"cwd": "/\0"}, -32602),
        ("session/new", {"cwd": None}, -32602),
        ("session/new", {"mcpServers": [stdio, stdio]}, -32602),
        ("session/new", {"mcpServers": [{"type": "pigeon", "name": "a", "url": "x", "headers": []}]}, -32602),
        ("session/new", {"systemPrompt": {"mode": "prepend", "content": words("x")}}, -32602),
        ("session/list", {"cursor": "junk"}, -32602),
        ("session/load", {"sessionId": "unknown"}, -32002),
        ("session/prompt", {"sessionId": "unknown"}, -32002),
        ("session/prompt", {"sessionId": "../x"}, -32602),
        ("session/prompt", {"sessionId": 5}, -32602),
        ("session/prompt", {"prompt": "text"}, -32602),
        ("session/prompt", {"prompt": words(" ")}, -32602),
        ("session/prompt", {"prompt": [{"type": "audio", "data": "", "mimeType": "audio/wav"}]}, -32602),
        ("session/prompt", {"prompt": [{"type": "image", "data": "?", "mimeType": "image/png"}]}, -32602),
        ("session/set_config_option", {"value": "unknown"}, -32602),
        ("session/fly", {}, -32601),
    ]
    before = set(stack.home.sessions.glob("[!.]*"))
    for method, change, code in mistakes:
        assert acp.ask(method, good.get(method, {}) | change)["error"]["code"] == code, (method, change)
    assert acp.ask("initialize", {"protocolVersion": "1"})["error"]["code"] == -32602
    assert acp.ask("session/new", [])["error"]["code"] == -32602
    acp.notify("session/prompt", good["session/prompt"])
    acp.write(b'{"jsonrpc": "2.0", "id": "never asked", "result": {}}')
    acp.write(b"{broken")
    assert acp.next()["error"]["code"] == -32700
    assert "result" in acp.prompt(session) and stack.state(session).turns == 1
    assert set(stack.home.sessions.glob("[!.]*")) == before


def test_nesting_of_any_depth_gets_an_answer(connect):
    acp = connect()
    for depth in (500, *range(940, 1000, 3), 100_000):
        params = b'{"cwd":"/missing","_meta":{"systemPrompt":%b}}' % (b"[" * depth + b"]" * depth)
        acp.write(b'{"jsonrpc":"2.0","id":0,"method":"session/new","params":%b}' % params)
        assert acp.next()["error"]["code"] in (-32700, -32600, -32602)


def test_no_line_or_parameter_harms_the_relay_or_a_worker(connect, stack):
    acp = connect()
    good, pids = requests(acp.new(), acp.cwd), stack.pids()

    @settings(max_examples=150, suppress_health_check=list(HealthCheck), database=None)
    @given(LINES, st.sampled_from(sorted(good)), CHANGES)
    def survives(line, method, changes):
        acp.write(line)
        reply = acp.ask(method, good[method] | changes)
        assert reply.get("error", {}).get("code") != -32603

    survives()
    assert stack.pids() == pids


@pytest.mark.parametrize(
    "line",
    [
        b"x" * 257,
        b'{"jsonrpc":"2.0","id":9,"method":"session/new","params":{"data":"%s"}}' % (b"x" * 257),
        b'{"jsonrpc":"2.0","id":9,"method":"session/prompt","params":{"prompt":[{"text":"%s"}]}}' % (b"x" * 257),
    ],
    ids=["no JSON", "no prompt", "no image"],
)
def test_a_line_over_the_limit_is_reported_and_ends_the_relay(connect, own_stack, line):
    own_stack.set(limits_max_line_bytes=256)
    acp = connect(V1, own_stack, stderr=subprocess.DEVNULL)
    with suppress(BrokenPipeError):
        acp.write(line)
    assert "limits.max_line_bytes" in acp.next()["error"]["message"] and acp.process.wait() == 1


def test_a_client_that_stops_reading_holds_up_nobody_and_loses_nothing(connect, stack, model):
    pieces = [f"{n:0999} " for n in range(1000)]
    model.script(says(*pieces), says("ok"))
    stalled, other = connect(), connect()
    prompt = stalled.start(session := stalled.new())
    wait_for(lambda: stack.records(session, "end"))
    assert "result" in other.prompt(other.new())
    assert "result" in stalled.reply(prompt) and stalled.text() == "".join(pieces)
    stalled.send("session/load", requests(session, stalled.cwd)["session/load"])
    assert stalled.close() == 0


def test_a_last_line_without_a_newline_is_answered_before_the_exit(stack):
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": 5}).encode()
    assert json.loads(stack.cli("acp", input=line).stdout)["error"]["code"] == -32600


def test_a_missing_profile_is_an_error_for_the_editor_and_the_shell(stack):
    line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": V1}).encode()
    ended = stack.cli("--profile", "nope", "acp", input=line, code=1)
    assert json.loads(ended.stdout)["error"]["data"]["type"] == "no_such_profile" and "nope" in ended.stderr


def test_the_relay_loads_neither_click_nor_asyncio():
    code = "import sys, perdure.cli.acp.relay; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-Pc", code], capture_output=True, text=True, check=True).stdout.split()
    assert "zmq" in loaded and not {"click", "asyncio", "aiohttp", "rich"} & set(loaded)
