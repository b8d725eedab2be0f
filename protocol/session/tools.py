"""The table of built-in tools. Each entry has all that is said of a tool: its arguments, what the model is told of
it, who runs it, and how a client shows a call. A new tool needs an entry here, and a function in its runner:

    machine  workers/vm/guest/files.py or shell.py, marked `@tool`
    screen   workers/vm/guest/desktop.py, a method of `Desktop`
    memory   workers/memory/tools.py
    loop     workers/loop/tools/local.py
"""

import json
from collections.abc import Callable, Iterator
from types import UnionType
from typing import Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct

from ..errors import PerdureError
from ..text import fine_span, well_formed
from .records import Call, Diff, Result, Tool

MAX_DEPTH = 64  # of a call's arguments
CHECK = "check"  # what a turn's check is counted as, since the model did not make that call

Runner = Literal["machine", "screen", "memory", "loop"]
Kind = Literal["read", "edit", "execute", "search", "think", "other"]  # ACP's tool kinds


class Arguments(Struct, frozen=True):
    """A tool's parameters. The first is what a call is about, and one with a default is optional."""

    tool_name: ClassVar[str]

    def subject(self) -> str | None:
        """What a call is about, where that is not its first parameter as it stands."""
        return None

    def proposed_change(self) -> Diff | None:
        """What a person is shown before they allow the call, if it changes a file."""
        return None


class BuiltIn(Struct, frozen=True):
    tool: Tool  # as the model is offered it
    runner: Runner
    kind: Kind
    arguments: type[Arguments] = Arguments
    lean: bool = False  # offered to a very small model too
    needs_skills: bool = False  # offered only to a session that has some
    bookkeeping: bool = False  # about the work and no part of it
    echoes: bool = False  # its result only repeats the model, and brings in nothing from outside

    def __iter__(self) -> Iterator[object]:
        """The first release had a tuple of these three."""
        return iter((self.tool, self.runner, self.kind))


TOOLS: dict[str, BuiltIn] = {}

A = TypeVar("A", bound=Arguments)


def _tool(name: str, runner: Runner, kind: Kind, description: str, **traits: bool) -> Callable[[type[A]], type[A]]:
    def enter(arguments: type[A]) -> type[A]:
        fields = arguments.__annotations__
        schema = {
            "type": "object",
            "properties": {field: _schema(annotation) for field, annotation in fields.items()},
            "required": list(fields)[: len(fields) - len(arguments.__struct_defaults__)],
        }
        arguments.tool_name = name
        TOOLS[name] = BuiltIn(Tool(name, description, schema), runner, kind, arguments, **traits)
        return arguments

    return enter


def _schema(annotation: Any) -> dict[str, Any]:
    """Plainer than msgspec's own, whose `anyOf` with null and enums without a type some providers refuse."""
    origin = get_origin(annotation)
    inner = get_args(annotation)
    if origin in (Union, UnionType):
        return _schema(inner[0])
    if origin is Literal:
        return {"type": "string", "enum": list(inner)}
    if origin is list:
        return {"type": "array", "items": _schema(inner[0])}
    return {"type": {str: "string", int: "integer", float: "number", bool: "boolean"}[annotation]}


@_tool(
    "run",
    "machine",
    "execute",
    "Run a shell command in the workspace, with no stdin. It is killed after timeout_s seconds (default 120).",
    lean=True,
)
class Run(Arguments, frozen=True):
    command: str
    timeout_s: float | int | None = None


@_tool(
    "read_file",
    "machine",
    "read",
    "Read a text file or an image. For a long file, offset is the first line and limit the number of lines.",
)
class ReadFile(Arguments, frozen=True):
    path: str
    offset: int | None = None
    limit: int | None = None


@_tool("write_file", "machine", "edit", "Create or replace a file.", lean=True)
class WriteFile(Arguments, frozen=True):
    path: str
    content: str

    def proposed_change(self) -> Diff:
        return Diff(self.path, None, self.content)


@_tool("edit_file", "machine", "edit", "Replace the text old, which must occur exactly once in the file, with new.")
class EditFile(Arguments, frozen=True):
    path: str
    old: str
    new: str

    def proposed_change(self) -> Diff:
        return Diff(self.path, self.old, self.new)


@_tool("plan", "loop", "think", "Set your list of tasks.", bookkeeping=True, echoes=True)
class SetPlan(Arguments, frozen=True):
    tasks: list[str]


@_tool("task", "loop", "think", "Set the status of a task, counted from 1.", bookkeeping=True, echoes=True)
class SetTask(Arguments, frozen=True):
    number: int
    status: Literal["pending", "in_progress", "completed"]


@_tool(
    "delegate",
    "loop",
    "other",
    "Give a self-contained task to a helper that shares your machine and sees none of this conversation.",
)
class Delegate(Arguments, frozen=True):
    task: str


@_tool(
    "wait",
    "loop",
    "other",
    "Pause for a number of seconds, up to 30 days, at no cost. Use it between polls, in place of sleep.",
    echoes=True,
)
class Wait(Arguments, frozen=True):
    seconds: float | int

    def subject(self) -> str:
        return fine_span(self.seconds)


@_tool(
    "remember",
    "memory",
    "other",
    "Keep one short fact for all later sessions. Use it only for what the user wants remembered.",
    echoes=True,
)
class Remember(Arguments, frozen=True):
    text: str


@_tool("forget", "memory", "other", "Drop a remembered fact, by its id.", echoes=True)
class Forget(Arguments, frozen=True):
    id: str


@_tool("recall", "memory", "search", "Search earlier conversations.")
class Recall(Arguments, frozen=True):
    query: str


@_tool("skill", "memory", "read", "Read a listed skill, or a file of it.", needs_skills=True)
class ReadSkill(Arguments, frozen=True):
    name: str
    file: str | None = None


@_tool("launch_app", "screen", "execute", "Start a program and wait for its window.")
class LaunchApp(Arguments, frozen=True):
    command: str


@_tool("screenshot", "screen", "read", "Look at the screen.")
class Screenshot(Arguments, frozen=True):
    pass


@_tool("click", "screen", "other", "Click at a pixel; count 2 is a double click.")
class Click(Arguments, frozen=True):
    x: int
    y: int
    button: Literal["left", "middle", "right"] | None = None
    count: int | None = None


@_tool("move", "screen", "other", "Move the pointer to a pixel.")
class Move(Arguments, frozen=True):
    x: int
    y: int


@_tool("scroll", "screen", "other", "Turn the wheel, at the pointer or at x, y.")
class Scroll(Arguments, frozen=True):
    direction: Literal["up", "down", "left", "right"] | None = None
    amount: int | None = None
    x: int | None = None
    y: int | None = None


@_tool("key", "screen", "other", 'Press keys by their X names, such as "Return" or "ctrl+s".')
class PressKeys(Arguments, frozen=True):
    keys: str


@_tool("type", "screen", "other", "Type text into the window that has the focus.")
class TypeText(Arguments, frozen=True):
    text: str


SCREEN_TOOLS = tuple(name for name, tool in TOOLS.items() if tool.runner == "screen")
BOOKKEEPING = tuple(name for name, tool in TOOLS.items() if tool.bookkeeping)
NEVER_ASKED = (*BOOKKEEPING, Wait.tool_name)  # they change nothing, so they need no permission


def uses(call: Call, arguments: type[Arguments]) -> bool:
    return call.name == arguments.tool_name


def arguments_of(call: Call) -> dict[str, Any]:
    """A call's arguments, fit for a frame. A built-in tool's are checked against its Struct."""
    try:
        arguments = _storable(json.loads(call.arguments.strip() or "{}", strict=False), MAX_DEPTH)
    except (ValueError, RecursionError) as error:
        raise _invalid(call, f"they are not valid JSON ({error})") from error
    if not isinstance(arguments, dict):
        raise _invalid(call, "they are not a JSON object")
    if call.name not in TOOLS:
        return arguments
    entry = TOOLS[call.name]
    try:
        schemas = entry.tool.parameters["properties"]
        given = {name: _as_meant(name, arguments[name], schemas[name]) for name in schemas if name in arguments}
        checked = msgspec.convert(_without_nulls(given), entry.arguments)
    except ValueError as error:
        raise _invalid(call, str(error)) from error
    return _without_nulls(msgspec.structs.asdict(checked))


def typed(name: str, arguments: dict[str, Any]) -> Arguments:
    """Arguments that `arguments_of` has checked, as their tool's Struct."""
    return TOOLS[name].arguments(**arguments)


def subject_of(call: Call) -> str:
    """What a call is about, whole: the command, the path, or else its arguments."""
    try:
        arguments = arguments_of(call)
    except PerdureError:
        return call.arguments
    first = next(iter(arguments.values()), "")
    if call.name in TOOLS and isinstance(subject := typed(call.name, arguments).subject() or first, str):
        return subject
    return json.dumps(arguments, ensure_ascii=False) if arguments else ""


def proposed_change(call: Call) -> Diff | None:
    """The change that a call would make to a file, as far as its arguments say."""
    try:
        return typed(call.name, arguments_of(call)).proposed_change() if call.name in TOOLS else None
    except PerdureError:
        return None


def has_succeeded(command: Result) -> bool:
    return command.status == "ok" and command.facts.get("exit_code") == 0


def census(calls: dict[str, int], screen: bool) -> str:
    """What was really done, to set beside what was claimed."""
    counts = ", ".join(f"{name} {count}" for name, count in calls.items()) or "none"
    blind = " It never looked at the screen." if screen and Screenshot.tool_name not in calls else ""
    return f"Calls it made: {counts}.{blind}"


def _as_meant(name: str, value: Any, schema: dict[str, Any]) -> Any:
    """Where msgspec is not enough: models write 5 as "5" and a pixel as 100.5, and need to be told their choices."""
    if "enum" in schema and value not in (None, *schema["enum"]):
        raise ValueError(f"{name} must be one of {', '.join(schema['enum'])}")
    if schema["type"] not in ("integer", "number") or not isinstance(value, str | float):
        return value
    try:
        number: float = _storable(float(value), 1)
    except ValueError:
        raise ValueError(f"{name} must be a number") from None
    return int(number) if schema["type"] == "integer" else number


def _without_nulls(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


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
