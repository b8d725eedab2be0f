import re
from contextlib import closing

import pytest

from tests.rig import PATIENCE_S, ScriptedModel, Stack, need

from ..web import Web

OWN = re.compile(r"blob:|data:|http://127\.0\.0\.1:\d+/($|static/|api/)")


@pytest.fixture(scope="module")
def playwright():
    from playwright import sync_api

    sync_api.expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_api.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=need("chromium")), sync_api.expect


@pytest.fixture
def expect(playwright):
    return playwright[1]


@pytest.fixture
def page(playwright):
    """Fails the test if a script threw, the policy had to step in, or anything but the console's own was fetched."""
    context = playwright[0].new_context()
    context.set_default_timeout(1000 * PATIENCE_S)
    troubles = []
    context.on("weberror", lambda error: troubles.append(error.error))
    context.on("console", lambda line: re.search("Security Policy|Trusted", line.text) and troubles.append(line.text))
    context.on("request", lambda request: OWN.match(request.url) or troubles.append(request.url))
    yield context.new_page()
    context.close()
    assert not troubles


@pytest.fixture
def own_web():
    """A stack that the test may stop, and that is yet to be started."""
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        yield Web(stack, model)
