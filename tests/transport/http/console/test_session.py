"""A session's page."""

import base64
import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from tests.rig import Answer, Hold, Stack, calls, fails, says, wait_for

from ..test_projects import begin, gate, write
from ..web import DAY_S, PNG_URL, Web, unique
from .browser import HOSTILE, hide, say, visit

pytestmark = pytest.mark.slow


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
    assert [url for url in asked if not re.search(r"/api/(status|sessions$|.*/jobs$)", url)] == []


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
    expect(page.locator(".wait, .panel li")).to_have_count(0)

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
    expect(wait).to_contain_text(re.compile("Waiting for the model since .+ The next try is at .+<script>"))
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
    helpers = page.get_by_role("group", name="Helpers")
    expect(helpers.get_by_role("link")).to_have_count(2)
    expect(helpers.locator(".badge")).to_have_text(["running", "running"])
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


def test_an_undo_takes_back_no_turn_that_came_after_the_page_was_drawn(page, web, expect):
    path, workspace = begin(web, write("one"), wait=True)
    visit(page, web, f"{path}?changes=1")
    page.get_by_role("button", name="Undo…").click()
    begin(web, write("two"), path=path, wait=True)
    page.get_by_role("button", name="Undo", exact=True).click()
    expect(page.locator(".changes")).to_contain_text("nothing was undone")
    expect(page.locator(".changes summary code")).to_have_text(["one", "two"])
    assert (workspace / "two").exists()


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


@pytest.mark.parametrize("size", [(320, 568), (740, 340)])
def test_a_long_questions_buttons_are_in_view_on_the_smallest_screens(page, web, expect, size):
    path = web.session()
    web.model.script(
        calls("plan", {"tasks": ["a"]}), calls("write_file", {"path": "n", "content": "line\n" * 300}, id="2")
    )
    page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
    visit(page, web, path)
    say(page, "go")
    question = page.get_by_role("group", name="Permission")
    expect(question.get_by_role("button")).to_have_count(4)
    for button in question.get_by_role("button").all():
        expect(button).to_be_in_viewport(ratio=1)
    expect(question.locator(".diff ins").first).to_be_attached()
    expect(question).to_contain_text("There is more below", use_inner_text=True)
    assert question.locator(".asked").bounding_box()["height"] > 60
    diff, after = (question.locator(part).bounding_box() for part in (".diff ins >> nth=-1", ".diff + p"))
    assert diff["y"] + diff["height"] <= after["y"]
    expect(page.get_by_role("button", name="Attach an image")).to_be_in_viewport(ratio=1)


def test_a_helpers_question_is_announced_once_to_a_hidden_tab(page, web, expect):
    page.add_init_script("""window.told = [];
        window.Notification = class extends EventTarget {
            static permission = "granted";
            constructor(title, {body}) { super(); told.push(body); }
            close() { told.push("closed"); }
        }""")
    visit(page, web, "/usage")
    expect(page).to_have_title("Usage · Perdure")
    hide(page)
    web.model.script(calls("delegate", {"task": "work"}), calls("run", {"command": "true"}), says("ok"))
    web.ok(f"{(path := web.session())}/prompt", {"content": "go"})
    while (question := web.question(path))["about"]["name"] != "run":
        web.ok(f"{path}/answer", {"question": question["seq"], "verdict": "allow"})
    page.wait_for_function("() => told.includes('run true')")
    expect(page).to_have_title("(1) Usage · Perdure")
    web.ok(f"{path}/answer", {"question": question["seq"], "verdict": "deny"})
    expect(page).to_have_title("Usage · Perdure")
    assert page.evaluate("told.slice(told.indexOf('run true'))") == ["run true", "closed"]


def long_session(web, turns):
    """It is imported, which is much faster than as many turns."""
    id = unique()
    said = [(role, f"{role} {n}") for n in range(1, turns + 1) for role in ("user", "assistant")]
    lines = (json.dumps({"session": id, "role": role, "content": content}) for role, content in said)
    web.stack.cli("import", "-", input="\n".join(lines).encode())
    return f"/api/sessions/{id}"


def test_earlier_turns_come_without_moving_the_page_and_the_keys_scroll_it(page, web, expect):
    visit(page, web, long_session(web, 120))
    turns, earlier = page.locator(".turn"), page.get_by_role("button", name="Show earlier turns")
    expect(turns.last).to_contain_text("Turn 120")
    expect(turns.last).to_be_in_viewport()
    expect(turns.last.locator(".user small")).to_contain_text(re.compile(r"20\d\d"))
    expect(page.locator(".session-head .workspace")).to_contain_text(str(web.stack.workspace))
    page.keyboard.press("PageUp")
    expect(turns.last).not_to_be_in_viewport()
    for first, count in ((71, 100), (21, 120)):
        page.keyboard.press("Home")
        expect(earlier).to_be_in_viewport()
        before = (anchor := page.locator(f".turn[data-turn='{first}']")).bounding_box()["y"]
        earlier.click()
        expect(turns).to_have_count(count)
        assert anchor.bounding_box()["y"] == pytest.approx(before, abs=2)
    expect(earlier).to_be_hidden()


def test_a_link_to_an_old_turn_lands_on_it_and_the_gap_after_it_closes_with_each_turn_once(page, web, expect):
    path = long_session(web, 130)
    visit(page, web, "/usage")
    page.goto(f"{web.url}/#{path.removeprefix('/api')}?turn=10")
    expect(page.locator(".wanted")).to_contain_text("user 10")
    expect(page.locator(".wanted")).to_be_in_viewport()
    for count in (114, 130):
        page.get_by_role("button", name="Show earlier turns").click()
        expect(page.locator(".turn")).to_have_count(count)
    expect(page.locator(".bubble")).to_have_text([f"user {n}" for n in range(1, 131)])


def test_a_plan_from_before_the_turns_that_are_shown_is_right_and_so_is_one_that_is_rewound(page, web, expect):
    path, _ = begin(web, calls("plan", {"tasks": ["old task"]}), wait=True)
    for _ in range(51):
        web.ok(f"{path}/prompt", {"content": "more", "wait": True})
    visit(page, web, path)
    plan = page.get_by_role("group", name="Plan").locator("li")
    expect(plan).to_have_text(["old task"])
    begin(web, calls("plan", {"tasks": ["new task"]}), path=path, wait=True)
    expect(plan).to_have_text(["new task"])
    web.stack.cli("sessions", "rewind", path.rpartition("/")[2], "--to-turn", 52)
    expect(plan).to_have_text(["old task"])


def test_a_rate_limit_says_why_and_until_when_and_a_failed_turn_is_retried_with_a_click(page, web, expect):
    limited = fails(429, "slow down", {"Retry-After": "900"})
    web.model.script(calls("plan", {"tasks": []}), limited, fails(400, "no"), says("at last"))
    visit(page, web, web.session())
    say(page, "go")
    wait = page.get_by_role("group", name="Wait")
    expect(wait).to_contain_text(re.compile("The next try is at .+slow down"))
    wait.get_by_role("button", name="Try now").click()
    expect(page.locator(".session-head .badge")).to_have_text("failed")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("log")).to_contain_text("at last")
    expect(page.locator(".bubble")).to_have_text(["go", "go"])
    expect(page.get_by_role("button", name="Retry")).to_be_hidden()


def test_a_selection_outlasts_the_end_of_its_reply_and_code_is_copied(page, web, expect):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    web.model.script(says("Select __me__", hold := Hold(), "\n\n```\nmake test\n```"))
    visit(page, web, web.session())
    say(page, "go")
    expect(reply := page.locator(".assistant")).to_contain_text("Select")
    reply.locator("p").evaluate("p => getSelection().setBaseAndExtent(p.firstChild, 0, p.firstChild, 6)")
    hold.release()
    expect(page.get_by_role("log")).to_contain_text("Turn 1")
    assert page.evaluate("getSelection().toString()") == "Select"
    page.evaluate("getSelection().empty()")
    expect(reply.locator("strong")).to_have_text("me")
    reply.get_by_role("button", name="Copy").click()
    expect(reply.get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "make test"


def test_colours_are_dropped_from_output_and_other_control_characters_are_spelled_out(page, web, expect):
    path = web.session(title="a\u202eb")
    (Path(web.ok(path)["workspace"]) / "log").write_text("\x1b[1;31mred\x1b[0m\n")
    begin(web, calls("read_file", {"path": "log"}, "bell\a"), path=path, wait=True)
    visit(page, web, path)
    expect(page.locator(".call-body")).to_have_text("red")
    expect(page.locator(".assistant").first).to_contain_text("bell\\x07")
    expect(page.get_by_role("heading", level=1)).to_have_text("a\\u202eb")


def test_a_request_that_was_cut_off_is_shown_as_an_estimate(page, web, expect):
    web.model.script(says("so", hold := Hold()))
    visit(page, web, web.session())
    say(page, "go")
    hold.wait_until_reached()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".turn > footer")).to_contain_text(re.compile(r"~[\d.K]+ tokens · ~\$0\.0*[1-9]"))
    expect(page.locator(".figures")).to_contain_text(re.compile(r"~\$"))
    hold.release()
