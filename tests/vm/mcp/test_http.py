import json
import subprocess
import sys

import pytest

from perdure.protocol.settings import Server
from tests.vm.mcp.toys import Toy

TOKEN = "Bearer open-sesame-123"


@pytest.fixture(params=["json", "sse"])
def remote(request, tmp_path):
    toy = Toy(tmp_path / "toy", "http", request.param)
    toy.set("token", TOKEN)
    toy.set("session", "first")
    with subprocess.Popen([sys.executable, *toy.args], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        toy.url = f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        yield toy
        process.kill()


def test_a_server_on_http_gets_its_headers_and_a_refusal_is_explained(vm, remote):
    vm.keep(good=Server(url=remote.url, headers={"Authorization": TOKEN}), bad=Server(url=remote.url))
    [notice] = vm.list().notices
    assert "'bad'" in notice and "perdure mcp login http://" in notice
    assert vm.call("good__echo", word="open-sesame-123").text == 'echo {"word": "[masked: Authorization]"}'
    odd = json.dumps({"content": [{"type": "text", "text": "\ud800 \\ud800 \U0001f600"}]})
    assert vm.call("good__raw", result=odd).text == "\ufffd \\ud800 \U0001f600"
    assert vm.call("good__flood", size=2_000_000).status == "ok"
    giant = vm.call("good__flood", size=34_000_000)
    assert giant.status != "ok" and "33554432" in giant.text

    remote.set("session", "second")
    assert vm.call("good__echo").status == "ok"
    remote.set("session", "third")
    assert vm.call("good__echo").status == "ok" and remote.noted("call").count("echo") == 3


def test_a_server_on_http_that_dies_in_a_call_leaves_the_outcome_unknown(vm, remote):
    vm.keep(toy=Server(url=remote.url, headers={"Authorization": TOKEN}))
    before = vm.names()
    assert vm.call("toy__exit").status == "unknown"
    assert vm.names() == before and "connection failed" in vm.list().notices[0]


def test_a_call_whose_session_ends_between_two_of_its_requests_does_not_begin_again(vm, remote):
    vm.keep(toy=Server(url=remote.url, headers={"Authorization": TOKEN}))
    half_way = json.dumps({"resultType": "input_required", "requestState": "s"})
    outcome = vm.call("toy__raw", result=half_way, session="second")
    assert outcome.status == "error" and "may have run in part" in outcome.text and remote.noted("call") == ["raw"]
    assert vm.call("toy__echo").status == "ok"
