"""`status`."""

import os

import click

from ..protocol.disk import LocalDisk
from ..protocol.paths import Home
from ..supervisor.launch import Stack
from .common import emit_json, pass_home, say


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--check", is_flag=True, help="Exit 1 unless every worker is running.")
@pass_home
def status(home: Home, as_json: bool, check: bool) -> None:
    """Show the workers, their last exit and the open turns. Exits 3 when the stack is down."""
    found = Stack(home, os.environ).status()
    turns = sorted(LocalDisk().names(home.open_turns))
    if as_json:
        supervisor = {"pid": found and found.pid, "mode": found and found.mode, "zygote": found and found.zygote}
        emit_json({"supervisor": supervisor, "workers": found.workers if found else [], "open_turns": turns})
    elif found:
        for worker in found.workers:
            click.echo(f"{worker.name:10} {worker.state:9} {worker.pid} {worker.restarts} {worker.last_exit or ''}")
    if found is None:
        say("The stack is down.")
        raise SystemExit(3)
    if check and any(worker.state != "running" for worker in found.workers):
        raise SystemExit(1)
