"""`run`, and the commands for a turn that is already running: `attach`, `steer`, `answer`, `wake` and `cancel`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from ..protocol.client import Submitted, TurnFailed
from ..protocol.client.session import PromptOptions
from ..protocol.errors import PerdureError
from ..protocol.messages import loop as m
from ..protocol.messages.events import Cursor
from ..protocol.paths import Home, new_session_id
from ..protocol.session.records import Answer, End, Entry, User, Verdict
from ..protocol.settings.channels import check_reachable
from ..protocol.text import counted
from ..protocol.views import listing
from ..protocol.views.wording import awaited, describe_end, describe_offer, whole_call
from .common import SESSION_ID, client_of, confirmer, emit_json, notify_option, pass_home, say
from .follow import Follower, Form, emit_event
from .prompt import file_option, read_prompt, read_schema

VERDICTS: dict[str, Verdict] = {"allow": "allow", "deny": "deny", "always": "allow_always", "never": "deny_always"}

events_option = click.option("--events", is_flag=True, help="Print each event as a line of JSON, the result last.")


@click.command()
@click.argument("prompt")
@click.option("-s", "--session", type=SESSION_ID, help="Open this session, or create it.")
@file_option
@click.option("--resume", is_flag=True, help="Only open the session; never create it.")
@click.option("--speaker", metavar="NAME", help="Who says this. It is logged, and never sent to the model.")
@click.option("--model", metavar="NAME", help='Use [models.NAME] from this turn on; "" goes back to [model].')
@click.option("--expected-revision", metavar="REVISION", help="Refuse unless the history is still this one.")
@click.option("--detach", is_flag=True, help="Return once the prompt is on disk. Its questions stay open for days.")
@click.option("--queue", is_flag=True, help="If the session is busy, wait for the turns before this one.")
@click.option("--until", metavar="COMMAND", help="Go on until this command succeeds in the machine.")
@click.option("--schema", metavar="FILE", help="Hold the answer to this JSON Schema, and print only that JSON.")
@notify_option
@click.option("--yes", is_flag=True, help="Allow what the mode asks about, and the download of a local model.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and no text before it.")
@events_option
@pass_home
def run(
    home: Home,
    prompt: str,
    session: str | None,
    paths: tuple[str, ...],
    resume: bool,
    speaker: str | None,
    model: str | None,
    expected_revision: str | None,
    detach: bool,
    queue: bool,
    until: str | None,
    schema: str | None,
    notify: tuple[str, ...],
    yes: bool,
    as_json: bool,
    events: bool,
) -> None:
    """Run one turn and print the answer as it streams. A PROMPT of - is read from stdin.

    The stack is started if needed, and a new session's workspace is the current folder. Ctrl-C cancels the turn.
    With --until, a failure of the command goes back to the model, and the exit code is 0 only if it succeeded.
    """
    if session is None and (resume or expected_revision):
        raise click.UsageError("--resume and --expected-revision need a session: add -s ID.")
    if queue and expected_revision:
        raise click.UsageError("--queue and --expected-revision exclude each other: earlier turns change the history.")
    if detach and events:
        raise click.UsageError("--detach prints no events. Use --json, and then `perdure attach ID --events`.")
    id = session or new_session_id()
    with _errors_printed(id, form := _form(as_json, events)):
        content, files = read_prompt(prompt, paths)
        m.check_labels(id, speaker=speaker)
        if until is not None:
            m.check_command(until)
        wanted = None if schema is None else read_schema(schema)
        if resume or expected_revision:
            listing.open_log(home, id)
        perdure = client_of(home)
        check_reachable(perdure.stack.settings, notify)
        perdure.start(confirmer(yes))
        opened = perdure.session(id, create=not resume)
        if model is not None:
            opened.configure(model=model)
        options = PromptOptions(speaker=speaker, expected_revision=expected_revision, queue=queue, until=until)
        options |= PromptOptions(files=files, notify=notify, schema=wanted)
        if detach:
            _show_submitted(opened.submit(content, allow_all=yes, **options), as_json=as_json)
        else:
            say(f"session {id}", dim=True)
            Follower(perdure, opened, yes=yes, form=form).take_turn(content, **options)


@click.command()
@click.argument("session", type=SESSION_ID)
@click.option("--yes", is_flag=True, help="Allow what the mode asks about. An ask rule or a host still needs you.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and no text before it.")
@events_option
@pass_home
def attach(home: Home, session: str, yes: bool, as_json: bool, events: bool) -> None:
    """Follow a session's running turn from its start, or show its last. Ctrl-C leaves it running.

    It goes on with the queued prompts. The exit code is that of the last turn.
    """
    with _errors_printed(session, form := _form(as_json, events)):
        log = listing.open_log(home, session)
        if (latest := log.state().turn) is None:
            raise PerdureError("no_such_run", f"Session {session!r} has had no turn.", "Start one with `perdure run`.")
        if latest.user.queued:
            _warn_of_earlier_turns(log.entries(), latest.user.turn)
        perdure = client_of(home)
        follower = Follower(perdure, perdure.session(session, create=False), yes=yes, form=form)
        follower.conclude(follower.watch(Cursor(latest.user.seq - 1)))


@click.command()
@click.argument("session", type=SESSION_ID)
@click.argument("text")
@file_option
@click.option("--speaker", metavar="NAME", help="Who says this.")
@pass_home
def steer(home: Home, session: str, text: str, paths: tuple[str, ...], speaker: str | None) -> None:
    """Add TEXT to a session's running turn. The model reads it in its next round."""
    content, files = read_prompt(text, paths)
    turn = client_of(home).session(session, create=False).steer(content, speaker=speaker, files=files)
    say(f"Added to turn {turn}.")


@click.command(context_settings={"ignore_unknown_options": True})  # a reason may quote one
@click.argument("session", type=SESSION_ID)
@click.argument("verdict", type=click.Choice(list(VERDICTS), case_sensitive=False), metavar="allow|deny|always|never")
@click.argument("reason", nargs=-1)
@click.option("--question", "number", type=int, metavar="N", help="Refuse unless the open one has this `seq`.")
@click.option("--json", "as_json", is_flag=True, help="Print the question and the answer as JSON.")
@pass_home
def answer(home: Home, session: str, verdict: str, reason: tuple[str, ...], number: int | None, as_json: bool) -> None:
    """Answer a session's open question. `perdure status` shows each, and `perdure attach` shows one whole.

    `always` and `never` store a narrow rule for the session, which `perdure rules` lists and takes back. The model is
    told the REASON of a denial.
    """
    turn = listing.open_log(home, session).state().open_turn
    if turn is None or (question := turn.open_question) is None:
        raise PerdureError("no_question", f"Session {session!r} has no open question.", "`perdure status` shows each.")
    if number not in (None, question.seq):
        message = f"Question {number} of session {session!r} is no longer open, and another is."
        raise PerdureError("no_question", message, f"`perdure attach {session}` shows it.")
    opened = client_of(home).session(session, create=False)
    opened.answer(question, VERDICTS[verdict], " ".join(reason))
    later = (event.record for event in opened.follow(Cursor(question.seq), until="now"))
    given = next((one.verdict for one in later if isinstance(one, Answer) and one.question == question.seq), None)
    if given != VERDICTS[verdict]:
        why = {None: "its turn ended", "expired": "it expired"}.get(given, f"it was answered with {given}")
        raise PerdureError("no_question", f"The question of session {session!r} was no longer open: {why}.")
    if as_json:
        emit_json({"session": session, "question": question, "verdict": given})
    else:
        say(f"{'Allowed' if given.startswith('allow') else 'Denied'}: {whole_call(question.about)}")
        if rules := describe_offer(question, given):
            say(f"That holds in this session for {rules}. `perdure rules forget` takes it back.")
        elif given.endswith("_always"):
            say("That holds only this once: no standing answer can settle such a call.")


@click.command()
@click.argument("session", type=SESSION_ID)
@click.option("--json", "as_json", is_flag=True, help="Print what it was waiting for as JSON.")
@pass_home
def wake(home: Home, session: str, as_json: bool) -> None:
    """Have a session's waiting turn go on now: try its model again, or cut its `wait` short."""
    park = client_of(home).session(session, create=False).wake()
    if as_json:
        emit_json({"session": session, "waiting": park})
    elif park is None:
        say(f"Session {session!r} has no wait that can be cut short.")
    elif park.awaits == "child":
        say(f"Session {session!r} waits for its helper, which goes on now if it was waiting.")
    else:
        say(f"Session {session!r} goes on now. It was waiting for {awaited(park).rstrip('.')}.")


@click.command()
@click.argument("session", type=SESSION_ID)
@pass_home
def cancel(home: Home, session: str) -> None:
    """Stop a session's running turn and its calls, and return once it has ended. A queued prompt then begins."""
    state = listing.open_log(home, session).state()
    if (turn := state.open_turn) is None:
        say(f"Session {session!r} has no running turn.")
        return
    opened = client_of(home).session(session, create=False)
    opened.cancel(turn.user.turn)
    for event in opened.follow(Cursor(turn.user.seq)):
        if isinstance(event.record, End):
            say(f"Turn {event.turn} ended: {event.record.outcome}.")
            if state.inbox:
                say(f"{counted(len(state.inbox), 'queued prompt')} will follow. See `perdure queue list {session}`.")
            return


@contextmanager
def _errors_printed(session: str, form: Form) -> Iterator[None]:
    """For the program that reads stdout. A turn that failed has printed its own result."""
    try:
        yield
    except TurnFailed:
        raise
    except PerdureError as error:
        if form == "events":
            emit_event(session, {"kind": "error", "error": error.problem})
        elif form == "json":
            emit_json({"session": session, "error": error.problem})
        raise


def _form(as_json: bool, events: bool) -> Form:
    if events:
        return "events"
    return "json" if as_json else "text"


def _warn_of_earlier_turns(entries: Iterable[Entry], latest: int) -> None:
    """Those that were queued together with the latest were left alone with it, so nobody may have seen them end."""
    ends: list[End] = []
    for entry in entries:
        if isinstance(entry, User) and not entry.queued and entry.turn < latest:
            ends = []
        elif isinstance(entry, End) and entry.turn < latest:
            ends.append(entry)
    for end in ends:
        if words := describe_end(end):
            say(f"Turn {end.turn} did not finish. {words}")


def _show_submitted(submitted: Submitted, *, as_json: bool) -> None:
    if as_json:
        emit_json(submitted)
        return
    click.echo(submitted.session)
    fate = f"Queued as {submitted.queued}" if submitted.queued else f"Turn {submitted.turn} has begun"
    say(f"{fate}. `perdure attach {submitted.session}` follows it.", dim=True)
