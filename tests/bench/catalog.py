"""100,000 stored sessions against 100: the first page of the list, the stack's start, and recovery from a kill."""

import os
import signal
import statistics
import time
from contextlib import ExitStack, closing

from msgspec.structs import replace

from perdure.protocol.store.codec import encode
from perdure.protocol.store.reader import Log
from tests.rig import Hold, ScriptedModel, Stack, says

FEW, MANY, RUNS = 100, 100_000, 5


def store(stack, count):
    """Copies of a real one-turn session, less its tool schemas, which would only fill the disk."""
    stack.run("What is stored here?")
    stack.cli("down")
    start, *rest = Log(stack.home, "a").entries()
    turn = b"".join(map(encode, rest))
    for n in range(count - 1):
        os.mkdir(folder := f"{stack.home.sessions}/ses_{n:016x}")
        with open(f"{folder}/0.jsonl", "wb") as file:
            file.write(encode(replace(start, uid=f"{n:024x}", tools=[])) + turn)


def seconds(stack, *command):
    began = time.perf_counter()
    stack.cli(*command)
    return time.perf_counter() - began


def first_page(stack, model):
    return seconds(stack, "sessions", "list")


def start(stack, model):
    elapsed = seconds(stack, "up")
    stack.cli("down")
    return elapsed


def recovery(stack, model):
    """On a fresh stack each time, since the supervisor backs off from a worker that keeps dying."""
    stack.cli("up")
    model.script(says(cut := Hold(), "never sent"), says(repeated := Hold(), "ok"))
    running = stack.start("go")
    cut.wait_until_reached()
    loop = stack.pids()["loop"]
    began = time.perf_counter()
    os.kill(loop, signal.SIGKILL)
    repeated.wait_until_reached()
    elapsed = time.perf_counter() - began
    cut.release()
    repeated.release()
    stack.result(running)
    stack.cli("down")
    return elapsed


def main() -> None:
    measures = [
        ("sessions list, first page", first_page, "under 1000 ms"),
        ("kill of the loop to the repeated request", recovery, f"as with {FEW}"),
        ("up", start, f"as with {FEW}"),
    ]
    with ExitStack() as cleanup:
        model = cleanup.enter_context(closing(ScriptedModel()))
        stacks = [cleanup.enter_context(closing(Stack(model.url))) for _ in range(2)]
        for stack, count in zip(stacks, (FEW, MANY), strict=True):
            store(stack, count)
        os.sync()
        print(f"{f'median of {RUNS}, turn about, warm page cache':<44}{FEW:>10,}{MANY:>10,}  target")
        for name, measure, target in measures:
            runs = [[measure(stack, model) for stack in stacks] for _ in range(RUNS)]
            few, many = (1000 * statistics.median(times) for times in zip(*runs, strict=True))
            print(f"{name:<44}{few:>7.0f} ms{many:>7.0f} ms  {target}", flush=True)
        everything = seconds(stacks[1], "sessions", "list", "--json")
        print(f"{'sessions list --json, all of them, once':<54}{everything:>8.1f} s")
