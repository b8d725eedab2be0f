"""The slash commands that the chat and editors share. Each is a function and a row of `COMMANDS`.

A command is no turn: it asks a worker for something, and has its `Host` show the answer. An editor's is run again from
the top if the transport dies meanwhile, so it makes at most one change, under the key in its `Context`.
"""

import math
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol, TypeVar

from msgspec.structs import asdict

from .errors import PerdureError
from .messages import loop as m
from .messages.jobs import JobList, JobReport, ListJobs, LookAtJob
from .messages.snapshots import Changes, DiffSession, UndoReport, UndoTurn
from .paths import Home
from .settings import APPROVALS, Settings
from .text import counted, one_line
from .views import listing
from .views.wording import (
    STANDING,
    awaited,
    brief,
    clock_time,
    describe_changes,
    describe_job,
    describe_undone,
    describe_usage,
)
from .wire.frames import Message, Ok
from .wire.link import M

JOB_CHARACTERS = 3000  # of its output

T = TypeVar("T")
C_contra = TypeVar("C_contra", contravariant=True)

_COMMAND = re.compile(r"(/[A-Za-z]+|/\?)(?:\s+(.*))?", re.DOTALL)


class Host(Protocol):
    """A front end. The plain chat has no event loop, so a command may await nothing but its host and its context."""

    is_following: bool  # then the session's events show what a command did to a turn or the queue

    async def request(self, message: Message, kind: type[M], worker: str = "loop") -> M:
        """Once the session exists."""

    async def enqueue(self, typed: str) -> None: ...

    def note(self, text: str) -> None: ...

    def table(self, rows: list[tuple[str, str]]) -> None: ...

    def patch(self, text: str) -> None: ...


@dataclass(frozen=True)
class Context:
    """What one use of a command has to work with."""

    host: Host
    home: Home
    settings: Settings
    session: str
    key: str
    seen: float = math.inf  # the last record that its user can have known of. A later wait is not the one meant

    async def info(self, change: Message | None = None) -> m.SessionInfo:
        return await self.host.request(change or m.Describe(self.session), m.SessionInfo)

    async def read(self, reader: Callable[[], T]) -> T:
        """From the home's files. A worker has others to serve meanwhile, so it overrides this."""
        return reader()


class Misuse(Exception):
    """The argument is not what the command takes."""


@dataclass(frozen=True)
class Row(Generic[C_contra]):
    action: Callable[[C_contra, str], Awaitable[None]]
    argument: str  # as /help shows it; "" if it takes none
    summary: str
    takes_words: bool = False  # any other takes one at most

    def usage(self, name: str) -> str:
        return f"{name} {self.argument}".rstrip()

    async def run(self, context: C_contra, name: str, argument: str) -> None:
        try:
            if argument and not self.argument:
                raise Misuse
            await self.action(context, argument)
        except Misuse:
            raise PerdureError("invalid_request", f"Write it as: {self.usage(name)}", self.summary) from None


def split(text: str) -> tuple[str, str] | None:
    """The name and the argument. None for what has not the form of a command, such as a path or a leading space."""
    found = _COMMAND.fullmatch(text.rstrip())
    return (found[1].lower(), found[2] or "") if found else None


def list_queue(queue: list[m.QueuedPrompt]) -> str:
    rows = [f"{one.number} ({clock_time(one.time, time.time())}): {brief(one.content)}" for one in queue]
    if not rows:
        return "No prompt is queued. /queue TEXT adds one."
    return "\n".join([f"{counted(len(rows), 'queued prompt')}. /withdraw NUMBER takes one back.", *rows])


async def _queue(context: Context, typed: str) -> None:
    if typed:
        await context.host.enqueue(typed)
    else:
        context.host.note(list_queue((await context.info()).queue))


async def _withdraw(context: Context, number: str) -> None:
    await context.host.request(m.Withdraw(context.session, context.key, _number(number)), Ok)
    if not context.host.is_following:
        context.host.note(f"Withdrew the queued prompt {number}.")


async def _wake(context: Context, _: str) -> None:
    if (park := (await context.info()).waiting) is None or park.seq > context.seen:
        context.host.note("No turn is waiting.")
        return
    await context.host.request(m.WakeTurn(context.session, park.seq), Ok)
    if park.awaits == "child":  # the helper's events are not this session's
        context.host.note("If the helper was waiting, it goes on now.")
    elif not context.host.is_following:
        context.host.note(f"The turn goes on now. It was waiting for {awaited(park).rstrip('.')}.")


async def _cancel(context: Context, _: str) -> None:
    if not (info := await context.info()).run:
        context.host.note("No turn is running.")
        return
    await context.host.request(m.CancelTurn(info.session, info.turns), Ok)
    if not context.host.is_following:
        context.host.note(f"Cancelling turn {info.turns}.")


async def _model(context: Context, name: str) -> None:
    back = name == "default" and name not in context.settings.models
    change = m.Configure(context.session, context.key, model="" if back else name)
    chosen = (await context.info(change if name else None)).model or "default"
    others = ", ".join(one for one in ("default", *context.settings.models) if one != chosen)
    rest = f"The others are: {others}." if others else "Add others to config.toml as [models.NAME]."
    context.host.note(one_line(f"This session's model is {chosen!r}. {rest}"))


async def _approval(context: Context, typed: str) -> None:
    mode = next((mode for mode in APPROVALS if mode == typed.lower()), None)
    if typed and not mode:
        raise Misuse
    info = await context.info(m.Configure(context.session, context.key, approval=mode) if mode else None)
    context.host.note(f"Approval is {info.approval!r}.")


async def _rules(context: Context, _: str) -> None:
    info = await context.info()
    standing = info.standing
    rows = [(action, one_line(rule)) for action, rules in asdict(info.rules).items() for rule in rules]
    if rows := rows + [(STANDING[verdict], one_line(rule)) for rule, verdict in standing.items()]:
        context.host.table(rows)
    context.host.note(
        f"The session has {counted(len(standing), 'standing answer')}. `perdure rules list` shows the settings'."
    )


async def _forget(context: Context, rule: str) -> None:
    if not rule:
        raise Misuse
    await context.info(m.ForgetAnswer(context.session, context.key, None if rule == "all" else rule))
    context.host.note("Taken back.")


async def _compact(context: Context, _: str) -> None:
    info = await context.info(m.Compact(context.session, context.key))
    context.host.note(f"The context is now about {info.meter.fill:,} tokens.")


async def _rewind(context: Context, turn: str) -> None:
    await context.info(m.RewindSession(context.session, context.key, _number(turn)))
    context.host.note(f"The model now knows nothing after turn {turn}.")


async def _diff(context: Context, turn: str) -> None:
    changes = await context.host.request(DiffSession(context.session, _number(turn) if turn else None), Changes)
    context.host.patch(changes.patch)
    context.host.note(describe_changes(changes))


async def _undo(context: Context, turn: str, *, redo: bool = False) -> None:
    request = UndoTurn(context.session, context.key, _number(turn) if turn else None, redo)
    report = await context.host.request(request, UndoReport)
    if not context.host.is_following:
        context.host.note(describe_undone(report.undone))


async def _jobs(context: Context, number: str) -> None:
    if number:
        report = await _look_at_job(context, number, stop=False)
        context.host.note(report.output.text + describe_job(report.job))
    elif jobs := (await context.host.request(ListJobs(await _owner_uid(context)), JobList, "vm")).jobs:
        context.host.note("\n".join(f"{describe_job(job)} {brief(job.command)}" for job in jobs))
    else:
        context.host.note("The session has had no job.")


async def _stop(context: Context, number: str) -> None:
    context.host.note(describe_job((await _look_at_job(context, number, stop=True)).job))


async def _look_at_job(context: Context, number: str, *, stop: bool) -> JobReport:
    request = LookAtJob(await _owner_uid(context), _number(number), stop, room=JOB_CHARACTERS)
    return await context.host.request(request, JobReport, "vm")


async def _owner_uid(context: Context) -> str:
    info = await context.info()
    return await context.read(partial(listing.owner_uid, context.home, info.session))


async def _routines(context: Context, _: str) -> None:
    if own := await _own_routines(context):
        context.host.table(list(own.items()))
    context.host.note(
        f"The session has {counted(len(own), 'routine')}. `perdure routine list` shows those of the whole home."
    )


async def _unschedule(context: Context, name: str) -> None:
    from .messages.routines import RemoveRoutine

    if not name:
        raise Misuse
    if name not in await _own_routines(context):
        raise PerdureError("no_such_routine", f"The session has no routine {name[:80]!r}.", "/routines lists its own.")
    await context.host.request(RemoveRoutine(name, context.key), Ok)
    context.host.note(f"Removed {name}.")


async def _own_routines(context: Context) -> dict[str, str]:
    """Each in words, by its name."""
    from .views.routines import describe_all

    routines = await context.read(partial(describe_all, context.home, context.settings.routines, time.time()))
    return {
        info.name: f"{info.state}, {info.when}: {brief(info.routine.prompt)}"
        for info in routines
        if info.routine and info.routine.session == context.session
    }


async def _usage(context: Context, _: str) -> None:
    context.host.note(f"So far: {describe_usage((await context.info()).meter.usage)}.")


def _number(typed: str) -> int:
    if not typed.isdecimal() or len(typed) > 15:
        raise Misuse
    return int(typed)


COMMANDS: dict[str, Row[Context]] = {
    "/queue": Row(_queue, "[TEXT]", "Send TEXT once the turn has ended, or list the queued prompts.", takes_words=True),
    "/withdraw": Row(_withdraw, "NUMBER", "Take a prompt out of the queue."),
    "/wake": Row(_wake, "", "Have a waiting turn go on now."),
    "/cancel": Row(_cancel, "", "Stop the turn. A queued prompt then begins."),
    "/model": Row(_model, "[NAME]", "Show the model, or use [models.NAME]; `default` is [model]."),
    "/approval": Row(_approval, "[MODE]", "Show when calls ask, or set it: ask, auto or allow."),
    "/rules": Row(_rules, "", "List the session's answers of `always` and `never`."),
    "/forget": Row(_forget, "RULE", "Take back an answer that /rules lists, or `all`.", takes_words=True),
    "/compact": Row(_compact, "", "Summarise the context now."),
    "/rewind": Row(_rewind, "TURN", "Forget the turns after this one. Files stay as they are."),
    "/diff": Row(_diff, "[TURN]", "Show what the session, or one turn, changed in the workspace."),
    "/undo": Row(_undo, "[TURN]", "Take back the last turn's changes to the workspace, or that turn's."),
    "/redo": Row(partial(_undo, redo=True), "[TURN]", "Bring back what the last /undo took away."),
    "/jobs": Row(_jobs, "[NUMBER]", "List the background jobs, or show the end of one's output."),
    "/stop": Row(_stop, "NUMBER", "Kill a background job."),
    "/routines": Row(_routines, "", "List the routines that prompt this session."),
    "/unschedule": Row(_unschedule, "NAME", "Remove one of those."),
    "/usage": Row(_usage, "", "Show the session's tokens and cost."),
}
