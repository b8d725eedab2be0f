"""The second act: a turn parks, every process of the stack is killed, and an answer wakes the turn in a new stack.

What it parks on is permission for its check. Perdure makes that call itself, so the model need only finish a reply.
"""

import os
import signal
import time
from contextlib import closing, suppress

from ...protocol import system
from ...protocol.client import Perdure, Session, TurnFailed
from ...protocol.client.stack import POLL_S
from ...protocol.paths import Home
from ...protocol.session import records as r
from ...protocol.session.tools import subject_of
from ...protocol.store.reader import Log
from ...protocol.text import counted
from ...protocol.views.wording import awaited, awaited_in_short, brief
from ...supervisor.ops.stack import STOP_S, ManagedStack
from ..common import say
from ..table import print_table
from .conversation import SESSION, bug, new_session, show, workspace_of
from .page import Page

PROMPT = "In one sentence, what is a rainbow?"
TALLY = "tally.txt"
CHECK = f"echo ran >> {TALLY}"  # so that the file counts how often it was run
COLUMNS = ("SEQ", "SECONDS", "STACK", "RECORD", "SAYS")


def play(stack: ManagedStack, page: Page) -> bool:
    """Returns whether a turn parked, and so was woken."""
    with Perdure(stack=stack, notify=say) as perdure:
        if not _run_until_parked(new_session(perdure), page):
            return False
    last_seq = _kill(stack, page)
    _wake(stack, page)
    stack.down()
    _read_back(stack.home, last_seq, page)
    return True


def conclude(page: Page, *, woke: bool) -> None:
    page.heading("The turn outlived the whole stack" if woke else "Nothing was parked")
    if woke:
        page.write("It waited on disk alone, as it would through a reboot, and went on from where it was. ")
    else:
        page.write("The turn ended before it came to its check, so this run shows no waking. ")
    page.write("This stack is stopped and its home removed too.")
    page.end_line()


def _run_until_parked(session: Session, page: Page) -> bool:
    """The model's own calls are denied. The question about the check is left open."""
    check: r.Check | None = None
    with closing(session.stream(PROMPT, until=CHECK, on_question=lambda question: None if check else False)) as events:
        for event in events:
            if isinstance(event.record, r.Check):
                check = event.record
            elif check is None:
                show(page, event)
            elif isinstance(event.record, r.Park):
                page.aside(f"The turn's check, `{CHECK}`, needs permission. Nobody answers, so the turn parks.")
                return True
    return False


def _kill(stack: ManagedStack, page: Page) -> int:
    """Returns the `seq` of the last record that this stack logged."""
    status = stack.status()
    assert status
    names = {status.pid: "supervisor", status.zygote: "zygote"} | {one.pid: one.name for one in status.workers}
    names |= dict.fromkeys(system.marked_as(system.GUEST, str(stack.home.root)), "machine")
    killed = _kill_all(stack.home, status.pid)
    victims = ", ".join(f"{names.get(pid, 'process')} {pid}" for pid in killed)
    page.aside(f"kill -9 {victims}.", "red")
    state = Log(stack.home, SESSION).state()
    if not (state.open_turn and state.open_turn.parked):
        raise bug("The log does not have the turn as parked.")
    page.write(f"{len(_processes(stack.home))} of the stack's {len(killed)} processes", "left")
    page.write(f"turn {state.open_turn.user.turn} waits for {awaited(state.open_turn.parked)}", "log")
    return state.seq


def _kill_all(home: Home, supervisor: int) -> list[int]:
    """All are frozen first, since the supervisor would replace a worker, and any worker the supervisor.

    The supervisor dies last, so that after a Ctrl-C in here it is still there to end the others.
    """
    killed: set[int] = set()
    deadline = time.monotonic() + STOP_S
    while pids := _processes(home):
        if time.monotonic() > deadline:
            raise bug(f"The processes {pids} were still there {STOP_S:g} s after the kill.")
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in sorted(pids, key=lambda pid: pid == supervisor):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        killed.update(pids)
        time.sleep(POLL_S)
    return sorted(killed)


def _processes(home: Home) -> list[int]:
    """Found by their environment, so that one which the supervisor does not know of counts too."""
    return sorted({pid for mark in ("PERDURE_HOME", system.GUEST) for pid in system.marked_as(mark, str(home.root))})


def _wake(stack: ManagedStack, page: Page) -> None:
    """With a new client, which knows only the session's name."""
    page.aside("Now the demo allows the check, as `perdure answer` would. That starts a new stack.")
    began = time.time()
    with Perdure(stack=stack, notify=say) as perdure:
        for event in perdure.session(SESSION, create=False).follow(on_question=lambda question: True):
            if isinstance(event.record, r.Answer):
                late_ms = 1000 * (event.record.time - began)
                page.aside(f"{late_ms:.0f} ms later the turn wakes, under supervisor {stack.supervisor()}.", "green")
            elif event.result and event.result.error:
                raise TurnFailed(event.result.error, event.result)


def _read_back(home: Home, last_seq: int, page: Page) -> None:
    """Show the turn's records, and check that the new stack did the rest of its work and no more."""
    page.heading("Read back from the log, with every process stopped")
    records = [entry for entry in Log(home, SESSION).entries() if isinstance(entry, r.Record) and entry.turn]
    rows = [
        [str(record.seq), f"{record.time - records[0].time:.2f}", "new" if record.seq > last_seq else "killed", *told]
        for record in records
        if (told := _kind_and_gist(record))
    ]
    print_table(COLUMNS, rows, numeric=COLUMNS[:2])
    requests = sum(isinstance(record, r.Request) and record.seq > last_seq for record in records)
    tally = workspace_of(home) / TALLY
    runs = len(tally.read_text().splitlines()) if tally.exists() else 0
    found = f"The new stack made {counted(requests, 'request')} to the model, and {TALLY} has {counted(runs, 'line')}"
    if (requests, runs) != (0, 1):
        raise bug(f"{found}. It should only have run the check, once.")
    page.aside(f"{found}: nothing was done twice.")


def _kind_and_gist(record: r.Record) -> tuple[str, str] | None:
    match record:
        case r.User():
            return "user", brief(record.content)
        case r.Check():
            return "check", subject_of(record.calls[0])
        case r.Reply():
            return "reply", f"{counted(len(record.text), 'character')}, {counted(len(record.calls), 'call')}"
        case r.Park():
            return "park", f"for {awaited_in_short(record)}"
        case r.Answer():
            return "answer", record.verdict
        case r.Result():
            return "result", record.status
        case r.End():
            return "end", record.outcome
        case _:
            return None
