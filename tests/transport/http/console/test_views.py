"""The views other than a session's."""

import re
import signal

import pytest

from tests.rig import calls, fails, says, wait_for

from ..web import DAY_S, unique
from .browser import HOSTILE, go_to, visit
from .morning import SIZES, VIEWS, morning

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("size", SIZES)
def test_every_view_fits_and_says_so_when_the_stack_is_killed_under_it_and_comes_back_by_itself(page, expect, size):
    page.set_viewport_size(dict(zip(("width", "height"), SIZES[size], strict=True)))
    main, banner = page.get_by_role("main"), page.locator(".banner")
    with morning() as web:
        visit(page, web, "/")
        expect(main).to_contain_text("2 things need you")
        for name, (address, words) in VIEWS.items():
            page.goto(f"{web.url}/#/{address}")
            expect(main).to_contain_text(words)
            too_wide = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.className)"
            assert page.locator("body, aside, .page, .scroller, .dock").evaluate_all(too_wide) == [], name
            web.stack.kill("all")
            expect(banner).to_contain_text("perdure up starts it")
            expect(page.locator(".health")).to_have_text("No answer")
            expect(page.locator(".stale")).to_contain_text(words)
            expect(page.locator(".badge").filter(has_text=re.compile("^(running|up)$"))).to_have_count(0)
            web.stack.cli("up")
            expect(banner).to_be_hidden()
            expect(main).to_contain_text(words)


def test_every_view_is_reached_by_its_key(page, web, expect):
    visit(page, web, "/logs")
    expect(page.get_by_role("heading", level=1)).to_have_text("Logs")
    for key, title in enumerate(("Overview", "Sessions", "Routines", "Workers", "Usage", "Logs"), 1):
        page.keyboard.press(str(key))
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
    page.keyboard.press("/")
    expect(page.get_by_label("Search the log")).to_be_focused()


def test_the_first_page_takes_an_answer_and_a_dismissal_and_then_says_that_nothing_needs_you(page, own_web, expect):
    web = own_web.start(tools_approval="ask")
    web.model.script(fails(400, HOSTILE.replace("<", "[")), calls("run", {"command": f"echo '{HOSTILE}'"}), says("ok"))
    web.ok(f"{web.session(title=HOSTILE)}/prompt", {"content": "go", "wait": True})
    web.ok(f"{web.session(id='asks', title=HOSTILE)}/prompt", {"content": "go", "detach": True})
    visit(page, web, "/")
    expect(verdict := page.locator(".verdict")).to_have_text("2 things need you.")
    expect(page.get_by_role("region", name="Failed or stuck").locator("b")).to_have_text(HOSTILE)
    page.get_by_label("Reason for a denial").fill("Not now.")
    with page.expect_response("**/attention"):
        pass  # what is typed outlasts the next look
    page.get_by_role("button", name="Deny", exact=True).click()
    expect(verdict).to_have_text("1 thing needs you.")
    assert web.stack.records("asks", "answer")[0]["reason"] == "Not now."
    page.get_by_role("button", name="Dismiss").click()
    page.reload()
    expect(verdict).to_have_text("Nothing needs you.")
    web.stack.cli("down")
    expect(verdict).to_have_text("It is not known whether anything needs you.")


def test_a_question_that_has_just_moved_under_the_pointer_takes_no_click_and_a_long_outage_needs_you(
    page, own_web, expect
):
    web = own_web.start(tools_approval="ask")
    web.model.script(*[calls("run", {"command": "true"})] * 2, fails(429, "slow down", {"Retry-After": "900"}))
    for id in "ab":
        web.ok(f"{web.session(id=id)}/prompt", {"content": "go", "detach": True})
        web.wait(f"/api/sessions/{id}", "permission")
    visit(page, web, "/")
    expect(allow := page.get_by_role("button", name="Allow", exact=True)).to_have_count(2)
    expect(allow.last).to_be_enabled()
    # In the same instant, since a test could not otherwise be sure to be as quick as a hand.
    page.evaluate("""() => new MutationObserver(() => document.querySelector(".question .primary")
        .dispatchEvent(new MouseEvent("click", {detail: 1, bubbles: true})))
        .observe(document.querySelector(".asker").parentNode, {childList: true})""")
    web.stack.cli("answer", "a", "deny")
    expect(page.get_by_role("region", name="Failed or stuck")).to_contain_text("slow down")
    expect(allow).to_be_enabled()
    assert web.stack.records("b", "answer") == []


def test_a_frozen_supervisor_or_worker_is_not_shown_as_healthy_and_a_hang_is_told_from_a_kill(page, own_web, expect):
    web = own_web.start(supervisor_hang_s=8)
    visit(page, web, "/workers")
    expect(health := page.locator(".health")).to_have_text("All workers up")
    web.stack.kill("vm", sign=signal.SIGSTOP)
    expect(health).to_have_text("vm is not answering")
    expect(card := page.get_by_role("region", name="vm")).to_contain_text("It last died: it hung for")
    card.get_by_role("link", name="Logs").click()
    expect(page.locator(".line[data-level=error]")).to_contain_text(["is silent", "died: it hung"])
    go_to(page, "Workers")
    web.stack.kill("supervisor", sign=signal.SIGSTOP)
    expect(health).to_have_text("No answer")
    expect(page.locator(".worker .badge")).to_have_text(["unknown"] * 4)
    expect(health).to_have_text("All workers up")


def test_an_old_title_and_a_word_of_a_message_are_found_and_back_keeps_the_search(page, web, expect):
    title, word = unique(), unique()
    web.session(title=f"Old {title} {HOSTILE}")
    web.ok(f"{(path := web.session())}/prompt", {"content": "first", "wait": True})
    web.ok(f"{path}/prompt", {"content": f"{HOSTILE} {word}", "wait": True})
    for _ in range(60):
        web.session()
    visit(page, web, "/sessions")
    expect(rows := page.locator(".row")).to_have_count(50)
    page.get_by_role("link", name="Older sessions").click()
    expect(rows.filter(has_text=title)).to_have_count(1)
    page.go_back()
    expect(rows.last).to_be_in_viewport()
    page.get_by_label("Search").fill(title[2:9].upper())
    expect(rows.locator("b")).to_have_text([f"Old {title} {HOSTILE}"])
    page.get_by_label("Search").fill(word)
    expect(rows).to_contain_text([f"</iframe> {word}"])
    rows.click()
    expect(page.locator(".wanted")).to_contain_text(word)
    page.go_back()
    expect(page.get_by_label("Search")).to_have_value(word)
    page.get_by_label("State").select_option("failed,unfinished")
    expect(page.get_by_role("main")).to_contain_text("No session has all of these words")


def test_a_routine_is_added_after_a_mistake_and_is_run_paused_resumed_and_removed(page, web, expect):
    web.model.script(says(HOSTILE))
    visit(page, web, "/routines")
    page.get_by_role("link", name="Add a routine").click()
    for label, text in {"Name": (name := unique()), "Prompt": HOSTILE}.items():
        page.get_by_label(label, exact=True).fill(text)
    for cron in ("61 2 * * *", "30 2 1 1 *"):
        page.get_by_label("When", exact=True).fill(cron)
        page.get_by_role("button", name="Add the routine").dblclick()
        expect(page.get_by_role("main")).to_contain_text("61" if cron[0] == "6" else "Next slots")
    expect(page.locator(".slots li")).to_have_count(5)
    expect(page.locator(".prompt")).to_have_text(HOSTILE)
    page.get_by_role("button", name="Run now").dblclick()
    expect(page.locator(".runs tbody tr")).to_contain_text([f"done{HOSTILE}"])
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".report .badge")).to_have_text("paused")
    go_to(page, "Routines")
    page.get_by_role("button", name=f"Resume: {name}").click()
    expect(page.locator(".row", has_text=name).locator(".badge")).to_have_text("active")
    go_to(page, "Overview")
    page.get_by_role("region", name="Runs of the last 24 hours").get_by_role("link", name=name).click()
    page.get_by_role("button", name="Remove…").click()
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Routines")
    assert web.ok(f"/api/routines/{name}")["state"] == "removed" and len(web.model.requests) == 1


def test_usage_with_no_price_is_unknown_and_every_session_of_a_day_is_reached_by_its_title(page, own_web, expect):
    web = own_web.start()
    for n in range(51):
        web.model.script(says("ok", usage=(100 - n, 1, 101 - n)))
        web.ok(f"{web.session(title=f'Task {n}')}/prompt", {"content": "go", "wait": True})
    visit(page, web, "/usage")
    expect(page.locator(".tile b")).to_have_text(["51", "3.9K", "unknown"])
    expect(page.get_by_role("region", name="By model").locator("td")).to_have_text(
        ["scripted", "51", "3.9K", "unknown"]
    )
    assert "$0" not in page.get_by_role("main").text_content()
    page.locator(".bar", has_text="?").click()
    expect(page.locator(".chart")).to_have_count(0)
    expect(sessions := page.get_by_role("region", name="By session")).to_contain_text("1 to 50 of 51")
    sessions.get_by_role("link", name="Next").click()
    expect(sessions.locator("td a")).to_have_text(["Task 50"])


def test_the_log_holds_still_for_a_reader_and_keeps_its_filter_in_the_address(page, web, expect):
    path = web.session()
    id = path.rpartition("/")[2]

    def turns(count):
        for _ in range(count):
            web.ok(f"{path}/prompt", {"content": "go", "wait": True})

    turns(70)
    visit(page, web, "/logs")
    page.get_by_label("Session", exact=True).fill(id)
    lines = page.locator(".line")
    expect(lines.first).to_contain_text(re.compile(rf"20\d\d-\d\d-\d\d .+{id}#4request_ended"))
    page.reload()
    page.get_by_role("button", name="Show earlier lines").click()
    expect(lines).to_have_count(210)
    log = page.get_by_role("log")
    log.evaluate("log => { log.scrollTop = 100; getSelection().selectAllChildren(log.children[5].lastChild); }")
    before = log.evaluate(place := "log => [log.scrollTop, getSelection().toString()]")
    turns(2)
    expect(lines).to_have_count(216)
    assert log.evaluate(place) == before
    page.get_by_label("Event").select_option("turn_ended")
    expect(lines).to_have_count(72)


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
