"""`chat`: a conversation in the terminal. It keeps nothing: all that it shows comes from the session's log."""

import os
import sys

import click

from ...protocol.errors import PerdureError
from ...protocol.messages.loop import check_labels
from ...protocol.paths import Home, current_folder, new_session_id
from ...protocol.views import listing
from ..common import SESSION_ID, client_of, confirmer, has_terminal, pass_home, say
from .options import Chat


@click.command()
@click.option("-s", "--session", type=SESSION_ID, help="Open this session, or create it.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Open the latest session of the current folder.")
@click.option("--speaker", metavar="NAME", help="Who you are. It is logged, and never sent to the model.")
@click.option("--yes", is_flag=True, help="Allow what the mode asks about, and the download of a local model.")
@pass_home
def chat(home: Home, session: str | None, latest: bool, speaker: str | None, yes: bool) -> None:
    """Converse in the terminal. Type during a turn to steer it; Ctrl-C cancels it; Ctrl-D leaves it running.

    The stack is started if needed. Without a terminal, each line of stdin is one turn.
    """
    if session and latest:
        raise click.UsageError("Choose one of --session and --continue.")
    workspace = current_folder()
    check_labels("chat", speaker=speaker)
    id = _latest(home, workspace) if latest else session or new_session_id()
    if session and not home.session(id).is_dir() and (meant := listing.nearest(home, id)):
        say(f"{id!r} will be a new session. Did you mean {meant!r}?")
    perdure = client_of(home)
    perdure.start(confirmer(yes))
    options = Chat(perdure.stack, id, workspace, speaker, yes)
    if has_terminal() and sys.stdout.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        from . import screen

        screen.converse(options)
    else:
        from . import plain

        plain.converse(perdure, options)


def _latest(home: Home, workspace: str) -> str:
    for listed in listing.page(home, limit=1, workspace=workspace, children=False).sessions:
        return listed.id
    hint = "Start one with `perdure chat`, or pick one from `perdure sessions list` and name it with -s."
    raise PerdureError("no_such_session", f"No session has {workspace} as its workspace.", hint)
