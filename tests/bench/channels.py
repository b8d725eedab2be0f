"""What a chat adds between a message and its request, and what channels cost a stack that has none."""

import subprocess
import sys
import time
from contextlib import closing
from statistics import median, quantiles

from tests.channels.telegram import Telegram

from .agents import Perdure, prompt
from .figures import judge, scaled, show
from .model import InstantModel
from .parking import footprint, until

MESSAGES, WARM_UP, IDLE_S = scaled(200, 20), 5, scaled(10, 3)
MOST_ADDED_MS, MOST_IDLE_MB = 50, 0.5

# The zygote's imports, with the bytes that those of channels hold. A library counts for whoever imported it first.
HELD_BY_CHANNELS = """
import importlib.machinery, re, tracemalloc
loader, owners, held = importlib.machinery.SourceFileLoader, [False], [0, 0]
execute, last = loader.exec_module, [0]
def settle():
    now = tracemalloc.get_traced_memory()[0]
    held[owners[-1]] += now - last[0]
    last[0] = now
def measured(self, module):
    settle()
    name = module.__name__
    owners.append(bool(re.search("channel|news|outbox|marks|untold", name)) if "perdure" in name else owners[-1])
    try:
        execute(self, module)
    finally:
        settle()
        owners.pop()
loader.exec_module = measured
tracemalloc.start()
from perdure.workers import runtime
runtime.preload()
print(held[True])
"""


def to_request_ms(model, send, wait):
    """From just before each message is sent until its request has reached the model."""
    model.script()
    times = []
    for number in range(1, WARM_UP + MESSAGES + 1):
        began = time.monotonic()
        send(number)
        times.append(1000 * (model.arrival(number)[0] - began))
        wait(number)
    return times[WARM_UP:]


def main():
    with closing(InstantModel()) as model, closing(Telegram()) as phone:
        with closing(Perdure(model.url, memory_embeddings="off")) as perdure:
            perdure.stack.cli("up")
            without = footprint(perdure, IDLE_S)
            perdure.start()
            direct = to_request_ms(model, perdure.turn, lambda number: None)
        with closing(Perdure(model.url, memory_embeddings="off")) as perdure:
            perdure.stack.configure(phone.table(workspace=str(perdure.stack.workspace)))
            perdure.stack.cli("up")
            with_one = footprint(perdure, IDLE_S)

            def answered(number):
                until(lambda: len(phone.sent) == number and phone.polls_held and not phone.updates, "the answer")

            chat = to_request_ms(model, lambda number: phone.write(prompt(number)), answered)
    show("From an editor's prompt to its request, median", f"{median(direct):.1f} ms")
    show("From a chat's message to its request, median", f"{median(chat):.1f} ms", f"{MESSAGES} messages")
    judge("Added by the chat, median", median(chat) - median(direct), MOST_ADDED_MS, " ms", 1)
    judge("Added by the chat, 99th percentile", quantiles(chat, n=100)[-1] - median(direct), MOST_ADDED_MS, " ms", 1)
    held = subprocess.run([sys.executable, "-c", HELD_BY_CHANNELS], capture_output=True, check=True).stdout
    judge("Held by the code of channels, with none set", int(held) / 1e6, MOST_IDLE_MB, " MB")
    show("The idle stack with no channel", f"{without.stack_mb:.1f} MB", f"{without.idle_percent:.2f}% of a core")
    show("The idle stack with one", f"{with_one.stack_mb:.1f} MB", f"{with_one.idle_percent:.2f}% of a core")
