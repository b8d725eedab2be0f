import os
import pty
import re
import select
import stat

import pytest

from perdure.cli.presets import PRESETS, config_text
from perdure.protocol.paths import Home
from perdure.protocol.settings import config
from tests.rig import PATIENCE_S, fails

KEY = "sk-mine-0123456789"


@pytest.fixture
def stack(stack):
    stack.env = {name: value for name, value in stack.env.items() if not name.startswith("PERDURE_MODEL_")}
    return stack


@pytest.fixture
def init(stack, model):
    return lambda *more, **options: stack.cli("init", "--provider", "openai", "--base-url", model.url, *more, **options)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_init_writes_private_files_sends_one_request_and_leaves_nothing_else(stack, model, init):
    result = init("--model", "mine", "--key-stdin", input=f"{KEY}\r\n".encode())
    assert "mine at" in result.stderr
    assert [headers["Authorization"] for headers in model.headers] == [f"Bearer {KEY}"]
    assert {path.name: mode(path) for path in stack.home.root.iterdir()} == {"config.toml": 0o600, "model.key": 0o600}
    assert KEY not in stack.home.config.read_text() + result.stderr
    assert stack.processes() == []


def test_a_refused_key_from_a_variable_fails_the_command_and_keeps_the_file(stack, model, init):
    model.script(fails(401, "Incorrect API key"))
    stack.env["MY_KEY"] = KEY
    assert "Incorrect API key" in init("--key-env", "MY_KEY", code=1).stderr
    assert model.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert "MY_KEY" in stack.home.config.read_text()


def test_a_variable_that_is_not_set_is_named_and_nothing_is_sent(model, init):
    assert "MY_KEY, which is not set" in init("--key-env", "MY_KEY", code=1).stderr
    assert model.requests == []


def test_a_provider_s_usual_key_is_used_for_its_own_url_alone(stack, init):
    stack.env["OPENAI_API_KEY"] = KEY
    init("--no-test")
    model = config.load(stack.home, stack.env).model
    assert (model.api_key, model.api_key_command) == ("", "")
    stack.cli("init", "--provider", "openrouter", "--force", "--no-test")
    model = config.load(stack.home, stack.env).model
    assert (model.api_key, "OPENROUTER_API_KEY" in model.api_key_command) == ("", True)


def test_an_existing_file_is_replaced_only_when_told_and_is_kept(stack, init):
    stack.configure("# mine")
    assert "--force" in init("--no-test", code=1).stderr
    assert stack.home.config.read_text() == "# mine"
    init("--no-test", "--force")
    assert (stack.home.root / "config.toml.1").read_text() == "# mine"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "--provider"),
        ("--provider vllm", "--model"),
        ("--provider openai --key-env sk-123", "not its value"),
        ("--provider openai --key-env A --key-file b", "only one"),
    ],
)
def test_misuse_names_the_remedy_and_creates_no_profile(stack, options, words):
    assert words in stack.cli("--profile", "p", "init", "--no-test", *options.split(), code=2).stderr
    assert list(stack.home.root.iterdir()) == []


def test_the_local_provider_downloads_nothing_unasked(stack):
    result = stack.cli("init", "--provider", "local", code=1)
    assert re.search("download was not allowed", result.stderr)
    assert list(stack.user_home.iterdir()) == []


@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_is_valid_as_written_and_with_its_comments_taken_up(tmp_path, name):
    preset, home = PRESETS[name], Home(tmp_path)
    chosen = {"provider": preset.provider, "base_url": preset.base_url, "name": "a \"b\" \\ 'c' 😀"}
    home.config.write_text(text := config_text(chosen))
    written = config.load(home, {})
    assert {key: getattr(written.model, key) for key in chosen} == chosen
    home.config.write_text(re.sub(r"^# (\w+ = |\[)", r"\1", text, flags=re.MULTILINE))
    uncommented = config.load(home, {})
    assert (uncommented.model, uncommented.limits, list(uncommented.mcp)) == (written.model, written.limits, ["NAME"])


def serves(model, *entries):
    model.pages["/v1/models"] = {"data": list(entries)}


def test_a_server_of_ones_own_is_asked_which_model_it_has(stack, model):
    def init(code=0):
        return stack.cli("init", "--force", "--provider", "vllm", "--base-url", model.url, code=code).stderr

    assert "default at" in init()
    serves(model, {"id": "one"}, {"id": "two"})
    assert "serves: one, two" in init(code=2)
    serves(model, {"id": "only", "shutdown_date": "2999-01-01"})
    assert "2999-01-01" in init() and config.load(stack.home, {}).model.name == "only"


def test_a_retired_model_fails_with_the_names_of_the_current_ones(model, init):
    serves(model, {"id": "current"})
    model.script(fails(404, "The model `old` has been deprecated", code="model_not_found"))
    assert "one that it serves: current" in init("--model", "old", code=1).stderr


def test_a_pasted_route_keeps_its_format(stack, model):
    stack.cli("init", "--provider", "openai", "--base-url", f"{model.url}/responses", "--no-test")
    assert config.load(stack.home, {}).model.api == "responses"


def test_on_a_terminal_it_offers_the_servers_models_asks_again_after_a_bad_answer_and_hides_the_key(stack, model):
    serves(model, {"id": "older:1b", "created": 1}, {"id": "newer:1b", "created": 2}, {"id": "qwen3:latest"})
    ours, theirs = pty.openpty()
    child = stack.spawn("init", "--no-test", stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
    screen = b""

    def wait_for_text(text):
        nonlocal screen
        start = len(screen)
        while text.encode() not in screen[start:]:
            assert select.select([ours], [], [], PATIENCE_S)[0], screen
            screen += os.read(ours, 4096)

    for question, answer in [
        ("Provider", "99"),
        ("Provider", "ollama"),
        ("URL", model.url),
        ("Key", KEY),
        ("Model [qwen3]", "4"),
        ("from 1 to 3", "2"),
    ]:
        wait_for_text(question)
        os.write(ours, f"{answer}\n".encode())
    wait_for_text("Next:")
    assert child.wait(PATIENCE_S) == 0
    os.close(ours)
    os.close(theirs)
    found = config.load(stack.home, {}).model
    assert (found.base_url, found.name) == (model.url, "newer:1b")
    assert (stack.home.root / "model.key").read_text() == f"{KEY}\n"
    assert KEY.encode() not in screen
