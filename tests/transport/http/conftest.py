from contextlib import closing

import pytest

from tests.rig import ScriptedModel, Stack, says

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
