import subprocess
import sys
from pathlib import Path

import pytest

from perdure.protocol.settings import Server

pytestmark = pytest.mark.slow

OFFICIAL = ("-I", str(Path(__file__).with_name("official.py")))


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
