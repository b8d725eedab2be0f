"""How a tool call is shown."""

import json
import os
from typing import Any

from ....protocol.errors import PerdureError
from ....protocol.session.records import Call, Diff, Dispatch
from ....protocol.session.tools import TOOLS, Run, Wait, arguments_of, uses
from ....protocol.views import diffs
from ....protocol.views.wording import brief, clock_time, describe_call, describe_check
from ....protocol.wire.jsonrpc import Json

MAX_OUTPUT_CHARACTERS = 8000  # of a running command. Each update repeats them


def describe(call: Call, workspace: str) -> Json:
    arguments = _arguments(call)
    tool = TOOLS.get(call.name)
    shown: Json = {
        "toolCallId": call.id,
        "title": _title(call, arguments or {}),
        "kind": tool.kind if tool else "other",
        "rawInput": call.arguments if arguments is None else arguments,
    }
    if tool and arguments and "path" in arguments:
        line = {"line": arguments["offset"]} if 0 < arguments.get("offset", 0) < 2**32 else {}
        shown["locations"] = [{"path": located(arguments["path"], workspace), **line}]
    return shown


def describe_as_check(call: Call, workspace: str) -> Json:
    return {**describe(call, workspace), "title": describe_check(call), "_meta": {"perdure": {"check": True}}}


def started(call: Call, dispatch: Dispatch) -> Json:
    """A `wait` says when it ends in its title, which an editor shows even where it folds thoughts away."""
    arguments = _arguments(call) or {}
    seconds = arguments.get("seconds", 0) if uses(call, Wait) and "job" not in arguments else 0
    shown: Json = {"toolCallId": call.id, "status": "in_progress"}
    if 0 < seconds < 2**32:
        shown["title"] = f"{call.name} until {clock_time(dispatch.time + seconds, dispatch.time)}"
    return shown


def last_lines(output: str) -> str:
    """As many whole ones as an update may show, after a mark if there were more."""
    if len(output) <= MAX_OUTPUT_CHARACTERS:
        return output
    return "…\n" + output[-MAX_OUTPUT_CHARACTERS:].partition("\n")[2]


def located(path: str, workspace: str) -> str:
    return os.path.normpath(os.path.join(workspace, path))


def git_patch(path: str, diff: Diff) -> str:
    """A path that Git would quote is quoted, with JSON's escapes, which are C's for all but rare characters."""
    name = path if path.isprintable() and not {'"', "\\"} & set(path) else json.dumps(path, ensure_ascii=False)
    head = [f"diff --git {name} {name}", *["new file mode 100644"] * (diff.old is None)]
    if hunks := list(diffs.patch(diff)):
        head += [f"--- {'/dev/null' if diff.old is None else name}", f"+++ {name}"]
    return "".join(f"{line}\n" for line in (*head, *hunks))


def _title(call: Call, arguments: dict[str, Any]) -> str:
    title = describe_call(call) or "(unnamed tool)"
    if uses(call, Run) and arguments.get("cwd"):
        title += f" (in {brief(arguments['cwd'])})"
    if uses(call, Run) and arguments.get("background"):
        title += " (as a job)"
    return title


def _arguments(call: Call) -> dict[str, Any] | None:
    try:
        return arguments_of(call)
    except PerdureError:
        return None
