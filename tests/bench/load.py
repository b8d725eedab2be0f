"""A thousand sessions that stream at once through one `perdure acp`, and a kill of the loop under all of them."""

import os
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

from tests.transport.acp.client import update_of

from .agents import Perdure, prompt
from .figures import cpu_s, judge, judge_all, memory, scaled, show
from .model import InstantModel

SESSIONS = scaled(1000)
PIECE, PIECES, GAP_S = "a word or two ", 50, 0.1
MOST_TIMES, MOST_MB, MOST_RESUME_S = 1.5, 500, 3.0
SAMPLE_S = 0.5  # reading PSS walks the page tables, which the stack would feel if it were done more often


class Crowd:
    """A turn in each session, all asked for at once."""

    def __init__(self, acp, sessions):
        self._acp, self.texts = acp, defaultdict(str)
        acp.replies.clear()
        self._asked = {session: acp.start(session, prompt(number)) for number, session in enumerate(sessions)}

    def read_until(self, condition):
        while not condition():
            frame = self._acp.next()
            if update_of(frame).get("sessionUpdate") == "agent_message_chunk":
                self.texts[frame["params"]["sessionId"]] += update_of(frame)["content"]["text"]
            self._acp.seen.clear()

    def finish(self):
        """Wait for every turn, and count those that ended well and showed the whole answer once."""
        replies = self._acp.replies
        for id in self._asked.values():
            self.read_until(lambda id=id: id in replies)
        stops = {session: replies[id].get("result", {}).get("stopReason") for session, id in self._asked.items()}
        return sum(stop == "end_turn" and self.texts[session] == PIECE * PIECES for session, stop in stops.items())


def peak_memory(processes, done):
    sizes = [memory(processes)]
    while not done.wait(SAMPLE_S):
        sizes.append(memory(processes))
    return max(*sizes, memory(processes))


def stream(model, perdure, sessions, threads):
    model.script(PIECE, PIECES, GAP_S)
    processes, done = perdure.processes(), Event()
    peak = threads.submit(peak_memory, processes, done)
    try:
        before_s, began = cpu_s(processes), time.monotonic()
        finished = Crowd(perdure.acp, sessions).finish()
        taken_s, used_s = time.monotonic() - began, cpu_s(processes) - before_s
    finally:
        done.set()
    judge_all("turns that ended with the whole answer, shown once", finished, SESSIONS)
    show("first prompt to last request at the model", f"{model.arrival(model.requests())[0] - began:.2f} s")
    show("first prompt to last ending", f"{taken_s:.2f} s", f"the stack used {used_s:.1f} s of CPU")
    judge(f"that time / the model's own {PIECES * GAP_S:g} s", taken_s / (PIECES * GAP_S), MOST_TIMES)
    judge(f"peak PSS, relay included, sampled every {SAMPLE_S} s", peak.result().pss, MOST_MB, " MB", 0)
    show("RSS then, which counts shared pages in every process", f"{peak.result().rss:.0f} MB")


def kill(model, perdure, sessions, threads):
    model.script(PIECE, PIECES, GAP_S, held=True)
    loop, crowd = perdure.stack.pids()["loop"], Crowd(perdure.acp, sessions)
    crowd.read_until(lambda: len(crowd.texts) == SESSIONS or perdure.acp.replies)
    assert not perdure.acp.replies, f"a turn ended while the model held it: {perdure.acp.replies}"
    killed = time.monotonic()
    os.kill(loop, signal.SIGKILL)
    finished = threads.submit(crowd.finish)  # a client goes on reading meanwhile
    try:
        resumed, _ = model.arrival(2 * SESSIONS)
    finally:
        model.release()
    judge("kill of the loop to the last repeated request", resumed - killed, MOST_RESUME_S, " s")
    judge_all("turns that then ended with the whole answer, shown once", finished.result(), SESSIONS)
    assert model.requests() == 2 * SESSIONS, "some turn was asked for more than twice"


def main() -> None:
    print(f"{SESSIONS:,} sessions, each streaming {1 / GAP_S:g} chunks a second. Client and model share the cores.")
    with closing(InstantModel()) as model, closing(Perdure(model.url)) as perdure, ThreadPoolExecutor() as threads:
        perdure.start()
        perdure.turn(0)
        began = time.monotonic()
        sessions = [perdure.acp.new() for _ in range(SESSIONS)]
        show("making the sessions, one after another, beforehand", f"{time.monotonic() - began:.2f} s")
        stream(model, perdure, sessions, threads)
        kill(model, perdure, sessions, threads)
