"""What the commands share: the home, a client, and the two streams."""

import os
import re
import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec

import click
import msgspec

from ..protocol.errors import PerdureError
from ..protocol.paths import Home, check_name
from ..protocol.text import decode_saved, printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from ..protocol.client import Perdure

P = ParamSpec("P")

_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
notify_option = click.option(
    "--notify", metavar="CHANNEL", multiple=True, help="Send its questions and its report there. Also CHANNEL:CHAT."
)


def profile() -> str | None:
    name: str | None = click.get_current_context().find_root().params.get("profile")
    return name


def pass_home(command: Callable[Concatenate[Home, P], None]) -> Callable[P, None]:
    @wraps(command)
    def with_home(*args: P.args, **kwargs: P.kwargs) -> None:
        command(Home.find(os.environ, profile()), *args, **kwargs)

    return with_home


def client_of(home: Home) -> "Perdure":
    """Imported here, so that a command that only reads files does not wait for ZeroMQ."""
    from ..protocol.client import Perdure
    from ..supervisor.ops.stack import CommandStack

    return Perdure(stack=CommandStack(home, os.environ), notify=say)


def emit_json(value: object) -> None:
    """Indented for a person, one line for a program."""
    sys.stdout.buffer.write(json_text(value, indented=sys.stdout.isatty()).encode() + b"\n")


def json_text(value: object, *, indented: bool = False) -> str:
    """The C1 controls that JSON allows are escaped."""
    data = msgspec.json.encode(value)
    text = (msgspec.json.format(data) if indented else data).decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str, *, dim: bool = False) -> None:
    """To stderr: everything that is not a command's result."""
    click.secho(printable(text), err=True, dim=dim or None)


def confirmer(yes: bool) -> Callable[[str], bool]:
    """Asks on the terminal. Without one, the answer is no."""
    return lambda question: yes or (has_terminal() and click.confirm(printable(question), err=True))


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def read_secret(what: str, option: str) -> str:
    """Asks on the terminal without showing it, or else reads it from stdin, as `option` has it."""
    from ..protocol.settings.config import MAX_KEY_BYTES

    if has_terminal():
        return str(click.prompt(f"{what} (not shown)", hide_input=True, err=True)).strip()
    data = sys.stdin.buffer.read(MAX_KEY_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_KEY_BYTES or not (secret := decode_saved(data).strip()):
        raise click.UsageError(f"{option} needs the {what.lower()} alone on stdin, in up to {MAX_KEY_BYTES >> 10} KiB.")
    return secret


class _SessionId(click.ParamType[str]):
    name = "id"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        try:
            return check_name(value)
        except PerdureError as error:
            self.fail(f"{error} {error.problem.hint}", param, ctx)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        from ..protocol.store.reader import session_ids

        home = Home.find(os.environ, ctx.find_root().params.get("profile"), must_exist=False)
        return [CompletionItem(name) for name in sorted(session_ids(home)) if name.startswith(incomplete)]


SESSION_ID = _SessionId()


def tidy_up_when_terminated() -> None:
    """Have SIGTERM and a closed terminal raise SystemExit, so that the command's own clean-up runs."""
    import signal

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
