"""`rules`: what may run, what is asked about, and what never runs."""

import os
import shlex

import click

from ..protocol.paths import Home, current_folder
from ..protocol.settings import config
from ..protocol.text import counted, one_line
from ..protocol.views import rules as views
from ..protocol.views.wording import STANDING
from .common import SESSION_ID, client_of, emit_json, json_option, pass_home, say


@click.group()
def rules() -> None:
    """Explain and list the rules for calls, and take back an answer of `always` or `never`."""


@rules.command(context_settings={"ignore_unknown_options": True})
@click.argument("command", nargs=-1, required=True)
@click.option(
    "--tool", default="run", metavar="TOOL", help="COMMAND is then its path or URL, or its arguments as JSON."
)
@click.option("--session", type=SESSION_ID, help="With this session's workspace, mode and standing answers.")
@json_option
@pass_home
def check(home: Home, command: tuple[str, ...], tool: str, session: str | None, as_json: bool) -> None:
    """Say whether COMMAND would be denied, asked about or allowed, and by which rule. Nothing is run.

    Put it in single quotes, so that your own shell leaves it alone.
    """
    subject = command[0] if len(command) == 1 else shlex.join(command)
    explanation = views.explain(home, config.load(home, os.environ), tool, subject, current_folder(), session)
    if as_json:
        emit_json(explanation)
    else:
        click.echo("\n".join(map(one_line, explanation.lines)))


@rules.command("list")
@click.argument("session", type=SESSION_ID, required=False)
@json_option
@pass_home
def list_(home: Home, session: str | None, as_json: bool) -> None:
    """List the rules and hosts of the settings, and a session's own rules and standing answers."""
    found = views.rules_of(home, config.load(home, os.environ), session)
    lists = {"deny": found.deny, "ask": found.ask, "allow": found.allow, "hosts": found.allow_hosts}
    rows = [(name, rule) for name, some in lists.items() for rule in some]
    own = {"deny": found.session.deny, "ask": found.session.ask, "allow": found.session.allow}
    rows += [(name, f"{rule}  (of this session)") for name, some in own.items() for rule in some]
    rows += [(STANDING[verdict], rule) for rule, verdict in found.standing.items()]
    if as_json:
        emit_json(found)
    elif rows:  # a rule is never cut, since `forget` takes it
        click.echo("\n".join(f"{name:6}  {one_line(rule)}" for name, rule in rows))
    else:
        say(f"There is no rule in {home.config}" + (f", and session {session!r} has none." if session else "."))


@rules.command()
@click.argument("session", type=SESSION_ID)
@click.argument("rule", required=False)
@click.option("--all", "every", is_flag=True, help="Take back all of the session's standing answers.")
@json_option
@pass_home
def forget(home: Home, session: str, rule: str | None, every: bool, as_json: bool) -> None:
    """Take back a standing answer, by its RULE as `rules list SESSION` shows it, in quotes."""
    if every == (rule is not None):
        raise click.UsageError("Give either a rule or --all.")
    left = client_of(home).session(session, create=False).forget(rule).standing
    if as_json:
        emit_json({"session": session, "standing": left})
    else:
        say(f"Taken back. The session now has {counted(len(left), 'standing answer')}.")
