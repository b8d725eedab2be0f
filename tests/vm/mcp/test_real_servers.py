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
    assert len(first.tools) == 13 + 2 and first.notices == []
    assert vm.call("all__get-sum", a=1, b=2).text == "The sum of 1 and 2 is 3."
    assert [picture.mime for picture in vm.call("all__get-tiny-image").pictures] == ["image/png"]
    assert "[link demo://" in vm.call("all__get-resource-links", count=1).text
    assert "plaintext resource" in vm.call("all__get-resource-reference").text
    assert vm.call("all__get-structured-content", location="Chicago").text.count("temperature") == 1
    uri = vm.call("all__list_resources").text.partition(" | ")[0]
    assert vm.call("all__read_resource", uri=uri).text.startswith(f"[resource {uri}]") and first.instructions["all"]
    assert "[masked: API_TOKEN]" in vm.call("all__get-env").text
    vm.begin(long := vm.prepare("all__trigger-long-running-operation", duration=3600))
    vm.run(asyncio.sleep(0.2))  # it gives no sign of having begun
    assert vm.run(vm.servers.interrupt(Interrupt(long.owner, long.call, long.epoch))).status == "cancelled"
    assert vm.call("all__echo", message="hi").text == "Echo: hi" and vm.list() == first


def works(vm, server):
    vm.keep(sums=server)
    assert (vm.list().notices, vm.list().instructions) == ([], {"sums": "Add with care."})
    assert vm.call("sums__add", pair={"a": 2, "b": 3}).text == "5"
    assert vm.call("sums__add", pair={"a": "many"}).status == "error"
    listed = vm.call("sums__list_resources").text
    assert "notes://today" in listed and "notes://day/{day}" in listed
    assert vm.call("sums__read_resource", uri="notes://day/Monday").text.endswith("Nothing on Monday.")
    assert vm.call("sums__read_resource", uri="notes://never").status == "error"


def test_a_server_of_the_official_package_works_on_stdio(vm):
    works(vm, Server(command=sys.executable, args=(*OFFICIAL, "stdio"), start_s=60))


def test_one_on_the_newest_protocol_is_asked_again_for_input_and_for_its_tools(vm):
    works(vm, Server(command=sys.executable, args=(*OFFICIAL, "newest"), start_s=60))
    assert vm.call("sums__later").text == "went on from half"
    vm.call("sums__grow")
    assert "sums__grown" in vm.names()


@pytest.mark.parametrize("kind", ["http", "stateless"])
def test_a_server_of_the_official_package_works_on_http(vm, kind):
    with subprocess.Popen([sys.executable, *OFFICIAL, kind], stdout=subprocess.PIPE) as process:
        try:
            works(vm, Server(url=f"http://127.0.0.1:{int(process.stdout.readline())}/mcp", start_s=60))
            vm.call("sums__grow")
            assert ("sums__grown" in vm.names()) == (kind == "stateless")  # one that has a session could have told
        finally:
            process.kill()
