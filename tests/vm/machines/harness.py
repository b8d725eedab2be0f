"""The vm worker's handlers in the test's own process, with real guests. The test plays the loop."""

import asyncio
import itertools
import os
import shutil
import time
from types import SimpleNamespace

import psutil
import pytest
from msgspec.structs import replace

from perdure.protocol import system, vm_images
from perdure.protocol.messages.calls import Invocation
from perdure.protocol.messages.vm import Execute, Interrupt, Owner, Prepare, Release, Retire
from perdure.protocol.paths import Home
from perdure.protocol.settings import Machine, Settings, Supervisor
from perdure.protocol.wire import frames
from perdure.supervisor.ops import image
from perdure.workers.runtime import Worker
from perdure.workers.vm.service import Service
from tests.rig import need

# The shared suite runs on each of these.
QEMU = pytest.param("qemu", marks=[pytest.mark.slow, pytest.mark.timeout(1200)])
BACKENDS = ["host", "sandbox", QEMU]
ISOLATED = ["sandbox", QEMU]
PROGRAMS = {"sandbox": ["bwrap"], "qemu": ["qemu-system-x86_64", "qemu-img"]}
PATIENCE_S = 60


def equip(backend):
    """A VM's image is built once, in the user's own cache. The one with a desktop serves every test."""
    for program in PROGRAMS.get(backend, []):
        need(program)
    if backend == "qemu" and not vm_images.find(desktop=True):
        need("mmdebstrap")
        image.build(print, desktop=True)


class _Worker(Worker):
    """Notes a task's exception instead of ending the process."""

    def __init__(self, home, settings, crashes):
        super().__init__(home, settings)
        self.crashes = crashes

    def _finished(self, task):
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.crashes.append(task.exception())


class Vm:
    def __init__(self, folder, backend, hang_s=PATIENCE_S, home="home", **machine):
        equip(backend)
        self.home, self.backend, self.folder = Home(folder / home), backend, folder
        self.home.create()
        self.crashes, self._owners, self._numbers = [], [], itertools.count(1)
        self.given = {}  # more fields of each invocation
        self.printed = []  # each piece of live output
        self.owner = self.session()
        self.terminal = {}  # the variables of the one that asks
        self._start(Settings(machine=Machine(backend=backend, **machine), supervisor=Supervisor(hang_s=hang_s)))

    @property
    def work(self):
        return self.folder / self.owner.workspace

    def session(self, workspace=None):
        name = f"s{next(self._numbers)}"
        (workspace := workspace or self.folder / f"work of {name}").mkdir(parents=True, exist_ok=True)
        self._owners.append(Owner(name, os.urandom(8).hex(), str(workspace)))
        return self._owners[-1]

    def configure(self, **machine):
        self.worker.settings = replace(self.worker.settings, machine=replace(self.worker.settings.machine, **machine))

    def begin(self, request):
        task = self.loop.create_task(self._answer(request))
        self.loop.run_until_complete(asyncio.sleep(0))
        return task

    def finish(self, task):
        return self.loop.run_until_complete(task)

    def ask(self, request):
        return self.finish(self.begin(request))

    def invocation(self, name, arguments, owner=None):
        owner = owner or self.owner
        id = f"{owner.uid}-{next(self._numbers)}-0"
        return Invocation(id, owner.session, 1, owner.workspace, name, arguments, self.terminal, **self.given)

    def prepared(self, name, /, owner=None, **arguments):
        return self.ask(Prepare(owner or self.owner, self.invocation(name, arguments, owner), self.backend))

    def prepare(self, name, /, owner=None, **arguments):
        owner, call = owner or self.owner, self.invocation(name, arguments, owner)
        return Execute(owner, call, self.ask(Prepare(owner, call, self.backend)).epoch)

    def interrupt(self, request):
        return self.ask(Interrupt(request.owner, request.call, request.epoch))

    def release(self, request):
        self.ask(Release(request.owner, request.call.session, request.call.id))

    def end_turn(self):
        self.ask(Release(self.owner, self.owner.session))

    def call(self, name, /, **arguments):
        outcome = self.ask(request := self.prepare(name, **arguments))
        self.release(request)
        return outcome

    def run(self, command, **more):
        return self.call("run", command=command, **more)

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never happened"
            self.loop.run_until_complete(asyncio.sleep(0.02))
        return value

    def processes(self):
        return list(system.marked_as(system.GUEST, str(self.home.root)))

    def restart(self, drain_s=1.0):
        """As a new worker finds things: the requests that were open are gone."""
        self._stop(drain_s)
        self._start(self.worker.settings)

    def close(self):
        for owner in self._owners:
            self.ask(Retire(owner))
        self._stop(0)
        assert not self.crashes, self.crashes
        assert not (left := self.processes()), [psutil.Process(pid).cmdline() for pid in left]

    async def _answer(self, request):
        answer = await self.handlers[type(request)](request, SimpleNamespace(hint=self.printed.append))
        return frames.decode(frames.encode(1, answer)).message()

    def _start(self, settings):
        async def start():
            self.service = Service(self.worker)
            self.handlers = self.service.start()

        self.loop, self.worker = asyncio.new_event_loop(), _Worker(self.home, settings, self.crashes)
        self.loop.run_until_complete(start())

    def _stop(self, drain_s):
        async def stop():
            await self.service.stop()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            for machine in self.service.pool.running.values():
                machine.guest.abandon("was left")
            await asyncio.sleep(0)

        self.worker.drain_s = drain_s
        self.loop.run_until_complete(stop())
        self.loop.close()


class Gate:
    """Holds a command until the test opens it. It lies outside the workspace, which a VM copies only between calls."""

    def __init__(self, vm):
        self._vm, self._path = vm, f"/tmp/perdure-gate-{os.urandom(6).hex()}"
        self.wait = f"mkdir -p {self._path}; until [ -e {self._path}/open ]; do sleep 0.02; done; rm -r {self._path}"

    def reached(self):
        assert self._vm.run(f"until [ -d {self._path} ]; do sleep 0.02; done", timeout_s=PATIENCE_S).status == "ok"

    def open(self):
        self._vm.run(f"touch {self._path}/open")

    def remove(self):
        shutil.rmtree(self._path, ignore_errors=True)


def on_every(backends):
    return pytest.mark.parametrize("backend", backends, scope="module")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
