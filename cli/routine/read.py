"""The commands that show routines and their runs. They read files, and start no stack."""

import os
import time

import click

from ...protocol import locks
from ...protocol.paths import Home
from ...protocol.settings import config
from ...protocol.text import printable
from ...protocol.views import routines as views
from ..common import emit_json, pass_home, say
from ..table import print_table
from ..times import MOMENT
from . import text
from .options import complete_name, json_option, name_argument

SHOWN_RUNS = 20
RECENT_RUNS = 5


@click.command("list")
@json_option
@pass_home
def list_(home: Home, as_json: bool) -> None:
    """List the routines, with the state, the next slot and the last run of each."""
    found = views.describe_all(home, config.load(home, os.environ).routines, time.time())
    if as_json:
        emit_json(found)
    elif found:
        print_table(("NAME", "STATE", "NEXT", "LAST RUN", "RUNS"), list(map(text.routine_row, found)))
    else:
        say("There is no routine. `perdure routine add` makes one.")
    for info in found:
        if info.needs_attention:
            say(f"{info.name}: {info.reason}")
    _warn_if_down(home, found)


@click.command()
@name_argument
@click.option("--secret", "secret_only", is_flag=True, help="Print only the secret of a webhook.")
@json_option
@pass_home
def show(home: Home, name: str, secret_only: bool, as_json: bool) -> None:
    """Show a routine: its limits and what it has spent today, what waits for you, and its last runs.

    Exits 1 if its file is broken.
    """
    if secret_only:
        secret = views.webhook_secret(home, name)
        emit_json({"secret": secret}) if as_json else click.echo(secret)
        return
    now = time.time()
    info = views.describe(home, name, config.load(home, os.environ).routines, now)
    if as_json:
        emit_json(info)
    else:
        click.echo(printable("\n".join(text.routine_lines(info))))
        if recent := views.list_runs(home, name, now, RECENT_RUNS):
            click.echo()
            text.print_runs(recent, info.zone, with_names=False)
        click.echo(printable("".join(f"\n{line}\n" for line in text.latest_lines(info, now))), nl=False)
    _warn_if_down(home, [info])
    if info.state == "broken":
        raise SystemExit(1)


@click.command()
@click.argument("name", required=False, shell_complete=complete_name)
@click.option("--since", type=MOMENT, metavar="TIME", help="Such as 12h, yesterday or '2027-03-09 14:30'.")
@click.option(
    "-n",
    "limit",
    type=click.IntRange(1, views.MAX_RUNS),
    metavar="N",
    help=f"The newest N. By default {SHOWN_RUNS}, and with --since or --json all.",
)
@json_option
@pass_home
def runs(home: Home, name: str | None, since: float | None, limit: int | None, as_json: bool) -> None:
    """List the runs of a routine, or of all: how each ended, its cost and changes, and the slots that had none."""
    now = time.time()
    most = limit or (views.MAX_RUNS if as_json or since else SHOWN_RUNS)
    found = views.list_runs(home, name, now, most, since or 0.0)
    if as_json:
        emit_json(found)
    elif found:
        text.print_runs(found, views.zone_of(home, name) if name else None, with_names=name is None)
        for line in text.waiting_lines(found, now):
            say(line)
        if len(found) == most and not limit:
            say(f"These are the newest {most}. -n and --since show more.", dim=True)
    else:
        say("There has been no run" + (" since then." if since else " yet."))


@click.command("next")
@name_argument
@click.option("--from", "after", type=MOMENT, metavar="TIME", help="Those after this time. By default, now.")
@click.option("-n", "count", type=click.IntRange(1, views.MAX_SLOTS), default=3, metavar="N", help="How many: 3.")
@json_option
@pass_home
def next_(home: Home, name: str, after: float | None, count: int, as_json: bool) -> None:
    """List a routine's coming slots."""
    schedule, slots = views.coming_slots(home, name, time.time(), after, count)
    if as_json:
        emit_json([schedule.local(slot) for slot in slots])
    elif slots:
        click.echo("\n".join(map(schedule.in_words, slots)))
    else:
        say(f"It has no slot to come: it runs {schedule}.")


def _warn_if_down(home: Home, found: list[views.RoutineInfo]) -> None:
    if any(info.state == "active" for info in found) and locks.holder(home.lock("supervisor")) is None:
        say("The stack is down, so nothing runs. `perdure up` starts it.")
