"""The commands that show routines and their runs. They read files, and start no stack."""

import os
import time

import click

from ...protocol import locks
from ...protocol.paths import Home
from ...protocol.settings import config
from ...protocol.store import routine_file
from ...protocol.text import printable
from ...protocol.views import routines as views
from ..common import emit_json, json_option, pass_home, say
from ..times import MOMENT
from . import text
from .options import complete_name, name_argument

SHOWN_RUNS = 20
RECENT_RUNS = 5
READ_RUNS = 2000  # for those rows, since skipped slots share one


@click.command("list")
@json_option
@pass_home
def list_(home: Home, as_json: bool) -> None:
    """List the routines, with the state, the next slot and the last run of each."""
    found = views.describe_all(home, config.load(home, os.environ).routines, time.time())
    if as_json:
        emit_json(found)
    elif found:
        text.print_routines(found, time.time())
    else:
        say("There is no routine. `perdure routine add` makes one.")
    for info in found:
        if info.needs_attention:
            say(f"{info.name}: {info.reason}")
    _warn_if_down(home)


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
    settings = config.load(home, os.environ)
    info = views.describe(home, name, settings.routines, now)
    if as_json:
        emit_json(info)
    else:
        click.echo(printable("\n".join(text.routine_lines(info, now, settings.http.port))))
        if recent := text.merged(views.list_runs(home, name, now, READ_RUNS))[-RECENT_RUNS:]:
            click.echo()
            text.print_runs(recent, info.zone, with_names=False)
        click.echo(printable("".join(f"\n{line}\n" for line in text.latest_lines(info, now))), nl=False)
    _warn_if_down(home)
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
    if since and since > now:
        raise click.BadParameter(
            "That time is still to come. For last night, write 'yesterday 22:00'.", param_hint="--since"
        )
    is_brief = not (limit or as_json or since)
    found = views.list_runs(home, name, now, READ_RUNS if is_brief else limit or views.MAX_RUNS, since or 0.0)
    if as_json:
        emit_json(found)
    elif found:
        rows = text.merged(found)
        shown = rows[-SHOWN_RUNS:] if is_brief else rows
        text.print_runs(shown, views.zone_of(home, name) if name else None, with_names=name is None)
        for line in filter(None, (text.total(shown), *text.waiting_lines(views.open_runs(home, name), now))):
            say(line)
        if is_brief and (shown != rows or len(found) == READ_RUNS):
            say("These are the newest. -n and --since show more.", dim=True)
    else:
        say("There has been no run" + (" since then." if since else " yet."))
    _warn_if_down(home)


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


def _warn_if_down(home: Home) -> None:
    if routine_file.names(home) and locks.holder(home.lock("supervisor")) is None:
        say("The stack is down, so nothing runs, and no slot is recorded. `perdure up` starts it.")
