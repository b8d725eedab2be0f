"""The chat's slash commands: those that it shares with editors, and its own. They serve both its forms."""

import os
import time
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ...protocol import commands as shared
from ...protocol.commands import Row
from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.paths import check_name, current_folder, new_key, new_session_id
from ...protocol.settings.schema import nearest
from ...protocol.text import counted, one_line, span
from ...protocol.views import listing
from .options import Chat

LISTED_SESSIONS = 10
MENTION_ROW = ("@PATH", "In a message, attach that file or image.")

_ALIASES = {"/exit": "/detach", "/quit": "/detach", "/?": "/help"}


class Host(shared.Host, Protocol):
    """A form of the chat."""

    chat: Chat


@dataclass(frozen=True)
class ChatContext(shared.Context):
    host: Host


class Leave(Exception):
    """The chat leaves its session: for the one of `to`, or else for good."""

    def __init__(self, to: Chat | None = None) -> None:
        self.to = to


class Command(NamedTuple):
    name: str
    argument: str

    async def run(self, host: Host) -> None:
        stack = host.chat.stack
        context = ChatContext(host, stack.home, stack.settings, host.chat.session, new_key())
        await COMMANDS[self.name].run(context, self.name, self.argument)


DETACH = Command("/detach", "")
COMPACT = Command("/compact", "")


def parse(line: str) -> Command | None:
    """None for a message, such as one that begins with a path or a space. Only /queue may have several lines."""
    if not (found := shared.split(line)):
        return None
    typed, argument = found
    name = _ALIASES.get(typed, typed)
    if "\n" in line.rstrip() and name != "/queue":
        return None
    if name not in COMMANDS:
        message = f"There is no command {typed[:40]}. Did you mean {nearest(name, COMMANDS)}?"
        raise PerdureError("invalid_request", message, "To send it as a message, begin it with a space.")
    return DETACH if name == DETACH.name else Command(name, argument)


def help_rows() -> list[tuple[str, str]]:
    return [(row.usage(name), row.summary) for name, row in COMMANDS.items()]


async def _help(context: ChatContext, _: str) -> None:
    context.host.table([MENTION_ROW, *help_rows()])


async def _move(context: ChatContext, typed: str) -> None:
    host = context.host
    chat = host.chat
    # A process stays in its folder when that is renamed.
    here = chat.workspace if os.path.isdir(chat.workspace) else current_folder()
    folder = os.path.realpath(os.path.join(here, os.path.expanduser(typed.strip("\"'").replace("\\ ", " "))))
    is_chats_own = chat.session_workspace() == chat.workspace
    info = await context.info(m.Configure(chat.session, context.key, workspace=folder))
    if is_chats_own:
        host.chat = chat._replace(workspace=info.workspace)
    host.note(f"The session now works in {one_line(info.workspace)}.")


async def _new(context: ChatContext, _: str) -> None:
    raise Leave(context.host.chat._replace(session=new_session_id()))


async def _resume(context: ChatContext, typed: str) -> None:
    host = context.host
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


async def _detach(context: ChatContext, _: str) -> None:
    raise Leave


COMMANDS: dict[str, Row[ChatContext]] = {
    "/help": Row(_help, "", "Show this."),
    **shared.COMMANDS,
    "/move": Row(_move, "[FOLDER]", "Work in that folder from now on, or in the chat's own."),
    "/new": Row(_new, "", "Start a fresh session. A running turn goes on."),
    "/resume": Row(_resume, "[ID]", "List this folder's recent sessions, or switch to one by its id or number."),
    "/detach": Row(_detach, "", "Leave. The turn and the queued prompts go on."),
}
