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
from ..protocol.paths import Home
from ..protocol.settings.schema import nearest
from ..protocol.store import process_log
from ..protocol.store.process_log import Line
from ..protocol.text import one_line, printable
from .common import SESSION_ID, pass_home, say
from .times import MOMENT

_WORKERS = {
    "supervisor": "blue",
    "zygote": "blue",
    "loop": "green",
    "memory": "magenta",
    "vm": "cyan",
    "transport": "yellow",
    "model": "bright_magenta",
}
_LEVELS = {"debug": None, "info": None, "warning": "yellow", "error": "red", "critical": "red"}  # mildest first
_CONTINUED = "    | "  # no line of the process log begins like this, so no text can pass for one


def _count(context: click.Context, parameter: click.Parameter, typed: str) -> int | None:
    """click has no type for a number or a word."""
    if typed != "all" and not (typed.isdecimal() and len(typed) < 18):
        raise click.BadParameter(f"{typed!r} is not a number of lines, or `all`.")
    return None if typed == "all" else int(typed)


class _Worker(click.Choice[str]):
    def get_invalid_choice_message(self, value: str, ctx: click.Context | None) -> str:
        return f"There is no worker {value!r}. Did you mean {nearest(value, _WORKERS)!r}?"


@click.command()
@click.argument("workers", nargs=-1, type=_Worker(_WORKERS, case_sensitive=False), metavar="[WORKER]...")
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines, across rotations and restarts.")
@click.option("-n", "--lines", "--tail", default="all", callback=_count, metavar="N", help="Only the last N lines.")
@click.option("--since", type=MOMENT, metavar="T", help="From this time on: 10m, yesterday, '2025-03-09 14:30'.")
@click.option("--until", type=MOMENT, metavar="T", help="Up to this time.")
@click.option("-s", "--session", type=SESSION_ID, help="Only the lines about this session.")
@click.option("--level", type=click.Choice(_LEVELS, case_sensitive=False), help="Only this level and worse.")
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
    level: str | None,
    as_json: bool,
) -> None:
    """Show what the workers printed and each death, also while the stack is down.

    WORKER is loop, memory, vm, transport, model, zygote or supervisor. A worker's lines include the supervisor's
    lines about it. Times are local.
    """
    milder = list(_LEVELS)[: list(_LEVELS).index(level or "debug")]
    first = -math.inf if since is None else since
    last = math.inf if until is None else until

    def wanted(line: Line) -> bool:
        chosen = not workers or line.worker in workers or _subject(line) in workers
        return chosen and first <= line.time <= last and session in (None, line.session) and line.level not in milder

    if session and follow and not home.session(session).is_dir():
        say(f"There is no session {session!r} yet.", dim=True)
    if follow:
        threading.Thread(target=_exit_when_pipe_closes, daemon=True).start()
    line = None
    for line in _read(process_log.read(home, wanted, lines, follow=follow)):
        if as_json:
            _show_json(line)
        else:
            show(line)
    if line is None and lines != 0:
        _explain_silence(home, session)


def show(line: Line, *, err: bool = False) -> None:
    clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(line.time)) + f".{int(line.time % 1 * 1000):03}"
    about = f"{line.session}#{line.turn}" if line.session and line.turn else line.session
    parts = (
        click.style(clock, dim=True),
        click.style(f"{one_line(line.worker)}[{line.pid}]".ljust(18), fg=_WORKERS.get(line.worker)),
        click.style(one_line(line.level).ljust(7), fg=_LEVELS.get(line.level), bold=line.level == "critical" or None),
        about and click.style(f"{one_line(about)}:", bold=True),
        printable(line.text).rstrip("\n").replace("\n", "\n" + click.style(_CONTINUED, dim=True)),
    )
    click.echo(" ".join(filter(None, parts)), err=err)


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


def _subject(line: Line) -> str:
    """The supervisor begins what it says of a worker with the worker's name."""
    return line.text.partition(" ")[0] if line.worker == "supervisor" else ""


def _read(lines: Iterator[Line]) -> Iterator[Line]:
    try:
        yield from lines
    except OSError as error:
        message = f"Could not read {error.filename or 'the process log'}: {error.strerror}."
        raise PerdureError("storage", message, "Check who owns it, or set PERDURE_HOME.") from error


def _explain_silence(home: Home, session: str | None) -> None:
    if session and not home.session(session).is_dir():
        from ..protocol.views.listing import not_found

        raise not_found(home, session)
    say(
        "No line matches." if process_log.path(home).exists() else f"Nothing has been logged in {home.root} yet.",
        dim=True,
    )
