"""An overview as lines of text, for `status` and `top`. In a narrow terminal the last columns give way."""

from collections.abc import Collection, Iterator

import click

from ...protocol import locks
from ...protocol.messages.loop import OpenTurn
from ...protocol.paths import Home
from ...protocol.store import last_start
from ...protocol.text import counted, one_line, span
from ...protocol.views.wording import GIVE_KEY, awaited, awaited_in_short, brief, clock_time, key_advice
from ...protocol.wire.control import Status, WorkerStatus
from ..table import aligned, column_widths
from .overview import Overview, parked_turns

MAX_TURNS = 50
MAX_FAILED = 5

_MODES = {"on_demand": "started on demand", "up": "started by `perdure up`", "service": "run as a service"}
_WAITS = {"permission": "permission", "retry": "to retry", "resume": "to resume"}
_WAITS |= {"budget": "other turns' replies", "place": "a place"}
_MIRRORING = {"level": "Honcho is up to date.", "sending": "Honcho is being brought up to date."}
_HINTS = {
    "permission": "`perdure answer ID allow` or `deny` answers, and `perdure attach ID` shows the whole call.",
    "model": "`perdure wake ID` tries the model now, and `perdure cancel ID` gives up.",
}
_COLOURS = {
    "running": "green",
    "busy": "green",
    "failing": "red",
    "frozen": "red",
    "silent": "red",
    "stopped": "red",
    "up": "green",
}
_COLOURS |= dict.fromkeys(("starting", "stopping", "waiting"), "yellow")


def board(home: Home, now: Overview, width: int, before: Overview | None = None) -> Iterator[str]:
    """With `before`, CPU is the share of a core since then. Without it, it is the time used so far."""
    status = now.status
    if status is None:
        yield down_line(home, now)
        return
    state = "up" if is_healthy(now) else "degraded"
    if status.leaving:
        state = "stopping"
    headline = click.style(f"The stack is {state}", fg="green" if state == "up" else "yellow", bold=True)
    endings = (f" in {one_line(str(home.root))}, {_MODES[status.mode]}.", f" in {one_line(str(home.root))}.")
    yield headline + next((text for text in endings if len(click.unstyle(headline) + text) <= width), ".")
    header = ("WORKER", "STATE", "PID", "UPTIME", "RESTARTS", "LAST EXIT", "CPU", "MEMORY")
    rows = [_worker_row(worker, now, before) for worker in _processes(status)]
    yield from _table(header, rows, width, right=("PID", "UPTIME", "RESTARTS", "CPU", "MEMORY"))
    yield from turn_lines(home, now, width)
    yield from _routines(now)
    yield from _channels(home, now, width)
    yield from _honcho(now)
    yield from _machines(now, width)


def down_line(home: Home, now: Overview) -> str:
    later = f" {counted(len(now.open_turns), 'open turn')} will go on then." if now.open_turns else ""
    later += " No routine runs until then." * home.routines_due.exists()
    if locks.holder(home.lock("standby")) is not None:
        root = one_line(str(home.root))
        return f"The supervisor in {root} has died, and is being replaced. If this lasts, `perdure up` says why."
    died = ": it died, and was not stopped" if last_start.load(home) else ""
    return f"The stack is down in {one_line(str(home.root))}{died}. `perdure up` starts it.{later}"


def is_healthy(now: Overview) -> bool:
    return now.status is not None and all(now.state_of(worker) == "running" for worker in now.status.workers)


def _processes(status: Status) -> list[WorkerStatus]:
    return [WorkerStatus("supervisor", status.pid, "running", 0, status.since, None, 0, None), *status.workers]


def _worker_row(worker: WorkerStatus, now: Overview, before: Overview | None) -> list[str]:
    cpu = memory = "-"
    if worker.pid and (load := now.loads.get(worker.pid)):
        memory = f"{load.memory_bytes / 1e6:.0f} MB"
        if before is None:
            cpu = f"{load.cpu_s:.1f}s" if load.cpu_s < 60 else span(load.cpu_s)
        elif (earlier := before.loads.get(worker.pid)) and now.at > before.at:
            cpu = f"{(load.cpu_s - earlier.cpu_s) / (now.at - before.at):.0%}"
    life = [span(now.at - worker.since) if worker.since else "-", str(worker.restarts), _last_exit(worker)]
    return [worker.name, now.state_of(worker), str(worker.pid or "-"), *life, cpu, memory]


def _last_exit(worker: WorkerStatus) -> str:
    if worker.last_cause in ("stopped", "hung"):
        return worker.last_cause
    return worker.last_exit or "-"


def turn_lines(home: Home, now: Overview, width: int) -> Iterator[str]:
    yield from _open_turns(home, now, width)
    if now.failed:
        yield ""
    for one in now.failed[:MAX_FAILED]:
        state = click.style(one.state, fg="red")
        yield f"{one.id}, {clock_time(one.updated, now.at)}, {state}: {brief(one.reason)}"
    if len(now.failed) > MAX_FAILED:
        yield "And more, which `perdure sessions list --state failed --state unfinished` lists."


def _open_turns(home: Home, now: Overview, width: int) -> Iterator[str]:
    """Those that wait come first, and of those the ones that wait for the reader."""
    turns = parked_turns(home) if now.turns is None else now.turns
    turns = sorted(turns, key=lambda turn: (turn.doing != "permission", not _is_waiting(turn), turn.since))
    rows = [_turn_row(turn, now.at) for turn in turns[:MAX_TURNS]]
    unheard = sorted(set(now.open_turns).difference(turn.session for turn in turns))
    on = "a place" if now.turns is not None else "the loop worker" if now.status else "the stack"
    rows += [[session, "waiting", on, "-", "-", "-", "-", "-"] for session in unheard[: MAX_TURNS - len(rows)]]
    if not rows:
        yield from ("", "No turn is open.")
        return
    header = ("SESSION", "STATE", "ON", "TURN", "OPEN FOR", "WAITED", "UNTIL", "QUEUED")
    yield from _table(header, rows, width, right=("TURN", "OPEN FOR", "WAITED", "QUEUED"))
    if (more := len(turns) + len(unheard) - len(rows)) > 0:
        yield f"And {more} more, which `perdure status --json` lists."
    yield from _reasons(turns[:MAX_TURNS])


def _is_waiting(turn: OpenTurn) -> bool:
    return turn.waiting is not None or turn.doing in _WAITS


def _turn_row(turn: OpenTurn, now: float) -> list[str]:
    park = turn.waiting
    return [
        turn.session,
        "waiting" if _is_waiting(turn) else "running",
        awaited_in_short(park) if park else _WAITS.get(turn.doing, turn.doing),
        str(turn.turn),
        span(now - turn.since),
        span(now - park.since) if park else "-",
        clock_time(park.until, now) if park and park.until else "-",
        str(turn.queued or "-"),
    ]


def _reasons(turns: list[OpenTurn]) -> Iterator[str]:
    """A child's question is its parent's too, and is shown once."""
    parks = {turn.session: turn.waiting for turn in turns if turn.waiting}
    relayed = {park.child for park in parks.values() if park.awaits == "permission"}
    reasons = {id: park for id, park in parks.items() if (park.about or park.child) and id not in relayed}
    if reasons:
        yield ""
    for id, park in reasons.items():
        yield one_line(f"{id} waits for {awaited(park)}")
    yield from (hint for awaits, hint in _HINTS.items() if any(park.awaits == awaits for park in reasons.values()))
    yield from dict.fromkeys(f"{key_advice(park)} The turn then goes on." for park in reasons.values() if park.login)
    if any(key_advice(park) for park in reasons.values() if not park.login):
        yield f"A key is missing. {GIVE_KEY}"


def _routines(now: Overview) -> Iterator[str]:
    if not now.routines:
        return
    soonest = min(((one.due, one.name) for one in now.routines if one.due), default=None)
    following = f" The next is {soonest[1]}, at {clock_time(soonest[0], now.at)}." if soonest else ""
    active = sum(one.state == "active" for one in now.routines)
    yield ""
    yield f"Active: {active} of {counted(len(now.routines), 'routine')}.{following}"
    stopped = [one for one in now.routines if one.needs_attention]
    yield from (one_line(f"{one.name} is {one.state}. {one.reason}") for one in stopped[:MAX_TURNS])


def _channels(home: Home, now: Overview, width: int) -> Iterator[str]:
    if now.channels:
        from ..channel import text as channels

        yield from _table(channels.HEADER, [channels.row(one, now.at) for one in now.channels], width, channels.FIGURES)
        yield from channels.remarks(now.channels)
        yield from channels.ignored_edit(home)
    elif now.channels is None and now.status and now.status.has_channels:
        yield from ("", "The transport worker has not said how the channels are doing.")


def _honcho(now: Overview) -> Iterator[str]:
    if not (health := now.honcho) or health.state == "off":
        return
    yield ""
    if health.state == "failing":
        which = f" for {counted(health.failing_sessions, 'session')}" if health.failing_sessions else ""
        yield one_line(f"Mirroring to Honcho is failing{which}, and will catch up: {health.problem}")
    else:
        yield _MIRRORING[health.state]
    if health.refused:
        yield f"It lacks {counted(health.refused, 'message')} that it refused. The latest:"
    for one in health.latest_refused[:MAX_FAILED]:
        yield one_line(f"{one.session}, turn {one.turn}: {one.reason}")


def _machines(now: Overview, width: int) -> Iterator[str]:
    rows = [
        [
            machine.session,
            "busy" if machine.busy else f"idle {span(machine.idle_s)}",
            f"{machine.backend}+screen" if machine.screen else machine.backend,
            span(now.at - machine.since),
            machine.workspace,
        ]
        for machine in now.machines or ()
    ]
    if rows:
        yield from _table(("MACHINE OF", "STATE", "BACKEND", "UPTIME", "WORKSPACE"), rows, width, right=("UPTIME",))
    else:
        yield "No machine is running." if now.machines is not None else "The vm worker has not said what machines run."


def _table(header: tuple[str, ...], rows: list[list[str]], width: int, right: Collection[str]) -> Iterator[str]:
    cells = [list(header), *([one_line(cell) for cell in row] for row in rows)]
    widths = column_widths(cells)
    while len(widths) > 2 and sum(widths) + 2 * (len(widths) - 1) > width:
        widths.pop()
    yield ""
    yield click.style(aligned(header, header, widths, right), bold=True)
    state = header.index("STATE")
    for row in cells[1:]:
        row[state] = click.style(row[state], fg=_COLOURS.get(row[state]))
        yield aligned(header, row, widths, right)
