"""How a process ended and why, as the process log and `status` tell it."""

import signal
from typing import NamedTuple

from ..protocol.messages.remarks import Fields, Remark
from ..protocol.store import supervisor_note
from ..protocol.wire.control import Cause

NOT_STARTED = "not started"

_FROM_OUTSIDE = ("SIGKILL", "SIGINT", "SIGHUP", "SIGQUIT")
_OF_SUPERVISOR: dict[supervisor_note.Cause, str] = {
    "killed": "it ended without a word, most likely by kill -9, a service manager or a lack of memory",
    "hung": "it did not answer and was killed, so lines from that time may be missing",
    "crashed": "it crashed, with the traceback above",
    "host_down": "the host went down",
}


class Ending(NamedTuple):
    exit: str  # "SIGKILL", "exit 1"
    cause: Cause
    words: str


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exit {code}"
    return signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"


def explain(exit: str, *, asked: bool, killed_for: str, takes_sigterm: bool, last_words: str) -> Ending:
    """`killed_for` is the supervisor's own reason for a SIGKILL, if it sent one."""
    if exit.startswith(NOT_STARTED):
        return Ending(exit, "stopped", "as asked") if asked else Ending(exit, "crashed", exit)
    if killed_for:
        return Ending(exit, "hung", f"{killed_for}, so the supervisor sent SIGKILL")
    if asked and exit in ("exit 0", "SIGKILL"):  # whatever cannot wind down is stopped with that
        return Ending(exit, "stopped", "as asked")
    if exit == "SIGTERM" or (exit == "exit 0" and takes_sigterm):
        return Ending(exit, "stopped", "on SIGTERM")
    if exit in _FROM_OUTSIDE:
        return Ending(exit, "killed", f"{exit} from outside{' or for lack of memory' * (exit == 'SIGKILL')}")
    return Ending(exit, "crashed", f"{exit}, after: {last_words}" if last_words else exit)


def of_worker(name: str, pid: int | None, ending: Ending, again_s: float | None) -> Remark:
    """`again_s` is how soon it is started again, or None if that goes without saying."""
    fields: Fields = {"worker": name, "pid": pid, "exit": ending.exit, "cause": ending.cause}
    who = f"{name} (pid {pid or 'none'})"
    again = "" if again_s is None else f"; starting it again {f'in {again_s:.2f} s' if again_s else 'now'}"
    if ending.cause == "stopped":
        return Remark("info", f"{who} stopped {ending.words}{again}", event="worker_stopped", fields=fields)
    return Remark("error", f"{who} died: {ending.words}{again}", event="worker_died", fields=fields)


def of_supervisor(ending: supervisor_note.Ending) -> Remark:
    last = f"the last supervisor (pid {ending.pid or 'unknown'})"
    if ending.cause == "gave_way":
        return Remark("info", f"{last} gave way to this one")
    text = f"{last} died, and its workers with it: {_OF_SUPERVISOR[ending.cause]}"
    return Remark("error", text, event="supervisor_died", fields={"pid": ending.pid, "cause": ending.cause})
