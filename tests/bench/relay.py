"""From the spawn of `perdure acp` to its first finished turn: with the stack up, against a cold start."""

import statistics
import time
from contextlib import closing

from tests.rig import ScriptedModel, Stack
from tests.rig.stack import PROGRAM
from tests.transport.acp.client import Client

RUNS, TARGET = 9, 0.3


def first_turn_ms(stack):
    began = time.perf_counter()
    with Client([PROGRAM, "acp"], stack.env, stack.workspace) as acp:
        assert acp.prompt(acp.new())["result"]["stopReason"] == "end_turn"
        return 1000 * (time.perf_counter() - began)


def main() -> None:
    cold, warm = [], []
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        for _ in range(RUNS):
            cold.append(first_turn_ms(stack))
            stack.pids()  # the workers that a text turn does not need may still be starting
            warm.append(first_turn_ms(stack))
            stack.cli("down")
    cold_ms, warm_ms = statistics.median(cold), statistics.median(warm)
    print(f"spawn to first finished turn, stack down  {cold_ms:6.0f} ms  (median of {RUNS})")
    print(f"spawn to first finished turn, stack up    {warm_ms:6.0f} ms")
    print(f"ratio                                     {warm_ms / cold_ms:6.2f}     target: under {TARGET}")
