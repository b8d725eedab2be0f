"""`perdure --help` and `perdure status`, against a Python that only imports click, zmq and msgspec."""

import statistics
import subprocess
import sys
import time
from contextlib import closing

from tests.rig import Hold, ScriptedModel, Stack, calls, says
from tests.rig.stack import PROGRAM

RUNS, TARGET = 15, 2.0
FLOOR = [sys.executable, "-c", "import click, zmq, msgspec"]


def elapsed_ms(command, env):
    began = time.perf_counter()
    code = subprocess.run(command, env=env, capture_output=True).returncode
    assert code in (0, 3), f"{command} exited {code}"
    return 1000 * (time.perf_counter() - began)


def compare(label, argument, env):
    """The two take turns, so that a change in the machine's load falls on both."""
    pairs = [(elapsed_ms(FLOOR, env), elapsed_ms([PROGRAM, argument], env)) for _ in range(RUNS)]
    floor_ms, own_ms = map(statistics.median, zip(*pairs, strict=True))
    print(f"{label:34}{own_ms:5.0f} ms against {floor_ms:4.0f} ms: {own_ms / floor_ms:4.2f}   target: at most {TARGET}")


def main() -> None:
    with closing(ScriptedModel()) as model, closing(Stack(model.url)) as stack:
        compare("--help", "--help", stack.env)
        compare("status, stack down", "status", stack.env)
        stack.cli("up")
        compare("status, stack up", "status", stack.env)
        model.script(calls("run", {"command": "true"}), says(hold := Hold(), "ok"))
        stack.start("go")
        hold.wait_until_reached()
        compare("status, with a turn and a machine", "status", stack.env)
        hold.release()
