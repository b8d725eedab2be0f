from contextlib import closing

import pytest

from tests.rig import PATIENCE_S, ScriptedModel, Stack, need
from tests.transport.http.web import Web

from .open_webui import ChatPage, OpenWebUI


@pytest.fixture(scope="package")
def shared():
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        yield Web(stack, model).start(http_workspace=stack.workspace)


@pytest.fixture
def web(shared):
    shared.model.reset()
    yield shared
    shared.stop_all()
    assert not shared.model.objections
    assert "Traceback" not in shared.stack.process_log(), shared.stack.process_log()[-4000:]


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=need("chromium"))


@pytest.fixture(scope="package")
def open_webui(browser, shared, tmp_path_factory):
    with closing(OpenWebUI(shared, tmp_path_factory.mktemp("open-webui"))) as server:
        server.sign_up()
        yield server


@pytest.fixture
def chat(browser, open_webui, web, tmp_path):
    """A new one. The test's folder gets a picture of how it ended."""
    from playwright.sync_api import expect

    expect.set_options(timeout=1000 * PATIENCE_S)
    with closing(browser.new_context()) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        context.route(lambda url: not url.startswith(f"{open_webui.url}/"), lambda route: route.abort())
        context.add_init_script(f"localStorage.token = '{open_webui.token}'")
        page = context.new_page()
        page.goto(f"{open_webui.url}/?model=perdure")
        yield ChatPage(page, expect)
        page.screenshot(path=tmp_path / "end.png")
