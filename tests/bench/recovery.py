"""From a kill of the loop in mid-answer to the model's receipt of the repeated request, against a cold start."""

import os
import signal
import time
from contextlib import closing
from statistics import median

from .agents import Perdure
from .figures import judge, scaled, show, timed_ms
from .model import REPLY, InstantModel
from .turns import first_turn

RUNS, MOST = scaled(15, 3), 0.15


def recovery_ms(model, perdure):
    acp, loop = perdure.acp, perdure.stack.pids()["loop"]
    model.script(gap_s=0.02, held=True)
    asked = acp.start(perdure.session)
    acp.until(acp.text)
    killed = time.monotonic()
    os.kill(loop, signal.SIGKILL)
    repeated, size = model.arrival(2)
    model.release()
    assert acp.reply(asked)["result"]["stopReason"] == "end_turn"
    assert (acp.text(), size) == (REPLY, model.arrival(1)[1])
    return 1000 * (repeated - killed)


def main() -> None:
    starts, recoveries = [], []
    with closing(InstantModel()) as model, closing(Perdure(model.url)) as perdure:
        for _ in range(RUNS):  # a new stack each time, since a worker that keeps dying is made to wait
            model.script()
            starts.append(timed_ms(first_turn, perdure))
            recoveries.append(recovery_ms(model, perdure))
            perdure.stop()
    show("spawn to first finished turn, stack down", f"{median(starts):.0f} ms", f"median of {RUNS}")
    show("kill of the loop to the repeated request", f"{median(recoveries):.0f} ms", f"worst: {max(recoveries):.0f} ms")
    judge("recovery / cold start", median(recoveries) / median(starts), MOST, digits=3)
