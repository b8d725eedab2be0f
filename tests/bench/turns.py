"""A text turn, a cold start and the memory after a long session: Perdure beside a bare loop, pi and LangGraph."""

import subprocess
import time
from contextlib import ExitStack, closing
from statistics import median

from .agents import LANGGRAPH, PI, Bare, LangGraph, Perdure, Pi, prompt
from .figures import cpu_s, judge, memory, scaled, show, timed_ms
from .model import PIECES, REPLY, InstantModel

TURNS, SAMPLE, STARTS = scaled(500, 100), 50, scaled(7, 3)
STINT, SETTLE_S = 10, 0.02  # turns in a row, and the pause in which an agent finishes what it does behind them
EARLY, LATE = f"turns 1-{SAMPLE}", f"turns {TURNS - SAMPLE + 1}-{TURNS}"
START, CPU, PSS, RSS = "cold start", "CPU a turn", "PSS", "RSS"
UNITS = {EARLY: "ms", LATE: "ms", CPU: "ms", START: "ms", PSS: "MB", RSS: "MB"}
TARGETS = [
    (EARLY, Pi, 1.0),
    (LATE, Pi, 0.5),
    (LATE, LangGraph, 0.5),
    (EARLY, Bare, 5.0),
    (LATE, Bare, 5.0),
    (START, Pi, 0.5),
    (PSS, Pi, 0.5),
]
MOST_MB = 110


def first_turn(agent):
    agent.start()
    agent.turn(0)


def cold_starts(agents):
    times = {agent: [] for agent in agents}
    for _ in range(1 + STARTS):
        for agent in agents:
            times[agent].append(timed_ms(first_turn, agent))
            agent.stop()
    return {agent: median(taken[1:]) for agent, taken in times.items()}  # the first fills the caches


def long_sessions(agents):
    """Each turn's time, and the CPU time of a turn in all of the agent's processes, by agent."""
    for agent in agents:
        first_turn(agent)  # turn 0, which is the cold start's to count
    time.sleep(1)  # whatever starts behind the first turn is part of no later one
    times, before_s = {agent: [] for agent in agents}, {agent: cpu_s(agent.processes()) for agent in agents}
    for first in range(1, TURNS + 1, STINT):
        for agent in agents:
            times[agent] += [timed_ms(agent.turn, number) for number in range(first, min(first + STINT, TURNS + 1))]
            time.sleep(SETTLE_S)
    time.sleep(1)  # and whatever is put off until after the last one is counted
    return times, {agent: 1000 * (cpu_s(agent.processes()) - before_s[agent]) / TURNS for agent in agents}


def measure(agents):
    starts, (times, cpu) = cold_starts(agents), long_sessions(agents)
    figures = {}
    for agent in agents:
        early, late, size = median(times[agent][:SAMPLE]), median(times[agent][-SAMPLE:]), memory(agent.processes())
        figures[agent.name] = dict(zip(UNITS, (early, late, cpu[agent], starts[agent], *size), strict=True))
    return figures


def report(figures):
    print(f"Prompts of {len(prompt(1))} bytes, replies of {len(REPLY)} in {PIECES} chunks; {STINT} turns each in turn.")
    print(f"Medians; CPU is a mean. A cold start is from spawn to the first finished turn, {STARTS} times.")
    print(f"Memory is of all processes after turn {TURNS}: PSS counts a shared page once, RSS in every process.")
    print(f"pi {PI[1]} does not sync its log. {LANGGRAPH[0]} syncs to SQLite.\n")
    print(" " * 10 + "".join(f"{column:>15}" for column in UNITS))
    for name, row in figures.items():
        cells = (f"{row[column]:>12.{2 if row[column] < 100 else 0}f} {unit}" for column, unit in UNITS.items())
        print(f"{name:<10}{''.join(cells)}")
    print()
    ours = figures[Perdure.name]
    for column, peer, most in TARGETS:
        if peer.name in figures:
            judge(f"{column}, Perdure / {peer.name}", ours[column] / figures[peer.name][column], most)
        else:
            show(f"{column}, Perdure / {peer.name}", "-", f"not measured: {peer.name} is not installed")
    judge("PSS of the whole stack, relay included", ours[PSS], MOST_MB, " MB", 0)


def main() -> None:
    with closing(InstantModel()) as model, ExitStack() as closer:
        agents = [closer.enter_context(closing(kind(model.url))) for kind in (Perdure, Bare)]
        for kind in (Pi, LangGraph):
            try:
                agents.append(closer.enter_context(closing(kind(model.url))))
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"{kind.name} is not installed: {error}")
        report(measure(agents))
