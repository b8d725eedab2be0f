"""Clients that other people wrote, each through a kill in mid-answer."""

import asyncio
import json
import subprocess
from contextlib import suppress

import acp
import psutil
import pytest
from acp import schema
from acp.experimental import v2
from acp.transports import spawn_stdio_transport

from tests.rig import PATIENCE_S, Hold, calls, need, says, wait_for
from tests.rig.stack import PROGRAM
from tests.vm.mcp.test_real_servers import EVERYTHING

from .npm import installed

pytestmark = pytest.mark.slow


@pytest.fixture
def crash(own_stack, model):
    """Scripts a turn that needs permission, and returns a function that kills the whole stack in its answer."""
    own_stack.set(tools_approval="ask")
    model.script(calls("write_file", {"path": "made", "content": "x\n"}), says("one ", hold := Hold(), "two"))

    def crash():
        hold.wait_until_reached()
        own_stack.kill("all")
        hold.release()

    yield crash
    assert (own_stack.workspace / "made").read_text() == "x\n"


class Editor:
    def __init__(self, types):
        self.types, self.text, self.idle = types, "", asyncio.Queue()

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk":
            self.text += update.content.text
        elif getattr(update, "state", None) == "idle":
            self.idle.put_nowait(update)

    async def request_permission(self, **_):
        outcome = {"outcome": "selected", "optionId": "allow"}
        return self.types.RequestPermissionResponse.model_validate({"outcome": outcome})


def test_the_official_python_client_finishes_a_turn_in_version_1(own_stack, crash, caplog):
    async def converse():
        editor, cwd = Editor(schema), str(own_stack.workspace)
        async with acp.spawn_agent_process(editor, PROGRAM, "acp", env=own_stack.env, cwd=cwd) as (agent, _):
            await agent.initialize(protocol_version=1)
            session = (await agent.new_session(cwd=cwd, mcp_servers=[])).session_id
            prompt = agent.prompt(session_id=session, prompt=[schema.TextContentBlock(type="text", text="go")])
            response, _ = await asyncio.gather(prompt, asyncio.to_thread(crash))
            listed = await agent.list_sessions(cwd=cwd)
            assert [one.session_id for one in listed.sessions] == [session]
            return response.stop_reason, editor.text

    assert asyncio.run(converse()) == ("end_turn", "one two") and not caplog.records


def test_the_official_python_client_finishes_a_turn_in_version_2(own_stack, crash, caplog):
    async def converse():
        editor, cwd = Editor(v2.schema), str(own_stack.workspace)
        async with spawn_stdio_transport(PROGRAM, "acp", env=own_stack.env, cwd=cwd) as (reader, writer, _):
            agent = v2.connect_to_agent(editor, writer, reader)
            await agent.initialize(protocol_version=2, info=v2.schema.Implementation(name="tests", version="0"))
            session = (await agent.new_session(cwd=cwd)).session_id
            await agent.prompt(session_id=session, prompt=[v2.schema.TextContentBlock(text="go")])
            await asyncio.to_thread(crash)
            idle = await asyncio.wait_for(editor.idle.get(), PATIENCE_S)
            await agent.close()
            return idle.stop_reason, editor.text

    assert asyncio.run(converse()) == ("end_turn", "one two") and not caplog.records


def acpx(stack, *args):
    need("node")
    options = ["--cwd", stack.workspace, "--agent", f"{PROGRAM} acp", "--approve-all", "--ttl", "1"]
    command = [installed("acpx@0.19.1") / ".bin" / "acpx", *options, "--format", "quiet", *args]
    return subprocess.Popen(command, env=stack.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)


def output(child):
    text, _ = child.communicate(timeout=PATIENCE_S)
    assert child.returncode == 0
    return text.strip()


def running(stack, program):
    for process in stack.processes():
        with suppress(psutil.NoSuchProcess):
            if any(program in argument for argument in process.cmdline()):
                return True
    return False


def test_acpx_finishes_a_turn(own_stack, crash):
    child = acpx(own_stack, "exec", "go")
    crash()
    assert output(child) == "one two"


def test_a_lasting_session_of_acpx_goes_on_in_a_new_process(own_stack, model):
    output(acpx(own_stack, "sessions", "new"))
    for text in ("first", "second"):
        assert output(acpx(own_stack, "prompt", text)) == "ok"
        wait_for(lambda: not running(own_stack, "acpx"), "acpx to let its agent go")
    assert "first" in json.dumps(model.requests[-1]["messages"])


def test_the_reference_mcp_server_is_called_from_an_acp_session(connect, own_stack, model):
    server = installed(EVERYTHING) / ".bin" / "mcp-server-everything"
    model.script(calls("all__echo", {"message": "ping"}), calls("all__get-tiny-image", {}), says("done"))
    client = connect(on=own_stack)
    session = client.new(mcpServers=[{"name": "all", "command": need("node"), "args": [str(server)], "env": []}])
    assert client.prompt(session)["result"]["stopReason"] == "end_turn"
    echo, image = (update["content"] for update in client.updates("tool_call_update") if "content" in update)
    assert "ping" in echo[0]["content"]["text"] and image[-1]["content"]["type"] == "image"
    assert running(own_stack, server.name)
    client.call("session/close", {"sessionId": session})
    wait_for(lambda: not running(own_stack, server.name), "the server to stop")
