"""How a tool call is shown."""

import difflib
import io
import os
from typing import Any

from ....protocol.errors import PerdureError
from ....protocol.session.records import Call, Diff
from ....protocol.session.tools import VERBS, arguments_of, subject_of
from ....protocol.text import one_line
from ....protocol.wire.jsonrpc import Json

TITLE_CHARACTERS = 200
MAX_PATCH_LINES = 5000  # difflib can take quadratic time


def describe(call: Call, workspace: str) -> Json:
    arguments = _arguments(call)
    subject = one_line(subject_of(call)[: TITLE_CHARACTERS + 1])
    if len(subject) > TITLE_CHARACTERS:
        subject = subject[:TITLE_CHARACTERS] + "…"
    verb = VERBS.get(call.name)
    shown: Json = {
        "toolCallId": call.id,
        "title": f"{one_line(call.name)} {subject}".strip() or "(unnamed tool)",
        "kind": verb.kind if verb else "other",
        "rawInput": call.arguments if arguments is None else arguments,
    }
    if verb and arguments and "path" in arguments:
        line = {"line": arguments["offset"]} if 0 < arguments.get("offset", 0) < 2**32 else {}
        shown["locations"] = [{"path": located(arguments["path"], workspace), **line}]
    return shown


def proposed(call: Call) -> Diff | None:
    """The change that a call would make, as far as its arguments say."""
    arguments = _arguments(call)
    if arguments and call.name == "write_file":
        return Diff(arguments["path"], None, arguments["content"])
    if arguments and call.name == "edit_file":
        return Diff(arguments["path"], arguments["old"], arguments["new"])
    return None


def located(path: str, workspace: str) -> str:
    return os.path.normpath(os.path.join(workspace, path))


def git_patch(path: str, old: str | None, new: str) -> str | None:
    """None where it would be too slow to make, or where Git would quote the path."""
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (old or "", new))
    if len(before) + len(after) > MAX_PATCH_LINES or not path.isprintable() or '"' in path or "\\" in path:
        return None
    lines = difflib.unified_diff(before, after, "/dev/null" if old is None else path, path)
    body = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    mode = "new file mode 100644\n" if old is None else ""
    return f"diff --git {path} {path}\n{mode}{body}"


def _arguments(call: Call) -> dict[str, Any] | None:
    try:
        return arguments_of(call)
    except PerdureError:
        return None
