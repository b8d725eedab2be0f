"""`status`."""

import shutil
import sys
from typing import Any

import click
from msgspec.structs import asdict

from ...protocol.paths import Home
from ..common import emit_json, json_option, pass_home, say
from .board import board, down_line, is_healthy, turn_lines
from .overview import Overview, look


@click.command()
@json_option
@click.option("--check", is_flag=True, help="Exit 1 unless every worker is running.")
@pass_home
def status(home: Home, as_json: bool, check: bool) -> None:
    """Show the workers, open and failed turns, routines, channels and machines.

    Exits 3 if the stack is down, and starts none.
    """
    now = look(home)
    if as_json:
        emit_json(_fields(now))
    elif now.status or now.open_turns or now.failed:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        click.echo("\n".join((board if now.status else turn_lines)(home, now, width)).lstrip("\n"))
    if now.status is None:
        say(down_line(home, now))
        raise SystemExit(3)
    if check and not is_healthy(now):
        raise SystemExit(1)


def _fields(now: Overview) -> dict[str, Any]:
    def load(pid: int | None) -> dict[str, Any]:
        known = now.loads.get(pid or 0)
        return known._asdict() if known else {"cpu_s": None, "memory_bytes": None, "frozen": False}

    found = now.status
    supervisor = {name: found and getattr(found, name) for name in ("pid", "mode", "zygote", "since")}
    return {
        "supervisor": supervisor | load(found.pid if found else None),
        "workers": [asdict(worker) | load(worker.pid) for worker in (found.workers if found else ())],
        "open_turns": now.open_turns,
        "turns": now.turns,
        "machines": now.machines,
        "routines": now.routines,
        "channels": now.channels,
        "failed": now.failed,
        "honcho": now.honcho and asdict(now.honcho),
    }
