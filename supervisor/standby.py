"""`python -m perdure.supervisor.standby HOME DELAY`: what a worker turns into when its supervisor has died.

It starts the next supervisor, with the environment and so the keys of the last, and stays until that has a worker of
its own. Every worker does so, since any of them may be killed too. Each waits a little longer than the one before, so
that mostly only the first has anything to do.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from ..protocol import system
from ..protocol.client.stack import Stack
from ..protocol.errors import PerdureError
from ..protocol.paths import WORKERS, Home
from ..protocol.store import last_start, supervisor_note

POLL_S = 0.05
RETRY_S = 5.0  # after a start that failed, as it does while config.toml has a mistake


def main(home: Home, delay_s: float) -> None:
    system.set_process_name("perdure-standby")
    stack = Stack(home, os.environ)
    next_try = time.monotonic() + delay_s
    while crashed := last_start.to_replace(home):
        pid = stack.supervisor()
        try:
            if pid is None and time.monotonic() >= next_try:
                stack.revive(crashed)
            elif (status := stack.status()) and any(w.name in WORKERS and w.state == "running" for w in status.workers):
                return
        except PerdureError as error:
            next_try = time.monotonic() + RETRY_S
            if error.problem.type == "stack_stuck" and pid and pid == stack.supervisor():
                supervisor_note.explain(home, pid, "hung")
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)  # it froze before it had workers to see to that
        time.sleep(POLL_S)


if __name__ == "__main__":
    main(Home(Path(sys.argv[1])), float(sys.argv[2]))
