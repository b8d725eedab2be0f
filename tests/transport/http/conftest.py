from contextlib import closing

import pytest

from tests.rig import PATIENCE_S, ScriptedModel, Stack, says

from .chats import Chat
from .web import Web


@pytest.fixture(scope="package")
def shared():
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        stack.configure(
            f'[models.other]\nprovider = "openai"\nbase_url = "{model.url}"\nname = "second"\nprobe = false'
        )
        yield Web(stack, model).start(
            tools_approval="auto", limits_max_retries=1, model_input_usd=2, model_output_usd=8
        )


@pytest.fixture
def web(shared):
    """One stack for every test that needs no settings of its own. On the host back end, it asks before a change."""
    shared.model.script(says("ok"))
    shared.model.requests.clear()
    yield shared
    shared.stop_all()
    assert not shared.model.objections
    assert "Traceback" not in shared.stack.process_log(), shared.stack.process_log()[-4000:]


@pytest.fixture(scope="module")
def client(shared):
    import openai

    with openai.OpenAI(base_url=f"{shared.url}/v1", api_key=shared.token, timeout=PATIENCE_S, max_retries=8) as client:
        yield client


@pytest.fixture
def chat(web, client):
    return Chat(web, client)
