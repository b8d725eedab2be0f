"""A real llama-server, a real Ollama and a real model, for the slow tests. Each is fetched once, into the cache."""

import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pytest

from perdure.protocol.settings import Settings
from perdure.supervisor.ops import local
from perdure.supervisor.ops.local import cache, conda, models

LOAD_S = 300
ANSWER_S = 900  # on two slow cores, reading a full window alone takes a minute
OLLAMA_WINDOW = 2048

# Ollama finds the form of a call in the template. The stand-in model also needs a worked call to imitate.
MODELFILE = '''\
PARAMETER temperature 0
PARAMETER num_predict 200
PARAMETER num_ctx %d
PARAMETER stop <|im_end|>
TEMPLATE """<|im_start|>system
{{ .System }}{{ if .Tools }}

You have these tools:
{{ range .Tools }}{{ .Function.Name }}: {{ .Function.Description }}
{{ end }}
Use a tool when asked to do something.{{ end }}<|im_end|>
{{ if .Tools }}<|im_start|>user
Run the command: expr 6 + 1<|im_end|>
<|im_start|>assistant
<tool_call>
{"name": "run", "arguments": {"command": "expr 6 + 1"}}
</tool_call><|im_end|>
<|im_start|>user
<tool_response>
7
</tool_response><|im_end|>
<|im_start|>assistant
It printed 7.<|im_end|>
<|im_start|>user
Run the command: sleep 1; echo hi<|im_end|>
<|im_start|>assistant
<tool_call>
{"name": "run", "arguments": {"command": "sleep 1; echo hi"}}
</tool_call><|im_end|>
<|im_start|>user
<tool_response>
hi
</tool_response><|im_end|>
<|im_start|>assistant
It printed hi.<|im_end|>
{{ end }}{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
<tool_response>
{{ .Content }}
</tool_response><|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
'''


@pytest.fixture(scope="session")
def local_model():
    """Settings under which the provider `local` is ready."""
    local.prepare(Settings(), lambda question: True, print)
    return Settings()


@pytest.fixture(scope="session")
def llama_server(local_model, tmp_path_factory):
    """The base URL, ending in /v1, of a server on loopback that has loaded its model."""
    port = _free_port()
    argv, _ = local.command(local_model, "127.0.0.1")
    with _running([*argv, "--port", str(port)], os.environ, tmp_path_factory.mktemp("llama"), f"{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(scope="session")
def ollama(local_model, tmp_path_factory):
    """The base URL of an Ollama on loopback that has the model twice: as `small`, and without tools as `bare`."""
    prefix, home, port = cache.folder() / "ollama", tmp_path_factory.mktemp("ollama"), _free_port()
    with cache.writing(print):
        if not (receipt := prefix / ".installed").exists():
            conda.install("ollama * cpu*", prefix, print)
            receipt.touch()
    program = str(prefix / "bin" / "ollama")
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with _running([program, "serve"], env, home, f"{port}/api/version"):
        for name, rest in (("small", MODELFILE % OLLAMA_WINDOW), ("bare", 'TEMPLATE "{{ .Prompt }}"')):
            (home / "Modelfile").write_text(f"FROM {models.find(local_model.local)}\n{rest}")
            subprocess.run([program, "create", name], env=env, cwd=home, check=True, capture_output=True)
        yield f"http://127.0.0.1:{port}/v1"


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def _running(argv, env, folder, page):
    """`page` is a port and a path that answers once the server is ready."""
    with (log := folder / "output").open("wb") as output:
        server = subprocess.Popen(argv, env=env, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + LOAD_S
        while not _answers(f"http://127.0.0.1:{page}"):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")[-2000:]
            time.sleep(0.2)
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*psutil.Process(server.pid).children(recursive=True), server]:  # Ollama has runners
                process.kill()
        server.wait()


def _answers(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(url, timeout=5):
        return True
    return False
