"""Whether age costs anything: a very long session, very many turns, and a stack with nothing to do."""

import time
from contextlib import closing
from statistics import mean, median

from perdure.protocol.store.reader import Log

from .agents import Perdure, prompt
from .figures import cpu_s, judge, memory, scaled, show, timed_ms
from .model import InstantModel

SHORT, LONG, MOST_TIMES = scaled(1_000), scaled(10_000), 1.5
WINDOW = 32_000
OPENINGS, STINT = scaled(10, 3), 40  # spread over several compactions, since costs rise and fall with the context
AT_ONCE, SESSION_TURNS = 20, 50
WAVES, FLAT = scaled(50, 5), 1.1  # a wave is AT_ONCE new sessions of SESSION_TURNS each
SETTLE_S, IDLE_S, MOST_IDLE_PERCENT = 3, scaled(30, 10), 0.5


def grown(perdure, turns):
    session = perdure.acp.new()
    for number in range(turns):
        perdure.turn(number, session)
    return session


def reopen(perdure, session):
    perdure.acp.load(session, "session/resume")
    perdure.turn(0, session)


def long_session(perdure):
    perdure.connect()
    sessions = short, long = grown(perdure, SHORT), grown(perdure, LONG)
    compactions = [len(Log(perdure.stack.home, session).segments) - 1 for session in sessions]
    opens, turns = {short: [], long: []}, {short: [], long: []}
    for opening in range(OPENINGS):
        perdure.stop()
        perdure.start()
        perdure.turn(0)  # in a third session, which pays for whatever a new stack does only once
        perdure.stack.pids()
        for session in reversed(sessions) if opening % 2 else sessions:
            opens[session].append(timed_ms(reopen, perdure, session))
        for number in range(STINT):
            for session in sessions:
                turns[session].append(timed_ms(perdure.turn, number, session))
    print(f"{SHORT:,} turns against {LONG:,}, in a window of {WINDOW:,} tokens: compactions {compactions}.")
    compare(f"a turn, median of {OPENINGS * STINT}", median(turns[short]), median(turns[long]))
    compare("a turn, mean with compactions", mean(turns[short]), mean(turns[long]))
    compare("resume and a turn, new stack", median(opens[short]), median(opens[long]))


def compare(what, short_ms, long_ms):
    judge(f"{what}: {long_ms:.1f} ms / {short_ms:.1f} ms", long_ms / short_ms, MOST_TIMES)


def wave(acp):
    sessions = [acp.new() for _ in range(AT_ONCE)]
    for number in range(SESSION_TURNS):
        for asked in [acp.start(session, prompt(number)) for session in sessions]:
            assert acp.reply(asked).get("result", {}).get("stopReason") == "end_turn", acp.reply(asked)
        acp.seen.clear()
        acp.replies.clear()
    for session in sessions:
        acp.call("session/close", {"sessionId": session})


def many_turns(perdure):
    perdure.connect()
    perdure.stack.pids()
    processes, sizes, began = perdure.processes(), {}, time.monotonic()
    for number in range(1, WAVES + 1):
        wave(perdure.acp)
        sizes[number * AT_ONCE * SESSION_TURNS] = memory(processes).pss
    assert all(process.is_running() for process in processes), "a process was replaced, which would hide a leak"
    marks, rate = [*sizes][WAVES // 5 - 1 :: WAVES // 5], max(sizes) / (time.monotonic() - began)
    print(f"\n{max(sizes):,} turns in {WAVES * AT_ONCE:,} sessions, {AT_ONCE} at once: {rate:.0f} turns a second.")
    for turns in marks:
        show(f"PSS after {turns:,} turns, relay included", f"{sizes[turns]:.1f} MB")
    judge(f"at the end / after {marks[0]:,} turns (flat: within a tenth)", sizes[max(sizes)] / sizes[marks[0]], FLAT)


def idle(perdure):
    time.sleep(SETTLE_S)
    processes = perdure.processes()
    before_s = cpu_s(processes)
    time.sleep(IDLE_S)
    percent = 100 * (cpu_s(processes) - before_s) / IDLE_S
    judge(f"then idle for {IDLE_S} s with a client, share of a core", percent, MOST_IDLE_PERCENT, "%")


def main() -> None:
    with closing(InstantModel()) as model:
        with closing(Perdure(model.url, model_context_tokens=WINDOW)) as perdure:
            long_session(perdure)
        with closing(Perdure(model.url)) as perdure:
            many_turns(perdure)
            idle(perdure)
