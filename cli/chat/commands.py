"""Slash commands. Each is a function and a row of `COMMANDS`, and serves both forms of the chat through a `Host`."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, Protocol

from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.messages.jobs import JobList, JobReport, ListJobs, LookAtJob
from ...protocol.messages.snapshots import Changes, DiffSession, UndoReport, UndoTurn
from ...protocol.paths import check_name, current_folder, new_key, new_session_id
from ...protocol.settings import APPROVALS
from ...protocol.settings.schema import nearest
from ...protocol.text import counted, one_line, span
from ...protocol.views import listing
from ...protocol.views.wording import STANDING, awaited, brief, describe_changes, describe_job, describe_undone
from ...protocol.wire.frames import Message, Ok
from ...protocol.wire.link import M
from ..sessions.text import usage_line
from . import waits
from .options import Chat

LISTED_SESSIONS = 10
JOB_CHARACTERS = 3000  # of its output
MENTION_ROW = ("@PATH", "In a message, attach that file or image.")

_ALIASES = {"/exit": "/detach", "/quit": "/detach", "/?": "/help"}
_COMMAND = re.compile(r"(/[A-Za-z]+|/\?)(?:[ \t]+(.*))?")
_QUEUE = re.compile(r"(/queue)\s+(.*)", re.IGNORECASE | re.DOTALL)  # its argument alone may have several lines


class Host(Protocol):
    """A form of the chat. The plain one has no event loop, so a command may await nothing but these methods."""

    chat: Chat
    is_following: bool  # then the session's events show what a command did to a turn or the queue

    async def request(self, message: Message, kind: type[M], worker: str = "loop") -> M:
        """Once the session exists."""

    async def enqueue(self, typed: str) -> None: ...

    def note(self, text: str) -> None: ...

    def table(self, rows: list[tuple[str, str]]) -> None: ...

    def patch(self, text: str) -> None: ...


class Leave(Exception):
    """The chat leaves its session: for the one of `to`, or else for good."""

    def __init__(self, to: Chat | None = None) -> None:
        self.to = to


class _Misuse(Exception):
    """The argument is not what the command takes."""


class Row(NamedTuple):
    run: Callable[[Host, str], Awaitable[None]]
    argument: str  # as /help shows it; "" if it takes none
    summary: str


class Command(NamedTuple):
    name: str
    argument: str

    async def run(self, host: Host) -> None:
        row = COMMANDS[self.name]
        try:
            if self.argument and not row.argument:
                raise _Misuse
            await row.run(host, self.argument)
        except _Misuse:
            usage = f"{self.name} {row.argument}".rstrip()
            raise PerdureError("invalid_request", f"Write it as: {usage}", row.summary) from None


DETACH = Command("/detach", "")
COMPACT = Command("/compact", "")


def parse(line: str) -> Command | None:
    """None for a message, such as one that begins with a path or a space."""
    if not (found := _QUEUE.fullmatch(line.rstrip()) or _COMMAND.fullmatch(line.rstrip())):
        return None
    name = _ALIASES.get(found[1].lower(), found[1].lower())
    if name not in COMMANDS:
        message = f"There is no command {found[1][:40]}. Did you mean {nearest(name, COMMANDS)}?"
        raise PerdureError("invalid_request", message, "To send it as a message, begin it with a space.")
    return DETACH if name == DETACH.name else Command(name, found[2] or "")


def help_rows() -> list[tuple[str, str]]:
    return [(f"{name} {row.argument}".strip(), row.summary) for name, row in COMMANDS.items()]


async def _help(host: Host, _: str) -> None:
    host.table([MENTION_ROW, *help_rows()])


async def _queue(host: Host, typed: str) -> None:
    if typed:
        await host.enqueue(typed)
    else:
        host.note(waits.list_queue((await _info(host)).queue))


async def _withdraw(host: Host, number: str) -> None:
    await host.request(m.Withdraw(host.chat.session, new_key(), _number(number)), Ok)
    if not host.is_following:
        host.note(f"Withdrew the queued prompt {number}.")


async def _wake(host: Host, _: str) -> None:
    if (park := (await _info(host)).waiting) is None:
        host.note("No turn is waiting.")
        return
    await host.request(m.WakeTurn(host.chat.session, park.seq), Ok)
    if park.awaits == "child":  # the helper's events are not this session's
        host.note("If the helper was waiting, it goes on now.")
    elif not host.is_following:
        host.note(f"The turn goes on now. It was waiting for {awaited(park).rstrip('.')}.")


async def _cancel(host: Host, _: str) -> None:
    if not (info := await _info(host)).run:
        host.note("No turn is running.")
        return
    await host.request(m.CancelTurn(info.session, info.turns), Ok)
    if not host.is_following:
        host.note(f"Cancelling turn {info.turns}.")


async def _model(host: Host, name: str) -> None:
    back = name == "default" and name not in host.chat.stack.settings.models
    change = m.Configure(host.chat.session, new_key(), model="" if back else name)
    chosen = (await _info(host, change if name else None)).model or "default"
    others = ", ".join(one for one in ("default", *host.chat.stack.settings.models) if one != chosen)
    rest = f"The others are: {others}." if others else "Add others to config.toml as [models.NAME]."
    host.note(one_line(f"This session's model is {chosen!r}. {rest}"))


async def _approval(host: Host, typed: str) -> None:
    mode = next((mode for mode in APPROVALS if mode == typed.lower()), None)
    if typed and not mode:
        raise _Misuse
    info = await _info(host, m.Configure(host.chat.session, new_key(), approval=mode) if mode else None)
    host.note(f"Approval is {info.approval!r}.")


async def _rules(host: Host, _: str) -> None:
    if standing := (await _info(host)).standing:
        host.table([(STANDING[verdict], one_line(rule)) for rule, verdict in standing.items()])
    host.note(f"The session has {counted(len(standing), 'standing answer')}. `perdure rules list` shows the settings'.")


async def _forget(host: Host, rule: str) -> None:
    if not rule:
        raise _Misuse
    await _info(host, m.ForgetAnswer(host.chat.session, new_key(), None if rule == "all" else rule))
    host.note("Taken back.")


async def _compact(host: Host, _: str) -> None:
    info = await _info(host, m.Compact(host.chat.session, new_key()))
    host.note(f"The context is now about {info.meter.fill:,} tokens.")


async def _rewind(host: Host, turn: str) -> None:
    await _info(host, m.RewindSession(host.chat.session, new_key(), _number(turn)))
    host.note(f"The model now knows nothing after turn {turn}.")


async def _diff(host: Host, turn: str) -> None:
    changes = await host.request(DiffSession(host.chat.session, _number(turn) if turn else None), Changes)
    host.patch(changes.patch)
    host.note(describe_changes(changes))


async def _undo(host: Host, turn: str, *, redo: bool = False) -> None:
    request = UndoTurn(host.chat.session, new_key(), _number(turn) if turn else None, redo)
    report = await host.request(request, UndoReport)
    if not host.is_following:
        host.note(describe_undone(report.undone))


async def _jobs(host: Host, number: str) -> None:
    if number:
        report = await _look_at_job(host, number, stop=False)
        host.note(report.output.text + describe_job(report.job))
    elif jobs := (await host.request(ListJobs(await _owner_uid(host)), JobList, "vm")).jobs:
        host.note("\n".join(f"{describe_job(job)} {brief(job.command)}" for job in jobs))
    else:
        host.note("The session has had no job.")


async def _stop(host: Host, number: str) -> None:
    host.note(describe_job((await _look_at_job(host, number, stop=True)).job))


async def _look_at_job(host: Host, number: str, *, stop: bool) -> JobReport:
    request = LookAtJob(await _owner_uid(host), _number(number), stop, room=JOB_CHARACTERS)
    return await host.request(request, JobReport, "vm")


async def _owner_uid(host: Host) -> str:
    return listing.owner_uid(host.chat.stack.home, (await _info(host)).session)


async def _routines(host: Host, _: str) -> None:
    if own := _own_routines(host):
        host.table(list(own.items()))
    host.note(f"The session has {counted(len(own), 'routine')}. `perdure routine list` shows those of the whole home.")


async def _unschedule(host: Host, name: str) -> None:
    from ...protocol.messages.routines import RemoveRoutine

    if not name:
        raise _Misuse
    if name not in _own_routines(host):
        raise PerdureError("no_such_routine", f"The session has no routine {name[:80]!r}.", "/routines lists its own.")
    await host.request(RemoveRoutine(name, new_key()), Ok)
    host.note(f"Removed {name}.")


def _own_routines(host: Host) -> dict[str, str]:
    """Each in words, by its name."""
    from ...protocol.views.routines import describe_all

    stack = host.chat.stack
    return {
        info.name: f"{info.state}, {info.when}: {brief(info.routine.prompt)}"
        for info in describe_all(stack.home, stack.settings.routines, time.time())
        if info.routine and info.routine.session == host.chat.session
    }


async def _move(host: Host, typed: str) -> None:
    chat = host.chat
    # A process stays in its folder when that is renamed.
    here = chat.workspace if os.path.isdir(chat.workspace) else current_folder()
    folder = os.path.realpath(os.path.join(here, os.path.expanduser(typed.strip("\"'").replace("\\ ", " "))))
    is_chats_own = chat.session_workspace() == chat.workspace
    info = await _info(host, m.Configure(chat.session, new_key(), workspace=folder))
    if is_chats_own:
        host.chat = chat._replace(workspace=info.workspace)
    host.note(f"The session now works in {one_line(info.workspace)}.")


async def _usage(host: Host, _: str) -> None:
    host.note(f"So far: {usage_line((await _info(host)).meter.usage)}.")


async def _new(host: Host, _: str) -> None:
    raise Leave(host.chat._replace(session=new_session_id()))


async def _resume(host: Host, typed: str) -> None:
    chat = host.chat
    if not typed:
        _list_sessions(host)
        return
    # A number means what it did when the list was shown, however the order has changed since.
    numbered = {str(number): id for number, id in enumerate(chat.listed, 1)}
    id = check_name(numbered.get(typed, typed))
    if id.isdecimal() and not chat.stack.home.session(id).is_dir():
        raise PerdureError("no_such_session", f"No session was listed as {id}.", "/resume lists them.")
    listing.open_log(chat.stack.home, id)
    if id != chat.session:
        raise Leave(chat._replace(session=id))
    host.note(f"This is session {id}.")


def _list_sessions(host: Host) -> None:
    chat = host.chat
    recent = listing.page(chat.stack.home, limit=LISTED_SESSIONS, workspace=chat.workspace, children=False).sessions
    host.chat = chat._replace(listed=tuple(one.id for one in recent))
    if not recent:
        host.note(f"No session has {one_line(chat.workspace)} as its workspace yet.")
        return
    rows = []
    for number, one in enumerate(recent, 1):
        facts = [
            one.id,
            counted(one.turns, "turn"),
            f"{span(time.time() - one.updated)} ago" if one.state in ("done", "idle") else one.state,
        ]
        facts += ["this one"] * (one.id == chat.session)
        rows.append((str(number), f"{one_line(one.title) or 'No title'} ({', '.join(facts)})"))
    host.table(rows)
    host.note("/resume NUMBER or /resume ID switches. `perdure sessions list` shows all.")


async def _detach(host: Host, _: str) -> None:
    raise Leave


async def _info(host: Host, change: Message | None = None) -> m.SessionInfo:
    return await host.request(change or m.Describe(host.chat.session), m.SessionInfo)


def _number(typed: str) -> int:
    if not typed.isdecimal() or len(typed) > 15:
        raise _Misuse
    return int(typed)


COMMANDS = {
    "/help": Row(_help, "", "Show this."),
    "/queue": Row(_queue, "[TEXT]", "Send TEXT once the turn has ended, or list the queued prompts."),
    "/withdraw": Row(_withdraw, "NUMBER", "Take a prompt out of the queue."),
    "/wake": Row(_wake, "", "Have a waiting turn go on now."),
    "/cancel": Row(_cancel, "", "Stop the turn. A queued prompt then begins."),
    "/model": Row(_model, "[NAME]", "Show the model, or use [models.NAME]; `default` is [model]."),
    "/approval": Row(_approval, "[MODE]", "Show when calls ask, or set it: ask, auto or allow."),
    "/rules": Row(_rules, "", "List the session's answers of `always` and `never`."),
    "/forget": Row(_forget, "RULE", "Take back an answer that /rules lists, or `all`."),
    "/compact": Row(_compact, "", "Summarise the context now."),
    "/rewind": Row(_rewind, "TURN", "Forget the turns after this one. Files stay as they are."),
    "/diff": Row(_diff, "[TURN]", "Show what the session, or one turn, changed in the workspace."),
    "/undo": Row(_undo, "[TURN]", "Take back the last turn's changes to the workspace, or that turn's."),
    "/redo": Row(partial(_undo, redo=True), "[TURN]", "Bring back what the last /undo took away."),
    "/jobs": Row(_jobs, "[NUMBER]", "List the background jobs, or show the end of one's output."),
    "/stop": Row(_stop, "NUMBER", "Kill a background job."),
    "/routines": Row(_routines, "", "List the routines that prompt this session."),
    "/unschedule": Row(_unschedule, "NAME", "Remove one of those."),
    "/move": Row(_move, "[FOLDER]", "Work in that folder from now on, or in the chat's own."),
    "/usage": Row(_usage, "", "Show the session's tokens and cost."),
    "/new": Row(_new, "", "Start a fresh session. A running turn goes on."),
    "/resume": Row(_resume, "[ID]", "List this folder's recent sessions, or switch to one by its id or number."),
    "/detach": Row(_detach, "", "Leave. The turn and the queued prompts go on."),
}
