"""`channel`: the ways to reach a person."""

import time

import click

from ...protocol.paths import Home
from ..common import client_of, emit_json, json_option, pass_home, say
from ..table import print_table
from . import text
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


channel.add_command(add)
