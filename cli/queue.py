"""`queue`: the prompts that wait for their session's running turn."""

import time
from contextlib import suppress

import click
from msgspec.structs import asdict

from ..protocol.errors import PerdureError
from ..protocol.messages.loop import QueuedPrompt
from ..protocol.paths import Home
from ..protocol.store import markers
from ..protocol.store.reader import Log
from ..protocol.text import counted
from ..protocol.views import listing
from ..protocol.views.wording import brief, clock_time
from .common import SESSION_ID, client_of, emit_json, json_option, pass_home, say
from .table import print_table


@click.group()
def queue() -> None:
    """List and withdraw the prompts that `run --queue` has left to wait their turn."""


@queue.command("list")
@click.argument("session", type=SESSION_ID, required=False)
@json_option
@pass_home
def list_(home: Home, session: str | None, as_json: bool) -> None:
    """List the queued prompts of one session or of all, in the order in which they will begin."""
    found = {session: _queued(listing.open_log(home, session))} if session else _all_queued(home)
    prompts = [(id, prompt) for id, inbox in found.items() for prompt in inbox]
    if as_json:
        emit_json([{"session": id, **asdict(prompt)} for id, prompt in prompts])
    elif prompts:
        rows = [[id, str(one.number), clock_time(one.time, time.time()), brief(one.content)] for id, one in prompts]
        print_table(("SESSION", "NUMBER", "QUEUED", "PROMPT"), rows, numeric=("NUMBER",))
    else:
        say("No prompt is queued.")


@queue.command()
@click.argument("session", type=SESSION_ID)
@click.argument("numbers", nargs=-1, type=click.IntRange(1, 2**53), metavar="[NUMBER]...")
@click.option("--all", "every", is_flag=True, help="Withdraw all of the session's queued prompts.")
@json_option
@pass_home
def withdraw(home: Home, session: str, numbers: tuple[int, ...], every: bool, as_json: bool) -> None:
    """Take prompts out of a session's queue, by the numbers that `queue list` shows."""
    if every == bool(numbers):
        raise click.UsageError("Give either the numbers of the prompts or --all.")
    queued = [prompt.number for prompt in _queued(listing.open_log(home, session))]
    chosen = sorted(set(numbers or queued), reverse=True)  # the last first, so that none begins meanwhile
    opened = client_of(home).session(session, create=False)
    for number in sorted(chosen, key=queued.__contains__):  # a wrong number is refused before any is withdrawn
        opened.withdraw(number)
    if as_json:
        emit_json({"session": session, "withdrawn": chosen[::-1]})
    else:
        say(f"Withdrew {counted(len(chosen), 'prompt')}.")


def _queued(log: Log) -> list[QueuedPrompt]:
    return [QueuedPrompt.of(queued) for queued in log.state().inbox]


def _all_queued(home: Home) -> dict[str, list[QueuedPrompt]]:
    marked = markers.marked(home)
    parked = [id for id in marked.parked if (marker := markers.read_parked(home, id)) is None or marker.queued]
    found = {}
    for id in sorted([*marked.running, *parked]):
        with suppress(PerdureError):  # it was deleted meanwhile, or `sessions verify` has more to say
            found[id] = _queued(Log(home, id))
    return found
