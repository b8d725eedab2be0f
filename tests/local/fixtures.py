"""A real llama-server and a real model, for the slow tests. Both are fetched into the user's cache once."""

import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest

from perdure.protocol.settings import Settings
from perdure.supervisor import local
from perdure.supervisor.local import program
from tests.rig import need

LOAD_S = 300


@pytest.fixture(scope="session")
def local_model():
    """Settings under which the provider `local` is ready."""
    if program.find() is None and not any(map(shutil.which, program.INSTALLERS)):
        need("llama-server")
    local.prepare(Settings(), lambda question: True, print)
    return Settings()


@pytest.fixture(scope="session")
def llama_server(local_model, tmp_path_factory):
    """The base URL, ending in /v1, of a server on loopback that has loaded its model."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    argv, _ = local.command(local_model, "127.0.0.1")
    log = tmp_path_factory.mktemp("llama") / "output"
    with log.open("wb") as output:
        server = subprocess.Popen([*argv, "--port", str(port)], stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + LOAD_S
        while not _is_loaded(port):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text(errors="replace")[-2000:]
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        server.kill()
        server.wait()


def _is_loaded(port):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
        return True
    return False
