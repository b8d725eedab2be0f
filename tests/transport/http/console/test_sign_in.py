import pytest

from .browser import say, visit

pytestmark = pytest.mark.slow


def test_a_wrong_token_is_refused_and_a_whole_link_is_taken(page, web, expect):
    page.goto(web.url)
    for wrong in ("wrong", "tökén"):
        page.get_by_label("Token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Token")).to_have_value("")
        expect(page.get_by_role("alert")).to_contain_text("refused")
    page.get_by_label("Token").fill(f" {web.stack.cli('web').stdout.strip()} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")


def test_an_old_link_leaves_the_token_that_works(page, web, expect):
    visit(page, web, "/")
    expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
    for tab in (page, page.context.new_page()):
        tab.goto(f"{web.url}/#/workers?token=old")
        expect(tab.get_by_role("main")).to_contain_text("Drives turns")
        assert "token" not in tab.url


def test_signing_out_leaves_nothing_in_any_tab(page, web, expect):
    path = web.session(title="Private title")
    tabs = page, page.context.new_page()
    for tab in tabs:
        visit(tab, web, path)
        say(tab, "private words")
        tab.get_by_label("Message").fill("private draft")
        expect(tab).to_have_title("Private title · Perdure")
    page.get_by_role("button", name="Sign out").click()
    for tab in tabs:
        expect(tab.get_by_label("Token")).to_be_visible()
        left = tab.evaluate("[document.title, location.hash, localStorage.length, sessionStorage.length]")
        assert left == ["Perdure", "#/", 0, 0] and "rivate" not in tab.content()
