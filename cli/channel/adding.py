"""`channel add`: asks what a channel needs, writes its table, learns who the user is, and sends a test message."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
from msgspec.structs import replace

from ...protocol.errors import PerdureError
from ...protocol.messages.channels import ChannelTried, Stranger
from ...protocol.paths import Home, current_folder
from ...protocol.settings import Channel, ChannelKind, config
from ...protocol.settings.channels import USERS, check_channel_name
from ...protocol.text import one_line, span
from ..common import (
    client_of,
    emit_json,
    has_terminal,
    json_option,
    pass_home,
    read_secret,
    say,
    tidy_up_when_terminated,
)
from . import table, text

if TYPE_CHECKING:
    from ...protocol.client import Perdure

LOOK_S = 0.25
WAIT_S = 600.0  # for the user to write to the bot

_SECRETS: dict[ChannelKind | None, tuple[str, str]] = {
    "telegram": ("Token", "In Telegram, send /newbot to @BotFather, who answers with a token."),
    "matrix": ("Access token", "The bot needs an account of its own, and an access token of that account."),
    "apprise": ("Apprise URL", "Apprise has a URL for each service, such as ntfys://example.com/topic."),
}


@click.command()
@click.argument("name")
@click.option("--kind", type=click.Choice(get_args(ChannelKind), case_sensitive=False), help="Asked for if left out.")
@click.option("--url", metavar="URL", help="The Matrix homeserver, another Bot API server, or the Apprise URL.")
@click.option("--token-file", type=click.Path(dir_okay=False), help="It holds the token, or the Apprise URL.")
@click.option("--token-stdin", is_flag=True, help="Take it from stdin, and keep it in channels/ in the home.")
@click.option("--allow", metavar="USER", multiple=True, help="The id of a user who is heard.")
@click.option("--to", metavar="CHAT", help="The id of the chat for reports. On Telegram, by default the first user's.")
@click.option("--workspace", type=click.Path(exists=True, file_okay=False), help="By default the current folder.")
@click.option("--no-alerts", is_flag=True, help="Do not report a dying worker, a spent budget or a routine that stops.")
@click.option("--no-test", is_flag=True, help="Only write the settings.")
@json_option
@pass_home
def add(home: Home, /, name: str, no_alerts: bool, no_test: bool, as_json: bool, **options: Any) -> None:
    """Set up a channel, and send a test message. On a terminal it asks for what the options leave open.

    The token is never written to config.toml. If the service refuses it, or you stop early, nothing is kept.
    """
    if check_channel_name(name) in config.load(home, os.environ).channels:
        hint = f"Edit [channels.{name}] in {home.config}, or use another name."
        raise PerdureError("channel_exists", f"There is already a channel {name!r}.", hint)
    channel, secret = _choose(table.new_token_file(home, name), **options)
    if channel.hears and not (channel.to and channel.allow) and not (no_test or has_terminal()):
        raise click.UsageError("There is no terminal on which to learn who you are. Add --allow and --to.")
    home.create()
    tidy_up_when_terminated()
    table.write(home, name, replace(channel, alerts=not no_alerts and bool(channel.to or not channel.hears)), secret)
    tried = None
    if not no_test:
        perdure = client_of(home)
        try:
            channel = _complete(perdure, name, channel)
            table.write(home, name, replace(channel, alerts=not no_alerts))
        except BaseException:
            table.remove(home, name)
            if secret:
                os.remove(channel.token_file)
            say("Nothing was kept.")
            raise
        tried = _send_test(perdure, name, channel)
    say(f"Added [channels.{name}] to {home.config}.")
    if as_json:
        emit_json({"channel": name, "account": tried and tried.account, "chat": tried and tried.chat})
    elif tried:
        say(f"`perdure run --detach --notify {name}` and `routine add --notify {name}` report there.", dim=True)
        say("The stack stays up for it, until `perdure down` or a reboot. `perdure service install` outlasts those.")


def _choose(
    own_file: Path,
    kind: ChannelKind | None,
    url: str | None,
    token_file: str | None,
    token_stdin: bool,
    allow: tuple[str, ...],
    to: str | None,
    workspace: str | None,
) -> tuple[Channel, str]:
    """With the secret, unless that is in a file of the user's."""
    kind = kind or _ask("--kind", "Service", type=click.Choice(get_args(ChannelKind), case_sensitive=False))
    if kind == "matrix" and not url:
        url = _ask("--url", "Homeserver, such as https://example.com")
    url = (url or "").strip()
    secret, url = (url, "") if kind == "apprise" else ("", url)
    if sum(map(bool, (secret, token_file, token_stdin))) > 1:
        raise click.UsageError(f"Give the {_SECRETS[kind][0].lower()} in one way only.")
    if not (secret or token_file):
        if not (token_stdin or has_terminal()):
            raise click.UsageError("There is no terminal to ask on. Add --token-file or --token-stdin.")
        if has_terminal():
            say(_SECRETS[kind][1])
        secret = read_secret(_SECRETS[kind][0], "--token-stdin")
    users = tuple(user for given in allow for user in given.replace(",", " ").split())
    if kind != "apprise" and not workspace:
        workspace = current_folder()
    channel = Channel(
        kind=kind,
        url=url,
        token_file=os.path.abspath(token_file) if token_file else str(own_file),
        allow=users,
        workspace=os.path.realpath(workspace) if workspace else "",
        to=(to or "").strip() or (users[0] if users and kind == "telegram" else ""),
    )
    return channel, secret


def _ask(option: str, question: str, **how: Any) -> Any:
    if not has_terminal():
        raise click.UsageError(f"There is no terminal to ask on. Add {option}.")
    return click.prompt(question, err=True, **how)


def _complete(perdure: "Perdure", name: str, channel: Channel) -> Channel:
    """Log in, and learn whom it is to hear and where it is to report."""
    account = perdure.channels.test(name, send=False).account
    if channel.hears and not channel.allow:
        user = _meet(perdure, name, channel, account)
        return replace(channel, allow=(user.id,), to=channel.to or user.chat)
    if channel.hears and not channel.to:
        return replace(channel, to=_ask("--to", "The id of the room for reports, once the bot is invited").strip())
    return channel


def _send_test(perdure: "Perdure", name: str, channel: Channel) -> ChannelTried:
    try:
        tried = perdure.channels.test(name)
    except PerdureError as error:
        hint = f"{error.problem.hint}\nThe settings are kept. `perdure channel test {name}` tries them again."
        raise PerdureError.of(replace(error.problem, hint=hint.strip())) from error
    say(text.sent(tried))
    if channel.hears:
        say(one_line(f"It hears {', '.join(channel.allow)}, and works in {channel.workspace}."))
    return tried


def _meet(perdure: "Perdure", name: str, channel: Channel, account: str) -> Stranger:
    """Nobody is allowed yet, so whoever writes is listed as a stranger."""
    if channel.kind == "matrix":
        say(one_line(f"Now make a room with encryption turned off, and invite {account} to it."))
    else:
        say(one_line(f"Now write anything to {account}."))
    passed_over: set[str] = set()
    deadline = time.monotonic() + WAIT_S
    while time.monotonic() < deadline:
        for stranger in (one for health in perdure.channels.list() if health.name == name for one in health.strangers):
            is_new = stranger.id not in passed_over and USERS[channel.kind].fits(stranger.id)
            if is_new and click.confirm(f"{text.who(stranger)} wrote. Is that you?", err=True):
                return stranger
            passed_over.add(stranger.id)
        time.sleep(LOOK_S)
    raise PerdureError("timeout", f"Nobody wrote in {span(WAIT_S)}.", "Try again, or give the ids as --allow and --to.")
