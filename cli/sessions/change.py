"""The commands that change a session. The loop is the only writer, so they start the stack if it is down."""

import time
from typing import TYPE_CHECKING

import click

from ...protocol.errors import PerdureError
from ...protocol.messages.loop import DeleteSession, SessionInfo
from ...protocol.paths import Home
from ...protocol.session.state import State
from ...protocol.store.reader import Log
from ...protocol.text import counted, one_line
from ...protocol.views import listing
from ...protocol.wire.frames import Ok
from ..common import SESSION_ID, client_of, emit_json, has_terminal, json_option, pass_home, say
from ..times import AGE
from .read import session_argument

if TYPE_CHECKING:  # the commands that only read should not pay for importing ZeroMQ
    from ...protocol.client import Perdure

_yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask. With no terminal, nothing is asked anyway.")


@click.command()
@session_argument
@json_option
@pass_home
def compact(home: Home, session: str, as_json: bool) -> None:
    """Summarise the model's context now. The transcript stays whole."""
    before = listing.open_log(home, session).state().fill
    info = client_of(home).session(session, create=False).compact()
    _tell(info, as_json, f"Compacted {session}: its context went from about {before:,} to {info.meter.fill:,} tokens.")


@click.command()
@session_argument
@click.argument("target", metavar="[NEW_ID]", type=SESSION_ID, required=False)
@click.option("--to-turn", type=click.IntRange(0), metavar="N", help="Copy the turns up to N only.")
@json_option
@pass_home
def fork(home: Home, session: str, target: str | None, to_turn: int | None, as_json: bool) -> None:
    """Copy a conversation into a new session, and print its id."""
    info = client_of(home).session(session, create=False).fork(target, to_turn=to_turn).info()
    _tell(info, as_json, f"Forked {session} with {counted(info.turns, 'turn')}. The two share a workspace.")
    if not as_json:
        click.echo(info.session)


@click.command()
@session_argument
@click.option(
    "--to-turn", type=click.IntRange(0), metavar="N", required=True, help="The last turn to keep; 0 for none."
)
@click.option("--expected-revision", metavar="REVISION", help="Refuse if the session has changed since.")
@json_option
@pass_home
def rewind(home: Home, session: str, to_turn: int, expected_revision: str | None, as_json: bool) -> None:
    """Take the later turns out of the conversation. Usage stays, and so do files: see `undo`."""
    info = client_of(home).session(session, create=False).rewind(to_turn, expected_revision=expected_revision)
    _tell(info, as_json, f"Rewound {session} to turn {to_turn}. Its next turn is number {info.turns + 1}.")


@click.command()
@click.argument("ids", metavar="ID...", type=SESSION_ID, nargs=-1, required=True)
@_yes_option
@json_option
@pass_home
def delete(home: Home, ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Delete sessions for good, with those that they delegated to. Their workspaces stay."""
    uids = {session: _uid(listing.open_log(home, session).state()) for session in ids}
    _confirm(f"Delete {', '.join(uids)} for good?", yes)
    perdure = client_of(home)
    for session, uid in uids.items():
        perdure.request(DeleteSession(session, uid), Ok)
        say(f"Deleted {session}.")
    if as_json:
        emit_json({"deleted": list(uids)})


@click.command()
@click.option("--older-than", "age_s", metavar="AGE", required=True, type=AGE, help="Such as 12h, 30d or 8w.")
@click.option("-n", "--dry-run", is_flag=True, help="Only list what would be deleted.")
@_yes_option
@json_option
@pass_home
def prune(home: Home, age_s: float, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete old sessions, and print their ids.

    A session's age runs from its last record. It stays if its turn is open, or if it did a task for a session
    that stays.
    """
    old, kept = _prunable(home, time.time() - age_s)
    if old and not dry_run:
        _confirm(f"Delete {counted(len(old), 'session')} for good?", yes)
    perdure = client_of(home) if old and not dry_run else None
    deleted = []
    for session, listed in old.items():
        if perdure and (reason := _delete_unless_used(perdure, home, listed)):
            kept[session] = reason
            continue
        deleted.append(session)
        if not as_json:
            click.echo(session)
    for session, reason in kept.items():
        say(f"Kept {session}: {one_line(reason)}")
    say(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(deleted), 'session')}.")
    if as_json:
        emit_json({"dry_run": dry_run, "deleted": deleted, "kept": kept})


def _prunable(home: Home, cutoff: float) -> tuple[dict[str, listing.Listed], dict[str, str]]:
    """The old sessions that can go, and why each of the other old ones stays."""
    old = {listed.id: listed for listed in listing.listing(home, before=cutoff)}
    kept = {session: listed.problem.message for session, listed in old.items() if listed.problem}
    kept |= {session: "its turn is open." for session, listed in old.items() if listed.open}
    for session, listed in old.items():
        if listed.parent and (listed.parent in kept if listed.parent in old else home.session(listed.parent).exists()):
            kept.setdefault(session, f"the report of {listed.parent} needs it.")
    return {session: listed for session, listed in old.items() if session not in kept}, kept


def _delete_unless_used(perdure: "Perdure", home: Home, listed: listing.Listed) -> str | None:
    """The reason, if it stays. Hours may have passed at the prompt, so it is looked at again."""
    try:
        log = Log(home, listed.id)
        if log.path(log.segments[-1]).stat().st_mtime_ns / 1e9 != listed.updated:
            return "it was used meanwhile."
        perdure.request(DeleteSession(listed.id, _uid(log.state())), Ok)
    except FileNotFoundError:
        pass
    except PerdureError as error:
        if error.problem.type == "session_busy":
            return "its turn is open."
        if error.problem.type != "no_such_session":
            raise
    return None


def _uid(state: State) -> str:
    return state.start.uid if state.start else ""


def _confirm(question: str, yes: bool) -> None:
    if not yes and has_terminal():
        click.confirm(question, abort=True, err=True)


def _tell(info: SessionInfo, as_json: bool, news: str) -> None:
    if as_json:
        emit_json({"id": info.session, "turns": info.turns, "revision": info.revision, "usage": info.meter.usage})
    else:
        say(news)
