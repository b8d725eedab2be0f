"""`mcp add` and `mcp remove`, and what a server's variables mean for the other commands."""

import json
import tomllib

import pytest

from perdure.cli.mcp import server_file
from perdure.protocol.errors import PerdureError
from tests.rig import calls, says, wait_for

MINE = "# Mine\n[limits]\nmax_rounds   = 7  # enough\n"
DESK = {"command": "npx", "args": ["-y", "https://example.com/a,]"]}
BLOCK = json.dumps({"mcpServers": {"desk": DESK}}, indent=2)
NEEDS_TOKEN = '[mcp.desk]\ncommand = "true"\nargs = ["${DESK_TOKEN}"]\n'


def servers(stack):
    return tomllib.loads(stack.home.config.read_text())["mcp"]


def test_servers_are_added_and_removed_and_the_users_text_stays(stack):
    stack.home.config.write_bytes(mine := MINE.replace("\n", "\r\n").encode())
    stack.home.config.chmod(0o644)
    (stack.workspace / "serve.py").touch()
    stack.env["DESK_TOKEN"] = "hunter2"
    said = stack.cli("mcp", "add", "desk", "--env", "T=${DESK_TOKEN}", "--", "python", "-u", "serve.py", "~/a").stderr
    assert said.endswith("`perdure mcp test desk` tries it.\n")
    assert stack.json("mcp", "add", "web", "https://example.com/mcp", "--header", "X-Key: a:b")["added"] == ["web"]
    arguments = ["-u", str(stack.workspace / "serve.py"), "~/a"]
    assert servers(stack) == {
        "desk": {"command": "python", "args": arguments, "env": {"T": "${DESK_TOKEN}"}},
        "web": {"url": "https://example.com/mcp", "headers": {"X-Key": "a:b"}},
    }
    assert stack.home.config.stat().st_mode & 0o777 == 0o600
    assert "already" in stack.cli("mcp", "add", "desk", "--", "other", code=1).stderr
    stack.cli("mcp", "remove", "desk")
    assert "It has web." in stack.cli("mcp", "remove", "desk", code=1).stderr
    assert stack.json("mcp", "remove", "web")["removed"] == "web"
    assert stack.home.config.read_bytes() == mine


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["a", "npx", "-y", "desk"], "put -- before"),
        (["a", "docker", "run", "-e", "A=1", "image"], "Put -- before"),
        (["--", "npx", "-y", "desk"], "Give a NAME"),
        (["a", "example.com/mcp"], "is no address"),
        (["a", "https://example.com/mcp", "--header", "Authorization: Bearer "], "single quotes"),
        (["a", "--", "serve", "${workspaceFolder}"], "only an editor"),
    ],
)
def test_a_slip_on_the_command_line_is_named_and_nothing_is_written(stack, words, advice):
    assert advice in stack.spawn("mcp", "add", *words).communicate()[1].decode()
    assert not stack.home.config.exists()


def test_commands_at_once_lose_no_server(stack):
    for child in [stack.spawn("mcp", "add", name, "--", "x") for name in "abcd"]:
        stack.finish(child)
    assert sorted(servers(stack)) == list("abcd")


def test_another_clients_file_is_added_whole_or_not_at_all(stack):
    theirs = {
        "desk": {
            "command": "desk --stdio",
            "env": {"T": "$DESK_TOKEN", "K": "${input:api-key}", "N": None},
            "timeout": 60,
            "enabled": True,
            "autoApprove": ["list"],
        },
        "old": {"type": "sse", "url": "https://example.com/sse"},
    }
    block = json.dumps({"permissions": {}, "mcpServers": theirs}).encode()
    assert "mcpServers.old.type" in stack.cli("mcp", "add", "--file", "-", input=block, code=1).stderr
    assert not stack.home.config.exists()
    said = stack.cli("mcp", "add", "desk", "--file", "-", input=block).stderr
    assert 'allow = ["desk__list"]' in said and "DESK_TOKEN, which is not set" in said and "not its permissions" in said
    assert servers(stack) == {
        "desk": {
            "command": "desk",
            "args": ["--stdio"],
            "env": {"T": "${DESK_TOKEN}", "K": "${API_KEY}"},
            "call_s": 60,
            "disabled": False,
        }
    }


def test_a_server_that_makes_the_settings_invalid_can_be_removed(stack):
    stack.configure(f'[mcp_servers.old]\ntype = "sse"\n[mcp_servers.old.headers]\nA = "b"\n\n{MINE}')
    stack.cli("mcp", "remove", "old")
    assert stack.home.config.read_text() == MINE


@pytest.mark.parametrize(
    "text",
    [
        BLOCK,
        BLOCK[1:-1].strip() + ",",
        f'"desk": {json.dumps(DESK)}',
        f"```json\n{BLOCK}\n```\n",
        "// mcp.json\n" + BLOCK.replace('"npx",', '"npx", /* or bunx */').replace("]\n", "],  // last\n"),
        json.dumps({"mcp": {"servers": {"desk": DESK}}, "inputs": []}),
        f'# Codex\nmodel = "m"\n[mcp_servers.desk]\ncommand = "npx"\nargs = {json.dumps(DESK["args"])}',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_block_is_read_as_readmes_and_clients_have_it(text, encoding):
    assert {name: table for name, (_, table) in server_file.read(text.encode(encoding), "f", []).items()} == {
        "desk": DESK
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no MCP server"),
        ("[]", "holds no MCP server"),
        (BLOCK.replace('"npx",', '"npx"'), "line 5"),
        ('{"a": {"url": "x"}, "a": {"url": "y"}}', "stands twice"),
        ('{"a":' * 100_000, "cannot be read as JSON"),
    ],
    ids=range(5),
)
def test_a_block_that_cannot_be_read_says_why(text, cause):
    with pytest.raises(PerdureError, match=cause):
        server_file.read(text.encode(), "f", [])


def test_no_stack_is_started_for_work_without_a_variable_that_a_server_needs(stack):
    stack.configure(NEEDS_TOKEN)
    for command in (["run", "hi"], ["up"], ["up", "--foreground"]):
        assert "line 3) needs the variable DESK_TOKEN" in stack.cli(*command, code=1).stderr
    assert not stack.processes()


def test_a_shell_without_the_variable_uses_and_stops_a_stack_that_has_it(stack, model):
    stack.configure(NEEDS_TOKEN)
    stack.env["DESK_TOKEN"] = "hunter2"
    stack.run("hi")
    assert "hunter2" not in stack.cli("config", "show").stdout
    supervisor = stack.status().pid
    del stack.env["DESK_TOKEN"]
    assert stack.json("config", "show")["stack"] == {"differs": []}
    stack.set(limits_max_rounds=3)
    stack.run("again")
    assert stack.status().pid == supervisor
    for command in (["status"], ["sessions", "list"], ["logs"], ["down"]):
        stack.cli(*command)


def test_a_question_is_answered_from_a_shell_without_the_variable_though_the_stack_was_stopped(stack, model):
    stack.configure(NEEDS_TOKEN)
    stack.set(tools_approval="ask")
    model.script(calls("run", {"command": "true"}), says("done"))
    stack.env["DESK_TOKEN"] = "hunter2"
    stack.run("hi", "--detach")
    wait_for(lambda: stack.state().open_turn.open_question)
    del stack.env["DESK_TOKEN"]
    stack.cli("down")
    stack.cli("answer", "a", "allow")
    wait_for(lambda: stack.state().open_turn is None)
    assert "DESK_TOKEN" in stack.cli("run", "more", code=1).stderr


def test_a_secret_that_lands_in_an_argument_reaches_the_server_and_no_log(stack):
    stack.configure("""[mcp.desk]\ncommand = "sh"\nargs = ["-c", 'echo $0 | tee got >&2', "${DESK_TOKEN}"]""")
    stack.env["DESK_TOKEN"] = "correct-horse"  # which only its variable's name gives away
    said = stack.cli("run", "hi").stderr
    assert (stack.home.root / "got").read_text() == "correct-horse\n"
    wait_for(lambda: "[masked: DESK_TOKEN]" in stack.process_log())
    assert "correct-horse" not in said + stack.process_log()


def test_service_install_names_the_variables_that_the_service_needs(stack):
    stack.configure(NEEDS_TOKEN)
    stack.env |= {"DESK_TOKEN": "hunter2", "XDG_CONFIG_HOME": str(stack.root / "xdg")}
    said = stack.cli("service", "install").stderr
    assert "DESK_TOKEN" in said and "EnvironmentFile" in said and "hunter2" not in said
