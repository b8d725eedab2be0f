import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from perdure.protocol.messages.vm import Interrupt
from perdure.protocol.settings import Server
from tests.rig import need
from tests.transport.acp.npm import installed

pytestmark = pytest.mark.slow

OFFICIAL = ("-I", str(Path(__file__).with_name("official.py")))
EVERYTHING = "@modelcontextprotocol/server-everything@2026.8.31"


def test_the_tools_of_the_reference_server_can_be_called_and_cancelled(vm):
    need("node")
    program = str(installed(EVERYTHING) / ".bin" / "mcp-server-everything")
    vm.keep(all=Server(command=program, env={"API_TOKEN": "hush-hush-1234"}, start_s=60))
    first = vm.list()
    assert len(first.tools) == 13 and first.notices == []
    assert vm.call("all__get-sum", a=1, b=2).text == "The sum of 1 and 2 is 3."
    assert [picture.mime for picture in vm.call("all__get-tiny-image").pictures] == ["image/png"]
    assert "[link demo://" in vm.call("all__get-resource-links", count=1).text
    assert "plaintext resource" in vm.call("all__get-resource-reference").text
    assert vm.call("all__get-structured-content", location="Chicago").text.count("temperature") == 1
    assert "[masked: API_TOKEN]" in vm.call("all__get-env").text
    vm.begin(long := vm.prepare("all__trigger-long-running-operation", duration=3600))
    vm.run(asyncio.sleep(0.2))  # it gives no sign of having begun
    assert vm.run(vm.servers.interrupt(Interrupt(long.owner, long.call, long.epoch))).status == "cancelled"
    assert vm.call("all__echo", message="hi").text == "Echo: hi" and vm.list() == first


def adds(vm, server):
    vm.keep(sums=server)
    assert vm.list().notices == []
    assert vm.call("sums__add", pair={"a": 2, "b": 3}).text == "5"
    assert vm.call("sums__add", pair={"a": "many"}).status == "error"


@pytest.mark.parametrize("era", ["stdio", "newest"])
def test_a_server_of_the_official_package_works_on_stdio(vm, era):
    adds(vm, Server(command=sys.executable, args=(*OFFICIAL, era), start_s=60))


def test_a_server_of_the_official_package_works_on_http(vm):
    with subprocess.Popen([sys.executable, *OFFICIAL, "http"], stdout=subprocess.PIPE) as process:
        try:
            adds(vm, Server(url=f"http://127.0.0.1:{int(process.stdout.readline())}/mcp", start_s=60))
        finally:
            process.kill()
