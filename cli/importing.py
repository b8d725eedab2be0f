"""`perdure import`. The whole source is read and checked before the first session is created.

The loop creates each session whole or not at all, under a key that is the digest of its messages. So an import that
is repeated changes nothing, and one that was interrupted is finished by running it again.
"""

import os
import re
import sys
from hashlib import sha256
from pathlib import Path

import click
import msgspec

from ..protocol.errors import PerdureError
from ..protocol.messages.loop import MAX_SYSTEM_BYTES, Open, SessionInfo
from ..protocol.paths import Home, check_name, is_name
from ..protocol.session.records import Start
from ..protocol.store.reader import Log
from ..protocol.text import counted, one_line, well_formed
from ..protocol.wire.frames import MAX_FRAME_BYTES
from ..supervisor.ops.importing.conversation import Conversation, conversations
from ..supervisor.ops.importing.export import exported
from ..supervisor.ops.importing.messages import is_compacted
from ..supervisor.ops.importing.sources import Row, bad_source, rows_of
from .common import client_of, emit_json, json_option, pass_home, say

MAX_SESSION_BYTES = MAX_FRAME_BYTES - 1024  # a session travels in one frame, less its envelope
NAMED_CONFLICTS = 10


@click.command("import")
@click.argument("path", type=click.Path(allow_dash=True, readable=False, path_type=Path))
@click.option("--prefix", default="", help="Put this before every session id.")
@click.option("--skip-conflicts", is_flag=True, help="Leave out a session whose id is taken or that is too large.")
@click.option(
    "--keep-compacted", is_flag=True, help="Keep what Hermes has compacted away, for the transcript and the search."
)
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="The workspace of the new sessions. [default: the current folder]",
)
@click.option("-n", "--dry-run", is_flag=True, help="Only check, and list what would be imported.")
@json_option
@pass_home
def import_(
    home: Home,
    path: Path,
    prefix: str,
    skip_conflicts: bool,
    keep_compacted: bool,
    workspace: str,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Import conversations from a Hermes state.db or from message JSON Lines, and print their ids.

    PATH may be `-` for stdin. The source is never written to, and importing it again changes nothing.
    """
    if prefix:
        check_name(prefix, "prefix")
    rows = list(rows_of(path))
    left_out = 0 if keep_compacted else sum(is_compacted(row.fields) for row in rows)
    if not (found := conversations(rows, keep_compacted=keep_compacted)):
        raise bad_source(str(path), "it holds no messages", _compacted_notice(left_out) if left_out else "")
    ids = {name: _usable_id(prefix + name) for name in found}
    source = f"import:{well_formed(path.name)}"
    workspace = os.path.realpath(workspace)
    requests = [_request(ids[name], conversation, source, workspace) for name, conversation in found.items()]
    new, unchanged, conflicts = _classify(home, requests)
    if conflicts and not skip_conflicts:
        raise _refusal(conflicts)
    if new and not dry_run:
        _send(home, new)
    imported = [request.session for request in new]
    renamed = {name: id for name, id in ids.items() if id != prefix + name}
    if as_json:
        sessions = {"imported": imported, "unchanged": unchanged, "skipped": conflicts, "renamed": renamed}
        emit_json({"dry_run": dry_run, **sessions, "compacted_left_out": left_out})
    else:
        click.echo("".join(f"{session}\n" for session in imported), nl=False)
    for name, id in renamed.items():
        say(f"{one_line(name[:200])} is not a valid id here, so that session is called {id}.")
    for session, reason in conflicts.items():
        say(f"Skipped {session}: {reason}.")
    if left_out:
        say(_compacted_notice(left_out))
    already = f"; {len(unchanged):,} already here" if unchanged else ""
    say(f"{'Would import' if dry_run else 'Imported'} {counted(len(new), 'session')}{already}.")


def _compacted_notice(count: int) -> str:
    return (
        f"This leaves out {counted(count, 'early message')} that Hermes had compacted away. With --keep-compacted they "
        "are kept for the transcript and the search; a session that is here already must be deleted first."
    )


def _usable_id(name: str) -> str:
    """The same for the same name, so that a repeat finds it, and different for names that differ."""
    if is_name(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:55] or "imported"
    return f"{stem}-{sha256(name.encode()).hexdigest()[:8]}"


def _request(session: str, conversation: Conversation, source: str, workspace: str) -> Open:
    return Open(
        session,
        conversation.digest,
        workspace,
        exclusive=True,
        system="\n\n".join(conversation.system) or None,
        title=conversation.title,
        source=source,
        past=conversation.past,
        blobs=list(conversation.blobs.values()),
    )


def _classify(home: Home, requests: list[Open]) -> tuple[list[Open], list[str], dict[str, str]]:
    """The sessions to create, those that are here already, and why each of the rest cannot be imported."""
    new = []
    unchanged = []
    conflicts = {}
    for request in requests:
        if home.session(request.session).exists():
            if _is_here(home, request):
                unchanged.append(request.session)
            else:
                conflicts[request.session] = "a session with other messages has this id"
        elif len((request.system or "").encode()) > MAX_SYSTEM_BYTES:
            conflicts[request.session] = f"its system prompt is over the limit of {MAX_SYSTEM_BYTES >> 10} KiB"
        elif len(msgspec.msgpack.encode(request)) > MAX_SESSION_BYTES:
            conflicts[request.session] = f"it is over the limit of {MAX_FRAME_BYTES >> 20} MiB for one session"
        else:
            new.append(request)
    return new, unchanged, conflicts


def _is_here(home: Home, request: Open) -> bool:
    """Whether the session of this id was imported from these messages, or they were exported from it."""
    try:
        log = Log(home, request.session)
        if any(isinstance(first, Start) and first.key == request.key for first in log.scan(0).entries[:1]):
            return True
        own = conversations(Row(log.session, line) for line in exported(log, list(log.entries())))
    except PerdureError:
        return False
    return any(conversation.digest == request.key for conversation in own.values())


def _refusal(conflicts: dict[str, str]) -> PerdureError:
    lines = [f"\n  {session}: {reason}" for session, reason in list(conflicts.items())[:NAMED_CONFLICTS]]
    if len(conflicts) > NAMED_CONFLICTS:
        lines.append(f"\n  and {len(conflicts) - NAMED_CONFLICTS:,} more")
    return PerdureError(
        "invalid_request",
        f"{counted(len(conflicts), 'session')} cannot be imported:{''.join(lines)}",
        "Nothing was imported. Add --skip-conflicts to import the rest, or --prefix TEXT to use other ids.",
    )


def _send(home: Home, requests: list[Open]) -> None:
    perdure = client_of(home)
    done = 0
    try:
        with click.progressbar(requests, label="Importing", file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
            for request in bar:
                perdure.request(request, SessionInfo)
                done += 1
    except (PerdureError, KeyboardInterrupt):
        say(f"Stopped after {done:,} of {counted(len(requests), 'session')}, each whole. Run it again for the rest.")
        raise
