"""The commands that only read. They work with the stack down and change nothing."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import click
import msgspec

from ...protocol.errors import PerdureError
from ...protocol.messages.loop import QueuedPrompt
from ...protocol.paths import Home
from ...protocol.session import condition
from ...protocol.session.checkpoint import fold_log
from ...protocol.session.records import Damage, Entry
from ...protocol.session.state import State
from ...protocol.store import verify as checks
from ...protocol.store.reader import Log
from ...protocol.text import counted, escape_line_breaks, one_line, printable
from ...protocol.views import listing
from ...protocol.views.report import report as report_of
from ...protocol.views.transcript import Message, transcript
from ...protocol.views.wording import awaited_in_short
from ..common import SESSION_ID, emit_json, json_option, pass_home, say
from ..table import print_table
from . import text

session_argument = click.argument("session", metavar="ID", type=SESSION_ID)
_FILE = click.Path(dir_okay=False, path_type=Path)
_output_option = click.option("-o", "--output", type=_FILE, help="Write to this file instead of stdout.")


@click.command("list")
@click.option(
    "-n", "--limit", type=click.IntRange(1), help=f"How many. [default: {listing.PAGE_SESSIONS}; all as JSON]"
)
@click.option("--all", "everything", is_flag=True, help="List every session.")
@click.option("--cursor", help="Go on after an earlier page.")
@click.option("--workspace", type=click.Path(file_okay=False), help="Only the sessions of this folder.")
@click.option(
    "--state",
    "typed_states",
    multiple=True,
    metavar="STATE",
    help=f"Only those in these states, with commas between: {', '.join(condition.CONDITIONS)}.",
)
@json_option
@pass_home
def list_(
    home: Home,
    limit: int | None,
    everything: bool,
    cursor: str | None,
    workspace: str | None,
    typed_states: tuple[str, ...],
    as_json: bool,
) -> None:
    """List sessions, the most recently written first."""
    states = condition.named(",".join(typed_states))
    workspace = workspace and os.path.realpath(workspace)
    if limit is None and (everything or as_json):
        page = listing.Page(list(listing.listing(home, cursor=cursor, workspace=workspace, states=states)), None)
    else:
        limit = limit or listing.PAGE_SESSIONS
        page = listing.page(home, limit=limit, cursor=cursor, workspace=workspace, states=states)
    if as_json:
        emit_json(page.sessions)
    elif page.sessions:
        rows = [_row(listed) for listed in page.sessions]
        print_table(("ID", "UPDATED", "TURNS", "STATE", "TITLE"), rows, numeric=["TURNS"])
    else:
        is_filtered = workspace or cursor or states
        say("No sessions match." if is_filtered else "No sessions yet. Start one with `perdure run PROMPT`.")
    if page.cursor:
        say(f"There are more: add --cursor {page.cursor} for the next page.")


@click.command()
@session_argument
@click.option("--full", is_flag=True, help="Show thoughts, and tool results whole.")
@json_option
@pass_home
def show(home: Home, session: str, full: bool, as_json: bool) -> None:
    """Print a session's transcript, turn count, usage and revision."""
    state, messages = _conversation(_entries(listing.open_log(home, session)))
    if as_json:
        emit_json(_document(session, state, messages))
    else:
        click.echo("\n".join(text.transcript_lines(session, state, messages, full=full)))


@click.command()
@session_argument
@click.option("--html", is_flag=True, help="Make one self-contained page, with the screenshots.")
@_output_option
@json_option
@pass_home
def report(home: Home, session: str, html: bool, output: Path | None, as_json: bool) -> None:
    """Set what the model said beside the calls that it really made."""
    if html and as_json:
        raise click.UsageError("Choose one of --html and --json.")
    found = report_of(home, listing.open_log(home, session).session)
    if html:
        from .html import page

        _deliver(page(home, found), output)
    elif as_json:
        _deliver_json(found, output)
    elif output:
        _deliver(click.unstyle("\n".join(text.report_lines(found))) + "\n", output)
    else:
        click.echo("\n".join(text.report_lines(found)))


@click.command()
@click.argument("session", metavar="[ID]", type=SESSION_ID, required=False)
@json_option
@pass_home
def verify(home: Home, session: str | None, as_json: bool) -> None:
    """Check one log, or all, against the invariants. Exits 1 on a fault."""
    if session is None:
        found = checks.verify_all(home)
    else:
        found = {session: checks.verify(home, listing.open_log(home, session).session)}
    faults = [fault for some in found.values() for fault in some]
    if as_json:
        emit_json({"ok": not faults, "sessions": len(found), "faults": faults})
    else:
        for fault in faults:
            click.echo(f"{one_line(f'{fault.file}, offset {fault.offset}: {fault.message}')}\n  {fault.remedy}")
        click.echo(
            f"Checked {counted(len(found), 'session')}: {counted(len(faults), 'fault') if faults else 'no faults'}."
        )
    if faults:
        sys.exit(1)


@click.command()
@session_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "md", "jsonl", "json"], case_sensitive=False),
    help="`perdure import` reads jsonl back. [default: by the output's extension, else markdown]",
)
@_output_option
@json_option
@pass_home
def export(home: Home, session: str, form: str | None, output: Path | None, as_json: bool) -> None:
    """Write a session's conversation as Markdown, JSON Lines or JSON."""
    from ...supervisor.ops.importing.export import exported
    from .markdown import markdown

    if as_json and form not in (None, "json"):
        raise click.UsageError(f"Choose one of --json and --format {form}.")
    form = "json" if as_json else form or (output.suffix[1:].lower() if output else "markdown")
    log = listing.open_log(home, session)
    state, messages = _conversation(entries := _entries(log))
    if form == "json":
        _deliver_json(_document(session, state, messages), output)
    elif form in ("jsonl", "ndjson"):
        _deliver("".join(map(_json_line, exported(log, entries))), output)
    else:
        _deliver(markdown(session, state, messages), output)


def _row(listed: listing.Listed) -> tuple[str, ...]:
    updated = time.strftime("%Y-%m-%d %H:%M", time.localtime(listed.updated))
    if listed.problem:
        return listed.id, updated, "?", listed.state, listed.reason
    title = f"(for {listed.parent}) {listed.title}" if listed.parent else listed.title
    state: str = listed.state
    if listed.state == "waiting":
        state += f" for {awaited_in_short(listed.waiting)}" if listed.waiting else f" {listed.reason}"
    return listed.id, updated, str(listed.turns), state, title


def _entries(log: Log) -> list[Entry]:
    entries = list(log.entries())
    if any(isinstance(entry, Damage) for entry in entries):
        say(f"The log is damaged, so messages may be missing. See `perdure sessions verify {log.session}`.")
    return entries


def _conversation(entries: list[Entry]) -> tuple[State, list[Message]]:
    """The revision and the messages come from one read, so they agree even while a turn is running."""
    messages = [one for one in transcript(entries) if one.role != "user" or one.content or one.images]
    return fold_log(entries), messages


def _document(session: str, state: State, messages: list[Message]) -> dict[str, Any]:
    start = state.start
    return {
        "id": session,
        "title": state.title,
        "workspace": start.workspace if start else "",
        "chat": start.chat if start else "",
        "source": start.source if start else "",
        "parent": start.parent.session if start and start.parent else "",
        "turns": state.turns,
        "open": state.open_turn is not None,
        "waiting": state.parked,
        "queue": [QueuedPrompt.of(queued) for queued in state.inbox],
        "usage": state.usage,
        "revision": state.revision(session),
        "messages": messages,
    }


def _json_line(value: dict[str, Any]) -> str:
    return escape_line_breaks(json.dumps(value, ensure_ascii=False).encode()).decode() + "\n"


def _deliver_json(value: Any, output: Path | None) -> None:
    if output:
        _deliver(msgspec.json.format(msgspec.json.encode(value)).decode() + "\n", output)
    else:
        emit_json(value)


def _deliver(document: str, output: Path | None) -> None:
    """A file or a pipe gets the text as it is; a terminal is shown its control characters."""
    if output is None:
        click.echo((printable(document) if sys.stdout.isatty() else document).encode(), nl=False)
        return
    try:
        output.write_bytes(document.encode())
    except OSError as error:
        message = f"Could not write {output}: {error.strerror}."
        raise PerdureError("storage", message, "Name a file in a folder that you can write.") from error
    say(f"Wrote {output}.")
