"""A call that wrote where the user will never see it says so. Only paths that the call names are looked at."""

import re
from contextlib import suppress

from ....protocol.messages.calls import Invocation
from ....protocol.text import one_line, well_formed
from ..connection import Connection
from ..guest.files import claims_workspace
from ..interface import Lost
from .base import may_write

MAX_PATHS = 50
MAX_NAMED = 3

_START = r"(?:/|\.\./|~/|\$\{?(?:HOME|TMPDIR)\b)"
_QUOTED = re.compile(rf"""(["'])({_START}[^"'\n]{{0,300}})\1""")
_BARE = re.compile(rf"(?<![\w./~$}}-])({_START}(?:\\ |[^\s;&|<>(),`\\]){{0,300}}|~(?![^\s;&]))")


async def watch(guest: Connection, call: Invocation, kept: list[str]) -> None:
    """Before the call. What is written in the folders `kept` reaches the host."""
    if paths := _named(call):
        with suppress(Lost):  # the call itself will find that out
            await guest.ask("watch_paths", guest.hang_s, call=call.id, paths=paths, workspace=call.workspace, kept=kept)


async def notes(guest: Connection, call: Invocation, where: str) -> list[str]:
    if not (paths := _named(call)):
        return []
    with suppress(Lost):  # which must not cost the call its outcome
        found = await guest.ask("changed_paths", guest.hang_s, call=call.id)
        if isinstance(found, list) and (written := [path for path in paths if path in found]):
            names = well_formed(one_line(", ".join(written[:MAX_NAMED])))
            return [f"Written only {where}: {names}. The user cannot see it; put what is to last in the workspace."]
    return []


def _named(call: Invocation) -> list[str]:
    if not may_write(call):
        return []
    if "path" in call.arguments:
        paths = [call.arguments["path"]]
    else:
        command = call.arguments.get("command", "")
        paths = [path for _, path in _QUOTED.findall(command)]
        paths += [re.sub(r"""["'\\]""", "", path) for path in _BARE.findall(command)]
    elsewhere = (
        path for path in paths if path[:1] in "~$" or ".." in path or not claims_workspace(call.workspace, path)
    )
    return [path for path in dict.fromkeys(elsewhere) if path != "/dev/null"][:MAX_PATHS]
