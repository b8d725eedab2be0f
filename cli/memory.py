"""`perdure memory`: search the sessions, and keep the facts."""

import os
import textwrap
from datetime import UTC, datetime
from pathlib import Path

import click
from msgspec.structs import asdict

from ..protocol.messages import memory as m
from ..protocol.paths import Home, new_key
from ..protocol.store import facts
from ..protocol.text import counted, one_line, printable, well_formed
from ..protocol.wire.frames import Message
from ..protocol.wire.link import M, expect
from .common import SESSION_ID, client_of, emit_json, json_option, pass_home, say

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)
_DASHES_ARE_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}


def _joined(context: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> str:
    """Text needs no quotes. Among several words, though, one like `--jsno` is more likely a mistyped option."""
    if len(words) > 1 and (option := next((word for word in words if word.startswith("--")), None)):
        raise click.UsageError(f"No such option {option!r}. If it is part of the text, put the whole text in quotes.")
    return well_formed(" ".join(words))


@click.group()
def memory() -> None:
    """Search past sessions, and keep the facts that new sessions are given."""


@memory.command(context_settings=_DASHES_ARE_TEXT)
@click.argument("query", nargs=-1, required=True, callback=_joined, metavar="QUERY")
@click.option("--limit", type=click.IntRange(1, m.MAX_HITS), default=10, show_default=True, help="The most hits.")
@click.option("--speaker", metavar="NAME", help="Only what this person said.")
@click.option("--session", type=SESSION_ID, help="Only in this session.")
@click.option("--workspace", type=_FOLDER, help="Only in the sessions of this folder.")
@json_option
@pass_home
def search(
    home: Home, query: str, limit: int, speaker: str | None, session: str | None, workspace: Path | None, as_json: bool
) -> None:
    """Find messages, commands and changed files, by keywords or by a question that may name a speaker and a date."""
    if session and not home.session(session).is_dir():
        from ..protocol.views.listing import not_found

        raise not_found(home, session)
    folder = well_formed(str(workspace)) if workspace else None
    request = m.SearchMemory(query, limit, speaker and well_formed(speaker), session, folder)
    hits = _ask(home, request, m.Hits).hits
    if as_json:
        emit_json([asdict(hit) | {"date": _day(hit.time)} for hit in hits])
    elif hits:
        click.echo("\n\n".join(map(_shown, hits)))
    else:
        say("Nothing was found.")


@memory.command("list")
@json_option
@pass_home
def list_(home: Home, as_json: bool) -> None:
    """List the facts, oldest first. Works with the stack down."""
    known = _read_facts(home)
    if as_json:
        emit_json([asdict(fact) | {"date": _day(fact.time)} for fact in known])
        return
    for fact in known:
        source = f"{fact.session} turn {fact.turn}" if fact.session else "operator"
        held = "[held] " if fact.held else ""
        click.echo(one_line(f"{fact.id}  {_day(fact.time)}  {source}  {held}{fact.text}"))
    if not known:
        say("There are no facts. Add one with `perdure memory add TEXT`, or ask the agent to remember something.")
    if any(fact.held for fact in known):
        say("A held fact came from a tool's output, and no session is given it until `perdure memory trust ID`.")
    if sum(len(facts.quote(fact)) + 1 for fact in known if not fact.held) > facts.BLOCK_CHARACTERS:
        say(f"A new session is given the newest {facts.BLOCK_CHARACTERS} characters of these; `recall` finds the rest.")


@memory.command(context_settings=_DASHES_ARE_TEXT)
@click.argument("text", nargs=-1, required=True, callback=_joined, metavar="TEXT")
@click.option("--everywhere", is_flag=True, help='For every workspace, even where `memory.scope` is "workspace".')
@pass_home
def add(home: Home, text: str, everywhere: bool) -> None:
    """Keep a fact for new sessions, and print its id. It belongs to the current folder."""
    workspace = "" if everywhere else well_formed(os.getcwd())
    changed = _change(home, m.AddFact(new_key(), text, workspace))
    if changed.effect != "stored":
        say(f"That is already remembered as {changed.id}; the duplicate was not stored.")
    click.echo(changed.id)


@memory.command()
@click.argument("id")
@pass_home
def forget(home: Home, id: str) -> None:
    """Erase a fact. Sessions that began with it keep it."""
    say(f"Forgot {_change(home, m.ForgetFact(new_key(), well_formed(id))).id}.")


@memory.command()
@click.argument("id")
@pass_home
def trust(home: Home, id: str) -> None:
    """Let new sessions have a fact that was held because it came from a tool's output."""
    say(f"New sessions are given {_change(home, m.TrustFact(new_key(), well_formed(id))).id}.")


@memory.command()
@pass_home
def reindex(home: Home) -> None:
    """Build the search index anew from the logs, and return when it is whole."""
    indexed = _ask(home, m.Reindex(), m.Indexed)
    say(f"Indexed {counted(indexed.passages, 'passage')} of {counted(indexed.sessions, 'session')}.")


def _ask(home: Home, request: Message, kind: type[M]) -> M:
    for answer in client_of(home).answers(request, "memory"):
        if isinstance(answer, m.MemoryNotice):
            say(answer.text)
    return expect(answer, kind)


def _change(home: Home, request: Message) -> m.FactChanged:
    _read_facts(home)
    return _ask(home, request, m.FactChanged)


def _read_facts(home: Home) -> tuple[facts.Fact, ...]:
    ledger = facts.read(home)
    if notice := facts.damage_notice(home, ledger):
        say(notice)
    return ledger.facts


def _shown(hit: m.Hit) -> str:
    def aside(text: str) -> list[str]:
        return [click.style(f"  {one_line(textwrap.shorten(text, 110, placeholder='…'))}", dim=True)] if text else []

    heading = one_line(f"{hit.session}  turn {hit.turn}  {_day(hit.time)}  {hit.speaker or hit.label}")
    text = textwrap.indent(printable(hit.text), "> ", lambda line: True)
    return "\n".join([click.style(heading, bold=True), *aside(hit.before), text, *aside(hit.after)])


def _day(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()
