"""An editor on a machine where no model has been chosen."""

import subprocess

import pytest
from click.testing import CliRunner

from perdure.cli import init
from tests.cli.terminal.terminal import Terminal
from tests.rig.stack import API_KEY

from .client import BUZZ, V1, V2
from .schema import checker

CAN_RUN_IT = {
    "v1": V1 | {"clientCapabilities": {"auth": {"terminal": True}}},
    "v2": V2 | {"capabilities": {"auth": {"terminal": {}}}},
    "buzz": BUZZ | {"clientCapabilities": {"auth": {"terminal": True}}},
}
OLDER = V1 | {"clientCapabilities": {"_meta": {"terminal-auth": True}}}


@pytest.fixture
def bare(own_stack):
    own_stack.env = {name: value for name, value in own_stack.env.items() if not name.startswith("PERDURE_MODEL_")}
    return own_stack


@pytest.mark.parametrize("dialect", CAN_RUN_IT)
def test_an_editor_is_sent_to_the_set_up_and_its_connection_then_works(connect, bare, model, dialect):
    bare.configure(mine := '[tools]\ndeny = ["run rm *"]  # mine\n' * (dialect == "v2"))
    if not mine:
        bare.home.config.unlink()
    acp = connect(None, bare, stderr=subprocess.DEVNULL)
    acp.check = checker(2 if dialect == "v2" else 1)
    (method,) = acp.call("initialize", CAN_RUN_IT[dialect])["authMethods"]
    log_in = "auth/login" if dialect == "v2" else "authenticate"
    chosen = {"methodId": method.get("id") or method["methodId"]}
    for refused in acp.ask("session/new", {"cwd": acp.cwd, "mcpServers": []}), acp.ask(log_in, chosen):
        assert refused["error"]["code"] == -32000 and "perdure init" in refused["error"]["data"]["details"]
    assert method["type"] == "terminal" and bare.status() is None
    with Terminal(bare, "acp", *method["args"]) as terminal:
        for question, answer in {"Provider": "vllm", "URL": model.url, "Key (not": API_KEY, "Model": "mine"}.items():
            terminal.see(question)
            terminal.type(f"{answer}\r")
        assert "back to the editor" in terminal.finish()
    assert bare.home.config.read_text().startswith(mine)
    assert acp.call(log_in, chosen) == {} and acp.ask(log_in, {"methodId": "other"})["error"]["code"] == -32602
    accepted = acp.prompt(acp.new())["result"]
    assert acp.until(acp.text) == "ok" and model.requests[-1]["model"] == "mine"
    assert ("messageId" in accepted, bool(acp.usage())) == (dialect == "v2", dialect == "buzz")


def test_the_older_form_is_a_whole_command_that_sets_up_the_same_home(connect, bare):
    (method,) = connect(OLDER, bare, stderr=subprocess.DEVNULL).hello["authMethods"]
    form = method["_meta"]["terminal-auth"]
    assert "type" not in method and form["label"] and form["env"] == {"PERDURE_HOME": str(bare.home.root)}
    ran = subprocess.run([form["command"], *form["args"]], env=form["env"], input="", capture_output=True, text=True)
    assert ran.returncode == 2 and "no terminal to ask on. Run `perdure init`" in ran.stderr


def test_a_client_that_has_no_terminal_is_offered_none_and_logging_out_is_refused(connect):
    assert connect(V1 | {"clientCapabilities": {"auth": {"terminal": False}}}).hello["authMethods"] == []
    assert "config.toml" in connect(CAN_RUN_IT["v2"]).ask("auth/logout", {})["error"]["message"]


@pytest.mark.parametrize(("for_editor", "kept"), [(True, "sk-of-the-shell"), (False, None)])
def test_a_key_in_the_shell_is_kept_in_a_file_since_the_editors_agent_may_lack_it(for_editor, kept):
    choices = init.Choices("openai", None, None, None, None, None, None)
    with CliRunner().isolation("\n", {"OPENAI_API_KEY": "sk-of-the-shell"}):
        init._ask_for_key(choices, for_editor=for_editor)
    assert choices.key == kept
