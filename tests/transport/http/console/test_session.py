"""The console, in headless Chromium."""

import base64
import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.rig import PATIENCE_S, Answer, Hold, Stack, calls, fails, need, says, wait_for

from .test_projects import begin, gate
from .web import DAY_S, PNG_URL, Web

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
    expect(page.locator(".question .diff > *")).to_have_text(["keep", "- old", "+ new", "keep too"])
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


def test_a_wait_is_shown_with_its_times_while_prompts_are_queued_and_withdrawn_and_then_is_cut_short(page, web, expect):
    path, _ = web.parked()
    visit(page, web, path)
    wait, queue = (page.get_by_role("group", name=name) for name in ("Wait", "Queued prompts"))
    expect(wait).to_contain_text(re.compile("Waiting for a set time since .+ until .+"))
    page.get_by_label("Message").fill(HOSTILE)
    page.get_by_role("button", name="Queue").click()
    expect(page.get_by_label("Message")).to_have_value("")
    page.get_by_label("Message").fill("and then this")
    page.keyboard.press("Alt+Enter")
    expect(page.get_by_label("Message")).to_have_value("")
    page.set_viewport_size({"width": 360, "height": 700})
    for _ in ("live", "replayed"):
        expect(queue.locator("li > span")).to_have_text([HOSTILE, "and then this"])
        expect(page.locator(".call[data-state=waiting] summary")).to_contain_text("3d00h")
        expect(page.locator(".session-head .badge")).to_have_text("waiting")
        expect(page.locator(".activity")).to_be_empty()
        assert page.locator(".dock").evaluate("dock => dock.scrollWidth <= dock.clientWidth")
        page.reload()
    queue.get_by_role("button", name="Withdraw").first.click()
    expect(queue.locator("li > span")).to_have_text(["and then this"])
    wait.get_by_role("button", name="Try now").click()
    expect(page.get_by_role("log")).to_contain_text("Turn 2")
    expect(page.locator(".bubble")).to_have_text(["go", "and then this"])
    expect(page.locator(".wait, .queue li")).to_have_count(0)

    web.stack.cli("sessions", "rewind", path.rpartition("/")[2], "--to-turn", 1)
    page.reload()
    expect(page.get_by_role("log")).to_contain_text("rewound")
    expect(queue).to_be_hidden()


def test_an_outage_shows_the_servers_words_and_only_its_last_try_and_is_stopped(page, web, expect):
    path = web.session()
    web.model.script(fails(503, HOSTILE, {"Retry-After": "3600"}))
    web.ok(f"{path}/prompt", {"content": "go", "detach": True})
    visit(page, web, path)
    wait = page.get_by_role("group", name="Wait")
    for tries in (1, 2, 3):
        wait_for(lambda: len(web.stack.records(path.rpartition("/")[2], "park")) == tries)  # noqa: B023
        web.ok(f"{path}/wake", {})
    wait_for(lambda: len(web.model.requests) == 4 and web.ok(path)["waiting"])
    expect(wait).to_contain_text(re.compile("Waiting for the model since .+ until .+<script>"))
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("log").locator("footer")).to_contain_text("cancelled")
    expect(page.locator(".turn > .marker")).to_have_count(2)  # the quick retry, and the last lap
    expect(wait).to_be_hidden()


def test_a_wait_for_a_helper_leads_to_the_helpers_own_wait(page, web, expect):
    web.model.script(calls("delegate", {"task": "poll"}), calls("wait", {"seconds": DAY_S}), says("ok"))
    path = web.session()
    web.ok(f"{path}/prompt", {"content": "go", "allow_all": True})
    visit(page, web, path)
    wait = page.get_by_role("group", name="Wait")
    expect(wait).to_contain_text("Waiting for its helper since")
    wait.get_by_role("link").click()
    wait.get_by_role("button", name="Try now").click()
    assert list(web.stream(f"{path}/events?until=idle"))[-1].data["outcome"] == "done"


def test_a_missing_key_is_shown_with_what_to_do(page, web, expect):
    web.model.script(fails(401, "no key was given"))
    with closing(Stack(web.model.url)) as stack:
        keyless = Web(stack, web.model).start(model_api_key=None)
        path = keyless.session()
        keyless.ok(f"{path}/prompt", {"content": "go", "detach": True})
        with closing(page.context.browser.new_page()) as other:
            visit(other, keyless, path)
            expect(other.get_by_role("group", name="Wait")).to_contain_text(re.compile("for a key since .+config.toml"))
            expect(other.locator(".session-head .badge")).to_have_text("needs a key")
        wait_for(lambda: keyless.scrape()["perdure_waiting_turns", "key"] == 1)


def test_a_check_is_shown_as_a_call_and_is_denied_with_a_reason(page, web, expect):
    path = web.session()
    web.ok(f"{path}/prompt", {"content": "go", "until": f"echo '{HOSTILE}'; false", "detach": True})
    visit(page, web, path)
    page.get_by_role("button", name="Allow", exact=True).click()
    transcript = page.get_by_role("log")
    expect(transcript.locator(".call summary")).to_contain_text(["exit 1", "needs permission"])
    expect(transcript.locator(".user small")).to_contain_text(f"detached · until `echo '{HOSTILE}'; false` succeeds")
    expect(transcript.locator(".marker").first).to_contain_text("the check runs")
    page.get_by_label("Reason for a denial").fill("It cannot pass.")
    page.get_by_role("button", name="Deny", exact=True).click()
    expect(transcript.get_by_role("alert")).to_contain_text("nobody allowed it")
    expect(transcript.locator(".call-body").last).to_contain_text("It cannot pass.")


def test_the_list_of_open_turns_shows_the_most_pressing_of_many_and_counts_the_rest(page, web, expect):
    web.model.script(calls("wait", {"seconds": DAY_S}))
    for _ in range(205):
        web.ok(f"{web.session()}/prompt", {"content": "go"})
    wait_for(lambda: web.scrape()["perdure_waiting_turns", "time"] == 205)
    web.model.script(calls("run", {"command": HOSTILE}))
    web.ok(f"{web.session()}/prompt", {"content": "go"})
    visit(page, web, "/workers")
    expect(page.locator(".counts > *")).to_have_text(["1 waiting for permission", "205 waiting for a set time"])
    rows = page.locator(".open-turns tbody tr")
    expect(rows).to_have_count(200)
    expect(rows.first).to_contain_text(HOSTILE)
    expect(rows.last).to_contain_text(re.compile("waiting for a set time.*since .+ until .+"))
    expect(page.get_by_role("main")).to_contain_text("And 6 more")


def test_output_comes_as_text_is_bounded_and_leaves_a_reader_where_they_are(page, web, expect):
    steps = [f"seq 100; echo '{HOSTILE}'", "echo more", "for n in $(seq 12); do seq -f %0999g 40; sleep 0.15; done"]
    command = "".join(f"{step}; echo step{n}; {gate(n)}; " for n, step in enumerate(steps))
    path, workspace = begin(web, calls("run", {"command": command}))
    visit(page, web, path)
    output = page.locator(".printing")
    at_end = "pre => pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8"
    expect(output).to_contain_text(f"{HOSTILE}\nstep0")
    assert output.evaluate(at_end) and page.locator("main img").count() == 0
    output.evaluate("""pre => {
        const text = pre.children[1].firstChild;
        getSelection().setBaseAndExtent(text, 0, text, 1);
        pre.scrollTop = 30;
    }""")
    web.kill("transport")
    (workspace / "0").touch()
    expect(output).to_contain_text("step0\nmore\nstep1")
    assert output.evaluate("pre => [pre.scrollTop, getSelection().toString()]") == [30, "1"]
    output.evaluate("pre => { getSelection().empty(); pre.scrollTop = pre.scrollHeight; }")
    (workspace / "1").touch()
    expect(output).to_contain_text("step2")
    assert output.evaluate(at_end) and len(output.text_content()) < 201_000 and "step0" not in output.text_content()
    (workspace / "2").touch()
    expect(page.locator(".call[data-state=ok] .output").last).to_contain_text("step2")


def test_a_job_is_shown_with_the_wait_for_it_and_is_stopped(page, web, expect):
    job = calls("run", {"command": f"echo '{HOSTILE}'; sleep 600", "background": True})
    visit(page, web, begin(web, job, calls("wait", {"job": 1}))[0])
    expect(page.get_by_role("group", name="Wait")).to_contain_text("Waiting for job 1")
    expect(page.locator(".call").last.locator(".printing")).to_contain_text(HOSTILE)
    expect(page.locator(".call").last).to_have_attribute("data-state", "waiting")
    jobs = page.get_by_role("group", name="Jobs")
    jobs.get_by_role("button", name="Show job 1").click()
    expect(jobs.locator("pre")).to_have_text(HOSTILE)
    jobs.get_by_role("button", name="Stop job 1").click()
    expect(jobs.locator(".badge")).to_have_text("stopped")
    expect(page.get_by_role("log")).to_contain_text("Turn 1")


def test_helpers_that_overlap_are_each_shown_running_with_a_link(page, web, expect):
    path = web.session()
    web.model.script(Answer(calls=[(id, "delegate", {"task": id}) for id in "ab"]), says(Hold()))
    web.ok(f"{path}/prompt", {"content": "go", "allow_all": True})
    visit(page, web, path)
    wait = page.get_by_role("group", name="Wait")
    expect(wait).to_contain_text("Waiting for its helpers")
    expect(wait.get_by_role("link")).to_have_count(2)
    expect(page.locator(".call[data-state=running]")).to_have_count(2)


def test_changes_are_shown_as_text_and_undone_after_a_question(page, web, expect):
    command = f"echo '{HOSTILE}' > '<b>.txt'; echo -- x > kept"
    path, workspace = begin(web, calls("run", {"command": command}), wait=True)
    (workspace / "kept").write_text("mine")
    visit(page, web, path)
    page.get_by_role("link", name="What it changed").click()
    expect(page.locator(".changes summary code")).to_have_text(["<b>.txt", "kept"])
    expect(page.locator(".diff > *")).to_have_text([f"+ {HOSTILE}", "+ -- x"])
    for answer in ("Keep the changes", "Undo"):
        assert (workspace / "<b>.txt").exists()
        page.get_by_role("button", name="Undo…").click()
        page.get_by_role("group", name="Undo").get_by_role("button", name=answer).click()
    expect(page.get_by_role("list", name="Removed")).to_have_text("<b>.txt")
    expect(page.get_by_role("list", name="Kept")).to_contain_text("kept")
    page.get_by_role("button", name="Redo").click()
    expect(page.get_by_role("list", name="Put back")).to_have_text("<b>.txt")
    web.ok(f"{path}/undo", {})
    page.get_by_role("link", name="Back to the session").click()
    expect(page.get_by_role("log")).to_contain_text("Undid part of turn 1.")
    page.get_by_role("link", name="Changes", exact=True).click()
    expect(page.locator(".changes")).to_contain_text("No file was changed.")


def test_an_overwrite_is_asked_whole_and_always_is_shown_listed_and_taken_back(page, web, expect):
    path = web.session()
    (Path(web.ok(path)["workspace"]) / "notes").write_text("".join(f"line {n}\n" for n in range(2500)))
    web.model.script(calls("write_file", {"path": "notes", "content": "new"}), says("done"))
    visit(page, web, path)
    say(page, "go")
    question = page.get_by_role("group", name="Permission")
    expect(question.locator(".diff del")).to_have_count(2500)
    expect(question.locator(".always code")).to_have_text("write_file notes")
    question.get_by_role("button", name="Always deny").click()
    for _ in ("live", "replayed"):
        page.locator(".call[data-state=denied] summary").click()
        expect(page.locator(".call .diff del").last).to_have_text("- line 2499")
        expect(page.get_by_role("group", name="Standing answers")).to_contain_text("write_file notes")
        page.reload()
    page.get_by_text("1 standing answer").click()
    page.get_by_role("button", name="Take back write_file notes").click()
    expect(page.get_by_role("group", name="Standing answers")).to_be_hidden()
