import json
import shutil
from base64 import b64decode

import pytest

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


def session_full_of_markup(home):
    log = Written(home, chat=MARKUP)
    log.ask(MARKUP, speaker=MARKUP)
    image = r.Image(store_blob(LocalDisk(), log.folder, PIXEL), "image/png")
    log.call(MARKUP, MARKUP, said=MARKUP, text=MARKUP, images=[image, r.Image("0" * 64, "image/png")])
    log.call("task", plan=[r.Task(MARKUP, "completed")])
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
