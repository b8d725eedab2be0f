"""MCP servers as people paste them, and the variables in their settings."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from perdure.protocol.errors import PerdureError
from perdure.protocol.settings import Filled, Server, config

NPX = Server("npx", ("-y", "desk"))
URL = "https://example.com/mcp"
AT_URL = f'url = "{URL}"\n'


@pytest.fixture(autouse=True)
def user_home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")


def server(read, table, **environ):
    return replace(read(f"[mcp.a]\n{table}", **environ).mcp["a"], filled=Filled())


@pytest.mark.parametrize("heading", ["mcp_servers", "mcpServers", "context_servers", "servers", "mcp.servers"])
def test_the_headings_of_other_clients_are_accepted_beside_perdures_own(read, heading):
    found, sources = read.explain(f'[mcp.b]\n{AT_URL}[{heading}.a]\ncommand = "npx"\nargs = ["-y", "desk"]')
    assert found.mcp == {"a": NPX, "b": Server(url=URL)}
    assert sources["mcp.a.args"].endswith("line 5")


def test_a_server_may_still_be_called_servers(read):
    assert list(read('[mcp.servers]\ncommand = "x"\nenv = { A = "b" }').mcp) == ["servers"]


@pytest.mark.parametrize(
    ("table", "meant"),
    [
        ('type = "stdio"\ncommand = "npx -y desk"\nautoApprove = []\ntrust = false\ntools = ["*"]', NPX),
        ('args = ["desk"]\ncommand = "npx -y"\ndescription = "Tickets"', NPX),
        ('type = "local"\ncommand = ["npx", "-y", "desk"]\nenabled = true', NPX),
        ('source = "custom"\ncommand = { path = "npx", args = ["-y", "desk"] }', NPX),
        ("command = \"x 'a b' ~/c --in=~/d e~ ~f\"", Server("x", ("a b", "/home/me/c", "--in=/home/me/d", "e~", "~f"))),
        ('command = "/opt/My App/serve"', Server("/opt/My App/serve")),
        ('command = "/opt/serve --stdio"', Server("/opt/serve", ("--stdio",))),
        ('command = "/bin/sh go.sh"', Server("/bin/sh", ("go.sh",))),
        ('command = "./serve"\ncwd = "~/desk"', Server("/home/me/desk/serve", cwd="/home/me/desk")),
        (
            'command = "x"\nenvironment = { A = "~/a" }\nenv_vars = ["T"]',
            Server("x", env={"A": "/home/me/a", "T": "t"}),
        ),
        (f'type = "streamable-http"\nhttpUrl = "{URL}"\nenabled = false', Server(url=URL, disabled=True)),
        (f'type = "streamableHttp"\nserverUrl = "{URL}"\ntimeout = "60"', Server(url=URL, call_s=60)),
        (f'transport = {{ type = "http", url = "{URL}" }}\ntimeout = 30000', Server(url=URL, call_s=30)),
        (
            f'{AT_URL}auth = {{ CLIENT_ID = "c", CLIENT_SECRET = "${{T}}" }}',
            Server(url=URL, client_id="c", client_secret="t"),
        ),
        (
            f'{AT_URL}oauth = {{ enabled = false, scope = "a b", callbackPort = 80 }}',
            Server(url=URL, scopes=("a", "b"), login_port=80),
        ),
        (f"{AT_URL}startup_timeout_ms = 2500\ntool_timeout_sec = 9", Server(url=URL, start_s=2.5, call_s=9)),
        (
            f'{AT_URL}bearer_token_env_var = "T"\nhttp_headers.A = "a"\nenv_http_headers.B = "T"',
            Server(url=URL, headers={"Authorization": "Bearer t", "A": "a", "B": "t"}),
        ),
    ],
)
def test_the_keys_of_other_clients_mean_what_they_mean_there(read, table, meant):
    assert server(read, table, T="t") == meant


def test_a_program_with_a_space_in_its_path_is_not_split(read):
    (program := read.home.root / "my tools" / "serve").parent.mkdir()
    program.touch()
    assert server(read, 'command = "my tools/serve"') == Server(str(program))


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ('type = "sse"', "speaks only stdio and streamable HTTP"),
        ('autoApprove = ["list", "get"]', 'allow = ["a__list", "a__get"]'),
        ("trust = true", 'allow = ["a__*"]'),
        ('disabled_tools = ["drop"]', 'deny = ["a__drop"]'),
        ("includeTools = []", 'deny = ["a__TOOL"]'),
        ('default_tools_approval_mode = "prompt"', '"a__*" in ask'),
        ("sandboxEnabled = true", "runs on the host"),
        ('envFile = ".env"', "${VAR}"),
        ("timeout = 3000", "call_s = 3000 or call_s = 3."),
        ('colour = "red"', "A server has command, args"),
        ('enabled = "maybe"', "neither true nor false"),
        ('httpUrl = "https://example.com/other"', "contradicts"),
        ('command = "cd desk && npm start"', 'command = "sh"'),
        ('command = "TOKEN=hunter2 serve"', "env = {"),
        ('command = "serve \'a"', "quote"),
        ('com = { command = "x" }', "needs quotes"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_line_and_what_does_it_here(read, line, advice):
    refusal = read.refusal(f"[mcp_servers.a]\n{AT_URL}{line}")
    assert advice in refusal and "line 3" in refusal and "hunter2" not in refusal


@pytest.mark.parametrize(
    ("toml", "advice"),
    [
        ('[limits]\n{\n  "mcpServers": {"a": {"command": "x"}}\n}', "perdure mcp add --file"),
        ('"mcpServers": {\n  "a": {"command": "x"}\n}', "perdure mcp add --file"),
        ('[mcp.a]\nenv = { "A": "b" }', "= in place of :"),
        ('[mcp]\ncommand = "x"', "[mcp.NAME]"),
        ('[[mcp_servers]]\ncommand = "x"', "[mcp.NAME]"),
        ('[mcp.a]\ncommand = "x"\n[mcpServers.a]\ncommand = "y"', "stands twice"),
        ('[mcp."a.b"]\ncommand = "x"\nexcludeTools = ["c"]', "NAME is what the names of its tools begin with"),
    ],
)
def test_a_block_of_the_wrong_shape_is_told_so(read, toml, advice):
    assert advice in read.refusal(toml)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("${A}/${A}", "x y/x y"),
        ("${env:A} {env:A}", "x y x y"),
        ("${A:-z} ${EMPTY:-z} ${UNSET:-}.", "x y z ."),
        ("$${A} $A $$ {A}", "${A} $A $$ {A}"),
        ("p${A ${PWD##*/}", "p${A ${PWD##*/}"),
        ("${INNER}", "~/${A}"),
        ("${userHome}/a", "/home/me/a"),
    ],
)
def test_a_variable_is_filled_in_once_and_stays_one_argument(read, written, meant):
    found = server(read, f'command = "x"\nargs = ["{written}"]\nenv.K = "{written}"', A="x y", EMPTY="", INNER="~/${A}")
    assert found == Server("x", (meant,), {"K": meant})


def test_any_setting_takes_a_variable(read):
    table = 'command = "${D}/serve --in ${D}"\ncwd = "${D}"\ncall_s = "${N}"\ndisabled = "${OFF:-no}"'
    assert server(read, table, D="/a b", N="7") == Server("/a b/serve", ("--in", "/a b"), cwd="/a b", call_s=7)


def test_a_setting_from_the_environment_is_handed_to_the_stack_as_it_was_written(read):
    environ = {"PERDURE_MCP_A_COMMAND": "${D}/serve", "D": "/opt"}
    assert read(**environ).mcp["a"].command == "/opt/serve"
    assert config.variables(environ) == {"PERDURE_MCP_A_COMMAND": ("${D}/serve", False)}


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        ("${UNSET}", "the variable UNSET, which is not set"),
        ("${EMPTY}", "the variable EMPTY, which is empty"),
        ("${input:key}", "only an editor"),
        ("${workspaceFolder}/a", "only an editor"),
    ],
)
def test_a_variable_that_cannot_be_filled_in_turns_its_server_off_and_is_named(read, written, fault):
    settings = read(f'[mcp.a]\ncommand = "x"\n[mcp.a.env]\nB = "b"\nK = "{written}"\n[mcp.b]\n{AT_URL}', EMPTY=" ")
    assert settings.mcp["a"].disabled and not settings.mcp["b"].disabled
    with pytest.raises(PerdureError, match=r"mcp\.a\.env \(.*config\.toml, line 5\)") as caught:
        config.require_variables(settings)
    assert fault in str(caught.value.problem)


def test_a_server_that_is_turned_off_needs_no_variable(read):
    assert read('[mcp.a]\nurl = "${UNSET}"\nenabled = false').mcp["a"].filled.problem is None


def test_an_error_does_not_show_a_variables_value(read):
    refusal = read.refusal(f'[mcp.a]\n{AT_URL}call_s = "${{N}}"', N="hunter2")
    assert "${N}" in refusal and "hunter2" not in refusal


def test_a_variable_is_a_secret_by_its_name_its_looks_or_its_place(read):
    environ = {"DESK_TOKEN": "hunter1", "A": "hunter2", "B": "k3" * 12, "C": "hunter4", "FOLDER": "/srv/notes"}
    table = 'command = "x ${DESK_TOKEN} --api-key ${A} ${B} ${FOLDER}"\nenv.PASSWORD = "${C}"'
    settings = read(f"[mcp.a]\n{table}", **environ)
    assert set(config.written_secrets(settings)) == set(environ.values()) - {"/srv/notes"}
    assert config.written_secrets(read(f"[mcp.a]\n{table}")) == []


def test_a_home_without_a_server_does_not_import_these_modules(read):
    read("[limits]\nmax_rounds = 3")
    code = (
        "import pathlib, sys; from perdure.protocol.paths import Home; from perdure.protocol.settings import config;"
        "config.load(Home(pathlib.Path(sys.argv[1])), {}); print(*sys.modules)"
    )
    assert b"settings.mcp" not in subprocess.check_output([sys.executable, "-c", code, read.home.root])


def test_a_variable_that_a_server_is_given_is_left_for_it_to_fill_in(read):
    table = 'command = "sh"\nargs = ["${OWN}", "${OWN:-prod}", "${PASSED}"]\nenv = { OWN = "a", PASSED = "${PASSED}" }'
    assert server(read, table, OWN="b", PASSED="c").args == ("${OWN}", "${OWN:-prod}", "c")
