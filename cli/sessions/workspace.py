"""The commands about a session's workspace: what it changed there, taking that back, and where it is."""

import sys

import click
from msgspec.structs import asdict

from ...protocol.paths import Home, current_folder
from ...protocol.session.records import Undone
from ...protocol.text import one_line, printable
from ...protocol.views.wording import describe_changes, describe_undone
from ..common import client_of, emit_json, json_option, pass_home, say
from .read import session_argument

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@session_argument
@click.option("--turn", type=click.IntRange(1, 2**53), metavar="N", help="Only this turn, even if it was undone.")
@json_option
@pass_home
def diff(home: Home, session: str, turn: int | None, as_json: bool) -> None:
    """Print what the session changed in its workspace, as a unified diff."""
    changes = client_of(home).session(session, create=False).diff(turn)
    if as_json:
        emit_json({"session": session, "turn": turn, **asdict(changes)})
        return
    if sys.stdout.isatty():
        for line in printable(changes.patch).splitlines():
            click.secho(line, fg=_COLOURS.get(line[:1]), bold=line.startswith("diff ") or None)
    else:
        sys.stdout.buffer.write(changes.patch.encode())
        sys.stdout.flush()
    say(describe_changes(changes), dim=True)


@click.command()
@session_argument
@click.option("--turn", type=click.IntRange(1, 2**53), metavar="N", help="This turn, in place of the last.")
@json_option
@pass_home
def undo(home: Home, session: str, turn: int | None, as_json: bool) -> None:
    """Take back what the last turn with changes did to the workspace. Run it again for the turn before.

    A file that has been changed since stays as it is, and is named. The conversation stays, and the model is told.
    """
    _tell(session, client_of(home).session(session, create=False).undo(turn), as_json)


@click.command()
@session_argument
@click.option("--turn", type=click.IntRange(1, 2**53), metavar="N", help="This turn, in place of the last undone.")
@json_option
@pass_home
def redo(home: Home, session: str, turn: int | None, as_json: bool) -> None:
    """Bring back what the last undo took away."""
    _tell(session, client_of(home).session(session, create=False).redo(turn), as_json)


@click.command()
@session_argument
@click.argument("folder", type=click.Path(exists=True, file_okay=False), required=False)
@json_option
@pass_home
def move(home: Home, session: str, folder: str | None, as_json: bool) -> None:
    """Point a session at the folder that its workspace has moved to, by default the current one."""
    info = client_of(home).session(session, create=False).move(folder or current_folder())
    if as_json:
        emit_json({"session": session, "workspace": info.workspace})
    else:
        say(f"Session {session} now works in {one_line(info.workspace)}.")


def _tell(session: str, undone: Undone, as_json: bool) -> None:
    if as_json:
        lists = {name: getattr(undone, name) for name in ("restored", "removed", "kept", "uncovered")}
        emit_json({"session": session, "turn": undone.undoes, **lists})
    else:
        click.echo(printable(describe_undone(undone)))
