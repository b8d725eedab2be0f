"""The console, in headless Chromium."""

import base64
import json
import re
from pathlib import Path

import pytest

from tests.rig import PATIENCE_S, Hold, calls, fails, need, says

from .web import PNG_URL

pytestmark = pytest.mark.slow

HOSTILE = (
    '<script>window.pwned = 1</script><img src="/leak" onerror="window.pwned = 1"> '
    "[click](javascript:window.pwned=1) <iframe src=/leak></iframe>"
)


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
def page(playwright, web):
    """Fails the test if a script threw, the policy had to step in, or anything but the console's own was fetched."""
    page = playwright[0].new_page()
    page.set_default_timeout(1000 * PATIENCE_S)
    troubles, own = [], re.compile(rf"blob:|{re.escape(web.url)}/($|static/|api/)")
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda line: re.search("Security Policy|Trusted", line.text) and troubles.append(line.text))
    page.on("request", lambda request: own.match(request.url) or troubles.append(request.url))
    yield page
    page.close()
    assert not troubles


def visit(page, web, place):
    page.goto(f"{web.url}/#{place.removeprefix('/api')}?token={web.token}")


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_a_prompt_an_approval_and_a_kill_in_mid_answer_give_the_answer_once_with_markup_inert(page, web, expect):
    hold, command = Hold(), f"echo ran >> count; echo '{HOSTILE}'"
    answer = says("The first half", hold, f" and the **second**.\n\n{HOSTILE} ![picture]({web.url}/leak)")
    web.model.script(calls("run", {"command": command}), answer)
    page.goto(web.stack.cli("web").stdout.strip())
    say(page, f"go {HOSTILE}")

    question = page.get_by_role("group", name="Permission")
    expect(question).to_contain_text(command)
    assert web.token not in page.url
    expect(page.get_by_label("Message")).to_be_focused()
    for _ in range(4):
        page.keyboard.press("Shift+Tab")
    expect(question.get_by_role("button", name="Allow", exact=True)).to_be_focused()
    page.keyboard.press("Enter")

    transcript = page.get_by_role("log")
    expect(transcript).to_contain_text("The first half")
    web.kill("transport")
    hold.release()
    for _ in ("live", "replayed"):
        expect(transcript).to_contain_text("Turn 1")
        expect(transcript.locator(".assistant strong")).to_have_text("second")
        text = transcript.text_content()
        assert text.count("The first half") == text.count("The first half and the second.") == 1
        for part in (".bubble", ".assistant", ".call-body"):
            expect(transcript.locator(part)).to_contain_text(HOSTILE)
        assert page.locator("body script, iframe, main img, a[href^=javascript]").count() == 0
        assert page.evaluate("window.pwned") is None
        page.reload()
    workspace = web.ok(f"/api{page.url.partition('#')[2]}")["workspace"]
    assert (Path(workspace, "count").read_text(), len(web.model.requests)) == ("ran\n", 2)


def test_diffs_images_partials_restarts_steers_and_a_stop_are_shown(page, web, expect):
    path = web.session()
    workspace = Path(web.ok(path)["workspace"])
    (workspace / "dot.png").write_bytes(base64.b64decode(PNG_URL.partition(",")[2]))
    (workspace / "notes").write_text("keep\nold\nkeep too\n")
    web.model.script(
        calls("read_file", {"path": "dot.png"}),
        calls("edit_file", {"path": "notes", "old": "old", "new": "new"}),
        says("Abandoned words", Hold()),
        says("Fresh words, and more of them", Hold()),
        fails(400, "the model is unwell"),
    )
    visit(page, web, path)
    say(page, "go")
    expect(page.locator(".question .diff > *")).to_have_text(["- old", "+ new"])
    page.get_by_role("button", name="Allow", exact=True).click()
    transcript = page.get_by_role("log")
    expect(transcript).to_contain_text("Abandoned words")
    expect(transcript.locator(".diff > *")).to_have_text(["keep", "- old", "+ new", "keep too"])
    expect(transcript.locator("img")).to_have_js_property("naturalWidth", 1)

    web.kill("loop")
    expect(transcript).to_contain_text("Fresh words")
    expect(transcript.locator(".partial")).to_contain_text("Abandoned words")
    expect(transcript.locator(".survived")).to_have_count(1)
    say(page, "turn left")
    expect(transcript.locator(".from-steer")).to_contain_text("turn left")
    page.get_by_role("button", name="Stop").click()
    expect(transcript.locator("footer")).to_contain_text("cancelled")
    say(page, "again")
    expect(transcript.get_by_role("alert")).to_contain_text("the model is unwell")
    web.stack.cli("sessions", "rewind", path.rpartition("/")[2], "--to-turn", 1)
    expect(transcript.locator(".turn")).to_have_count(1)


def test_a_refusal_is_shown_with_its_reason_as_text(page, web, expect):
    web.model.script(says({"refusal": HOSTILE}))
    visit(page, web, web.session())
    say(page, "go")
    expect(page.get_by_role("log")).to_contain_text(f"refused to answer: {HOSTILE}. This turn has left its context")


def test_every_view_is_reached_by_keyboard_and_fits_a_phone(page, web, expect):
    web.ok(f"{web.session(title='W' * 300)}/prompt", {"content": "hi", "wait": True})
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(web.url)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("refused")
    page.get_by_label("Token").fill(web.token)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Message")).to_be_focused()
    page.keyboard.press("Escape")
    for key, shown in (("2", "Drives turns"), ("3", "Cost a day"), ("4", "HTTP is on"), ("1", "W" * 300)):
        page.keyboard.press(key)
        expect(page.get_by_role("main")).to_contain_text(shown)
        assert page.locator(".page").evaluate("page => page.scrollWidth <= page.clientWidth")


def test_markdown_that_is_deep_or_never_closed_is_still_shown(page, web, expect):
    odd = [
        ">" * 5000,
        "- " * 5000,
        "[" * 15_000,
        "*a " * 6000,
        "~" * 50_000 + "`",
        "|" * 9000 + "\n|-|",
        "`" * 9000 + " `",
    ]
    web.model.script(says("\n\n".join([*odd, "The end."])))
    visit(page, web, web.session())
    say(page, "go")
    expect(page.locator(".assistant .prose > p").last).to_have_text("The end.")


def test_a_reply_appears_as_it_streams_and_ends_up_rendered_with_no_request_of_its_own(page, web, expect):
    path = web.session()
    hold = Hold()
    rest = "two\n\n| a |\n|---|\n| b |\n\n```\n<code>\n```\n\n[docs](https://example.org/docs)"
    web.model.script(says({"reasoning_content": "*Hm.*"}, "3. one\n4. ", hold, rest))
    visit(page, web, path)
    say(page, "go")
    reply = page.locator(".assistant")
    expect(reply).to_contain_text("one")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    hold.release()
    expect(reply.locator("ol[start='3'] > li")).to_have_text(["one", "two"])
    expect(reply.locator("th, td, pre, .thought em")).to_have_text(["Hm.", "a", "b", "<code>"])
    expect(reply.get_by_role("link", name="docs")).to_have_attribute("href", "https://example.org/docs")
    assert [url for url in asked if not re.search(r"/api/(status|sessions\?)", url)] == []


def test_words_that_were_interrupted_are_rendered_and_outlast_a_shorter_retry(page, web, expect):
    hold = Hold()
    web.model.script(says("**First** try", finish=None), says("**Fi", hold))
    visit(page, web, web.session())
    say(page, "go")
    hold.wait_until_reached()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".partial > .prose")).to_have_text("First try")
    hold.release()


def test_a_kind_of_record_that_the_page_does_not_know_is_shown_by_its_words(page, web, expect):
    record = {"kind": "novelty", "display": {"words": HOSTILE}}
    stream = f"id: 1.0.0.0.0\nevent: record\ndata: {json.dumps(record)}\n\n"
    page.route("**/events?*", lambda route: route.fulfill(body=stream), times=1)
    visit(page, web, web.session())
    expect(page.get_by_role("log")).to_have_text(HOSTILE)
