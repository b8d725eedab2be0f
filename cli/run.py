"""`run`, and the commands for a turn that is already running: `attach`, `steer` and `cancel`."""

import sys

import click

from ..protocol.client import TurnFailed
from ..protocol.errors import PerdureError
from ..protocol.messages import loop as m
from ..protocol.messages.events import Cursor
from ..protocol.paths import Home, new_session_id
from ..protocol.session.records import End
from ..protocol.text import decode_saved, well_formed
from ..protocol.views import listing
from .common import SESSION_ID, client_of, confirmer, emit_json, pass_home, say
from .follow import Follower


@click.command()
@click.argument("prompt")
@click.option("-s", "--session", type=SESSION_ID, help="Open this session, or create it.")
@click.option("--resume", is_flag=True, help="Only open the session; never create it.")
@click.option("--speaker", metavar="NAME", help="Who says this. It is logged, and never sent to the model.")
@click.option("--model", metavar="NAME", help='Use [models.NAME] from this turn on; "" goes back to [model].')
@click.option("--expected-revision", metavar="REVISION", help="Refuse unless the history is still this one.")
@click.option("--yes", is_flag=True, help="Allow every call, and the download of a local model.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and no text before it.")
@pass_home
def run(
    home: Home,
    prompt: str,
    session: str | None,
    resume: bool,
    speaker: str | None,
    model: str | None,
    expected_revision: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Run one turn and print the answer as it streams. A PROMPT of - is read from stdin.

    The stack is started if needed, and a new session's workspace is the current folder. Ctrl-C cancels the turn.
    """
    if session is None and (resume or expected_revision):
        raise click.UsageError("--resume and --expected-revision need a session: add -s ID.")
    id = session or new_session_id()
    try:
        content = _read_prompt(prompt)
        m.check_labels(id, speaker=speaker)
        if resume or expected_revision:
            listing.open_log(home, id)
        perdure = client_of(home)
        perdure.start(confirmer(yes))
        opened = perdure.session(id, create=not resume)
        if model is not None:
            opened.configure(model=model)
        say(f"session {id}", dim=True)
        follower = Follower(perdure, opened, yes=yes, as_json=as_json)
        follower.take_turn(content, speaker=speaker, expected_revision=expected_revision)
    except PerdureError as error:
        if as_json and not isinstance(error, TurnFailed):  # that one has printed its result
            emit_json({"session": id, "error": error.problem})
        raise


@click.command()
@click.argument("session", type=SESSION_ID)
@click.option("--yes", is_flag=True, help="Allow every call.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and no text before it.")
@pass_home
def attach(home: Home, session: str, yes: bool, as_json: bool) -> None:
    """Follow a session's running turn from its start, or show its last. Ctrl-C leaves it running."""
    latest = listing.open_log(home, session).state().turn
    if latest is None:
        raise PerdureError("no_such_run", f"Session {session!r} has had no turn.", "Start one with `perdure run`.")
    perdure = client_of(home)
    follower = Follower(perdure, perdure.session(session, create=False), yes=yes, as_json=as_json)
    follower.conclude(follower.watch(Cursor(latest.user.seq - 1)))


@click.command()
@click.argument("session", type=SESSION_ID)
@click.argument("text")
@click.option("--speaker", metavar="NAME", help="Who says this.")
@pass_home
def steer(home: Home, session: str, text: str, speaker: str | None) -> None:
    """Add TEXT to a session's running turn. The model reads it in its next round."""
    content = _read_prompt(text)
    turn = client_of(home).session(session, create=False).steer(content, speaker=speaker)
    say(f"Added to turn {turn}.")


@click.command()
@click.argument("session", type=SESSION_ID)
@pass_home
def cancel(home: Home, session: str) -> None:
    """Stop a session's running turn and its calls, and return once it has ended."""
    turn = listing.open_log(home, session).state().open_turn
    if turn is None:
        say(f"Session {session!r} has no running turn.")
        return
    opened = client_of(home).session(session, create=False)
    opened.cancel(turn.user.turn)
    for event in opened.follow(Cursor(turn.user.seq)):
        if isinstance(event.record, End):
            say(f"Turn {event.turn} ended: {event.record.outcome}.")
            return


def _read_prompt(argument: str) -> str:
    content = well_formed(argument)
    if argument == "-":
        data = sys.stdin.buffer.read(m.MAX_PROMPT_BYTES + 1) if sys.stdin else b""
        m.check_prompt_size(len(data))
        content = decode_saved(data)
    m.check_prompt(content, [])
    return content
