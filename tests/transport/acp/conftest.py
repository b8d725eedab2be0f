from contextlib import ExitStack, closing

import pytest

from tests.rig import ScriptedModel, Stack, says
from tests.rig.stack import PROGRAM

from .client import BUZZ, V1, Client
from .schema import checker


@pytest.fixture(scope="package")
def shared():
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        stack.configure(f'[models.other]\nbase_url = "{model.url}"\nname = "other-model"\ncontext_tokens = 50000\n')
        yield stack, model


@pytest.fixture
def model(shared):
    model = shared[1]
    model.script(says("ok"))
    for ledger in (model.bodies, model.requests, model.headers, model.objections):
        ledger.clear()
    yield model
    assert not model.objections


@pytest.fixture
def stack(shared, model):
    """One for all tests that neither kill it nor change its settings."""
    yield shared[0]
    assert "Crashed: " not in shared[0].process_log(), shared[0].process_log()[-4000:]


@pytest.fixture
def own_stack(model):
    with closing(Stack(model.url)) as stack:
        yield stack
        assert "Crashed: " not in stack.process_log(), stack.process_log()[-4000:]


@pytest.fixture
def connect(stack):
    """Makes clients that check every frame against the schema, which for Buzz is version 1's."""
    with ExitStack() as clients:

        def connect(hello=V1, on=stack, **options):
            check = checker(1 if hello in (BUZZ, None) else hello["protocolVersion"])
            return clients.enter_context(Client([PROGRAM, "acp"], on.env, on.workspace, hello, check=check, **options))

        yield connect
