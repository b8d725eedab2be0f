"""`channel`: the ways to reach a person."""

import os
import shutil
import time
from pathlib import Path

import click

from ...protocol.errors import PerdureError
from ...protocol.paths import Home
from ...protocol.settings import Channel, config
from ...protocol.settings.channels import Address, no_such_channel
from ...protocol.text import counted
from ...protocol.views.channels import read_one, stored_names
from ..common import client_of, confirmer, emit_json, json_option, pass_home, say
from ..table import print_table
from . import table, text
from .adding import add


@click.group()
def channel() -> None:
    """Be told of work on your phone, and answer from there.

    Each channel is a table [channels.NAME] in config.toml, which can also be edited.
    """


@channel.command("list")
@json_option
@pass_home
def list_(home: Home, as_json: bool) -> None:
    """Show each channel's state and backlog, and who wrote without being allowed. It starts no stack."""
    found = client_of(home).channels.list()
    for line in text.ignored_edit(home):
        say(line)
    if as_json:
        emit_json(found)
    elif not found:
        say("There is no channel. `perdure channel add NAME` sets one up.")
    else:
        print_table(text.HEADER, [text.row(one, time.time()) for one in found], numeric=text.FIGURES)
        for line in text.remarks(found):
            say(line)


@channel.command()
@click.argument("name")
@json_option
@pass_home
def test(home: Home, name: str, as_json: bool) -> None:
    """Send a message to the channel's chat for reports, now. The stack is started if needed."""
    tried = client_of(home).channels.test(name)
    if as_json:
        emit_json({"channel": name, "account": tried.account, "chat": tried.chat})
    else:
        say(text.sent(tried))


@channel.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask about the messages that it has yet to send.")
@json_option
@pass_home
def remove(home: Home, name: str, yes: bool, as_json: bool) -> None:
    """Take a channel out of config.toml, with its token and all that it has yet to send. Its sessions stay.

    An open turn goes on, and what it has to tell waits for a channel of that name.
    """
    settings, sources = config.explain(home, os.environ)
    if name not in (*settings.channels, *stored_names(home)):
        raise no_such_channel(settings, name)
    for key, source in sources.items():
        if key.startswith(f"channels.{name}.") and source in os.environ:
            hint = f"Unset that, and take any [channels.{name}] out of {home.config}."
            raise PerdureError("invalid_request", f"Channel {name!r} is set by {source}.", hint)
    found = read_one(home, name, Channel())
    if found.backlog and not confirmer(yes)(f"Drop {counted(found.backlog, 'message')} that {name} has yet to send?"):
        raise PerdureError("not_confirmed", f"{name} has messages to send, and was kept.", "Add --yes to drop them.")
    table.remove(home, name)
    removed = settings.channels.get(name, Channel())
    in_use = [other.token_file for key, other in settings.channels.items() if key != name]
    if table.keeps_token(home, removed) and removed.token_file not in in_use:
        Path(removed.token_file).unlink(missing_ok=True)
    perdure = client_of(home)
    perdure.status()  # which has a running stack read config.toml again
    for folder in (home.channel_logs / name, home.untold / name):
        shutil.rmtree(folder, ignore_errors=True)
    routines = [one.name for one in perdure.routines.list() if one.routine and name in _notified(one.routine.notify)]
    if as_json:
        emit_json({"channel": name, "dropped": found.backlog, "questions": found.questions, "routines": routines})
        return
    say(f"Removed {name}.")
    if found.questions:
        say(f"It leaves {counted(found.questions, 'question')} open, which `perdure status` shows.")
    if routines:
        say(f"These routines still name it in `notify`, so their reports will wait: {', '.join(routines)}.")


def _notified(addresses: tuple[str, ...]) -> set[str]:
    return {Address.of(address).channel for address in addresses}


channel.add_command(add)
