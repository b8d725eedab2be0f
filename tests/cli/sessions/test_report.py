import html
import json
import re
import shutil
from base64 import b64decode

import pytest

from perdure.protocol.errors import Problem
from perdure.protocol.session import records as r
from perdure.protocol.session.tools import TOOLS
from perdure.protocol.store.disk import LocalDisk
from perdure.protocol.store.writer import store_blob
from perdure.protocol.views.report import report
from tests.rig import calls, need, says

from .logs import Written, read

PIXEL = b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==")
MARKUP = '</pre><script>document.title="ran"</script><img src="x">'


def plan(**statuses):
    return [r.Task(text, status) for text, status in statuses.items()]


def test_the_words_stand_beside_the_calls_and_only_unused_screen_verbs_are_named(home):
    log = Written(home, chat="chat-7")
    log.ask("build it")
    log.call("write_file", '{"path": "app.py", "content": ""}', said="First the skeleton.", screen=True)
    log.call("type", '{"text": "hi"}', screen=True)
    log.call("click", '{"x": 1, "y": 1}', dispatched=False, status="denied")
    log.reply("I clicked through it.")
    log.end()
    found = json.loads(read(home, "sessions", "report", "a", "--json").stdout)
    assert found["calls"] == {"write_file": 1, "type": 1}
    assert found["never_called"] == ["launch_app", "screenshot", "click", "move", "scroll", "key"]
    text = read(home, "sessions", "report", "a").stdout
    order = ["chat-7", "skeleton", "app.py", "denied, not run", "I clicked", "never looked", "never called click"]
    assert sorted(order, key=text.index) == order
    assert "never called type" not in text and "never called run" not in text


def test_only_a_session_with_a_screen_is_said_not_to_have_looked(home):
    Written(home, "blind").turn()
    Written(home, "idle", tools=[TOOLS["screenshot"].tool]).turn(answer="It looks fine.")
    assert "never" not in read(home, "sessions", "report", "blind").stdout
    assert "It never looked at the screen." in read(home, "sessions", "report", "idle").stdout


def test_calls_of_rewound_turns_still_count(home):
    log = Written(home)
    log.ask()
    log.call("run", '{"command": "make"}')
    log.end().add(r.Rewind(to_turn=0), turn=0)
    assert (report(home, "a").calls, report(home, "a").rewound) == ({"run": 1}, [1])


def test_a_childs_calls_are_counted_and_their_loss_is_told(home):
    parent, child = Written(home), Written(home, "kid", parent=r.Parent("a", "uid-a"))
    child.ask("look")
    child.call("screenshot", screen=True)
    parent.ask()
    parent.call("delegate", '{"task": "look"}', facts={"session": "kid"})
    found = report(home, "a")
    assert found.calls == {"delegate": 1, "screenshot": 1}
    assert "click" in found.never_called and "screenshot" not in found.never_called

    shutil.rmtree(child.folder)
    stranger = Written(home, "kid")
    stranger.ask()
    stranger.call("run")
    found = report(home, "a")
    assert found.calls == {"delegate": 1} and "not counted" in found.findings[-1]


def test_each_task_marked_done_gets_the_calls_made_for_it(home):
    log = Written(home)
    log.ask()
    log.call("run", '{"command": "before the plan"}')
    log.call("plan", plan=plan(write="pending", test="pending", look="pending"))
    log.call("task", plan=plan(write="in_progress", test="pending", look="pending"))
    log.call("write_file", '{"path": "app.py", "content": ""}')
    log.call("task", plan=plan(write="completed", test="pending", look="pending"))
    log.call("run", '{"command": "pytest"}')
    log.call("task", plan=plan(write="completed", test="completed", look="pending"))
    log.call("task", plan=plan(write="completed", test="completed", look="completed"))
    found = report(home, "a")
    evidence = {task.text: [found.steps[place].subject for place in task.steps] for task in found.tasks}
    assert evidence == {"write": ["app.py"], "test": ["pytest"], "look": []}
    for form in ([], ["--html"]):
        assert read(home, "sessions", "report", "a", *form).stdout.count("No call was made for it.") == 1


@pytest.fixture(params=["text", "html"])
def shown(request, home):
    """What a person reads of the report of session `a`, in each form."""

    def text():
        if request.param == "text":
            return read(home, "sessions", "report", "a").stdout
        page = read(home, "sessions", "report", "a", "--html").stdout
        return html.unescape(re.sub("<[^>]+>", "", page.partition("What happened")[2]))

    return text


def is_in_order(text, *parts):
    return re.search(".*".join(map(re.escape, parts)), text, re.DOTALL)


def proposed(log, status, *, dispatched=False, text="fine", new="new\n"):
    call = r.Call("c", "write_file", '{"path": "f", "content": "new"}')
    at = {"reply": log.reply(calls=[call]), "index": 0}
    log.add(r.Question(**at, about=call, reason="", expires=0, diff=r.Diff("f", "old\n", new)))
    if dispatched:
        log.add(r.Dispatch(**at))
    log.add(r.Result(**at, status=status, text=text))


def test_an_overwrite_shows_what_it_removed_or_that_the_log_does_not_say(home, shown):
    log = Written(home)
    log.ask()
    log.call("write_file", '{"path": "f", "content": "new\\n"}', diff=r.Diff("f", "precious\n", "new\n"))
    log.call("write_file", '{"path": "huge", "content": ""}')
    assert is_in_order(shown(), "-precious\n", "+new\n", "huge", "no diff")


@pytest.mark.parametrize(
    ("status", "dispatched", "heading"),
    [("denied", False, " that was not made"), ("unknown", True, " that was asked about"), ("ok", True, "")],
)
def test_a_proposed_change_is_said_not_to_be_made_only_if_it_was_not(home, shown, status, dispatched, heading):
    log = Written(home)
    log.ask()
    proposed(log, status, dispatched=dispatched)
    assert re.search(rf"The change{heading}:?\s*@@.*-old.*\+new", shown(), re.DOTALL)


def test_a_denial_comes_with_its_reason_and_the_whole_change(home, shown):
    log = Written(home)
    log.ask()
    proposed(log, "denied", text="The user denied this call.\nThe user's reason: keep it", new="a\n" * 3000 + "last")
    assert is_in_order(shown(), "denied, not run", "+last", "reason: keep it")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("run", json.dumps({"command": 'cd src\necho "two"'})),
        ("edit_file", json.dumps({"path": "f", "old": "a", "new": 'one\necho "two"'})),
        ("db__batch", json.dumps({"steps": [{"script": 'one\necho "two"'}]})),
        ("run", '{"command": "one\n echo "two"'),
    ],
)
def test_arguments_of_several_lines_are_shown_as_lines(home, shown, name, arguments):
    log = Written(home)
    log.ask()
    log.call(name, arguments, status="error")
    assert re.search(r'\n +echo "two"', shown())


def test_a_huge_change_is_cut_and_says_by_how_much(home, shown):
    log = Written(home)
    log.ask()
    content = "x" * 50_000 + "\n" + "y\n" * 50_000
    log.call("write_file", json.dumps({"path": "f", "content": content}), diff=r.Diff("f", None, content))
    assert is_in_order(shown(), "48,001 more characters", "more lines") and len(shown()) < 25_000


@pytest.mark.parametrize(
    ("stop", "end", "words"),
    [
        ("max_tokens", r.End(outcome="done", stop_reason="max_tokens"), ("cut off", "half", "limit on output")),
        ("refusal", r.End(outcome="done", stop_reason="refusal"), ("refused", "half", "refused to answer")),
        ("refusal", r.End(outcome="done", stop_reason="refusal", refusal="policy"), ("refused", "half", "policy")),
        ("end_turn", r.End(outcome="done", stop_reason="max_turn_requests"), ("half", "limits.max_rounds")),
        (None, r.End(outcome="cancelled", stop_reason="cancelled"), ("partial", "half", "was cancelled")),
        (None, r.End(outcome="failed", problem=Problem("provider", "It broke.")), ("partial", "half", "It broke.")),
    ],
)
def test_an_answer_that_is_not_whole_is_told_from_one_that_is_in_every_view(home, shown, stop, end, words):
    log = Written(home)
    log.ask()
    log.add(r.Reply(text="half", stop=stop) if stop else r.Partial(text="half"))
    log.add(end)
    log.turn("next", "whole")
    views = [shown(), *(read(home, "sessions", view, "a").stdout.replace("\\", "") for view in ("show", "export"))]
    for text in views:
        assert is_in_order(text, *words, "Turn 2")
        assert "ended" not in text.partition("Turn 2")[2].lower()
    found = json.loads(read(home, "sessions", "report", "a", "--json").stdout)
    assert [one.get("stop_reason") for one in found["endings"]] == [end.stop_reason, "end_turn"]
    messages = json.loads(read(home, "sessions", "show", "a", "--json").stdout)["messages"]
    assert len(messages) == 4 + bool(end.problem or end.refusal)


def test_a_round_shows_its_longest_partial_unless_the_reply_repeats_it_even_when_rewound(home, shown):
    log = Written(home)
    log.ask()
    log.add(r.Partial(text="Begin"))
    log.call("run", said="Beginning again")
    log.add(r.Partial(text="short"))
    log.add(r.Partial(text="the longest"))
    log.reply("Something else")
    log.end().add(r.Rewind(to_turn=0), turn=0)
    assert is_in_order(shown(), "Beginning again", "[partial] the longest", "Something else")
    assert shown().count("[partial]") == 1


def test_an_undo_a_redo_and_an_open_turn_are_told_in_their_places(home, shown):
    log = Written(home).turn()
    log.add(r.Undone(undoes=1, restored=["f"]), turn=0)
    log.add(r.Undone(undoes=1, removed=["g"], redo=True), turn=0)
    log.ask("more")
    assert is_in_order(shown(), "Undid turn 1.", "Put back: f", "Redid turn 1.", "Turn 2", "has not ended")
    assert "Turn 0" not in shown()


def session_full_of_markup(home):
    log = Written(home, chat=MARKUP)
    log.ask(MARKUP, speaker=MARKUP)
    image = r.Image(store_blob(LocalDisk(), log.folder, PIXEL), "image/png")
    log.call(MARKUP, MARKUP, said=MARKUP, text=MARKUP, images=[image, r.Image("0" * 64, "image/png")])
    log.call("task", plan=[r.Task(MARKUP, "completed")])
    log.call("edit_file", json.dumps({MARKUP: MARKUP}), diff=r.Diff(MARKUP, MARKUP, f"{MARKUP}\n"))
    log.add(r.Partial(text=MARKUP))
    log.add(r.Undone(undoes=1, kept=[MARKUP]))
    return read(home, "sessions", "report", "a", "--html").stdout


def test_the_page_holds_its_images_and_shows_markup_as_text(home):
    page = session_full_of_markup(home)
    assert "<script" not in page and "&lt;script&gt;" in page
    assert page.count("<img") == page.count('<img src="data:image/png;base64,iVBOR') == 1
    assert "An image is lost." in page


@pytest.mark.slow
def test_a_browser_shows_the_page_without_loading_or_running_anything(home, tmp_path):
    from playwright.sync_api import sync_playwright

    program = need("chromium")
    (file := tmp_path / "report.html").write_text(session_full_of_markup(home))
    with sync_playwright() as playwright:
        page, loaded = playwright.chromium.launch(executable_path=program).new_page(), []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto(file.as_uri())
        page.click("td a")
        assert MARKUP in page.inner_text("article:target")
        assert (page.title(), loaded) == ("Report of a", [file.as_uri()])
        assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)") == [1]


def test_the_calls_of_a_real_delegation_are_reported_beside_the_task(stack, model):
    model.script(
        calls("plan", {"tasks": ["greet"]}),
        calls("delegate", {"task": "say hi"}),
        calls("run", {"command": "exit 3"}),
        says("It worked."),
        calls("task", {"number": 1, "status": "completed"}),
        says("All done."),
    )
    stack.run("go")
    found = report(stack.home, "a")
    assert found.calls == {"plan": 1, "delegate": 1, "run": 1, "task": 1}
    (delegated,) = (found.steps[place] for place in found.tasks[0].steps)
    assert "exit 3" in delegated.child.steps[1].outcome
    assert "2 sessions: no faults" in read(stack.home, "sessions", "verify").stdout
