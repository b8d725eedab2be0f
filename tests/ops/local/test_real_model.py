"""The provider `local` on the real llama-server, with whichever model the hub gives."""

import json
import os
import re
import subprocess
import sys
import urllib.request

import pytest

from perdure.supervisor.ops.local import cache, models

from .fixtures import ANSWER_S, llama_server, local_model  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("local_model")]


@pytest.fixture
def user(stack):
    """Someone who has configured no model."""
    stack.set(model_base_url=None, model_name=None, model_api_key=None, model_context_tokens=None)
    stack.env["XDG_CACHE_HOME"] = str(cache.folder().parent)
    return stack


def output_of(child):
    out, err = child.communicate(timeout=ANSWER_S)
    assert child.returncode == 0, err.decode()
    return out.decode()


def test_a_question_is_answered_and_a_tool_is_called(user):
    answer = json.loads(output_of(user.start("What is the capital of France?")))
    assert "Paris" in answer["text"] and answer["usage"]["output_tokens"] > 0
    answer = json.loads(output_of(user.start("Run the command `touch made.txt`.", session="b")))
    assert "run" in answer["calls"] and (user.workspace / "made.txt").exists()


def test_a_turn_outlives_the_model_server(user):
    turn = user.spawn("run", "-s", "a", "In one sentence, explain why the sky is blue.", bufsize=0)
    assert turn.stdout.read(1)
    user.kill("model")
    output_of(turn)
    assert [end["outcome"] for end in user.records(kind="end")] == ["done"]
    assert user.state().usage.unreported_rounds >= 1


def test_the_demo_interrupts_a_real_answer_wakes_a_parked_turn_and_leaves_no_process(user):
    user.env["TMPDIR"] = str(user.workspace)
    shown = output_of(user.spawn("demo"))
    assert "on llama.cpp" in shown and "scatter" in shown and "The turn outlived its worker" in shown
    assert re.search(r"kill -9 [^.]*model\s\d+", shown) and "The turn outlived the whole stack" in shown
    assert (user.processes(), list(user.workspace.iterdir())) == ([], [])


def test_with_only_python_an_empty_cache_gets_a_llama_server_that_runs(user, local_model):  # noqa: F811
    """pip fetches py-rattler, which is hidden from this run, and that fetches llama.cpp."""
    code = (
        "import sys; sys.modules['rattler'] = None\n"
        "from perdure.cli import main; sys.argv[1:] = ['init', '--provider', 'local', '--yes']; main()"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("PERDURE_")} | user.env
    env |= {"PATH": str(user.workspace), "XDG_CACHE_HOME": str(user.root / "cache"), "HOME": os.environ["HOME"]}
    env["PERDURE_LOCAL_PATH"] = str(models.find(local_model.local))
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=ANSWER_S)
    assert done.returncode == 0 and "py-rattler" in done.stderr and "answered in" in done.stderr, done.stderr
    assert sorted(os.listdir(user.root / "cache/perdure")) == ["llama.cpp", "lock"]


def test_the_converted_model_gives_the_token_ids_of_the_original(llama_server, local_model):  # noqa: F811
    from tokenizers import Tokenizer

    if models.find(local_model.local) != models.fallback():
        pytest.skip("the hub gave the default model, so nothing was converted")
    original = Tokenizer.from_pretrained(models.FALLBACK_REPOSITORY)
    for text in (
        "<|im_start|>user\nIt's 2024, isn't it? 3.14159<|im_end|>\n",
        'def f(x):\n\treturn  {"a": [1, 22]}   \n\n',
        "naïve café, 日本語, Привет 🙂",
    ):
        body = json.dumps({"content": text}).encode()
        with urllib.request.urlopen(llama_server.replace("/v1", "/tokenize"), body, ANSWER_S) as response:
            assert json.load(response)["tokens"] == original.encode(text).ids
