import os

import pytest

from perdure.protocol.settings.environment import OF_A_TERMINAL
from tests.vm.machines.harness import Gate, Vm, write


@pytest.fixture(scope="module")
def vm(backend, tmp_path_factory):
    """One worker, and as a rule one machine, for all of a module's tests on one back end."""
    made = Vm(tmp_path_factory.mktemp("vm"), backend)
    yield made
    made.close()


@pytest.fixture
def make_vm(tmp_path):
    made = []

    def make(backend, **settings):
        made.append(Vm(tmp_path, backend, **settings))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def gate(vm):
    made = Gate(vm)
    yield made
    made.remove()


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A home folder with a secret in it."""
    (home := tmp_path / "user").mkdir()
    write(home / ".ssh/key", "canary")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", os.defpath)
    for name in OF_A_TERMINAL - {"PATH"}:
        monkeypatch.delenv(name, raising=False)
    return home
