"""Downloads from a local server, directly and from a sandbox: their speed, their memory, and the proxy's start."""

import subprocess
import tempfile
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from random import randbytes
from statistics import median

import psutil

from perdure.protocol import system
from perdure.protocol.messages.calls import Invocation, Outcome
from perdure.protocol.messages.vm import Execute, Owner, Prepare, Prepared, Release
from perdure.protocol.wire.frames import Ok
from tests.rig import ScriptedModel, Stack, need
from tests.vm.network.registries import ASKING_THE_PROXY, SECRET, Certificates, Registry, allow
from tests.vm.network.sites import proxies

from .figures import scaled, show

SIZE_MB, RUNS, STARTS, CONNECTIONS = 400, 5, 5, 20
SLOW_MB_PER_S, SLOW_S = 2, 3
ENOUGH_MB_PER_S = 100
CURL = f'{ASKING_THE_PROXY} curl -sSf -o /dev/null -w "%{{time_total}}" -H "Authorization: Bearer $TOKEN"'


class Sandbox:
    """One machine on a stack of its own, and so with a proxy of its own."""

    def __init__(self, model, certificates, registries):
        self.stack = Stack(model.url)
        self._owner = Owner("bench", "bench", str(self.stack.workspace))
        self._numbers = count()
        allow(self.stack, certificates, *registries)
        self._vm = self.stack.client("vm")

    def run(self, command):
        owner = self._owner
        call = Invocation(f"call-{next(self._numbers)}", owner.session, 1, owner.workspace, "run", {"command": command})
        epoch = self._vm.call(Prepare(owner, call, "sandbox"), Prepared).epoch
        outcome = self._vm.call(Execute(owner, call, epoch), Outcome)
        self._vm.call(Release(owner, owner.session, call.id), Ok)
        assert outcome.status == "ok", outcome.text
        return outcome.text

    def run_directly(self, command):
        environment = self.stack.env | {"TOKEN": SECRET}
        return subprocess.run(command, shell=True, env=environment, capture_output=True, text=True, check=True).stdout

    def guest(self):
        marked = map(psutil.Process, system.marked_as(system.GUEST, str(self.stack.home.root)))
        return next(one for one in marked if one.name() != "bwrap" and "guest.main" in " ".join(one.cmdline()))

    def close(self):
        self.stack.close()


def peak_mb(process):
    """The kernel's own high-water mark of RSS, which no sampling could miss."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / 1e6


def reset_peak(process):
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def time_connections(model, certificates, plain):
    """There is no secret here, since one starts the proxy before the first command, to make its placeholder."""
    request = f"{CURL} {plain.url}/small"
    firsts, laters, directs = [], [], []
    for _ in range(STARTS):
        with closing(Sandbox(model, certificates, [plain])) as sandbox:
            sandbox.run("true")
            assert not proxies(sandbox.stack)
            firsts.append(float(sandbox.run(request)))
            laters += [float(sandbox.run(request)) for _ in range(CONNECTIONS)]
            directs += [float(sandbox.run_directly(request)) for _ in range(CONNECTIONS)]
    show("The first request, which starts the proxy, median", f"{1000 * median(firsts):.0f} ms")
    show("A later one on a new connection, median", f"{1000 * median(laters):.1f} ms")
    show("The same directly", f"{1000 * median(directs):.1f} ms")


def time_downloads(sandbox, registries, size_mb):
    for name, registry in registries.items():
        download = f"{CURL} {registry.url}/large"
        pairs = [(float(sandbox.run_directly(download)), float(sandbox.run(download))) for _ in range(RUNS)]
        direct, proxied = (size_mb / median(times) for times in zip(*pairs, strict=True))
        verdict = "met" if proxied >= min(direct / 2, ENOUGH_MB_PER_S) else "MISSED"
        show(f"{size_mb} MB by {name}, directly", f"{direct:,.0f} MB/s")
        target = f"{proxied / direct:.0%} of that; target: half, or {ENOUGH_MB_PER_S} MB/s: {verdict}"
        show("  through the proxy", f"{proxied:,.0f} MB/s", target)


def measure_memory(sandbox, registries):
    """The slow reader gives up long before the end, by when an unbounded buffer would hold the whole download."""
    readers = {"fast": "", "slow": f"--limit-rate {SLOW_MB_PER_S}M --max-time {SLOW_S} 2> /dev/null; [ $? = 28 ]"}
    for registry in registries.values():
        sandbox.run(f"{CURL} {registry.url}/small")
    processes = [proxies(sandbox.stack)[0], sandbox.guest()]

    def show_peaks(when):
        show(f"Peak RSS of proxy and guest, {when}", "{:.0f}, {:.0f} MB".format(*map(peak_mb, processes)))
        for process in processes:
            reset_peak(process)

    show_peaks("before any download")
    for reader, options in readers.items():
        for registry in registries.values():
            sandbox.run(f"{CURL} {registry.url}/large {options}")
        show_peaks(f"with a {reader} reader")


def main() -> None:
    need("curl")
    size_mb = scaled(SIZE_MB, least=100)
    large = randbytes(1_000_000) * size_mb
    with ExitStack() as cleanup:
        certificates = Certificates(Path(cleanup.enter_context(tempfile.TemporaryDirectory())))
        model = cleanup.enter_context(closing(ScriptedModel()))
        registries = {
            "plain HTTP": Registry(),
            "a TLS tunnel": Registry(certificates),
            "TLS to a secret's host": Registry(certificates, SECRET),
        }
        for registry in registries.values():
            cleanup.callback(registry.close)
            registry.add_file("/small", b"small")
            registry.add_file("/large", large)
        time_connections(model, certificates, registries["plain HTTP"])
        sandbox = cleanup.enter_context(closing(Sandbox(model, certificates, registries.values())))
        measure_memory(sandbox, registries)
        time_downloads(sandbox, registries, size_mb)
