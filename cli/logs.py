"""`logs`: the process log, filtered, with a colour for each worker."""

import math
import os
import select
import sys
import threading
import time
from collections.abc import Iterator

import click
import msgspec

from ..protocol.errors import PerdureError
from ..protocol.messages.remarks import LEVELS, Level
from ..protocol.paths import Home, is_name
from ..protocol.settings.schema import nearest
from ..protocol.store import process_log
from ..protocol.store.process_log import Line
from ..protocol.text import one_line, printable
from .common import SESSION_ID, pass_home, say
from .times import MOMENT

ABOUT_CHARACTERS = 24  # a generated id with its turn. A longer one pushes its own line out

_WORKERS = {
    "supervisor": "blue",
    "zygote": "blue",
    "loop": "green",
    "memory": "magenta",
    "vm": "cyan",
    "transport": "yellow",
    "model": "bright_magenta",
}
_COLOURS = {"warning": "yellow", "error": "red", "critical": "red"}
_CONTINUED = "    | "  # no line of the process log begins like this, so no text can pass for one


def _count(context: click.Context, parameter: click.Parameter, typed: str) -> int | None:
    """click has no type for a number or a word."""
    if typed != "all" and not (typed.isdecimal() and len(typed) < 18):
        raise click.BadParameter(f"{typed!r} is not a number of lines, or `all`.")
    return None if typed == "all" else int(typed)


def _events(context: click.Context, parameter: click.Parameter, typed: tuple[str, ...]) -> list[str]:
    try:
        return process_log.events_named(",".join(typed))
    except PerdureError as error:
        raise click.BadParameter(f"{error.problem.message} {error.problem.hint}") from None


class _Worker(click.Choice[str]):
    def get_invalid_choice_message(self, value: str, ctx: click.Context | None) -> str:
        return f"There is no worker {value!r}. Did you mean {nearest(value, self.choices)!r}?"


@click.command()
@click.argument("workers", nargs=-1, type=_Worker(_WORKERS, case_sensitive=False), metavar="[WORKER]...")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines, across rotations and restarts.")
@click.option("-n", "--lines", "--tail", default="all", callback=_count, metavar="N", help="Only the last N lines.")
@click.option("--since", type=MOMENT, metavar="T", help="From this time on: 10m, yesterday, '2025-03-09 14:30'.")
@click.option("--until", type=MOMENT, metavar="T", help="Up to this time.")
@click.option("-s", "--session", type=SESSION_ID, help="Only the lines about this session.")
@click.option("-r", "--routine", metavar="NAME", help="Only those about this routine and its runs.")
@click.option(
    "-e",
    "--event",
    "events",
    multiple=True,
    callback=_events,
    metavar="EVENT",
    help="Only these events, such as turn_ended,retry.",
)
@click.option("--level", type=click.Choice(LEVELS, case_sensitive=False), help="Only this level and worse.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each line.")
@pass_home
def logs(
    home: Home,
    workers: tuple[str, ...],
    follow: bool,
    lines: int | None,
    since: float | None,
    until: float | None,
    session: str | None,
    routine: str | None,
    events: list[str],
    level: Level | None,
    as_json: bool,
) -> None:
    """Show each turn's story, each death and what the workers printed, also while the stack is down.

    WORKER is loop, memory, vm, transport, model, zygote or supervisor. A worker's lines include the supervisor's
    lines about it. Times are local.
    """
    wanted = process_log.Filter(
        workers=workers,
        events=events,
        session=session or "",
        routine=routine or "",
        level=level or "debug",
        since=-math.inf if since is None else since,
        until=math.inf if until is None else until,
    )
    if follow:
        if unknown := _unknown(home, wanted):
            say(str(unknown.problem), dim=True)
        threading.Thread(target=_exit_when_pipe_closes, daemon=True).start()
    line = None
    for line in _read(process_log.read(home, wanted, lines, follow=follow)):
        if as_json:
            _show_json(line)
        else:
            _show(line)
    if line is None and lines != 0:
        if unknown := _unknown(home, wanted):
            raise unknown
        is_empty = not process_log.path(home).exists()
        say(f"Nothing has been logged in {home.root} yet." if is_empty else "No line matches.", dim=True)


def echo(line: Line) -> None:
    """For a supervisor, which must not wait for a reader. What that has no room for is only in the file."""
    if select.select([], [sys.stderr], [], 0)[1]:
        _show(line, err=True)


def _show(line: Line, *, err: bool = False) -> None:
    clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(line.time)) + f".{int(line.time % 1 * 1000):03}"
    about = f"{line.session}#{line.turn}" if line.session and line.turn else line.session
    parts = (
        click.style(clock, dim=True),
        click.style(_column(line.worker, 10), fg=_WORKERS.get(line.worker)),
        click.style(_column(line.level, 8), fg=_COLOURS.get(line.level), bold=line.level == "critical" or None),
        click.style(_column(about, ABOUT_CHARACTERS), bold=True),
        _column(line.event, 15),
        printable(line.text).rstrip("\n").replace("\n", "\n" + click.style(_CONTINUED, dim=True)),
    )
    click.echo(" ".join(parts), err=err)


def _column(text: str | None, width: int) -> str:
    return one_line(text or "-").ljust(width)


def _show_json(line: Line) -> None:
    """Never indented, even on a terminal, and in ASCII, which leaves no control character raw."""
    import json

    sys.stdout.write(json.dumps(msgspec.structs.asdict(line)) + "\n")
    sys.stdout.flush()


def _exit_when_pipe_closes() -> None:
    """A write would find the pipe closed too, but a quiet stack would keep `logs -f | head` waiting for one."""
    watch = select.poll()
    watch.register(sys.stdout, 0)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll()):
        os._exit(0)


def _read(lines: Iterator[Line]) -> Iterator[Line]:
    try:
        yield from lines
    except OSError as error:
        message = f"Could not read {error.filename or 'the process log'}: {error.strerror}."
        raise PerdureError("storage", message, "Check who owns it, or set PERDURE_HOME.") from error


def _unknown(home: Home, wanted: process_log.Filter) -> PerdureError | None:
    """For a filter that names what does not exist."""
    if wanted.session and not home.session(wanted.session).is_dir():
        from ..protocol.views.listing import not_found

        return not_found(home, wanted.session)
    if wanted.routine and not (is_name(wanted.routine) and (home.routine_logs / wanted.routine).is_dir()):
        from ..protocol.routines.routine import no_such_routine

        return no_such_routine(wanted.routine)
    return None
