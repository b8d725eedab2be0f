import pytest

from tests.vm.machines.harness import Gate, Vm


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
