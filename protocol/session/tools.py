"""The built-in tools: what the model is told of each, who runs it, and how a client shows a call."""

import json
from typing import Any, Literal, NamedTuple

from ..errors import PerdureError
from ..text import well_formed
from .records import Call, Tool

Kind = Literal["read", "edit", "execute", "search", "think", "other"]  # ACP's tool kinds


class Verb(NamedTuple):
    tool: Tool
    runner: Literal["machine", "screen", "memory", "loop"]
    kind: Kind


def _tool(name: str, description: str, optional: str = "", /, **properties: dict[str, Any]) -> Tool:
    required = [key for key in properties if key not in optional.split()]
    return Tool(name, description, {"type": "object", "properties": properties, "required": required})


_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_STATUS = {"type": "string", "enum": ["pending", "in_progress", "completed"]}
_BUTTON = {"type": "string", "enum": ["left", "middle", "right"]}
_DIRECTION = {"type": "string", "enum": ["up", "down", "left", "right"]}

_RUN = "Run a shell command in the workspace, with no stdin. It is killed after timeout_s seconds (default 120)."
_READ = "Read a text file or an image. For a long file, offset is the first line and limit the number of lines."
_EDIT = "Replace the text old, which must occur exactly once in the file, with new."
_DELEGATE = "Give a self-contained task to a helper that shares your machine and sees none of this conversation."
_REMEMBER = "Keep one short fact for all later sessions. Use it only for what the user wants remembered."

# fmt: off
VERBS = {verb.tool.name: verb for verb in (
    Verb(_tool("run", _RUN, "timeout_s", command=_TEXT, timeout_s={"type": "number"}), "machine", "execute"),
    Verb(_tool("read_file", _READ, "offset limit", path=_TEXT, offset=_INTEGER, limit=_INTEGER), "machine", "read"),
    Verb(_tool("write_file", "Create or replace a file.", path=_TEXT, content=_TEXT), "machine", "edit"),
    Verb(_tool("edit_file", _EDIT, path=_TEXT, old=_TEXT, new=_TEXT), "machine", "edit"),
    Verb(_tool("plan", "Set your list of tasks.", tasks={"type": "array", "items": _TEXT}), "loop", "think"),
    Verb(_tool("task", "Set the status of a task, counted from 1.", number=_INTEGER, status=_STATUS), "loop", "think"),
    Verb(_tool("delegate", _DELEGATE, task=_TEXT), "loop", "other"),
    Verb(_tool("remember", _REMEMBER, text=_TEXT), "memory", "other"),
    Verb(_tool("forget", "Drop a remembered fact, by its id.", id=_TEXT), "memory", "other"),
    Verb(_tool("recall", "Search earlier conversations.", query=_TEXT), "memory", "search"),
    Verb(_tool("skill", "Read a listed skill, or a file of it.", "file", name=_TEXT, file=_TEXT), "memory", "read"),
    Verb(_tool("launch_app", "Start a program and wait for its window.", command=_TEXT), "screen", "execute"),
    Verb(_tool("screenshot", "Look at the screen."), "screen", "read"),
    Verb(_tool("click", "Click at a pixel; count 2 is a double click.", "button count",
               x=_INTEGER, y=_INTEGER, button=_BUTTON, count=_INTEGER), "screen", "other"),
    Verb(_tool("move", "Move the pointer to a pixel.", x=_INTEGER, y=_INTEGER), "screen", "other"),
    Verb(_tool("scroll", "Turn the wheel, at the pointer or at x, y.", "direction amount x y",
               direction=_DIRECTION, amount=_INTEGER, x=_INTEGER, y=_INTEGER), "screen", "other"),
    Verb(_tool("key", 'Press keys by their X names, such as "Return" or "ctrl+s".', keys=_TEXT), "screen", "other"),
    Verb(_tool("type", "Type text into the window that has the focus.", text=_TEXT), "screen", "other"),
)}
# fmt: on

SCREEN_VERBS = tuple(name for name, verb in VERBS.items() if verb.runner == "screen")
BOOKKEEPING = ("plan", "task")  # calls that are about the work, and no part of it
MAX_DEPTH = 64
_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": (int, float), "array": list}


def arguments_of(call: Call) -> dict[str, Any]:
    """A call's arguments, fit for a frame. A built-in tool's are checked against its schema."""
    try:
        arguments = _storable(json.loads(call.arguments.strip() or "{}", strict=False), MAX_DEPTH)
    except (ValueError, RecursionError) as error:
        raise _invalid(call, f"they are not valid JSON ({error})") from error
    if not isinstance(arguments, dict):
        raise _invalid(call, "they are not a JSON object")
    if call.name not in VERBS:
        return arguments
    schema = VERBS[call.name].tool.parameters
    given = {name: arguments[name] for name in schema["properties"] if arguments.get(name) is not None}
    if missing := [name for name in schema["required"] if name not in given]:
        raise _invalid(call, f"{' and '.join(missing)} must be given")
    return {name: _conform(call, name, value, schema["properties"][name]) for name, value in given.items()}


def subject_of(call: Call) -> str:
    """What a call is about, whole: the command, the path, or else its arguments."""
    try:
        arguments = arguments_of(call)
    except PerdureError:
        return call.arguments
    first = next(iter(arguments.values()), "")
    if call.name in VERBS and isinstance(first, str):
        return first
    return json.dumps(arguments, ensure_ascii=False) if arguments else ""


def census(calls: dict[str, int], screen: bool) -> str:
    """What was really done, to set beside what was claimed."""
    counts = ", ".join(f"{name} {count}" for name, count in calls.items()) or "none"
    blind = " It never looked at the screen." if screen and "screenshot" not in calls else ""
    return f"Calls it made: {counts}.{blind}"


def _conform(call: Call, name: str, value: Any, schema: dict[str, Any]) -> Any:
    kind = schema["type"]
    if kind in ("integer", "number") and isinstance(value, str | float):  # models write 5 as "5" or 5.0
        try:
            value = int(float(value)) if kind == "integer" else float(value)
            value = _storable(value, 1)
        except (ValueError, OverflowError):
            raise _invalid(call, f"{name} must be a number") from None
    if isinstance(value, bool) or not isinstance(value, _TYPES[kind]):
        raise _invalid(call, f"{name} must be of type {kind}")
    if "enum" in schema and value not in schema["enum"]:
        raise _invalid(call, f"{name} must be one of {', '.join(schema['enum'])}")
    if kind == "array":
        return [_conform(call, f"each of {name}", item, schema["items"]) for item in value]
    return value


def _storable(value: Any, depth: int) -> Any:
    if depth == 0:
        raise ValueError(f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        return well_formed(value)
    if isinstance(value, list):
        return [_storable(item, depth - 1) for item in value]
    if isinstance(value, dict):
        return {well_formed(key): _storable(item, depth - 1) for key, item in value.items()}
    if isinstance(value, int | float) and not -(2**63) <= value < 2**63:  # NaN fails this too
        raise ValueError("a number is out of range")
    return value


def _invalid(call: Call, why: str) -> PerdureError:
    return PerdureError("invalid_arguments", f"The arguments of {call.name} cannot be used: {why}.", "Nothing was run.")
