from contextlib import closing

import pytest

from tests.rig import says

from .chat import Chat, prompt_of
from .synapse import Synapse


@pytest.fixture(scope="module")
def synapse(tmp_path_factory):
    with closing(Synapse(tmp_path_factory.mktemp("synapse"))) as server:
        server.start()
        yield server


@pytest.fixture
def chat(stack, model, synapse):
    """The stack is down, and the model repeats each prompt."""
    model.respond = lambda request: says(f"Heard {prompt_of(request)}")
    return Chat(stack, synapse)
