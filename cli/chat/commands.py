"""Slash commands. Each is a request or two to the loop, and a sentence made of the answer."""

import re
from typing import NamedTuple

from ...protocol.errors import PerdureError
from ...protocol.messages import loop as m
from ...protocol.paths import new_key
from ...protocol.settings import APPROVALS
from ...protocol.settings.schema import nearest
from ...protocol.text import one_line
from ...protocol.views.wording import awaited
from ...protocol.wire.frames import Message
from ..sessions.text import usage_line
from . import waits
from .options import Chat

# Each with its argument and its line in /help.
COMMANDS = {
    "/help": ("", "Show this."),
    "/queue": ("[TEXT]", "Send TEXT once the turn has ended, or list the queued prompts."),
    "/withdraw": ("NUMBER", "Take a prompt out of the queue."),
    "/wake": ("", "Have a waiting turn go on now."),
    "/cancel": ("", "Stop the turn. A queued prompt then begins."),
    "/model": ("[NAME]", "Show the model, or use [models.NAME]; `default` is [model]."),
    "/approval": ("[MODE]", "Show when calls ask, or set it: ask, auto or allow."),
    "/compact": ("", "Summarise the context now."),
    "/rewind": ("TURN", "Forget the turns after this one. Files stay as they are."),
    "/usage": ("", "Show the session's tokens and cost."),
    "/detach": ("", "Leave. The turn and the queued prompts go on."),
}
_ALIASES = {"/exit": "/detach", "/quit": "/detach", "/?": "/help"}
_COMMAND = re.compile(r"(/[A-Za-z]+|/\?)(?:[ \t]+(.*))?")
_QUEUE = re.compile(r"(/queue)\s+(.*)", re.IGNORECASE | re.DOTALL)  # its argument alone may have several lines


class Command(NamedTuple):
    name: str
    argument: str

    @property
    def prompt(self) -> str:
        """That is to be queued, or ""."""
        return self.argument if self.name == "/queue" else ""

    def request(self, chat: Chat) -> Message:
        """For every command but /help, /detach and one with a `prompt`. It is answered with SessionInfo."""
        session = chat.session
        key = new_key()
        chosen = [mode for mode in APPROVALS if mode == self.argument.lower()]
        match self:
            case "/model", name if name:
                back = name == "default" and name not in chat.stack.settings.models
                return m.Configure(session, key, model="" if back else name)
            case "/approval", _ if chosen:
                return m.Configure(session, key, approval=chosen[0])
            case "/compact", "":
                return m.Compact(session, key)
            case "/rewind", turn if turn.isdecimal() and len(turn) < 10:
                return m.RewindSession(session, key, int(turn))
            case "/withdraw", number if number.isdecimal() and len(number) < 16:
                return m.Describe(session)
            case "/model" | "/approval" | "/usage" | "/queue" | "/wake" | "/cancel", "":
                return m.Describe(session)
            case _:
                argument, summary = COMMANDS[self.name]
                raise PerdureError("invalid_request", f"Write it as: {self.name} {argument}".rstrip(), summary)

    def action(self, info: m.SessionInfo) -> Message | None:
        """What is sent after `request`, to the turn or the queue that `info` shows. It is answered with Ok."""
        match self.name:
            case "/withdraw":
                return m.Withdraw(info.session, new_key(), int(self.argument))
            case "/wake" if info.waiting:
                return m.WakeTurn(info.session, info.waiting.seq)
            case "/cancel" if info.run:
                return m.CancelTurn(info.session, info.turns)
            case _:
                return None

    def report(self, chat: Chat, info: m.SessionInfo) -> str:
        reports = {
            "/queue": waits.list_queue(info.queue),
            "/withdraw": f"Withdrew the queued prompt {self.argument}.",
            "/wake": _woken(info),
            "/cancel": f"Cancelling turn {info.turns}." if info.run else "No turn is running.",
            "/model": _models(chat, info),
            "/approval": f"Approval is {info.approval!r}.",
            "/compact": f"The context is now about {info.meter.fill:,} tokens.",
            "/rewind": f"The model now knows nothing after turn {self.argument}.",
            "/usage": f"So far: {usage_line(info.meter.usage)}.",
        }
        return reports[self.name]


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
    return [(f"{name} {argument}".strip(), summary) for name, (argument, summary) in COMMANDS.items()]


def _woken(info: m.SessionInfo) -> str:
    if info.waiting is None:
        return "No turn is waiting."
    if info.waiting.awaits == "child":
        return "If the helper was waiting, it goes on now."
    return f"The turn goes on now. It was waiting for {awaited(info.waiting).rstrip('.')}."


def _models(chat: Chat, info: m.SessionInfo) -> str:
    names = ["default", *chat.stack.settings.models]
    chosen = info.model or "default"
    others = ", ".join(name for name in names if name != chosen)
    rest = f"The others are: {others}." if others else "Add others to config.toml as [models.NAME]."
    return one_line(f"This session's model is {chosen!r}. {rest}")
