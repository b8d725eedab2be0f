"""A message arrives once, whatever happens to the page or the stack while it is on its way."""

import base64
import signal

import pytest

from tests.rig import Hold, says, text_of, wait_for

from ..web import PNG_URL
from .browser import go_to, say, visit

pytestmark = pytest.mark.slow

PNG = {"name": "dot.png", "mimeType": "image/png", "buffer": base64.b64decode(PNG_URL.partition(",")[2])}


def test_a_message_sent_to_a_stack_that_is_down_runs_once_and_leaves_the_field_to_the_next(page, own_web, expect):
    web = own_web.start()
    visit(page, web, web.session(id="a"))
    expect(field := page.get_by_label("Message")).to_be_focused()
    web.stack.cli("down")
    say(page, "first")
    page.keyboard.type("typed meanwhile")
    expect(page.get_by_label("Outbox")).to_contain_text("sendingfirst")
    go_to(page, "Workers")
    page.go_back()
    web.stack.cli("up")
    expect(page.get_by_role("log")).to_contain_text("Turn 1")
    expect(page.get_by_label("Outbox")).to_be_empty()
    expect(field).to_have_value("typed meanwhile")
    assert [record["content"] for record in web.stack.records("a", "user")] == ["first"]


def test_a_message_that_a_frozen_loop_has_been_given_is_not_run_again_after_a_reload(page, own_web, expect):
    web = own_web.start(supervisor_hang_s=60)
    web.model.script(says(hold := Hold(), "ok"))
    visit(page, web, web.session(id="a"))
    expect(page.get_by_label("Message")).to_be_focused()
    web.stack.kill("loop", sign=signal.SIGSTOP)
    with page.expect_request("**/prompt"):
        say(page, "once")
    page.reload()
    expect(page.get_by_label("Outbox")).to_contain_text("once")
    expect(page.get_by_label("Message")).to_have_value("")
    web.stack.kill("loop", sign=signal.SIGCONT)
    expect(page.get_by_label("Outbox")).to_be_empty()
    hold.release()
    expect(page.get_by_role("log")).to_contain_text("Turn 1")
    assert [record["kind"] for record in web.stack.records("a") if {"content", "prompt"} & record.keys()] == ["user"]


def test_messages_that_wait_go_to_one_new_session_and_one_whose_session_has_gone_is_kept(page, own_web, expect):
    web = own_web.start()
    visit(page, web, web.session(id="gone"))
    expect(page.get_by_label("Message")).to_be_focused()
    page.route("**/prompt", lambda route: route.abort())
    say(page, "orphan")
    go_to(page, "Overview")
    web.stack.cli("sessions", "delete", "gone", "--yes")
    page.unroute("**/prompt")
    expect(page.get_by_label("Outbox")).to_contain_text("refusedorphan")
    expect(page.locator(".verdict")).to_have_text("1 thing needs you.")
    web.stack.cli("down")
    page.get_by_role("button", name="Edit").click()
    page.keyboard.press("Enter")
    say(page, "and this")
    web.stack.cli("up")
    expect(page.locator(".bubble")).to_have_text(["orphan", "and this"])


def test_a_new_session_takes_its_workspace_model_and_image_and_a_refused_one_can_be_corrected(page, own_web, expect):
    web, stack = own_web, own_web.stack
    other = f'[models.other]\nprovider = "openai"\nbase_url = "{web.model.url}"\nname = "second"\nprobe = false'
    stack.configure(f'[http]\nworkspace_roots = ["{stack.workspace}"]\n{other}')
    visit(page, web.start(), "/")
    page.locator("input[type=file]").set_input_files({**PNG, "name": "notes.pdf", "mimeType": "application/pdf"})
    expect(page.get_by_role("alert")).to_contain_text("notes.pdf is not a PNG")
    page.locator("input[type=file]").set_input_files(PNG)
    expect(page.get_by_role("button", name="Remove image 1")).to_be_visible()
    page.get_by_label("Model").select_option("other")
    page.get_by_label("Workspace").fill("/etc")
    say(page, "look")
    expect(page.get_by_label("Outbox")).to_contain_text("not an absolute path under http.workspace_roots")
    page.get_by_label("Workspace").fill(str(stack.workspace))
    page.get_by_role("button", name="Edit").click()
    page.keyboard.press("Enter")
    expect(page.get_by_role("log").locator("img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".session-head .workspace")).to_have_text(str(stack.workspace))
    (request,) = wait_for(lambda: web.model.requests)
    assert request["model"] == "second" and PNG_URL in str(request) and "look" in text_of(request["messages"][-1])
    assert len(stack.json("sessions", "list")) == 1


def test_more_session_tabs_than_a_browser_has_connections_all_send_and_follow(page, web, expect):
    tabs = [page, *(page.context.new_page() for _ in range(7))]
    for tab in tabs:
        visit(tab, web, web.session())
        expect(tab.get_by_label("Message")).to_be_visible()
    for tab in tabs:
        say(tab, "go")
    for tab in tabs:
        expect(tab.get_by_role("log")).to_contain_text("Turn 1")
        expect(tab.locator(".assistant .prose").last).to_have_text("ok")
