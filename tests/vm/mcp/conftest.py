"""The host and its client in the test's own process, with real servers: for the cases that involve no other worker."""

import asyncio
import itertools
import time

import pytest

from perdure.protocol.messages.calls import Invocation
from perdure.protocol.messages.vm import Execute, KeepServers, ListTools, Owner, Prepare
from perdure.protocol.paths import Home, socket_address
from perdure.protocol.settings import Settings
from perdure.protocol.wire import frames
from perdure.workers.runtime import Worker
from perdure.workers.vm.mcp.service import Host
from perdure.workers.vm.mcp_client import McpClient
from tests.vm.mcp.toys import Toy


class HarmlessWorker(Worker):
    """Notes a task's exception instead of ending the process."""

    def __init__(self, home):
        super().__init__(home, Settings())
        self.crashes = []

    def _finished(self, task):
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self.crashes.append(task.exception())


class Vm:
    def __init__(self, folder, runner):
        home = Home(folder / "home")
        home.create()
        self.run, self.worker = runner.run, HarmlessWorker(home)
        self.host = self._listener = None
        self.restart()
        self.owner = Owner("session", "uid", str(folder))
        self._ids = itertools.count()

    def keep(self, **servers):
        self.run(self.servers.keep(KeepServers(self.owner, servers)))

    def configure(self, settings):
        self.worker.settings = settings
        self.run(self.servers.update())

    def list(self, owner=None):
        return _through_a_frame(self.run(self.servers.list_tools(ListTools(owner or self.owner))))

    def names(self, owner=None):
        return [tool.name for tool in self.list(owner).tools]

    def prepare(self, name, /, **arguments):
        call = Invocation(f"call-{next(self._ids)}", "session", 1, self.owner.workspace, name, arguments)
        return Execute(self.owner, call, self.run(self.servers.prepare(Prepare(self.owner, call, "auto"))).epoch)

    def execute(self, request):
        return _through_a_frame(self.run(self.servers.execute(request)))

    def call(self, name, /, **arguments):
        return self.execute(self.prepare(name, **arguments))

    def begin(self, request):
        async def begin():
            return [asyncio.create_task(self.servers.execute(request))]

        return self.run(begin())[0]

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            self.run(asyncio.sleep(0.02))

    def restart(self):
        """Both the host and the worker."""
        self.close()
        self.host = Host(worker := HarmlessWorker(self.worker.home))
        worker.crashes = self.worker.crashes
        self._listener = self.run(asyncio.start_unix_server(self.host.serve, socket_address(worker.home.socket("mcp"))))
        self.servers = McpClient(self.worker)

    def close(self):
        if self.host:
            self._listener.close()
            self.run(self.host.close())


def _through_a_frame(message):
    return frames.decode(frames.encode(1, message, final=True)).message()


@pytest.fixture
def vm(tmp_path):
    with asyncio.Runner() as runner:
        vm = Vm(tmp_path, runner)
        yield vm
        vm.close()
    assert vm.worker.crashes == []


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "toy")
