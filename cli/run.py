"""`run`, and the commands for a turn that is already running: `attach`, `steer` and `cancel`."""

import os
import sys

import click

from ..protocol.errors import PerdureError
from ..protocol.messages import loop as m
from ..protocol.messages.events import Cursor, Ended
from ..protocol.paths import Home, new_key, new_session_id
from ..protocol.store.reader import Log
from ..protocol.text import decode_saved, well_formed
from ..protocol.views.wording import describe_end
from ..protocol.wire.blocking import Client
from ..protocol.wire.frames import Ok
from ..supervisor.ops.stack import Stack
from .common import SESSION_ID, confirmer, connect, emit_json, has_terminal, pass_home, say
from .follow import Follower, first_interrupt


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
    id, key = session or new_session_id(), new_key()
    try:
        content, speaker = _read_prompt(prompt), speaker and well_formed(speaker)
        m.check_labels(key, speaker=speaker)
        if resume or expected_revision:
            _must_exist(home, id)
        stack = Stack(home, os.environ)
        terms = stack.attach(say, confirmer(yes))
        client = Client(home, "loop", stack.tend)
        if not resume:
            client.call(m.Open(id, new_key(), current_folder()), m.SessionInfo)
        if model is not None:
            client.call(m.Configure(id, new_key(), model), m.SessionInfo)
        say(f"session {id}", dim=True)
        turn = m.Turn(id, key, content, [], speaker, expected_revision, terms.approval, terms.backend)
        ended, interrupted = take_turn(client, turn, yes=yes, quiet=as_json)
    except PerdureError as error:
        if as_json:
            emit_json({"session": id, "error": error.problem})
        raise
    conclude(ended, as_json=as_json, interrupted=interrupted)


@click.command()
@click.argument("session", type=SESSION_ID)
@click.option("--yes", is_flag=True, help="Allow every call.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and no text before it.")
@pass_home
def attach(home: Home, session: str, yes: bool, as_json: bool) -> None:
    """Follow a session's running turn from its start, or show its last. Ctrl-C leaves it running."""
    latest = _must_exist(home, session).state().turn
    if latest is None:
        raise PerdureError("no_such_run", f"Session {session!r} has had no turn.", "Start one with `perdure run`.")
    follower = Follower(connect(home), session, quiet=as_json, standing="allow" if yes else None)
    if ended := follower.follow(m.Follow(session, "idle", cursor=Cursor(latest.user.seq - 1))):
        conclude(ended, as_json=as_json, interrupted=False)


@click.command()
@click.argument("session", type=SESSION_ID)
@click.argument("text")
@click.option("--speaker", metavar="NAME", help="Who says this.")
@pass_home
def steer(home: Home, session: str, text: str, speaker: str | None) -> None:
    """Add TEXT to a session's running turn. The model reads it in its next round."""
    content = _read_prompt(text)
    _must_exist(home, session)
    client = connect(home)
    info = client.call(m.Describe(session), m.SessionInfo)
    client.call(m.SteerTurn(session, new_key(), info.run, content, speaker=speaker and well_formed(speaker)), Ok)
    say(f"Added to turn {info.turns}.")


@click.command()
@click.argument("session", type=SESSION_ID)
@pass_home
def cancel(home: Home, session: str) -> None:
    """Stop a session's running turn and its calls, and return once it has ended."""
    turn = _must_exist(home, session).state().open_turn
    if turn is None:
        say(f"Session {session!r} has no running turn.")
        return
    client = connect(home)
    client.call(m.CancelTurn(session, turn.user.turn), Ok)
    for event in client.stream(m.Follow(session, "idle", cursor=Cursor(turn.user.seq))):
        if isinstance(event, Ended):
            say(f"Turn {event.end.turn} ended: {event.end.outcome}.")
            return


def take_turn(client: Client, turn: m.Turn, *, yes: bool, quiet: bool) -> tuple[Ended, bool]:
    """The turn's ending, and whether Ctrl-C was pressed."""
    cancels = []
    request = m.CancelTurn(turn.session, turn_key=turn.key)
    follower = Follower(
        client, turn.session, quiet=quiet, standing="allow" if yes else None if has_terminal() else "deny"
    )
    with first_interrupt(client, lambda: cancels.append(client.link.send(request, lambda answer, final: None))):
        ended = follower.follow(turn)
    assert ended
    return ended, bool(cancels)


def conclude(ended: Ended, *, as_json: bool, interrupted: bool) -> None:
    end = ended.end
    result = {"session": ended.session, "turn": end.turn, "usage": ended.usage, "turn_usage": ended.turn_usage}
    result |= {"calls": ended.census, "call_counts": ended.calls, "revision": ended.revision}
    result |= {"refusal": end.refusal} if end.refusal else {}
    if as_json and end.problem:
        emit_json(result | {"error": end.problem})
    elif as_json:
        emit_json(result | {"text": ended.text, "stop_reason": end.stop_reason})
    if ended.census:
        say(ended.census, dim=True)
    if not end.problem and (stop := describe_end(end)):
        say(stop)
    if interrupted:
        raise KeyboardInterrupt
    if end.problem:
        raise PerdureError.of(end.problem)
    if end.stop_reason != "end_turn":
        raise SystemExit(1)


def _read_prompt(argument: str) -> str:
    content = well_formed(argument)
    if argument == "-":
        data = sys.stdin.buffer.read(m.MAX_PROMPT_BYTES + 1) if sys.stdin else b""
        m.check_prompt_size(len(data))
        content = decode_saved(data)
    m.check_prompt(content, [])
    return content


def _must_exist(home: Home, session: str) -> Log:
    try:
        return Log(home, session)
    except PerdureError:
        from ..protocol.views.listing import not_found

        raise not_found(home, session) from None


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise PerdureError("invalid_request", "The current folder no longer exists.", "Change to another.") from None
