"""Routines and their runs in words."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

from msgspec.structs import replace

from ...protocol.routines.schedule import LATE_S, zone_named
from ...protocol.session.records import Allowance
from ...protocol.session.usage import Totals
from ...protocol.text import counted, one_line, span
from ...protocol.views.routines import RoutineInfo
from ...protocol.views.runs import Run
from ...protocol.views.wording import advise_on_wait, awaited, brief, describe_cost, describe_spent, describe_tokens
from ..table import print_wide_table

_FIGURES = ("TOOK", "TOKENS", "COST", "FILES")


def local(time: float, zone: str | None) -> str:
    """In that zone, or else in this computer's."""
    moment = datetime.fromtimestamp(time).astimezone(zone_named(zone) if zone else None)
    return f"{moment:%F %T}".removesuffix(":00")


def print_routines(routines: list[RoutineInfo], now: float) -> None:
    """Their times are this computer's, so that they can be compared."""
    rows = [[one.name, _state(one), _next(one, now, None), _last(one), _purpose(one)] for one in routines]
    print_wide_table(("NAME", "STATE", "NEXT", "LAST RUN", "WHEN"), rows, below=1)


def routine_lines(info: RoutineInfo, now: float, port: int) -> Iterator[str]:
    yield f"{info.name} is {info.state}. {info.reason}".rstrip()
    routine = info.routine
    facts = {"Runs": info.when, "Next": info.due and _next(info, now, info.zone)}
    if routine:
        url = f"http://127.0.0.1:{port}/hooks/{info.name}" if port else "none, since http.port is not set"
        facts |= {"URL": routine.webhook and url, "Events": ", ".join(routine.events)}
        facts |= {"Prompt": brief(routine.prompt), "Until": brief(routine.until), "Workspace": routine.workspace}
        facts |= {"Session": routine.session, "Model": routine.model, "Notify": ", ".join(routine.notify)}
        facts |= {"Limits": limits(info)}
    if info.today:
        facts["Today"] = f"{counted(info.today.runs, 'run')}, {describe_spent(info.today.usage)} (the day is UTC's)"
    facts |= {"Queued": info.queued, "Failures": info.failures and f"{info.failures} in a row"}
    facts["File"] = info.state != "removed" and info.file
    yield from (f"  {label:<10}{one_line(str(value))}" for label, value in facts.items() if value)


def latest_lines(info: RoutineInfo, now: float) -> Iterator[str]:
    """What the last run said and changed, and what the open ones wait for."""
    if (last := info.last_run) and (last.report or last.reason):
        words = last.report or f"{last.reason}\n{last.hint}".rstrip()
        yield f"The last run {'reported' if last.report else 'ended so'}:\n{_indented(words)}"
    if last and last.changed:
        more = f" and {last.more_changed} more" if last.more_changed else ""
        files = one_line(", ".join(last.changed)) + more
        yield f"It changed {files}. `perdure sessions diff {last.session} --turn {last.turn}` shows how."
    yield from waiting_lines(info.open_runs, now)


def limits(info: RoutineInfo) -> str:
    if (caps := info.limits) is None:
        return ""
    day = _allowance(caps.day, *[counted(caps.day_runs, "run")] if caps.day_runs else [])
    return f"A run may use {_allowance(caps.run)}; a day, {day}."


def print_runs(runs: list[Run], zone: str | None, *, with_names: bool) -> None:
    is_foreign = zone is not None and any(_slot(run.slot, zone) != _slot(run.slot, None) for run in runs)
    header = ("ROUTINE", f"SLOT ({zone})" if is_foreign else "SLOT", "OUTCOME", *_FIGURES, "SESSION", "NOTE")
    rows = [_run_row(run, zone) for run in runs]
    first = 0 if with_names else 1
    print_wide_table(header[first:], [row[first:] for row in rows], below=2, numeric=_FIGURES)


def waiting_lines(runs: list[Run], now: float) -> Iterator[str]:
    for run in runs:
        if run.question and run.waiting:
            answer = f"`perdure answer {run.session} allow` or `deny` answers."
            yield one_line(f"{run.session} waits for {awaited(run.waiting)}") + f"\n  {answer}"
        elif run.waiting:
            yield one_line(f"{run.session}: {advise_on_wait(run.waiting, now)}")


def merged(runs: list[Run]) -> list[Run]:
    """A routine's slots that follow each other, and had no run for the same reason, share a row."""
    by_routine = sorted(runs, key=lambda run: run.routine)
    groups = [
        list(same) for _, same in groupby(by_routine, lambda run: (run.routine, run.outcome, run.reason, run.key))
    ]
    groups.sort(key=lambda same: datetime.fromisoformat(same[0].slot))
    return [replace(same[0], through=same[-1].through or same[-1].slot) if same[1:] else same[0] for same in groups]


def total(runs: list[Run]) -> str:
    counts = Counter(run.outcome for run in runs if run.key)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    return outcomes and f"Runs: {outcomes}; {describe_spent(sum((run.usage for run in runs), Totals()))}."


def _state(info: RoutineInfo) -> str:
    state: str = info.state
    if info.running and info.state == "active":
        state = "waiting" if all(run.waiting for run in info.open_runs) else "running"
    return f"{state}, {info.queued} queued" if info.queued else state


def _next(info: RoutineInfo, now: float, zone: str | None) -> str:
    if info.due is None:
        return "-"
    return local(info.due, zone) + f" in {zone}" * bool(zone) + " (overdue)" * (info.due < now - LATE_S)


def _last(info: RoutineInfo) -> str:
    return f"{info.last_run.outcome} {_slot(info.last_run.slot, None)}" if info.last_run else "-"


def _purpose(info: RoutineInfo) -> str:
    session = info.routine.session if info.routine else ""
    return (info.when or "-") + f", in session {session}" * bool(session)


def _run_row(run: Run, zone: str | None) -> list[str]:
    figures = ["-"] * len(_FIGURES)
    if run.started and run.session and not run.woke:
        files = "?" if run.changed is None else str(len(run.changed) + run.more_changed)
        took = span(run.ended - run.started) if run.ended else "-"
        figures = [took, describe_tokens(run.usage), describe_cost(run.usage), files if run.ended else "-"]
    outcome = "waiting" if run.waiting else run.outcome
    return [run.routine, _slot(run.slot, zone), outcome, *figures, run.session or "-", _note(run, zone)]


def _note(run: Run, zone: str | None) -> str:
    said = brief(" ".join((run.reason or run.report).split()))
    if run.through:
        return f"And each slot up to {_slot(run.through, zone)}. {said}"
    if run.waiting:
        said = f"For {awaited(run.waiting)}"
    elif run.quiet or run.woke:
        said = "Nothing to report." if run.quiet else f"It woke turn {run.turn}."
    source = "by hand" if run.trigger == "manual" else run.event
    late_s = run.started - datetime.fromisoformat(run.slot).timestamp() if run.started else 0
    marks = ", ".join(filter(None, (source, f"{span(late_s)} late" * (late_s > LATE_S))))
    return f"[{marks}] {said}".rstrip() if marks else said


def _slot(slot: str, zone: str | None) -> str:
    return local(datetime.fromisoformat(slot).timestamp(), zone)


def _allowance(limit: Allowance, *more: str) -> str:
    parts = [counted(limit.tokens, "token")] if limit.tokens else []
    parts += [f"${limit.usd:g}"] if limit.usd else []
    return " and ".join([*parts, *more]) or "any amount"


def _indented(words: str) -> str:
    return "\n".join(f"  {line}" for line in words.split("\n"))
