"""The proxy from a real VM, whose only way to it is a serial port. The tests share one machine, since it is slow."""

import hashlib
import os
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from perdure.protocol import vm_images
from tests.rig import ScriptedModel, Stack, Talk, wait_for
from tests.rig.acting import results_of, script, sh
from tests.vm.machines.harness import QEMU, equip

from .registries import ASKING_THE_PROXY, SECRET, Certificates, Registry, allow
from .sites import proxies

pytestmark = QEMU.marks

TURN_S = 600  # the first may have to boot cold
LARGE = os.urandom(8_000_000)
DIGEST = hashlib.sha256(LARGE).hexdigest()

both_ways = pytest.mark.parametrize("curl", ["curl -sS", f"{ASKING_THE_PROXY} curl -sS"], ids=["forwarded", "asking"])


class Session:
    def __init__(self, stack, model):
        self.stack = stack
        self._model = model
        self._talk = Talk(stack)
        self._talk.patience_s = TURN_S

    def start(self, command):
        script(self._model, sh(command))
        self._talk.start()

    def finish(self):
        self._talk.finish()
        (result,) = results_of(self._model.requests[-1])
        return result

    def run(self, command):
        self.start(command)
        return self.finish()


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    certificates = Certificates(tmp_path_factory.mktemp("certificates"))
    registries = {
        "plain": Registry(),
        "secure": Registry(certificates),
        "guarded": Registry(certificates, SECRET),
        "unlisted": Registry(),
    }
    with ExitStack() as cleanup:
        for name, registry in registries.items():
            cleanup.callback(registry.close)
            registry.add_file("/page", f"{name} page\n".encode())
            registry.add_file("/large", LARGE)
        yield SimpleNamespace(certificates=certificates, **registries)


@pytest.fixture(scope="module")
def vm(hosts):
    equip("qemu")
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        stack.set(machine_backend="qemu")
        stack.env["XDG_CACHE_HOME"] = str(vm_images.cache_folder().parent)
        allow(stack, hosts.certificates, hosts.plain, hosts.secure, hosts.guarded)
        yield Session(stack, model)
        assert "Crashed: " not in stack.process_log(), stack.process_log()[-4000:]


def with_secret(hosts, path, curl="curl -sS"):
    return f'{curl} -u "ada:$TOKEN" {hosts.guarded.url}{path}'


def assert_network_works(vm, hosts):
    result = vm.run(f"{ASKING_THE_PROXY} curl -sS {hosts.plain.url}/page; {with_secret(hosts, '/large')} | sha256sum")
    assert result.startswith(f"plain page\n{DIGEST}"), result


def start_held_download(vm, hosts, name):
    url = hosts.plain.add_file(f"/{name}", LARGE)
    hold = hosts.plain.hold(name)
    vm.start(f"curl -sS {url} | sha256sum")
    hold.wait_until_reached()
    return hold


@both_ways
def test_an_allowed_host_is_reached(vm, hosts, curl):
    assert vm.run(f"{curl} {hosts.plain.url}/page {hosts.secure.url}/page") == "plain page\nsecure page\n"


@both_ways
def test_another_host_is_refused_and_the_result_says_how_to_ask_for_it(vm, hosts, curl):
    result = vm.run(f"{curl} {hosts.unlisted.url}/page")
    assert "with hosts" in result and "unlisted page" not in result and not hosts.unlisted.requests


@both_ways
def test_a_command_uses_a_secret_and_sees_only_its_placeholder(vm, hosts, curl):
    result = vm.run(f'{with_secret(hosts, "/page", curl)}; echo "$TOKEN"')
    assert result.startswith("guarded page\nperdure_placeholder_") and SECRET not in result


def test_large_downloads_at_the_same_time_arrive_whole(vm, hosts):
    downloads = [
        f"{ASKING_THE_PROXY} curl -sS {hosts.plain.url}/large",
        f"curl -sS {hosts.secure.url}/large",
        with_secret(hosts, "/large"),
    ]
    result = vm.run("".join(f"{download} | sha256sum & " for download in downloads) + "wait")
    assert result == f"{DIGEST}  -\n" * len(downloads)


def test_a_download_outlives_a_kill_of_the_worker(vm, hosts):
    hold = start_held_download(vm, hosts, "through-a-kill")
    vm.stack.kill("vm")
    hold.release()
    assert vm.finish() == f"{DIGEST}  -\n"


def test_the_network_works_again_after_the_proxy_is_killed(vm, hosts):
    assert_network_works(vm, hosts)
    (proxy := proxies(vm.stack)[0]).kill()
    wait_for(lambda: proxy not in proxies(vm.stack), "the proxy to die")
    assert_network_works(vm, hosts)


def test_a_download_fails_when_the_proxy_is_killed_and_the_next_one_works(vm, hosts):
    start_held_download(vm, hosts, "cut-off")
    proxies(vm.stack)[0].kill()
    assert vm.finish().startswith("curl: (")
    assert_network_works(vm, hosts)


def test_the_network_works_after_a_snapshot_and_after_its_restore(vm, hosts):
    assert_network_works(vm, hosts)  # so that the snapshot holds a channel to the proxy
    vm.stack.cli("machine", "snapshot", "a", "online")
    assert_network_works(vm, hosts)
    vm.stack.cli("machine", "restore", "a", "online")
    assert_network_works(vm, hosts)
