"""The first act: the loop worker is killed in the middle of an answer, and the client reads on."""

import os
import signal
import time

from ...protocol import locks
from ...protocol.client import Event, Perdure, Session, TurnResult
from ...protocol.paths import Home
from ...protocol.session import records as r
from ...protocol.session.fold import apply
from ...protocol.session.state import State
from ...protocol.session.usage import Totals
from ...protocol.store.reader import Log
from ...supervisor.ops.stack import ManagedStack
from ..common import say
from ..table import print_table
from .conversation import SESSION, bug, new_session, show
from .page import Page

PROMPTS = ("In three sentences, explain why the sky is blue.", "In one sentence, why is a sunset red?")
KILL_AFTER_CHARACTERS = 60
COLUMNS = ("TURN", "OUTCOME", "REQUESTS", "UNREPORTED", "INPUT TOKENS", "OUTPUT TOKENS")


def play(stack: ManagedStack, page: Page) -> bool:
    """Returns whether an answer was resumed."""
    with Perdure(stack=stack, notify=say) as perdure:
        session = new_session(perdure)
        told = [ShownTurn(stack.home, page).take(session, prompt, kill=prompt == PROMPTS[0]) for prompt in PROMPTS]
    stack.down()
    return _read_back(Log(stack.home, SESSION), told, page)


def conclude(page: Page, *, resumed: bool) -> None:
    page.heading("The turn outlived its worker" if resumed else "Nothing was interrupted")
    if resumed:
        page.write("The client stayed connected, and the log agrees with all that it was told. ")
    else:
        page.write("The answer was over before a kill could land in it, so this run shows no recovery. ")
    page.write("The stack is stopped and its home removed.")
    page.end_line()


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
        if isinstance(event.record, r.Resume) and self._killed_at:
            pid = locks.holder(self._home.lock("loop"))
            late_ms = 1000 * (event.record.time - self._killed_at)
            self._page.aside(
                f"{late_ms:.0f} ms later a new one, {pid}, takes up the turn from the log and asks again.", "green"
            )
        else:
            show(self._page, event)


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
        raise bug("The turns or the usage in the log differ from what the client was told.")
    kept = sum(len(entry.text) for entry in entries if isinstance(entry, r.Partial))
    resumed = kept > 0 and any(isinstance(entry, r.Resume) for entry in entries)
    if resumed:
        page.aside(f"The request that was cut counts as unreported, not as free. Its {kept} characters were kept.")
    return resumed


def _counts(requests: int, usage: Totals) -> list[str]:
    return [f"{count:,}" for count in (requests, usage.unreported_rounds, usage.input_tokens, usage.output_tokens)]
