"""The first screen of a log of a million lines, a session of 10,000 turns and a home of 100,000 sessions.

In the console, it is from a new tab's request for the page to the words being on it, with nothing cached.
"""

import time
from contextlib import closing
from itertools import islice
from statistics import median

import msgspec
from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from perdure.protocol.store import process_log
from perdure.protocol.store.reader import Log
from tests.rig import ScriptedModel, Stack, fails, need, says
from tests.transport.http.web import Web

from .agents import Perdure
from .catalog import store
from .figures import judge, scaled, show, timed_ms
from .model import InstantModel

LINES, TURNS, SESSIONS, RUNS = scaled(1_000_000), scaled(10_000, 100), scaled(100_000), 5
SCREEN_LINES, MOST_MS = 40, 1000


def in_terminal(what, stack, *command):
    def first_screen():
        with (child := stack.spawn(*command)).stdout:
            assert list(islice(child.stdout, SCREEN_LINES)), child.stderr.read()
        child.kill()

    judge(what, median(timed_ms(first_screen) for _ in range(RUNS)), MOST_MS, " ms", 0)


def in_browser(what, browser, web, address, words, before=lambda: None):
    def first_screen():
        before()
        with closing(browser.new_context()) as context:
            context.add_init_script(f"localStorage.setItem('perdure.token', '{web.token}')")
            page = context.new_page()
            began = time.perf_counter()
            page.goto(f"{web.url}/#/{address}", wait_until="commit")
            page.wait_for_function("words => document.querySelector('main')?.textContent.includes(words)", arg=words)
            return 1000 * (time.perf_counter() - began)

    judge(what, median(first_screen() for _ in range(RUNS)), MOST_MS, " ms", 0)


def long_log(browser):
    """Copies of a real turn's lines. Only the oldest are of the session `rare`, and only the newest are of today."""
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        stack.run("go")
        stack.cli("down")
        story = [line for line in process_log.read(stack.home) if line.session]
        began = time.time() - LINES
        with process_log.path(stack.home).open("wb") as file:
            for n in range(LINES):
                session = "rare" if n < SCREEN_LINES else f"ses_{n // 30:016x}"
                file.write(msgspec.json.encode(replace(story[n % len(story)], time=began + n, session=session)) + b"\n")
        show(f"a log of {LINES:,} lines", f"{process_log.path(stack.home).stat().st_size / 1e6:.0f} MB")
        web = Web(stack, model).start(logs_max_bytes=10**10)
        in_terminal("  logs", stack, "logs")
        in_terminal("  logs -n 40", stack, "logs", "-n", SCREEN_LINES)
        in_terminal("  logs --since 10m", stack, "logs", "--since", "10m")
        in_terminal("  logs -n 40, of the oldest session", stack, "logs", "-n", SCREEN_LINES, "-s", "rare")
        in_browser("  the console", browser, web, "logs", "turn_ended")
        in_browser("  the console, of the oldest session", browser, web, "logs?session=rare", "rare#1")


def long_session(browser, window):
    with closing(InstantModel()) as model, closing(Perdure(model.url, model_context_tokens=window)) as perdure:
        web = Web(perdure.stack, model).start()
        perdure.start()
        for number in range(TURNS):
            perdure.turn(number)
        perdure.acp.close()
        segments = len(Log(perdure.stack.home, perdure.session).segments)
        show(f"a session of {TURNS:,} turns, in a window of {window:,}", f"{segments - 1}", "compactions")
        address = f"sessions/{perdure.session}"
        in_browser("  the console, with a new loop", browser, web, address, f"Turn {TURNS} ", lambda: web.kill("loop"))


def large_home(browser):
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        store(stack, SESSIONS)
        web = Web(stack, model).start()
        model.script(fails(400, "It went wrong"), says("ok"))
        stack.run("The newest", session="failed", code=1)
        show(f"a home of {SESSIONS:,} sessions", "", "while the search index is being built")
        in_terminal("  sessions list", stack, "sessions", "list")
        in_terminal("  status", stack, "status")
        in_browser("  the console's first page", browser, web, "", "It went wrong")
        in_browser("  the console's sessions", browser, web, "sessions", "The newest")


def main() -> None:
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=need("chromium"))
        long_log(browser)
        long_session(browser, 200_000)
        large_home(browser)
