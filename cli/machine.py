"""`perdure machine`: the VM image, and the machines that sessions run their tools in."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..protocol.errors import PerdureError
from ..protocol.messages import machines
from ..protocol.messages.calls import Outcome
from ..protocol.paths import Home
from ..protocol.text import one_line, span
from ..protocol.views import listing
from ..protocol.wire.frames import Ok
from .common import SESSION_ID, client_of, emit_json, json_option, pass_home, say
from .table import print_table

if TYPE_CHECKING:
    from ..protocol.client import Client

VISIT_S = 5.0  # while a shell is open, its machine is kept, and its files copied, this often


@click.group()
def machine() -> None:
    """Build the VM image; inspect, save and stop the machines of sessions."""


@machine.command()
@click.option("--desktop", is_flag=True, help="Include a screen. This is the default if machine.desktop is set.")
@click.option("--force", is_flag=True, help="Build a new image even if there is one.")
@click.option("--mirror", "mirrors", multiple=True, metavar="URL", help="A Debian mirror. [default: mmdebstrap's]")
@pass_home
def build(home: Home, desktop: bool, force: bool, mirrors: tuple[str, ...]) -> None:
    """Make the VM image from Debian's packages, and print its folder. It needs no root."""
    from ..supervisor.ops import image
    from ..supervisor.ops.stack import ManagedStack

    began = time.monotonic()
    # So that the build is cleared away. mmdebstrap is stopped with SIGINT, and must not inherit it as ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    desktop = desktop or ManagedStack(home, os.environ).settings.machine.desktop

    def progress(step: str) -> None:
        say(f"{time.monotonic() - began:4.0f} s  {step}")

    click.echo(image.build(progress, desktop=desktop, again=force, mirrors=mirrors))


@machine.command("list")
@json_option
@pass_home
def list_(home: Home, as_json: bool) -> None:
    """Show the running machines, oldest first."""
    running = _running(home)
    if as_json:
        emit_json(running)
    elif running:
        print_table(["SESSION", "BACKEND", "STATE", "UP", "SCREEN", "WORKSPACE"], list(map(_row, running)))
    else:
        say("No machine is running. A session gets one at its first tool call.")


@machine.command()
@click.argument("session", type=SESSION_ID, metavar="ID")
@pass_home
def shell(home: Home, session: str) -> None:
    """Open a shell in a session's machine, which is started if need be. Exits as the shell does."""
    session, client = _reach(home, session)
    entrance = client.call(machines.EnterMachine(session), machines.Entrance)
    environment = entrance.environment | {"TERM": os.environ.get("TERM", "dumb")}
    notes: dict[str, None] = {}

    def visit() -> None:
        try:
            notes.update(dict.fromkeys(client.call(machines.VisitMachine(session), machines.Notes).lines))
        except PerdureError as error:
            notes[str(error)] = None

    try:
        child = subprocess.Popen(entrance.argv, env=environment, cwd=entrance.workspace)
    except OSError as error:
        problem = f"The shell did not start: {error.filename}: {error.strerror}."
        raise PerdureError("machine_failed", problem, "Check that the workspace still exists.") from error
    code = _wait_for_shell(child, visit)
    visit()
    for note in notes:
        say(note)
    sys.exit(code if code >= 0 else 128 - code)


@machine.command()
@click.argument("session", type=SESSION_ID, metavar="ID")
@click.option("-o", "--output", metavar="FILE", help="Where to write it; `-` is stdout. [default: ID-TIME.png]")
@pass_home
def screenshot(home: Home, session: str, output: str | None) -> None:
    """Save a machine's screen as a PNG, and print its path. It does not count as a call of the session's."""
    if output == "-" and sys.stdout.isatty():
        raise click.UsageError("A PNG cannot go to a terminal. Redirect stdout, or name a file.")
    session, client = _reach(home, session)
    outcome = client.call(machines.LookAtMachine(session), Outcome)
    if not outcome.pictures:
        raise PerdureError("machine_failed", outcome.text)
    if output == "-":
        click.echo(outcome.pictures[0].data, nl=False)
        return
    path = Path(output or f"{session}-{time.strftime('%Y%m%dT%H%M%S')}.png")
    try:
        path.write_bytes(outcome.pictures[0].data)
    except OSError as error:
        raise PerdureError("storage", f"Could not write {path}: {error.strerror}.", "Name another with -o.") from error
    click.echo(one_line(str(path)))


@machine.command()
@click.argument("session", type=SESSION_ID, metavar="ID")
@click.argument("name", default="latest")
@click.option("--list", "only_list", is_flag=True, help="Take none, and print the names of those that there are.")
@pass_home
def snapshot(home: Home, session: str, name: str, only_list: bool) -> None:
    """Save a VM's memory and disk as NAME (default: latest), in place of any snapshot so named."""
    session, client = _reach(home, session)
    if only_list:
        for known in client.call(machines.ListSnapshots(session), machines.Notes).lines:
            click.echo(one_line(known))
        return
    client.call(machines.SnapshotMachine(session, name), Ok)
    say(f"Saved. `perdure machine restore {session} {name}` goes back to it.")


@machine.command()
@click.argument("session", type=SESSION_ID, metavar="ID")
@click.argument("name", default="latest")
@pass_home
def restore(home: Home, session: str, name: str) -> None:
    """Take a VM back to the snapshot NAME (default: latest). The workspace stays as it is now."""
    session, client = _reach(home, session)
    client.call(machines.RestoreMachine(session, name), Ok)
    say(f"The machine of {session} runs from the snapshot {name}.")


@machine.command()
@click.argument("sessions", type=SESSION_ID, nargs=-1, metavar="[ID]...")
@click.option("--all", "every", is_flag=True, help="Stop every machine.")
@pass_home
def stop(home: Home, sessions: tuple[str, ...], every: bool) -> None:
    """Stop machines. A call in progress ends as unknown, and a session's next call gets a new machine."""
    if every == bool(sessions):
        raise click.UsageError("Name a session, or give --all.")
    chosen = [listing.open_log(home, session).session for session in sessions]
    epochs = {one.session: one.epoch for one in _running(home)}
    for session in dict.fromkeys(chosen or epochs):
        if session in epochs:
            client_of(home).request(machines.StopMachine(session, epochs[session]), Ok, "vm")
        say(f"Stopped the machine of {session}." if session in epochs else f"{session} has no running machine.")


def _reach(home: Home, session: str) -> tuple[str, "Client"]:
    """A session that does not exist is no reason to start the stack."""
    return listing.open_log(home, session).session, client_of(home).connection("vm")


def _running(home: Home) -> list[machines.MachineInfo]:
    """Nor is a home with no machine. One whose stack was killed may still have some."""
    if not any((home.machines / "running").glob("*.json")):
        return []
    return client_of(home).request(machines.ListMachines(), machines.MachineList, "vm").machines


def _row(one: machines.MachineInfo) -> list[str]:
    state = "busy" if one.busy else f"idle:{span(one.idle_s)}"
    up = span(time.time() - one.since)
    return [one.session, one.backend, state, up, "yes" if one.screen else "no", one.workspace]


def _wait_for_shell(child: "subprocess.Popen[bytes]", visit: Callable[[], None]) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the shell
    while True:
        try:
            return child.wait(VISIT_S)
        except subprocess.TimeoutExpired:
            visit()
