"""What holds for every command: completion, a closed pipe, a slip of the finger."""

import os
import shlex
import subprocess

import pytest

from tests.rig import PATIENCE_S, need
from tests.rig.stack import PROGRAM


def in_shell(stack, shell, script):
    env = stack.env | {"PATH": f"{os.path.dirname(PROGRAM)}:{stack.env['PATH']}"}
    done = subprocess.run([need(shell), "-c", script], env=env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_bash_completes_commands_options_choices_and_session_ids(stack):
    stack.home.session("alpha").mkdir(parents=True)
    (stack.home.session("alpha") / "0.jsonl").touch()
    script = 'eval "$(perdure completion bash)"; complete -p perdure | grep -q _perdure_completion || exit 1\n'
    for line in ("co", "sessions sh", "doctor --j", "init --provider ol", "attach al"):
        words = ["perdure", *line.split()]
        script += f"COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1} COMPREPLY=()\n"
        script += '_perdure_completion perdure; echo "${COMPREPLY[*]}"\n'
    assert in_shell(stack, "bash", script).splitlines() == ["config completion", "show", "--json", "ollama", "alpha"]


@pytest.mark.parametrize(("shell", "words"), [("zsh", "#compdef perdure"), ("fish", "--command perdure")])
def test_the_script_is_for_the_user_s_own_shell(stack, shell, words):
    stack.env["SHELL"] = f"/usr/bin/{shell}"
    assert words in stack.cli("completion").stdout


def test_listing_the_commands_imports_none_of_them(stack):
    asking = {"_PERDURE_COMPLETE": "bash_complete", "COMP_WORDS": "perdure ", "COMP_CWORD": "1", "PYTHONVERBOSE": "1"}
    result = stack.cli(env=stack.env | asking)
    assert "plain,doctor" in result.stdout.split()
    imported = {line.split("'")[1] for line in result.stderr.splitlines() if line.startswith("import 'perdure.cli.")}
    assert imported == {"perdure.cli.root"}


def test_a_closed_pipe_is_quiet(stack):
    stack.run("hello")
    reading, writing = os.pipe()
    os.close(reading)
    for line in (
        *("--help", "run --help", "completion fish", "config show", "config show --json", "doctor", "status", "logs"),
        *("sessions list", "sessions show a", "sessions export a", "usage", "attach a", "run -s a again"),
    ):
        child = stack.spawn(*line.split(), stdout=writing)
        complaint = child.communicate(timeout=PATIENCE_S)[1].decode()
        assert not any(word in complaint for word in ("Error", "Exception", "Broken")), f"{line}: {complaint}"
        assert child.returncode == 0 or "--help" in line, line
    os.close(writing)


@pytest.mark.parametrize(
    ("line", "meant", "code"),
    [
        ("ses", "sessions", 2),
        ("docter", "doctor", 2),
        ("sessions lsit", "list", 2),
        ("config shwo", "show", 2),
        ("doctor --jsno", "--json", 2),
        ("sessions show alpah", "alpha", 1),
        ("attach alpah", "alpha", 1),
    ],
)
def test_a_slip_of_the_finger_is_answered_with_the_nearest_name(stack, line, meant, code):
    stack.home.session("alpha").mkdir(parents=True)
    (stack.home.session("alpha") / "0.jsonl").touch()
    assert meant in stack.cli(*line.split(), code=code).stderr.partition("Did you mean")[2]
