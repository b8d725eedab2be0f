"""A home as its owner finds it in the morning, with something in every view.

`python -m tests.transport.http.console.morning FOLDER` takes a picture of each view, at each size and in both themes.
"""

import sys
from contextlib import closing, contextmanager
from pathlib import Path

from tests.channels.telegram import Telegram
from tests.rig import Answer, ScriptedModel, Stack, calls, fails, need, says, text_of, wait_for

from ..web import Web

SIZES = {"desktop": (1280, 1080), "phone": (360, 700)}
# The address of each view, and words that it shows once it has loaded.
VIEWS = {
    "overview": ("", "git push origin"),
    "sessions": ("sessions", "Watch the release"),
    "search": ("sessions?search=timeout", "timeout"),
    "session": ("sessions/flaky", "Turn 1"),
    "waiting": ("sessions/release", "1 queued prompt"),
    "question": ("sessions/push", "Allow"),
    "failed": ("sessions/report", "Retry"),
    "changes": ("sessions/flaky?changes=1", "1 file changed"),
    "routines": ("routines", "triage"),
    "routine": ("routines/deps", "Open its session"),
    "new-routine": ("routines?add=1", "Time zone"),
    "workers": ("workers", "1 sent"),
    "usage": ("usage", "By session"),
    "logs": ("logs", "turn_ended"),
}
FIXED = """The test slept for a fixed **timeout**. It now waits for the port:

- [x] `test_server.py` waits on a condition
- [x] 50 runs in a row pass

```python
wait_for(lambda: is_listening(port))
```"""
USED = (18_400, 620, 19_020)
TALKS = {
    "Fix the flaky server test": [
        calls("plan", {"tasks": ["Find the race", "Fix it"]}, usage=USED),
        calls("run", {"command": "grep -n sleep test_server.py"}, usage=USED),
        calls("edit_file", {"path": "test_server.py", "old": "sleep(2)", "new": "wait_for(is_up)"}, usage=USED),
        says(FIXED, usage=USED),
    ],
    "Publish the fix for the parser": [calls("run", {"command": "git push origin fix-parser"}, usage=USED)],
    "Watch the release build": [
        calls("delegate", {"task": "Summarise the changelog"}, usage=USED),
        calls("run", {"command": "echo building; sleep 3000", "background": True}, usage=USED),
        calls("wait", {"job": 1, "seconds": 6 * 3600}, usage=USED),
    ],
    "Write the weekly report": [fails(404, "The model `large` does not exist")],
    "Summarise the changelog": [says("Two fixes.", usage=USED)],
    "Update the dependencies": [says("Updated 3 packages. All 412 tests pass.", usage=USED)],
    "Label the new issues": [says("NOTHING TO REPORT", usage=USED)],
}


def respond(request):
    asked = "\n".join(text_of(message) for message in request["messages"] if message["role"] == "user")
    talk = next(answers for prompt, answers in TALKS.items() if prompt in asked)
    round = sum(message["role"] == "assistant" for message in request["messages"])
    answer = talk[min(round, len(talk) - 1)]
    return Answer(**vars(answer) | {"calls": [(f"call_{round}", *call[1:]) for call in answer.calls]})


@contextmanager
def morning():
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack, closing(Telegram()) as telegram:
        model.respond = respond
        (stack.workspace / "test_server.py").write_text("start()\nsleep(2)\nassert get('/').ok\n")
        roots = f'[http]\nworkspace_roots = ["{stack.workspace}"]\n[tools]\nask = ["run git push *"]\n'
        stack.configure(roots + telegram.table())
        web = Web(stack, model).start(model_input_usd=3, model_output_usd=15)
        workspace = str(stack.workspace)
        for name, prompt, when in (
            ("deps", "Update the dependencies.", {"cron": "30 2 * * *", "notify": ["phone"]}),
            ("triage", "Label the new issues.", {"every": "6h"}),
        ):
            web.ok("/api/routines", {"name": name, "prompt": prompt, "workspace": workspace, **when})
            web.ok(f"/api/routines/{name}/run", {})
            wait_for(lambda name=name: web.ok(f"/api/routines/{name}")["last_run"], "the run")
        for id, prompt in zip(("flaky", "push", "release", "report"), TALKS, strict=False):
            path = web.session(id=id, workspace=workspace)
            web.ok(f"{path}/prompt", {"content": prompt, "detach": True, "wait": id in ("flaky", "report")})
        web.wait("/api/sessions/push", "permission")
        web.wait("/api/sessions/release", "job")
        web.ok("/api/sessions/release/prompt", {"content": "Then tag it.", "queue": True})
        web.kill("memory")
        yield web


def photograph(folder):
    from playwright.sync_api import sync_playwright

    with morning() as web, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=need("chromium"))
        for theme in ("light", "dark"):
            for size, (width, height) in SIZES.items():
                page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=theme)
                page.on("pageerror", print)
                page.goto(f"{web.url}/#/?token={web.token}")
                for name, (address, words) in VIEWS.items():
                    page.get_by_role("navigation", name="Views").wait_for()
                    page.goto(f"{web.url}/#/{address}")
                    page.get_by_role("main").filter(has_text=words).wait_for()
                    page.wait_for_timeout(400)  # for the parts that come later
                    page.screenshot(path=folder / f"{name}-{size}-{theme}.png")
                page.close()


if __name__ == "__main__":
    photograph(Path(sys.argv[1]))
