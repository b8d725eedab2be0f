"""The commands that add, start, pause and remove a routine."""

import time
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from ...protocol.errors import PerdureError
from ...protocol.messages.web import Address, Locate
from ...protocol.paths import Home
from ...protocol.routines.routine import MAX_PARALLEL
from ...protocol.text import counted, one_line
from ...protocol.views.routines import RoutineInfo, coming_slots
from ..common import SESSION_ID, client_of, confirmer, emit_json, json_option, notify_option, pass_home, say
from ..prompt import read_prompt
from . import text
from .options import name_argument

if TYPE_CHECKING:
    from ...protocol.client import Perdure

_COUNT = click.IntRange(0, 10**15)
_DOLLARS = click.FloatRange(0, 10**15)


@click.command(context_settings={"allow_extra_args": True})
@click.argument("name")
@click.argument("prompt")
@click.option("--cron", metavar="LINE", help="Such as '30 2 * * *', '0 9 * * mon-fri' or @daily.")
@click.option("--every", metavar="DURATION", help="From now on, such as 90s, 15m or 2h.")
@click.option("--at", metavar="TIME", help="Once, such as '2027-03-09 14:30', 'tomorrow 09:00' or 'in 2h'.")
@click.option("--tz", metavar="ZONE", help="Such as Europe/Berlin. By default this computer's, as it is now.")
@click.option("--webhook", is_flag=True, help="For each signed delivery to /hooks/NAME.")
@click.option("--secret-file", type=click.Path(), help="Holds the webhook's secret. By default one is generated.")
@click.option("--event", "events", metavar="EVENT", multiple=True, help="Only for such deliveries: issues.opened.")
@click.option("--parallel", type=click.IntRange(1, MAX_PARALLEL), metavar="N", help="Deliveries that run at once.")
@click.option("--workspace", type=click.Path(), help="The folder to work in. By default the current one.")
@click.option("-s", "--session", type=SESSION_ID, help="Go on in this session, and not in a new one for each run.")
@click.option("--model", metavar="NAME", help="Use [models.NAME].")
@click.option("--until", metavar="COMMAND", help="A run goes on until this command succeeds in the machine.")
@notify_option
@click.option("--max-tokens", type=_COUNT, metavar="N", help="For one run. By default routines.max_tokens.")
@click.option("--max-usd", type=_DOLLARS, metavar="USD", help="For one run.")
@click.option("--day-tokens", type=_COUNT, metavar="N", help="For its runs of a day. By default routines.day_tokens.")
@click.option("--day-usd", type=_DOLLARS, metavar="USD", help="For its runs of a day.")
@click.option("--day-runs", type=_COUNT, metavar="N", help="Runs in a day. By default routines.day_runs.")
@click.option("--yes", is_flag=True, help="Allow what the mode asks about, and the download of a local model.")
@json_option
@pass_home
def add(home: Home, /, name: str, prompt: str, yes: bool, as_json: bool, **options: Any) -> None:
    """Add a routine that runs PROMPT; - reads it from stdin. Give one of --cron, --every, --at and --webhook.

    The stack is started if needed, and stays while the routine is due. A limit of 0 is none.
    """
    if click.get_current_context().args:
        raise click.UsageError("There are too many arguments. Put quotes around the prompt, and around a cron line.")
    if sum(options[start] not in (None, False) for start in ("cron", "every", "at", "webhook")) != 1:
        raise click.UsageError("Give exactly one of --cron, --every, --at and --webhook.")
    if not options["webhook"] and (options["events"] or options["secret_file"] or options["parallel"]):
        raise click.UsageError("--event, --secret-file and --parallel are for --webhook.")
    content, _ = read_prompt(prompt, (), attaches=False)
    perdure = client_of(home)
    perdure.routines.check(name, content, allow_all=yes, **options)
    perdure.start(confirmer(yes))
    info = perdure.routines.add(name, content, allow_all=yes, **options)
    schedule, slots = coming_slots(home, name, time.time(), None, 3)
    url = _hook_url(perdure, name) if options["webhook"] else None
    secret = perdure.routines.secret(name) if options["webhook"] and not options["secret_file"] else None
    if as_json:
        emit_json({**asdict(info), "slots": list(map(schedule.local, slots)), "url": url, "secret": secret})
    else:
        click.echo(f"Added {name}, which runs {info.when}.")
        for slot in slots if len(slots) > 1 else ():
            click.echo(f"  {schedule.in_words(slot)}")
        click.echo(f"  URL     {url}\n" * bool(url) + f"  Secret  {secret}\n" * bool(secret), nl=False)
    say(f"{text.limits(info)} Its file is {one_line(info.file)}.", dim=True)
    if (status := perdure.status()) and status.mode != "service":
        say("The stack stays up for it, until `perdure down` or a reboot. `perdure service install` outlasts those.")


@click.command()
@name_argument
@json_option
@pass_home
def run(home: Home, name: str, as_json: bool) -> None:
    """Start a run now, also of a paused routine, and return. It prints the run's session."""
    started = client_of(home).routines.run(name)
    if as_json:
        emit_json(started)
    elif started.session:
        click.echo(started.session)
        say(f"The run has begun. `perdure attach {started.session}` follows it.", dim=True)
    elif started.outcome == "queued":
        say(f"The run is queued behind others. See `perdure routine runs {name}`.")
    if started.outcome == "failed" and not started.session:
        raise PerdureError("run_failed", f"The run could not begin. {started.reason}")


@click.command()
@name_argument
@json_option
@pass_home
def pause(home: Home, name: str, as_json: bool) -> None:
    """Start no more runs. Its slots are skipped, and deliveries queue until it is resumed."""
    info = client_of(home).routines.pause(name)
    _tell(info, as_json, f"Paused {name}.{_open_runs(info)}")


@click.command()
@name_argument
@click.option("--discard", is_flag=True, help="Skip the deliveries that are queued.")
@json_option
@pass_home
def resume(home: Home, name: str, discard: bool, as_json: bool) -> None:
    """Go on with a routine that was paused: by hand, by five failures in a row, or by a restore."""
    routines = client_of(home).routines
    queued = routines.show(name).queued
    info = routines.resume(name, discard=discard)
    following = f" Its next slot is {text.local(info.due, info.zone)} in {info.zone}." if info.due else ""
    backlog = ""
    if queued and (discard or info.state == "active"):
        backlog = f" It {'skips' if discard else 'begins'} {counted(queued, 'queued run')}."
    _tell(info, as_json, f"Resumed {name}.{following}{backlog} {info.reason}".rstrip())


@click.command()
@name_argument
@json_option
@pass_home
def remove(home: Home, name: str, as_json: bool) -> None:
    """Delete a routine's file and its generated secret. Open runs go on, and the runs and their sessions stay."""
    info = client_of(home).routines.remove(name)
    _tell(info, as_json, f"Removed {name}.{_open_runs(info)}")


def _hook_url(perdure: "Perdure", name: str) -> str | None:
    try:
        return f"{perdure.request(Locate(), Address, 'transport').url}/hooks/{name}"
    except PerdureError as error:
        say(f"No delivery can reach it yet. {error} {error.problem.hint}")
        return None


def _open_runs(info: RoutineInfo) -> str:
    sessions = [run.session for run in info.open_runs]
    return f" What is running goes on: `perdure cancel {sessions[0]}` stops it." if sessions else ""


def _tell(info: RoutineInfo, as_json: bool, words: str) -> None:
    if as_json:
        emit_json(info)
    else:
        say(words)
