"""`demo`: a real turn, a kill in the middle of its answer, and what the log says afterwards."""

import os
import signal
import time

import click
from msgspec.structs import asdict, replace

from ...protocol import locks
from ...protocol.client import Event, Perdure, Session, TurnResult
from ...protocol.client.stack import LAST_LINES, is_loaded
from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.session import records as r
from ...protocol.session.fold import apply
from ...protocol.session.state import State
from ...protocol.session.usage import Totals
from ...protocol.settings import Settings, config
from ...protocol.store import process_log
from ...protocol.store.reader import Log
from ...supervisor.ops import local
from ...supervisor.ops.local.models import fallback, fallback_notice, find
from ...supervisor.ops.stack import ManagedStack
from ...supervisor.ops.throwaway import throwaway_stack
from ..common import pass_home, say
from ..table import print_table
from .page import THOUGHT, Page

SESSION = "demo"
SYSTEM = "You are Perdure, a helpful assistant."
PROMPTS = ("In three sentences, explain why the sky is blue.", "In one sentence, why is a sunset red?")
KILL_AFTER_CHARACTERS = 60
LOAD_S = 600
COLUMNS = ("TURN", "OUTCOME", "REQUESTS", "UNREPORTED", "INPUT TOKENS", "OUTPUT TOKENS")


@click.command()
@pass_home
def demo(home: Home) -> None:
    """Watch a real turn survive `kill -9`, on the configured model and in a home that is thrown away.

    With no model configured, this downloads a local one into your cache, without asking.
    """
    settings = config.load(home, os.environ)
    page = Page()
    model = _ready_model(settings)
    with throwaway_stack("demo", _tables(settings)) as stack:
        status = stack.connect()
        page.heading("Perdure: kill a worker, keep the turn")
        page.write(f"{model}, in a throwaway home", "model")
        page.write(", ".join(f"{worker.name} {worker.pid or ''}".strip() for worker in status.workers), "pids")
        page.end_line()
        if settings.model.provider == "local":
            _await_model(stack)
        told = _converse(stack, page)
        stack.down()
        resumed = _read_back(Log(stack.home, SESSION), told, page)
    page.heading("The turn outlived its worker" if resumed else "Nothing was interrupted")
    if resumed:
        page.write("The client stayed connected, and the log agrees with all that it was told. ")
    else:
        page.write("The answer was over before a kill could land in it, so this run shows no recovery. ")
    page.write("The stack is stopped and its home removed. Next, try `perdure chat`.")
    page.end_line()


def _ready_model(settings: Settings) -> str:
    if settings.model.provider != "local":
        return f"{settings.model.name} (provider {settings.model.provider})"
    if not local.is_ready(settings):
        local.prepare(settings, lambda question: True, say)
    elif find(settings.local) == fallback():
        say(fallback_notice(), dim=True)
    return f"{local.command(settings, '')[1].model.name} on llama.cpp"


def _tables(settings: Settings) -> dict[str, dict[str, object]]:
    """The user's model and nothing else of theirs: no port, no MCP server, no mirror."""
    return {
        "model": asdict(replace(settings.model, fallback=())),
        "local": asdict(replace(settings.local, args=("--seed", "1", *settings.local.args))),  # so a retry repeats
        "tools": {"approval": "ask"},
        "limits": {"max_rounds": 4},
    }


def _await_model(stack: ManagedStack) -> None:
    deadline = time.monotonic() + LOAD_S
    while not is_loaded(stack.home.socket("model")):
        if any(worker.name == "model" and worker.failures for worker in stack.connect().workers):
            lines = process_log.read(stack.home, lambda line: line.worker == "model", LAST_LINES)
            message = "\n".join(("llama-server died while starting. Its last lines:", *(line.text for line in lines)))
            raise PerdureError("demo_failed", message, "Check the model's file and local.args.")
        if time.monotonic() > deadline:
            message = f"llama-server has not loaded the model in {LOAD_S} s."
            raise PerdureError("demo_failed", message, "It may not fit in memory. Set local.path to a smaller one.")
        time.sleep(0.1)


def _converse(stack: ManagedStack, page: Page) -> list[TurnResult]:
    workspace = stack.home.root.with_name("workspace")
    workspace.mkdir()
    with Perdure(stack=stack, notify=say) as perdure:
        session = perdure.session(SESSION, workspace=workspace, system=SYSTEM)
        return [ShownTurn(stack.home, page).take(session, prompt, kill=prompt == PROMPTS[0]) for prompt in PROMPTS]


class ShownTurn:
    """One turn as its client gets it. The client is an ordinary one, and does nothing about the kill."""

    def __init__(self, home: Home, page: Page) -> None:
        self._home = home
        self._page = page
        self._killed_at: float | None = None

    def take(self, session: Session, prompt: str, *, kill: bool) -> TurnResult:
        for event in session.stream(prompt):
            self._show(event)
            if (
                kill
                and not self._killed_at
                and event.kind == "text"
                and event.cursor.text.characters >= KILL_AFTER_CHARACTERS
            ):
                self._kill_loop()
        assert event.result
        return event.result

    def _kill_loop(self) -> None:
        if pid := locks.holder(self._home.lock("loop")):
            self._killed_at = time.time()
            os.kill(pid, signal.SIGKILL)
            self._page.aside(f"kill -9 {pid}: the loop worker, which was driving this turn, is dead.", "red")

    def _show(self, event: Event) -> None:
        page = self._page
        record = event.record
        if event.kind in ("text", "thought"):
            page.write(event.text, THOUGHT if event.kind == "thought" else "agent")
        elif event.kind == "restart":
            page.aside("The model words it differently this time. The log keeps both.")
        elif isinstance(record, r.User):
            page.heading(f"Turn {record.turn}")
            page.write(record.content, "you")
            page.end_line()
        elif isinstance(record, r.Resume) and self._killed_at:
            pid = locks.holder(self._home.lock("loop"))
            late_ms = 1000 * (record.time - self._killed_at)
            page.aside(
                f"{late_ms:.0f} ms later a new one, {pid}, takes up the turn from the log and asks again.", "green"
            )
        elif isinstance(record, r.Miss) and event.text:
            page.aside(event.text)
        elif isinstance(record, r.Question):
            page.aside(f"The model asks to call {record.about.name}. The demo says no.")
        elif isinstance(record, r.End):
            page.end_line()


def _read_back(log: Log, told: list[TurnResult], page: Page) -> bool:
    """Show what the file says, check the client's account against it, and return whether an answer was resumed."""
    page.heading("Read back from the log, with every process stopped")
    state = State()
    entries = list(log.entries())
    logged = []
    rows = []
    requests = [entry.turn for entry in entries if isinstance(entry, r.Request)]
    for entry in entries:
        apply(state, entry)
        if isinstance(entry, r.End) and state.turn:
            rows.append([str(entry.turn), entry.outcome, *_counts(requests.count(entry.turn), state.turn.usage)])
            logged.append((entry.turn, state.usage))
    print_table(COLUMNS, [*rows, ["all", "", *_counts(len(requests), state.usage)]], numeric=COLUMNS[2:])
    if logged != [(number, result.usage) for number, result in enumerate(told, 1)]:
        message = "The turns or the usage in the log differ from what the client was told."
        raise PerdureError("demo_failed", message, "This is a bug in Perdure. Please report it with this output.")
    kept = sum(len(entry.text) for entry in entries if isinstance(entry, r.Partial))
    resumed = kept > 0 and any(isinstance(entry, r.Resume) for entry in entries)
    if resumed:
        page.aside(f"The request that was cut counts as unreported, not as free. Its {kept} characters were kept.")
    return resumed


def _counts(requests: int, usage: Totals) -> list[str]:
    return [f"{count:,}" for count in (requests, usage.unreported_rounds, usage.input_tokens, usage.output_tokens)]
