"""What the story in the process log adds to a turn: stacks that tell it, turn about with stacks that do not."""

import time
from contextlib import ExitStack, closing
from statistics import median

from .agents import Perdure
from .figures import cpu_s, judge, scaled, show, timed_ms
from .model import InstantModel

STACKS = 3  # of each kind, since two that are alike can differ by a few percent
STINTS, STINT, SETTLE_S = scaled(50, 10), 10, 0.02
MOST_PERCENT = 5

_SILENCE = """import sys
if "perdure.supervisor.zygote" in sys.orig_argv:
    from perdure.protocol.views import story
    story.of_session = lambda *_: None
"""


def silence(perdure):
    perdure.stack.before_each_process(_SILENCE)


def main() -> None:
    with closing(InstantModel()) as model, ExitStack() as closer:
        stacks = [closer.enter_context(closing(Perdure(model.url))) for _ in range(2 * STACKS)]
        telling, silent = stacks[::2], stacks[1::2]
        for perdure in stacks:
            if perdure in silent:
                silence(perdure)
            perdure.start()
            perdure.turn(0)
        time.sleep(1)
        times, before_s = {one: [] for one in stacks}, {one: cpu_s(one.processes()) for one in stacks}
        for stint in range(STINTS):
            for perdure in reversed(stacks) if stint % 2 else stacks:
                times[perdure] += [timed_ms(perdure.turn, number) for number in range(STINT)]
                time.sleep(SETTLE_S)
        told = [one.stack.process_log().count("turn_ended") for one in stacks]
        assert told == [STINTS * STINT + 1, 0] * STACKS, told

        def figures(group):
            used_s = sum(cpu_s(one.processes()) - before_s[one] for one in group)
            return median(ms for one in group for ms in times[one]), 1000 * used_s / (STACKS * STINTS * STINT)

        (with_ms, with_cpu), (without_ms, without_cpu) = figures(telling), figures(silent)
    show("a text turn, median", f"{with_ms:.2f} ms", f"{without_ms:.2f} ms with no story")
    show("its CPU time in all processes, mean", f"{with_cpu:.2f} ms", f"{without_cpu:.2f} ms with no story")
    judge("added to a turn", 100 * (with_ms / without_ms - 1), MOST_PERCENT, "%", 1)
